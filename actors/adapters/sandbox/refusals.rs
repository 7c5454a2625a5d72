//! Finds, in what a command printed, the writes that the sandbox refused. The kernel tells only the command.

use std::{
    path::{Path, PathBuf},
    sync::LazyLock,
};

use regex::Regex;

use super::{Access, Mechanism, Policy};
use crate::adapters::files;

const MOST: usize = 8;

/// Each complaint of a refused write, with the lines before it, where some tools name the file.
pub(crate) fn denials(output: &str) -> Vec<String> {
    const WORDS: [&str; 4] = [
        "ead-only file system",
        "ermission denied",
        "peration not permitted",
        "EROFS",
    ];
    if !WORDS.iter().any(|words| output.contains(words)) {
        return Vec::new();
    }
    let lines: Vec<_> = output
        .lines()
        .filter(|line| line.len() < 2000 && !line.trim().is_empty())
        .collect();
    let found = (0..lines.len()).filter(|line| WORDS.iter().any(|words| lines[*line].contains(words)));
    found
        .take(MOST)
        .map(|line| lines[line.saturating_sub(2)..=line].join("\n"))
        .collect()
}

impl Policy {
    /// The file that a denial is about, if it is worded as this mechanism's are. `cwd` is the command's, as it is outside.
    pub(crate) fn denied_file(&self, denial: &str, mechanism: Mechanism, cwd: &Path) -> Option<PathBuf> {
        static PATH: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"['"‘`]((?:/|\.\./|\.git/)[^'"’`]*)|(?:^|\s)((?:/|\.\./|\.git/)[^\s:,]*)"#)
                .expect("a valid regex")
        });
        let complaint = denial.lines().next_back()?;
        let is_of_this_kind = match mechanism {
            Mechanism::Namespaces => complaint.contains("ead-only file system") || complaint.contains("EROFS"),
            Mechanism::Landlock(_) => complaint.contains("ermission denied"),
            Mechanism::Seatbelt => complaint.contains("peration not permitted"),
        };
        let last_path = |line: &str| {
            let found = PATH.captures_iter(line).last()?;
            let named = files::normal(&self.inside(cwd).join(found.get(1).or(found.get(2))?.as_str()));
            Some(files::real(
                &self.tree.as_ref().map_or(named.clone(), |tree| tree.outside(&named)),
            ))
        };
        if is_of_this_kind {
            denial.lines().rev().find_map(last_path)
        } else {
            None
        }
    }

    /// The file that a denial is about, if it is this policy that refused a write to it.
    pub(crate) fn refused(&self, denial: &str, mechanism: Mechanism, cwd: &Path) -> Option<PathBuf> {
        self.denied_file(denial, mechanism, cwd)
            .filter(|path| self.access(path) == Access::Read)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_refused_file_is_found_in_the_words_of_common_tools() {
        let policy = Policy {
            rules: [("/no/job".into(), Access::Write)].into(),
            ..Policy::default()
        };
        let refused = |output: &str| {
            let found = denials(output).into_iter();
            found
                .filter_map(|denial| policy.refused(&denial, Mechanism::Namespaces, "/no/job".as_ref()))
                .next()
        };
        for output in [
            "/bin/bash: line 1: /no/data/x: Read-only file system",
            "mkdir: cannot create directory ‘/no/data/x’: Read-only file system",
            "OSError: [Errno 30] Read-only file system: '/no/data/x'",
            "Error: EROFS: read-only file system, open '/no/data/x'",
            "error: failed to open `/no/data/x`\n\nCaused by:\n  Read-only file system (os error 30)",
            "touch: cannot touch '../data/x': Read-only file system",
        ] {
            assert_eq!(refused(output), Some("/no/data/x".into()), "{output}");
        }
        assert_eq!(refused("cat: /no/data/x: Permission denied"), None);
        assert_eq!(refused("touch: cannot touch '/no/job/x': Read-only file system"), None);
    }
}
