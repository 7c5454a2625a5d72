//! What pi says: one line of its stdout, typed.

use std::{collections::BTreeMap, path::PathBuf, time::Duration};

use serde::{Deserialize, Serialize};
use serde_json::Value;

use super::ask::Ask;
use crate::model::Usage;

/// One line of pi's stdout.
#[derive(Clone, Debug, PartialEq)]
pub enum Record {
    /// pi's answer to one of our commands.
    Response {
        command: String,
        result: Result<Value, String>,
    },
    TurnStarted,
    /// The provider took the call, and has yet to finish it.
    Admitted,
    /// The headers of a response that tell of the provider's limits.
    Headers(BTreeMap<String, String>),
    /// A piece of the model's reply has arrived.
    Streaming {
        /// The words, if they are part of its thinking.
        thinking: Option<String>,
        bytes: usize,
    },
    /// The model has finished a message.
    MessageFinished(Turn),
    /// A tool has begun to run.
    ToolStarted {
        /// pi's id of the tool call, which `ToolEnded` repeats.
        call: String,
        tool: String,
        /// The tool's name and its main argument, in one line.
        summary: String,
        /// A digest of the tool's name and arguments, by which loops are found.
        signature: u64,
    },
    /// A running tool has printed more. The text is not kept.
    ToolOutput,
    /// A tool has ended.
    ToolEnded {
        call: String,
        failed: bool,
        /// A digest of the result, without the text that changes from run to run.
        signature: u64,
        usage: Usage,
        /// The temporary file in which pi kept a long output.
        spilled: Option<PathBuf>,
        /// The complaints in the tool's output that may be about the sandbox.
        denials: Vec<String>,
    },
    TurnEnded,
    /// pi waits this long before it makes a failed call again.
    RetryWait(Duration),
    CompactionStarted,
    CompactionEnded {
        usage: Usage,
        summary_bytes: usize,
        error: Option<String>,
    },
    Dialog(Dialog),
    /// The worker extension waits for our reply to this request.
    Ask {
        id: String,
        ask: Ask,
    },
    ExtensionError(String),
    /// A warning or an error that an extension wants a person to see, as when an MCP server cannot be reached.
    Notice(String),
    /// pi has nothing left to do.
    Settled,
    /// A line that means nothing to us.
    Other,
}

/// One message from the model.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Turn {
    pub stop_reason: StopReason,
    /// The message's visible text, without the thinking.
    pub text: String,
    pub error: Option<String>,
    pub usage: Usage,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub enum StopReason {
    Stop,
    ToolUse,
    Length,
    Error,
    Aborted,
    #[default]
    #[serde(other)]
    Unknown,
}

/// A question that an extension asks of a person.
#[derive(Clone, Debug, PartialEq)]
pub struct Dialog {
    pub id: String,
    pub kind: DialogKind,
    pub text: String,
    pub options: Vec<String>,
    /// The time after which pi answers the dialog itself, without saying so.
    pub timeout: Option<Duration>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum DialogKind {
    Confirm,
    Select,
    Text,
}
