//! A queue with a slow suite and one bad job: checking jobs together against checking each alone.

use serde_json::{Value, json};

use crate::{
    Options, meter,
    rounds::{interleave, median},
    support::{Project, done, job, write},
    table::Line,
};

const BRANCH: &str = "landed";

#[derive(Debug)]
enum Checking {
    Together,
    OneByOne,
}

#[derive(Debug)]
struct Sample {
    seconds: f64,
    suites: usize,
}

pub(crate) fn measure(options: &Options) -> Vec<Line> {
    let jobs = options.size(40, 5);
    let suite_seconds = options.size(5, 1);
    let rounds = options.rounds(1);
    let samples = interleave(
        [(Checking::Together, rounds), (Checking::OneByOne, rounds)],
        |checking| run(jobs, suite_seconds, checking),
    );
    let [together, alone] = samples.each_ref().map(|samples| median(samples, |round| round.seconds));
    let [suites, suites_alone] = samples
        .each_ref()
        .map(|samples| median(samples, |round| round.suites as f64));
    let percent = 100.0 * together / alone;
    vec![Line {
        measure: format!("Landing {jobs} jobs, one of them bad, with a {suite_seconds} s suite"),
        ours: format!("**{percent:.0}%**: {together:.1} s, {suites} runs of the suite (n={rounds})"),
        peers: vec![format!(
            "`checkBatch = 1`: {alone:.1} s, {suites_alone} runs of the suite (n={rounds})"
        )],
        target: "≤ 40% of `checkBatch = 1`",
        met: percent <= 40.0,
    }]
}

fn run(jobs: usize, suite_seconds: usize, checking: &Checking) -> Sample {
    let project = Project::new();
    let ids: Vec<_> = (1..=jobs).map(|number| format!("j{number:02}")).collect();
    let bad = &ids[jobs / 2];
    let file = |id: &str| format!("out/{id}.txt");
    let suite = format!(
        r#"echo >>~/notes/suites; sleep {suite_seconds}; test ! -e {}"#,
        file(bad)
    );
    let mut queue = json!({"branch": BRANCH, "checks": [suite]});
    if let Checking::OneByOne = checking {
        queue["checkBatch"] = json!(1);
    }
    let plan = project.plan(
        Vec::from_iter(
            ids.iter()
                .map(|id| project.job(id, [write(&file(id), id), done()], json!({}))),
        ),
        json!({"queue": queue, "manager": {"enabled": false}, "retry": {"fixRounds": 0}}),
    );
    let run = meter::run_plan(&project, &plan);

    let status: Value = serde_json::from_str(&run.stdout).unwrap();
    assert_eq!(job(&status, bad)["status"], "error", "{}", run.stderr);
    let good: Vec<_> = ids.iter().filter(|id| *id != bad).map(|id| file(id)).collect();
    assert_eq!(
        project.git(&["diff", "--name-only", "main", BRANCH]),
        good.join("\n"),
        "every good job lands"
    );
    assert_eq!(
        project.git(&["rev-list", "--count", &format!("main..{BRANCH}")]),
        good.len().to_string()
    );
    Sample {
        seconds: run.seconds,
        suites: project.read(project.notes.join("suites")).lines().count(),
    }
}
