//! Gives a queue's jobs what CI and reviewers have said on its pull request, as a revision.

use std::{collections::BTreeSet, sync::LazyLock};

use regex::Regex;
use serde::{Deserialize, Serialize};
use tokio_util::sync::CancellationToken;

use super::{Client, Reply};
use crate::{
    adapters::{
        github::{GitHub, User},
        own_commands::OwnCommands,
        prompts::Prompt,
        store::ServiceRecord,
    },
    model::{
        BatchId, BatchStatus, Control, JobId, Result,
        text::{digest, head},
    },
    report,
};

/// How many times failed CI goes back to the jobs.
const MOST_CI_ROUNDS: u32 = 2;
/// The length to which one remark or one report of CI is cut.
const LONGEST_ITEM: usize = 8000;
/// The length to which all the feedback of one revision is cut.
const LONGEST_REVISION: usize = 200_000;

/// What [`Client::take_feedback`] found on a pull request.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Feedback {
    /// There is nothing new to give the jobs.
    Nothing,
    /// The jobs have been given a revision, which runs when the batch is resumed.
    Revised,
    /// The request has been merged or closed.
    Closed,
}

/// What a batch's jobs have been given from its pull requests. It is stored under the batch's id. A second record,
/// under a request's URL, has in `given` what any batch has been given from that request.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct FeedbackRecord {
    /// The keys of the items that the jobs have been given.
    given: BTreeSet<String>,
    /// How many times failed CI has gone back to the jobs.
    ci_rounds: u32,
    /// The revision that is about to be stored as a control. It is still here if the process was killed meanwhile.
    pending: Option<Revision>,
}

/// Feedback, as the text and the jobs of a `revise` control.
#[derive(Clone, Debug, Serialize, Deserialize)]
struct Revision {
    /// What the text starts with, by which the jobs' instructions show that they have had it.
    mark: String,
    jobs: Vec<JobId>,
    text: String,
}

impl ServiceRecord for FeedbackRecord {
    const KIND: &str = "feedback";
}

/// One thing that was said on a pull request.
struct Item {
    /// What tells the item from every other, so that it is given only once.
    key: String,
    text: String,
}

#[derive(Deserialize)]
struct PullRequest {
    state: String,
    head: Head,
}

/// The branch that a pull request asks to merge, with its newest commit.
#[derive(Deserialize)]
struct Head {
    sha: String,
    #[serde(rename = "ref")]
    branch: String,
}

/// A review, or a comment on a line.
#[derive(Deserialize)]
struct Remark {
    id: u64,
    user: Option<User>,
    body: Option<String>,
    /// The review's verdict. A comment has none.
    state: Option<String>,
    path: Option<String>,
    line: Option<u64>,
}

/// One CI job, as GitHub's checks API lists it.
#[derive(Deserialize)]
struct CheckRun {
    name: String,
    /// How the run ended, or `None` if it has not.
    conclusion: Option<String>,
    #[serde(default)]
    output: CheckOutput,
}

#[derive(Default, Deserialize)]
struct CheckOutput {
    title: Option<String>,
    summary: Option<String>,
    text: Option<String>,
}

/// One CI result, as GitHub's older API of commit statuses lists it.
#[derive(Deserialize)]
struct CommitStatus {
    /// The name of the CI check.
    context: String,
    state: String,
    description: Option<String>,
}

impl Client {
    /// Looks at the batch's pull request once. New review comments of people with write access go to its jobs as a
    /// revision, and so does failed CI, twice at most. Nothing is given while the batch has work left.
    pub fn take_feedback(&self, batch: &BatchId, url: &str) -> Reply<Feedback> {
        let url = url.to_owned();
        self.on(batch, move |client, batch| {
            client.settings.refuse_inside_a_worker()?;
            client.take_feedback_now(batch, &url)
        })
    }

