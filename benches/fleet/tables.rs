//! A large spreadsheet in, and a large table out.

use serde_json::json;

use crate::{
    Options, meter,
    rounds::{interleave, median},
    support::*,
    table::Line,
};

pub(crate) fn measure(options: &Options) -> Vec<Line> {
    let rows = options.size(100_000, 1000);
    let jobs = options.size(10_000, 20);
    let rounds = options.rounds(3);
    let project = Project::new();
    let sheet = |name: &str, rows: usize| {
        let lines: String = (0..rows)
            .map(|row| format!("r{row},{row:07},\"Firm {row}, Ltd\",a note of a few words\r\n"))
            .collect();
        project.file(name, format!("id,code,name,note\r\n{lines}"))
    };
    let large = sheet("large.csv", rows);
    let prompt = "stand-in: report on {{name}} ({{code}}): {{note}}";
    let plan = json!({"matrix": sheet("run.csv", jobs), "promptTemplate": prompt, "concurrency": 32, "worker": {"command": [STAND_IN]}});
    meter::seconds(&mut project.command(&["run", &project.plan([], plan), "--no-sandbox"]));
    let commands: [&[&str]; 2] = [
        &["run", "--rows", &large, "--prompt", prompt, "--dry-run"],
        &["results"],
    ];
    let samples = interleave(commands.map(|words| (words, rounds)), |words| {
        meter::seconds(&mut project.command(words))
    });
    let line = |(measure, samples): (String, Vec<f64>)| {
        let seconds = median(&samples, |seconds| *seconds);
        Line {
            measure,
            ours: format!("**{seconds:.2} s** (n={rounds})"),
            peers: Vec::new(),
            target: "≤ 3 s",
            met: seconds <= 3.0,
        }
    };
    [
        format!("`--rows` with {rows} rows, as a dry run"),
        format!("`results` on {jobs} jobs"),
    ]
    .into_iter()
    .zip(samples)
    .map(line)
    .collect()
}
