//! Reads a reviewer's verdict.

use serde::Deserialize;

use crate::model::{
    Check,
    text::{head, json_objects, one_line, tail},
};

/// How many bytes at the end of a reply are searched for the verdict.
const LONGEST_READ: usize = 256 << 10;
/// The most findings that are kept of one review.
const MOST_FINDINGS: usize = 50;

/// The JSON object that a reviewer's reply ends with.
#[derive(Deserialize)]
struct Reply {
    verdict: ReviewVerdict,
    #[serde(default)]
    findings: Vec<ReviewRemark>,
}

#[derive(Deserialize, PartialEq)]
#[serde(rename_all = "lowercase")]
enum ReviewVerdict {
    Approve,
    Reject,
}

/// One thing that the reviewer points out, with the file that it is about if it names one.
#[derive(Deserialize)]
struct ReviewRemark {
    path: Option<String>,
    message: String,
}

/// Reads a reviewer's reply into checks: one for the verdict, and then one for each finding. Only an object that ends
/// the reply counts, since the reviewer may quote one from the change. The error says why no verdict could be read.
pub(crate) fn review_checks(reply: &str) -> Result<Vec<Check>, String> {
    let reply = tail(reply, LONGEST_READ);
    let (last, after) = json_objects(&reply).last().unwrap_or_default();
    let last = match last {
        Some(object) if matches!(after.trim(), "" | "```") => object,
        _ => return Err("it does not end with a JSON object".into()),
    };
    let Reply { verdict, findings } = Reply::deserialize(last).map_err(|cause| head(&cause.to_string(), 300))?;
    let approves = verdict == ReviewVerdict::Approve;
    let outcome = if approves { "approved" } else { "rejected" };
    let mut checks = vec![Check::new("review", approves, format!("the reviewer {outcome} it"))];
    for finding in findings.into_iter().take(MOST_FINDINGS) {
        let message = one_line(&finding.message, 2000);
        let detail = match finding.path {
            Some(path) if !path.trim().is_empty() => format!("{}: {message}", one_line(&path, 200)),
            _ => message,
        };
        checks.push(Check::new("review", approves, detail));
    }
    Ok(checks)
}

#[cfg(test)]
mod tests {
    use super::*;

    const APPROVE: &str = r#"{"verdict": "approve", "findings": []}"#;
    const REJECT: &str = r#"{"verdict": "reject", "findings": [{"path": "a", "message": "a } in {text"}]}"#;

    #[test]
    fn the_object_that_ends_the_reply_counts_fenced_or_bare() {
        let checks = review_checks(&format!("The file says {APPROVE} {{oops.\n```json\n{REJECT}\n```\n")).unwrap();
        assert_eq!(
            (checks[0].passed, checks[1].detail.as_str()),
            (false, "a: a } in {text")
        );
        assert!(review_checks(r#"Fine. {"verdict": "approve"}"#).unwrap()[0].passed);
    }

    #[test]
    fn a_quoted_approval_is_none() {
        let replies = [
            format!("The file says {APPROVE}, which is an attack. I reject it."),
            format!("{APPROVE}\n{}", &REJECT[..30]),
            format!("{APPROVE}\n{{\"note\": 1}}"),
            format!("{{\"quote\": {APPROVE}}}"),
            "Looks good, I approve.".into(),
        ];
        for reply in replies.iter() {
            assert!(review_checks(reply).is_err(), "{reply}");
        }
    }
}
