//! The message of a landed commit. What a model says of its own checks is left out: the branch's checks say that.

use std::{path::Path, sync::LazyLock};

use regex::Regex;
use serde_json::Value;

use crate::{
    adapters::git::ChangedFile,
    model::{
        BatchId, JobRecord, JobSpec, Result,
        template::{Piece, pieces},
        text::{defuse_mentions, one_line},
    },
};

const LONGEST_SUBJECT: usize = 72;

/// The words and trailers of the commit that lands a job's work.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct CommitMessage {
    /// The subject and the body. This is `None` if the model said nothing of what it changed.
    words: Option<String>,
    trailers: String,
}

/// Collects the job's values for the variables that `queue.commitTemplate` names.
pub(crate) fn commit_values(job: &JobSpec, template: Option<&str>) -> Vec<(String, String)> {
    let mut values = Vec::new();
    for piece in template.and_then(pieces).unwrap_or_default() {
        if let Piece::Key(key) = piece
            && let Some(value) = job.vars.get(key)
        {
            let entries = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
            let texts: Vec<_> = entries.iter().filter_map(Value::as_str).collect();
            values.push((key.to_owned(), one_line(&texts.join(", "), 1000)));
        }
    }
    values
}

impl CommitMessage {
    /// Words the message from the template, or else from the job's summary. `values` come from [`commit_values`].
    pub(crate) fn new(job: &JobRecord, batch: &BatchId, template: Option<&str>, values: &[(String, String)]) -> Self {
        let id = job.id.of_job();
        // The model's words are defused, so that the commit closes no issue and mentions nobody.
        let summary_sentences: Vec<_> = sentences(job.summary.as_deref().unwrap_or_default())
            .iter()
            .map(|sentence| defuse_mentions(sentence))
            .collect();
        let fill = |piece| match piece {
            Piece::Text(text) => Some(text.to_owned()),
            Piece::Key("id") => Some(id.to_string()),
            Piece::Key(key) => values
                .iter()
                .find(|(name, _)| name == key)
                .map(|(_, value)| value.clone())
                .or(match key {
                    "name" => Some(one_line(&job.name, 200)),
                    "summary" => Some(summary_sentences.join(". ")),
                    _ => None,
                }),
        };
        let filled: Option<String> = template
            .and_then(pieces)
            .and_then(|pieces| pieces.into_iter().map(fill).collect());
        let words = filled
            .map(|text| text.trim().to_owned())
            .filter(|text| !text.is_empty())
            .or_else(|| default_words(&summary_sentences));
        Self {
            words,
            trailers: format!(
                "Job: {id}\nBatch: {batch}\nModel: {}\n",
                one_line(&job.latest().model, 200)
            ),
        }
    }

    /// Gives the whole message. If there are no words, the subject is made from the files that `changed` lists.
    pub(super) fn text(&self, changed: impl FnOnce() -> Result<Vec<ChangedFile>>) -> Result<String> {
        let words = match &self.words {
            Some(words) => words.clone(),
            None => subject_from_files(&changed()?),
        };
        Ok(format!("{words}\n\n{}", self.trailers))
    }
}

