//! Finds the ids that an entry of `after` names, without trying it on them all.

/// The suffixes are sorted only after this many scans of all the ids. Sorting costs about as much, so a few patterns
/// are quicker without it.
const SCANS_BEFORE_SORTING: usize = 16;

/// Whether an entry of `after` names the id. Only `*` is special.
pub(super) fn names(entry: &str, id: &str) -> bool {
    let Some((first, rest)) = entry.split_once('*') else {
        return entry == id;
    };
    let (middle, last) = rest.rsplit_once('*').unwrap_or(("", rest));
    let Some(mut unmatched) = id.strip_prefix(first).and_then(|id| id.strip_suffix(last)) else {
        return false;
    };
    for part in middle.split('*') {
        let Some((_, after_the_part)) = unmatched.split_once(part) else {
            return false;
        };
        unmatched = after_the_part;
    }
    true
}

/// The end of an id, from some byte on. Its fields are small, since there is one for every byte of every id.
#[derive(Clone, Copy)]
struct Suffix {
    /// The id's place in the sorted ids.
    place: u32,
    /// The byte of the id at which the suffix begins.
    offset: u32,
}

/// An index of ids, for finding those that a pattern names.
pub(super) struct IdIndex<'a> {
    /// Each id with the caller's number for it, sorted.
    ids: Vec<(&'a str, usize)>,
    /// Every suffix of every id, sorted by its text.
    suffixes: Vec<Suffix>,
    /// How many ids have been tried against an entry.
    tried: usize,
}

impl<'a> IdIndex<'a> {
    pub(super) fn new(ids: impl Iterator<Item = (&'a str, usize)>) -> Self {
        let mut ids: Vec<_> = ids.collect();
        ids.sort_unstable();
        Self {
            ids,
            suffixes: Vec::new(),
            tried: 0,
        }
    }

    /// The numbers of the ids that the entry names, in order. Only the ids that hold the rarest of the entry's literal
    /// parts are tried.
    pub(super) fn named_by(&mut self, entry: &str) -> Vec<usize> {
        let mut parts = entry.split('*');
        let first = parts.next().unwrap_or_default();
        let last = parts.next_back();
        let by_start = matching_items(&self.ids, |(id, _)| id.as_bytes(), first, last.is_none());
        if self.suffixes.is_empty() && by_start.len() > 1 && self.tried > SCANS_BEFORE_SORTING * self.ids.len() {
            self.suffixes = self.sorted_suffixes();
        }
        let others = parts.map(|part| (part, false)).chain(last.map(|last| (last, true)));
        let rarest = others
            .filter(|(part, _)| !part.is_empty() && !self.suffixes.is_empty())
            .map(|(part, is_last)| matching_items(&self.suffixes, |suffix| self.text(*suffix), part, is_last))
            .min_by_key(|found| found.len());
        let candidates: Vec<_> = match rarest.filter(|rarest| rarest.len() < by_start.len()) {
            Some(rarest) => rarest.iter().map(|suffix| self.ids[suffix.place as usize]).collect(),
            None => by_start.to_vec(),
        };
        self.tried += candidates.len();
        let mut found: Vec<_> = candidates
            .iter()
            .filter(|(id, _)| names(entry, id))
            .map(|(_, number)| *number)
            .collect();
        found.sort_unstable();
        found.dedup();
        found
    }

    fn sorted_suffixes(&self) -> Vec<Suffix> {
        let mut all = Vec::new();
        for (place, (id, _)) in self.ids.iter().enumerate() {
            for offset in 0..id.len() as u32 {
                all.push(Suffix {
                    place: place as u32,
                    offset,
                });
            }
        }
        all.sort_unstable_by_key(|suffix| self.text(*suffix));
        all
    }

    fn text(&self, suffix: Suffix) -> &'a [u8] {
        let (id, _) = self.ids[suffix.place as usize];
        &id.as_bytes()[suffix.offset as usize..]
    }
}

/// The items of a sorted list whose text starts with `part`. With `is_whole`, only those whose text is `part`.
fn matching_items<'s, 't, T>(sorted: &'s [T], text: impl Fn(&T) -> &'t [u8], part: &str, is_whole: bool) -> &'s [T] {
    let part = part.as_bytes();
    let rest = &sorted[sorted.partition_point(|item| text(item) < part)..];
    &rest[..rest.partition_point(|item| {
        if is_whole {
            text(item) == part
        } else {
            text(item).starts_with(part)
        }
    })]
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn the_ids_tried_grow_with_the_plan_and_not_with_its_square() {
        let ids: Vec<_> = (0..2000).map(|number| format!("a-{number}.x")).collect();
        for shape in ["*-N.x", "a*-N.x", "*-N.*", "a*-N.*x", "a-N.*", "a-N.x"] {
            let mut index = IdIndex::new(ids.iter().map(String::as_str).zip(0..));
            for job in 0..ids.len() {
                assert_eq!(index.named_by(&shape.replace('N', &job.to_string())), [job]);
            }
            assert!(index.tried < 20 * ids.len(), "{shape}: {}", index.tried);
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(512))]

        #[test]
        fn it_finds_what_a_scan_finds(ids in prop::collection::vec("[abc]{1,5}", 0..30), entry in "[abc*]{1,5}") {
            let scanned: Vec<_> = (0..ids.len()).filter(|job| names(&entry, &ids[*job])).collect();
            let mut index = IdIndex::new(ids.iter().map(String::as_str).zip(0..));
            prop_assert_eq!(&index.named_by(&entry), &scanned);
            index.suffixes = index.sorted_suffixes();
            prop_assert_eq!(&index.named_by(&entry), &scanned);
        }
    }
}
