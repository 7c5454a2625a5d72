//! What the sandbox around an attempt costs.

use serde_json::{Value, json};

use crate::{
    Options, meter,
    rounds::{interleave, median},
    support::{Project, STAND_IN, bash, done},
    table::Line,
};

pub(crate) fn measure(options: &Options) -> Vec<Line> {
    let (project, rounds) = (Project::new().with_default_sandbox(), options.rounds(10));
    // What a developer's home folder has, since each of these costs a mount.
    for folder in [
        ".ssh",
        ".aws",
        ".gnupg",
        ".config/gh",
        ".cache",
        ".npm",
        ".cargo",
        ".rustup",
    ] {
        project.file(&format!("{folder}/file"), "");
    }
    project.provider.by_turn("", vec![bash("true"), done()]);
    let line = |(child, command, jobs): (&str, &str, usize)| {
        let job = |number| json!({"id": format!("j{number}"), "prompt": "Finish.", "kind": "check", "acceptance": {"commands": ["true"]}});
        let samples = interleave([(true, rounds), (false, rounds)], |enabled| {
            let keys = json!({"concurrency": 1, "worker": {"command": [command]}, "sandbox": {"enabled": enabled}});
            let run = meter::run_plan(&project, &project.plan(Vec::from_iter((0..jobs).map(job)), keys));
            assert_eq!(run.code, Some(0), "{}", run.stderr);
            let status: Value = serde_json::from_str(&run.stdout).unwrap();
            let ms = |number| {
                let time = |key: &str| {
                    status["jobs"][number][key]
                        .as_str()
                        .unwrap()
                        .parse::<jiff::Timestamp>()
                        .unwrap()
                };
                time("finishedAt").duration_since(time("startedAt")).as_secs_f64() * 1e3
            };
            (0..jobs).map(ms).collect::<Vec<_>>()
        });
        let [confined, free] = samples.map(|rounds| median(&rounds.concat(), |ms| *ms));
        Line {
            measure: format!("What the sandbox adds to an attempt of {child}"),
            ours: format!("**{:.0} ms**: {confined:.0} ms (n={})", confined - free, rounds * jobs),
            peers: vec![format!("`--no-sandbox`: {free:.0} ms")],
            target: "≤ 30 ms",
            met: confined - free <= 30.0,
        }
    };
    let children = [
        ("an instant child, with a check", STAND_IN, 20),
        ("pi, with a shell call and a check", "pi", 8),
    ];
    children.map(line).into()
}
