//! Tells whether a model's last words admit a failure or give an answer. It reads English and Chinese.

use std::sync::LazyLock;

use regex::Regex;

/// How many sentences are read from the start of a text, beside its last one. The middle is left out, since a report of
/// findings may tell of failures there.
const SENTENCES_READ: usize = 2;

/// Matches a lower-case sentence that admits a failure, such as "i was unable to".
static ADMISSION: LazyLock<Regex> = LazyLock::new(|| {
    let source = concat!(
        r"(?:^|[ ,])(?:i|we)(?: was| were| am|'m| have|'ve)?(?: still| unfortunately)? ",
        r"(?:could ?n[o']t|can ?not|can't|unable to|not able to|failed to|wasn't able to|gave up|give up)(?: (?:find|see) any)?",
        r"|^(?:unfortunately,? |sorry,? )?(?:unable to|could not|cannot|failed to) ",
        r"|(?:task|job|this) (?:cannot|could not|can't|couldn't) be (?:done|completed)|(?:task|job) (?:has )?failed",
        r"|我(?:无法|不能|未能|没能)|无法完成|任务失败",
    );
    Regex::new(source).expect("a valid regex")
});

/// Whether the model's last words admit that it failed.
pub(crate) fn says_it_failed(text: &str) -> bool {
    let text = text.to_lowercase().replace('’', "'").replace(". ", ".\n");
    let sentences: Vec<_> = text.lines().map(str::trim).filter(|it| !it.is_empty()).collect();
    let mut read = sentences.iter().take(SENTENCES_READ).chain(sentences.last());
    // "I could not find any problem" is an answer.
    read.any(|sentence| {
        ADMISSION
            .find(sentence)
            .is_some_and(|found| !found.as_str().ends_with(" any"))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_admission_is_told_from_an_answer() {
        for text in [
            "I could not do this: no such file.",
            "Sorry, I wasn’t able to run it.",
            "Unable to continue.",
            "我无法完成。",
        ] {
            assert!(says_it_failed(text), "{text}");
        }
        for text in [
            "Done.",
            "I could not find any use of it.",
            "The test failed to import `a`, since it was renamed.",
        ] {
            assert!(!says_it_failed(text), "{text}");
        }
    }
}
