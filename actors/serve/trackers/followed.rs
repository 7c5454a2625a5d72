//! One tracker with its issues: what is listed, what may start, and what is still to be reported.

use std::{
    collections::{BTreeMap, HashSet},
    num::NonZeroU64,
    time::{Duration, Instant},
};

use serde_json::json;

use super::{
    Tracker,
    command::CommandTracker,
    github::GitHubTracker,
    outcome::Outcome,
    record::{IssueRecord, LeftComment, Stage},
};
use crate::{
    adapters::{own_commands::OwnCommands, serve::SERVED_KEY_PREFIX},
    confinement::MachineSurvey,
    model::{
        BatchId, Budget, ErrorCode, Result, TrackerConfig,
        text::{defuse_mentions, digest, one_line},
    },
    plan::{Issue, Plan},
    report,
    serve::{
        project::Project,
        publication::Publication,
        sources::{Backoff, Due, PLAN_REJECTED, PlanFile, goes_on_by_itself, no_longer_due},
    },
    settings::Settings,
};

/// What one issue may cost, in US dollars, unless its tracker says otherwise.
const DEFAULT_BUDGET: f64 = 10.0;
/// The default limit on tokens, which bounds an issue on a model that has no price.
const DEFAULT_TOKENS: Option<NonZeroU64> = NonZeroU64::new(50_000_000);
/// How many of a tracker's issues are under way at once, if there is no `maxWorkers`.
const ISSUES_AT_ONCE: usize = 8;
/// How long one look may spend on reports, before issues get their turn to start.
const TIME_FOR_REPORTS: Duration = Duration::from_secs(2);
/// The `type` of the notification about a tracker that cannot be listed or reported to.
const TRACKER_TROUBLE: &str = "tracker_trouble";

/// One entry of `serve.trackers`, with all that `serve` knows of its issues.
pub(super) struct FollowedTracker {
    config: TrackerConfig,
    /// What tells this tracker from the project's others. It holds nothing of a command, which may hold a token.
    pub name: String,
    /// How the keys of the tracker's issues start. All labels share one prefix, so an issue runs once whatever its
    /// labels are.
    pub key_prefix: String,
    pub file: PlanFile,
    /// The stored record of each issue, by its key.
    pub records: BTreeMap<String, IssueRecord>,
    tracker: Box<dyn Tracker>,
    listed_at: Option<Instant>,
    /// The keys of the last listing that succeeded.
    listed: HashSet<String>,
    /// The issues whose outcome may have changed since it was last reported.
    unsettled: HashSet<String>,
    /// The issues whose plans have been handed to the intake, which has not settled them.
    admitting: HashSet<String>,
    has_listing_failed: bool,
    /// The backoff of each issue whose report has failed.
    report_backoffs: BTreeMap<String, Backoff>,
}

impl FollowedTracker {
    pub(super) fn new(project: &Project, config: TrackerConfig) -> Self {
        let settings = project.settings();
        let path = settings.path(&config.plan);
        let plan_name = json!(path.strip_prefix(&settings.project).unwrap_or(&path));
        let owner = project.store.dir().0.join("trackers");
        let commands = OwnCommands::new(&settings.project, &settings.environment, &owner, &project.stopping);
        let (kind, tracker): (_, Box<dyn Tracker>) = match &config.command {
            Some(list) => (
                format!("{:016x}", digest(plan_name.to_string())),
                Box::new(CommandTracker::new(commands, list.clone(), config.report.clone())),
            ),
            None => (
                "github".to_owned(),
                Box::new(GitHubTracker::new(commands, config.label.clone().unwrap_or_default())),
            ),
        };
        Self {
            name: format!(
                "{:016x}",
                digest(json!([plan_name, config.label, config.command]).to_string())
            ),
            key_prefix: format!("{SERVED_KEY_PREFIX}issue:{kind}:"),
            config,
            file: PlanFile::new(path),
            records: BTreeMap::new(),
            tracker,
            listed_at: None,
            listed: HashSet::new(),
            unsettled: HashSet::new(),
            admitting: HashSet::new(),
            has_listing_failed: false,
            report_backoffs: BTreeMap::new(),
        }
    }

    /// Keeps what a reload must not lose: the last good plan, and which issues are being admitted.
    pub(super) fn take_over_from(&mut self, old: Self) {
        self.file = old.file;
        self.file.mark_for_rereading();
        self.admitting = old.admitting;
    }

