//! The Rust side of the root extension: every rule and text behind the tools and commands that a user's pi gets.
//!
//! The TypeScript in `extension/root` asks one [`Request`] at a time, and shows or runs what it is told.

mod brief;
mod files;
mod follow;
mod handover;
mod inline;
mod pages;
mod preferences;
mod texts;

use std::{collections::BTreeMap, io::Read, path::PathBuf};

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

use self::{preferences::Preferences, texts::Texts};
use crate::{
    adapters::serve::PROTOCOL,
    client::Client,
    model::{BatchId, Control, Error, ErrorCode, Result},
    plan::Settings,
};

/// The extension that gives a user's own pi the tools and commands of pi-actors.
#[derive(Clone, Debug)]
pub struct Extension {
    program: PathBuf,
}

#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Request {
    /// The tools to register, and the texts to show.
    Manifest,
    /// What to say to `serve`, and where it is if it runs.
    Serving,
    /// The command that does what a tool was asked. `model` is the root's.
    Command {
        tool: String,
        arguments: Map<String, Value>,
        model: Option<String>,
    },
    /// Progress and questions, a line each, and then the result.
    Follow {
        batch: BatchId,
    },
    Cancel {
        batch: BatchId,
    },
    Overview {
        batch: Option<String>,
    },
    /// The batch that a control without one is for.
    Subject {
        batch: Option<String>,
    },
    Browse {
        words: Vec<String>,
    },
    Preferences {
        words: Vec<String>,
    },
}

/// A run of `pi-actors`, for the extension to make.
#[derive(Debug, Default, Serialize)]
struct Invocation {
    words: Vec<String>,
    input: String,
    environment: BTreeMap<&'static str, String>,
    /// What the user must agree to first.
    confirm: Option<String>,
}

impl Invocation {
    fn of<'a>(words: impl IntoIterator<Item = &'a str>) -> Self {
        Self { words: words.into_iter().map(str::to_owned).collect(), ..Self::default() }
    }
}

impl Extension {
    /// One that calls the `pi-actors` binary at this path.
    pub fn new(program: impl Into<PathBuf>) -> Self {
        Self { program: program.into() }
    }

    /// Answers one request of the extension. The requests are private to it, and change with it.
    #[doc(hidden)]
    pub fn answer(settings: Settings, request: impl Read, mut say: impl FnMut(Value) -> bool) -> Result<(), Error> {
        let request = serde_json::from_reader(std::io::BufReader::new(request))
            .map_err(|cause| ErrorCode::Usage.because(format!("the extension's request is unreadable: {cause}")))?;
        settings.refuse_inside_a_worker()?;
        let (texts, client) = (Texts::of(&settings)?, Client::new(settings.clone()));
        let answer = match request {
            Request::Manifest => {
                json!({"tools": texts::tools(&settings, &texts, &Preferences::read(&settings)?)?, "texts": texts})
            }
            Request::Serving => json!({
                "hello": {"protocol": PROTOCOL, "notify": settings.config.notify.command, "shell": settings.config.shell},
                "found": client.serving().wait()?,
            }),
            Request::Command { tool, arguments, model } => {
                let mut invocation = match tool.as_str() {
                    "queue_start" => handover::start(arguments, &settings)?,
                    "queue_control" => handover::control(arguments)?,
                    _ => inline::run(&tool, arguments, &texts)?,
                };
                // As a setting, so that a plan or a job that names its own model keeps it.
                let model = model.filter(|_| settings.config.worker.model.is_none());
                invocation.environment.extend(model.map(|model| ("PI_ACTORS__WORKER__MODEL", model)));
                json!(invocation)
            }
            Request::Follow { batch } => follow::follow(&client, &batch, &texts, &mut say)?,
            Request::Cancel { batch } => json!(client.control(&batch, Control::CancelAll)?),
            Request::Overview { batch } => json!(brief::overview(&client.status(&subject(&client, batch)?).wait()?)),
            Request::Subject { batch } => json!(subject(&client, batch)?),
            Request::Browse { words } => json!(pages::browse(&client, &words, &texts)?),
            Request::Preferences { words } => json!(Preferences::read(&settings)?.page(&words)?),
        };
        say(json!({"answer": answer}));
        Ok(())
    }
}

/// The named batch, or else the newest, of the unfinished ones if there are any, and of those a queue if there is one.
fn subject(client: &Client, name: Option<String>) -> Result<BatchId> {
    if let Some(name) = name {
        return client.find(&name).wait();
    }
    let batches = client.list().wait()?.into_iter();
    let first = batches.min_by_key(|batch| (batch.status.has_ended(), batch.branch.is_none()));
    first
        .map(|batch| batch.batch_id)
        .ok_or_else(|| ErrorCode::NotFound.because("there is no batch in this project yet"))
}

/// Tool arguments, with an error that names the key at fault.
fn arguments_of<T: serde::de::DeserializeOwned>(arguments: Map<String, Value>) -> Result<T> {
    crate::serve::arguments_of(Value::Object(arguments))
}
