//! Tells a last message that asks the user something from one that only signs off. English and Chinese.

use std::sync::LazyLock;

use regex::Regex;

use crate::model::{Question, text::tail};

fn pattern(source: &str) -> Regex {
    Regex::new(source).expect("a valid regex")
}

/// All three read lower-case text.
static CHOICE: LazyLock<Regex> = LazyLock::new(|| pattern(r"^[*(（]*([0-9]{1,2})(?:[.:)]\** |[、．）]|\.[^ -~])"));
static SIGN_OFF: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"let me know (if|whether you|when|should)|any(thing| thing) (else|more|further)|any (other |more |further )?questions",
        r"|(can|may) i (help|assist)|(does|did) (this|that) help|hope (this|that)|what else|(need|like) (any )?(more|further)",
        r"|feel free|happy to|(would you like|do you want|want) me to (also|do anything)|(should|shall) i also",
        r"|还有(什么|其他|其它|别的)|还(需要|有需要)|有什么.{0,6}帮|如(果|有|需).{0,20}(告诉|告知|联系)|随时|其他(问题|需要)",
    ))
});
static REQUEST: LazyLock<Regex> = LazyLock::new(|| {
    pattern(concat!(
        r"^(please )?(let me know|tell me) (which|what|how|where|whether)|please (choose|pick|select|confirm|specify|provide|clarify|advise|tell me)",
        r"|^(choose|pick|select) (one|an option)|i need (you to|your (input|decision|confirmation|approval)|to know)",
        r"|请(您|你)?(选择|确认|提供|告诉|告知|指定|问)|(吗|呢)。?$",
    ))
});

/// The question that the text ends with, if it ends with one.
pub(super) fn asked(text: &str) -> Option<Question> {
    let lines = prose(text);
    let is_listed = |line: &&&str| CHOICE.is_match(line) || line.starts_with(['-', '•']) || line.starts_with("* ");
    let listed = lines.iter().rev().take_while(is_listed).count();
    let before = &lines[..lines.len() - listed];
    // A question stands last, or just before its choices, or before choices and a closing line about them.
    let closing_on_choices = listed == 0 && before.iter().rev().nth(1).is_some_and(|line| CHOICE.is_match(line));
    let introduction = || before.iter().rev().skip(1).find(|line| !is_listed(line)).filter(|_| closing_on_choices);
    let asks_before_a_label = || {
        before
            .iter()
            .rev()
            .nth(1)
            .filter(|_| listed > 0 && before.last().is_some_and(|line| line.ends_with([':', '：'])))
    };
    let in_list = lines.last().filter(|line| listed > 0 && line.ends_with(['?', '？']));
    let last = before.last().filter(|line| !line.starts_with('#') || listed > 0);
    [last, in_list, introduction(), asks_before_a_label()]
        .into_iter()
        .flatten()
        .any(|line| asks(line))
        .then(|| with_choices(text))
}

/// Text that is known to ask something, with its last numbered list as the choices.
pub(super) fn with_choices(text: &str) -> Question {
    let mut choices = Vec::new();
    for line in prose(text) {
        let Some(found) = CHOICE.captures(line) else { continue };
        if &found[1] == "1" {
            choices.clear();
        }
        let choice =
            line[found.get(1).map_or(0, |number| number.end())..].trim_start_matches(['.', ':', ')', '、', '．', '）']);
        if found[1].parse() == Ok(choices.len() + 1) {
            choices.push(choice.replace("**", "").trim().to_owned());
        }
    }
    choices.truncate(if choices.len() > 1 { usize::MAX } else { 0 });
    Question { text: tail(text.trim(), 4000), choices }
}

/// The lines that are neither blank, quoted nor code.
fn prose(text: &str) -> Vec<&str> {
    let outside_fences = text.split("```").step_by(2);
    outside_fences
        .flat_map(str::lines)
        .map(str::trim)
        .filter(|line| !line.is_empty() && !line.starts_with('>'))
        .collect()
}

fn asks(line: &str) -> bool {
    let without_code: String =
        line.to_lowercase().split('`').step_by(2).collect::<Vec<_>>().join("code").replace("**", "");
    let spaced = without_code.replace("? ", "?\n").replace(". ", ".\n").replace("! ", "!\n");
    let sentences: Vec<_> = spaced
        .split_inclusive(['\n', '。', '？', '！'])
        .map(|sentence| sentence.trim().trim_end_matches(['*', '_']))
        .collect();
    let is_question = |sentence: &str| {
        (sentence.ends_with(['?', '？']) || REQUEST.is_match(sentence)) && !SIGN_OFF.is_match(sentence)
    };
    // "Why did it fail? The cache was stale." answers itself; "Which one? I can do either." does not.
    let is_addressed = |sentence: &str| {
        ["should i", "shall i", "you", "should we", "你", "您", "我", "请"].iter().any(|word| sentence.contains(word))
    };
    let Some((last, earlier)) = sentences.split_last() else { return false };
    is_question(last) || earlier.iter().rev().take(2).any(|sentence| is_question(sentence) && is_addressed(sentence))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn questions_are_found_with_their_choices() {
        let cases: [(&str, &[&str]); 9] = [
            ("Which store should I use?\n1. SQLite\n2. Postgres", &["SQLite", "Postgres"]),
            (
                "Done:\n1. a\n2. b\n\nI see two ways:\n1) **Keep** it\n2) Drop it\n\n**Which do you prefer?**",
                &["Keep it", "Drop it"],
            ),
            ("Which one?\n\n1. A\n2. B\n\nReply with a number.", &["A", "B"]),
            ("Which port do you want?\nOptions:\n1. 80\n2. 8080", &["80", "8080"]),
            ("Should I delete the old table? It has 3 rows.", &[]),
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
