//! The shell actor: one per background shell job. It owns the process, its log and its unread output.

mod actor;
mod arguments;
mod child;
mod jobs;
mod leftovers;
mod messages;
mod output;

pub(crate) use jobs::ShellJobs;
pub(crate) use leftovers::sweep_leftovers;
