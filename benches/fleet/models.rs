//! What escalation and several tries buy, with models whose rates of success are assumed.

use std::collections::HashMap;

use serde_json::{Value, json};

use crate::{
    Options,
    support::{Project, STRONG_PRICE_FACTOR, cue, done, merged, write},
    table::Line,
};

const CHEAP_PASSES: f64 = 0.6;
const STRONG_PASSES: f64 = 0.9;
const SEED: u64 = 1;
const MOST_TRIES: usize = 3;

/// Whether each job's session passes: the cheap model's first, second and third, and then the strong one's. In each
/// column exactly the assumed share passes, and the columns are shuffled apart.
fn draws(jobs: usize) -> Vec<Vec<bool>> {
    let mut random = fastrand::Rng::with_seed(SEED);
    let column = |share: f64| {
        let mut passes: Vec<_> = (0..jobs).map(|job| (job as f64) < share * jobs as f64).collect();
        random.shuffle(&mut passes);
        passes
    };
    [CHEAP_PASSES; MOST_TRIES]
        .into_iter()
        .chain([STRONG_PASSES])
        .map(column)
        .collect()
}

/// The jobs that passed, and the bill.
fn run(jobs: usize, keys: Value) -> (u64, f64) {
    let project = Project::new();
    let draws = draws(jobs);
    let job = |number: usize| {
        let (id, mut sessions) = (format!("j{number}"), HashMap::<String, usize>::new());
        let draws: Vec<_> = draws.iter().map(|column| column[number]).collect();
        project.provider.script(&id, move |call| {
            if call.turn() > 0 {
                return done();
            }
            let earlier = sessions.entry(call.model().to_owned()).or_default();
            let passes = draws[if call.model() == "strong" { MOST_TRIES } else { *earlier }];
            *earlier += 1;
            write(
                &format!("{}.{}", call.script, if passes { "good" } else { "bad" }),
                "work",
            )
        });
        json!({"id": id, "prompt": cue(&id), "acceptance": {"requiredPaths": [format!("{id}.good")]}})
    };
    let queue = json!({"concurrency": 6, "queue": {}, "manager": {"enabled": false}, "retry": {"fixRounds": 0}});
    project
        .command(&[
            "run",
            &project.plan(Vec::from_iter((0..jobs).map(job)), merged(queue, keys)),
        ])
        .output()
        .unwrap();
    let status = project.status();
    (
        status["counts"]["success"].as_u64().unwrap_or(0),
        status["usage"]["cost"].as_f64().unwrap(),
    )
}

pub(crate) fn measure(options: &Options) -> Vec<Line> {
    let jobs = options.size(40, 5);
    let [cheap, strong, escalation, tries] = [
        json!({}),
        json!({"worker": {"model": "scripted/strong"}}),
        json!({"worker": {"escalate": ["scripted/strong"]}}),
        json!({"bestOf": MOST_TRIES}),
    ]
    .map(|keys| run(jobs, keys));
    let describe = |(passed, cost): (u64, f64)| format!("{passed} passed, ${cost:.3}");
    let share = escalation.1 / strong.1;
    vec![Line {
        measure: format!(
            "{jobs} jobs; a model that passes {CHEAP_PASSES}, and one that passes {STRONG_PASSES} at {STRONG_PRICE_FACTOR} times the price"
        ),
        ours: format!(
            "Escalation: {}, **{share:.2}** of the strong one's bill",
            describe(escalation)
        ),
        peers: [
            ("Cheap alone", cheap),
            ("Strong alone", strong),
            ("Best of 3, cheap", tries),
        ]
        .map(|(name, result)| format!("{name}: {}", describe(result)))
        .into(),
        target: "As many as strong alone; ≤ 0.70 of its bill",
        met: escalation.0 >= strong.0 && share <= 0.7,
    }]
}
