//! Decides whether a supervisor and a host can understand each other.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::{Map, Value};

use super::messages::WorkflowInput;
use crate::model::{ErrorCode, Result};

/// The protocol's number. Raise it with any change to what passes between a supervisor and a host, or to what that
/// means.
const PROTOCOL: u32 = 2;
const PREFIX: &str = "protocol ";

/// A workflow's input, as far as every protocol can read it. Any host may run the workflow or be offered the attempt,
/// and must get far enough to refuse it by name, so these fields never change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(super) struct Envelope {
    /// The protocol's number in words, because a host that knows of no protocols quotes this field when it refuses.
    #[serde(default)]
    version: String,
    pub host_timeout: Duration,
    #[serde(flatten)]
    rest: Map<String, Value>,
}

impl Envelope {
    pub(super) fn seal(input: &WorkflowInput) -> Self {
        let mut fields = serde_json::json!(input);
        fields["version"] = format!("{PREFIX}{PROTOCOL}").into();
        serde_json::from_value(fields).expect("an input has the envelope's fields")
    }

    /// Reads the input, for a host that is offered the attempt. It is an error if the supervisor has another protocol.
    pub(super) fn open(&self) -> Result<WorkflowInput> {
        if let Some(theirs) = self.other_protocol() {
            return Err(ErrorCode::Preflight.because(format!(
                "this host has protocol {PROTOCOL}, and the supervisor has {theirs}; install the same pi-actors on both"
            )));
        }
        serde_json::from_value(serde_json::json!(self))
            .map_err(|cause| ErrorCode::Preflight.because(format!("cannot read the workflow's input: {cause}")))
    }

    /// Why a supervisor that finds the attempt under way cannot follow it, if it cannot. A host that has begun it has
    /// the envelope's protocol.
    pub(super) fn protocol_mismatch(&self) -> Option<String> {
        self.other_protocol().map(|theirs| {
            format!(
                "this supervisor has protocol {PROTOCOL}, and the attempt was sent out with {theirs}; install the same \
                 pi-actors on every host"
            )
        })
    }

    fn other_protocol(&self) -> Option<String> {
        match self
            .version
            .strip_prefix(PREFIX)
            .and_then(|number| number.parse::<u32>().ok())
        {
            Some(PROTOCOL) => None,
            Some(number) => Some(format!("protocol {number}")),
            None => Some("no protocol number".to_owned()),
        }
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::*;
    use crate::remote::messages::Refs;

    #[test]
    fn the_same_protocol_gets_the_whole_input() {
        let host_timeout = Duration::from_secs(60);
        let checkpoint = Duration::from_millis(1500);
        let input = WorkflowInput {
            refs: Refs("refs/a/".into()),
            parcel: "abc".into(),
            host_timeout,
            checkpoint,
        };
        let sent = serde_json::to_string(&Envelope::seal(&input)).unwrap();
        let envelope: Envelope = serde_json::from_str(&sent).unwrap();
        assert_eq!(json!(envelope.open().unwrap()), json!(input));
        assert_eq!(envelope.protocol_mismatch(), None);
    }

    #[test]
    fn both_sides_refuse_another_protocol_by_name_whatever_else_its_input_holds() {
        for (mut sent, theirs) in [
            (json!({"version": "protocol 4000", "refs": [1]}), "protocol 4000"),
            (json!({"version": "0.1.0"}), "no protocol number"),
            (json!({}), "no protocol number"),
        ] {
            sent["host_timeout"] = json!(Duration::from_secs(60));
            let envelope: Envelope = serde_json::from_value(sent).unwrap();
            for refusal in [
                envelope.open().unwrap_err().message,
                envelope.protocol_mismatch().unwrap(),
            ] {
                assert!(
                    refusal.contains(&format!("has protocol {PROTOCOL},")) && refusal.contains(theirs),
                    "{refusal}"
                );
            }
        }
    }
}
