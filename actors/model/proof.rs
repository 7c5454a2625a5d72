//! How far a success is proved: claims, the canary's results, and warnings.

use std::{
    collections::{BTreeMap, BTreeSet},
    fmt,
};

use serde::{Deserialize, Serialize};

use super::{text::digest, written::display_as_json};

/// What a success rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Proof {
    /// The job's contract, or the queue's checks, held on its work.
    Checked,
    /// The success rests only on the model's word.
    Claimed,
    /// The job's contract held before it began, so no model ran.
    Already,
}

display_as_json!(Proof);

/// Why a success does not rest on checked work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Claim {
    /// The contract held before the job began.
    Already,
    /// Nothing checked the work.
    Unchecked,
    /// The job changed no file, and reported that it is done.
    NoChange,
    /// The contract does not hold, but is `auditOnly`.
    FailedAudit,
    /// These files of its judge changed while it ran, and the writer is not known.
    DoubtfulJudge(String),
    /// There was no sandbox to show that the checks read the job's tree, and not the user's checkout.
    MayReadTheCheckout,
    /// The checks pass with these files spoiled.
    Unread(String),
    /// The job has changed these files of its judge, and may pass only because of that.
    ChangedJudge(String),
    /// This check passes only in the job's own tree, with something there that does not land.
    OwnTreeOnly(String),
    /// A check has not run all that it should have. The text says what is missing.
    Incomplete(String),
}

impl fmt::Display for Claim {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Already => f.write_str("its contract held before it began"),
            Self::Unchecked => f.write_str("nothing checked its work"),
            Self::NoChange => f.write_str("it changed no file, and reported that the job is done"),
            Self::FailedAudit => f.write_str("its contract does not hold, and is auditOnly"),
            Self::MayReadTheCheckout => {
                f.write_str("its checks run only with no sandbox, so they may have read your checkout and not its work")
            }
            Self::DoubtfulJudge(files) => write!(f, "it, or a job beside it, changed {files}"),
            Self::ChangedJudge(files) => write!(f, "its pass may rest on its own changes to {files}"),
            Self::OwnTreeOnly(check) => {
                write!(
                    f,
                    "it passes only in its own tree, with something there that does not land: {check}"
                )
            }
            Self::Incomplete(why) => f.write_str(why),
            Self::Unread(files) => write!(f, "the checks also pass with its files spoiled: {files}"),
        }
    }
}

/// For each file of its judge that a job has changed, a number that stands for the change.
pub type TestChanges = BTreeMap<String, u64>;

/// Work that passed after it changed its own judge, and is held until a person accepts it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldWork {
    /// The commit of the work. There is none if the job works in place.
    pub commit: Option<String>,
    /// Any other reason why the pass rests on the model's word.
    pub claim: Option<Claim>,
    /// The changes to the judge that the work is held for.
    pub tests: TestChanges,
    /// The unified diff of those changes to the judge, for the person who decides.
    pub diff: String,
    /// Whether the job gets a chance to mend this before a person is asked, if it has a fix round left.
    #[serde(default)]
    pub may_be_mended: bool,
}

/// Work that has passed all of its contract but the review.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PassedWork {
    /// The commit of the work. There is none if the job works in place.
    pub commit: Option<String>,
    /// The commit that the work builds on. There is none if the job works in place.
    pub base: Option<String>,
    pub claim: Option<Claim>,
    /// The changes to the judge that the work will be held for if it passes the review.
    pub held: Option<TestChanges>,
    /// Whether the reviewer has already given a verdict that could not be read. Such a verdict is asked for once more.
    pub was_unreadable: bool,
}

/// No more canaries run once this many have found that the checks do not read the work.
const MOST_UNREAD: u32 = 4;
/// The most sets of programs that get a canary. Without a limit, a plan in which every job has another program would
/// run all its checks twice.
const MOST_PROVED: usize = 8;

/// What a batch's canaries have shown. A canary runs the checks with a job's files spoiled, to prove that they read its
/// work.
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
            CanaryResult::Read => {
                self.proved.insert(programs(commands));
            }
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

/// A warning about a job. The public status shows only its text.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Warning {
    pub kind: WarningKind,
    pub text: String,
}

/// What a warning is about, so that code can find it again to replace or remove it.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum WarningKind {
    /// A file changed outside the job's paths, and the writer is not known. Only a batch of store format 3 has one.
    DoubtfulWrite,
    /// The job's work could not be saved, so its folder stays.
    FolderKept,
    /// The job removed uncommitted work of the user's.
    RemovedWork,
    /// `undo` has taken the job's change out of the checkout.
    Undone,
    /// `apply` has put the job's change in the checkout.
    Applied,
    /// Another job has undone some of this job's work.
    PutBack,
    /// The job's checks left files in the checkout.
    LeftByChecks,
    /// Any other warning. No code looks for it.
    Other,
}

impl WarningKind {
    /// A warning of this kind, with this text.
    pub fn saying(self, text: impl Into<String>) -> Warning {
        Warning {
            kind: self,
            text: text.into(),
        }
    }
}

impl From<String> for Warning {
    fn from(text: String) -> Self {
        WarningKind::Other.saying(text)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_is_due_until_the_same_programs_have_read_some_work_or_four_jobs_went_unread() {
        let mut record = CanaryRecord::default();
        let commands = |command: &str| [command.to_owned()];
        record.take(&commands("pytest a"), &CanaryResult::Read);
        assert!(!record.is_due(&commands("pytest b")) && record.is_due(&commands("npm test")));
        for _ in 0..4 {
            assert!(record.is_due(&[]));
            record.take(&[], &CanaryResult::Unread(String::new()));
        }
        assert!(!record.is_due(&[]));
    }
}
