//! Decides which candidates are checked together, and which of those rounds run side by side.
//!
//! Most work is good, so rounds form a *train*: each is built on the commit that the one ahead would land, and lands as
//! soon as that one has. A failure makes the rounds behind it worthless, so the train is cut to one round then, and
//! grows by one with each pass. The other trees sort work meanwhile: they check groups on the tip, and halve those that
//! fail. Work that passes there is *cleared*, and all of it later joins the train as one round.
//!
//! The planner only proposes. A round moves the branch only to a commit that the round itself has checked.

#[cfg(test)]
mod simulation;

use std::{
    collections::{BTreeMap, HashMap, VecDeque},
    hash::Hash,
};

/// How much the planner may put in one round, and run at once.
#[derive(Clone, Copy, Debug)]
pub(super) struct PlannerLimits {
    /// The most candidates that are checked together for the first time. With 1, each commit is checked by itself.
    pub group_size: usize,
    /// The most rounds that run at once.
    pub trees: usize,
}

/// What may be checked with a candidate, or beside it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Grouping {
    /// One run can stand for all the candidates that have this number.
    With(u64),
    /// The candidate needs a round of its own.
    Alone,
    /// The candidate needs a round of its own, with no other round running.
    Exclusive,
}

/// A round that is to start.
#[derive(Debug, PartialEq)]
pub(super) struct PlannedRound<Id> {
    /// The number of the tree that the round runs in, from 0. No other running round has it.
    pub tree: usize,
    pub candidates: Vec<Id>,
    pub position: Position,
}

/// What a round builds its candidates on.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Position {
    /// The round is on the train: behind the round in this tree, or else at its head.
    OnTheTrain { behind: Option<usize> },
    /// The round builds on the tip. It lands only if the train is empty and the tip has not moved.
    BesideTheTrain,
}

/// What a round has found out about the candidates that it checked. It has nothing to do with a linter's findings.
#[derive(Clone, Debug, PartialEq)]
pub(super) enum Finding<Id> {
    Landed,
    /// These candidates have passed, but not on the commit that the branch has now.
    Passed(Vec<Id>),
    /// These candidates have failed together. The failure points at those in `named`.
    Failed {
        candidates: Vec<Id>,
        named: Vec<Id>,
    },
    /// The round's one candidate has failed, and has been sent back to its job.
    Blamed,
    /// The candidate can only be judged while the tip stands still.
    NeedsAStillTip(Id),
    /// The round was stopped, or had nothing to check.
    Nothing,
}

impl<Id: PartialEq> Finding<Id> {
    /// Whether the finding names this candidate, so that the planner files it by the finding and not as unchecked.
    pub(super) fn is_about(&self, candidate: &Id) -> bool {
        match self {
            Self::Passed(candidates) | Self::Failed { candidates, .. } => candidates.contains(candidate),
            Self::NeedsAStillTip(other) => other == candidate,
            Self::Landed | Self::Blamed | Self::Nothing => false,
        }
    }
}

/// The planner's state: the candidates that wait, sorted by what is known of them, and the rounds that run.
pub(super) struct Planner<Id> {
    limits: PlannerLimits,
    groupings: HashMap<Id, Grouping>,
    /// The candidates that nothing is known about, oldest first.
    unchecked: VecDeque<Id>,
    /// Groups that hold a failure.
    suspects: VecDeque<Vec<Id>>,
    /// The candidates that have passed beside the train, and wait to join it.
    cleared: VecDeque<Id>,
    /// The running rounds, by the number of their tree.
    running: BTreeMap<usize, Running<Id>>,
    /// The trees of the train's rounds, from its head.
    train: Vec<usize>,
    /// How long the train may be now.
    window: usize,
}

/// What the planner remembers of a running round.
struct Running<Id> {
    /// Whether no other round may run beside this one.
    is_exclusive: bool,
    /// Whether the round's candidates have all passed beside the train.
    is_cleared: bool,
    /// The rest of the suspect group whose first half the round checks. If that half passes, the failure is here.
    other_half: Vec<Id>,
}

impl<Id: Clone + Eq + Hash> Planner<Id> {
    pub(super) fn new(limits: PlannerLimits) -> Self {
        Self {
            limits,
            groupings: HashMap::new(),
            unchecked: VecDeque::new(),
            suspects: VecDeque::new(),
            cleared: VecDeque::new(),
            running: BTreeMap::new(),
            train: Vec::new(),
            window: limits.trees,
        }
    }

    pub(super) fn set_limits(&mut self, limits: PlannerLimits) {
        self.limits = limits;
        self.window = self.window.min(limits.trees);
    }

