//! Finds, in what a command printed, the complaints that may be about the sandbox. The kernel tells only the command.

use std::{path::PathBuf, sync::LazyLock};

use regex::Regex;

use super::Mechanism;

/// The most complaints that are taken from one output.
const MOST_DENIALS: usize = 8;

/// Finds the complaints in a command's output. Each comes with the two lines before it, where some tools name the file.
pub fn denials(output: &str) -> Vec<String> {
    // Many phrases lack their first letter, so that they match with a capital or without.
    static WORDS: LazyLock<Regex> = LazyLock::new(|| {
        let words = "ead-only file system|EROFS|ermission denied|EACCES|peration not permitted|o such file|ENOENT|\
            annot find module|not found|annot open|onnection refused|ECONNREFUSED|(?:annot|ailed to|ouldn't) connect|\
            etwork is unreachable|ENETUNREACH|ould not resolve host|failure in name resolution|EAI_AGAIN|\
            (?:n't|not) writable";
        Regex::new(words).expect("a valid regex")
    });
    if !WORDS.is_match(output) {
        return Vec::new();
    }
    let lines: Vec<_> = output
        .lines()
        .filter(|line| line.len() < 2000 && !line.trim().is_empty())
        .collect();
    let found = (0..lines.len()).filter(|line| WORDS.is_match(lines[*line]));
    // Some tools complain again in the next line, and name the server only there.
    let around = |line: usize| {
        let names_no_server = lines[line].contains("connect: ") && !lines[line].contains(|c: char| c.is_ascii_digit());
        let complains_again = lines.get(line + 1).is_some_and(|next| WORDS.is_match(next));
        let end = if names_no_server && complains_again {
            line + 1
        } else {
            line
        };
        lines[line.saturating_sub(2)..=end].join("\n")
    };
    found.take(MOST_DENIALS).map(around).collect()
}

/// One complaint that [`denials`] found.
pub struct Denial<'a>(pub &'a str);

impl Denial<'_> {
    /// Whether the complaint's last line has one of these phrases.
    fn complains_of(&self, words: &[&str]) -> bool {
        let complaint = self.0.lines().next_back().unwrap_or_default();
        words.iter().any(|words| complaint.contains(words))
    }

    /// Whether the complaint is worded as this mechanism refuses a write, or as a tool's own look at the path does.
    pub fn may_be_about_a_write(&self, mechanism: Mechanism) -> bool {
        if self.complains_of(&["n't writable", "not writable"]) {
            return true;
        }
        self.complains_of(match mechanism {
            Mechanism::Namespaces => &["ead-only file system", "EROFS"],
            Mechanism::Landlock(_) => &["ermission denied", "EACCES"],
            Mechanism::Seatbelt => &["peration not permitted"],
        })
    }

    pub fn is_about_a_connection(&self) -> bool {
        self.0.contains("onnect") || self.0.contains("ECONNREFUSED")
    }

    /// Whether a tool has tried to reach another host without the proxy.
    pub fn has_no_route(&self) -> bool {
        self.complains_of(&[
            "is unreachable",
            "ENETUNREACH",
            "resolve host",
            "name resolution",
            "EAI_AGAIN",
        ])
    }

    /// The paths that the complaint names and that could lie outside a job's tree, the last one first.
    pub fn paths(&self) -> Vec<PathBuf> {
        static PATH: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?m)['"‘`]((?:/|\.\./|\.git/)[^'"’`\n]*)|(?:^|\s|unix://)((?:/|\.\./|\.git/)[^\s:,;]*)"#)
                .expect("a valid regex")
        });
        let named = PATH.captures_iter(self.0).map(|found| found.extract::<1>().1[0]);
        let mut paths: Vec<_> = named.map(|path| PathBuf::from(path.trim_end_matches('.'))).collect();
        paths.reverse();
        paths
    }

    /// The numbers in the complaint that could be a port.
    pub fn ports(&self) -> Vec<u16> {
        static PORT: LazyLock<Regex> = LazyLock::new(|| {
            Regex::new(r#"(?:(?:localhost|127\.0\.0\.1|::1)['"\])]*[:/,] ?|port[ =])(\d+)"#).expect("a valid regex")
        });
        PORT.captures_iter(self.0)
            .filter_map(|found| found[1].parse().ok())
            .collect()
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_refused_file_is_found_in_the_words_of_common_tools() {
        for output in [
            "/bin/bash: line 1: /no/data/x: Read-only file system",
            "mkdir: cannot create directory ‘/no/data/x’: Read-only file system",
            "OSError: [Errno 30] Read-only file system: '/no/data/x'",
            "Error: EROFS: read-only file system, open '/no/data/x'",
            "error: failed to open `/no/data/x`\n\nCaused by:\n  Read-only file system (os error 30)",
            "cat: /no/data/x: No such file or directory",
            "Cannot connect to the Docker daemon at unix:///no/data/x. Is the docker daemon running?",
        ] {
            assert_eq!(
                Denial(&denials(output)[0]).paths()[0],
                PathBuf::from("/no/data/x"),
                "{output}"
            );
        }
    }

    #[test]
    fn a_line_after_a_complaint_does_not_hide_it() {
        let found = denials("ping: connect: Network is unreachable\nGoing on without it.");
        assert!(Denial(&found[0]).has_no_route());
    }

    #[test]
    fn the_refused_port_is_found_in_the_words_of_common_tools() {
        for output in [
            "bash: connect: Connection refused\nbash: line 1: /dev/tcp/127.0.0.1/5432: Connection refused",
            "Error: connect ECONNREFUSED 127.0.0.1:5432",
            "curl: (7) Failed to connect to localhost port 5432 after 0 ms: Couldn't connect to server",
            "connection to server at \"localhost\" (::1), port 5432 failed: Connection refused",
            "OSError: [Errno 111] Connection refused: ('127.0.0.1', 5432)",
        ] {
            assert_eq!(Denial(&denials(output)[0]).ports(), [5432], "{output}");
        }
    }

    #[test]
    fn a_tool_that_finds_a_path_unwritable_by_itself_has_met_a_refused_write() {
        let found = denials("Successfully installed six\npyenv: cannot rehash: /home/me/.pyenv/shims isn't writable\n");
        let denial = Denial(&found[0]);
        assert!(denial.may_be_about_a_write(Mechanism::Namespaces));
        assert_eq!(denial.paths(), [PathBuf::from("/home/me/.pyenv/shims")]);
    }
}
