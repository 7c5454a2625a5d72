//! Tells whether a model's last message asks the user something or only signs off. It reads English and Chinese.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::{Question, text::tail};

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid regex")
}

/// The mark of a choice: `1.`, `2)`, `（3）`, `B)`, `Option 1:`.
static CHOICE: LazyLock<Regex> = LazyLock::new(|| {
    pattern(r"^[*(（]*(?:Option )?(?:([0-9]{1,2})(?:[.:)]\** |[、．）]|(\.)[^ -~])|([A-Ha-h])[):]\** )")
});
// The patterns from here on are matched against lower-case text.
/// A courtesy that ends a message and needs no answer, such as "anything else?".
static SIGN_OFF: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"let me know (if|whether you|when|should|what you think|how (it|that|this|you))|any(thing| thing) (else|more|further)",
        r"|any (other |more |further )?questions|(can|may) i (help|assist)|(does|did) (this|that) help|hope (this|that)",
        r"|what else|(need|like) (any )?(more|further)|feel free|happy to|want me to do anything|(me to|should i|shall i) also",
        r"|还有(什么|其他|其它|别的)|还(需要|有需要)|有什么.{0,6}帮|如(果|有|需).{0,20}(告诉|告知|联系)|随时|其他(问题|需要)",
        r"|(完成|好了).{0,4}请(确认|查收)。?$",
    ))
});
/// A sentence that asks for an answer without a question mark, such as "please confirm".
static REQUEST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(please )?(let me know|tell me) (which|what|how|where|whether)|please (choose|pick|select|confirm|specify|provide|clarify|advise|tell me)",
        r"|^(choose|pick|select) (one|an option)|i need (you to|your (input|decision|confirmation|approval)|to know)",
        r"|请(您|你)?(选择|确认|提供|告诉|告知|指定|问)|(吗|呢)。?$",
    ))
});
/// An offer to do more. After a claim to be done it is a sign-off. With no such claim it asks for leave to begin.
static OFFER: LazyLock<Regex> = LazyLock::new(|| pattern(r"^(would you like|(do you )?want) me to|^(需要|要不要)我"));
/// A claim that the work is done.
static DONE: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"^(all )?(done|fixed|finished)\b|tests (now )?pass|is (now )?(done|complete)|已完成"));
/// Words that show that a sentence is put to the reader.
static ADDRESSED: LazyLock<Regex> =
    LazyLock::new(|| pattern(r"\b(should|shall|can|may|do) (i|we)\b|\byour?\b|你|您|我|请"));

/// The question that the text ends with, if it ends with one.
pub(super) fn asked(text: &str) -> Option<Question> {
    let lines = prose(text);
    let question = with_choices(text);
    let is_listed = |line: &str| CHOICE.is_match(line) || line.starts_with(['-', '•']) || line.starts_with("* ");
    let is_done = DONE.is_match(&text.trim().to_lowercase()) && question.choices.is_empty();
    // The last two lines that are not in a list, each with what follows it.
    let mut closing = lines
        .iter()
        .enumerate()
        .rev()
        .filter(|(_, line)| !is_listed(line))
        .map(|(place, line)| (*line, &lines[place + 1..]));
    let asks_last = closing.next().is_some_and(|(line, after)| {
        // "What changed?" over bullets is a heading.
        let is_heading =
            line.starts_with('#') && after.is_empty() || after.first().is_some_and(|next| !CHOICE.is_match(next));
        asks(line, is_heading, is_done)
    });
    let asks_before = closing
        .next()
        .is_some_and(|(line, after)| asks(line, !after.iter().take(2).any(|next| CHOICE.is_match(next)), is_done));
    let asks_in_list = lines
        .last()
        .is_some_and(|line| is_listed(line) && line.ends_with(['?', '？']) && asks(line, false, is_done));
    (asks_last || asks_before || asks_in_list).then_some(question)
}

/// Whether a report's text has a question anywhere, or asks for a decision.
pub(crate) fn asks_something(text: &str) -> bool {
    prose(text).iter().any(|line| line.contains(['?', '？'])) || asked(text).is_some()
}

/// Makes a question of a text that is known to ask something. Its last numbered or lettered list gives the choices.
pub(super) fn with_choices(text: &str) -> Question {
    let mut choices = Vec::new();
    for (line, found) in prose(text)
        .into_iter()
        .filter_map(|line| Some((line, CHOICE.captures(line)?)))
    {
        let letter = found
            .get(3)
            .map(|letter| usize::from(letter.as_str().as_bytes()[0].to_ascii_lowercase() - b'a') + 1);
        let number = letter.or_else(|| found[1].parse().ok());
        if number == Some(1) {
            choices.clear();
        }
        if number == Some(choices.len() + 1) {
            // After a dot with no space, the match has taken the choice's first character too.
            let text_start = found.get(2).map_or(found[0].len(), |dot| dot.end());
            choices.push(line[text_start..].replace("**", "").trim().to_owned());
        }
    }
    // A list of one offers no choice.
    if choices.len() == 1 {
        choices.clear();
    }
    Question::new(tail(text.trim(), 4000), choices)
}

