//! Many ready jobs, some of them bad, with several runs of a suite that sleeps under way at once.

use serde_json::{Value, json};

use crate::{
    Options,
    support::{Project, until},
    table::Line,
    workload::stand_in,
};

const RUNS_AT_ONCE: usize = 8;
const TARGET_LENGTHS: f64 = 15.0;

pub(crate) fn measure(options: &Options) -> Vec<Line> {
    let jobs = options.size(200, 12);
    let bad = options.size(10, 1);
    let seconds = options.size(10, 1);
    let failures = [
        ("names no file", "! ls out | grep -q bad"),
        (
            "names the file",
            "! ls out/bad* 2>&- | sed 's/$/(1,1): error TS1: bad/' | grep .",
        ),
    ];
    let mut lines = Vec::new();
    for (kind, verdict) in failures {
        let (took, runs) = run(jobs, bad, &format!("sleep {seconds}; {verdict}"));
        let lengths = took / seconds as f64;
        lines.push(Line {
            measure: format!(
                "{jobs} ready jobs, {bad} of them bad, `checkParallel = {RUNS_AT_ONCE}`; a failure {kind}"
            ),
            ours: format!("**{lengths:.1}** lengths of a {seconds} s suite, in {runs} runs"),
            peers: Vec::new(),
            target: "≤ 15 lengths",
            met: lengths <= TARGET_LENGTHS,
        });
    }
    lines
}

/// Returns the seconds from the moment that all jobs are ready until all are judged, and the runs of the suite in them.
fn run(job_count: usize, bad_count: usize, suite: &str) -> (f64, usize) {
    let project = Project::new();
    project.commit("out/.keep", "");
    let bad = fastrand::Rng::with_seed(1).choose_multiple(0..job_count, bad_count);
    let mut jobs = Vec::new();
    for number in 0..job_count {
        let kind = if bad.contains(&number) { "bad" } else { "good" };
        jobs.push(json!({"id": format!("{kind}{number}"), "prompt": "Finish."}));
    }
    // The baseline passes at once. Every other run waits until all the jobs are ready.
    let check = format!(
        "ls out | grep -q . || exit 0; until [ -e ~/notes/go ]; do sleep 0.1; done; echo >> ~/notes/suites; {suite}"
    );
    let keys = json!({
        "queue": {"branch": "landed", "checks": [check], "checkParallel": RUNS_AT_ONCE, "canary": false},
        "worker": {"command": stand_in("echo 1 > out/$PI_JOB_ID")},
        "concurrency": 4,
        "manager": {"enabled": false},
        "retry": {"fixRounds": 0},
    });
    let running = project.start(&["run", "--json", &project.plan(jobs, keys)]);
    until("all jobs were ready", || {
        running.output().1.matches("waiting to land").count() >= job_count
    });
    let start = jiff::Timestamp::now();
    project.file("notes/go", "");
    let mut running = running;
    running.child.wait().unwrap();
    let status: Value = serde_json::from_str(&running.output().0).unwrap();
    let mut last_judged = start;
    for job in status["jobs"].as_array().unwrap() {
        let is_good = job["id"].as_str().unwrap().starts_with("good");
        assert_eq!(job["status"] == "success", is_good, "{job}");
        last_judged = last_judged.max(job["finishedAt"].as_str().unwrap().parse().unwrap());
    }
    let runs = project.read(project.notes.join("suites")).lines().count();
    (last_judged.duration_since(start).as_secs_f64(), runs)
}
