//! The batch actor: one per batch. It decides what runs next, and keeps retries, budgets and controls.
//!
//! Every step is the same: give the core an input, commit what it changed, and only then carry out its effects.
//! Start at `actor.rs` and `commit.rs`, which take that step. `submit.rs` and `resume.rs` come before the actor starts.

mod actor;
mod admit;
mod attempt_spec;
mod bare_specs;
mod commit;
mod companions;
mod core;
mod daily_budget;
mod dispatch;
mod goal;
mod inputs;
mod load;
mod messages;
mod models;
pub(crate) mod moving;
mod notify;
mod preparing;
mod probes;
mod programs;
mod reruns;
mod resume;
mod starts;
mod submit;
mod tree_spec;
mod watches;
mod wrap_up;

pub(crate) use actor::{Batch, Wiring};
pub(crate) use admit::{Admission, Admitted, Ownership};
pub(crate) use daily_budget::{DailyBudget, UnderService};
pub(crate) use load::{Loaded, leftover_tags, sweep_leftovers};
pub(crate) use messages::{Ask, Closed, Interrupt};
