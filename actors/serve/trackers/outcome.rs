//! How an issue stands, as its tracker is told. Nothing here does IO.

use serde::{Deserialize, Serialize};

use crate::{
    model::{
        BatchId, BatchState, BatchStatus, JobId, JobState, PauseReason, Proof, WaitingFor,
        redact::redact_with_environment,
        text::{head, printable},
    },
    serve::publication::Publication,
    settings::Settings,
};

const LONGEST_TEXT: usize = 4000;

/// What a tracker is told about an issue's batch.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Outcome {
    pub status: IssueStatus,
    pub batch_id: Option<BatchId>,
    /// Why the batch is paused.
    pub reason: Option<PauseReason>,
    /// The job's summary, or what went wrong.
    pub message: Option<String>,
    /// For a success, the weakest proof of its jobs.
    pub proof: Option<Proof>,
    /// US dollars. There is no figure while the batch runs, so that the outcome does not change with each call.
    pub cost: Option<f64>,
    pub pull_request: Option<String>,
    /// Why the work has no pull request yet.
    pub publish_error: Option<String>,
    pub question: Option<String>,
    pub choices: Vec<String>,
    /// The job that waits for an answer.
    pub asking_job: Option<JobId>,
    /// The asking job's attempts so far, which tell a question from the same one asked again.
    pub attempts: Option<u32>,
}

/// How the work on an issue stands. `Blocked` means that a job waits for the answer to a question.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub(super) enum IssueStatus {
    Running,
    Blocked,
    Paused,
    Success,
    Error,
    Aborted,
}

impl Outcome {
    fn with_only(status: IssueStatus) -> Self {
        Self {
            status,
            batch_id: None,
            reason: None,
            message: None,
            proof: None,
            cost: None,
            pull_request: None,
            publish_error: None,
            question: None,
            choices: Vec::new(),
            asking_job: None,
            attempts: None,
        }
    }

    /// The outcome of an issue that got no batch, for this reason.
    pub(super) fn of_a_refusal(why: &str) -> Self {
        Self {
            message: Some(why.to_owned()),
            ..Self::with_only(IssueStatus::Error)
        }
    }

    /// The outcome of an issue whose batch stands like this.
    pub(super) fn of(batch: &BatchStatus, publication: Option<&Publication>) -> Self {
        let mut outcome = Self {
            batch_id: Some(batch.batch_id.clone()),
            pull_request: publication.and_then(|publication| publication.url.clone()),
            ..Self::with_only(IssueStatus::Running)
        };
        // The work is not reported as done before its pull request is there, or has failed.
        let is_being_published = batch.status.has_ended()
            && publication.is_some_and(|publication| publication.is_behind(batch) && publication.error.is_none());
        let asking = batch
            .jobs
            .iter()
            .find(|job| job.waiting_for == Some(WaitingFor::Question));
        outcome.status = match batch.status {
            _ if is_being_published || !batch.stored_controls.is_empty() => return outcome,
            _ if asking.is_some() => IssueStatus::Blocked,
            BatchState::Success => IssueStatus::Success,
            BatchState::Error => IssueStatus::Error,
            BatchState::Aborted => IssueStatus::Aborted,
            BatchState::Paused | BatchState::Stopped => IssueStatus::Paused,
            _ => return outcome,
        };

        if let Some(job) = asking {
            outcome.question.clone_from(&job.question);
            outcome.choices.clone_from(&job.choices);
            outcome.asking_job = Some(job.id.clone());
            outcome.attempts = Some(job.attempts);
            outcome.cost = Some(job.usage.cost);
            return outcome;
        }

        outcome.cost = Some(batch.usage.cost);
        outcome.reason = batch.reason;
        outcome.publish_error = publication.and_then(|publication| publication.error.clone());
        let failed = batch.jobs.iter().find(|job| job.status == JobState::Error);
        outcome.message = failed.and_then(|job| job.reason.clone()).or(batch.message.clone());
        if outcome.status == IssueStatus::Success {
            let is_claimed = batch.proofs.contains_key(&Proof::Claimed);
            let first_proof = batch.proofs.keys().next().copied();
            outcome.proof = if is_claimed { Some(Proof::Claimed) } else { first_proof };
            outcome.message = batch.jobs.first().and_then(|job| job.summary.clone());
        }
        outcome
    }

    /// Takes secrets out of its texts and bounds them, since they are to leave the machine.
    pub(super) fn redact(&mut self, settings: &Settings) {
        let texts = [&mut self.message, &mut self.publish_error, &mut self.question];
        for text in texts.into_iter().flatten().chain(&mut self.choices) {
            *text = printable(&head(
                &redact_with_environment(text, &settings.environment),
                LONGEST_TEXT,
            ));
        }
    }

    pub(super) fn is_running(&self) -> bool {
        self.status == IssueStatus::Running
    }

    /// Whether the outcome can change only with a new event of its batch.
    pub(super) fn is_final(&self) -> bool {
        !self.is_running() && self.publish_error.is_none()
    }

    /// Whether both outcomes are of the same question: the same job asks, after the same number of attempts.
    pub(super) fn asks_the_same_as(&self, other: &Self) -> bool {
        self.asking_job == other.asking_job && self.attempts == other.attempts
    }

    /// The outcome in Markdown. What a model or a command wrote is in a code block, where it mentions and links
    /// nothing.
    pub(super) fn as_markdown(&self) -> String {
        let mut text = format!(
            "**pi-actors: {}**",
            serde_json::json!(self.status).as_str().unwrap_or_default()
        );
        if let Some(reason) = self.reason {
            text += &format!(" ({reason})");
        }
        text += "\n\n";
        let facts = [
            ("Pull request", self.pull_request.clone()),
            ("Proof", self.proof.map(|proof| proof.to_string())),
            ("Cost", self.cost.map(|cost| format!("${cost:.2}"))),
            ("Batch", self.batch_id.as_ref().map(|id| format!("`{id}`"))),
        ];
        for (name, value) in facts {
            if let Some(value) = value {
                text += &format!("- {name}: {value}\n");
            }
        }
        if let Some(message) = &self.message {
            text += &code_block(message);
        }
        if let Some(error) = &self.publish_error {
            text += &format!(
                "\nThe work is not published yet, and that is tried again:\n{}",
                code_block(error)
            );
        }
        if let Some(question) = &self.question {
            let mut asked = question.clone();
            for (number, choice) in (1..).zip(&self.choices) {
                asked += &format!("\n{number}. {choice}");
            }
            text += &format!("\nReply to this issue to answer:\n{}", code_block(&asked));
        }
        text
    }
}

/// The text between fences that are longer than any run of backticks in it.
fn code_block(text: &str) -> String {
    let longest_run = text.split(|c| c != '`').map(str::len).max().unwrap_or_default();
    let fence = "`".repeat(longest_run.max(2) + 1);
    format!("\n{fence}text\n{text}\n{fence}\n")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_models_words_cannot_leave_their_code_block() {
        let markdown = Outcome::of_a_refusal("a\n````\n@everyone").as_markdown();
        assert!(
            markdown.ends_with("\n`````text\na\n````\n@everyone\n`````\n"),
            "{markdown}"
        );
    }
}
