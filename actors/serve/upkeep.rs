//! What follows a batch: its pull request, what people and CI say there, and in the end its removal.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

use super::{
    project::{Project, TICK},
    sources::{Backoff, remove_old_inbox_entries},
    trackers,
};
use crate::{
    adapters::store::{ServiceRecord, Store},
    model::{BatchId, BatchState, BatchStatus, Channel, Result, Span},
};

/// How often a pull request is looked at, unless its tracker says otherwise.
const FOLLOW_EVERY: Duration = Duration::from_secs(60);
/// A request on which nothing happens is looked at less and less often, to spare the rate limit, and at least this
/// often.
const LONGEST_BETWEEN_LOOKS: Duration = Duration::from_secs(15 * 60);
const CLEAN_EVERY: Duration = Duration::from_secs(3600);
/// After the start or a reload, a trouble that has not been found again in this time is over.
const TIME_TO_FIND_TROUBLES: Duration = Duration::from_secs(20);

/// The order to publish a batch, and how far that has got. It has the batch's key, and is stored before the batch is.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(super) struct Publication {
    ordered_at: Timestamp,
    /// The title of a new request. Left out, it is the batch's goal.
    title: Option<String>,
    follow_every: Span,
    /// The batch's last event when it was last published, or found to have nothing to publish.
    published_seq: Option<u64>,
    pub url: Option<String>,
    is_closed: bool,
    /// Why the last try at publishing failed.
    pub error: Option<String>,
}

impl ServiceRecord for Publication {
    const KIND: &str = "publication";
}

impl Publication {
    pub(super) fn order(store: &Store, key: &str, title: Option<String>, follow_every: Option<Span>) -> Result<()> {
        let order = Self {
            ordered_at: Timestamp::now(),
            title,
            follow_every: follow_every.unwrap_or(Span(FOLLOW_EVERY)),
            published_seq: None,
            url: None,
            is_closed: false,
            error: None,
        };
        store.put_service_record(key, &order)
    }

    /// Whether the batch has changed since it was last published.
    pub(super) fn is_behind(&self, batch: &BatchStatus) -> bool {
        self.published_seq != Some(batch.last_seq) && !self.is_closed
    }
}

/// The batches that `serve` has yet to publish or report. With `counts_open_requests`, also those whose pull request it
/// is following.
pub(crate) fn batches_still_needed(store: &Store, counts_open_requests: bool) -> Result<HashSet<BatchId>> {
    let mut needed = trackers::batches_to_report(store)?;
    for (key, publication) in store.service_records::<Publication>()? {
        if let Some((id, _)) = store.batch_with_key(&key)? {
            let is_followed = counts_open_requests && publication.url.is_some() && !publication.is_closed;
            if is_followed || publication.is_behind(&store.batch(&id)?.status) {
                needed.insert(id);
            }
        }
    }
    Ok(needed)
}

pub(super) struct Upkeep {
    project: Project,
    /// When each publication is next looked at, by its key.
    paces: HashMap<String, Pace>,
    cleaned_at: Option<Instant>,
    troubles_doubted_at: Option<Instant>,
}

#[derive(Default)]
struct Pace {
    followed_at: Option<Instant>,
    /// When the batch was last published, or first looked at.
    quiet_since: Option<Instant>,
    backoff: Backoff,
}

impl Pace {
    fn is_resting(&self, every: Duration) -> bool {
        let quiet_for = self.quiet_since.map(|since| since.elapsed()).unwrap_or_default();
        let rest = every.max((quiet_for / 10).min(LONGEST_BETWEEN_LOOKS));
        self.followed_at.is_some_and(|at| at.elapsed() < rest)
    }
}

impl Upkeep {
    pub(super) fn new(project: Project) -> Self {
        Self {
            project,
            paces: HashMap::new(),
            cleaned_at: None,
            troubles_doubted_at: Some(Instant::now()),
        }
    }

    pub(super) fn run(mut self) {
        while !self.project.closing.is_cancelled() {
            self.forget_troubles_of_old_settings();
            let published = self.look_after_publications();
            let troubles = self.project.troubles.clone();
            troubles.follow("publishing", "project_trouble", &published);
            let keep = self.project.settings().config.serve.keep.0;
            if self.cleaned_at.is_none_or(|at| at.elapsed() >= keep.min(CLEAN_EVERY)) {
                self.cleaned_at = Some(Instant::now());
                troubles.follow("serve.keep", "project_trouble", &self.remove_what_is_old(keep));
            }
            self.project.rest(TICK * 2);
        }
    }

