//! What must hold, worked out from the plan and the records and never from the schedule.

use std::collections::BTreeSet;

use super::{
    super::phase_kind::PhaseKind,
    world::{CALL, World},
};
use crate::{
    acceptance::PathPattern,
    model::{AfterMode, BatchState, Cause, FailureKind, JobRecord, JobSpec, JobState, PauseReason, WatchState},
};

/// As the core sees things now.
pub(super) fn may_start(world: &World, job: usize) -> bool {
    let facts = &world.core.facts;
    let records = world.core.ledger.jobs();
    let standing = |id: &str| PhaseKind::of(records.iter().find(|job| job.id.as_str() == id).unwrap());
    let needs_success = facts[job].after_mode == AfterMode::Succeeded;
    let is_met = |entry: &String| match entry.starts_with("watch:") {
        true => world
            .watch
            .filter(|_| world.knows_of_the_watch)
            .is_some_and(|it| !needs_success || it == WatchState::Succeeded),
        false if needs_success => standing(entry) == PhaseKind::Succeeded,
        false => standing(entry).is_settled(),
    };
    let is_in_the_way = |(other, record): (usize, &JobRecord)| {
        let overlaps = |area: &PathPattern| facts[other].areas.iter().any(|taken| area.overlaps(taken));
        other != job
            && PhaseKind::HOLDING_AREAS.contains(&PhaseKind::of(record))
            && facts[job].areas.iter().any(overlaps)
    };
    facts[job].after.iter().all(is_met)
        && records[job]
            .awaits
            .iter()
            .all(|repair| standing(repair.as_str()).is_settled())
        && !records.iter().enumerate().any(is_in_the_way)
}

/// A job that could start is never kept waiting.
pub(super) fn nothing_is_overlooked(world: &World) {
    let mut queued = (0..world.core.facts.len()).filter(|job| PhaseKind::of(world.core.job(*job)) == PhaseKind::Queued);
    let has_a_head = world.core.schedule.heads().next().is_some();
    assert!(
        has_a_head || world.core.has_let_go() || !queued.any(|job| may_start(world, job)),
        "a job is overlooked"
    );
}

/// A batch that halts with nothing holding it has no job left that could go on by itself.
pub(super) fn nothing_is_left_parked(world: &World) {
    let is_parked = |job| PhaseKind::of(job) == PhaseKind::Parked;
    assert!(
        world.core.hold.is_some() || !world.core.ledger.jobs().iter().any(is_parked),
        "a job is left parked"
    );
}

