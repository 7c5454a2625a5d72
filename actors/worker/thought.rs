//! What a model is thinking, in one line that changes no more often than a person can read it.

use crate::model::text::one_line;

/// The length at which a thought is cut, and at which it is shown even if its sentence has not ended.
const LONGEST: usize = 160;

/// The thinking of one turn, as it streams in.
#[derive(Default)]
pub(super) struct Thought {
    /// The sentence that is being written.
    open: String,
    /// The last whole sentence.
    shown: String,
}

impl Thought {
    /// Takes in the next words, and returns the activity: the last whole sentence, or else the first words.
    pub(super) fn more(&mut self, words: &str) -> String {
        self.open.push_str(words);
        if let Some(end) = self.end_of_whole_sentences() {
            let ended: String = self.open.drain(..end).collect();
            for sentence in ended.lines().flat_map(|line| line.split_inclusive(". ")) {
                let sentence = one_line(sentence, LONGEST);
                if !sentence.is_empty() {
                    self.shown = sentence;
                }
            }
        }

        let thought = one_line(if self.shown.is_empty() { &self.open } else { &self.shown }, LONGEST);
        if thought.is_empty() {
            "thinking".into()
        } else {
            format!("thinking: {thought}")
        }
    }

    /// Where the last whole sentence in `open` ends. A text that is too long counts as whole.
    fn end_of_whole_sentences(&self) -> Option<usize> {
        match self.open.rfind('\n').max(self.open.rfind(". ")) {
            Some(last_break) => Some(last_break + 1),
            None if self.open.len() > LONGEST => Some(self.open.len()),
            None => None,
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_last_whole_sentence_shows() {
        let mut thought = Thought::default();
        let shown = ["", "I look", " at a.rs. Then", " at b", ".\n\n"].map(|words| thought.more(words));
        let expected = ["", ": I look", ": I look at a.rs.", ": I look at a.rs.", ": Then at b."];
        assert_eq!(shown, expected.map(|end| format!("thinking{end}")));
    }
}
