//! The graph of which jobs wait for which.
//!
//! Jobs wait for *groups*, one for each distinct entry of `after`. A thousand jobs that follow `audit-*` share one
//! group, so the graph grows with the plan's text and not with the product of the two sides.

use std::collections::HashMap;

use super::id_index::{IdIndex, names};
use crate::model::JobId;

/// The prefix with which an entry of `after` names a watch.
pub(super) const WATCH: &str = "watch:";
/// The prefix with which an entry of `after` names a job together with the rows that it finds.
pub(super) const ROWS: &str = "rows:";

/// The prerequisites of a batch's jobs. Jobs and groups are known by their positions.
#[derive(Clone, Debug, Default)]
pub(crate) struct Graph {
    pub groups: Vec<Group>,
    /// For each job, the groups that it waits for: one for each entry of its `after`.
    pub needs: Vec<Vec<usize>>,
    /// For each job, the groups that it is in.
    pub feeds: Vec<Vec<usize>>,
}

/// The jobs that one entry of `after` names, and the jobs that wait for them.
#[derive(Clone, Debug, Default)]
pub(crate) struct Group {
    pub members: Vec<usize>,
    pub waiters: Vec<usize>,
    /// The watch that it stands for, in place of members.
    pub watch: Option<String>,
}

/// What the graph needs to know of one job.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Node<'a> {
    pub id: &'a JobId,
    pub after: &'a [String],
    /// Whether an entry of `after` can name it.
    pub can_be_awaited: bool,
    /// The job that found it, if it is a found row.
    pub found_by: Option<&'a JobId>,
}