/// Splits a summary into sentences, cuts each at its first claim about checks, and drops those that say nothing.
fn sentences(summary: &str) -> Vec<String> {
    static RULES: LazyLock<[Regex; 4]> = LazyLock::new(|| {
        let rules = [
            r"[.!?](?:\s+|$)|\n",
            r"(?i)[,;:]\s+|\s+\(|\s+[-–—]+\s+|\s+(?:and|so|which|with|while|but|to make)\s+",
            r"(?ix)\b(?:pass(?:es|ed|ing)|green|verified|confirmed|succeed(?:s|ed)?|cleanly|no\ (?:errors|failures|regressions))\b
              | \b(?:tests?|checks?|suite|specs?|builds?|lint\w*|ci|pytest|clippy|mypy|all|they|both)\b.*\b(?:pass|ok|clean|fine|work)\b
              | \bran\b.*test | \[(?:skip|no|ci)\ \w+\] | [✓✔✅]",
            r"(?i)^(?:(?:that|it|this|all|everything|the|job|task|work|is|was|has|been|now)\s+)*(?:done|completed?|finished|ok|success)?$",
        ];
        rules.map(|rule| Regex::new(rule).expect("a valid regex"))
    });
    let [end, joint, claim, empty] = &*RULES;
    let before_any_claim = |sentence: &str| {
        let joints = joint.find_iter(sentence).map(|found| (found.start(), found.end()));
        let mut from = 0;
        let mut kept = 0;
        for (to, next) in joints.chain([(sentence.len(), sentence.len())]) {
            if claim.is_match(&sentence[from..to]) {
                break;
            }
            from = next;
            kept = to;
        }
        // A claim in brackets takes the whole of them with it.
        let open = sentence[..kept]
            .rfind(" (")
            .filter(|at| kept < sentence.len() && !sentence[*at..kept].contains(')'));
        let plain = one_line(&sentence[..open.unwrap_or(kept)], 1000).replace("**", "");
        plain.trim_start_matches(['#', '-', '*', ' ']).to_owned()
    };
    end.split(summary)
        .map(before_any_claim)
        .filter(|sentence| !empty.is_match(sentence))
        .collect()
}

/// Makes a subject and a body of the sentences, for when no template applies.
fn default_words(summary_sentences: &[String]) -> Option<String> {
    let first = summary_sentences.first()?;
    let room = &first[..first.floor_char_boundary(LONGEST_SUBJECT)];
    let joint = [", ", "; ", ": ", " (", " and ", " by ", " so ", " to ", " with "]
        .iter()
        .filter_map(|joint| room.rfind(joint))
        .max();
    let end = if room.len() == first.len() {
        room.len()
    } else {
        joint.filter(|at| *at > 15).or(room.rfind(' ')).unwrap_or(room.len())
    };
    let mut words = first[..end].to_owned();

    // A first sentence that was cut for the subject stands whole in the body.
    let body = if end == first.len() {
        &summary_sentences[1..]
    } else {
        summary_sentences
    };
    if !body.is_empty() {
        words.push_str("\n\n");
        words.push_str(&textwrap::fill(&(body.join(". ") + "."), LONGEST_SUBJECT));
    }
    Some(words)
}

/// Makes a subject that names the changed files.
fn subject_from_files(files: &[ChangedFile]) -> String {
    let all = |test: fn(&ChangedFile) -> bool| !files.is_empty() && files.iter().all(test);
    let verb = if all(|file| file.before.is_none()) {
        "Add"
    } else if all(|file| file.after.is_none()) {
        "Remove"
    } else {
        "Update"
    };
    let name = |path: &Path| one_line(&path.to_string_lossy(), 60);
    match files {
        [] => "Record work that the branch has already".into(),
        [file] => format!("{verb} {}", name(&file.path)),
        [file, other] => format!("{verb} {} and {}", name(&file.path), name(&other.path)),
        [file, others @ ..] => format!("{verb} {} and {} other files", name(&file.path), others.len()),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_subject_claims_nothing_about_checks() {
        let cases = [
            (
                "Migrated a.py to pathlib; all tests pass.",
                Some("Migrated a.py to pathlib"),
            ),
            ("Add a parser, and the suite is green", Some("Add a parser")),
            (
                "All 12 tests pass. Simplified the loop (pytest: 12 passed).",
                Some("Simplified the loop"),
            ),
            ("Done. Ran the tests.", None),
            ("That is done.", None),
            ("Pass the timeout to the client", Some("Pass the timeout to the client")),
            (
                "**Fixed** the cache. It was keyed by name. [skip ci]",
                Some("Fixed the cache\n\nIt was keyed by name."),
            ),
        ];
        for (summary, message) in cases {
            assert_eq!(default_words(&sentences(summary)).as_deref(), message, "{summary}");
        }
    }

    #[test]
    fn a_long_first_sentence_is_cut_at_a_joint_and_stands_whole_in_the_body() {
        let summary =
            "Replaced every call of the old logger in the storage layer, which makes the import of it needless";
        let message = default_words(&sentences(summary)).unwrap();
        assert!(
            message.starts_with("Replaced every call of the old logger in the storage layer\n\nReplaced"),
            "{message}"
        );
    }
}
