//! What follows a batch: its pull request, what people and CI say there, and in the end its removal.

use std::{
    collections::{HashMap, HashSet},
    time::{Duration, Instant},
};

use jiff::Timestamp;

use super::{
    project::{Project, TICK},
    publication::Publication,
    sources::{Backoff, remove_old_inbox_entries},
    trackers,
};
use crate::{
    adapters::store::Store,
    model::{BatchId, BatchState, BatchStatus, Channel, Result},
};

/// The longest time between two looks at a pull request. One on which nothing happens is looked at less and less often,
/// to spare the rate limit.
const LONGEST_BETWEEN_LOOKS: Duration = Duration::from_secs(15 * 60);
const CLEAN_EVERY: Duration = Duration::from_secs(3600);
/// After the start or a reload, a trouble that has not been found again in this time is over.
const TIME_TO_FIND_TROUBLES: Duration = Duration::from_secs(20);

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

/// The task that publishes a project's finished batches and removes its old ones. It runs on a thread of its own.
pub(super) struct Upkeep {
    project: Project,
    /// When each publication is next looked at, by its key.
    look_times: HashMap<String, LookTimes>,
    cleaned_at: Option<Instant>,
    /// When the troubles were marked as possibly over. It is `None` once those that were not found again have been
    /// ended.
    troubles_doubted_at: Option<Instant>,
}

/// The times that decide when a publication is next looked at.
#[derive(Default)]
struct LookTimes {
    /// When the last look succeeded.
    followed_at: Option<Instant>,
    /// When the batch was last published, or first looked at.
    quiet_since: Option<Instant>,
    backoff: Backoff,
}

impl LookTimes {
    /// Whether the next look must still wait. The wait is `every` at least, and grows while nothing happens.
    fn is_too_soon(&self, every: Duration) -> bool {
        let quiet_for = self.quiet_since.map(|since| since.elapsed()).unwrap_or_default();
        let rest = every.max((quiet_for / 10).min(LONGEST_BETWEEN_LOOKS));
        self.followed_at.is_some_and(|at| at.elapsed() < rest)
    }
}

impl Upkeep {
    pub(super) fn new(project: Project) -> Self {
        Self {
            project,
            look_times: HashMap::new(),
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

    /// Ends the troubles that have not been found again some time after the start or a reload.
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

    /// Publishes or follows each stored publication that is due. Of those that share a pull request, only the newest
    /// goes on.
    fn look_after_publications(&mut self) -> Result<()> {
        let publications = self.project.store.service_records::<Publication>()?;
        self.look_times.retain(|key, _| publications.contains_key(key));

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
            self.look_after_publication(&key, &publication)?;
        }
        Ok(())
    }

    /// Publishes one batch or follows its pull request, if that is due and the batch has nothing left to do.
    fn look_after_publication(&mut self, key: &str, publication: &Publication) -> Result<()> {
        let times = self.look_times.entry(key.to_owned()).or_default();
        if publication.is_closed || !times.backoff.is_over() || self.project.closing.is_cancelled() {
            return Ok(());
        }
        let store = &self.project.store;
        let Some((id, _)) = store.batch_with_key(key)? else {
            return Ok(());
        };
        let batch = store.batch(&id)?.status;
        if times.is_too_soon(publication.follow_every.0) && !publication.is_behind(&batch) {
            return Ok(());
        }
        if !batch.status.has_ended() || store.is_owned(&id) || !store.controls(&id)?.is_empty() {
            return Ok(());
        }

        let mut updated = publication.clone();
        let result = publish_or_follow(&self.project, &batch, &mut updated);
        if updated != *publication {
            store.put_service_record(key, &updated)?;
            times.quiet_since = None;
        }

        times.quiet_since.get_or_insert_with(Instant::now);
        match &result {
            Ok(()) => {
                times.backoff = Backoff::default();
                times.followed_at = Some(Instant::now());
            }
            Err(_) => times.backoff.fail(),
        }
        let subject = format!("the pull request of batch {id}");
        self.project.troubles.follow(&subject, "publish_failed", &result);
        Ok(())
    }

    /// Removes the batches, inbox entries and undeliverable notifications that are older than `keep`, and the
    /// publications whose batch has gone.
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
                for notification in store.undelivered(channel)? {
                    if notification.created_at + keep < now {
                        store.settle_notification(notification.id, true)?;
                    }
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

    let (_, jobs) = project.store.batch_and_jobs(id)?;
    let has_landed = jobs.iter().any(|job| job.commit.is_some());
    if has_landed && batch.status != BatchState::Aborted {
        // A request that is open keeps its title.
        let title = if publication.url.is_none() {
            publication.title.clone()
        } else {
            None
        };
        let published = controls.publish(&view, id, title);
        publication.error = published.as_ref().err().map(|error| error.message.clone());
        publication.url = published?.or(publication.url.take());
    }
    publication.published_seq = Some(batch.last_seq);
    Ok(())
}
