//! From files to settings and expanded jobs. Whatever is wrong with the input is found here, before anything starts.

mod addition;
mod amendment;
mod committed;
mod contract;
mod each;
mod expand;
mod file;
mod flag_files;
mod found;
mod graph;
mod id_index;
mod interpreters;
mod job_limit;
mod jobs;
mod layers;
mod link;
mod locate;
mod merging;
mod model;
mod overrides;
mod parsed;
mod queue;
mod rerun;
mod row_list;
mod rows;
mod schema;

mod loosening;
mod named_paths;
mod settings;
mod sharing;
mod shell;
mod slips;
mod source;
mod strict;
mod stronger_proof;
mod template;
mod trees;
mod trust;
mod typed;
mod upward;
mod watch;
mod worker_variables;
mod yaml;

pub use expand::ExpandedPlan;
pub use overrides::Overrides;
pub use parsed::Plan;
pub use rerun::Rerun;
pub use settings::Settings;
pub use trust::UntrustedSetting;
pub use watch::Watch;

pub(crate) use amendment::changed_plan_file;
pub(crate) use found::RowFinder;
pub(crate) use graph::{Graph, Node};
pub(crate) use layers::{for_job, layered};
pub(crate) use loosening::Rule;
pub(crate) use merging::merge;
pub(crate) use model::{further_models, model_of, models_of, pinned};
pub(crate) use named_paths::{paths_named_by, paths_named_in};
pub(crate) use queue::folder_for_jobs;
#[cfg(feature = "temporal")]
pub(crate) use queue::locate_clone;
pub(crate) use watch::{line_pattern, watch_warnings};
pub(crate) use worker_variables::WorkerVariables;
