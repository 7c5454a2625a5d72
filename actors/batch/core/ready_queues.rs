//! The jobs that could start, in the order in which they will.

use std::{
    cmp::Reverse,
    collections::{BTreeMap, BTreeSet},
};

use crate::acceptance::PathPattern;

/// The name of a ready queue: a model, or `None` if the throttle is off. Each model has a queue of its own, since the
/// throttle may hold one model's starts back and not another's.
pub(in crate::batch) type LaneKey = Option<String>;

/// A job's place in its ready queue. The lowest rank goes first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Rank {
    pub is_put_first: Reverse<bool>,
    /// The length of the longest chain of jobs that wait for this one.
    pub chain: Reverse<usize>,
    pub job: usize,
}

/// Why a job that is at the front of its ready queue cannot start.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Obstacle {
    /// This area of the job overlaps an area of a job that is under way.
    Area(PathPattern),
    /// The repairs of this job have yet to end.
    Repairs(usize),
}

/// The jobs that are ready in each lane, and those that are set aside for an obstacle.
///
/// All jobs that are set aside for one obstacle are held up alike. So when it may have gone, only the first of them
/// goes back in line, and the next follows when that one moves on. A thousand jobs in one area then cost no more each
/// than two do.
#[derive(Default)]
pub(super) struct ReadyQueues {
    ready: BTreeMap<LaneKey, BTreeSet<Rank>>,
    set_aside: BTreeMap<(LaneKey, Obstacle), BTreeSet<Rank>>,
    /// What each job was last set aside for, also once it is back in line.
    obstacles: BTreeMap<usize, Obstacle>,
}

impl ReadyQueues {
    /// Puts a job in its lane's ready queue, unless it has been set aside.
    pub(super) fn join(&mut self, lane: &LaneKey, rank: Rank) {
        if !self.obstacles.contains_key(&rank.job) {
            self.ready.entry(lane.clone()).or_default().insert(rank);
        }
    }

    /// Takes a job out of its lane. If it had been set aside, the next job behind the same obstacle is brought back.
    pub(super) fn leave(&mut self, lane: &LaneKey, rank: Rank) {
        if let Some(queue) = self.ready.get_mut(lane) {
            queue.remove(&rank);
        }
        if let Some(obstacle) = self.obstacles.remove(&rank.job) {
            let key = (lane.clone(), obstacle);
            if let Some(waiting) = self.set_aside.get_mut(&key) {
                waiting.remove(&rank);
            }
            self.bring_back_first(&key);
        }
    }

    /// Takes a job out of its ready queue until the obstacle may have gone.
    pub(super) fn set_aside(&mut self, lane: &LaneKey, rank: Rank, obstacle: Obstacle) {
        // The same obstacle would hold the next job up too, so that one is not brought back.
        if self.obstacles.get(&rank.job) == Some(&obstacle) {
            self.obstacles.remove(&rank.job);
        }
        self.leave(lane, rank);
        self.obstacles.insert(rank.job, obstacle.clone());
        self.set_aside.entry((lane.clone(), obstacle)).or_default().insert(rank);
    }

    /// Brings back the first job behind each obstacle. It is called when a job has ended or freed its areas.
    pub(super) fn look_again(&mut self) {
        for key in self.set_aside.keys().cloned().collect::<Vec<_>>().iter() {
            self.bring_back_first(key);
        }
    }

    fn bring_back_first(&mut self, key: &(LaneKey, Obstacle)) {
        let (lane, _) = key;
        if let Some(rank) = self.set_aside.get_mut(key).and_then(BTreeSet::pop_first) {
            self.ready.entry(lane.clone()).or_default().insert(rank);
        } else {
            self.set_aside.remove(key);
        }
    }

    pub(super) fn has_set_aside(&self) -> bool {
        self.set_aside.values().any(|waiting| !waiting.is_empty())
    }

    /// The job at the front of each ready queue.
    pub(super) fn heads(&self) -> impl Iterator<Item = (&LaneKey, usize)> {
        self.ready
            .iter()
            .filter_map(|(lane, queue)| Some((lane, queue.first()?.job)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn jobs_in_one_area_go_in_order_and_each_is_looked_at_a_few_times() {
        let rank = |job| Rank {
            is_put_first: Reverse(false),
            chain: Reverse(0),
            job,
        };
        let area = Obstacle::Area(PathPattern::new("src/", "/p".as_ref()));
        let mut lines = ReadyQueues::default();
        let head = |lines: &ReadyQueues| lines.heads().next().map(|(_, job)| job);
        for job in 0..1000 {
            lines.join(&None, rank(job));
        }
        let mut looks = 0;
        for job in 0..1000 {
            assert_eq!(head(&lines), Some(job));
            lines.leave(&None, rank(job));
            while let Some(blocked) = head(&lines) {
                lines.set_aside(&None, rank(blocked), area.clone());
                looks += 1;
            }
            lines.look_again();
        }
        assert!(head(&lines).is_none() && looks < 3000, "{looks}");
    }
}
