//! pi: one RPC session with it, what it says, and how to tell that it is usable.

mod ask;
mod command;
mod failure;
mod gauges;
mod install;
mod instance;
mod invocation;
mod login;
mod message;
mod parsing;
mod preflight;
mod recent;
mod record;
mod resources;
mod session;
mod transcript;
mod transcript_page;

pub use ask::{Ask, RequestSize};
pub use command::{Command, DialogAnswer, Reply};
pub use failure::{Failure, FailureClass, FailureFacts};
pub use gauges::gauges;
pub use install::{OLDEST_NODE, OLDEST_PI, PI_VERSION, install_pi, pi_is_usable};
pub use instance::PiProcess;
pub use invocation::{Invocation, LeanStart, script_of_pi_itself};
pub use message::without_lone_surrogates;
pub use preflight::{preflight, sweep_after_preflight};
pub use recent::RecentPreflight;
pub use record::{Dialog, DialogKind, Record, StopReason, Turn};
pub use resources::{lean_start_preload, pi_config_folder, system_prompt_file, unpack_extension, worker_extension};
pub use session::{Exit, Logs, Output, Session};
pub use transcript::{TranscriptEntry, copy_session_to_folder, holds_a_prompt, holds_a_tool_call, read_transcript};
pub use transcript_page::TranscriptPage;
