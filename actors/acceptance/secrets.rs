//! Finds secrets in text: the values of variables that are named like one, and text that only looks like a key.

use std::sync::LazyLock;

use regex::{Regex, bytes};

use crate::model::secret::{KEY_PREFIXES, is_secret_name};

/// Shorter values stand in ordinary text too.
const SHORTEST: usize = 12;

/// `NAME=value`, as `.env`, INI, TOML, YAML and JSON write it.
static ASSIGNMENT: LazyLock<Regex> = LazyLock::new(|| {
    let assignment = r#"([A-Za-z_][\w.-]*)["']?[ \t]*[=:][ \t]*(?:"([^"]*)"|'([^']*)'|([^\s{\[/]\S*))"#;
    Regex::new(assignment).expect("a valid regex")
});

static KEY: LazyLock<bytes::Regex> = LazyLock::new(|| {
    let shapes = [
        r"-----BEGIN [A-Z ]*PRIVATE KEY-----\s+[\w+/]{16,}",
        r"\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
        &format!(r"\b(?:{KEY_PREFIXES})[\w-]*\d[\w-]{{19,}}"),
    ];
    bytes::RegexBuilder::new(&shapes.join("|"))
        .unicode(false)
        .build()
        .expect("a valid regex")
});

/// A value that must not land, and where it is from. It has no `Debug`, so that no message can repeat the value.
#[derive(Clone)]
pub(crate) struct Secret {
    pub source: String,
    pub value: String,
}

impl Secret {
    pub(crate) fn new(source: String, value: &str) -> Option<Self> {
        (value.trim().chars().count() >= SHORTEST).then(|| Self {
            source,
            value: value.trim().to_owned(),
        })
    }

    pub(crate) fn all_in(text: &str, file: &str) -> Vec<Self> {
        let secret = |found: regex::Captures<'_>| {
            let value = found
                .get(2)
                .or(found.get(3))
                .or(found.get(4))
                .filter(|_| is_secret_name(&found[1]))?;
            Self::new(format!("{} in {file}", &found[1]), value.as_str())
        };
        ASSIGNMENT.captures_iter(text).filter_map(secret).collect()
    }

    pub(crate) fn is_in(&self, content: &[u8]) -> bool {
        memchr::memmem::find(content, self.value.as_bytes()).is_some()
    }
}

pub(crate) fn likely_keys(content: &[u8]) -> impl Iterator<Item = String> {
    KEY.find_iter(content)
        .map(|found| String::from_utf8_lossy(found.as_bytes()).into_owned())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_files_secrets_are_found_in_the_usual_formats() {
        let value = "q8Zr41mXw0Lp73";
        let files = [
            format!("export API_KEY={value} # ours\r\nPORT=8080\r\n"),
            format!("HOST=a-long-host-name\nDB_PASSWORD = '{value}'"),
            format!(r#"{{"db": {{"user": "a-long-user-name", "apiKey": "{value}"}}}}"#),
            format!("secrets:\n  token: {value}\n  short_key: abc\n"),
            format!("//packages.invalid/:_authToken={value}"),
        ];
        for file in files {
            let found: Vec<_> = Secret::all_in(&file, "f")
                .into_iter()
                .map(|secret| secret.value)
                .collect();
            assert_eq!(found, [value], "{file}");
        }
    }

    #[test]
    fn only_text_with_a_keys_shape_looks_like_one() {
        let count = |text: String| likely_keys(text.as_bytes()).count();
        assert_eq!(
            count(format!("a = 'ghp_{}'\nb = AKIA{}", "a1".repeat(18), "A".repeat(16))),
            2
        );
        assert_eq!(
            count("task-runner-for-the-whole-project sk-learn-is-a-library-for-python".into()),
            0
        );
    }
}
