//! What a model is thinking, in one line that changes no more often than a person can read it.

use crate::model::text::one_line;

const LONGEST: usize = 160;

#[derive(Default)]
pub(super) struct Thought {
    /// The sentence that is being written.
    open: String,
    shown: String,
}

impl Thought {
    /// Takes in the next words, and returns the activity: the last whole sentence, or else the first words.
    pub(super) fn more(&mut self, words: &str) -> String {
        self.open.push_str(words);
        let end = self.open.rfind('\n').max(self.open.rfind(". ")).map(|at| at + 1);
        if let Some(end) = end.or((self.open.len() > LONGEST).then_some(self.open.len())) {
            let ended: String = self.open.drain(..end).collect();
            let sentences = ended.lines().flat_map(|line| line.split_inclusive(". "));
            self.shown = sentences
                .map(|it| one_line(it, LONGEST))
                .filter(|it| !it.is_empty())
                .last()
                .unwrap_or(self.shown.clone());
        }
        match one_line(if self.shown.is_empty() { &self.open } else { &self.shown }, LONGEST) {
            thought if thought.is_empty() => "thinking".into(),
            thought => format!("thinking: {thought}"),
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