    fn forget_troubles_of_old_settings(&mut self) {
        if self.project.settings.has_changed().unwrap_or(false) {
            self.project.settings.mark_unchanged();
            self.project.troubles.doubt_all();
            self.troubles_doubted_at = Some(Instant::now());
        }
        let is_time = |at: &mut Instant| at.elapsed() > TIME_TO_FIND_TROUBLES;
        if self.troubles_doubted_at.take_if(is_time).is_some() {
            self.project.troubles.end_doubted();
        }
    }

    fn look_after_publications(&mut self) -> Result<()> {
        let publications = self.project.store.service_records::<Publication>()?;
        self.paces.retain(|key, _| publications.contains_key(key));
        let mut newest_by_url = HashMap::new();
        for publication in publications.values() {
            if let Some(url) = &publication.url {
                let newest = newest_by_url.entry(url.clone()).or_insert(publication.ordered_at);
                *newest = publication.ordered_at.max(*newest);
            }
        }
        for (key, mut publication) in publications {
            // Runs on one branch share a request. The newest follows it, so that a remark is not paid for once for each.
            let newest = publication.url.as_ref().map(|url| newest_by_url[url]);
            if !publication.is_closed && newest.is_some_and(|at| at > publication.ordered_at) {
                publication.is_closed = true;
                self.project.store.put_service_record(&key, &publication)?;
            }
            let pace = self.paces.entry(key.clone()).or_default();
            if publication.is_closed || !pace.backoff.is_over() || self.project.closing.is_cancelled() {
                continue;
            }
            let store = &self.project.store;
            let Some((id, _)) = store.batch_with_key(&key)? else {
                continue;
            };
            let batch = store.batch(&id)?.status;
            if pace.is_resting(publication.follow_every.0) && !publication.is_behind(&batch) {
                continue;
            }
            if !batch.status.has_ended() || store.is_owned(&id) || !store.controls(&id)?.is_empty() {
                continue;
            }
            let mut updated = publication.clone();
            let result = publish_or_follow(&self.project, &batch, &mut updated);
            if updated != publication {
                store.put_service_record(&key, &updated)?;
                pace.quiet_since = None;
            }
            pace.quiet_since.get_or_insert_with(Instant::now);
            match &result {
                Ok(()) => {
                    pace.backoff = Backoff::default();
                    pace.followed_at = Some(Instant::now());
                }
                Err(_) => pace.backoff.fail(),
            }
            let subject = format!("the pull request of batch {id}");
            self.project.troubles.follow(&subject, "publish_failed", &result);
        }
        Ok(())
    }

    fn remove_what_is_old(&self, keep: Duration) -> Result<()> {
        let project = &self.project;
        let store = &self.project.store;
        let now = Timestamp::now();
        for (key, publication) in store.service_records::<Publication>()? {
            // An order is stored before its batch, whose baseline may take long.
            let is_over = publication.published_seq.is_some() || publication.ordered_at + CLEAN_EVERY * 24 < now;
            if is_over && store.batch_with_key(&key)?.is_none() {
                store.remove_service_record::<Publication>(&key)?;
            }
        }
        let view = project.view();
        project.deployment.home.controls.clean(&view, keep)?;
        project.deployment.daily_budget.prune(now)?;
        if let Some(inbox) = &view.settings.config.serve.inbox {
            remove_old_inbox_entries(&view.settings.path(inbox), keep)?;
        }
        // A notification is tried until it arrives, unless its channel has been taken out of the settings.
        for channel in [Channel::Command, Channel::Webhook] {
            if !view.settings.config.notify.channels().contains(&channel) {
                for old in store
                    .undelivered(channel)?
                    .iter()
                    .filter(|it| it.created_at + keep < now)
                {
                    store.settle_notification(old.id, true)?;
                }
            }
        }
        Ok(())
    }
}

/// Follows the pull request of a batch that has ended, and publishes what is new on its branch.
fn publish_or_follow(project: &Project, batch: &BatchStatus, publication: &mut Publication) -> Result<()> {
    let controls = &project.deployment.home.controls;
    let view = project.view();
    let id = &batch.batch_id;
    if let Some(url) = &publication.url {
        // This comes first, since publishing again would open a second request in place of a closed one.
        publication.is_closed = !controls.follow(&view, id, url)?;
    }
    if !publication.is_behind(batch) || !project.store.controls(id)?.is_empty() || project.store.is_owned(id) {
        return Ok(());
    }
    let has_landed = project
        .store
        .batch_and_jobs(id)?
        .1
        .iter()
        .any(|job| job.commit.is_some());
    if has_landed && batch.status != BatchState::Aborted {
        let title = publication.title.clone().filter(|_| publication.url.is_none());
        let published = controls.publish(&view, id, title);
        publication.error = published.as_ref().err().map(|error| error.message.clone());
        publication.url = published?.or(publication.url.take());
    }
    publication.published_seq = Some(batch.last_seq);
    Ok(())
}
