//! The bill, and the time under a limit on tokens, on a provider that caches as Anthropic does.

use std::time::{Duration, Instant};

use serde_json::{Value, json};

use crate::{Options, meter, rounds::interleave, support::*, table::Line};

const SLOTS: usize = 6;
/// Tokens a minute, and how many there are at the first call.
const LIMIT: (f64, f64) = (120_000.0, 20_000.0);
/// A job that a rate limit has ended is started again, so that both sides finish the same work.
const PEER: &str =
    "until [ -e out-@ ]; do pi --print --no-approve --model scripted/worker < ../prompt-@ >/dev/null 2>&1; done";

#[derive(Debug)]
struct Outcome {
    seconds: f64,
    bill: f64,
    counted: f64,
    rejected: usize,
}

/// With no keys for a plan, `xargs` runs the jobs.
fn run(jobs: usize, is_shared: bool, limit: Option<(f64, f64)>, keys: Option<Value>) -> Outcome {
    let project = Project::new().with_default_sandbox();
    project.commit("AGENTS.md", &prose("house", if is_shared { 5000 } else { 10 }));
    let (metered, ids): (_, Vec<_>) = (
        Metered::of(&project, limit),
        (0..jobs).map(|job| format!("j{job}")).collect(),
    );
    let job = |id: &String| {
        let replies = [bash(&format!("echo {id}")), write(&format!("out-{id}"), id), done()];
        metered.script(
            &project,
            id,
            replies
                .map(|it| Reply {
                    delay_to_begin: Duration::from_millis(300),
                    ..it
                })
                .into(),
        );
        let prompt = format!(
            "{}Now do {}",
            prose(if is_shared { "brief" } else { id }, 4000),
            cue(id)
        );
        project.file(&format!("prompt-{id}"), &prompt);
        json!({"id": id, "prompt": prompt, "acceptance": {"requiredPaths": [format!("out-{id}")]}})
    };
    let (jobs, start): (Vec<_>, _) = (ids.iter().map(job).collect(), Instant::now());
    let seconds = match keys {
        Some(keys) => {
            meter::run_plan(
                &project,
                &project.plan(jobs, merged(json!({"concurrency": SLOTS}), keys)),
            )
            .seconds
        }
        None => {
            let script = format!("printf '%s\\n' {} | xargs -P{SLOTS} -I@ sh -c '{PEER}'", ids.join(" "));
            assert!(project.program("sh").args(["-c", &script]).status().unwrap().success());
            start.elapsed().as_secs_f64()
        }
    };
    let meter = metered.meter();
    Outcome {
        seconds,
        bill: meter.bill,
        counted: meter.counted,
        rejected: meter.rejected,
    }
}

pub(crate) fn measure(options: &Options) -> Vec<Line> {
    let jobs = options.size(24, 3);
    let throttled = || Some(json!({"throttle": {"enabled": true}}));
    let [peer, plain, queue] =
        [None, Some(json!({})), Some(json!({"queue": {}}))].map(|keys| run(jobs, true, None, keys).bill);
    // The peer's time is set by the limit, and ours by the machine, so only ours needs several rounds.
    let rounds = options.rounds(5);
    let [slow, ours] = interleave([("xargs", 1), ("pi-actors", rounds)], |runner| {
        let keys = if *runner == "xargs" { None } else { throttled() };
        run(jobs, true, Some(LIMIT), keys)
    })
    .map(|mut outcomes| {
        outcomes.sort_by(|one, other| one.seconds.total_cmp(&other.seconds));
        outcomes.swap_remove(outcomes.len() / 2)
    });
    let apart = run(jobs, false, Some(LIMIT), throttled());
    let floor = (apart.counted - LIMIT.1) / LIMIT.0 * 60.0;
    let time = |it: &Outcome| format!("{:.1} s, {} rejected", it.seconds, it.rejected);
    vec![
        Line {
            measure: format!("The bill for {jobs} jobs that share an AGENTS.md and a brief"),
            ours: format!(
                "**{:.2}** of the peer; in a queue **{:.2}**",
                plain / peer,
                queue / peer
            ),
            peers: vec![format!("`xargs -P{SLOTS}`: ${peer:.3}")],
            target: "≤ 0.50",
            met: plain.max(queue) / peer <= 0.5,
        },
        Line {
            measure: "The same under a limit on tokens".into(),
            ours: format!(
                "**{:.2}** of the peer: {} (n={rounds})",
                ours.seconds / slow.seconds,
                time(&ours)
            ),
            peers: vec![format!("`xargs -P{SLOTS}`: {}", time(&slow))],
            target: "≤ 0.40",
            met: ours.seconds / slow.seconds <= 0.4,
        },
        Line {
            measure: "The same with no brief in common".into(),
            ours: format!("**{:.2}** of the limit: {}", apart.seconds / floor, time(&apart)),
            peers: vec![format!("The provider's limit: {floor:.1} s")],
            target: "≤ 1.10; ≤ 2 rejected",
            met: apart.seconds / floor <= 1.1 && apart.rejected <= 2,
        },
    ]
}
