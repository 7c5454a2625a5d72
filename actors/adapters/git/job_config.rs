//! Reads the user's git settings, and writes the config file of a job's repository from them.

use std::path::Path;

use super::{
    Git, entries, path, quoted,
    repository::{FALLBACK_EMAIL, FALLBACK_NAME},
};
use crate::model::{Result, secret::without_credentials_in_urls};

/// The address that every push goes to. git has no such transport, and says its name.
const NO_PUSH_URL: &str = "pi-actors-jobs-do-not-push://";
/// Settings that refuse each push. The first misses a remote with a push address of its own. The second is a value that
/// only `git push` reads, and that it stops at and prints.
pub const NO_PUSH: &str = "[url \"pi-actors-jobs-do-not-push://\"]\n\tpushInsteadOf = \"\"\n\
    [push]\n\trecurseSubmodules = pi-actors-jobs-do-not-push\n";

/// The settings that a job's repository does not get, since they describe the user's git folder and not the work. A
/// name that ends in a dot stands for a section.
const NOT_COPIED_SETTINGS: [&str; 12] = [
    "core.bare",
    "core.worktree",
    "core.repositoryformatversion",
    "core.sparsecheckout",
    "core.sparsecheckoutcone",
    "core.sharedrepository",
    "extensions.",
    "include.",
    "includeif.",
    "index.sparse",
    "lfs.storage",
    "maintenance.",
];

/// The settings that override the user's in a job's repository. A job's commits are folded into ours, so they need no
/// signature and no key.
const OWN_SETTINGS: [(&str, &str); 10] = [
    ("core.repositoryformatversion", "1"),
    ("core.bare", "false"),
    ("core.fsmonitor", "false"),
    ("core.splitindex", "false"),
    ("core.sparsecheckout", "false"),
    ("commit.gpgsign", "false"),
    ("tag.gpgsign", "false"),
    ("tag.forcesignannotated", "false"),
    ("gc.auto", "0"),
    ("maintenance.auto", "false"),
];

/// The settings for a repository that has a copy of the user's index. Its files are copies too, and only their sizes
/// and times still match.
pub(super) const FOR_COPIED_FILES: [(&str, &str); 2] = [("core.checkstat", "minimal"), ("core.trustctime", "false")];

/// One entry of git's configuration.
pub struct Setting {
    pub key: String,
    pub value: Vec<u8>,
    /// Whether the setting comes from the repository's own files, and not the user's or the system's.
    is_local: bool,
}

impl Setting {
    /// Whether a job's repository may have this setting. It may have none that describes the user's git folder, leads
    /// to a push or holds a credential.
    fn may_be_copied(&self) -> bool {
        let key = &self.key;
        let is_listed = NOT_COPIED_SETTINGS
            .iter()
            .any(|name| key == name || (name.ends_with('.') && key.starts_with(name)));
        let is_needed = ["extensions.objectformat", "extensions.partialclone"].contains(&key.as_str());
        let is_a_credential = key.ends_with(".extraheader") || without_credentials_in_urls(key) != *key;
        (is_needed || !is_listed) && !key.ends_with(".pushurl") && !is_a_credential
    }
}

/// Every setting that holds in the repository, apart from those of our own command line.
pub fn settings_of(git: &Git) -> Result<Vec<Setting>> {
    let listed = git.run(["config", "--list", "-z", "--show-scope"])?;
    let fields: Vec<_> = entries(&listed).collect();
    let mut settings = Vec::new();
    // Each setting is its scope, and then its key with any value on the next line.
    for [scope, setting] in fields.as_chunks::<2>().0 {
        if *scope == b"command" {
            continue;
        }
        let mut parts = setting.splitn(2, |byte| *byte == b'\n');
        settings.push(Setting {
            key: String::from_utf8_lossy(parts.next().unwrap_or_default()).into_owned(),
            value: parts.next().unwrap_or(b"true").to_vec(),
            is_local: matches!(*scope, b"local" | b"worktree"),
        });
    }
    Ok(settings)
}

/// The config file of a job's repository: the user's settings without their credentials, and then our own.
pub(super) fn config_file(settings: &[Setting], root: &Path) -> Vec<u8> {
    let mut text = NO_PUSH.as_bytes().to_vec();
    for (key, fallback) in [("user.name", FALLBACK_NAME), ("user.email", FALLBACK_EMAIL)] {
        if !settings.iter().any(|setting| setting.key == key) {
            text.extend(config_entry(key, fallback.as_bytes()));
        }
    }

    // What the user's files give only to repositories in certain places, git would not give to this one.
    let copies_every_scope = settings.iter().any(|setting| setting.key.starts_with("includeif."));
    for setting in settings {
        if (setting.is_local || copies_every_scope) && setting.may_be_copied() {
            text.extend(copied_entries(setting, root));
        }
    }

    for (key, value) in OWN_SETTINGS {
        text.extend(config_entry(key, value.as_bytes()));
    }
    text
}

/// Writes one setting of the checkout at `root` for a job's repository. A remote's address loses its credentials, or
/// becomes absolute if it is a path, and the remote gets a push address that fails.
fn copied_entries(setting: &Setting, root: &Path) -> Vec<u8> {
    let Setting { key, value, .. } = setting;
    let Some(remote) = key.strip_prefix("remote.").and_then(|key| key.strip_suffix(".url")) else {
        return config_entry(key, value);
    };

    let local = root.join(path(value));
    let url = without_credentials_in_urls(&String::from_utf8_lossy(value));
    let address = if local.exists() {
        local.as_os_str().as_encoded_bytes()
    } else {
        url.as_bytes()
    };

    let mut text = config_entry(key, address);
    text.extend(config_entry(
        &format!("remote.{remote}.pushurl"),
        NO_PUSH_URL.as_bytes(),
    ));
    text
}

/// Writes one setting, in a section of its own.
pub(super) fn config_entry(key: &str, value: &[u8]) -> Vec<u8> {
    let (section, name) = key.rsplit_once('.').unwrap_or_default();
    let section = match section.split_once('.') {
        Some((section, subsection)) => [section.as_bytes(), b" ", &quoted(subsection.as_bytes())].concat(),
        None => section.into(),
    };
    [
        b"[",
        &section[..],
        b"]\n\t",
        name.as_bytes(),
        b" = ",
        &quoted(value),
        b"\n",
    ]
    .concat()
}
