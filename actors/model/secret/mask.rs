//! Replaces known values in any text, in one pass however many they are.

use std::{borrow::Cow, collections::BTreeSet, sync::Arc};

use aho_corasick::{AhoCorasick, MatchKind};

const MASKED: &[u8] = b"[masked]";
/// Each value is searched for in three spellings: as it is, and escaped once and twice for JSON.
const SPELLINGS_OF_A_VALUE: usize = 3;

/// Replaces a set of secret values with `[masked]`. It is cheap to clone. The default one masks nothing.
#[derive(Clone, Default)]
pub struct Mask(Option<Arc<Searcher>>);

/// Finds every spelling of a mask's values.
struct Searcher {
    automaton: AhoCorasick,
    spellings: Vec<String>,
}

impl Mask {
    pub(super) fn new<'a>(values: impl IntoIterator<Item = &'a str>) -> Self {
        let escaped = |text: &str| {
            let quoted = serde_json::Value::from(text).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        };
        let mut spellings = Vec::new();
        for value in values {
            let all: [_; SPELLINGS_OF_A_VALUE] = [value.to_owned(), escaped(value), escaped(&escaped(value))];
            spellings.extend(all);
        }
        // The longest match wins, since one value may be the start of another.
        let automaton = AhoCorasick::builder()
            .match_kind(MatchKind::LeftmostLongest)
            .build(&spellings)
            .expect("secrets come from small files, so there are far too few to pass the automaton's limits");
        Self(Some(Arc::new(Searcher { automaton, spellings })))
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_none()
    }

    /// Finds which of the mask's values the content holds, and returns their positions in the list that the mask was
    /// made from.
    pub(super) fn values_in(&self, content: &[u8]) -> BTreeSet<usize> {
        let found = self.0.iter().flat_map(|searcher| searcher.automaton.find_iter(content));
        found.map(|it| it.pattern().as_usize() / SPELLINGS_OF_A_VALUE).collect()
    }

    /// Masks the text in place.
    pub fn apply_to(&self, text: &mut String) {
        if let Cow::Owned(masked) = self.apply(text.as_bytes()) {
            *text = String::from_utf8_lossy(&masked).into_owned();
        }
    }

    /// Returns the bytes with each value masked. They are copied only if they hold one.
    pub fn apply<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        match &self.0 {
            Some(searcher) if searcher.automaton.is_match(bytes) => {
                let mut masked = Vec::new();
                searcher
                    .automaton
                    .replace_all_with_bytes(bytes, &mut masked, |_, _, masked| {
                        masked.extend(MASKED);
                        true
                    });
                masked.into()
            }
            _ => bytes.into(),
        }
    }

    /// Masks output that comes in pieces. What may be the start of a value waits in `held` for the next piece.
    pub fn apply_next(&self, held: &mut Vec<u8>, piece: &[u8]) -> Vec<u8> {
        held.extend(piece);
        let mut masked = self.apply(held).into_owned();
        let mut waiting = 0;
        for spelling in self.0.iter().flat_map(|searcher| &searcher.spellings) {
            let mut lengths = (waiting + 1..spelling.len().min(masked.len() + 1)).rev();
            let longest = lengths.find(|length| masked.ends_with(&spelling.as_bytes()[..*length]));
            waiting = longest.unwrap_or(waiting);
        }
        *held = masked.split_off(masked.len() - waiting);
        masked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_value_is_masked_wherever_the_output_is_cut() {
        let mask = Mask::new(["s3\"cret", "other-1"]);
        let output = br#"a s3"cret {"k":"s3\"cret"} other-1other-1 other"#;
        for size in 1..output.len() {
            let mut shown = Vec::new();
            let mut held = Vec::new();
            for piece in output.chunks(size) {
                shown.extend(mask.apply_next(&mut held, piece));
            }
            let shown = String::from_utf8([shown, held].concat()).unwrap();
            assert_eq!(shown, r#"a [masked] {"k":"[masked]"} [masked][masked] other"#);
        }
    }
}
