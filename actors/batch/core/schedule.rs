//! Indexes over the jobs' phases: who stands where, who may start, and who never can. `moved` keeps all of them.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
    sync::Arc,
};

pub(in crate::batch) use super::ready_queues::LaneKey;
use super::{
    facts::JobFacts,
    ledger::Ledger,
    phase_kind::PhaseKind,
    ready_queues::{Obstacle, Rank, ReadyQueues},
};
use crate::{
    model::{AfterMode, BatchSetup, FailureKind, JobRecord, Moment, TryPhase, WatchState},
    plan::{Graph, Node},
};

/// The indexes that say which jobs are in each phase, and which may start.
pub(super) struct Schedule {
    graph: Arc<Graph>,
    /// A number that goes up whenever a job that had settled is reopened, or the graph changes.
    generation: u64,
    entries: Vec<Entry>,
    /// How far each of the graph's groups is. A group is the prerequisites that one entry of `after` names.
    groups: Vec<Progress>,
    by_phase: BTreeMap<PhaseKind, BTreeSet<usize>>,
    backing_off: BTreeSet<(Moment, usize)>,
    /// The group of each watch that has not ended.
    open_watches: BTreeMap<String, usize>,
    /// How each of the other watches ended.
    ended_watches: BTreeMap<String, WatchState>,
    ready_queues: ReadyQueues,
    /// Queued jobs with a prerequisite that did not succeed. Each is looked at again as it is taken, since that may
    /// have been mended.
    blocked_for_good: Vec<usize>,
}

/// What the schedule knows of one job.
struct Entry {
    kind: PhaseKind,
    /// When the job's backoff ends, while it is in one.
    until: Option<Moment>,
    /// Whether the job's prerequisites must succeed, and not only end.
    needs_success: bool,
    lane: LaneKey,
    rank: Rank,
    /// How many of the job's groups of prerequisites have a member that has yet to end.
    unmet: usize,
}

/// How far one group of prerequisites is.
struct Progress {
    /// How many of its members have yet to end. A watch counts as one.
    open: usize,
    /// The members that have failed or were cancelled.
    failed: BTreeSet<usize>,
}

/// The prerequisite that did not succeed.
pub(super) enum FailedPrerequisite {
    Job(usize),
    Watch(String, WatchState),
}

/// A job's prerequisites. Listing them may take long, so that is left to whoever needs the list.
pub(in crate::batch) struct Prerequisites {
    graph: Arc<Graph>,
    job: usize,
    /// The schedule's generation, or `None` if a prerequisite has been reopened since the job started.
    pub generation: Option<u64>,
}

impl Prerequisites {
    /// The groups of prerequisites that the job waits for. Within a generation, jobs with the same groups have the same
    /// prerequisites, which have ended the same way.
    pub(in crate::batch) fn groups(&self) -> &[usize] {
        &self.graph.needs[self.job]
    }

    /// How many prerequisites there are. One that two entries of `after` name counts twice.
    pub(in crate::batch) fn count(&self) -> usize {
        self.groups()
            .iter()
            .map(|group| self.graph.groups[*group].members.len())
            .sum()
    }

    pub(in crate::batch) fn positions(&self) -> Vec<usize> {
        self.graph.prerequisites(self.job)
    }
}

impl Schedule {
    pub(super) fn new(ledger: &Ledger, facts: &[JobFacts], setup: &BatchSetup) -> Self {
        let jobs = ledger.jobs();
        let nodes = jobs.iter().zip(facts);
        let nodes = nodes.map(|(job, facts)| Node {
            id: &job.id,
            after: &facts.after,
            can_be_awaited: facts.can_be_awaited,
            found_by: facts.found_by.as_ref(),
        });
        let graph = Graph::new(&nodes.collect::<Vec<_>>());
        let chains = if setup.queue.is_some() {
            graph.chains()
        } else {
            vec![0; jobs.len()]
        };
        let open = graph
            .groups
            .iter()
            .map(|group| group.members.len() + usize::from(group.watch.is_some()));
        let groups: Vec<_> = open
            .map(|open| Progress {
                open,
                failed: BTreeSet::new(),
            })
            .collect();
        let entry = |job: usize| Entry {
            kind: PhaseKind::Queued,
            until: None,
            needs_success: facts[job].after_mode == AfterMode::Succeeded,
            lane: setup
                .settings
                .throttle
                .enabled
                .then(|| facts[job].models.escalation_order[0].clone()),
            rank: Rank {
                is_put_first: Reverse(jobs[job].first),
                chain: Reverse(chains[ledger.try_links().owner(job)]),
                job,
            },
            unmet: graph.needs[job].iter().filter(|group| groups[**group].open > 0).count(),
        };
        let watches = graph.groups.iter().enumerate();
        let mut schedule = Self {
            entries: (0..jobs.len()).map(entry).collect(),
            open_watches: watches
                .filter_map(|(number, group)| Some((group.watch.clone()?, number)))
                .collect(),
            groups,
            graph: Arc::new(graph),
            generation: 0,
            by_phase: [(PhaseKind::Queued, (0..jobs.len()).collect())].into(),
            backing_off: BTreeSet::new(),
            ended_watches: BTreeMap::new(),
            ready_queues: ReadyQueues::default(),
            blocked_for_good: Vec::new(),
        };
        for (job, record) in jobs.iter().enumerate() {
            schedule.moved(job, record);
        }
        for job in 0..jobs.len() {
            schedule.consider(job);
        }
        schedule
    }

