//! Decides which job goes next. Jobs are known here by their position in the plan.

use std::collections::{BTreeMap, BTreeSet};

use crate::{
    model::{AfterMode, JobRecord, JobState, Moment},
    plan::Graph,
};

/// Jobs of one lane wait in one line. The throttle may hold one model's starts back, and not another's.
pub(super) type LaneKey = Option<String>;

pub(super) struct Schedule {
    graph: Graph,
    modes: Vec<AfterMode>,
    lanes: Vec<LaneKey>,
    /// For each group, how many of its members have yet to end.
    open: Vec<usize>,
    /// For each job, how many of its groups are open. `None` once it waits for none, or never will run.
    unmet: Vec<Option<usize>>,
    ready: BTreeMap<LaneKey, BTreeSet<usize>>,
    backing_off: BTreeSet<(Moment, usize)>,
}

/// A job that cannot run, and the prerequisite that did not succeed.
pub(super) type Doomed = (usize, usize);

impl Schedule {
    pub(super) fn new(graph: Graph, modes: Vec<AfterMode>, lanes: Vec<LaneKey>) -> Self {
        Self {
            graph,
            modes,
            lanes,
            open: Vec::new(),
            unmet: Vec::new(),
            ready: BTreeMap::new(),
            backing_off: BTreeSet::new(),
        }
    }

    /// Works everything out from the jobs' states.
    #[must_use]
    pub(super) fn rebuild(&mut self, jobs: &[JobRecord]) -> Vec<Doomed> {
        self.open = self.graph.groups.iter().map(|group| group.members.len()).collect();
        let waits = |job: usize| self.graph.needs[job].iter().filter(|group| self.open[**group] > 0).count();
        self.unmet =
            (0..jobs.len()).map(|job| (jobs[job].status.status == JobState::Queued).then(|| waits(job))).collect();
        self.ready.clear();
        let backing_off: BTreeSet<_> = self.backing_off.iter().map(|(_, job)| *job).collect();
        backing_off.into_iter().for_each(|job| self.unmet[job] = None);
        (0..jobs.len()).for_each(|job| self.release_if_met(job));
        let ended = jobs.iter().map(|job| job.status.status).enumerate().filter(|(_, state)| state.has_ended());
        ended.flat_map(|(job, state)| self.ended(job, state == JobState::Success)).collect()
    }

    #[must_use]
    pub(super) fn ended(&mut self, job: usize, succeeded: bool) -> Vec<Doomed> {
        self.withdraw(job);
        let mut doomed = Vec::new();
        for group in self.graph.feeds[job].clone() {
            self.open[group] -= 1;
            if succeeded && self.open[group] > 0 {
                continue;
            }
            for waiter in self.graph.groups[group].waiters.clone() {
                if !succeeded && self.modes[waiter] == AfterMode::Succeeded {
                    doomed.extend(self.unmet[waiter].take().map(|_| (waiter, job)));
                } else if self.open[group] == 0 {
                    self.unmet[waiter] = self.unmet[waiter].map(|unmet| unmet - 1);
                    self.release_if_met(waiter);
                }
            }
        }
        doomed
    }

    fn release_if_met(&mut self, job: usize) {
        if self.unmet[job].take_if(|unmet| *unmet == 0).is_some() {
            self.make_ready(job);
        }
    }

    pub(super) fn make_ready(&mut self, job: usize) {
        self.ready.entry(self.lanes[job].clone()).or_default().insert(job);
    }

    /// It holds no slot meanwhile.
    pub(super) fn back_off(&mut self, job: usize, until: Moment) {
        self.backing_off.insert((until, job));
    }

    pub(super) fn wake(&mut self, now: Moment) {
        while let Some((_, job)) = self.backing_off.first().copied().filter(|(until, _)| *until <= now) {
            self.backing_off.pop_first();
            self.make_ready(job);
        }
    }

    fn withdraw(&mut self, job: usize) {
        self.unmet[job] = None;
        self.backing_off.retain(|(_, other)| *other != job);
        self.ready.get_mut(&self.lanes[job]).map(|line| line.remove(&job));
    }

    /// The lanes with a job that is ready.
    pub(super) fn lanes(&self) -> impl Iterator<Item = &LaneKey> {
        self.ready.iter().filter(|(_, line)| !line.is_empty()).map(|(lane, _)| lane)
    }

    pub(super) fn take(&mut self, lane: &LaneKey) -> Option<usize> {
        self.ready.get_mut(lane)?.pop_first()
    }

    pub(super) fn has_work(&self) -> bool {
        self.lanes().next().is_some() || !self.backing_off.is_empty()
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        self.backing_off.first().map(|(until, _)| *until)
    }

    pub(super) fn prerequisites(&self, job: usize) -> Vec<usize> {
        self.graph.prerequisites(job)
    }
}
