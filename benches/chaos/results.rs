//! Checks that a batch's work is all there at the end, and was done once.

use std::{collections::HashMap, fs};

use crate::{
    batch::{BRANCH, Batch, output},
    model::review_of,
    status::Status,
    tally::{Fault, Tally},
};

pub(crate) fn check(batch: &Batch, status: Option<&Status>, tally: &mut Tally) {
    for id in &batch.ids {
        match status.and_then(|status| status.jobs.iter().find(|job| job.id == *id)) {
            Some(job) if job.status == "success" => {}
            Some(job) => tally.fault(Fault::LostJob, id, format!("it is {}: {:?}", job.status, job.reason)),
            None => tally.fault(Fault::LostJob, id, "it is not in the status"),
        }
        let content = if batch.shape.queue {
            git(batch, &["show", &format!("{BRANCH}:{}", output(id))])
        } else {
            fs::read_to_string(batch.project.dir.join(output(id))).unwrap_or_default()
        };
        if content.trim() != id {
            tally.fault(Fault::LostJob, id, "its file is not there");
        }
        check_sessions(batch, id, tally);
        if batch.shape.elaborate && batch.model.calls_by(&review_of(id)).is_empty() {
            tally.fault(Fault::UnreviewedJob, id, "the reviewer never saw it");
        }
    }
    if batch.shape.queue {
        check_branch(batch, tally);
    }
}

/// No pi session goes back, and none is begun again once it has had an answer.
fn check_sessions(batch: &Batch, id: &str, tally: &mut Tally) {
    let mut progress = HashMap::new();
    for call in batch.model.calls_by(id).into_iter().filter(|call| call.is_under_way) {
        if progress
            .insert(call.session, call.steps_done)
            .is_some_and(|before| call.steps_done < before)
        {
            tally.fault(Fault::RepeatedJob, id, "its pi session lost progress");
        }
    }
    if progress.len() > batch.shape.sessions_of(id) {
        tally.fault(Fault::RepeatedJob, id, format!("it had {} pi sessions", progress.len()));
    }
}

/// Each commit brings one job's file, and no job has two.
fn check_branch(batch: &Batch, tally: &mut Tally) {
    let mut unlanded: Vec<_> = batch.ids.iter().map(|id| output(id)).collect();
    for commit in git(batch, &["rev-list", "--reverse", &format!("{}..{BRANCH}", batch.head)]).lines() {
        let files = git(batch, &["diff", "--name-only", &format!("{commit}^"), commit]);
        match unlanded.iter().position(|file| *file == files) {
            Some(job) => drop(unlanded.remove(job)),
            None => tally.fault(
                Fault::RepeatedJob,
                commit,
                format!("it is no job's one commit, and has {files:?}"),
            ),
        }
    }
    let checkout = [
        &["rev-parse", "HEAD"][..],
        &["branch", "--show-current"],
        &["status", "--porcelain"],
        &["stash", "list"],
    ]
    .map(|question| git(batch, question));
    if checkout != [&batch.head, "main", "", ""] {
        tally.fault(Fault::TouchedCheckout, "checkout", format!("{checkout:?}"));
    }
}

/// Empty if it fails, which is a finding here and no reason to stop.
fn git(batch: &Batch, arguments: &[&str]) -> String {
    String::from_utf8_lossy(&batch.project.program("git").args(arguments).output().unwrap().stdout)
        .trim()
        .to_owned()
}
