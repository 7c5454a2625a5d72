//! Checking and expanding the largest plan that is allowed.

use serde_json::json;

use crate::{
    Options, meter,
    rounds::{interleave, median},
    support::Project,
    table::Line,
};

pub(crate) fn measure(options: &Options) -> Vec<Line> {
    let jobs = options.size(100_000, 1000);
    let rounds = options.rounds(3);
    let project = Project::new();
    let row = |number| json!({"id": format!("j{number}"), "vars": {"file": format!("src/module{number}.rs")}});
    let plan = json!({
        "batchName": "large",
        "matrix": Vec::from_iter((0..jobs).map(row)),
        "promptTemplate": "Write docs/{{id}}.md about {{file}}.",
        "acceptanceTemplate": {"requiredPaths": ["docs/{{id}}.md"], "allowedWritePaths": ["docs/{{id}}.md"]},
    });
    let plan = project.file("plan.json", plan.to_string());
    let [samples] = interleave([("--dry-run", rounds)], |flag| {
        meter::seconds(&mut project.command(&["run", &plan, flag]))
    });
    let seconds = median(&samples, |seconds| *seconds);
    vec![Line {
        measure: format!("`--dry-run` on {jobs} jobs"),
        ours: format!("**{seconds:.2} s** (n={rounds})"),
        peers: Vec::new(),
        target: "≤ 3 s",
        met: seconds <= 3.0,
    }]
}
