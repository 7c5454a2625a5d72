//! `publish`: pushes a queue's work, and opens its pull requests. Nothing else pushes for people to see.

use serde::Serialize;

use super::{Client, Reply, request_text::default_title};
use crate::{
    adapters::git::{PullRequest, PullRequests, Repository, Upstream},
    model::{
        BatchId, BatchSetup, BatchState, ErrorCode, JobRecord, OperationKind, QueueSetup, Result, Usage,
        text::{defuse_mentions, one_line, some_of},
    },
    report::{self, changes, results::family},
};

/// How [`Client::publish`] goes about it. Start from the default and set what you need.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct PublishOptions {
    /// The remote to push to. The default is `origin`, or the only remote.
    pub remote: Option<String>,
    /// The branch to merge into. The default is the one that the queue began from.
    pub base: Option<String>,
    /// Whether new pull requests are drafts.
    pub draft: bool,
    /// Whether each job gets a branch and a pull request of its own.
    pub each: bool,
    /// The pull request's title. Without one, a new request has the batch's goal, and an open one keeps its own.
    pub title: Option<String>,
}

/// What [`Client::publish`] did.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Published {
    /// The branches that were pushed.
    pub branches: Vec<PublishedBranch>,
    /// What looked wrong.
    pub warnings: Vec<String>,
    /// What could not be done, though the rest was.
    pub failures: Vec<String>,
}

/// A branch that was pushed.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[serde(rename_all = "camelCase")]
#[non_exhaustive]
pub struct PublishedBranch {
    /// The branch's name on the remote.
    pub branch: String,
    /// The remote's name.
    pub remote: String,
    /// The URL of its pull request, if `gh` could open or update one.
    pub url: Option<String>,
    /// Whether that request is new.
    pub is_new: bool,
    /// If there is no `url`, the page on which a person can open a pull request.
    pub open_at: Option<String>,
}

/// A pushed branch is shown as a line that says where its pull request is, or where to open one.
impl std::fmt::Display for PublishedBranch {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        write!(f, "Pushed {} to {}. ", self.branch, self.remote)?;
        match (&self.url, &self.open_at) {
            (Some(url), _) if self.is_new => write!(f, "Opened {url}"),
            (Some(url), _) => write!(f, "Updated {url}"),
            (None, Some(page)) => write!(f, "Open its pull request at {page}"),
            (None, None) => f.write_str("Open its pull request there."),
        }
    }
}

/// One run of `publish`, with what it has done so far.
struct Publisher<'a> {
    client: &'a Client,
    batch: &'a BatchId,
    options: &'a PublishOptions,
    setup: &'a BatchSetup,
    queue: &'a QueueSetup,
    repository: Repository,
    upstream: Upstream,
    requests: PullRequests,
    /// The branch that the pull requests ask to be merged into, if one is known.
    base: Option<String>,
    /// What has been pushed so far, with the warnings and the failures.
    done: Published,
}

impl Client {
    /// Pushes a queue's branch, never with force, and opens a pull request through `gh`, or updates the open one.
    /// It waits out GitHub's rate limits, which can take an hour.
    pub fn publish(&self, batch: &BatchId, options: PublishOptions) -> Reply<Published> {
        self.on(batch, move |client, batch| {
            client.settings.refuse_inside_a_worker()?;
            let setup = client.setup_here(batch)?;
            let not_a_queue =
                || format!("batch {batch} has no branch, since it is no queue; commit what `diff` shows yourself");
            let queue = setup
                .queue
                .as_ref()
                .ok_or_else(|| ErrorCode::Usage.because(not_a_queue()))?;
            client.refuse_while_the_branch_is_to_change(batch)?;
            if options.each && options.title.is_some() {
                return Err(
                    ErrorCode::Usage.because("with --each every request has its job's title, so leave --title out")
                );
            }
            let repository = Repository::open(&queue.root, &client.settings.git())?;
            let upstream = repository.upstream(options.remote.as_deref())?;
            let queue_base = queue.base.as_deref().and_then(branch_name_of);
            let base = options.base.clone().or(queue_base.map(str::to_owned));
            if base.as_ref() == Some(&queue.branch) {
                return Err(ErrorCode::Usage.because(format!(
                    "{} cannot be its own base; name another with --base",
                    queue.branch
                )));
            }
            let publisher = Publisher {
                client,
                batch,
                options: &options,
                setup: &setup,
                queue,
                repository,
                upstream,
                requests: PullRequests::default(),
                base,
                done: Published::default(),
            };
            publisher.run()
        })
    }

