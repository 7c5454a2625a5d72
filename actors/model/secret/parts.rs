//! Decides which parts of a named value are secret.

use std::{ops::Range, sync::LazyLock};

use regex::{Regex, bytes};

/// How the keys of well-known services begin, as the alternatives of a regex.
pub const KEY_PREFIXES: &str =
    "gh[pousr]_|github_pat_|glpat-|npm_|hf_|gsk_|xai-|pypi-|xox[abprs]-|[rs]k_live_|sk-|AIza";

/// The scheme, the user, the password and the host of a URL that names a user.
static URL_WITH_USER: LazyLock<Regex> = LazyLock::new(|| {
    Regex::new(r#"([A-Za-z][A-Za-z0-9+.-]*)://([^\s/:@"']*)(?::([^\s/"']*))?@([^\s/:@"']*)"#).expect("a valid regex")
});

/// Whether a variable is named like a key, a token, a secret or a password.
pub fn is_secret_name(name: &str) -> bool {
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
    /// A name that ends in one of these says something about a secret, and does not hold it.
    const ABOUT_A_SECRET: &str = "FILE PATH DIR HOME SOCK NAME PREFIX HEADER TYPE ALGORITHM TTL EXPIRY LENGTH ENABLED URL URI ENDPOINT HOST PORT";
    let name = name.to_ascii_uppercase();
    let words: Vec<_> = name
        .split(|c: char| !c.is_ascii_alphabetic())
        .filter(|word| !word.is_empty())
        .collect();
    let names_a_secret = |word: &&str| WORDS.contains(word) || ENDINGS.iter().any(|ending| word.ends_with(ending));
    match words[..] {
        // `GIT_CONFIG_KEY_0` holds the name of one of git's settings.
        ["GIT", "CONFIG", "KEY"] | [] => false,
        [.., last] if ABOUT_A_SECRET.split(' ').any(|word| word == last) => false,
        [_, .., "PWD" | "AUTH"] | ["OTEL", .., "HEADERS"] => true,
        _ => words.iter().any(names_a_secret),
    }
}

/// Whether a value is distinctive enough to mask. Values such as `true`, `8080` and `postgres` stand in ordinary text
/// too, which masking would spoil.
pub(super) fn is_worth_masking(value: &str) -> bool {
    let is_plain = value.chars().all(char::is_alphabetic) || value.chars().all(char::is_numeric);
    value.len() >= if is_plain { 12 } else { 6 }
}

/// The secret parts of the value, in order. They do not overlap.
pub fn secret_parts(name: &str, value: &str) -> Vec<Range<usize>> {
    if is_secret_name(name) && could_be_a_secret(value) {
        return vec![Range {
            start: 0,
            end: value.len(),
        }];
    }
    let mut parts = credentials_in_urls(value);
    parts.extend(named_inside(value));
    parts.extend(KEY_SHAPES.find_iter(value.as_bytes()).map(|key| key.range()));
    if name.to_ascii_uppercase().contains("HOOK") {
        parts.extend(random_segments_of_a_url(value));
    }
    parts.sort_by_key(|part| (part.start, std::cmp::Reverse(part.end)));
    parts.dedup_by(|later, earlier| later.start < earlier.end);
    parts
}

/// Whether the value could be a secret. A switch, a small number, a path or the name of another variable is not one,
/// whatever its own name is.
fn could_be_a_secret(value: &str) -> bool {
    static NO_SECRET: LazyLock<Regex> = LazyLock::new(|| {
        let kinds = [
            r"(?i:true|false|yes|no|on|off|none|null)",
            r"\d{0,5}[smhd]?",
            r"(?:\.\.?|~)/.*",
            r"/[a-z0-9_./-]*",
            r"\$\{.*\}|\$\(.*\)|\$[A-Z_][A-Z0-9_]*",
        ];
        Regex::new(&format!(r"\A(?:{})\z", kinds.join("|"))).expect("a valid regex")
    });
    !NO_SECRET.is_match(value.trim())
}

/// Each URL's password, or the token that stands in its user's place.
fn credentials_in_urls(value: &str) -> Vec<Range<usize>> {
    let mut parts = Vec::new();
    for url in URL_WITH_USER.captures_iter(value) {
        let scheme = &url[1];
        let host = &url[4];
        let user = url.get(2).expect("the group is not optional");
        let password = url.get(3).filter(|password| could_be_a_secret(password.as_str()));
        let is_local = !host.contains('.') || host == "127.0.0.1";
        if let Some(password) = password {
            // `postgres:postgres@localhost` is in many a README.
            let is_a_default = password.as_str() == user.as_str() || is_local && !is_worth_masking(password.as_str());
            if !is_a_default {
                parts.push(password.range());
            }
        }
        if scheme.contains("http") && looks_random(user.as_str()) {
            parts.push(user.range());
        }
    }
    parts
}

/// The text with the user and the password taken out of each URL that has a secret there.
pub fn without_credentials_in_urls(text: &str) -> String {
    let replacement = |url: &regex::Captures<'_>| {
        if credentials_in_urls(&url[0]).is_empty() {
            url[0].to_owned()
        } else {
            format!("{}://{}", &url[1], &url[4])
        }
    };
    URL_WITH_USER.replace_all(text, replacement).into_owned()
}

