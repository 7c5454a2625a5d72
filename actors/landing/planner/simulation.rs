//! Runs the planner against rounds that behave as the real ones do, on a virtual clock. A commit is the set of the jobs
//! whose work it has.

use std::collections::{BTreeMap, BTreeSet};

use fastrand::Rng;

use super::*;

type Commit = BTreeSet<usize>;

/// The length of one run of the suite, in ticks.
const SUITE: u32 = 100;

#[derive(Clone, Default)]
struct Scenario {
    jobs: usize,
    bad: BTreeSet<usize>,
    /// Pairs that pass apart and fail together.
    clashes: Vec<(usize, usize)>,
    names_the_culprit: bool,
    /// Whether runs differ widely in length, some jobs need rounds of their own, and the lander is killed now and then.
    is_rough: bool,
}

struct SimulatedRound {
    candidates: Vec<usize>,
    position: Position,
    base: Commit,
    end: Commit,
    ends_at: u32,
}

struct World {
    scenario: Scenario,
    limits: PlannerLimits,
    planner: Planner<usize>,
    rounds: BTreeMap<usize, SimulatedRound>,
    tip: Commit,
    blamed: BTreeSet<usize>,
    now: u32,
    runs: u32,
    random: Rng,
}

impl World {
    fn run(scenario: Scenario, limits: PlannerLimits, seed: u64) -> Self {
        let mut world = Self {
            scenario,
            limits,
            planner: Planner::new(limits),
            rounds: BTreeMap::new(),
            tip: Commit::new(),
            blamed: BTreeSet::new(),
            now: 0,
            runs: 0,
            random: Rng::with_seed(seed),
        };
        world.start_a_new_lander();
        loop {
            world.start_rounds();
            assert!(world.rounds.len() <= limits.trees && world.runs < 10_000, "seed {seed}");
            let Some(tree) = world.next_to_end() else { return world };
            world.end_round(tree);
            if world.scenario.is_rough && world.random.u8(..30) == 0 {
                world.start_a_new_lander();
            }
        }
    }

    /// A new lander knows only which jobs have yet to be judged.
    fn start_a_new_lander(&mut self) {
        self.planner = Planner::new(self.limits);
        self.rounds.clear();
        for job in 0..self.scenario.jobs {
            let grouping = match job % 11 {
                3 if self.scenario.is_rough => Grouping::Alone,
                7 if self.scenario.is_rough => Grouping::Exclusive,
                _ => Grouping::With(0),
            };
            if !self.tip.contains(&job) && !self.blamed.contains(&job) {
                self.planner.add(job, grouping);
            }
        }
    }

    fn passes(&self, commit: &Commit) -> bool {
        let has_both = |(one, other): &(usize, usize)| commit.contains(one) && commit.contains(other);
        self.scenario.bad.is_disjoint(commit) && !self.scenario.clashes.iter().any(has_both)
    }

    fn start_rounds(&mut self) {
        while let Some(planned) = self.planner.next_round() {
            let is_exclusive = |job: &usize| self.scenario.is_rough && job % 11 == 7;
            let mut all = self
                .rounds
                .values()
                .flat_map(|it| &it.candidates)
                .chain(&planned.candidates);
            assert!(!all.any(is_exclusive) || self.rounds.is_empty() && planned.candidates.len() == 1);
            let base = match planned.position {
                Position::OnTheTrain { behind: Some(tree) } => self.rounds[&tree].end.clone(),
                _ => self.tip.clone(),
            };
            let mut end = base.clone();
            for job in &planned.candidates {
                assert!(self.rounds.values().all(|other| !other.candidates.contains(job)));
                assert!(end.insert(*job) && !self.blamed.contains(job));
            }
            // Before one job is blamed, it is run again, and so is the tip.
            let blames = planned.position == Position::BesideTheTrain && planned.candidates.len() == 1;
            let runs = if blames && !self.passes(&end) { 3 } else { 1 };
            let spread = if self.scenario.is_rough { 3 * SUITE } else { 3 };
            self.runs += runs;
            let round = SimulatedRound {
                candidates: planned.candidates,
                position: planned.position,
                base,
                end,
                ends_at: self.now + runs * SUITE + self.random.u32(..spread),
            };
            assert!(self.rounds.insert(planned.tree, round).is_none());
        }
    }

