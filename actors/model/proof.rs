//! What a success rests on.

use std::{collections::BTreeMap, fmt};

use serde::{Deserialize, Serialize};

use super::json_name::display_as_json;

/// What a success rests on.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum Proof {
    /// Its contract, or the queue's checks, held on its work.
    Checked,
    /// The model's word.
    Claimed,
    /// Its contract held before it began, so no model ran.
    Already,
}

display_as_json!(Proof);

/// Why a success does not rest on checked work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Claim {
    Already,
    Unchecked,
    NoChange,
    FailedAudit,
    /// These files of its judge changed while it ran, and the writer is not known.
    DoubtfulJudge(String),
    /// There was no sandbox to show that the checks read the job's tree, and not the user's checkout.
    MayReadTheCheckout,
    /// The checks pass with these files spoiled.
    Unread(String),
    /// It has changed these files of its judge, and may pass only because of that.
    ChangedJudge(String),
    /// This check has failed in any tree but the job's own.
    OwnTreeOnly(String),
    /// A check has not run all that it should have, as this says.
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

/// Work that has passed after changing its own judge.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct HeldWork {
    pub commit: Option<String>,
    pub claim: Option<Claim>,
    /// Those that it is held for.
    pub tests: TestChanges,
    pub diff: String,
    /// Whether the job is told first, if it has a fix round left.
    #[serde(default)]
    pub may_be_mended: bool,
}

/// Work that has passed all of its contract but the review.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub struct PassedWork {
    /// Its commit and the one that it builds on, unless it works in place.
    pub commit: Option<String>,
    pub base: Option<String>,
    pub claim: Option<Claim>,
    /// The changes to tests that it would be held for.
    pub held: Option<TestChanges>,
    /// A verdict that cannot be read is asked for once more.
    pub was_unreadable: bool,
}