    /// What a person calls the tracker.
    fn subject(&self) -> String {
        match &self.config.label {
            Some(label) => format!("the tracker of the label `{label}`"),
            None => format!("the tracker of {}", self.config.plan.display()),
        }
    }

    /// Asks the tracker if that is due, and reports what has changed.
    pub(super) fn look(&mut self, project: &Project) -> Result<()> {
        self.file.refresh(project, |plan| {
            let settings = project.settings();
            let plan = with_issue(&self.config, plan, &Issue::sample(), &settings)?;
            plan.expand(&settings).map(drop)
        });

        if self.listed_at.is_none_or(|at| at.elapsed() >= self.config.every.0) {
            self.listed_at = Some(Instant::now());
            self.unsettled = self.records.keys().cloned().collect();
            match self.follow_the_list(project) {
                Ok(()) => {
                    self.has_listing_failed = false;
                    project.troubles.end(&self.subject());
                }
                // A tracker that fails once is no news.
                Err(_) if !self.has_listing_failed && !project.troubles.has(&self.subject()) => {
                    self.has_listing_failed = true
                }
                failed => project.troubles.follow(&self.subject(), TRACKER_TROUBLE, &failed),
            }
        }

        for record in self.records.values() {
            if let Stage::Refused(why) = &record.stage {
                project.troubles.record(&subject_of(&record.issue), why);
            }
        }
        self.report_outcomes(project)
    }

    /// Records the new issues, cancels those that have left the list, and passes replies on.
    fn follow_the_list(&mut self, project: &Project) -> Result<()> {
        let mut listed = HashSet::new();
        // A fault with one issue must not keep the others from their turn.
        let mut result = Ok(());
        for issue in self.tracker.list()? {
            let key = format!("{}{}", self.key_prefix, issue.id);
            if listed.insert(key.clone()) && !self.records.contains_key(&key) {
                result = result.and(self.record_if_new(project, key, &issue));
            }
        }
        self.listed = listed;
        for key in Vec::from_iter(self.records.keys().cloned()) {
            let followed = if self.listed.contains(&key) {
                self.pass_on_a_reply(project, &key)
            } else {
                self.withdraw(project, &key)
            };
            result = result.and(followed);
        }
        result
    }

    /// Stores a listed issue as waiting, unless it is known, has run before, or was not rightly asked for.
    fn record_if_new(&mut self, project: &Project, key: String, listed: &Issue) -> Result<()> {
        let store = &project.store;
        if store.was_served(&key)? || store.service_record::<IssueRecord>(&key)?.is_some() {
            return Ok(());
        }
        if let Some(issue) = self.tracker.as_it_was_asked_for(listed)? {
            let mut record = IssueRecord::new(self.name.clone(), issue);
            if let Some(LeftComment(mark)) = store.service_record(&key)? {
                record.comment_mark = mark;
            }
            self.save(project, &key, record)?;
            store.remove_service_record::<LeftComment>(&key)?;
        }
        Ok(())
    }

    /// Deals with an issue that the listing lacks: its batch is cancelled, or it is forgotten if it has none.
    fn withdraw(&mut self, project: &Project, key: &str) -> Result<()> {
        let store = &project.store;
        let record = &self.records[key];
        match (store.batch_with_key(key)?, &record.stage) {
            (Some((batch, _)), Stage::Waiting) => self.settle(project, key, Ok(batch))?,
            (Some((batch, _)), _) => {
                // Once the work has its request, the batch only runs for the reviews there.
                let is_published = store
                    .service_record::<Publication>(key)?
                    .is_some_and(|publication| publication.url.is_some());
                let is_unfinished = !is_published && !store.batch(&batch)?.status.status.has_ended();
                if is_unfinished && store.controls(&batch)?.is_empty() && self.tracker.has_left(&record.issue)? {
                    let controls = &project.deployment.home.controls;
                    controls.cancel_every_job(&project.view(), &batch)?;
                }
            }
            // An issue that is being admitted keeps its record, so that its batch is cancelled at the next listing.
            (None, Stage::Waiting) if self.admitting.contains(key) => {}
            // Nothing has been spent on the issue, so it may come back with another text.
            (None, Stage::Waiting | Stage::Refused(_)) if self.tracker.has_left(&record.issue)? => {
                if record.comment.is_some() {
                    store.put_service_record(key, &LeftComment(record.comment_mark.clone()))?;
                }
                project.troubles.end(&subject_of(&record.issue));
                self.forget(project, key)?;
            }
            (None, _) => {}
        }
        Ok(())
    }

