//! Notes when each model call and each tool call of an attempt began and ended.

use std::collections::HashMap;

use jiff::Timestamp;

use crate::{
    adapters::pi::{Record, StopReason},
    model::{Step, StepKind},
};

/// The most steps that are kept, since they travel with the attempt's outcome, from other hosts too.
const MOST_STEPS: usize = 2000;

/// The model calls and tool calls of an attempt that have ended, and the starts of those that have not.
#[derive(Debug, Default)]
pub(super) struct Steps {
    pub done: Vec<Step>,
    call_began: Option<Timestamp>,
    tools: HashMap<String, (String, Timestamp)>,
}

impl Steps {
    /// Moves the start of the open model call to `at`, since a wait for a permit is no part of the call.
    pub(super) fn let_go(&mut self, at: Timestamp) {
        self.call_began = self.call_began.and(Some(at));
    }

    pub(super) fn see(&mut self, record: &Record, at: Timestamp) {
        let (kind, from, failed) = match record {
            _ if self.done.len() >= MOST_STEPS => return,
            Record::TurnStarted | Record::CompactionStarted => return self.call_began = Some(at),
            Record::ToolStarted { call, tool, .. } => return drop(self.tools.insert(call.clone(), (name(tool), at))),
            Record::Said(turn) => {
                let failed = matches!(turn.stop_reason, StopReason::Error | StopReason::Aborted);
                (
                    StepKind::Model(turn.usage),
                    self.call_began.take().unwrap_or(at),
                    failed,
                )
            }
            Record::CompactionEnded { usage, error, .. } => (
                StepKind::Model(*usage),
                self.call_began.take().unwrap_or(at),
                error.is_some(),
            ),
            Record::ToolEnded { call, failed, .. } => {
                let Some((tool, from)) = self.tools.remove(call) else {
                    return;
                };
                (StepKind::Tool(tool), from, *failed)
            }
            _ => return,
        };
        self.done.push(Step {
            kind,
            from,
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
