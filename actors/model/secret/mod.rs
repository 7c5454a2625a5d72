//! Secrets are known by their values. This module finds them, gives them stand-ins, and masks them in any text.

mod assignment;
mod mask;
mod parts;
mod stand_in;

use std::sync::Arc;

pub use assignment::assignments;
pub use mask::Mask;
pub use parts::{KEY_PREFIXES, is_secret_name, likely_keys, secret_parts, without_credentials_in_urls};
pub use stand_in::{is_env_file, put_back_real_values, text_with_stand_ins, value_with_stand_ins};

/// A secret value, and where it is from. It has no `Debug`, so that no message can repeat the value.
#[derive(Clone, PartialEq, Eq)]
pub struct Secret {
    /// Where the value was found, in words for a message, such as a variable's name or `TOKEN in .env`.
    pub source: String,
    pub value: String,
}

impl Secret {
    /// Makes secrets of a value that is secret as a whole. Each long line of the value also becomes a secret, since a
    /// search may show only that line. Values that are too ordinary to mask are left out.
    pub fn whole(source: &str, value: &str) -> Vec<Self> {
        const SHORTEST_LINE: usize = 16;
        let value = value.trim();
        let mut values = vec![value];
        for line in value.lines().flat_map(|line| line.split("\\n")).map(str::trim) {
            if line != value && line.len() >= SHORTEST_LINE && !line.starts_with("-----") {
                values.push(line);
            }
        }
        let mut secrets = Vec::new();
        for value in values.into_iter().filter(|value| parts::is_worth_masking(value)) {
            secrets.push(Self {
                source: source.to_owned(),
                value: value.to_owned(),
            });
        }
        secrets
    }

    /// The secrets in the value of a variable or a setting.
    pub fn in_value(source: &str, name: &str, value: &str) -> Vec<Self> {
        let mut secrets = Vec::new();
        for part in secret_parts(name, value) {
            let found = Self::whole(source, &value[part.clone()]);
            // A URL's password that would match ordinary words is known together with its neighbours.
            if found.is_empty() && value[part.end..].starts_with('@') {
                let start = value[..part.start].rfind('/').map_or(0, |slash| slash + 1);
                secrets.extend(Self::whole(source, &value[start..=part.end]));
            }
            secrets.extend(found);
        }
        secrets
    }

    /// The secrets in a file of settings.
    pub fn in_text(text: &str, file: &str) -> Vec<Self> {
        let mut secrets = Vec::new();
        for assignment in assignments(text) {
            let name = assignment.name;
            secrets.extend(Self::in_value(
                &format!("{name} in {file}"),
                name,
                &text[assignment.value],
            ));
        }
        secrets
    }
}

/// Every secret that a batch knows. It is cheap to clone.
#[derive(Clone, Default)]
pub struct Secrets {
    known: Arc<[Secret]>,
    mask: Mask,
}

impl Secrets {
    /// Returns a set with these secrets and the further ones.
    pub fn and(&self, more: impl IntoIterator<Item = Secret>) -> Self {
        let mut known = self.known.to_vec();
        let mut values: std::collections::HashSet<_> = known.iter().map(|it| it.value.clone()).collect();
        known.extend(more.into_iter().filter(|secret| values.insert(secret.value.clone())));
        if known.len() == self.known.len() {
            return self.clone();
        }
        Self {
            mask: Mask::new(known.iter().map(|secret| secret.value.as_str())),
            known: known.into(),
        }
    }

    pub fn mask(&self) -> &Mask {
        &self.mask
    }

    /// The secrets that the content holds.
    pub fn found_in(&self, content: &[u8]) -> Vec<&Secret> {
        let positions = self.mask.values_in(content);
        positions.into_iter().map(|position| &self.known[position]).collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn values(secrets: Vec<Secret>) -> Vec<String> {
        secrets.into_iter().map(|secret| secret.value).collect()
    }

    #[test]
    fn a_files_secrets_are_found_in_the_usual_formats() {
        let value = "q8Zr41mXw0Lp73";
        for file in [
            format!("export API_KEY={value} # ours\r\nPORT=8080\r\n"),
            format!("HOST=a-long-host-name\nDB_PASSWORD = '{value}'"),
            format!("# OLD_TOKEN={value}\n"),
            format!("# note: it's the old one\nAPI_KEY={value}\n"),
            format!("DATABASE_URL=\"postgres://app:{value}@db.invalid/prod\""),
            format!("JDBC=jdbc:mysql://db.invalid/app?user=me&password={value}&ssl=true"),
            format!("SLACK_WEBHOOK_URL=https://hooks.invalid/services/{value}"),
            format!(r#"{{"db": {{"user": "a-long-user-name", "apiKey": "{value}"}}}}"#),
            format!("secrets:\n  token: {value}\n  short_key: abc\n"),
            format!("//packages.invalid/:_authToken={value}"),
            format!("//localhost:4873/:_authToken={value}"),
            format!("[remote \"origin\"]\n\turl = https://{value}@git.invalid/app.git\n"),
        ] {
            assert_eq!(values(Secret::in_text(&file, "f")), [value], "{file}");
        }
    }

    #[test]
    fn ordinary_settings_hold_no_secret() {
        let file = "USE_TOKEN=true\nTOKEN_TTL=3600\nAPI_KEY=\nDB_PASSWORD=${OTHER}\nSIGNING_KEY=./keys/dev.pem\n\
            CACHE_KEY_PREFIX=my_app_1\nTOKEN_URL=https://auth.invalid/oauth2/token\n\
            WEBHOOK_URL=https://app.invalid/api/webhooks/stripe\nDATABASE_URL=postgres://postgres:postgres@db/test\n\
            REMOTE=ssh://git@git.invalid/app.git\n";
        assert_eq!(values(Secret::in_text(file, "f")), [""; 0]);
    }

    #[test]
    fn a_short_password_is_known_with_its_user() {
        let found = Secret::in_value("v", "DATABASE_URL", "postgres://app:hunter@db.invalid/prod");
        assert_eq!(values(found), ["app:hunter@"]);
    }
}
