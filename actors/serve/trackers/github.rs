//! The open GitHub issues that have a label. Only the labels and the comments of people with write access count.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde::Deserialize;
use serde_json::json;

use super::{
    Tracker,
    outcome::Outcome,
    record::{Comment, IssueRecord},
};
use crate::{
    adapters::{
        github::{GitHub, User, escaped},
        own_commands::OwnCommands,
    },
    model::{ErrorCode, Result},
    plan::Issue,
};

/// The versions of an issue's body, newest first. Each `diff` is the whole text.
const EDITS_QUERY: &str = "query($id: ID!) { node(id: $id) { ... on Issue { \
                           userContentEdits(first: 100) { nodes { editedAt diff } } } } }";

/// The comments of an issue that has not been updated are read less often as its question ages, and at least this
/// often.
const LONGEST_BETWEEN_READS: Duration = Duration::from_secs(15 * 60);

/// A tracker whose issues are those with one label in the project's repository on GitHub.
pub(super) struct GitHubTracker {
    github: GitHub,
    label: String,
    /// The issues of the last listing, by their ids.
    listed: HashMap<String, Listed>,
}

/// What is remembered of an issue from one listing to the next.
struct Listed {
    /// The issue's id in GitHub's GraphQL API.
    node_id: String,
    updated_at: Timestamp,
    /// Whether the issue, as of that update, has been found not to count.
    is_passed_over: bool,
    /// When its comments were last found to hold no reply, if that was since that update.
    had_no_reply_at: Option<Instant>,
}

#[derive(Deserialize)]
struct GitHubIssue {
    number: u64,
    node_id: String,
    title: String,
    body: Option<String>,
    html_url: String,
    state: String,
    updated_at: Timestamp,
    labels: Vec<Label>,
    /// A field that only pull requests have, which GitHub lists among the issues.
    pull_request: Option<serde::de::IgnoredAny>,
}

#[derive(Deserialize)]
struct Label {
    name: String,
}

/// An entry of an issue's history, such as a labelling or a change of its title.
#[derive(Deserialize)]
struct IssueEvent {
    /// The kind of event, such as `labeled`.
    event: String,
    actor: Option<User>,
    created_at: Timestamp,
    label: Option<Label>,
    rename: Option<Rename>,
}

#[derive(Deserialize)]
struct Rename {
    /// The title that the issue had before.
    from: String,
}

/// One version of an issue's body.
#[derive(Deserialize)]
#[serde(rename_all = "camelCase")]
struct Edit {
    edited_at: Timestamp,
    /// The whole text of this version, unless the version has been deleted.
    diff: Option<String>,
}

#[derive(Deserialize)]
struct IssueComment {
    id: u64,
    user: Option<User>,
    #[serde(default)]
    body: String,
    created_at: Timestamp,
    updated_at: Timestamp,
}

impl GitHubTracker {
    pub(super) fn new(commands: OwnCommands, label: String) -> Self {
        Self {
            github: GitHub::of_the_folder(commands),
            label,
            listed: HashMap::new(),
        }
    }

    /// Whether this is the tracker's label. GitHub ignores the case of a label's name.
    fn is_the_label(&self, label: &Label) -> bool {
        label.name.to_lowercase() == self.label.to_lowercase()
    }

    /// The issue's body as it stood at this time. There is none if that version cannot be had.
    fn body_at(&mut self, issue: &Issue, time: Timestamp) -> Result<Option<String>> {
        let listed = &self.listed[&issue.id];
        if listed.updated_at <= time {
            return Ok(Some(issue.body.clone()));
        }
        let request = json!({"query": EDITS_QUERY, "variables": {"id": listed.node_id}});
        let data = self.github.query(&request)?;
        let edits = Vec::<Edit>::deserialize(&data["node"]["userContentEdits"]["nodes"]);
        Ok(edits.ok().and_then(|edits| version_at(edits, &issue.body, time)))
    }

    fn comments(&mut self, issue: &Issue) -> Result<Vec<IssueComment>> {
        self.github.list(&format!("issues/{}/comments", issue.id), None)
    }
}

/// The text that stood at this time. There is none if that version has been deleted.
fn version_at(edits: Vec<Edit>, current: &str, time: Timestamp) -> Option<String> {
    if edits.iter().all(|edit| edit.edited_at <= time) {
        return Some(current.to_owned());
    }
    let earlier = edits.into_iter().filter(|edit| edit.edited_at <= time);
    earlier.max_by_key(|edit| edit.edited_at)?.diff
}

impl Tracker for GitHubTracker {
    fn list(&mut self) -> Result<Vec<Issue>> {
        let path = format!(
            "issues?state=open&sort=created&direction=asc&labels={}",
            escaped(&self.label)
        );
        let found: Vec<GitHubIssue> = self.github.list(&path, None)?;
        let earlier = std::mem::take(&mut self.listed);
        let mut issues = Vec::new();
        for issue in found.into_iter().filter(|issue| issue.pull_request.is_none()) {
            let id = issue.number.to_string();
            let unchanged = earlier.get(&id).filter(|known| known.updated_at == issue.updated_at);
            let listed = Listed {
                node_id: issue.node_id,
                updated_at: issue.updated_at,
                is_passed_over: unchanged.is_some_and(|known| known.is_passed_over),
                had_no_reply_at: unchanged.and_then(|known| known.had_no_reply_at),
            };
            self.listed.insert(id.clone(), listed);
            issues.push(Issue {
                id,
                title: issue.title,
                body: issue.body.unwrap_or_default(),
                url: issue.html_url,
            });
        }
        Ok(issues)
    }

