//! Checks each job's `after` against the plan, and against the batches that it reruns.

use std::collections::{BTreeMap, BTreeSet, HashSet};

use super::{
    graph::{Graph, Node, ROWS, WATCH},
    id_index::IdIndex,
    parsed::Plan,
};
use crate::{
    adapters::store::Store,
    input::{locate::KeyPath, source::Fault},
    model::{
        AfterMode, BatchId, BatchSetup, JobId, JobSpec, JobState, Result, WatchSpec,
        text::{did_you_mean, head},
    },
    settings::Settings,
};

impl Plan {
    /// Checks that each `after` names something and that there is no cycle, and fills in each job's `earlier`. `known`
    /// are the jobs that the batch has already, if these are being added to one.
    pub(super) fn link(
        &self,
        jobs: &mut [JobSpec],
        known: &[JobSpec],
        setup: &BatchSetup,
        settings: &Settings,
    ) -> Result<()> {
        let rows = jobs.len() - self.file.jobs.len();
        let after_of = |job: usize| match job.checked_sub(rows) {
            Some(entry) => KeyPath::of("jobs").index(entry).key("after"),
            None => KeyPath::of("matrix").index(job).key("after"),
        };
        let all = || jobs.iter().chain(known);
        let graph = Graph::new(
            &all()
                .map(|job| Node {
                    id: &job.id,
                    after: &job.after,
                    can_be_awaited: job.can_be_awaited(),
                    found_by: job.found_by.as_ref(),
                })
                .collect::<Vec<_>>(),
        );
        if let Some(cycle) = graph.cycle() {
            let ids: Vec<_> = all().map(|job| job.id.as_str()).collect();
            let ring: Vec<_> = cycle.iter().chain(&cycle[..1]).map(|job| ids[*job]).collect();
            let cause = format!(
                "these jobs wait for each other in a cycle: {}; remove one link",
                head(&ring.join(" -> "), 500)
            );
            let place = cycle.iter().find(|job| **job < jobs.len()).map(|job| after_of(*job));
            return Err(self.source.error(&Fault(place.unwrap_or_default(), cause)));
        }
        let earlier: Vec<_> = self.earlier_jobs(jobs, settings)?.into_iter().collect();
        let mut earlier_ids = IdIndex::new(earlier.iter().map(|(id, _)| id.as_str()).zip(0..));
        let watch_ids: BTreeSet<_> = setup.watches.iter().filter_map(|watch| watch.id.as_deref()).collect();
        for job in 0..jobs.len() {
            let mut found = Vec::new();
            for (index, entry) in jobs[job].after.iter().enumerate() {
                let refusal = |cause| Err(self.source.error(&Fault(after_of(job).index(index), cause)));
                if let Some(watch) = entry.strip_prefix(WATCH) {
                    if watch_ids.contains(watch) {
                        continue;
                    }
                    let nearest = did_you_mean(watch, watch_ids.iter().copied());
                    return refusal(format!(
                        "`{}` is none of the plan's `watches`{nearest}",
                        head(watch, 100)
                    ));
                }
                if entry
                    .strip_prefix(ROWS)
                    .is_some_and(|id| setup.rows.as_ref().is_none_or(|rows| rows.from.as_str() != id))
                {
                    return refusal(format!(
                        "`{}` needs that job as the plan's `matrix.from`",
                        head(entry, 100)
                    ));
                }
                let before = found.len();
                for (id, (batch, state)) in earlier_ids.named_by(entry).into_iter().map(|place| &earlier[place]) {
                    if *state != JobState::Success && jobs[job].after_mode == AfterMode::Succeeded {
                        return refusal(format!(
                            "`{}` follows `{id}`, which is {state} in batch {batch}; run that one again too",
                            jobs[job].id
                        ));
                    }
                    found.push((batch.clone(), id.clone()));
                }
                if found.len() == before && graph.groups[graph.needs[job][index]].members.is_empty() {
                    let nearest = did_you_mean(entry, jobs.iter().chain(known).map(|job| job.id.as_str()));
                    return refusal(format!("`{}` names no other job{nearest}", head(entry, 100)));
                }
            }
            found.sort();
            found.dedup();
            jobs[job].earlier = found;
        }
        Ok(())
    }

    /// The latest run of each job of the parent batch, and of its parents, that this plan does not run again.
    fn earlier_jobs(&self, jobs: &[JobSpec], settings: &Settings) -> Result<BTreeMap<JobId, (BatchId, JobState)>> {
        let store = Store::at(settings.state_dir());
        let mut earlier = BTreeMap::new();
        let own: HashSet<_> = jobs.iter().map(|job| &job.id).collect();
        let has_prerequisites = jobs.iter().any(|job| !job.after.is_empty());
        let mut parent = if has_prerequisites {
            self.file.parent_batch_id.clone()
        } else {
            None
        };
        // A parent that was cleaned away has nothing to hand on.
        while let Some((batch, jobs)) = parent.and_then(|id| store.batch_and_jobs(&id).ok()) {
            for job in jobs
                .iter()
                .map(|job| job.status())
                .filter(|job| !own.contains(&job.id) && !job.id.is_a_try())
            {
                earlier
                    .entry(job.id)
                    .or_insert_with(|| (batch.status.batch_id.clone(), job.status));
            }
            parent = batch.status.parent_batch_id;
        }
        Ok(earlier)
    }
}

/// A warning for each watch that nothing waits for.
pub(super) fn unawaited_watch_warnings(watches: &[WatchSpec], jobs: &[JobSpec]) -> Vec<String> {
    let entries = jobs
        .iter()
        .flat_map(|job| &job.after)
        .filter_map(|entry| entry.strip_prefix(WATCH));
    let members = watches.iter().flat_map(|watch| &watch.members).map(String::as_str);
    let awaited: HashSet<_> = entries.chain(members).collect();
    let idle = watches
        .iter()
        .filter_map(|watch| watch.id.as_deref())
        .filter(|id| !awaited.contains(id));
    idle.map(|id| format!("no job has `{WATCH}{id}` in its `after`, so that watch ends with the last job"))
        .collect()
}