/// The secrets that a value names itself, as a connection string or a URL's query does.
fn named_inside(value: &str) -> Vec<Range<usize>> {
    static PAIR: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"([A-Za-z_][A-Za-z0-9_.-]*) ?= ?["']?([^\s&;,"']+)"#).expect("a valid regex"));
    let mut parts = Vec::new();
    for pair in PAIR.captures_iter(value) {
        let is_named_so = is_secret_name(&pair[1])
            || pair[1].ends_with("AccountKey")
            || ["sig", "pwd"].iter().any(|name| pair[1].eq_ignore_ascii_case(name));
        let inner = pair.get(2).expect("the group is not optional");
        if is_named_so && could_be_a_secret(inner.as_str()) {
            parts.push(inner.range());
        }
    }
    parts
}

/// The random-looking segments of a URL's path and query. They are a webhook's secret, since whoever knows them can
/// post to it.
fn random_segments_of_a_url(value: &str) -> Vec<Range<usize>> {
    let Some(scheme_end) = value.find("://") else {
        return Vec::new();
    };
    let mut start = scheme_end + 3;
    let mut parts = Vec::new();
    for (position, segment) in value[start..].split(['/', '?', '&', '=']).enumerate() {
        if position > 0 && looks_random(segment) {
            parts.push(start..start + segment.len());
        }
        start += segment.len() + 1;
    }
    parts
}

fn looks_random(text: &str) -> bool {
    let digits = text.chars().filter(char::is_ascii_digit).count();
    text.len() >= 20 || text.len() >= 9 && digits >= 2
}

/// Matches private keys, and the keys of well-known services.
static KEY_SHAPES: LazyLock<bytes::Regex> = LazyLock::new(|| {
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

/// The texts that have the shape of a well-known service's key.
pub fn likely_keys(content: &[u8]) -> impl Iterator<Item = String> {
    KEY_SHAPES
        .find_iter(content)
        .map(|found| String::from_utf8_lossy(found.as_bytes()).into_owned())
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
        for name in secret.split_whitespace() {
            assert!(is_secret_name(name), "{name}");
        }
        for name in plain.split_whitespace() {
            assert!(!is_secret_name(name), "{name}");
        }
    }

    #[test]
    fn only_text_with_a_keys_shape_looks_like_one() {
        let count = |text: &str| likely_keys(text.as_bytes()).count();
        let keys = format!("a = 'ghp_{}'\nb = AKIA{}", "a1".repeat(18), "A".repeat(16));
        assert_eq!(count(&keys), 2);
        assert_eq!(
            count("task-runner-for-the-whole-project sk-learn-is-a-library-for-python"),
            0
        );
    }

    #[test]
    fn a_url_loses_its_credentials_and_keeps_a_plain_user() {
        let text = "https://me:p@ss-41x@a.invalid/x ssh://git@b.invalid/y https://me@c.invalid";
        assert_eq!(
            without_credentials_in_urls(text),
            "https://a.invalid/x ssh://git@b.invalid/y https://me@c.invalid"
        );
    }
}
