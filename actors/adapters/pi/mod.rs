//! pi: one RPC session with it, what it says, and how to tell that it is usable.

mod command;
mod failure;
mod gauges;
mod install;
mod instance;
mod login;
mod preflight;
mod recent;
mod record;
mod session;
mod transcript;
mod transcript_page;

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::Read,
    path::{Path, PathBuf},
};

pub use install::{PI_VERSION, install_pi, pi_is_usable};
pub use transcript::TranscriptEntry;
pub use transcript_page::TranscriptPage;

pub use command::{Command, DialogAnswer, Reply};
pub use failure::{Failure, FailureClass};
pub use gauges::gauges;
pub use install::OLDEST_PI;
pub use instance::Instance;
pub use preflight::{OLDEST_NODE, preflight, sweep_after_preflight};
pub use recent::RecentPreflight;
pub use record::{Ask, Dialog, DialogKind, Record, RequestSize, StopReason, Turn, well_formed};
pub use session::{Exit, Logs, Output, Session};
pub use transcript::{carry_session, holds_a_prompt, holds_a_tool_call, read_transcript};

use super::{files, process::Environment};
use crate::model::{Result, Thinking, text::digest};

const WORKER_EXTENSION: &str = include_str!("../../../extension/worker.ts");
/// The modules that the worker extension imports, by name.
const WORKER_MODULES: [(&str, &str); 3] = [
    ("spill", include_str!("../../../extension/spill.ts")),
    ("cache", include_str!("../../../extension/cache.ts")),
    ("paths", include_str!("../../../extension/paths.ts")),
];
/// pi's provider for llama.cpp is an extension, which `--no-extensions` turns off. It adds no tool, so every pi gets it.
const LLAMA_EXTENSION: &str = "builtin:llama.cpp";

/// Where pi keeps its settings and its login, given a way to read its variables. It may be relative.
pub fn own_folder(variable: impl FnOnce(&OsStr) -> Option<OsString>, home: &Path) -> PathBuf {
    let named = variable(OsStr::new("PI_CODING_AGENT_DIR")).filter(|folder| !folder.is_empty());
    let folder = named.map_or_else(|| PathBuf::from("~/.pi/agent"), PathBuf::from);
    folder
        .strip_prefix("~")
        .map_or_else(|_| folder.clone(), |rest| home.join(rest))
}

/// Puts the worker extension where pi can load it. The path depends on the content, so that two versions of
/// pi-actors can share a state folder.
pub fn worker_extension(state_dir: &Path) -> Result<PathBuf> {
    let mut worker = WORKER_EXTENSION.to_owned();
    for (name, source) in WORKER_MODULES {
        let module = unpack_extension(state_dir, name, source)?;
        let file_name = module.file_name().unwrap_or_default().to_string_lossy();
        worker = worker.replace(&format!("./{name}.ts"), &format!("./{file_name}"));
    }
    unpack_extension(state_dir, "worker", &worker)
}

pub fn unpack_extension(state_dir: &Path, name: &str, source: &str) -> Result<PathBuf> {
    let path = state_dir.join(format!("extension/{name}-{:016x}.ts", digest(source)));
    files::keep(&path, source)?;
    Ok(path)
}

/// pi reads this file again for each session, so it lies where no job can write, and outlives the attempt.
pub fn system_prompt_file(state_dir: &Path, text: &str) -> Result<PathBuf> {
    let path = state_dir.join(format!("extension/system-{:016x}.md", digest(text)));
    files::keep(&path, text).map(|()| path)
}

/// How to start pi.
#[derive(Clone, Debug, Default)]
pub struct Invocation {
    pub command: Vec<String>,
    pub extensions: Vec<OsString>,
    pub trust_project: bool,
    pub model: Option<String>,
    pub thinking: Option<Thinking>,
    /// `None` leaves pi's own choice.
    pub tools: Option<Vec<String>>,
    pub session: Option<PathBuf>,
    /// A file to add to pi's system prompt.
    pub system_prompt: Option<PathBuf>,
    /// No skills or context files, no tools but those named, and that file as the whole system prompt.
    pub is_bare: bool,
}

impl Invocation {
    /// Whether the command is npm's pi itself. A script around it may do something of its own for each job.
    pub fn is_pi_itself(&self, environment: &Environment) -> bool {
        const FIRST_LINE: &[u8; 20] = b"#!/usr/bin/env node\n";
        let found = || {
            which::which_in_global("pi", environment.get(OsStr::new("PATH")))
                .ok()?
                .next()?
                .canonicalize()
                .ok()
        };
        let mut start = [0; FIRST_LINE.len()];
        let is_of_the_package = |path: &PathBuf| path.iter().any(|part| part == "pi-coding-agent");
        let file = (self.command == ["pi"]).then(found).flatten().filter(is_of_the_package);
        file.is_some_and(|file| {
            File::open(file)
                .and_then(|mut file| file.read_exact(&mut start))
                .is_ok()
        }) && start == *FIRST_LINE
    }

    pub fn words(&self) -> Vec<OsString> {
        let trust = if self.trust_project {
            "--approve"
        } else {
            "--no-approve"
        };
        let mut words: Vec<OsString> = self.command.iter().map(OsString::from).collect();
        words.extend(["--mode", "rpc", "--no-extensions", "--no-themes", trust].map(OsString::from));
        words.extend(self.session.is_none().then(|| "--no-session".into()));
        let bare = ["--no-skills", "--no-context-files", "--no-prompt-templates"];
        let bare = bare.into_iter().chain(self.tools.is_none().then_some("--no-tools"));
        words.extend(bare.filter(|_| self.is_bare).map(OsString::from));
        let mut option = |name: &str, value: Option<OsString>| {
            words.extend(value.into_iter().flat_map(|value| [name.into(), value]))
        };
        option("--model", self.model.as_ref().map(Into::into));
        option("--thinking", self.thinking.map(|level| level.to_string().into()));
        option("--tools", self.tools.as_ref().map(|tools| tools.join(",").into()));
        option("--session", self.session.as_ref().map(Into::into));
        option(
            if self.is_bare {
                "--system-prompt"
            } else {
                "--append-system-prompt"
            },
            self.system_prompt.as_ref().map(Into::into),
        );
        if !self.extensions.iter().any(|extension| extension == LLAMA_EXTENSION) {
            option("--extension", Some(LLAMA_EXTENSION.into()));
        }
        for extension in &self.extensions {
            option("--extension", Some(extension.clone()));
        }
        words
    }
}
