//! The options of `fix`, and those that it shares with `run`.

use std::{
    num::{NonZeroU32, NonZeroUsize},
    path::PathBuf,
};

use super::RunOptions;

#[derive(Debug, clap::Args)]
pub(crate) struct Fix {
    /// The command whose findings or failing tests are the work; a single word is a line for the shell
    #[arg(last = true, required = true, value_name = "COMMAND")]
    pub command: Vec<String>,
    /// Add this to each job's prompt, with {{path}}, {{rule}} and {{findings}} filled in
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub prompt: Option<String>,
    /// First run this command, such as `ruff check --fix`, and land what it changes as one checked commit
    #[arg(long, value_name = "CMD")]
    pub autofix: Option<String>,
    /// Make a job for each file, or for each rule
    #[arg(long, default_value = "file", value_parser = ["file", "rule"])]
    pub by: String,
    /// The most rounds of jobs [default: 5]
    #[arg(long, value_name = "N")]
    pub rounds: Option<NonZeroU32>,
    /// A shell command that must exit 0 for a job to succeed
    #[arg(long, value_name = "CMD")]
    pub check: Vec<String>,
    /// The only files that each job may change; it is filled in like the prompt
    #[arg(long, value_name = "GLOB")]
    pub only: Vec<String>,
    #[command(flatten)]
    pub jobs: JobOptions,
    #[command(flatten)]
    pub options: RunOptions,
}

// These options say what is asked of each job, and where its work goes.
#[derive(Debug, clap::Args)]
pub(crate) struct JobOptions {
    /// A JSON Schema that each job's data must fit
    #[arg(long, value_name = "FILE")]
    pub schema: Option<PathBuf>,
    /// Check each job's contract first, and call no model if it holds
    #[arg(long)]
    pub skip_if_met: bool,
    /// Run N jobs, spread over the plan, and pause with an estimate of the rest
    #[arg(long, value_name = "N")]
    pub pilot: Option<NonZeroUsize>,
    /// A shell command that the branch must pass with each job's work on it
    #[arg(long, value_name = "CMD")]
    pub branch_check: Vec<String>,
    /// Changing this part of what judges a job is the job's work
    #[arg(long, value_name = "KIND", value_delimiter = ',', value_parser = ["suppressions", "tests", "settings"])]
    pub allow: Vec<String>,
    /// Each job must add a test that fails without the rest of its change
    #[arg(long)]
    pub fails_before: bool,
    /// A folder that no model can read, whose files are laid over the project for the checks
    #[arg(long, value_name = "DIR")]
    pub held_out: Option<PathBuf>,
    /// Files that no job may change, move or delete; new ones may be added
    #[arg(long, value_name = "GLOB")]
    pub protect: Vec<String>,
    /// Have a second model read each job's change, and reject what fails these criteria
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub review: Option<String>,
    /// In a queue, give each job N independent tries, of which one lands
    #[arg(long, value_name = "N")]
    pub best_of: Option<u64>,
    /// Make it a queue: each job gets a repository of its own, and checked work lands on this branch
    #[arg(long, value_name = "NAME")]
    pub branch: Option<String>,
    /// In a queue, land only work that raises the number which this command prints last
    #[arg(long, value_name = "CMD", conflicts_with = "minimize")]
    pub maximize: Option<String>,
    /// In a queue, land only work that lowers the number which this command prints last
    #[arg(long, value_name = "CMD")]
    pub minimize: Option<String>,
}