    /// Takes in the jobs that were added. A pattern of an earlier job may name them.
    pub(super) fn extend(&mut self, ledger: &Ledger, facts: &[JobFacts], setup: &BatchSetup) {
        let before = std::mem::replace(self, Self::new(ledger, facts, setup));
        self.generation = before.generation + 1;
        for (watch, state) in before.ended_watches {
            self.watch_ended(watch, state);
        }
    }

    /// Brings every index up to date after a job's phase has changed.
    pub(super) fn moved(&mut self, job: usize, record: &JobRecord) {
        let entry = &mut self.entries[job];
        let to = PhaseKind::of(record);
        let from = std::mem::replace(&mut entry.kind, to);
        if from == to {
            return;
        }
        self.by_phase.entry(from).or_default().remove(&job);
        self.by_phase.entry(to).or_default().insert(job);
        if let Some(until) = entry.until.take() {
            self.backing_off.remove(&(until, job));
        }
        if let TryPhase::BackingOff { until } = record.try_phase() {
            entry.until = Some(*until);
            self.backing_off.insert((*until, job));
        }
        if from == PhaseKind::Queued {
            self.ready_queues.leave(&entry.lane, entry.rank);
        }
        let holds_areas = |kind| PhaseKind::HOLDING_AREAS.contains(&kind);
        if to.is_settled() || holds_areas(from) && !holds_areas(to) {
            self.ready_queues.look_again();
        }
        self.generation += u64::from(from.is_settled());
        for group in &Arc::clone(&self.graph).feeds[job] {
            if from.is_settled() {
                self.reopen(*group, job);
            } else if to.is_settled() {
                let failed = &mut self.groups[*group].failed;
                let is_first_failure = to.fails_its_dependents() && failed.insert(job) && failed.len() == 1;
                self.settle(*group, is_first_failure);
            }
        }
        self.consider(job);
    }

    /// Settles the group that waits for a watch. A watch that was closed before it ended counts as failed.
    pub(super) fn watch_ended(&mut self, watch: String, state: WatchState) {
        let group = self.open_watches.remove(&watch);
        self.ended_watches.entry(watch).or_insert(state);
        if let Some(group) = group {
            self.settle(group, state != WatchState::Succeeded);
        }
    }

    /// Notes that one member of a group has ended, and looks again at the group's waiters if that matters to them.
    fn settle(&mut self, group: usize, is_first_failure: bool) {
        self.groups[group].open -= 1;
        let is_closed = self.groups[group].open == 0;
        if is_closed || is_first_failure {
            for waiter in &Arc::clone(&self.graph).groups[group].waiters {
                self.entries[*waiter].unmet -= usize::from(is_closed);
                self.consider(*waiter);
            }
        }
    }

    /// Notes that a member of a group runs again, so that the group's waiters have to wait again.
    fn reopen(&mut self, group: usize, member: usize) {
        self.groups[group].failed.remove(&member);
        self.groups[group].open += 1;
        if self.groups[group].open == 1 {
            for waiter in &self.graph.groups[group].waiters {
                let entry = &mut self.entries[*waiter];
                entry.unmet += 1;
                self.ready_queues.leave(&entry.lane, entry.rank);
            }
        }
    }

    /// Puts a queued job in its ready queue if its prerequisites are met, or in `blocked_for_good` if one has failed.
    fn consider(&mut self, job: usize) {
        let entry = &self.entries[job];
        if entry.kind == PhaseKind::Queued && self.failed_prerequisite(job).is_some() {
            self.blocked_for_good.push(job);
        } else if entry.kind == PhaseKind::Queued && entry.unmet == 0 {
            self.ready_queues.join(&entry.lane, entry.rank);
        }
    }

    /// A prerequisite that keeps the job from ever starting, if it has one.
    fn failed_prerequisite(&self, job: usize) -> Option<FailedPrerequisite> {
        if !self.entries[job].needs_success {
            return None;
        }
        self.graph.needs[job]
            .iter()
            .find_map(|group| self.failure_in_group(*group))
    }