    /// Answers the question of the issue's job with what people have replied on the tracker, if anything.
    fn pass_on_a_reply(&mut self, project: &Project, key: &str) -> Result<()> {
        let store = &project.store;
        let record = &self.records[key];
        let (Stage::Started(batch), Some(reported)) = (&record.stage, &record.reported) else {
            return Ok(());
        };
        let Some(job) = &reported.asking_job else { return Ok(()) };
        // A reply answers only the question that the tracker shows, and only once.
        let is_still_asked = self
            .outcome(project, key)?
            .is_some_and(|now| now.asks_the_same_as(reported));
        if is_still_asked
            && store.controls(batch)?.is_empty()
            && let Some(text) = self.tracker.reply(record)?
        {
            let controls = &project.deployment.home.controls;
            controls.answer(&project.view(), batch, job, &text)?;
        }
        Ok(())
    }

    /// How the issue stands. There is nothing to say while it waits, or once its batch has been removed.
    fn outcome(&self, project: &Project, key: &str) -> Result<Option<Outcome>> {
        let store = &project.store;
        let settings = project.settings();
        let record = &self.records[key];
        let mut outcome = match &record.stage {
            Stage::Waiting => return Ok(None),
            Stage::Refused(why) => Outcome::of_a_refusal(why),
            Stage::Started(batch) => match report::overview(store, batch) {
                Err(error) if error.code == ErrorCode::NotFound => return Ok(None),
                status => Outcome::of(&status?, store.service_record::<Publication>(key)?.as_ref()),
            },
        };
        outcome.redact(&settings);
        Ok(Some(outcome))
    }

    /// Reports on the unsettled issues, for as long as `TIME_FOR_REPORTS` allows.
    fn report_outcomes(&mut self, project: &Project) -> Result<()> {
        let began = Instant::now();
        for key in Vec::from_iter(self.unsettled.iter().cloned()) {
            if began.elapsed() > TIME_FOR_REPORTS || project.closing.is_cancelled() {
                break;
            }
            if !self.records.contains_key(&key) {
                self.unsettled.remove(&key);
            } else if self.report_backoffs.get(&key).is_none_or(Backoff::is_over) {
                self.report_outcome(project, &key)?;
            }
        }
        self.report_backoffs.retain(|key, _| self.records.contains_key(key));
        if self.report_backoffs.is_empty() {
            project.troubles.end(&format!("reporting to {}", self.subject()));
        }
        Ok(())
    }

    /// Gives the tracker one issue's outcome, if that differs from the last one that it was given.
    fn report_outcome(&mut self, project: &Project, key: &str) -> Result<()> {
        let store = &project.store;
        let mut record = self.records[key].clone();
        let mut last_seq = None;
        if let Stage::Started(batch) = &record.stage {
            let status = match store.batch(batch) {
                Err(error) if error.code == ErrorCode::NotFound => {
                    store.note_served(key.to_owned())?;
                    return self.forget(project, key);
                }
                found => found?.status,
            };
            last_seq = Some(status.last_seq);
            if last_seq == record.reported_seq && record.reported.as_ref().is_some_and(Outcome::is_final) {
                self.unsettled.remove(key);
                return Ok(());
            }
        }

        let Some(outcome) = self.outcome(project, key)? else {
            self.unsettled.remove(key);
            return Ok(());
        };
        if record.reported.as_ref() != Some(&outcome)
            && let Err(error) = self.tracker.report(&mut record, &outcome)
        {
            let has_failed_before = self.report_backoffs.contains_key(key);
            self.report_backoffs.entry(key.to_owned()).or_default().fail();
            if has_failed_before {
                let subject = format!("reporting to {}", self.subject());
                project.troubles.follow::<()>(&subject, TRACKER_TROUBLE, &Err(error));
            }
            return Ok(());
        }

        self.report_backoffs.remove(key);
        if outcome.is_running() {
            self.unsettled.insert(key.to_owned());
        } else {
            record.reported_seq = last_seq;
            self.unsettled.remove(key);
        }
        record.reported = Some(outcome);
        self.save(project, key, record)
    }