impl Graph {
    /// Builds the graph. An entry that names none of these jobs makes an empty group.
    ///
    /// A model chooses the ids of found rows, and each row waits for its finder, the job that found it. So that no id
    /// can close a cycle, the patterns of the finder, and of the jobs that the finder waits for, name no row.
    pub(crate) fn new(jobs: &[Node<'_>]) -> Self {
        let mut is_before_the_rows = vec![false; jobs.len()];
        if let Some(finder) = jobs.iter().find_map(|node| node.found_by) {
            let without_rows = Self::build(jobs, &vec![true; jobs.len()]);
            let mut seen_groups = vec![false; without_rows.groups.len()];
            let mut open = Vec::from_iter(jobs.iter().position(|node| node.id == finder));
            while let Some(job) = open.pop() {
                is_before_the_rows[job] = true;
                for group in &without_rows.needs[job] {
                    if !std::mem::replace(&mut seen_groups[*group], true) {
                        open.extend(&without_rows.groups[*group].members);
                    }
                }
            }
        }
        Self::build(jobs, &is_before_the_rows)
    }

    /// Builds the groups. `ignores_rows` says for each job whether its entries leave found rows out.
    fn build(jobs: &[Node<'_>], ignores_rows: &[bool]) -> Self {
        let prerequisites = jobs.iter().enumerate().filter(|(_, node)| node.can_be_awaited);
        let mut index = IdIndex::new(prerequisites.map(|(job, node)| (node.id.as_str(), job)));
        let mut graph = Self {
            groups: Vec::new(),
            needs: vec![Vec::new(); jobs.len()],
            feeds: vec![Vec::new(); jobs.len()],
        };
        // The groups that can be shared, by their entry and by whether they leave found rows out.
        let mut known: HashMap<(&str, bool), usize> = HashMap::new();
        // For each pattern, the first job that both waits for it and fits it.
        let mut fit_themselves: HashMap<&str, usize> = HashMap::new();
        for (job, Node { id, after, .. }) in jobs.iter().enumerate() {
            for entry in *after {
                // A pattern never names the job itself, so a job that fits its own pattern needs its own group.
                let fits_itself = entry.contains('*') && names(entry, id.as_str());
                let group = match known.get(&(entry.as_str(), ignores_rows[job])) {
                    Some(group) if !fits_itself => *group,
                    _ => {
                        let mut members = jobs_named_by(entry, jobs, &mut index);
                        if fits_itself {
                            members.retain(|member| *member != job);
                        }
                        if ignores_rows[job] {
                            members.retain(|member| jobs[*member].found_by.is_none());
                        }
                        graph.add_group(entry, members)
                    }
                };
                graph.needs[job].push(group);
                graph.groups[group].waiters.push(job);
                if !fits_itself {
                    known.insert((entry, ignores_rows[job]), group);
                } else if *fit_themselves.entry(entry).or_insert(job) != job {
                    // Two jobs that fit the same pattern wait for one another. Stop at that cycle, before a thousand
                    // do.
                    return graph;
                }
            }
        }
        graph
    }

    /// Adds the group for an entry of `after`, and returns its position.
    fn add_group(&mut self, entry: &str, members: Vec<usize>) -> usize {
        let group = self.groups.len();
        for member in &members {
            self.feeds[*member].push(group);
        }
        self.groups.push(Group {
            members,
            waiters: Vec::new(),
            watch: entry.strip_prefix(WATCH).map(str::to_owned),
        });
        group
    }

    /// The jobs that this job waits for directly, in plan order.
    pub(crate) fn prerequisites(&self, job: usize) -> Vec<usize> {
        let mut all: Vec<_> = self.needs[job]
            .iter()
            .flat_map(|group| &self.groups[*group].members)
            .copied()
            .collect();
        all.sort_unstable();
        all.dedup();
        all
    }

    /// The jobs that can ever start, each after all its prerequisites.
    pub(crate) fn order(&self) -> Vec<usize> {
        let mut open: Vec<_> = self.groups.iter().map(|group| group.members.len()).collect();
        let mut unmet: Vec<_> = self
            .needs
            .iter()
            .map(|needs| needs.iter().filter(|group| open[**group] > 0).count())
            .collect();
        let mut order: Vec<_> = (0..unmet.len()).filter(|job| unmet[*job] == 0).collect();
        let mut next = 0;
        while let Some(job) = order.get(next).copied() {
            next += 1;
            for group in &self.feeds[job] {
                open[*group] -= 1;
                if open[*group] > 0 {
                    continue;
                }
                for waiter in &self.groups[*group].waiters {
                    unmet[*waiter] -= 1;
                    if unmet[*waiter] == 0 {
                        order.push(*waiter);
                    }
                }
            }
        }
        order
    }

    /// For each job, how many jobs are in the longest chain that waits for it.
    pub(crate) fn chains(&self) -> Vec<usize> {
        let mut chains = vec![0; self.needs.len()];
        let mut behind_group = vec![0; self.groups.len()];
        for job in self.order().into_iter().rev() {
            chains[job] = self.feeds[job]
                .iter()
                .map(|group| behind_group[*group])
                .max()
                .unwrap_or(0);
            for group in self.needs[job].iter() {
                behind_group[*group] = behind_group[*group].max(chains[job] + 1);
            }
        }
        chains
    }

    /// Finds a cycle, if there is one: jobs that each wait for the next, and the last for the first.
    pub(super) fn cycle(&self) -> Option<Vec<usize>> {
        let mut stuck = vec![true; self.needs.len()];
        for job in self.order() {
            stuck[job] = false;
        }
        let mut walk = vec![stuck.iter().position(|stuck| *stuck)?];
        let mut place = HashMap::from([(walk[0], 0)]);
        loop {
            let next = self.prerequisites(*walk.last()?).into_iter().find(|job| stuck[*job])?;
            if let Some(start) = place.insert(next, walk.len()) {
                return Some(walk.split_off(start));
            }
            walk.push(next);
        }
    }
}

/// The positions of the jobs that an entry of `after` names. `rows:ID` names that job and the rows that it has found.
fn jobs_named_by(entry: &str, jobs: &[Node<'_>], index: &mut IdIndex<'_>) -> Vec<usize> {
    let Some(finder) = entry.strip_prefix(ROWS) else {
        return index.named_by(entry);
    };
    let mut members = index.named_by(finder);
    members.extend((0..jobs.len()).filter(|row| jobs[*row].found_by.map(JobId::as_str) == Some(finder)));
    members
}
