//! Decides when to run a canary. A canary runs a queue's checks on files that were spoiled on purpose, to see whether
//! the checks read the jobs' work at all.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::text::digest;

/// No more canaries run once this many have found that the checks do not read the work.
const MOST_UNREAD: u32 = 4;
/// The most sets of programs that get a canary. Without a limit, a plan in which every job has another program would
/// run all its checks twice.
const MOST_PROVED: usize = 8;

/// What a batch's canaries have shown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CanaryRecord {
    /// A digest for each set of programs that a canary has shown to read the work. A set holds the programs of one
    /// job's own commands, which ran together with the queue's checks.
    proved: BTreeSet<u64>,
    /// How many canaries have found that the checks do not read the work.
    unread: u32,
}

/// What one canary has shown.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CanaryResult {
    /// The checks noticed the spoiled files, so they read the work.
    Read,
    /// The checks passed with these files spoiled. The files are listed as text for a message.
    Unread(String),
    /// The checks run only with no sandbox, so nothing shows whose files they read.
    Unconfined,
}

impl CanaryRecord {
    /// Whether a job with these commands should get a canary.
    pub fn is_due(&self, commands: &[String]) -> bool {
        self.unread < MOST_UNREAD && self.proved.len() < MOST_PROVED && !self.proved.contains(&programs(commands))
    }

    /// Records what the canary of a job with these commands has shown.
    pub fn take(&mut self, commands: &[String], result: &CanaryResult) {
        match result {
            CanaryResult::Read => drop(self.proved.insert(programs(commands))),
            CanaryResult::Unread(_) => self.unread += 1,
            CanaryResult::Unconfined => {}
        }
    }
}

/// A digest of the set of programs that the commands run. A command's program is its first word.
fn programs(commands: &[String]) -> u64 {
    let programs: BTreeSet<_> = commands
        .iter()
        .filter_map(|command| command.split_whitespace().next())
        .collect();
    digest(Vec::from_iter(programs).join(" "))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_due_until_the_same_programs_have_read_some_work_or_four_jobs_went_unread() {
        let (mut record, commands) = (CanaryRecord::default(), |command: &str| [command.to_owned()]);
        record.take(&commands("pytest a"), &CanaryResult::Read);
        assert!(!record.is_due(&commands("pytest b")) && record.is_due(&commands("npm test")));
        for _ in 0..4 {
            assert!(record.is_due(&[]));
            record.take(&[], &CanaryResult::Unread(String::new()));
        }
        assert!(!record.is_due(&[]));
    }
}
