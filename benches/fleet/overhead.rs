//! What supervision costs when the provider answers at once and sets no limit.

use crate::{
    Options,
    rounds::interleave,
    table::Line,
    workload::{Outcome, Runner, Workload},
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
    let line = |ours: &Outcome, when: &str| Line {
        measure: format!("No limit, {} two-turn jobs, `-j {SLOTS}`, {when}", workload.jobs),
        ours: format!("**{:.2}** of the peer: {}", ours.seconds / peer.seconds, describe(ours)),
        peers: vec![format!("{xargs}: {}", describe(&peer))],
        target: "≤ 0.55 of `xargs -P4`",
        met: ours.seconds / peer.seconds <= 0.55 && ours.lost == 0,
    };
    vec![
        line(&first, "a project's first batch"),
        line(&again, "straight after another"),
        line(&without_mounts, "without mounts"),
    ]
}
