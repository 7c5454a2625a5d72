//! Tells a job's work from its changes to its own judge, and rules on those changes. All of it is pure.
//!
//! The judge is whatever decides that the checks pass: tests, the checking tools' settings, the scripts that the
//! commands run, and comments that suppress a finding. A change to it is not guessed to be good or bad. The checks run
//! again with the change taken out, and the two results decide.

mod concerns;
mod edit;
mod evasions;
mod inline_tests;
mod manifests;
mod ruling;
mod settings;
mod split;
mod suppressions;
mod test_cases;

pub(crate) use concerns::concerns;
pub(crate) use edit::{Edit, diff, unified_diff};
pub(crate) use ruling::{JudgeChangeInquiry, NextStep, Ruling, proves_the_change};
pub(crate) use settings::{Commands, has_a_judge};
pub(crate) use split::{Part, Split, without_the_work};

pub(crate) use crate::model::Variant;
