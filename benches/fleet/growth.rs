//! Plans that could cost more for each job as they grow, on a child that ends at once. The sandbox is off, since its
//! fixed cost would hide that.

use serde_json::{Value, json};

use crate::{
    Options, meter,
    rounds::{interleave, median},
    support::{Project, STAND_IN},
    table::Line,
};

const SLOTS: usize = 32;

/// Half the jobs wait for all the others, and each has its writes audited.
pub(crate) fn time(options: &Options) -> Vec<Line> {
    let sizes = [options.size(1000, 40), options.size(10_000, 400)];
    let job = |number: usize, jobs: usize| {
        let (stage, after) = if number < jobs / 2 {
            ("a", json!([]))
        } else {
            ("b", json!(["a*"]))
        };
        json!({"id": format!("{stage}{number}"), "prompt": "Finish.", "after": after, "acceptance": {"allowedWritePaths": ["src/"]}})
    };
    let measure = "Time per job with two stages joined by a pattern, and write audits";
    vec![compare(measure, options, sizes, job, &json!([STAND_IN]))]
}

/// Each job leaves a new file in the checkout, which every later tree has to take in.
pub(crate) fn time_with_new_files(options: &Options) -> Vec<Line> {
    let sizes = [options.size(100, 4), options.size(1000, 40)];
    let job = |number, _| json!({"id": format!("j{number}"), "prompt": "Finish.", "acceptance": {"allowedWritePaths": ["*.txt"]}});
    let child = json!([
        "sh",
        "-c",
        r#"[ -z "$PI_JOB_ID" ] || echo "$PI_JOB_ID" > "$PI_JOB_ID.txt"; . "$0""#,
        STAND_IN
    ]);
    vec![compare(
        "Time per job when each leaves a new file, with write audits",
        options,
        sizes,
        job,
        &child,
    )]
}

/// `job` takes a job's number, and how many there are.
fn compare(
    measure: &str,
    options: &Options,
    [few, many]: [usize; 2],
    job: impl Fn(usize, usize) -> Value,
    child: &Value,
) -> Line {
    // Deleting a round's files slows the file system for a while, so they all stay until the last round is over.
    let mut projects = Vec::new();
    let samples = interleave([(few, options.rounds(3)), (many, options.rounds(1))], |&jobs| {
        let project = projects.push_mut(Project::new().with_default_sandbox());
        1e3 * run(
            project,
            (0..jobs).map(|number| job(number, jobs)).collect(),
            child.clone(),
        )
        .seconds
            / jobs as f64
    });
    let [at_few, at_many] = samples.each_ref().map(|rounds| median(rounds, |ms| *ms));
    let [n_few, n_many] = samples.each_ref().map(Vec::len);
    let growth = at_many / at_few - 1.0;
    Line {
        measure: measure.into(),
        ours: format!(
            "**{:+.0}%**: {at_many:.1} ms at {many} jobs (n={n_many})",
            100.0 * growth
        ),
        peers: vec![format!("{at_few:.1} ms at {few} (n={n_few})")],
        target: "Flat within 20%",
        met: growth.abs() <= 0.2,
    }
}

pub(crate) fn memory(options: &Options) -> Vec<Line> {
    let project = Project::new().with_default_sandbox();
    let jobs = options.size(10_000, 40);
    let rows: Vec<_> = (0..1000).map(|line| json!({"line": line, "ok": 1})).collect();
    let report = project.file(
        "report.json",
        json!({"status": "completed", "summary": "Done.", "data": rows}).to_string(),
    );
    let child = json!([
        "sh",
        "-c",
        r#"[ -z "$PI_JOB_ID" ] || cp "$0" "$PI_JOB_REPORT_PATH"; . "$1""#,
        report,
        STAND_IN
    ]);
    let job = |number| json!({"id": format!("j{number}"), "prompt": "Finish."});
    let run = run(&project, (0..jobs).map(job).collect(), child);
    assert!(run.stdout.len() > jobs * 19_000, "the reports were not taken");
    vec![Line {
        measure: format!("The supervisor's peak memory, {jobs} jobs with 20 KB reports"),
        ours: format!("**{:.1} MiB**", run.peak_mebibytes),
        peers: Vec::new(),
        target: "≤ 150 MiB",
        met: run.peak_mebibytes <= 150.0,
    }]
}

fn run(project: &Project, jobs: Vec<Value>, child: Value) -> meter::Run {
    let keys = json!({"concurrency": SLOTS, "worker": {"command": child}, "sandbox": {"enabled": false}});
    let run = meter::run_plan(project, &project.plan(jobs, keys));
    assert_eq!(run.code, Some(0), "not every job succeeded:\n{}", run.stderr);
    run
}
