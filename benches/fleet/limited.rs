//! Batches whose speed is set by a provider that admits only so many calls at once.

use crate::{
    Options,
    rounds::interleave,
    table::Line,
    workload::{Outcome, Runner, Workload},
};

pub(crate) fn short(options: &Options) -> Vec<Line> {
    let (workload, capacity) = workload(options, options.size(5, 3));
    // The rounds go to the peer that is told the limit, since it is the one to beat.
    let contenders = [
        (Runner::Throttled, options.rounds(3)),
        (Runner::Xargs(capacity), options.rounds(3)),
        (Runner::Xargs(workload.jobs), options.rounds(1)),
        (
            Runner::Parallel {
                slots: workload.jobs,
                tries: 10,
            },
            options.rounds(1),
        ),
    ];
    let [ours, peers @ ..] = interleave(contenders, |runner| workload.run(*runner));
    let finishers = peers.iter().flat_map(|rounds| {
        let peer = Outcome::over(rounds);
        (peer.lost == 0).then_some(peer.seconds)
    });
    let outcome = Outcome::over(&ours);
    let ratio = finishers
        .min_by(f64::total_cmp)
        .map_or(f64::NAN, |fastest| outcome.seconds / fastest);
    vec![Line {
        measure: title(workload, capacity),
        ours: format!("**{ratio:.2}** of the fastest: {}", describe(&ours)),
        peers: contenders[1..]
            .iter()
            .zip(&peers)
            .map(|((peer, _), its)| format!("{peer}: {}", describe(its)))
            .collect(),
        target: "≤ 0.70 of the fastest peer that finishes every job; none lost or paid twice; ≤ 5% rejected",
        met: ratio <= 0.70 && is_clean(&outcome),
    }]
}

pub(crate) fn long(options: &Options) -> Vec<Line> {
    let (workload, capacity) = workload(options, options.size(20, 4));
    let told = Runner::Xargs(capacity);
    let [ours, peer] = interleave(
        [Runner::Throttled, told].map(|runner| (runner, options.rounds(1))),
        |runner| workload.run(*runner),
    );
    let floor = (workload.jobs * workload.turns) as f64 * workload.call_seconds / capacity as f64;
    let outcome = Outcome::over(&ours);
    let ratio = outcome.seconds / floor;
    vec![Line {
        measure: title(workload, capacity),
        ours: format!("**{ratio:.2}** of the limit: {}", describe(&ours)),
        peers: vec![
            format!("The provider's limit: {floor:.0} s"),
            format!("{told}: {}", describe(&peer)),
        ],
        target: "≤ 1.08 of the provider's limit; none lost or paid twice",
        met: ratio <= 1.08 && outcome.lost + outcome.paid_twice == 0,
    }]
}

fn workload(options: &Options, turns: usize) -> (Workload, usize) {
    let capacity = options.size(8, 2);
    (
        Workload {
            jobs: options.size(32, 3),
            turns,
            call_seconds: 1.0,
            capacity: Some(capacity),
        },
        capacity,
    )
}

fn is_clean(outcome: &Outcome) -> bool {
    outcome.lost + outcome.paid_twice == 0 && outcome.percent_rejected <= 5.0
}

fn title(Workload { jobs, turns, .. }: Workload, capacity: usize) -> String {
    format!("{jobs} jobs of {turns} turns, {capacity} calls admitted at once")
}

fn describe(rounds: &[Outcome]) -> String {
    let Outcome {
        seconds,
        lost,
        paid_twice,
        percent_rejected,
    } = Outcome::over(rounds);
    format!(
        "{seconds:.1} s, {lost} lost, {paid_twice} paid twice, {percent_rejected:.1}% rejected (n={})",
        rounds.len()
    )
}
