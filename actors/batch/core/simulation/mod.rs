//! The core in a world of random faults: failing workers, hostile managers, busy users, and crashes that lose
//! whatever was not committed. The clock is virtual, every run is seeded, and every invariant holds for every seed.

mod disk;
mod invariants;
mod plan;
mod words;
mod world;

use std::collections::BTreeSet;

use proptest::prelude::*;
use world::World;

use super::phase_kind::PhaseKind;
use crate::model::{BatchState, BatchStatus, JobRecord, PauseReason};

proptest! {
    #![proptest_config(crate::testing::seeded(100))]

    #[test]
    fn no_faults_replies_or_crashes_lose_a_job_overspend_a_budget_or_widen_a_path(seed: u64) {
        invariants::at_the_end(&World::new(seed).run());
    }
}

#[test]
fn the_simulation_reaches_what_it_checks() {
    let worlds: Vec<_> = (0..300).map(|seed| World::new(seed).run()).collect();
    for world in &worlds {
        invariants::at_the_end(world);
    }
    let any = |test: fn(&BatchStatus) -> bool| worlds.iter().any(|world| test(&world.disk.batch.status));
    assert!(
        any(|batch| batch.recovery.repairs > 0)
            && any(|batch| batch.recovery.restarts > 0)
            && any(|batch| batch.recovery.attempts > 0)
    );
    assert!(any(|batch| batch.reason == Some(PauseReason::Budget)) && any(|batch| batch.status == BatchState::Success));
    assert!(worlds.iter().any(|world| world.calls_lost > 0) && worlds.iter().any(|world| world.branch.len() > 2));
    let any_job = |test: fn(&JobRecord) -> bool| worlds.iter().flat_map(|world| &world.disk.jobs).any(test);
    assert!(
        any_job(|job| job.has_won)
            && any_job(|job| job.has_added_rows)
            && any_job(|job| job.latest().escalation_level > 0 && job.best_of.0 > 1)
    );
    assert!(any(
        |batch| batch.models.contains_key("p/spare") && batch.models.contains_key("p/reviewer")
    ));

    assert!(any_job(|job| job.instructions.len() > 1 && job.proof().is_some()));
    assert!(any_job(|job| job.latest().rejections_before > 0));
    assert!(worlds.iter().any(|world| !world.disk.batch.refusals.is_empty()));
    let seen: BTreeSet<_> = worlds.iter().flat_map(|world| &world.seen).copied().collect();
    let phases: BTreeSet<_> = [PhaseKind::RunningTries, PhaseKind::Dormant]
        .iter()
        .chain(PhaseKind::Working.successors())
        .copied()
        .collect();
    assert_eq!(seen, &phases | &[PhaseKind::Working].into());
}