    fn failure_in_group(&self, group: usize) -> Option<FailedPrerequisite> {
        if let Some(job) = self.groups[group].failed.first() {
            return Some(FailedPrerequisite::Job(*job));
        }
        let watch = self.graph.groups[group].watch.as_ref()?;
        let (watch, state) = self.ended_watches.get_key_value(watch)?;
        (*state != WatchState::Succeeded).then(|| FailedPrerequisite::Watch(watch.clone(), *state))
    }

    /// Takes the next queued job that can never start, with the prerequisite that is the cause.
    pub(super) fn take_job_behind_a_failure(&mut self) -> Option<(usize, FailedPrerequisite)> {
        while let Some(job) = self.blocked_for_good.pop() {
            if self.entries[job].kind == PhaseKind::Queued
                && let Some(prerequisite) = self.failed_prerequisite(job)
            {
                return Some((job, prerequisite));
            }
            self.consider(job);
        }
        None
    }

    /// The jobs that failed for a prerequisite, and whose prerequisites no longer hold a failure.
    pub(super) fn revivable(&self, jobs: &[JobRecord]) -> Vec<usize> {
        let mut holds_a_failure = vec![false; self.groups.len()];
        let mut revivable = Vec::new();
        for job in self.graph.order() {
            let kind = jobs[job].failure_kind();
            if kind == FailureKind::DependencyFailed
                && !self.graph.needs[job].iter().any(|group| holds_a_failure[*group])
            {
                revivable.push(job);
            } else if kind != FailureKind::None {
                for group in self.graph.feeds[job].iter() {
                    holds_a_failure[*group] = true;
                }
            }
        }
        revivable
    }

    /// The jobs that come after this one, directly or through others.
    pub(super) fn followers(&self, job: usize) -> BTreeSet<usize> {
        let mut followers = BTreeSet::new();
        let mut seen = BTreeSet::new();
        let mut open = vec![job];
        while let Some(job) = open.pop() {
            for group in &self.graph.feeds[job] {
                if !seen.insert(*group) {
                    continue;
                }
                for waiter in &self.graph.groups[*group].waiters {
                    if followers.insert(*waiter) {
                        open.push(*waiter);
                    }
                }
            }
        }
        followers
    }

    pub(super) fn put_first(&mut self, job: usize) {
        let entry = &mut self.entries[job];
        self.ready_queues.leave(&entry.lane, entry.rank);
        entry.rank.is_put_first = Reverse(true);
        self.consider(job);
    }

    pub(super) fn set_aside(&mut self, job: usize, obstacle: Obstacle) {
        self.ready_queues
            .set_aside(&self.entries[job].lane, self.entries[job].rank, obstacle);
    }

    /// The jobs that are in this phase, in plan order.
    pub(super) fn jobs(&self, kind: PhaseKind) -> impl Iterator<Item = usize> {
        self.by_phase.get(&kind).into_iter().flatten().copied()
    }

    pub(super) fn count(&self, kind: PhaseKind) -> usize {
        self.by_phase.get(&kind).map_or(0, BTreeSet::len)
    }

    /// The job at the front of each lane's ready queue.
    pub(super) fn heads(&self) -> impl Iterator<Item = (&LaneKey, usize)> {
        self.ready_queues.heads()
    }

    /// The job at the front of this lane's ready queue.
    pub(super) fn head_of(&self, lane: &LaneKey) -> Option<usize> {
        let (_, job) = self.heads().find(|(key, _)| *key == lane)?;
        Some(job)
    }

    /// Whether a job is ready, or will be through time or a watch.
    pub(super) fn has_work(&self) -> bool {
        let mut behind_watches = self
            .open_watches
            .values()
            .flat_map(|group| &self.graph.groups[*group].waiters);
        self.heads().next().is_some()
            || !self.backing_off.is_empty()
            || behind_watches.any(|job| self.entries[*job].kind == PhaseKind::Queued)
    }

    pub(super) fn has_set_aside(&self) -> bool {
        self.ready_queues.has_set_aside()
    }

    /// When the first backoff ends.
    pub(super) fn deadline(&self) -> Option<Moment> {
        self.backing_off.first().map(|(until, _)| *until)
    }

    /// A job whose backoff has ended.
    pub(super) fn first_due(&self, now: Moment) -> Option<usize> {
        self.backing_off
            .first()
            .filter(|(until, _)| *until <= now)
            .map(|(_, job)| *job)
    }

    pub(super) fn prerequisites(&self, job: usize) -> Prerequisites {
        Prerequisites {
            graph: Arc::clone(&self.graph),
            job,
            generation: (self.entries[job].unmet == 0).then_some(self.generation),
        }
    }
}
