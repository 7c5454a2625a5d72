//! Finds the proposals in a model's reply.

use serde_json::Value;

use crate::model::{
    JobId, Proposal,
    text::{head, json_objects, tail},
};

const MOST_PROPOSALS: usize = 100;

/// A proposal, or one that could not be read: the job that it seems to name, and what is wrong with it.
pub(crate) type Entry = Result<Proposal, (Option<JobId>, String)>;

/// Reads the proposals in a reply. Only the last JSON object with `proposals` counts, so one that the model quotes on
/// the way does not.
pub(super) fn proposals(reply: &str) -> Result<Vec<Entry>, String> {
    let reply = tail(reply, 256 << 10);
    let last = json_objects(&reply)
        .filter_map(|(value, after)| Some((value?.get_mut("proposals")?.take(), after)))
        .last();
    match last {
        Some((Value::Array(entries), after)) if !after.contains("\"proposals\"") => {
            Ok(entries.into_iter().take(MOST_PROPOSALS).map(entry).collect())
        }
        _ => Err("the reply does not end with a JSON object that has a list of `proposals`".into()),
    }
}

/// Reads one element of the list of `proposals`.
fn entry(proposal: Value) -> Entry {
    let job = proposal["jobId"]
        .as_str()
        .filter(|id| JobId::is_valid(id))
        .map(JobId::from);
    serde_json::from_value(proposal)
        .map_err(|cause| (job, format!("it is not a proposal: {}", head(&cause.to_string(), 300))))
}

#[cfg(test)]
mod tests {
    use super::*;

    const WAIT: &str = r#"{"proposals": [{"action": "wait", "jobId": "a", "diagnosis": "a } in {text"}]}"#;
    const RESTART: &str = r#"{"proposals": [{"action": "restart", "diagnosis": "quoted"}]}"#;

    #[test]
    fn the_last_object_counts_fenced_or_bare() {
        let wanted = vec![Ok(Proposal::Wait {
            job_id: Some("a".into()),
            diagnosis: "a } in {text".into(),
        })];
        assert_eq!(
            proposals(&format!("The worker wrote {RESTART} {{oops.\n```json\n{WAIT}\n```")),
            Ok(wanted)
        );
    }

    #[test]
    fn a_broken_last_object_does_not_let_a_quoted_one_through() {
        assert!(proposals(&format!("{RESTART}\n{}", &WAIT[..30])).is_err());
        assert!(proposals("I would retry.").is_err());
    }

    #[test]
    fn a_key_that_no_action_has_spoils_that_proposal_alone() {
        let entries = proposals(r#"{"proposals": [{"action": "retry", "jobId": "a", "diagnosis": "", "model": "big"}, {"action": "restart", "diagnosis": ""}]}"#).unwrap();
        assert!(matches!(&entries[..], [Err((Some(_), why)), Ok(Proposal::Restart { .. })] if why.contains("model")));
    }
}
