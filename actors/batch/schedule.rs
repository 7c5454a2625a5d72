//! Decides which job goes next. Jobs are known here by their position in the plan.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use crate::{
    model::{AfterMode, FailureKind, JobRecord, JobState, Moment},
    plan::Graph,
};

/// Jobs of one lane wait in one line. The throttle may hold one model's starts back, and not another's.
pub(super) type LaneKey = Option<String>;

/// Lowest goes first: what was put first, then longer chains, then plan order.
type Rank = (bool, Reverse<usize>, usize);

/// What the schedule needs to know of a job.
pub(super) struct Entry {
    pub mode: AfterMode,
    pub lane: LaneKey,
    pub first: bool,
    pub standing: Standing,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Standing {
    Queued,
    /// It runs, or waits for something that the schedule knows nothing of.
    Busy,
    Succeeded,
    Failed,
}

#[derive(Default)]
pub(super) struct Schedule {
    graph: Graph,
    entries: Vec<(Entry, Rank)>,
    /// For each group, how many of its members have yet to end.
    open: Vec<usize>,
    /// The group of each watch that has not ended.
    watched: BTreeMap<String, usize>,
    /// For each job, how many of its groups are open. `None` once it waits for none, or never will run.
    unmet: Vec<Option<usize>>,
    ready: BTreeMap<LaneKey, BTreeSet<Rank>>,
    /// Ready, but for a job that is under way.
    set_aside: BTreeSet<usize>,
    backing_off: BTreeSet<(Moment, usize)>,
}

/// A job that cannot run, and the prerequisite that did not succeed.
pub(super) type Doomed = (usize, usize);

impl Schedule {
    /// Works everything out afresh. Only backoffs carry over.
    #[must_use]
    pub(super) fn rebuild(&mut self, graph: Graph, entries: Vec<Entry>, chains_first: bool) -> Vec<Doomed> {
        let chains = if chains_first { graph.chains() } else { vec![0; entries.len()] };
        let open: Vec<_> =
            graph.groups.iter().map(|group| group.members.len() + usize::from(group.watch.is_some())).collect();
        let watched = (0..open.len()).filter_map(|group| Some((graph.groups[group].watch.clone()?, group))).collect();
        let waits = |job: usize| graph.needs[job].iter().filter(|group| open[**group] > 0).count();
        let mut unmet: Vec<_> = entries
            .iter()
            .enumerate()
            .map(|(job, entry)| (entry.standing == Standing::Queued).then(|| waits(job)))
            .collect();
        self.backing_off.iter().for_each(|(_, job)| unmet[*job] = None);
        let standings: Vec<_> = entries.iter().map(|entry| entry.standing).enumerate().collect();
        let ranked = |(job, entry): (usize, Entry)| {
            let rank = (!entry.first, Reverse(chains[job]), job);
            (entry, rank)
        };
        let (entries, backing_off) =
            (entries.into_iter().enumerate().map(ranked).collect(), std::mem::take(&mut self.backing_off));
        *self = Self { graph, entries, open, watched, unmet, backing_off, ..Self::default() };
        standings.iter().for_each(|(job, _)| self.release_if_met(*job));
        let ended =
            standings.into_iter().filter(|(_, standing)| matches!(standing, Standing::Succeeded | Standing::Failed));
        ended.flat_map(|(job, standing)| self.ended(job, standing == Standing::Succeeded)).collect()
    }

    /// Of the jobs that never started, those whose prerequisites no longer hold a failure.
    pub(super) fn revivable(&self, jobs: &[JobRecord]) -> Vec<usize> {
        let (mut spoiled, mut revivable) = (vec![false; self.graph.groups.len()], Vec::new());
        for job in self.graph.order() {
            let status = &jobs[job].status;
            if status.failure_kind == FailureKind::DependencyFailed
                && !self.graph.needs[job].iter().any(|group| spoiled[*group])
            {
                revivable.push(job);
            } else if matches!(status.status, JobState::Error | JobState::Aborted) {
                self.graph.feeds[job].iter().for_each(|group| spoiled[*group] = true);
            }
        }
        revivable
    }

    #[must_use]
    pub(super) fn ended(&mut self, job: usize, succeeded: bool) -> Vec<Doomed> {
        self.withdraw(job);
        self.look_again();
        let groups = self.graph.feeds[job].clone().into_iter();
        groups.flat_map(|group| self.one_fewer(group, succeeded)).map(|waiter| (waiter, job)).collect()
    }

    /// Returns the jobs that now never can start.
    #[must_use]
    pub(super) fn watch_ended(&mut self, watch: &str, succeeded: bool) -> Vec<usize> {
        self.watched.remove(watch).map(|group| self.one_fewer(group, succeeded)).unwrap_or_default()
    }

    fn one_fewer(&mut self, group: usize, succeeded: bool) -> Vec<usize> {
        let mut doomed = Vec::new();
        self.open[group] -= 1;
        if succeeded && self.open[group] > 0 {
            return doomed;
        }
        for waiter in self.graph.groups[group].waiters.clone() {
            if !succeeded && self.entries[waiter].0.mode == AfterMode::Succeeded {
                doomed.extend(self.unmet[waiter].take().map(|_| waiter));
            } else if self.open[group] == 0 {
                self.unmet[waiter] = self.unmet[waiter].map(|unmet| unmet - 1);
                self.release_if_met(waiter);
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
        let (entry, rank) = &self.entries[job];
        self.ready.entry(entry.lane.clone()).or_default().insert(*rank);
    }

    /// The jobs at the front of their lines.
    pub(super) fn heads(&self) -> impl Iterator<Item = usize> {
        self.ready.values().filter_map(|line| line.first().map(|rank| rank.2))
    }

    pub(super) fn set_aside(&mut self, job: usize) {
        self.leave_line(job);
        self.set_aside.insert(job);
    }

    /// Something has ended, so what was set aside may be free to go.
    pub(super) fn look_again(&mut self) {
        std::mem::take(&mut self.set_aside).into_iter().for_each(|job| self.make_ready(job));
    }

    fn leave_line(&mut self, job: usize) {
        let (entry, rank) = &self.entries[job];
        self.ready.get_mut(&entry.lane).map(|line| line.remove(rank));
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
        self.set_aside.remove(&job);
        self.leave_line(job);
    }

    /// The lanes with a job that is ready.
    pub(super) fn lanes(&self) -> impl Iterator<Item = &LaneKey> {
        self.ready.iter().filter(|(_, line)| !line.is_empty()).map(|(lane, _)| lane)
    }

    pub(super) fn take(&mut self, lane: &LaneKey) -> Option<usize> {
        self.ready.get_mut(lane)?.pop_first().map(|rank| rank.2)
    }

    pub(super) fn has_work(&self) -> bool {
        let mut behind_watches = self.watched.values().flat_map(|group| &self.graph.groups[*group].waiters);
        self.lanes().next().is_some()
            || !self.backing_off.is_empty()
            || behind_watches.any(|job| self.unmet[*job].is_some())
    }

    pub(super) fn deadline(&self) -> Option<Moment> {
        self.backing_off.first().map(|(until, _)| *until)
    }

    pub(super) fn prerequisites(&self, job: usize) -> Vec<usize> {
        self.graph.prerequisites(job)
    }
}
