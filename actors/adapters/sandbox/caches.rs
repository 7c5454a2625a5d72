//! Package caches. Tools must be able to write to them, yet they hold code that the user runs outside. So what a job
//! adds goes to a folder of ours: under an overlay that shows the user's cache too, or else through the tool's variable.

use std::{
    env,
    ffi::OsString,
    fs, io,
    path::{Path, PathBuf},
};

use super::{Access, Policy, Scratch};
use crate::adapters::files;

struct Kind {
    /// From the home folder.
    usual: &'static str,
    /// What moves it.
    variable: Option<&'static str>,
    /// What it holds that no tool would fetch again by itself.
    installed: &'static [&'static str],
}

const fn kind(usual: &'static str, variable: Option<&'static str>, installed: &'static [&'static str]) -> Kind {
    Kind {
        usual,
        variable,
        installed,
    }
}

static KINDS: [Kind; 14] = [
    kind(
        ".cache",
        Some("XDG_CACHE_HOME"),
        &["ms-playwright", "puppeteer", "Cypress", "pypoetry"],
    ),
    kind(".npm", Some("npm_config_cache"), &[]),
    kind(".cargo", Some("CARGO_HOME"), &["bin", "config", "config.toml"]),
    kind(".rustup", None, &[]),
    kind("go", Some("GOPATH"), &["bin"]),
    kind(".gradle", Some("GRADLE_USER_HOME"), &["gradle.properties", "init.d"]),
    kind(".m2", None, &[]),
    kind(".ivy2", None, &[]),
    kind(".nuget/packages", Some("NUGET_PACKAGES"), &[]),
    kind(".yarn/berry", Some("YARN_GLOBAL_FOLDER"), &[]),
    kind(".bun/install/cache", Some("BUN_INSTALL_CACHE_DIR"), &[]),
    kind(".local/share/pnpm/store", Some("npm_config_store_dir"), &[]),
    kind(".local/share/uv", None, &[]),
    kind(".gem", None, &[]),
];

/// Variables with which a user moves one tool's cache out of those above.
const MOVED: [&str; 5] = [
    "NPM_CONFIG_CACHE",
    "PIP_CACHE_DIR",
    "UV_CACHE_DIR",
    "GOCACHE",
    "GOMODCACHE",
];

pub(super) struct Cache {
    pub users: PathBuf,
    pub ours: PathBuf,
    variable: Option<&'static str>,
    installed: &'static [&'static str],
}

/// Those that the policy leaves read-only.
pub(super) fn of(scratch: &Scratch, policy: &Policy) -> Vec<Cache> {
    let Some((home, folder)) = env::var_os("HOME").zip(scratch.caches.as_ref()) else {
        return Vec::new();
    };
    let named = |variable: &str| {
        env::var_os(variable)
            .map(PathBuf::from)
            .filter(|path| path.is_absolute())
    };
    let usual = KINDS.iter().map(
        |Kind {
             usual,
             variable,
             installed,
         }| {
            let users = variable.and_then(named).unwrap_or_else(|| Path::new(&home).join(usual));
            (users, usual.replace(['/', '.'], ""), *variable, *installed)
        },
    );
    let moved = MOVED
        .into_iter()
        .filter_map(|name| Some((named(name)?, name.to_lowercase(), Some(name), &[][..])));
    let caches = usual.chain(moved).map(|(users, name, variable, installed)| Cache {
        users: files::real(&users),
        ours: folder.join(name),
        variable,
        installed,
    });
    // A cache that lies in the checkout is part of a mounted tree.
    let stays_in_place = |cache: &Cache| policy.inside(&cache.users) == cache.users;
    caches
        .filter(|cache| policy.access(&cache.users) == Access::Read && stays_in_place(cache))
        .collect()
}

impl Cache {
    /// Scripts name these two by their paths, so they are worth making where they are missing.
    #[cfg(target_os = "linux")]
    pub(super) fn is_everyones(&self) -> bool {
        matches!(self.variable, Some("XDG_CACHE_HOME" | "npm_config_cache"))
    }

    /// The variable that sends its tool to our folder, which starts cold.
    pub(super) fn move_aside(self) -> io::Result<Option<(&'static str, OsString)>> {
        let Some(variable) = self.variable else { return Ok(None) };
        for name in self.installed.iter().filter(|name| self.users.join(name).exists()) {
            fs::create_dir_all(&self.ours)?;
            // It is there from an earlier command.
            let _ = std::os::unix::fs::symlink(self.users.join(name), self.ours.join(name));
        }
        Ok(Some((variable, self.ours.into())))
    }
}
