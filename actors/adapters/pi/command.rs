//! What we say to pi.

use std::collections::BTreeMap;

use serde::Serialize;
use serde_json::{Value, json};

/// The command of `extension/worker.ts` that gives pi another folder and other variables.
pub(super) const NEXT_JOB: &str = "pi-actors-next-job";

/// One line that we send to pi.
#[derive(Clone, Debug, PartialEq)]
pub enum Command {
    Prompt(String),
    /// Adds a message from the user to a run that is under way.
    Steer(String),
    /// Runs a command that one of our extensions registered.
    Extension(&'static str),
    GetState,
    GetModels,
    GetCommands,
    /// Gives pi's process another folder, and changes these variables.
    NextJob {
        cwd: String,
        variables: BTreeMap<String, Option<String>>,
    },
    /// Has pi go on in the session file at this path.
    SwitchSession(String),
    /// Answers the dialog with this id.
    Answer(String, DialogAnswer),
    /// Replies to the worker extension's request with this id.
    Reply(String, Reply),
}

#[derive(Clone, Debug, PartialEq)]
pub enum DialogAnswer {
    Value(String),
    Confirmed(bool),
    Cancelled,
}

/// The supervisor's side of a request from `extension/worker.ts`.
#[derive(Clone, Debug, PartialEq, Serialize)]
#[serde(tag = "verdict", content = "text", rename_all = "snake_case")]
pub enum Reply {
    /// Lets the extension go on. The text is what its request asked for, such as masked output, or else empty.
    Go(String),
    /// Denies the request. The text is the reason, for the model.
    Refuse(String),
    /// Has pi make the failed call again, or take one more turn with this text.
    Again(String),
    /// Ends the run here. After a report, the text is the tool's result for the model.
    End(String),
}

impl Reply {
    pub const GO: Self = Self::Go(String::new());
}

impl Command {
    pub(super) fn line(&self) -> Vec<u8> {
        let response =
            |id: &str, key: &str, value: Value| json!({"type": "extension_ui_response", "id": id, key: value});
        let record = match self {
            Self::Prompt(text) => json!({"type": "prompt", "message": as_text(text)}),
            Self::Steer(text) => json!({"type": "steer", "message": as_text(text)}),
            Self::Extension(name) => json!({"type": "prompt", "message": format!("/{name}")}),
            Self::GetState => json!({"type": "get_state"}),
            Self::GetModels => json!({"type": "get_available_models"}),
            Self::GetCommands => json!({"type": "get_commands"}),
            Self::NextJob { cwd, variables } => {
                json!({"type": "prompt", "message": format!("/{NEXT_JOB} {}", json!({"cwd": cwd, "variables": variables}))})
            }
            Self::SwitchSession(file) => json!({"type": "switch_session", "sessionPath": file}),
            Self::Answer(id, DialogAnswer::Value(value)) => response(id, "value", json!(value)),
            Self::Answer(id, DialogAnswer::Confirmed(yes)) => response(id, "confirmed", json!(yes)),
            Self::Answer(id, DialogAnswer::Cancelled) => response(id, "cancelled", json!(true)),
            Self::Reply(id, reply) => response(id, "value", json!(json!(reply).to_string())),
        };
        format!("{record}\n").into_bytes()
    }
}

/// Makes sure that pi takes a message as text. One that starts with a slash would count as a command.
fn as_text(message: &str) -> String {
    if message.starts_with('/') {
        format!(" {message}")
    } else {
        message.to_owned()
    }
}