pub(super) fn at_the_end(world: &World) {
    world.words.assert_that_successes_heard_theirs(&world.disk);
    let disk = &world.disk;
    let config = &world.setup.settings;
    let batch = &disk.batch;
    let jobs = &disk.jobs;
    let specs = &disk.specs;
    let attempts = &disk.attempts;
    assert!(
        batch.status.reason == Some(PauseReason::Budget)
            || jobs
                .iter()
                .all(|job| job.has_ended() || PhaseKind::of(job) == PhaseKind::Dormant),
        "a job is lost"
    );
    assert_eq!(
        batch.status.status == BatchState::Success,
        jobs.iter()
            .all(|job| job.state() == JobState::Success || job.id.is_a_try())
            && batch.last_check_failure.is_none()
    );
    assert!(
        !batch.status.status.has_ended() || !batch.needs_last_check,
        "the last check was left out"
    );
    assert_eq!(
        batch.status.usage.tokens,
        (world.calls - world.calls_lost) * CALL.tokens,
        "spending is miscounted"
    );
    let in_flight = batch.ceiling.unwrap() as u64 * CALL.tokens;
    assert!(
        config
            .budget
            .tokens
            .is_none_or(|budget| batch.status.usage.tokens < budget.get() + in_flight),
        "the budget is overspent"
    );
    assert_eq!(
        world.branch.iter().collect::<BTreeSet<_>>().len(),
        world.branch.len(),
        "a job landed twice"
    );
    let rows = specs.iter().filter(|spec| spec.found_by.is_some()).count();
    assert_eq!(
        rows,
        if jobs[0].has_added_rows { 2 } else { 0 },
        "rows are lost, or added twice"
    );

    let budgets = config.recovery;
    let spent = batch.status.recovery;
    assert!(
        spent.repairs <= budgets.max_repairs
            && spent.restarts <= budgets.max_restarts
            && (world.setup.managed || spent.reviews == 0)
    );
    assert_eq!(
        specs.iter().filter(|spec| spec.repairs.is_some()).count(),
        spent.repairs as usize
    );
    for (position, (job, spec)) in jobs.iter().zip(specs).enumerate() {
        let caused = |cause| {
            attempts
                .range((position, 0)..(position + 1, 0))
                .filter(|(_, attempt)| attempt.cause == cause)
                .count() as u32
        };
        let lost = attempts
            .range((position, 0)..(position + 1, 0))
            .filter(|(_, attempt)| attempt.reason.as_deref() == Some("lost"))
            .count() as u32;
        let repairs = specs
            .iter()
            .filter(|repair| repair.repairs.as_ref() == Some(&spec.id))
            .count() as u32;
        assert!(
            caused(Cause::Recovery) <= budgets.max_attempts + repairs + lost,
            "recovery is overspent"
        );
        // Each new start by the user is one attempt, and a new allowance.
        let starts = disk.new_starts.get(&job.id.of_job()).copied().unwrap_or(0) + job.latest().escalation_level as u32;
        let most = |allowance: u32| allowance + starts * (allowance + 1);
        // A good turn gives back the retries that the provider has cost, and a lost host costs none.
        let own = || {
            attempts
                .range((position, 0)..(position + 1, 0))
                .map(|(_, attempt)| attempt)
        };
        let refilled = own()
            .filter(|attempt| attempt.failure_kind == FailureKind::ProviderTransient)
            .count() as u32;
        let most = |allowance: u32| most(allowance) + lost;
        assert!(
            caused(Cause::Retry) <= refilled + most(config.retry.max_attempts.get() - 1),
            "retries are overspent"
        );
        assert!(
            caused(Cause::Fix) <= most(config.retry.fix_rounds),
            "fix rounds are overspent"
        );
        let tries = &jobs[position + 1..=position + job.best_of.tries()];
        let tokens = own()
            .map(|attempt| attempt.usage.tokens)
            .chain(tries.iter().map(|one| one.usage.tokens));
        assert_eq!(
            (own().count() as u32, tokens.sum()),
            (job.attempts, job.usage.tokens),
            "attempts are miscounted"
        );
        assert!(
            tries.iter().filter(|one| one.commit.is_some()).count() <= 1,
            "two tries have landed"
        );
        assert!(job.latest().escalation_level <= config.worker.escalate.len());
        assert!(job.commit.as_ref().is_none_or(|commit| world.branch.contains(commit)));
        let Some(original) = specs
            .iter()
            .find(|original| spec.repairs.as_ref() == Some(&original.id))
        else {
            continue;
        };
        assert!(original.repairs.is_none(), "a repair was repaired");
        let lets = |spec: &JobSpec, file: &str| {
            let paths = spec.acceptance.allowed_write_paths.clone().unwrap_or(vec![".".into()]);
            PathPattern::all(&paths, "/p".as_ref())
                .iter()
                .any(|pattern| pattern.matches(file.as_ref()))
        };
        for file in [
            "/p/src/a/x",
            "/p/src/b",
            "/p/docs/x.md",
            "/p/docs/deep/x.md",
            "/p/etc",
            "/etc",
        ]
        .into_iter()
        .filter(|file| lets(spec, file))
        {
            assert!(
                lets(original, file) && (world.setup.queue.is_none() || file != "/p/etc"),
                "a repair may write {file}"
            );
        }
    }
}
