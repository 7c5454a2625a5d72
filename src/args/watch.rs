//! The grammar of `watch` and `serve`.

use std::{path::PathBuf, time::Duration};

use clap::Subcommand;

const EXAMPLES: &str = "\
Examples:
  pi-actors watch file train.log --ok '^EXIT:0$' --fail '^EXIT:[1-9]' --silence 20m --wait
  pi-actors watch check 'test -e dist/app' --id build --interval 10s --deadline 2h

Exit codes with --wait: 0 it succeeded; 1 it failed; 2 bad usage; 3 any other episode.";

#[derive(Debug, Subcommand)]
#[command(after_help = EXAMPLES)]
pub(crate) enum WatchCommand {
    /// Follow a log, which need not exist yet
    File {
        path: String,
        #[command(flatten)]
        options: WatchOptions,
    },
    /// Run a shell command on an interval. Its text is stored, so keep secrets out of it
    Check {
        cmd: String,
        #[command(flatten)]
        options: WatchOptions,
    },
    /// Register any kind of watch from a TOML, JSON or YAML file; `-` reads JSON from stdin
    Register {
        file: PathBuf,
        /// Follow it here until its first episode
        #[arg(long)]
        wait: bool,
    },
    /// List the open watches
    List {
        /// The closed ones too
        #[arg(long)]
        all: bool,
    },
    /// Show a watch with its episodes
    Inspect { id: String },
    /// Look now, with this shell's environment
    Refresh { id: String },
    /// Stop looking, and withdraw its pending wakes
    Pause(WatchControls),
    /// Go on looking
    Resume(WatchControls),
    /// End a watch for good, and withdraw its pending wakes
    Close(WatchControls),
    /// Respond to an episode
    Ack {
        episode: String,
        #[arg(value_parser = ["received", "investigating", "defer", "resolved", "dismiss"], ignore_case = true)]
        response: String,
        /// With `defer`: a time, or a duration from now
        #[arg(long, value_name = "WHEN")]
        until: Option<String>,
    },
    /// Show or set whether evidence may be sent to the Jev classifier
    Consent {
        #[arg(value_parser = ["on", "off"], ignore_case = true)]
        answer: Option<String>,
    },
}

#[derive(Debug, clap::Args)]
pub(crate) struct WatchOptions {
    /// Its name
    #[arg(long)]
    pub id: Option<String>,
    /// A line that matches means success
    #[arg(long, value_name = "RE", allow_hyphen_values = true)]
    pub ok: Option<String>,
    /// A line that matches means failure
    #[arg(long, value_name = "RE", allow_hyphen_values = true)]
    pub fail: Option<String>,
    /// Raise an episode at this time, or after this duration
    #[arg(long, value_name = "WHEN")]
    pub deadline: Option<String>,
    /// Raise an episode when nothing has changed for this long
    #[arg(long, value_name = "DUR")]
    pub silence: Option<String>,
    /// Success must hold for this long, with no failure, before it counts
    #[arg(long, value_name = "DUR")]
    pub settle: Option<String>,
    /// Between two runs of the command [default: 15s]
    #[arg(long, value_name = "DUR", value_parser = duration)]
    pub interval: Option<Duration>,
    /// For one run of the command, 1s to 30s [default: 10s]
    #[arg(long, value_name = "DUR", value_parser = duration)]
    pub timeout: Option<Duration>,
    /// What the work is meant to achieve
    #[arg(long, value_name = "TEXT")]
    pub objective: Option<String>,
    /// Have a classifier review the evidence: off, shadow or active
    #[arg(long, value_name = "MODE")]
    pub semantic: Option<String>,
    /// Follow it here, with no `serve`, until its first episode
    #[arg(long)]
    pub wait: bool,
}

fn duration(text: &str) -> Result<Duration, humantime::DurationError> {
    humantime::parse_duration(&text.trim().to_lowercase())
}

#[derive(Debug, clap::Args)]
pub(crate) struct WatchControls {
    pub id: String,
    /// Only if its controlRevision is still this
    #[arg(long, value_name = "N")]
    pub revision: Option<u64>,
}

#[derive(Debug, clap::Args)]
pub(crate) struct Serve {
    /// Go on in the background, with the log in the state folder
    #[arg(long)]
    pub detach: bool,
    /// Keep the web page up on this port, or on a free one for 0, and print its URL
    #[arg(long, value_name = "PORT", conflicts_with_all = ["detach", "json"])]
    pub web: Option<u16>,
    #[arg(long, hide = true)]
    pub detached: bool,
    /// As a client starts it: one that is already running will do
    #[arg(long, hide = true)]
    pub on_demand: bool,
}
