//! The landing actor: one for each batch whose jobs have trees of their own. A candidate goes in; landed, conflict or
//! checks failed comes out. Its target is a queue's branch, or the user's checkout.
//!
//! Real suites take minutes, so one run checks several candidates together, and several runs may be under way at once.
//! The planner decides which. A round carries one run out.

mod actor;
mod blame;
mod canary;
mod chain;
mod check_hosts;
mod commit_message;
mod delivery;
mod goal;
mod goal_failures;
mod joined_delivery;
mod knowledge;
mod last_check;
mod learning;
mod lost_work;
mod merge;
mod messages;
mod moving_the_branch;
mod on_hosts;
mod own_checks;
mod planner;
mod round;
mod score;
mod start;
mod suite;
mod suite_run;
mod tidy;

pub(crate) use actor::{Lander, Target};
pub(crate) use check_hosts::CheckHosts;
#[cfg(feature = "temporal")]
pub(crate) use check_hosts::{CheckOrder, PassedChecks};
pub(crate) use commit_message::{CommitMessage, commit_values};
pub(crate) use delivery::CheckoutTarget;
pub(crate) use goal::preview;
pub(crate) use lost_work::refuse_lost_work;
pub(crate) use messages::{
    Candidate, CandidateId, Change, JobWork, LanderUpdate, LandingResult, ListRequest, Listed, OwnSettings,
    Reconfigure, Tally, Withdraw,
};
pub(crate) use start::{baseline, claim};
#[cfg(feature = "temporal")]
pub(crate) use suite::checks_at_once;
pub(crate) use suite::{Suite, checks_worktrees};
pub(crate) use tidy::{BatchFolders, save};
