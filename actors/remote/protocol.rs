//! Keeps a supervisor and a host apart unless they understand each other.
//!
//! The protocol's number is a part of each task queue's name, so a host with another is never offered any work.

use serde::Deserialize;

use crate::model::TemporalConfig;

/// The protocol's number. Raise it with any change to what passes between a supervisor and a host, or to what that
/// means.
pub(super) const PROTOCOL: u32 = 3;

/// The kinds of work that a host takes. Each has a task queue and slots of its own, so that a queue's checks never
/// wait behind attempts.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum WorkKind {
    Attempt,
    Checks,
}

impl WorkKind {
    /// The name of the task queue in Temporal.
    pub(super) fn task_queue(self, config: &TemporalConfig) -> String {
        let kind = match self {
            Self::Attempt => "attempts",
            Self::Checks => "checks",
        };
        format!("{}-{kind}-v{PROTOCOL}", config.task_queue)
    }
}

/// The part of a workflow's input that can be read whatever its protocol.
#[derive(Deserialize)]
pub(super) struct ProtocolOfInput {
    #[serde(default)]
    protocol: u32,
}

impl ProtocolOfInput {
    /// Why a supervisor that finds the attempt under way cannot follow it, if it cannot.
    pub(super) fn mismatch(&self) -> Option<String> {
        (self.protocol != PROTOCOL).then(|| "it was sent to a host by another version of pi-actors".to_owned())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;

    #[test]
    fn an_attempt_of_another_protocol_is_recognised_whatever_else_its_input_holds() {
        let mismatch = |input| serde_json::from_value::<ProtocolOfInput>(input).unwrap().mismatch();
        assert_eq!(mismatch(json!({"protocol": PROTOCOL, "parcel": "abc"})), None);
        for input in [json!({"protocol": 4000, "refs": [1]}), json!({"version": "0.1.0"})] {
            assert!(mismatch(input).is_some());
        }
    }
}
