//! The command line that starts pi.

use std::{
    ffi::{OsStr, OsString},
    fs::File,
    io::Read,
    path::PathBuf,
};

use url::Url;

use crate::{model::Thinking, process::Environment};

/// pi's provider for llama.cpp, which is an extension that `--no-extensions` turns off. It adds no tool, so every pi
/// gets it.
const LLAMA_EXTENSION: &str = "builtin:llama.cpp";

/// The options that pi is started with.
#[derive(Clone, Debug, Default)]
pub struct Invocation {
    /// The program that runs pi and its first arguments, from `worker.command`.
    pub command: Vec<String>,
    /// How to start the same pi with less memory, if that can be done. It then replaces `command`.
    pub lean_start: Option<LeanStart>,
    pub extensions: Vec<OsString>,
    /// Whether pi may load the project's own settings and extensions.
    pub trust_project: bool,
    pub model: Option<String>,
    pub thinking: Option<Thinking>,
    /// The tools that the model gets. `None` leaves the choice to pi.
    pub tools: Option<Vec<String>>,
    pub session: Option<PathBuf>,
    /// A file to add to pi's system prompt.
    pub system_prompt: Option<PathBuf>,
    /// Whether pi runs bare: with no skills or context files, no tools but those named, and `system_prompt` as its
    /// whole system prompt.
    pub is_bare: bool,
}

/// A way to start pi with less memory, in which Node runs a file of ours before pi's script.
#[derive(Clone, Debug)]
pub struct LeanStart {
    /// pi's own script.
    pub script: PathBuf,
    /// Our copy of `extension/lean-start.mjs`.
    pub preload: PathBuf,
    /// Whether pi starts with our value of [`ALLOCATOR_VARIABLE`]. It does unless the job has a value of its own.
    pub tunes_the_allocator: bool,
}

/// With a low value of this variable, glibc gives the large blocks that pi frees after its start back to the system.
const ALLOCATOR_VARIABLE: &str = "MALLOC_MMAP_THRESHOLD_";

impl LeanStart {
    /// `environment` is that of the jobs.
    pub fn new(script: PathBuf, preload: PathBuf, environment: &Environment) -> Self {
        Self {
            script,
            preload,
            tunes_the_allocator: !environment.contains_key(OsStr::new(ALLOCATOR_VARIABLE)),
        }
    }

    /// The start of pi's command line.
    fn words(&self) -> Vec<OsString> {
        let mut words: Vec<OsString> = vec!["/usr/bin/env".into()];
        if self.tunes_the_allocator {
            words.push(format!("{ALLOCATOR_VARIABLE}=65536").into());
            // The preload removes the variable that this one names, so that pi's children do not get it.
            words.push(format!("PI_JOB_VARIABLE_TO_REMOVE={ALLOCATOR_VARIABLE}").into());
        }
        let preload = &self.preload;
        words.extend([
            "node".into(),
            // `--require` would read the project's `package.json`, and fail if a job has broken that.
            "--import".into(),
            Url::from_file_path(preload).map_or_else(|()| preload.into(), |url| url.as_str().into()),
            self.script.clone().into(),
        ]);
        words
    }
}

/// The script that `command` runs, if that is npm's pi itself. A script around pi may do something of its own for each
/// job, so it gives `None`. Blocks.
pub fn script_of_pi_itself(command: &[String], environment: &Environment) -> Option<PathBuf> {
    const FIRST_LINE: &[u8; 20] = b"#!/usr/bin/env node\n";
    if command != ["pi"] {
        return None;
    }
    let link = which::which_in_global("pi", environment.get(OsStr::new("PATH")))
        .ok()?
        .next()?;
    let script = link.canonicalize().ok()?;
    let mut first_line = [0; FIRST_LINE.len()];
    File::open(&script).ok()?.read_exact(&mut first_line).ok()?;
    let is_pi = first_line == *FIRST_LINE && script.iter().any(|part| part == "pi-coding-agent");
    is_pi.then_some(link)
}

impl Invocation {
    /// pi's whole command line.
    pub fn words(&self) -> Vec<OsString> {
        let trust = if self.trust_project {
            "--approve"
        } else {
            "--no-approve"
        };
        let mut words: Vec<OsString> = match &self.lean_start {
            Some(lean_start) => lean_start.words(),
            None => self.command.iter().map(OsString::from).collect(),
        };
        words.extend(["--mode", "rpc", "--no-extensions", "--no-themes", trust].map(OsString::from));
        if self.session.is_none() {
            words.push("--no-session".into());
        }
        if self.is_bare {
            words.extend(["--no-skills", "--no-context-files", "--no-prompt-templates"].map(OsString::from));
            if self.tools.is_none() {
                words.push("--no-tools".into());
            }
        }
        let mut option = |name: &str, value: Option<OsString>| {
            if let Some(value) = value {
                words.extend([name.into(), value]);
            }
        };
        option("--model", self.model.as_ref().map(Into::into));
        option("--thinking", self.thinking.map(|level| level.to_string().into()));
        option("--tools", self.tools.as_ref().map(|tools| tools.join(",").into()));
        option("--session", self.session.as_ref().map(Into::into));
        let prompt_option = if self.is_bare {
            "--system-prompt"
        } else {
            "--append-system-prompt"
        };
        option(prompt_option, self.system_prompt.as_ref().map(Into::into));
        if !self.extensions.iter().any(|extension| extension == LLAMA_EXTENSION) {
            option("--extension", Some(LLAMA_EXTENSION.into()));
        }
        for extension in &self.extensions {
            option("--extension", Some(extension.clone()));
        }
        words
    }
}