    pub(super) fn add(&mut self, candidate: Id, grouping: Grouping) {
        self.groupings.insert(candidate.clone(), grouping);
        self.unchecked.push_back(candidate);
    }

    /// Forgets a candidate that no round has. Its group may have held no other failure, so it is no longer suspect.
    pub(super) fn remove(&mut self, candidate: &Id) {
        let mut no_longer_suspect = Vec::new();
        let other_halves = self.running.values_mut().map(|round| &mut round.other_half);
        for group in self.suspects.iter_mut().chain(other_halves) {
            if group.contains(candidate) {
                no_longer_suspect.append(group);
            }
        }
        self.suspects.retain(|group| !group.is_empty());
        self.put_back(no_longer_suspect);
        self.unchecked.retain(|other| other != candidate);
        self.cleared.retain(|other| other != candidate);
        self.groupings.remove(candidate);
    }

    /// Forgets a candidate that has its fate.
    pub(super) fn forget_settled(&mut self, candidate: &Id) {
        self.groupings.remove(candidate);
    }

    pub(super) fn is_the_train_empty(&self) -> bool {
        self.train.is_empty()
    }

    /// The next round to start, if there is work and a tree for it.
    pub(super) fn next_round(&mut self) -> Option<PlannedRound<Id>> {
        if self.running.len() >= self.limits.trees || self.running.values().any(|round| round.is_exclusive) {
            return None;
        }
        self.round_of_cleared_work_that_is_due()
            .or_else(|| self.round_of_suspects_that_are_due())
            .or_else(|| self.round_of_unchecked_work())
            .or_else(|| self.round_of_suspects())
            .or_else(|| self.round_of_cleared_work())
            .or_else(|| self.round_of_an_other_half())
    }

    /// Starts a round of cleared work, if enough of it waits. One run lands any amount of cleared work, so that work
    /// takes a tree from the search only once there is much of it.
    fn round_of_cleared_work_that_is_due(&mut self) -> Option<PlannedRound<Id>> {
        let PlannerLimits { group_size, trees } = self.limits;
        if group_size > 1 && self.cleared.len() < group_size * trees {
            return None;
        }
        self.round_of_cleared_work()
    }

    /// Starts a round of cleared work on the train, if the train has room.
    fn round_of_cleared_work(&mut self) -> Option<PlannedRound<Id>> {
        let checks_each_commit = self.limits.group_size == 1;
        // Cleared work seldom fails, so where each of its commits needs a run, those runs need no window.
        let is_all_cleared = self.train.iter().all(|tree| self.running[tree].is_cleared);
        let has_room = self.train.len() < self.window || checks_each_commit && is_all_cleared;
        if !has_room || self.cleared.is_empty() {
            return None;
        }
        let most = if checks_each_commit { 1 } else { usize::MAX };
        let candidates = take_group(&mut self.cleared, &self.groupings, most);
        let round = self.start(candidates, true);
        self.running.get_mut(&round.tree)?.is_cleared = true;
        Some(round)
    }

    /// Starts a round of suspects, if there are enough groups of them to fill the trees. Until then new work goes
    /// first, since the search ends soonest if it begins everywhere at once. The bound keeps a steady stream of new
    /// work from holding suspects up for ever.
    fn round_of_suspects_that_are_due(&mut self) -> Option<PlannedRound<Id>> {
        if self.suspects.len() < self.limits.trees {
            return None;
        }
        self.round_of_suspects()
    }

    /// Starts a round of the oldest unchecked work: on the train if that has room, and otherwise beside it.
    fn round_of_unchecked_work(&mut self) -> Option<PlannedRound<Id>> {
        if self.groupings[self.unchecked.front()?] == Grouping::Exclusive {
            if !self.running.is_empty() || !self.suspects.is_empty() || !self.cleared.is_empty() {
                return None;
            }
            let candidates = Vec::from_iter(self.unchecked.pop_front());
            let round = self.start(candidates, false);
            self.running.get_mut(&round.tree)?.is_exclusive = true;
            return Some(round);
        }
        let candidates = take_group(&mut self.unchecked, &self.groupings, self.limits.group_size);
        Some(self.start(candidates, self.train.len() < self.window))
    }

    /// Starts a round beside the train for the first half of the oldest suspect group.
    fn round_of_suspects(&mut self) -> Option<PlannedRound<Id>> {
        let mut first_half = self.suspects.pop_front()?;
        let other_half = first_half.split_off((first_half.len() / 2).max(1));
        let round = self.start(first_half, false);
        self.running.get_mut(&round.tree)?.other_half = other_half;
        Some(round)
    }