    /// The oldest waiting issues, as many as there is room for.
    pub(super) fn issues_to_start(&self, project: &Project) -> Result<Vec<Due>> {
        let mut waiting = Vec::new();
        for (key, record) in &self.records {
            if record.stage == Stage::Waiting && self.listed.contains(key) {
                waiting.push((key, record));
            }
        }
        if waiting.is_empty() || self.file.last_good().is_none() {
            return Ok(Vec::new());
        }

        let max_workers = project.settings().config.max_workers;
        let mut room = max_workers.map_or(ISSUES_AT_ONCE, usize::from);
        for batch in project.store.open_batches_keyed(&self.key_prefix)? {
            if goes_on_by_itself(&project.store, &batch)? {
                room = room.saturating_sub(1);
            }
        }

        waiting.sort_by_key(|(_, record)| record.first_listed_at);
        let mut all_due = Vec::new();
        for (position, (key, record)) in waiting.into_iter().enumerate() {
            // An issue whose batch is stored needs no room. It only has to be settled.
            if position < room || (position < ISSUES_AT_ONCE && project.store.batch_with_key(key)?.is_some()) {
                let subject = subject_of(&record.issue);
                let key = key.clone();
                all_due.push(Due { key, subject });
            }
        }
        Ok(all_due)
    }

    /// The plan to submit for an issue. This also orders its publication, and counts it as being admitted.
    pub(super) fn plan_for(&mut self, project: &Project, key: &str) -> Result<Plan> {
        let settings = project.settings();
        let issue = &self.records[key].issue;
        let plan = self.file.last_good().ok_or_else(no_longer_due)?;
        let mut plan = with_issue(&self.config, plan, issue, &settings)?;
        plan.refuse_paths_from_the_issue(&settings)?;
        if let Some(branch) = plan.chosen_branch(&settings)?
            && plan.is_a_queue()
        {
            plan = plan.on_branch(format!("{}-{}", branch.trim(), issue.job_id()));
        }
        if self.config.publish {
            let title = Some(defuse_mentions(&issue.title)).filter(|title| !title.trim().is_empty());
            Publication::order(&project.store, key, title, Some(self.config.every))?;
        }
        self.admitting.insert(key.to_owned());
        Ok(plan)
    }

    /// Records that the issue has its batch, or has been refused.
    pub(super) fn settle(&mut self, project: &Project, key: &str, outcome: Result<BatchId>) -> Result<()> {
        let mut record = self.records[key].clone();
        self.admitting.remove(key);
        record.issue.body.clear();
        record.stage = match outcome {
            Ok(batch) => Stage::Started(batch),
            Err(error) => {
                project
                    .troubles
                    .tell(PLAN_REJECTED, None, &subject_of(&record.issue), &error.message);
                Stage::Refused(error.message)
            }
        };
        self.unsettled.insert(key.to_owned());
        self.save(project, key, record)
    }

    fn save(&mut self, project: &Project, key: &str, record: IssueRecord) -> Result<()> {
        if self.records.get(key) != Some(&record) {
            project.store.put_service_record(key, &record)?;
            self.records.insert(key.to_owned(), record);
        }
        Ok(())
    }

    fn forget(&mut self, project: &Project, key: &str) -> Result<()> {
        project.store.remove_service_record::<IssueRecord>(key)?;
        self.records.remove(key);
        Ok(())
    }
}

/// What a person calls the issue.
fn subject_of(issue: &Issue) -> String {
    format!("issue {}", one_line(&issue.id, 80))
}

/// The tracker's plan, as it runs for one issue.
fn with_issue(config: &TrackerConfig, plan: &Plan, issue: &Issue, settings: &Settings) -> Result<Plan> {
    let budget = match config.budget {
        Some(dollars) => Budget::new(dollars, None),
        None => Budget::new(DEFAULT_BUDGET, DEFAULT_TOKENS),
    };
    let mirrors = MachineSurvey::package_mirrors(settings)?;
    let plan = plan.for_issue(issue, settings, &mirrors)?.within(budget);
    let plan = if config.publish { plan.into_queue() } else { plan };
    Ok(plan.unattended(settings))
}
