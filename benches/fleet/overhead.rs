//! What supervision costs when the provider answers at once and sets no limit.

use crate::{
    Options,
    rounds::interleave,
    table::Line,
    workload::{Outcome, Runner, Workload},
};

const SLOTS: usize = 4;

pub(crate) fn measure(options: &Options) -> Vec<Line> {
    let workload = Workload { jobs: options.size(24, 4), turns: 2, call_seconds: 0.0, capacity: None };
    let (rounds, xargs) = (options.rounds(3), Runner::Xargs(SLOTS));
    let [ours, peer] = interleave([(Runner::Plain(SLOTS), rounds), (xargs, rounds)], |runner| workload.run(*runner))
        .map(|rounds| Outcome::over(&rounds));
    let ratio = ours.seconds / peer.seconds;
    let describe = |Outcome { seconds, lost, .. }: &Outcome| format!("{seconds:.2} s, {lost} lost (n={rounds})");
    vec![Line {
        measure: format!("No limit, {} two-turn jobs, `-j {SLOTS}`", workload.jobs),
        ours: format!("**{ratio:.2}** of the peer: {}", describe(&ours)),
        peers: vec![format!("{xargs}: {}", describe(&peer))],
        target: "≤ 1.05 of `xargs -P4`",
        met: ratio <= 1.05 && ours.lost == 0,
    }]
}