    /// Starts a round for the largest half that a running round has set aside. This uses a tree that would be idle, and
    /// saves a run later if that half is good.
    fn round_of_an_other_half(&mut self) -> Option<PlannedRound<Id>> {
        let largest = self.running.values_mut().max_by_key(|round| round.other_half.len())?;
        let candidates = std::mem::take(&mut largest.other_half);
        if candidates.is_empty() {
            return None;
        }
        Some(self.start(candidates, false))
    }

    /// Records a new round in the first free tree.
    fn start(&mut self, candidates: Vec<Id>, joins_the_train: bool) -> PlannedRound<Id> {
        let mut tree = 0;
        while self.running.contains_key(&tree) {
            tree += 1;
        }
        let running = Running {
            is_exclusive: false,
            is_cleared: false,
            other_half: Vec::new(),
        };
        self.running.insert(tree, running);
        let mut position = Position::BesideTheTrain;
        if joins_the_train {
            let behind = self.train.last().copied();
            position = Position::OnTheTrain { behind };
            self.train.push(tree);
        }
        PlannedRound {
            tree,
            candidates,
            position,
        }
    }

    /// Takes the end of the round in this tree. `unchecked` are its candidates that it has learnt nothing about.
    /// Returns the trees of the rounds that were built on it in vain, which the caller is to stop.
    pub(super) fn round_ended(&mut self, tree: usize, finding: Finding<Id>, unchecked: Vec<Id>) -> Vec<usize> {
        let Some(round) = self.running.remove(&tree) else {
            return Vec::new();
        };
        let mut built_in_vain = Vec::new();
        if let Some(place) = self.train.iter().position(|other| *other == tree) {
            self.train.remove(place);
            if finding != Finding::Landed {
                built_in_vain = self.train.split_off(place);
            }
        }
        let has_passed = matches!(finding, Finding::Landed | Finding::Passed(_));
        if has_passed && !round.other_half.is_empty() {
            self.suspects.push_back(round.other_half);
        } else {
            self.put_back(round.other_half);
        }
        if round.is_cleared && finding == Finding::Nothing && self.limits.group_size > 1 && unchecked.len() > 1 {
            self.cleared.extend(unchecked);
        } else {
            self.put_back(unchecked);
        }
        match finding {
            Finding::Landed => self.widen_the_window(),
            Finding::Passed(candidates) if round.is_exclusive => self.put_back(candidates),
            Finding::Passed(candidates) => {
                self.widen_the_window();
                self.cleared.extend(candidates);
            }
            Finding::Failed { candidates, named } => {
                self.window = 1;
                self.suspect(candidates, &named);
            }
            Finding::Blamed => self.window = 1,
            Finding::NeedsAStillTip(candidate) => {
                self.groupings.insert(candidate.clone(), Grouping::Exclusive);
                self.unchecked.push_back(candidate);
            }
            Finding::Nothing => {}
        }
        built_in_vain
    }

    /// Lets the train grow by one round, unless a failure is still being searched for, which shows that more are
    /// likely.
    fn widen_the_window(&mut self) {
        let is_searching = !self.suspects.is_empty() || self.running.values().any(|round| !round.other_half.is_empty());
        if !is_searching {
            self.window = (self.window + 1).min(self.limits.trees);
        }
    }

    /// Makes suspects of candidates that have failed together. If the failure points at some of them, only those are
    /// searched, and the rest start again as unchecked.
    fn suspect(&mut self, candidates: Vec<Id>, named: &[Id]) {
        let (named, rest): (Vec<_>, Vec<_>) = candidates.into_iter().partition(|id| named.contains(id));
        if named.is_empty() {
            self.suspects.push_back(rest);
        } else {
            self.suspects.push_back(named);
            self.put_back(rest);
        }
    }

    /// Puts candidates at the front of the unchecked ones, in their order.
    fn put_back(&mut self, candidates: Vec<Id>) {
        for candidate in candidates.into_iter().rev() {
            self.unchecked.push_front(candidate);
        }
    }
}

/// Takes the first candidate of the line, and those after it that can be checked with it.
fn take_group<Id: Eq + Hash>(line: &mut VecDeque<Id>, groupings: &HashMap<Id, Grouping>, most: usize) -> Vec<Id> {
    let first = groupings[&line[0]];
    let mut length = 1;
    if matches!(first, Grouping::With(_)) {
        length = line.iter().take(most).take_while(|id| groupings[*id] == first).count();
    }
    line.drain(..length).collect()
}
