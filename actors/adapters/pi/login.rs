//! Tells whether pi is refreshing a login, so that it is not killed before it has saved the new token.
//!
//! A provider may give a new refresh token at each refresh, and take the old one back. If pi dies before it has written
//! the new one, the user has to log in again.

use std::{
    ffi::OsStr,
    path::{Path, PathBuf},
    time::Duration,
};

use tokio::time::{sleep, timeout};

use super::pi_config_folder;
use crate::{
    blocking, files,
    process::{self, Launcher, ProcessTag},
};

/// The longest wait for a refresh. pi gives one 15 s, and the rest is for saving the token on a busy machine.
const LONGEST_REFRESH: Duration = Duration::from_secs(20);
const POLL: Duration = Duration::from_millis(50);

/// The locks that pi holds from the start of a refresh until it has saved the token.
pub(super) struct LoginLocks {
    pi_folder: PathBuf,
    /// The tag of the pi in question. Once that pi is gone, any lock is another's.
    tag: ProcessTag,
}

impl LoginLocks {
    /// The locks of the pi that this launcher starts.
    pub(super) fn of(launcher: &Launcher) -> Self {
        let home = launcher
            .env
            .get(OsStr::new("HOME"))
            .map(PathBuf::from)
            .unwrap_or_default();
        let folder = pi_config_folder(|name| launcher.env.get(name).cloned(), &home);
        Self {
            pi_folder: launcher.cwd.join(folder),
            tag: launcher.tag.clone(),
        }
    }

    /// Returns once no lock is held, or pi is gone, or a refresh that was under way must have ended.
    pub(super) async fn released(&self) {
        let all_released = async {
            loop {
                let folder = self.pi_folder.clone();
                let tags = [self.tag.clone()];
                if !blocking(move || is_any_held(&folder) && !process::pids_with_tags(&tags).is_empty()).await {
                    return;
                }
                sleep(POLL).await;
            }
        };
        let _ = timeout(LONGEST_REFRESH, all_released).await;
    }
}

fn is_any_held(pi_folder: &Path) -> bool {
    // If `auth.json` is a link, its lock lies beside the file that the link leads to.
    let mut providers_lock = files::real(&pi_folder.join("auth.json")).into_os_string();
    providers_lock.push(".lock");
    if Path::new(&providers_lock).exists() {
        return true;
    }
    // Each MCP server has a lock of its own.
    let Ok(entries) = pi_folder.read_dir() else {
        return false;
    };
    entries
        .flatten()
        .any(|entry| entry.file_name().to_string_lossy().starts_with("mcp-auth-refresh-"))
}

#[cfg(test)]
mod tests {
    use std::fs;

    use super::*;

    #[test]
    fn the_lock_of_a_linked_login_or_of_an_mcp_server_is_seen_and_no_other() {
        let home = tempfile::tempdir().unwrap();
        let folder = home.path().join("agent");
        fs::create_dir(&folder).unwrap();
        fs::write(home.path().join("shared.json"), "{}").unwrap();
        std::os::unix::fs::symlink("../shared.json", folder.join("auth.json")).unwrap();
        let locks = [
            ("shared.json.lock", true),
            ("agent/mcp-auth-refresh-01.lock", true),
            ("agent/settings.json.lock", false),
        ];
        for (lock, is_a_logins) in locks {
            fs::create_dir(home.path().join(lock)).unwrap();
            assert_eq!(is_any_held(&folder), is_a_logins, "{lock}");
            fs::remove_dir(home.path().join(lock)).unwrap();
        }
    }
}
