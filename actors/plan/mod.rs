//! Turns a plan into expanded jobs. Whatever is wrong with a plan is found here, before anything starts.

mod addition;
mod amendment;
mod committed;
mod each;
mod expand;
mod file;
mod finding_groups;
mod finding_jobs;
mod findings_goal;
mod flag_files;
mod found_rows;
mod goal;
mod graph;
mod id_index;
mod interpreters;
mod issue;
mod jobs;
mod link;
mod matching;
mod model;
mod parsed;
mod queue;
mod rerun;
mod row_list;
mod rows;
mod schema;
mod score_rounds;

mod lints;
mod served;
mod sharing;
mod shell;
mod stronger_proof;
mod template;
mod trees;
mod typed;
mod worker_variables;

pub(crate) use amendment::changed_plan_file;
pub use expand::ExpandedPlan;
pub(crate) use finding_jobs::{FindingJobs, Listing};
pub(crate) use found_rows::{FoundRowExpander, with_prompt};
pub(crate) use graph::{Graph, Node};
pub(crate) use issue::Issue;
pub(crate) use model::{further_models, model_of, models_of, pinned};
pub use parsed::Plan;
pub(crate) use queue::folder_for_jobs;
#[cfg(feature = "temporal")]
pub(crate) use queue::locate_clone;
pub use rerun::Rerun;
pub(crate) use worker_variables::WorkerVariables;