    /// Does the work of [`take_feedback`](Self::take_feedback), and blocks meanwhile.
    fn take_feedback_now(&self, batch: &BatchId, url: &str) -> Result<Feedback> {
        let settings = &self.settings;
        let owner = self.store.dir().0.join("trackers");
        let commands = OwnCommands::new(
            &settings.project,
            &settings.environment,
            &owner,
            &CancellationToken::new(),
        );
        let (mut github, number) = GitHub::of_a_pull_request(commands, url)?;
        let request: Option<PullRequest> = github.get(&format!("pulls/{number}"))?;
        // GitHub also says "not found" to a token that has lost its access, so that closes nothing.
        let Some(request) = request else {
            return Ok(Feedback::Nothing);
        };
        if request.state != "open" {
            self.store.remove_service_record::<FeedbackRecord>(url)?;
            return Ok(Feedback::Closed);
        }
        let status = report::overview(&self.store, batch)?;
        if !status.status.has_ended() || !status.stored_controls.is_empty() {
            return Ok(Feedback::Nothing);
        }

        let mut record: FeedbackRecord = self.store.service_record(batch.as_str())?.unwrap_or_default();
        if let Some(pending) = &record.pending {
            let mut instructions = status.jobs.iter().flat_map(|job| &job.instructions);
            if instructions.any(|text| text.starts_with(&pending.mark)) {
                record.pending = None;
            }
        }
        // Batches that follow one another on a branch share its request, and each remark is for one of them.
        let mut of_the_request: FeedbackRecord = self.store.service_record(url)?.unwrap_or_default();
        record.given.extend(of_the_request.given.iter().cloned());

        if record.pending.is_none() {
            let mut items = reviews(&mut github, number, &record.given)?;
            let ci_key = format!("ci:{}", request.head.sha);
            if record.ci_rounds < MOST_CI_ROUNDS
                && !record.given.contains(&ci_key)
                && let Some(text) = failed_ci(&mut github, &request.head.sha).unwrap_or_else(|error| {
                    // A token may be allowed to read reviews and not checks.
                    tracing::warn!("the CI of {url} cannot be read: {error}");
                    None
                })
            {
                record.ci_rounds += 1;
                items.push(Item { key: ci_key, text });
            }

            let jobs = jobs_of_the_request(&status, &request.head.branch);
            if items.is_empty() || jobs.is_empty() {
                return Ok(Feedback::Nothing);
            }
            let texts: Vec<_> = items.iter().map(|item| head(&item.text, LONGEST_ITEM)).collect();
            record.given.extend(items.into_iter().map(|item| item.key));
            let mark = format!("[{:08x}]", digest(format!("{:?}", record.given)) >> 32);
            let feedback = head(&texts.join("\n\n"), LONGEST_REVISION);
            let text = settings
                .prompts()?
                .fill(Prompt::PullRequestFeedback, &[("feedback", &feedback)]);
            record.pending = Some(Revision {
                text: format!("{mark} {text}"),
                mark,
                jobs,
            });
            self.store.put_service_record(batch.as_str(), &record)?;
        }

        of_the_request.given.clone_from(&record.given);
        self.store.put_service_record(url, &of_the_request)?;
        if let Some(Revision { jobs, text, .. }) = record.pending.take() {
            self.store.add_control(batch, Control::Revise { jobs, text })?;
        }
        self.store.put_service_record(batch.as_str(), &record)?;
        Ok(Feedback::Revised)
    }
}

/// The landed jobs whose work is in the pull request that has this branch as its head.
fn jobs_of_the_request(batch: &BatchStatus, head_branch: &str) -> Vec<JobId> {
    let landed = batch.jobs.iter().filter(|job| job.commit.is_some());
    let ids: Vec<JobId> = landed.map(|job| job.id.clone()).collect();
    // With `publish --each`, a request is one job's, and its branch ends in that job's id.
    if let Some(branch) = &batch.branch
        && let Some(id) = ids.iter().find(|id| format!("{branch}-{id}") == head_branch)
    {
        return vec![id.clone()];
    }
    ids
}

/// The reviews and the comments on lines that ask for something, by people with write access.
fn reviews(github: &mut GitHub, number: u64, given: &BTreeSet<String>) -> Result<Vec<Item>> {
    let mut items = Vec::new();
    for list in ["reviews", "comments"] {
        for remark in github.list::<Remark>(&format!("pulls/{number}/{list}"), None)? {
            let key = format!("{list}:{}", remark.id);
            let body = remark.body.unwrap_or_default();
            let asks = matches!(remark.state.as_deref(), None | Some("CHANGES_REQUESTED" | "COMMENTED"));
            if !asks || body.trim().is_empty() || given.contains(&key) || !github.may_write(remark.user.as_ref())? {
                continue;
            }
            let text = match (remark.path, remark.line) {
                (Some(path), Some(line)) => format!("{path}:{line}: {body}"),
                (Some(path), None) => format!("{path}: {body}"),
                (None, _) => body,
            };
            items.push(Item { key, text });
        }
    }
    Ok(items)
}

/// What failed in CI on this commit. Returns `None` if nothing did, or while any check run has not ended.
fn failed_ci(github: &mut GitHub, commit: &str) -> Result<Option<String>> {
    let mut failures = Vec::new();
    for run in github.list::<CheckRun>(&format!("commits/{commit}/check-runs"), Some("check_runs"))? {
        match run.conclusion.as_deref() {
            None => return Ok(None),
            Some("failure" | "timed_out") => {
                let CheckOutput { title, summary, text } = run.output;
                let texts: Vec<_> = [title, summary, text].into_iter().flatten().collect();
                failures.push(format!("CI check `{}` failed. {}", run.name, texts.join("\n")));
            }
            Some(_) => {}
        }
    }
    for status in github.list::<CommitStatus>(&format!("commits/{commit}/status"), Some("statuses"))? {
        if status.state == "pending" {
            return Ok(None);
        }
        if status.state == "failure" || status.state == "error" {
            let description = status.description.unwrap_or_default();
            failures.push(format!("CI check `{}` failed. {description}", status.context));
        }
    }
    Ok((!failures.is_empty()).then(|| naming_no_path(&failures.join("\n"))))
}

/// Breaks each path in the text that leaves the project, with a space of no width. A job may read the paths that a
/// revision names, and CI prints what the job's own code tells it to.
fn naming_no_path(text: &str) -> String {
    static START: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"(\A|\W|HOME)/").expect("a valid regex"));
    START.replace_all(text, "$1/\u{200b}").into_owned()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::settings::outside_paths_in_text;

    #[test]
    fn what_ci_prints_opens_no_path_outside_the_project() {
        let printed = naming_no_path("see src/a.rs, ~/notes, ../other, $HOME/x, file:///etc/y and /home/me/z");
        assert!(printed.contains("src/a.rs"));
        for path in outside_paths_in_text(&printed) {
            assert!(path.contains('\u{200b}'), "{path}");
        }
    }
}