    fn as_it_was_asked_for(&mut self, listed: &Issue) -> Result<Option<Issue>> {
        if self.listed.get(&listed.id).is_none_or(|known| known.is_passed_over) {
            return Ok(None);
        }
        let events: Vec<IssueEvent> = self.github.list(&format!("issues/{}/events", listed.id), None)?;
        let is_the_labelling = |event: &IssueEvent| {
            event.event == "labeled" && event.label.as_ref().is_some_and(|label| self.is_the_label(label))
        };
        // An event can lag behind the list, so the issue is looked at again next time.
        let Some(position) = events.iter().rposition(is_the_labelling) else {
            return Ok(None);
        };
        let labelling = &events[position];
        let body = if self.github.may_write(labelling.actor.as_ref())? {
            self.body_at(listed, labelling.created_at)?
        } else {
            None
        };
        let Some(body) = body else {
            tracing::warn!(
                issue = listed.url,
                "an issue is passed over: its labeller has no write access, or its text of that time is gone"
            );
            if let Some(known) = self.listed.get_mut(&listed.id) {
                known.is_passed_over = true;
            }
            return Ok(None);
        };
        let later_rename = events[position..].iter().find_map(|event| event.rename.as_ref());
        Ok(Some(Issue {
            title: later_rename.map_or(&listed.title, |rename| &rename.from).clone(),
            body,
            ..listed.clone()
        }))
    }

    /// Asks about the issue itself, since a list that changes between two pages can skip one.
    fn has_left(&mut self, issue: &Issue) -> Result<bool> {
        let found: Option<GitHubIssue> = self.github.get(&format!("issues/{}", issue.id))?;
        let is_listed =
            |issue: GitHubIssue| issue.state == "open" && issue.labels.iter().any(|label| self.is_the_label(label));
        Ok(!found.is_some_and(is_listed))
    }

    fn report(&mut self, record: &mut IssueRecord, outcome: &Outcome) -> Result<()> {
        let mut text = format!("{}\n{}", record.comment_mark, outcome.as_markdown());
        if let Some(attempts) = outcome.attempts {
            // The same question, asked again, is another text, so that the earlier reply does not answer it.
            text += &format!("<!-- attempt {attempts} -->");
        }
        let body = json!({"body": text});

        let mut written: Option<IssueComment> = None;
        // Replies count from the time at which the question was written, so one that is there already is not written
        // again.
        if let Some(comment) = record.comment
            && outcome.question.is_none()
        {
            written = self
                .github
                .change("PATCH", &format!("issues/comments/{}", comment.id), &body)?;
        }
        if written.is_none() {
            let comments = match self.comments(&record.issue) {
                // A token that has lost its access is told "not found" too. If the listing works, the issue has been
                // deleted, and there is no one to tell.
                Err(error) if error.code == ErrorCode::NotFound => return self.list().map(drop),
                comments => comments?,
            };
            // A request that seemed to fail may have made the comment.
            written = match comments
                .into_iter()
                .find(|comment| comment.body.starts_with(&record.comment_mark))
            {
                Some(own) if own.body.trim() == text.trim() => Some(own),
                Some(own) => self
                    .github
                    .change("PATCH", &format!("issues/comments/{}", own.id), &body)?,
                None => self
                    .github
                    .change("POST", &format!("issues/{}/comments", record.issue.id), &body)?,
            };
        }

        let written =
            written.ok_or_else(|| ErrorCode::Io.because("GitHub has not taken the comment; check the token"))?;
        record.comment = Some(Comment {
            id: written.id,
            updated_at: written.updated_at,
        });
        Ok(())
    }

    fn reply(&mut self, record: &IssueRecord) -> Result<Option<String>> {
        let Some(question) = record.comment else {
            return Ok(None);
        };
        let age = Duration::try_from(Timestamp::now().duration_since(question.updated_at)).unwrap_or_default();
        let last_read = self
            .listed
            .get(&record.issue.id)
            .and_then(|known| known.had_no_reply_at);
        if last_read.is_some_and(|at| at.elapsed() < (age / 10).min(LONGEST_BETWEEN_READS)) {
            return Ok(None);
        }

        let mut replies = Vec::new();
        for comment in self.comments(&record.issue)? {
            let is_later = comment.id > question.id && comment.created_at >= question.updated_at;
            if is_later && !comment.body.trim().is_empty() && self.github.may_write(comment.user.as_ref())? {
                replies.push(comment.body);
            }
        }
        if let Some(listed) = self.listed.get_mut(&record.issue.id) {
            listed.had_no_reply_at = replies.is_empty().then(Instant::now);
        }
        Ok((!replies.is_empty()).then(|| replies.join("\n\n")))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_body_is_the_version_that_stood_at_the_labelling() {
        let second = |number| Timestamp::from_second(number).unwrap();
        let body_at = |versions: &[(i64, Option<&str>)], labelled| {
            let edits = versions.iter().map(|(at, text)| Edit {
                edited_at: second(*at),
                diff: text.map(str::to_owned),
            });
            version_at(edits.collect(), "now", second(labelled))
        };
        let versions = [(30, Some("now")), (20, Some("approved")), (10, None)];
        assert_eq!(body_at(&[], 25).unwrap(), "now");
        assert_eq!(body_at(&versions, 35).unwrap(), "now");
        assert_eq!(body_at(&versions, 25).unwrap(), "approved");
        assert_eq!(body_at(&versions, 15), None);
    }
}
