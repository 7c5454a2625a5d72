//! Which variables hold secrets, and keeping their values out of what is shown and stored.

use std::{borrow::Cow, sync::Arc};

use memchr::memmem;

const MASKED: &str = "[masked]";

/// How the keys of well-known services begin, as the alternatives of a regex.
pub(crate) const KEY_PREFIXES: &str =
    "gh[pousr]_|github_pat_|glpat-|npm_|hf_|gsk_|xai-|pypi-|xox[abprs]-|[rs]k_live_|sk-|AIza";

/// Whether a variable is named like a key, a token, a secret or a password.
pub(crate) fn is_secret_name(name: &str) -> bool {
    const ENDINGS: [&str; 8] = [
        "TOKEN",
        "SECRET",
        "PASSWORD",
        "PASSWD",
        "PASSPHRASE",
        "APIKEY",
        "ACCESSKEY",
        "PRIVATEKEY",
    ];
    const WORDS: [&str; 7] = ["KEY", "KEYS", "SECRETS", "PASS", "PAT", "CREDENTIAL", "CREDENTIALS"];
    const PLACES: [&str; 5] = ["FILE", "PATH", "DIR", "HOME", "SOCK"];
    let name = name.to_ascii_uppercase();
    let words: Vec<_> = name
        .split(|c: char| !c.is_ascii_alphabetic())
        .filter(|word| !word.is_empty())
        .collect();
    let is_a_secrets = |word: &&str| WORDS.contains(word) || ENDINGS.iter().any(|ending| word.ends_with(ending));
    match words[..] {
        // The name of one of git's settings.
        ["GIT", "CONFIG", "KEY"] | [] => false,
        [.., last] if PLACES.contains(&last) => false,
        [_, .., "PWD" | "AUTH"] | ["OTEL", .., "HEADERS"] => true,
        _ => words.iter().any(is_a_secrets),
    }
}

/// Values such as `true`, `8080` and `postgres` stand in ordinary text too, which masking them would spoil.
pub(crate) fn is_worth_masking(value: &str) -> bool {
    let is_plain = value.chars().all(char::is_alphabetic) || value.chars().all(char::is_numeric);
    value.len() >= if is_plain { 12 } else { 6 }
}

/// Replaces the values that it knows, also where JSON has escaped them. It is cheap to clone.
#[derive(Clone, Default)]
pub(crate) struct Mask(Arc<[String]>);

impl Mask {
    pub(crate) fn new(values: impl IntoIterator<Item = String>) -> Self {
        let escaped = |text: &str| {
            let quoted = serde_json::Value::from(text).to_string();
            quoted[1..quoted.len() - 1].to_owned()
        };
        let spellings = |value: String| [escaped(&escaped(&value)), escaped(&value), value];
        Self::of_spellings(values.into_iter().flat_map(spellings).collect())
    }

    fn of_spellings(mut all: Vec<String>) -> Self {
        // One value may be a part of another.
        all.sort_by(|one, other| other.len().cmp(&one.len()).then(one.cmp(other)));
        all.dedup();
        Self(all.into())
    }

    /// With these values too.
    pub(crate) fn and(&self, values: impl IntoIterator<Item = String>) -> Self {
        Self::of_spellings(Self::new(values).0.iter().chain(self.0.iter()).cloned().collect())
    }

    pub(crate) fn apply_to(&self, text: &mut String) {
        if let Cow::Owned(masked) = self.apply(text.as_bytes()) {
            *text = String::from_utf8_lossy(&masked).into_owned();
        }
    }

    pub(crate) fn apply<'a>(&self, bytes: &'a [u8]) -> Cow<'a, [u8]> {
        self.0.iter().fold(Cow::Borrowed(bytes), |bytes, value| {
            let (mut masked, mut from) = (Vec::new(), 0);
            for at in memmem::find_iter(&bytes, value) {
                masked.extend(bytes[from..at].iter().chain(MASKED.as_bytes()));
                from = at + value.len();
            }
            if from == 0 {
                bytes
            } else {
                [&masked, &bytes[from..]].concat().into()
            }
        })
    }

    /// For output that comes in pieces. What may be the start of a value waits in `held` for the next piece.
    pub(crate) fn apply_next(&self, held: &mut Vec<u8>, piece: &[u8]) -> Vec<u8> {
        held.extend(piece);
        let mut masked = self.apply(held).into_owned();
        let begins_one = |length: &usize| {
            let end = &masked[masked.len() - length..];
            self.0.iter().any(|value| value.as_bytes().starts_with(end))
        };
        let longest = self.0.first().map_or(0, String::len).min(masked.len());
        let waiting = (1..=longest).rev().find(begins_one).unwrap_or(0);
        *held = masked.split_off(masked.len() - waiting);
        masked
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn names_are_judged_by_their_words() {
        let secret = "OPENAI_API_KEY GH_TOKEN PGPASSWORD AWS_SECRET_ACCESS_KEY AWS_ACCESS_KEY_ID db_pass MYSQL_PWD \
            npm_config__authToken AZURE_DEVOPS_PAT STRIPE_KEY2 AWS_BEARER_TOKEN_BEDROCK";
        let plain = "PATH PWD OLDPWD KEYBOARD MONKEY MAX_TOKENS TOKENIZERS_PARALLELISM GIT_CONFIG_KEY_0 SSH_AUTH_SOCK \
            GIT_ASKPASS SSL_KEY_FILE GIT_AUTHOR_NAME PYTHON_KEYRING_BACKEND";
        secret
            .split_whitespace()
            .for_each(|name| assert!(is_secret_name(name), "{name}"));
        plain
            .split_whitespace()
            .for_each(|name| assert!(!is_secret_name(name), "{name}"));
    }

    #[test]
    fn a_value_is_masked_wherever_the_output_is_cut() {
        let mask = Mask::new(["s3\"cret".into(), "other-1".into()]);
        let output = br#"a s3"cret {"k":"s3\"cret"} other-1other-1 other"#;
        for size in 1..output.len() {
            let mut held = Vec::new();
            let shown: Vec<_> = output
                .chunks(size)
                .flat_map(|piece| mask.apply_next(&mut held, piece))
                .collect();
            let shown = String::from_utf8([shown, held].concat()).unwrap();
            assert_eq!(shown, r#"a [masked] {"k":"[masked]"} [masked][masked] other"#);
        }
    }
}