    /// Refuses to publish while a rejection, a sync or another change to the branch is waiting. What a person has
    /// rejected or asked to have changed must not go out as it is.
    fn refuse_while_the_branch_is_to_change(&self, batch: &BatchId) -> Result<()> {
        let branch = self.store.batch(batch)?.status.branch;
        let mut batches = family(&self.store, batch)?;
        // A later batch may have gone on with the same branch.
        for other in self.store.batches()? {
            if branch.is_some() && other.status.branch == branch && !batches.contains(&other.status.batch_id) {
                batches.push(other.status.batch_id);
            }
        }
        for id in batches {
            let (record, jobs) = self.store.batch_and_jobs(&id)?;
            let mut waiting = Vec::new();
            for job in jobs.iter().filter(|job| job.commit.is_some() && !job.has_ended()) {
                waiting.push(format!("the further work of {}", job.id));
            }
            for operation in record.operations {
                if matches!(operation.kind, OperationKind::Reject(_) | OperationKind::Sync) {
                    waiting.push(operation.kind.to_string());
                }
            }
            for (_, control) in self.store.controls(&id)? {
                if control.can_change_the_branch() {
                    waiting.push(control.to_string());
                }
            }
            if !waiting.is_empty() {
                let verb = if self.store.is_owned(&id) { "wait" } else { "resume" };
                let start = match record.held_by_user {
                    Some(BatchState::Stopped) => format!("pi-actors queue start --batch {id} && "),
                    _ => String::new(),
                };
                return Err(ErrorCode::Usage.because(format!(
                    "the branch is still to be changed by: {}. First run `{start}pi-actors {verb} --batch {id}`",
                    some_of(waiting)
                )));
            }
        }
        Ok(())
    }
}

/// The name of the branch that a full ref names, whether that is local or a remote's.
fn branch_name_of(full_ref: &str) -> Option<&str> {
    if let Some(name) = full_ref.strip_prefix("refs/heads/") {
        return Some(name);
    }
    let (_remote, name) = full_ref.strip_prefix("refs/remotes/")?.split_once('/')?;
    Some(name)
}

