//! Answers what the extension asks.

use std::io::Read;

use serde::Deserialize;
use serde_json::{Map, Value, json};

use super::{
    brief,
    browse::browse,
    extension::Extension,
    follow, handover, inline,
    preferences::Preferences,
    texts::{self, Texts},
};
use crate::{
    adapters::serve::PROTOCOL,
    api::client::Client,
    model::{BatchId, Control, Error, ErrorCode, Result},
    settings::Settings,
};

/// What the extension can ask.
#[derive(Deserialize)]
#[serde(tag = "type", rename_all = "snake_case")]
enum Request {
    /// The tools to register, and the texts to show.
    Manifest,
    /// What to say to `serve`, and where it is if it runs.
    Serving,
    /// The command that does what a tool was asked. `model` is that of the user's own pi.
    Command {
        tool: String,
        arguments: Map<String, Value>,
        model: Option<String>,
    },
    /// Progress and questions, a line each, and then the result.
    Follow { batch: BatchId },
    /// Cancels every job of the batch.
    Cancel { batch: BatchId },
    /// How a batch stands, in a few lines.
    Overview { batch: Option<String> },
    /// The batch that a control without one is for.
    Subject { batch: Option<String> },
    /// The page of `/jobs-ui` that the words name.
    Browse { words: Vec<String> },
    /// The page of `/jobs-settings` that the words name, after any change that they ask for.
    Preferences { words: Vec<String> },
}

impl Extension {
    /// Answers one request of the extension. The requests are private to it, and change with it.
    #[doc(hidden)]
    pub fn answer(settings: Settings, request: impl Read, mut say: impl FnMut(Value) -> bool) -> Result<(), Error> {
        let request = serde_json::from_reader(std::io::BufReader::new(request))
            .map_err(|cause| ErrorCode::Usage.because(format!("the extension's request is unreadable: {cause}")))?;
        settings.refuse_inside_a_worker()?;
        let texts = Texts::of(&settings)?;
        let client = Client::new(settings.clone());
        let answer = match request {
            Request::Manifest => {
                json!({"tools": texts::tools(&settings, &texts, &Preferences::read(&settings)?)?, "texts": texts})
            }
            Request::Serving => json!({
                "hello": {"protocol": PROTOCOL, "notify": settings.config.notify.command, "shell": settings.config.shell},
                "found": client.serving().wait()?,
            }),
            Request::Command { tool, arguments, model } => {
                if tool != "queue_control" {
                    settings.refuse_untrusted()?;
                }
                let mut invocation = match tool.as_str() {
                    "queue_start" => handover::start(arguments, &settings)?,
                    "goal_start" => super::goal::start(arguments, &settings)?,
                    "queue_control" => handover::control(arguments, &client)?,
                    _ => inline::run(&tool, arguments, &settings.config, &texts)?,
                };
                // The model is passed as a setting, so that a plan or a job that names its own model keeps it.
                if let Some(model) = model
                    && settings.config.worker.model.is_none()
                {
                    invocation.environment.insert("PI_ACTORS__WORKER__MODEL", model);
                }
                json!(invocation)
            }
            Request::Follow { batch } => follow::follow(&client, &batch, &texts, &mut say)?,
            Request::Cancel { batch } => json!(client.control(&batch, Control::CancelAll)?),
            Request::Overview { batch } => json!(brief::overview(&client.status(&subject(&client, batch)?).wait()?)),
            Request::Subject { batch } => json!(subject(&client, batch)?),
            Request::Browse { words } => json!(browse(&client, &words, &texts)?),
            Request::Preferences { words } => json!(Preferences::read(&settings)?.page(&words, &settings)?),
        };
        say(json!({"answer": answer}));
        Ok(())
    }
}

/// The named batch, or else the newest. Unfinished batches are preferred to ended ones, and then queues to plain
/// batches.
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