/// The lines that are neither blank, quoted nor code, nor the indented rest of a choice.
fn prose(text: &str) -> Vec<&str> {
    let mut lines: Vec<&str> = Vec::new();
    for line in text.split("```").step_by(2).flat_map(str::lines) {
        let continues = line.starts_with([' ', '\t'])
            && !CHOICE.is_match(line.trim())
            && lines.last().is_some_and(|last| CHOICE.is_match(last));
        let line = line.trim();
        if !line.is_empty() && !line.starts_with('>') && !continues {
            lines.push(line);
        }
    }
    lines
}

/// Whether the line asks the user something. A question that more text follows may answer itself ("Why did it fail? The
/// cache was stale."), so it counts only if it is put to someone ("Should I drop it? It has 3 rows.").
fn asks(line: &str, is_followed: bool, is_done: bool) -> bool {
    let without_code: String = line
        .to_lowercase()
        .split('`')
        .step_by(2)
        .collect::<Vec<_>>()
        .join("code")
        .replace("**", "");
    let spaced = without_code
        .replace("? ", "?\n")
        .replace(". ", ".\n")
        .replace("! ", "!\n");
    let sentences = spaced
        .split_inclusive(['\n', '。', '？', '！'])
        .map(|sentence| sentence.trim().trim_end_matches(['*', '_']));
    sentences.rev().take(3).enumerate().any(|(from_end, sentence)| {
        let is_question = sentence.ends_with(['?', '？']) || REQUEST.is_match(sentence);
        let is_sign_off = SIGN_OFF.is_match(sentence) || is_done && OFFER.is_match(sentence);
        is_question && !is_sign_off && (from_end == 0 && !is_followed || ADDRESSED.is_match(sentence))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn questions_are_found_with_their_choices() {
        let cases: [(&str, &[&str]); 13] = [
            (
                "Which store should I use?\n1. SQLite\n2. Postgres",
                &["SQLite", "Postgres"],
            ),
            (
                "Done:\n1. a\n2. b\n\nI see two ways:\n1) **Keep** it\n2) Drop it\n\n**Which do you prefer?**",
                &["Keep it", "Drop it"],
            ),
            ("Which one?\n\n1. A\n2. B\n\nReply with a number.", &["A", "B"]),
            ("Which port do you want?\nOptions:\n1. 80\n2. 8080", &["80", "8080"]),
            ("Should I delete the old table? It has 3 rows.", &[]),
            ("Which database should I use?\n\nOnce you confirm, I'll go ahead.", &[]),
            (
                "Which one?\n1. SQLite\n   Simple.\n2. Postgres\n   Scales.",
                &["SQLite", "Postgres"],
            ),
            ("Which is it?\nA) tabs\nB) spaces", &["tabs", "spaces"]),
            ("I found two configs. Do you want me to use the first?", &[]),
            ("Please confirm the target branch.", &[]),
            ("Let me know which database to use.", &[]),
            ("你想用哪个数据库？\n1、SQLite\n2.内存", &["SQLite", "内存"]),
            ("请确认是否删除旧文件。", &[]),
        ];
        for (text, choices) in cases {
            assert_eq!(
                asked(text).map(|question| question.choices),
                Some(choices.iter().map(|choice| choice.to_string()).collect()),
                "{text}"
            );
        }
    }

    #[test]
    fn sign_offs_and_other_question_marks_are_not_questions() {
        let cases = [
            "Renamed the module. Let me know if you want anything else!",
            "All done. Is there anything else I can help with?",
            "Fixed. Would you like me to also update the docs?",
            "Done. Let me know what you think!",
            "All tests pass. Want me to commit this?",
            "## What changed?\n- the parser\n- the lexer",
            "已完成，请确认。",
            "Why did it fail? The cache was stale.",
            "Which file was it?\n\nIt was main.rs, and I mended it.",
            "The regex is now `colou?`",
            "Done.\n```rust\nrun()?\n```",
            "See https://example.com/?q=1 for more.",
            "Changes:\n1. Parser\n2. Lexer",
            "已完成。还有其他需要帮忙的吗？",
            "修改完成，如有问题请告诉我。",
            "",
        ];
        for text in cases {
            assert_eq!(asked(text), None, "{text}");
        }
    }
}
