//! Takes turns among contenders, so that a drift in the machine's speed favours none.

use std::fmt::Debug;

/// Runs each contender for its number of rounds, and returns the samples of each.
pub(crate) fn interleave<C: Debug, S: Debug, const N: usize>(
    contenders: [(C, usize); N],
    mut run: impl FnMut(&C) -> S,
) -> [Vec<S>; N] {
    let mut samples = [const { Vec::new() }; N];
    for round in 1..=contenders.iter().map(|(_, rounds)| *rounds).max().unwrap_or(0) {
        for ((contender, rounds), samples) in contenders.iter().zip(&mut samples) {
            if round <= *rounds {
                let sample = run(contender);
                eprintln!("  {contender:?}, round {round} of {rounds}: {sample:.3?}");
                samples.push(sample);
            }
        }
    }
    samples
}

pub(crate) fn median<S>(samples: &[S], figure: impl Fn(&S) -> f64) -> f64 {
    let mut figures: Vec<_> = samples.iter().map(figure).collect();
    figures.sort_by(f64::total_cmp);
    figures[(figures.len() - 1) / 2].midpoint(figures[figures.len() / 2])
}
