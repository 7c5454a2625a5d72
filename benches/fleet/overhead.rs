//! What supervision costs when the provider answers at once and sets no limit.

use serde_json::json;

use crate::{
    Options, meter,
    rounds::{interleave, median},
    support::Project,
    table::Line,
    workload::{Outcome, Runner, Workload, stand_in},
};

const SLOTS: usize = 4;

pub(crate) fn measure(options: &Options) -> Vec<Line> {
    let workload = Workload {
        jobs: options.size(24, 4),
        turns: 2,
        call_seconds: 0.0,
        capacity: None,
    };
    let rounds = options.rounds(3);
    let xargs = Runner::Xargs(SLOTS);
    let runners = [
        Runner::Plain(SLOTS),
        Runner::Again(SLOTS),
        Runner::WithoutMounts(SLOTS),
        xargs,
    ]
    .map(|runner| (runner, rounds));
    let [first, again, without_mounts, peer] =
        interleave(runners, |runner| workload.run(*runner)).map(|rounds| Outcome::over(&rounds));
    let describe = |Outcome { seconds, lost, .. }: &Outcome| format!("{seconds:.2} s, {lost} lost (n={rounds})");
    let line = |ours: &Outcome, when: &str, most: f64, target| Line {
        measure: format!("No limit, {} two-turn jobs, `-j {SLOTS}`, {when}", workload.jobs),
        ours: format!("**{:.2}** of the peer: {}", ours.seconds / peer.seconds, describe(ours)),
        peers: vec![format!("{xargs}: {}", describe(&peer))],
        target,
        met: ours.seconds / peer.seconds <= most && ours.lost == 0,
    };
    let [without_pi] = interleave([("a stand-in", rounds)], |_| time_without_pi(workload.jobs));
    let without_pi = median(&without_pi, |seconds| *seconds);
    vec![
        line(&first, "a project's first batch", 0.55, "≤ 0.55 of `xargs -P4`"),
        line(&again, "straight after another", 0.55, "≤ 0.55 of `xargs -P4`"),
        line(&without_mounts, "without mounts", 1.0, "≤ 1.00 of `xargs -P4`"),
        Line {
            measure: "The same without mounts, with a stand-in for pi".into(),
            ours: format!(
                "**{:.2}** of the peer: {without_pi:.2} s (n={rounds})",
                without_pi / peer.seconds
            ),
            peers: Vec::new(),
            target: "≤ 0.25 of `xargs -P4`",
            met: without_pi / peer.seconds <= 0.25,
        },
    ]
}

/// The seconds that the jobs take without mounts when no pi starts. That is what pi-actors itself adds to each job's pi.
fn time_without_pi(jobs: usize) -> f64 {
    let project = Project::new().with_default_sandbox();
    let job = |number| json!({"id": format!("j{number}"), "prompt": "Finish."});
    let keys = json!({
        "concurrency": SLOTS,
        "worker": {"command": stand_in("echo done > $PI_JOB_ID.txt")},
        "sandbox": {"mechanism": "landlock"},
    });
    let run = meter::run_plan(&project, &project.plan(Vec::from_iter((0..jobs).map(job)), keys));
    assert_eq!(run.code, Some(0), "{}", run.stderr);
    run.seconds
}