impl Publisher<'_> {
    /// Publishes the queue's branch, or with `each`, a branch for every job that has landed.
    fn run(mut self) -> Result<Published> {
        let store = &self.client.store;
        let queue = self.queue;
        let (jobs, usage) = self.client.jobs_on_the_branch(self.batch)?;
        if jobs
            .iter()
            .all(|(_, job)| job.rejected.is_empty() && job.commit.is_none())
        {
            return Err(ErrorCode::Usage.because(format!(
                "no job has landed on {}, so there is nothing to publish",
                queue.branch
            )));
        }
        let status = report::overview(store, self.batch)?;
        let tip = self.repository.tip(&queue.branch)?;
        let behind = self
            .repository
            .behind_warning(&queue.branch, queue.base(&self.setup.settings.queue))?;
        self.done.warnings.extend(behind);
        if !self.options.each {
            let title = match &self.options.title {
                Some(title) => title.clone(),
                None => default_title(self.setup, queue, &status.batch_name),
            };
            let body = self.body(&jobs, usage)?;
            self.publish(&queue.branch, &tip, &title, body)?;
            return Ok(self.done);
        }
        for (batch, job) in jobs.iter().filter(|(_, job)| job.commit.is_some()) {
            if let Err(error) = self.publish_apart(batch, job, &tip) {
                self.done.failures.push(format!("{}: {error}", job.id));
            }
        }
        Ok(self.done)
    }

    /// Publishes one job's change alone, on a branch of its own. That branch only moves forward: a later change to the
    /// job is one more commit.
    fn publish_apart(&mut self, batch: &BatchId, job: &JobRecord, tip: &str) -> Result<()> {
        let repository = &self.repository;
        let queue = self.queue;
        let [stored, written] = queue.base(&self.setup.settings.queue);
        let base = repository.first_known([self.options.base.as_deref().unwrap_or(stored), written])?;
        let base = match base {
            Some((_, commit)) => repository.merge_base(&commit, tip)?,
            None => None,
        };
        let base =
            base.ok_or_else(|| ErrorCode::Usage.because("the queue's base is not known here; name it with --base"))?;

        let mut tree = base.clone();
        let mut landed = job.clone();
        landed.latest_mut().branch = None;
        for (from, to) in changes::of_job(repository, queue, &landed)? {
            tree = repository.replay(&from, &to, &tree)?.map_err(|files| {
                let files = some_of(files.iter().map(|file| file.display()));
                ErrorCode::Usage.because(format!(
                    "it builds on another job's changes to {files}, so it cannot go alone"
                ))
            })?;
        }

        let name = QueueSetup::job_branch(batch, &job.id, 0).replacen(&QueueSetup::job_branches(batch), "", 1);
        let published_ref = Repository::published_refs(batch) + &name;
        let last = job.commit.as_deref().unwrap_or_default();
        let commit = match repository.commit_named(&published_ref)? {
            Some(earlier) if repository.difference(&earlier, &tree)?.0.is_empty() => earlier,
            Some(earlier) if repository.is_ancestor(&base, &earlier)? => {
                repository.commit(&tree, &[&earlier], &(repository.message(last)? + "\n"))?
            }
            earlier => {
                let parents: Vec<_> = earlier.as_deref().into_iter().chain([base.as_str()]).collect();
                repository.commit(&tree, &parents, &(repository.message(last)? + "\n"))?
            }
        };
        repository.set_ref(&published_ref, &commit)?;

        let title = defuse_mentions(&repository.subject(job.commits().next().map_or(last, String::as_str))?);
        let body = self.body(&[(batch.clone(), job.clone())], job.usage)?;
        self.publish(&format!("{}-{name}", queue.branch), &commit, &title, body)
    }

    /// The body of a pull request about these jobs, each of which comes with the batch that ran it last.
    fn body(&self, records: &[(BatchId, JobRecord)], usage: Usage) -> Result<String> {
        self.client
            .request_body(self.batch, self.setup, records, usage, self.options.each)
    }

    /// Pushes a commit to a branch of the remote, and opens or updates its pull request.
    fn publish(&mut self, branch: &str, commit: &str, title: &str, body: String) -> Result<()> {
        self.upstream.push(commit, branch)?;
        let title = one_line(title, 200);
        let request = PullRequest {
            head: branch.to_owned(),
            base: self.base.clone(),
            title,
            body,
            replaces_title: self.options.title.is_some(),
            is_draft: self.options.draft,
        };
        let mut opened = None;
        if self.upstream.has_gh() {
            match self.requests.open_or_update(&self.upstream, &request) {
                Ok(request) => opened = Some(request),
                Err(error) => self.done.failures.push(format!("{branch} is pushed, but {error}")),
            }
        }
        self.done.branches.push(PublishedBranch {
            branch: branch.to_owned(),
            remote: self.upstream.name.clone(),
            open_at: if opened.is_none() {
                self.upstream.page_for(&request)
            } else {
                None
            },
            is_new: opened.as_ref().is_some_and(|opened| opened.is_new),
            url: opened.map(|opened| opened.url),
        });
        Ok(())
    }
}
