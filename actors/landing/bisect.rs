//! Finds the first commit of a chain at which the checks fail.
//!
//! The whole chain is tried first, since most work is good. Each stretch that passes lands at once, so the culprit is
//! always judged on top of the very commit that the branch has.

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) struct Bisection {
    length: usize,
    /// So many commits are known to pass.
    pub good: usize,
    /// So many are known to fail.
    bad: Option<usize>,
}

impl Bisection {
    pub(super) fn of(length: usize) -> Self {
        Self { length, good: 0, bad: None }
    }

    /// How many commits to try next.
    pub(super) fn next(&self) -> Option<usize> {
        Some(self.bad.map_or(self.length, |bad| self.good.midpoint(bad))).filter(|length| *length > self.good)
    }

    pub(super) fn learn(&mut self, length: usize, passed: bool) {
        if passed { self.good = length } else { self.bad = Some(length) }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_first_bad_commit_is_found_in_a_logarithm_of_runs() {
        for first_bad in 0..=8 {
            let (mut bisection, mut runs) = (Bisection::of(8), 0);
            while let Some(length) = bisection.next() {
                bisection.learn(length, length <= first_bad);
                runs += 1;
            }
            assert_eq!((bisection.good, runs), (first_bad, if first_bad == 8 { 1 } else { 4 }));
        }
    }
}
