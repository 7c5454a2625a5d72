//! The command line's grammar.

mod jobs;
mod watch;

use std::{num::NonZeroUsize, path::PathBuf};

use clap::{Parser, Subcommand, ValueEnum};
pub(crate) use jobs::{Fix, JobOptions};
use pi_actors::FailureKind;
pub(crate) use watch::{Serve, WatchCommand, WatchControls, WatchOptions};

const EXAMPLES: &str = "\
Examples:
  pi-actors demo
  pi-actors init
  pi-actors run plan.toml -j 8 --set budget.cost=20
  pi-actors run --each 'src/*.rs' --prompt 'Document {{path}}' --check 'cargo check' --branch documented
  pi-actors top
  pi-actors show parser

Exit codes: 0 every job succeeded; 1 a job did not; 2 refused, and nothing started; 3 unfinished, and needs a
person; 128+N ended by signal N, and resumable.";

/// Runs a fleet of pi coding agents, and checks their work.
#[derive(Debug, Parser)]
#[command(version, after_help = EXAMPLES, mut_subcommands = crate::examples::with_examples)]
pub(crate) struct Args {
    #[command(flatten)]
    pub global: Global,
    #[command(subcommand)]
    pub command: Command,
}

#[derive(Clone, Debug, clap::Args)]
#[command(next_help_heading = "Options of every command")]
pub(crate) struct Global {
    /// The project folder, from which relative paths start
    #[arg(short = 'C', global = true, value_name = "DIR")]
    pub project: Option<PathBuf>,
    /// A settings file to read in place of pi-actors.toml
    #[arg(long, global = true, value_name = "FILE")]
    pub config: Option<PathBuf>,
    /// Print one JSON document
    #[arg(long, global = true)]
    pub json: bool,
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Run a batch of jobs
    Run(Box<Run>),
    /// Mend what a linter, a type checker or a test suite reports, in rounds of checked jobs on a branch
    Fix(Box<Fix>),
    /// Go on with an unfinished batch
    Resume(Resume),
    /// Run some jobs of a batch again, as a new batch
    Rerun(Rerun),
    /// List the batches
    List,
    /// Show what a batch needs from you, what has failed, and what to read
    Status(Status),
    /// Wait until a batch ends or needs a person
    Wait(Which),
    /// Watch a batch live, and answer, steer, cancel, retry or pause from there
    Top(Which),
    /// Serve a web page to watch batches, answer questions and review changes, and print its URL
    Web {
        /// The port on 127.0.0.1 [default: a free one]
        #[arg(long, value_name = "N")]
        port: Option<u16>,
    },
    /// Write a batch's HTML report, and print its path
    Report(Report),
    /// Print a table with a row for each job: its variables, its outcome and its data
    Results(Results),
    /// Print what a job or the whole batch changed, as a patch
    Diff {
        /// Only this job's changes, by its id or a unique prefix of it
        job: Option<String>,
        /// A line for each file
        #[arg(long)]
        stat: bool,
        #[command(flatten)]
        which: Which,
    },
    /// Show one job, or one attempt, in detail
    Show {
        #[command(flatten)]
        job: Job,
        /// Show this attempt
        #[arg(long, value_name = "N")]
        attempt: Option<u32>,
    },
    /// Print a job's transcript
    Logs {
        #[command(flatten)]
        job: Job,
        /// Keep printing while the job runs
        #[arg(short, long)]
        follow: bool,
    },
    /// Answer a job's question or dialog, with text or the number of a choice
    Answer(Say),
    /// Take work that is held for changing its tests as it is
    Accept {
        /// The jobs' ids, or unique prefixes of them
        #[arg(required = true, value_name = "JOB")]
        jobs: Vec<String>,
        #[command(flatten)]
        which: Which,
    },
    /// Send a running job a message, or every job with --all
    Steer(Steer),
    /// End a job, whatever it is doing; `queue retry` runs it again
    Cancel(Job),
    /// Have jobs that have ended go on with your words, and check them again
    Revise {
        /// The jobs' ids, or unique prefixes of them
        #[arg(required = true, value_name = "JOB")]
        jobs: Vec<String>,
        /// What to change
        #[arg(required = true)]
        text: String,
        #[command(flatten)]
        which: Which,
    },
    /// Take landed jobs' changes off the branch, each with a new and checked commit, or drop held work
    Reject {
        /// The jobs' ids, unique prefixes of them, or their rows' paths
        #[arg(required = true, value_name = "JOB")]
        jobs: Vec<String>,
        /// The reason, for the commit's message and for a retry's model
        #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
        why: Option<String>,
        #[command(flatten)]
        which: Which,
    },
    /// Push a queue's branch, and open or update its pull request through gh
    Publish(Publish),
    /// Write a batch's records, pi sessions and commits to one file
    Export {
        file: PathBuf,
        #[command(flatten)]
        which: Which,
    },
    /// Take in what `export` wrote, so that `resume` can go on here
    Import { file: PathBuf },
    /// Follow a job, and type to steer or answer it; Ctrl-D leaves it running
    Attach(Job),
    /// Control a queue, or any other batch
    Queue {
        #[command(flatten)]
        which: Which,
        #[command(subcommand)]
        command: QueueCommand,
    },
    /// Put back what a plain batch, or one job of it, changed in your checkout
    Undo(Undo),
    /// Put the changes of a plain batch's failed jobs in your checkout after all
    Apply(Apply),
    /// End leftover processes, and remove finished batches
    Clean(Clean),
    /// Follow a log, a command or a deadline, and raise an episode when it matters
    #[command(subcommand)]
    Watch(WatchCommand),
    /// Be the project's long-lived supervisor
    Serve(Serve),
    /// Give your own pi the tools and commands of pi-actors
    #[command(subcommand)]
    Extension(ExtensionCommand),
    /// End the project's `serve`
    Shutdown {
        /// Let its batches and shell jobs end first
        #[arg(long)]
        drain: bool,
    },
    /// Take a queue's attempts from Temporal, and run them in this clone
    Worker(Worker),
    /// Run a small batch through the real pi with a scripted model; needs no key
    Demo {
        /// Show it on the web page, which stays up until Ctrl-C
        #[arg(long)]
        web: bool,
    },
    /// Write a settings file and a starter plan; files that are there are kept
    Init,
    /// Accept what the project's settings file loosens, or runs outside a job; a changed value is asked about again
    Trust,
    /// Check pi, Node, the model, the sandbox, git, the store and leftovers, and say how to mend each
    Doctor {
        /// First install the tested pi, and a Node for it, into the cache folder
        #[arg(long)]
        install: bool,
    },
    /// Print a JSON Schema, with which an editor completes and checks a file
    Schema {
        /// The kind of file
        #[arg(default_value = "plan", ignore_case = true)]
        of: FileKind,
    },
    /// Print a script that completes commands and options in a shell
    Completions {
        /// The shell that will load it
        shell: clap_complete::Shell,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct Worker {
    /// Run at most this many attempts at once [default: one for each core]
    #[arg(short = 'j', long = "jobs", value_name = "N")]
    pub slots: Option<NonZeroUsize>,
    /// What `status` calls this host [default: the machine's name]
    #[arg(long)]
    pub name: Option<String>,
    /// Only wait for this worker to die, and end what it left running
    #[arg(long, hide = true, value_name = "PID")]
    pub sweep_after: Option<u32>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Run {
    /// A TOML, JSON or YAML file; `-` reads JSON from stdin
    #[arg(required_unless_present = "prompt", conflicts_with_all = ["prompt", "each", "rows", "lines", "check", "only"])]
    pub plan: Option<PathBuf>,
    /// Run this prompt, with no plan file
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true)]
    pub prompt: Option<String>,
    /// Run the prompt for each match, with {{path}}, {{dir}} and {{stem}} filled in; a leading ! leaves paths out
    #[arg(long, value_name = "GLOB", requires = "prompt")]
    pub each: Vec<String>,
    /// Run the prompt for each row of a table, workbook, JSON or YAML list or Markdown checklist, with each column as {{column}}; `-` is stdin
    #[arg(long, value_name = "FILE", requires = "prompt", conflicts_with_all = ["each", "lines"])]
    pub rows: Option<PathBuf>,
    /// With a score, run each job N times, each time with what was tried before
    #[arg(long, value_name = "N")]
    pub rounds: Option<std::num::NonZeroU32>,
    /// The workbook's sheet [default: the first], or the list of a JSON or YAML file that has several
    #[arg(long, value_name = "NAME")]
    pub sheet: Option<String>,
    /// Only the rows with KEY=VALUE, or with KEY!=VALUE; all that you give must hold
    #[arg(long = "where", value_name = "KEY=VALUE")]
    pub conditions: Vec<String>,
    /// Run the prompt for each line that is not blank, as {{line}}; `-` is stdin
    #[arg(long, value_name = "FILE", requires = "prompt", conflicts_with = "each")]
    pub lines: Option<PathBuf>,
    /// A shell command that must exit 0 for a job to succeed
    #[arg(long, value_name = "CMD", requires = "prompt")]
    pub check: Vec<String>,
    /// The only files that each job may change; it is filled in like the prompt
    #[arg(long, value_name = "GLOB", requires = "prompt")]
    pub only: Vec<String>,
    #[command(flatten)]
    pub jobs: JobOptions,
    #[command(flatten)]
    pub options: RunOptions,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Resume {
    #[command(flatten)]
    pub which: Which,
    #[command(flatten)]
    pub options: RunOptions,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Rerun {
    /// Which jobs
    pub filter: Filter,
    /// The jobs, for `selected`
    #[arg(required_if_eq("filter", "selected"))]
    pub jobs: Vec<String>,
    /// Print the new batch's plan, and start nothing
    #[arg(long)]
    pub print: bool,
    #[command(flatten)]
    pub which: Which,
    #[command(flatten)]
    pub options: RunOptions,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum Filter {
    Failed,
    AcceptanceFailed,
    ProviderTransient,
    Selected,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, ValueEnum)]
pub(crate) enum FileKind {
    Plan,
    Settings,
    Watch,
}

#[derive(Debug, Default, clap::Args)]
pub(crate) struct RunOptions {
    /// Run at most N jobs at once [default: every job; `resume` keeps the batch's]
    #[arg(short = 'j', long = "jobs", value_name = "N", id = "concurrency")]
    pub concurrency: Option<NonZeroUsize>,
    /// The workers' model, as provider/id [default: pi's; `resume` keeps the batch's]
    #[arg(long)]
    pub model: Option<String>,
    /// A model to go on with during a quota or an outage; several are tried in order
    #[arg(long, value_name = "MODEL")]
    pub fallback: Vec<String>,
    /// A stronger model for a job that falls short; several are tried in order
    #[arg(long, value_name = "MODEL")]
    pub escalate: Vec<String>,
    /// Override a setting, such as budget.cost=50
    #[arg(long, value_name = "KEY=VALUE")]
    pub set: Vec<String>,
    /// Let jobs write and read all that you can
    #[arg(long)]
    pub no_sandbox: bool,
    /// Let a plain batch's jobs share your checkout, in place of a tree each
    #[arg(long)]
    pub in_place: bool,
    /// Print the jobs, and start nothing
    #[arg(long)]
    pub dry_run: bool,
    /// Run in the background, in a session that outlives the terminal
    #[arg(long, conflicts_with = "dry_run")]
    pub detach: bool,
    /// Write the results as JUnit XML when the batch ends or halts
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    /// This is the process that `--detach` started
    #[arg(long, hide = true)]
    pub detached: bool,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Which {
    /// The batch's id, a unique prefix of it, its name or its folder [default: the newest]
    #[arg(long, value_name = "ID", global = true)]
    pub batch: Option<String>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Status {
    /// Show every unfinished batch, and under `serve` those of every project and what else needs you
    #[arg(long, conflicts_with = "batch")]
    pub all: bool,
    /// List every job, and cut no list short
    #[arg(short, long)]
    pub verbose: bool,
    #[command(flatten)]
    pub which: Which,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Steer {
    /// The job's id, a unique prefix of it, or its row's path
    #[arg(required_unless_present = "all")]
    pub job: Option<String>,
    /// What to say
    #[arg(required_unless_present = "all", allow_hyphen_values = true)]
    pub text: Option<String>,
    /// Say this to every running job, and add it to every later attempt's prompt
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with_all = ["job", "text"])]
    pub all: Option<String>,
    #[command(flatten)]
    pub which: Which,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Report {
    /// Where to write it [default: report.html in the batch's folder]
    #[arg(short, long, value_name = "FILE")]
    pub output: Option<PathBuf>,
    /// Write JUnit XML too
    #[arg(long, value_name = "FILE")]
    pub junit: Option<PathBuf>,
    #[command(flatten)]
    pub which: Which,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Job {
    /// The job's id, a unique prefix of it, or its row's path
    pub job: String,
    #[command(flatten)]
    pub which: Which,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Undo {
    /// Only this job's changes, by its id or a unique prefix of it
    pub job: Option<String>,
    #[command(flatten)]
    pub which: Which,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Apply {
    /// The jobs, each by its id or a unique prefix of it
    #[arg(required = true, value_name = "JOB")]
    pub jobs: Vec<String>,
    #[command(flatten)]
    pub which: Which,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Say {
    #[command(flatten)]
    pub job: Job,
    /// What to say
    #[arg(allow_hyphen_values = true)]
    pub text: String,
}

#[derive(Debug, Subcommand)]
pub(crate) enum QueueCommand {
    /// Let running jobs finish, and start no more
    Pause,
    /// End running jobs, and keep their work
    Stop,
    /// Clear a pause or a stop
    Start,
    /// Run failed, cancelled, parked and quarantined jobs again, and the dependents that failed with them
    Retry {
        #[command(flatten)]
        named: Named,
        /// Only the jobs that failed in this way, such as provider_transient
        #[arg(long, value_name = "KIND", value_parser = failure_kind, value_delimiter = ',', conflicts_with = "ids")]
        kind: Vec<FailureKind>,
    },
    /// Run check jobs that passed again
    Recheck(Named),
    /// Run the named jobs that passed again, on top of their commits
    Rerun(Named),
    /// Let parked jobs run like any other
    Unpark(Named),
    /// Run these jobs first
    Next(Named),
    /// Add the jobs of a plan file
    Add {
        /// A TOML, JSON or YAML file; `-` reads JSON from stdin
        file: PathBuf,
    },
    /// Take a plan file's checks and, for jobs that have not started, its prompts; failed work is judged again
    Amend {
        /// A TOML, JSON or YAML file; `-` reads JSON from stdin
        file: PathBuf,
        /// In place of the batch's --check, which is otherwise kept
        #[arg(long, value_name = "CMD")]
        check: Vec<String>,
        /// In place of the batch's --branch-check, which is otherwise kept
        #[arg(long, value_name = "CMD")]
        branch_check: Vec<String>,
        /// In place of the batch's --only, which is otherwise kept
        #[arg(long, value_name = "GLOB")]
        only: Vec<String>,
    },
    /// Join the newest queue.base into the branch, if that passes the checks
    Sync,
    /// Set how many jobs run at once
    Parallel {
        #[arg(value_name = "N")]
        ceiling: NonZeroUsize,
    },
    /// Change the budget of a running batch
    #[group(required = true)]
    Budget {
        /// US dollars in all, or "none"
        #[arg(long, value_name = "DOLLARS")]
        cost: Option<String>,
        /// Tokens in all
        #[arg(long, value_name = "N")]
        tokens: Option<String>,
        /// Running time in all, such as 8h
        #[arg(long, value_name = "TIME")]
        time: Option<String>,
    },
}

/// Reads a kind as `status` prints it, or with hyphens as `rerun` takes it.
fn failure_kind(typed: &str) -> Result<FailureKind, serde_json::Error> {
    serde_json::from_value(typed.trim().to_lowercase().replace('-', "_").into())
}

#[derive(Debug, clap::Args)]
pub(crate) struct Named {
    /// Ids, rows' paths, or prefixes that cover several [default: every job that it applies to]
    #[arg(value_name = "ID")]
    pub ids: Vec<String>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Clean {
    /// Only say what would be removed
    #[arg(long)]
    pub dry_run: bool,
    /// Do not ask first
    #[arg(short, long)]
    pub yes: bool,
    /// Remove work that never landed too; with --batch, even an unfinished batch
    #[arg(long)]
    pub force: bool,
    /// Only this batch
    #[arg(long, value_name = "ID")]
    pub batch: Option<String>,
    /// Only batches that ended longer ago than this, such as 30d
    #[arg(long, value_name = "DUR", value_parser = parse_age)]
    pub older_than: Option<std::time::Duration>,
}

/// Reads a duration as the settings do, where `5M` is five minutes.
fn parse_age(text: &str) -> Result<std::time::Duration, String> {
    humantime::parse_duration(&text.to_lowercase()).map_err(|_| "write a duration such as 12h or 30d".into())
}

#[derive(Debug, Subcommand)]
pub(crate) enum ExtensionCommand {
    /// Add the extension to pi, for every project
    Install,
    /// Print its path, for `pi -e`
    Path,
    /// Answer one request of the extension
    #[command(hide = true)]
    Call,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Results {
    #[arg(long, default_value = "csv", value_parser = ["csv", "jsonl", "md"], ignore_case = true)]
    pub format: String,
    /// A row for each item of this list in a job's data
    #[arg(long, value_name = "KEY")]
    pub explode: Option<String>,
    #[command(flatten)]
    pub which: Which,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Publish {
    /// Where to push [default: origin]
    #[arg(long, value_name = "NAME")]
    pub remote: Option<String>,
    /// The branch to merge into [default: the one that the queue began from]
    #[arg(long, value_name = "BRANCH")]
    pub base: Option<String>,
    /// The pull request's title [default: the batch's goal]
    #[arg(long, value_name = "TEXT", allow_hyphen_values = true, conflicts_with = "each")]
    pub title: Option<String>,
    /// Open it as a draft
    #[arg(long)]
    pub draft: bool,
    /// Then stay, and send failed CI and review comments back to the jobs, until the request is merged or closed
    #[arg(long)]
    pub follow: bool,
    /// A branch and a pull request for each job
    #[arg(long)]
    pub each: bool,
    #[command(flatten)]
    pub which: Which,
}
