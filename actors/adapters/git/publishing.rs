//! Pushes a branch for people to see, and runs `gh` for the remote that it went to.

use std::{ffi::OsStr, process::Output, time::Duration};

use jiff::Timestamp;

use super::{
    Repository, line,
    pull_requests::{Gh, PullRequest},
};
use crate::model::{
    BatchId, ErrorCode, Result,
    redact::redact,
    text::{did_you_mean, one_line},
};

/// The remote that a branch is published to.
pub struct Upstream {
    repository: Repository,
    pub name: String,
    /// The remote as `HOST/OWNER/REPOSITORY`, if it is on a server.
    site: Option<String>,
    /// Whether the repository has other remotes.
    has_others: bool,
}

impl Repository {
    /// The start of the names of the refs that keep the commits of `publish --each`.
    pub fn published_refs(batch: &BatchId) -> String {
        format!("refs/pi-actors-published/{batch}/")
    }

    /// Finds the remote of this name. The default is the only remote, or else `origin`.
    pub fn upstream(&self, name: Option<&str>) -> Result<Upstream> {
        let listed = self.git.line(["remote"])?;
        let remotes: Vec<_> = listed.lines().collect();
        let default = match remotes[..] {
            [only] => only,
            _ => "origin",
        };
        let name = name.unwrap_or(default);
        if !remotes.contains(&name) {
            let nearest = did_you_mean(name, remotes);
            return Err(ErrorCode::Usage.because(format!("there is no remote `{name}` to push to{nearest}")));
        }
        let site = site_of(&self.git.line(["config", "--get", &format!("remote.{name}.url")])?);
        Ok(Upstream {
            repository: self.clone(),
            name: name.to_owned(),
            site,
            has_others: remotes.len() > 1,
        })
    }
}

impl Upstream {
    /// Pushes a commit to a branch, and never with force. The user's `pre-push` hook runs, since that is how LFS sends
    /// its files.
    pub fn push(&self, commit: &str, branch: &str) -> Result<()> {
        let git = &self.repository.git;
        let target = format!("{commit}:refs/heads/{branch}");
        let mut push = self.repository.git.program("git");
        push.args([
            "push",
            "--porcelain",
            "--no-follow-tags",
            "--recurse-submodules=no",
            "--",
            &self.name,
            &target,
        ]);
        let output = git.output(push)?;
        if output.status.success() {
            return Ok(());
        }

        let printed = line(&output.stdout);
        let why = if printed.contains("[rejected]") {
            format!(
                "it has commits there that are not here, and they are left alone; fetch them, and merge {}/{branch} into it",
                self.name
            )
        } else {
            redact(&one_line(&format!("{} {printed}", line(&output.stderr)), 1000))
        };
        Err(ErrorCode::Io.because(format!("cannot push {branch} to {}: {why}", self.name)))
    }

    /// Whether GitHub's `gh` program is on `PATH`.
    pub fn has_gh(&self) -> bool {
        let path = self.repository.git.git_context.env.get(OsStr::new("PATH"));
        which::which_in_global("gh", path).is_ok_and(|mut found| found.next().is_some())
    }

    /// The address of the page on which a person can open the pull request.
    pub fn page_for(&self, request: &PullRequest) -> Option<String> {
        let site = self.site.as_ref()?;
        let base = match &request.base {
            Some(base) => format!("{base}..."),
            None => String::new(),
        };
        let range = format!("{base}{}", request.head)
            .replace('%', "%25")
            .replace('#', "%23");
        Some(format!("https://{site}/compare/{range}?expand=1"))
    }
}

impl Gh for Upstream {
    fn run(&self, arguments: &[&str]) -> Result<Output> {
        let mut gh = self.repository.git.program("gh");
        gh.args(arguments)
            .env("GH_PROMPT_DISABLED", "1")
            .env_remove("GH_FORCE_TTY")
            .env_remove("CLICOLOR_FORCE");
        // With one remote, gh finds it by itself, and knows what an ssh alias stands for. `gh api` has no
        // `--repo`, and is given the repository in its endpoint.
        if self.has_others
            && arguments.starts_with(&["pr"])
            && let Some(site) = &self.site
        {
            gh.args(["--repo", site]);
        }
        self.repository.git.output(gh)
    }

    fn now(&self) -> Timestamp {
        Timestamp::now()
    }

    fn sleep(&self, time: Duration) {
        std::thread::sleep(time);
    }
}

/// Turns a remote's URL into `HOST/OWNER/REPOSITORY`, without the user and the password that it may hold.
fn site_of(url: &str) -> Option<String> {
    let (host, path) = match url.split_once("://") {
        Some(("file", _)) => return None,
        Some((_, rest)) => rest.split_once('/')?,
        None => url.split_once(':').filter(|(host, _)| !host.contains('/'))?,
    };
    let host = host.rsplit('@').next()?;
    let host = if url.starts_with("http") {
        host
    } else {
        host.split(':').next()?
    };
    Some(format!("{host}/{}", path.trim_matches('/').trim_end_matches(".git")))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn each_form_of_a_remote_gives_its_site_and_no_password() {
        let urls = [
            "https://me:secret@example.com/a/b.git",
            "git@example.com:a/b.git",
            "ssh://git@example.com:22/a/b/",
        ];
        for url in urls {
            assert_eq!(site_of(url).as_deref(), Some("example.com/a/b"));
        }
        for url in ["/srv/a:b.git", "../b", "file:///srv/b"] {
            assert_eq!(site_of(url), None);
        }
    }
}
