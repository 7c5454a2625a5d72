//! Work that is judged by a number, and the rule that tells a gain from noise.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

/// A score that comes out the same this many times, both without the work and with it, is taken never to vary.
const PAIRS_OF_A_STEADY_SCORE: usize = 3;
/// A noisy score is judged after this many pairs of runs. Each judgement is a chance to be wrong, so there are few.
const DECISION_POINTS: [usize; 3] = [5, 8, 12];
/// A difference counts as real at this many standard errors. The tests below measure how often that misleads.
const SIGNIFICANT_ERRORS: f64 = 3.2;

/// A number that a job's work must improve.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields, expecting = "a table with `command` and `better`")]
pub struct ScoreClause {
    /// A shell command whose last line is a number.
    pub command: String,
    /// Whether a higher or a lower number is better.
    pub better: Better,
}

/// Whether a higher or a lower score is better.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Better {
    Higher,
    Lower,
}

/// A score without some work and with it. Each figure is the mean of its runs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Score {
    /// The command that prints the score.
    pub command: String,
    /// The score without the work.
    pub before: f64,
    /// The score with the work.
    pub after: f64,
}

impl std::fmt::Display for Score {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        // A mean has more digits than are significant, so it is rounded.
        let rounded = |number: f64| format!("{number:.5e}").parse::<f64>().unwrap_or(number);
        write!(f, "Score: {} → {}", rounded(self.before), rounded(self.after))
    }
}

/// How the score with a job's work compares with the score of the branch's tip.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum ScoreChange {
    Gain,
    Loss,
    WithinTheNoise,
}

/// The runs of a score on the branch's tip and on a candidate, which are made in alternation.
#[derive(Clone, Debug, Default)]
pub struct Measurements {
    pub tip: Vec<f64>,
    pub candidate: Vec<f64>,
}

impl Measurements {
    /// Makes measurements from one run on each side, for a score that is known never to vary.
    pub fn of_a_steady_score(tip: f64, candidate: f64) -> Self {
        Self {
            tip: vec![tip; PAIRS_OF_A_STEADY_SCORE],
            candidate: vec![candidate; PAIRS_OF_A_STEADY_SCORE],
        }
    }

    /// Whether the score has come out the same in enough runs, on both sides.
    pub fn is_steady(&self) -> bool {
        let never_varies =
            |runs: &[f64]| runs.len() >= PAIRS_OF_A_STEADY_SCORE && runs.iter().all(|run| *run == runs[0]);
        never_varies(&self.tip) && never_varies(&self.candidate)
    }

    /// Decides whether the candidate's score is a gain, a loss or noise. Returns `None` while another pair of runs is
    /// needed.
    pub fn change(&self, better: Better) -> Option<ScoreChange> {
        let pairs = self.tip.len();
        let is_steady = self.is_steady();
        if !is_steady && !DECISION_POINTS.contains(&pairs) {
            return None;
        }
        let gain = match better {
            Better::Higher => mean(&self.candidate) - mean(&self.tip),
            Better::Lower => mean(&self.tip) - mean(&self.candidate),
        };
        let standard_error = ((variance(&self.tip) + variance(&self.candidate)) / pairs as f64).sqrt();
        if gain > SIGNIFICANT_ERRORS * standard_error {
            Some(ScoreChange::Gain)
        } else if -gain > SIGNIFICANT_ERRORS * standard_error {
            Some(ScoreChange::Loss)
        } else if is_steady || gain <= 0.0 || DECISION_POINTS.last() == Some(&pairs) {
            Some(ScoreChange::WithinTheNoise)
        } else {
            None
        }
    }

    pub fn score(&self, command: &str) -> Score {
        Score {
            command: command.to_owned(),
            before: mean(&self.tip),
            after: mean(&self.candidate),
        }
    }
}

/// The number that is the last line of a command's output, which may end in `%`.
pub fn score_in(output: &str) -> Option<f64> {
    let line = output.trim_end().lines().last()?;
    let number: f64 = line.trim().trim_end_matches('%').parse().ok()?;
    // The square of a larger number would overflow in the variance.
    (number.abs() < 1e150).then_some(number)
}

/// The mean of the runs. It sums the distances from the first run, so that a steady score comes back exactly.
fn mean(runs: &[f64]) -> f64 {
    runs[0] + runs.iter().map(|run| run - runs[0]).sum::<f64>() / runs.len() as f64
}

fn variance(runs: &[f64]) -> f64 {
    let mean = mean(runs);
    runs.iter().map(|run| (run - mean).powi(2)).sum::<f64>() / (runs.len() - 1) as f64
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The share of 20,000 changes that land, if each has this effect on a score with normal noise of deviation 1.
    fn share_that_lands(effect: f64) -> f64 {
        let mut random = fastrand::Rng::with_seed(7);
        let mut noise = || (-2.0 * (1.0 - random.f64()).ln()).sqrt() * (std::f64::consts::TAU * random.f64()).cos();
        let mut landed = 0;
        for _ in 0..20_000 {
            let mut runs = Measurements::default();
            while runs.change(Better::Higher).is_none() {
                runs.tip.push(100.0 + noise());
                runs.candidate.push(100.0 + effect + noise());
            }
            landed += u32::from(runs.change(Better::Higher) == Some(ScoreChange::Gain));
        }
        f64::from(landed) / 20_000.0
    }

    #[test]
    fn under_two_in_a_hundred_changes_with_no_effect_land() {
        assert!(share_that_lands(0.0) < 0.02);
    }

    #[test]
    fn over_nine_in_ten_gains_of_three_deviations_land() {
        assert!(share_that_lands(3.0) > 0.9);
    }

    #[test]
    fn a_steady_score_is_compared_exactly() {
        let change = |candidate| Measurements::of_a_steady_score(0.1, candidate).change(Better::Lower);
        assert_eq!(change(0.099_999), Some(ScoreChange::Gain));
        assert_eq!(change(0.1), Some(ScoreChange::WithinTheNoise));
        assert_eq!(change(0.2), Some(ScoreChange::Loss));
    }

    #[test]
    fn only_a_last_line_that_is_a_finite_number_is_a_score() {
        assert_eq!(score_in("building\r\n  87.5%\r\n\r\n"), Some(87.5));
        for output in ["", "3\ndone", "inf", "NaN", "1,234", "1e200"] {
            assert_eq!(score_in(output), None, "{output}");
        }
    }
}
