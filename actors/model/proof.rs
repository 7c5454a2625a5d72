//! What a success rests on.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use super::json_name::display_as_json;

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
    pub commit: Option<String>,
    pub claim: Option<Claim>,
    /// The changes to the judge that the work is held for.
    pub tests: TestChanges,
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
