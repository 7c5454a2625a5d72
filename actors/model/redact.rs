//! Takes what looks like a secret out of text that is to leave the machine.

use std::{collections::BTreeMap, ffi::OsString, sync::LazyLock};

use regex::{Captures, Regex};

use super::secret::{KEY_PREFIXES, Secret, Secrets};

const REDACTED: &str = "[redacted]";
/// The words that mark a name as a secret's, as the alternatives of a regex.
const NAMES: &str = concat!(
    "secret|token|passw(?:or)?d|passphrase|[_-]pass|[_-]pwd|credential|cookie|",
    "(?:api|access|private|secret|signing|encryption)[_-]?key"
);

/// The patterns of secrets. The first group of each, such as `password=`, is kept to show what was there.
static RULES: LazyLock<Vec<Regex>> = LazyLock::new(|| {
    let rules = [
        // A key may have been cut at either end of the window.
        r"(?s)()-----BEGIN [A-Z ]*PRIVATE KEY.*?(?:-----END [A-Z ]*PRIVATE KEY[A-Z ]*-----|\z)",
        r"(?s)()\A.*-----END [A-Z ]*PRIVATE KEY[A-Z ]*-----",
        r#"(?i)((?:authorization|cookie)\\?["']?\s*[:=]\s*\\?["']?(?:bearer |basic |token )?|\bbearer )[^\s"'][^\n"']*"#,
        &format!(
            r#"(?i)((?:{NAMES})(?:[_-]\w+)?\\?["']?[ \t]*[:=][ \t]*|--[a-z-]*(?:{NAMES}) )(?:\\?"[^"\n]+"|'[^'\n]+'|\S+)"#
        ),
        r"(://[^\s/:@]*:)[^\s/]+@",
        r"(https?://)[^\s/:@]+@",
        r#"((?:\s-u|--user)[ =]?["']?[^\s:]+:)[^\s"']+"#,
        &format!(r"()\b(?:{KEY_PREFIXES}|[sr]k_test_|xox[a-z]-)[A-Za-z0-9_-]{{10,}}"),
        r"()\b(?:AKIA|ASIA)[A-Z0-9]{16}\b",
        r"()\beyJ[A-Za-z0-9_-]{8,}\.[A-Za-z0-9_-]+\.[A-Za-z0-9_-]*",
    ];
    rules
        .iter()
        .map(|rule| Regex::new(rule).expect("a valid regex"))
        .collect()
});

/// Replaces whatever looks like a secret with `[redacted]`.
pub fn redact(text: &str) -> String {
    // A command that only names a variable holds no secret.
    static VARIABLE: LazyLock<Regex> =
        LazyLock::new(|| Regex::new(r#"^"?\$(?:[A-Z_][A-Z0-9_]*|\{\w+\})["@;]?\s*$"#).expect("a valid regex"));
    let hide = |found: &Captures<'_>| {
        let label = &found[1];
        let value = &found[0][label.len()..];
        if VARIABLE.is_match(value) {
            found[0].to_owned()
        } else {
            format!("{label}{REDACTED}")
        }
    };

    let mut text = text.to_owned();
    for rule in RULES.iter() {
        text = rule.replace_all(&text, hide).into_owned();
    }
    text
}

/// Redacts the text as `redact` does, and also removes the secret values that these variables hold.
pub fn redact_with_environment(text: &str, environment: &BTreeMap<OsString, OsString>) -> String {
    static NAME: LazyLock<Regex> = LazyLock::new(|| Regex::new(&format!("(?i){NAMES}|key$")).expect("a valid regex"));
    let mut found = Vec::new();
    for (name, value) in environment {
        let name = name.to_string_lossy();
        let value = value.to_string_lossy();
        found.extend(Secret::in_value(&name, &name, &value));
        // Hiding too much costs little here, so a name that only hints at a secret counts too.
        if NAME.is_match(&name) {
            found.extend(Secret::whole(&name, &value));
        }
    }
    let mut text = text.to_owned();
    Secrets::default().and(found).mask().apply_to(&mut text);
    redact(&text.replace("[masked]", REDACTED))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_go() {
        let lines = [
            "curl -H 'Authorization: Bearer hunter2hunter2' x",
            "DB_PASSWORD=hunter2",
            r#"{"apiKey": "hunter2 and more"}"#,
            "AWS_SECRET_ACCESS_KEY = hunter2",
            "postgres://app:hunter2@db/main",
            "login --password hunter2",
            r#"DB_PASSWORD="pa$hunter2""#,
            "PASSWORD=$2b$hunter2",
            "postgres://u:a$hunter2@db",
            r#"{\"password\":\"hunter2\"}"#,
            "secretKey: hunter2",
            "DB_PASS=hunter2",
            "curl -u admin:hunter2 x",
            "git clone https://hunter2@example.invalid/a",
            "using sk-ant-hunter2hunter2",
            "using gsk_hunter2hunter2 xai-hunter2hunter2 pypi-hunter2hunter2 sk_test_hunter2hunter2",
            "-----BEGIN RSA PRIVATE KEY-----\nhunter2",
            "hunter2\n-----END PRIVATE KEY-----",
        ];
        for line in lines {
            assert!(!redact(line).contains("hunter2"), "{}", redact(line));
        }
    }

    #[test]
    fn the_value_of_a_secret_variable_goes_whole() {
        for name in [
            "DEPLOY_KEY",
            "SSHKEY",
            "MY_COOKIE",
            "GH_PAT",
            "NPM_AUTH",
            "SSH_KEYS",
            "OTEL_EXPORTER_OTLP_HEADERS",
        ] {
            let environment = [("A_PAT".into(), "hunter".into()), (name.into(), "hunter2".into())].into();
            assert_eq!(
                redact_with_environment("got hunter2", &environment),
                "got [redacted]",
                "{name}"
            );
        }
    }

    #[test]
    fn progress_and_names_of_variables_stay() {
        for line in [
            "step 40: 512 tokens/s, tokens: 9000",
            r#"curl -H "Authorization: $AUTH" https://ci/1"#,
            "TOKEN=$T run",
        ] {
            assert_eq!(redact(line), line);
        }
    }
}
