//! Decides when a queue's checks are tried on spoiled files, to see whether they read the work at all.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::text::digest;

/// The first try, and three more.
const MOST_UNREAD: u32 = 4;
/// So that a plan whose every job has another program does not run all its checks twice.
const MOST_PROVED: usize = 8;

/// What a batch's canaries have shown.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CanaryRecord {
    /// Each stands for the programs of one job's own commands, which with the queue's checks have read the work.
    proved: BTreeSet<u64>,
    unread: u32,
}

/// What one canary has shown. The files are named in words.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum CanaryResult {
    Read,
    Unread(String),
    /// The checks run only with no sandbox, so nothing shows whose files they read.
    Unconfined,
}

impl CanaryRecord {
    pub fn is_due(&self, commands: &[String]) -> bool {
        self.unread < MOST_UNREAD && self.proved.len() < MOST_PROVED && !self.proved.contains(&programs(commands))
    }

    pub fn take(&mut self, commands: &[String], result: &CanaryResult) {
        match result {
            CanaryResult::Read => drop(self.proved.insert(programs(commands))),
            CanaryResult::Unread(_) => self.unread += 1,
            CanaryResult::Unconfined => {}
        }
    }
}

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
