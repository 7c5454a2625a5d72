//! Removes what differs between two runs that say the same thing.

use std::{borrow::Cow, sync::LazyLock};

use regex::Regex;

/// The text with each duration, time, date, address, process id, port and temporary path replaced by one mark.
pub fn without_volatile_text(text: &str) -> Cow<'_, str> {
    static VOLATILE: LazyLock<Regex> = LazyLock::new(|| {
        let kinds = [
            r"[0-9]{4}-[0-9]{2}-[0-9]{2}",
            r"[0-9]{1,2}:[0-9]{2}:[0-9]{2}(?:[.,][0-9]+)?",
            r" *(?:[0-9]+m ?)?[0-9]+(?:\.[0-9]+)? ?(?:[nuµm]?s|secs?|seconds?|milliseconds?)(?-u:\b)",
            r"duration_ms:? [0-9.]+",
            r"0x[0-9a-fA-F]{6,}",
            r"[0-9a-f]{8}(?:-[0-9a-f]{4}){3}-[0-9a-f]{12}",
            r"(?:(?:pid|PID|[Ss]eed)[ =:]+|\(node:|' \()[0-9]+",
            r"(?:localhost|127\.0\.0\.1):[0-9]{5}",
            r"/(?:pytest-[0-9]+|\.?tmp[.\-]?[A-Za-z0-9_]{6,})",
        ];
        Regex::new(&kinds.join("|")).expect("a valid regex")
    });
    if text.bytes().any(|byte| byte.is_ascii_digit()) {
        VOLATILE.replace_all(text, "…")
    } else {
        Cow::Borrowed(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn two_runs_are_alike_unless_they_say_something_else() {
        let alike = |one, other| without_volatile_text(one) == without_volatile_text(other);
        assert!(alike("1 failed in 0.05s", "1 failed in 12.50s") && alike("[   0.9s]", "[  10.0s]"));
        assert!(alike("at 2026-01-02T09:10:11.5Z", "at 2026-01-03T10:00:00.25Z"));
        assert!(
            alike("<A at 0x7fe082181890>", "<A at 0x7f51eb5804d0>")
                && alike("'a' (29613) panicked", "'a' (7) panicked")
        );
        assert!(!alike("2 failed in 0.05s", "1 failed in 0.05s") && !alike("a.py:3: 5 strings", "a.py:3: 4 strings"));
    }
}
