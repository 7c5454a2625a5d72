//! Finds the spans of time that overlap another, without reading the rest.

use std::ops::Range;

/// An interval tree, laid out in a sorted list: the root of each part of the list is its middle.
pub(crate) struct Spans<T> {
    /// From, to, and what took that time.
    sorted: Vec<(i64, i64, T)>,
    /// For each root, the latest end in its part.
    latest: Vec<i64>,
}

impl<T> Spans<T> {
    pub(crate) fn new(mut spans: Vec<(i64, i64, T)>) -> Self {
        spans.sort_by_key(|(from, ..)| *from);
        let mut tree = Self { latest: vec![i64::MIN; spans.len()], sorted: spans };
        tree.note_latest(0..tree.sorted.len());
        tree
    }

    fn note_latest(&mut self, part: Range<usize>) -> i64 {
        if part.is_empty() {
            return i64::MIN;
        }
        let root = part.start.midpoint(part.end);
        let below = self.note_latest(part.start..root).max(self.note_latest(root + 1..part.end));
        self.latest[root] = below.max(self.sorted[root].1);
        self.latest[root]
    }

    /// Both ends count. The order is arbitrary.
    pub(crate) fn overlapping(&self, (from, to): (i64, i64)) -> impl Iterator<Item = &T> {
        let mut parts = vec![(0, self.sorted.len())];
        std::iter::from_fn(move || {
            loop {
                let (start, end) = parts.pop()?;
                let root = usize::midpoint(start, end);
                if start == end || self.latest[root] < from {
                    continue;
                }
                parts.push((start, root));
                let (began, ended, item) = &self.sorted[root];
                if *began <= to {
                    parts.push((root + 1, end));
                    if from <= *ended {
                        return Some(item);
                    }
                }
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #![proptest_config(crate::testing::seeded(256))]

        #[test]
        fn it_finds_what_a_scan_finds(spans in prop::collection::vec((0..50_i64, 0..20_i64), 0..40), from in 0..70_i64, length in 0..9_i64) {
            let spans: Vec<_> = spans.iter().enumerate().map(|(item, (from, length))| (*from, from + length, item)).collect();
            let scanned: Vec<_> = spans.iter().filter(|span| span.0 <= from + length && from <= span.1).map(|span| span.2).collect();
            let mut found: Vec<_> = Spans::new(spans).overlapping((from, from + length)).copied().collect();
            found.sort_unstable();
            prop_assert_eq!(found, scanned);
        }
    }
}
