//! Notes when each model call and each tool call of an attempt began and ended.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::{
    adapters::pi::{Record, StopReason},
    model::{Step, StepKind, Usage},
};

/// The most steps that are kept, since they travel with the attempt's outcome, from other hosts too.
const MOST_STEPS: usize = 2000;

/// The model calls and tool calls of an attempt that have ended, and the starts of those that have not.
#[derive(Debug, Default)]
pub(super) struct Steps {
    pub done: Vec<Step>,
    /// When the open model call began.
    call_began: Option<Timestamp>,
    /// The open tool calls, by their ids.
    tools: HashMap<String, OpenTool>,
}

#[derive(Debug)]
struct OpenTool {
    name: String,
    began: Timestamp,
}

impl Steps {
    /// Moves the start of the open model call to `at`, since a wait for a permit is no part of the call.
    pub(super) fn restart_open_call(&mut self, at: Timestamp) {
        if self.call_began.is_some() {
            self.call_began = Some(at);
        }
    }

    /// Takes one of pi's records, which may begin or end a step.
    pub(super) fn see(&mut self, record: &Record, at: Timestamp) {
        if self.done.len() >= MOST_STEPS {
            return;
        }
        match record {
            Record::TurnStarted | Record::CompactionStarted => self.call_began = Some(at),
            Record::MessageFinished(turn) => {
                let failed = matches!(turn.stop_reason, StopReason::Error | StopReason::Aborted);
                self.end_model_call(turn.usage, failed, at);
            }
            Record::CompactionEnded { usage, error, .. } => self.end_model_call(*usage, error.is_some(), at),
            Record::ToolStarted { call, tool, .. } => {
                let tool = OpenTool {
                    name: name(tool),
                    began: at,
                };
                self.tools.insert(call.clone(), tool);
            }
            Record::ToolEnded { call, failed, .. } => self.end_tool_call(call, *failed, at),
            _ => {}
        }
    }

    fn end_model_call(&mut self, usage: Usage, failed: bool, at: Timestamp) {
        let from = self.call_began.take().unwrap_or(at);
        self.done.push(Step {
            kind: StepKind::Model(usage),
            from,
            to: at,
            failed,
        });
    }

    fn end_tool_call(&mut self, call: &str, failed: bool, at: Timestamp) {
        let Some(tool) = self.tools.remove(call) else { return };
        self.done.push(Step {
            kind: StepKind::Tool(tool.name),
            from: tool.began,
            to: at,
            failed,
        });
    }
}

/// The tool's name, or `unknown` if it does not look like one. A model can put any text where a tool's name belongs.
fn name(tool: &str) -> String {
    let is_a_name = tool.len() <= 64 && tool.chars().all(|c| c.is_ascii_alphanumeric() || "_-.".contains(c));
    if is_a_name { tool.into() } else { "unknown".into() }
}
