//! The two promises about controls: the user's words reach every attempt, and no control is dropped in silence.

use std::collections::{BTreeMap, BTreeSet};

use super::{super::Core, disk::Disk};
use crate::{
    model::{Control, FailureKind, JobId, JobState, OperationKind, Role, Verdict},
    worker::{Conclusion, Outcome},
};

/// What each job's and try's models have been told. It is kept apart from the core's own counts.
#[derive(Default)]
pub(super) struct Words {
    in_the_prompt: BTreeMap<usize, BTreeSet<String>>,
    heard: BTreeMap<JobId, BTreeSet<String>>,
}

/// The answers and revisions that were accepted for this job, or for one of its tries.
fn said_to<'a>(job: &'a JobId, disk: &'a Disk) -> impl Iterator<Item = &'a String> {
    disk.accepted.iter().filter_map(move |control| match control {
        Control::Answer { job: asked, text, .. } if asked.of_job() == *job => Some(text),
        Control::Revise { jobs, text } if jobs.contains(job) => Some(text),
        _ => None,
    })
}

impl Words {
    pub(super) fn attempt_starts(&mut self, job: usize, core: &Core, disk: &Disk) {
        let told: BTreeSet<_> = core.instructions(job).into_iter().map(|it| it.text).collect();
        let for_all = disk.accepted.iter().filter_map(|control| match control {
            Control::SteerAll(text) => Some(text),
            _ => None,
        });
        for text in said_to(&core.job(job).id.of_job(), disk).chain(for_all) {
            assert!(told.contains(text), "an attempt lacks `{text}`");
        }
        self.in_the_prompt.insert(job, told);
    }

    pub(super) fn attempt_ends(&mut self, job: usize, core: &Core, outcome: &Outcome) {
        let has_reached_a_model = match &outcome.conclusion {
            Conclusion::Judged(Verdict::Failed { kind, .. }) => *kind == FailureKind::AcceptanceFailed,
            conclusion => matches!(conclusion, Conclusion::Judged(_)),
        };
        let record = core.job(job);
        if has_reached_a_model && record.latest().role() == Role::Work {
            let heard = self.heard.entry(record.id.clone()).or_default();
            heard.extend(self.in_the_prompt[&job].iter().cloned());
        }
    }

    pub(super) fn assert_that_successes_heard_theirs(&self, disk: &Disk) {
        for job in disk.jobs.iter().filter(|job| job.state() == JobState::Success) {
            for text in said_to(&job.id, disk) {
                let has_heard = |id: &JobId| self.heard.get(id).is_some_and(|heard| heard.contains(text));
                assert!(
                    has_heard(&job.id) || job.shown_try.iter().any(has_heard),
                    "{} succeeded, and no model heard `{text}`",
                    job.id
                );
            }
        }
    }
}

/// For a control that the core has just been given.
pub(super) fn assert_carried_out_or_refused(core: &Core, id: i64, control: &Control) {
    let has_words = |job: &JobId, text: &String| {
        let job = core.position(job).expect("the job is in the batch");
        core.instructions(job).iter().any(|it| it.text == *text)
    };
    let is_waiting = |kind: OperationKind| core.batch().operations.iter().any(|it| it.kind == kind);
    let is_rejected = |job: &JobId| {
        core.position(job)
            .is_some_and(|job| core.job(job).has_rejected_held_work)
    };
    let is_carried_out = match control {
        Control::Answer { job, text, .. } => has_words(job, text),
        Control::Revise { jobs, text } => jobs.iter().all(|job| has_words(job, text)),
        Control::Reject { jobs, .. } => jobs
            .iter()
            .all(|job| is_rejected(job) || is_waiting(OperationKind::Reject(job.clone()))),
        Control::Operate(kind) => is_waiting(kind.clone()),
        Control::Add(jobs) => jobs.iter().all(|job| core.position(&job.id).is_some()),
        _ => return,
    };
    let is_refused = core.batch().refusals.iter().any(|refusal| refusal.control == id);
    assert!(is_carried_out || is_refused, "`{control}` was dropped in silence");
}