    /// A round on the train waits for the one ahead of it.
    fn next_to_end(&self) -> Option<usize> {
        let is_free = |tree: &usize| !self.planner.train.iter().skip(1).any(|other| other == tree);
        let free = self.rounds.keys().copied().filter(is_free);
        free.min_by_key(|tree| self.rounds[tree].ends_at)
    }

    fn end_round(&mut self, tree: usize) {
        let round = self.rounds.remove(&tree).unwrap();
        self.now = self.now.max(round.ends_at);
        let is_beside = round.position == Position::BesideTheTrain;
        let finding = if self.passes(&round.end) {
            if round.base == self.tip && (!is_beside || self.planner.is_the_train_empty()) {
                self.tip = round.end;
                Finding::Landed
            } else {
                assert!(is_beside, "the train was overtaken");
                Finding::Passed(round.candidates)
            }
        } else if is_beside && round.candidates.len() == 1 {
            self.blamed.extend(round.candidates);
            Finding::Blamed
        } else {
            let mut named = round.candidates.clone();
            named.retain(|job| self.scenario.names_the_culprit && self.scenario.bad.contains(job));
            named.truncate(1);
            let candidates = round.candidates;
            Finding::Failed { candidates, named }
        };
        for tree in self.planner.round_ended(tree, finding, Vec::new()).into_iter().rev() {
            let stopped = self.rounds.remove(&tree).unwrap();
            assert!(
                self.planner
                    .round_ended(tree, Finding::Nothing, stopped.candidates)
                    .is_empty()
            );
        }
    }
}

fn with_bad_jobs(jobs: usize, bad: usize, random: &mut Rng) -> Scenario {
    Scenario {
        jobs,
        bad: random.choose_multiple(0..jobs, bad).into_iter().collect(),
        ..Scenario::default()
    }
}

#[test]
fn whatever_the_order_and_the_kills_each_job_lands_unless_it_fails_on_the_branch() {
    for seed in 0..300 {
        let mut random = Rng::with_seed(seed);
        let jobs = random.usize(1..40);
        let mut scenario = with_bad_jobs(jobs, random.usize(..=jobs / 3), &mut random);
        scenario.is_rough = true;
        scenario.names_the_culprit = random.bool();
        for _ in 0..random.usize(..4) {
            scenario.clashes.push((random.usize(..jobs), random.usize(..jobs)));
        }
        let limits = PlannerLimits {
            group_size: random.usize(1..10),
            trees: random.usize(1..10),
        };
        let world = World::run(scenario, limits, seed);
        assert_eq!(world.tip.len() + world.blamed.len(), jobs, "seed {seed}");
        for job in &world.blamed {
            let mut with_it = world.tip.clone();
            assert!(with_it.insert(*job) && !world.passes(&with_it), "seed {seed}");
        }
    }
}

#[test]
fn good_work_costs_no_more_runs_side_by_side_than_one_at_a_time() {
    let limits = PlannerLimits {
        group_size: 8,
        trees: 8,
    };
    let world = World::run(with_bad_jobs(200, 0, &mut Rng::with_seed(0)), limits, 0);
    assert_eq!((world.tip.len(), world.runs, world.now / SUITE), (200, 25, 4));
}

#[test]
fn one_tree_finds_a_bad_job_by_halving_and_lands_the_rest_in_order() {
    for bad in 0..8 {
        let scenario = Scenario {
            jobs: 8,
            bad: [bad].into(),
            ..Scenario::default()
        };
        let world = World::run(
            scenario,
            PlannerLimits {
                group_size: 8,
                trees: 1,
            },
            0,
        );
        assert_eq!(world.blamed, [bad].into());
        // All eight, three halvings, three runs to blame it, and those behind it.
        assert!(world.runs <= 8, "{bad}: {}", world.runs);
    }
}

#[test]
fn eight_trees_judge_200_jobs_with_10_bad_ones_in_15_lengths_of_the_suite_on_average() {
    for names_the_culprit in [false, true] {
        let mut ticks = 0;
        for seed in 0..100 {
            let mut scenario = with_bad_jobs(200, 10, &mut Rng::with_seed(seed));
            scenario.names_the_culprit = names_the_culprit;
            ticks += World::run(
                scenario,
                PlannerLimits {
                    group_size: 8,
                    trees: 8,
                },
                seed,
            )
            .now;
        }
        println!(
            "named: {names_the_culprit}, lengths: {}",
            f64::from(ticks) / f64::from(100 * SUITE)
        );
        assert!(ticks <= 15 * 100 * SUITE);
    }
}
