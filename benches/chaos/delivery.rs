//! Checks that a plain batch's job is in the checkout either whole or not at all.

use crate::{
    batch::{Batch, output},
    tally::{Fault, Tally},
};

/// A plain batch's job writes this many files beside its output, so that its delivery lasts long enough to be hit.
pub(crate) const PARTS: usize = 40;

/// The folder of a job's further files.
pub(crate) fn parts(id: &str) -> String {
    format!("parts/{id}")
}

/// How many of the job's files the checkout has. A temporary file beside them counts too.
fn files_delivered(batch: &Batch, id: &str) -> usize {
    let checkout = &batch.project.dir;
    checkout.join(parts(id)).read_dir().map_or(0, Iterator::count) + usize::from(checkout.join(output(id)).exists())
}

/// A job of which the checkout has only a part.
pub(crate) fn half_delivered(batch: &Batch) -> Option<&String> {
    batch
        .ids
        .iter()
        .find(|id| ![0, PARTS + 1].contains(&files_delivered(batch, id)))
}

/// For a supervisor that has taken the batch over, and has left it in order.
pub(crate) fn check(batch: &Batch, tally: &mut Tally) {
    if let Some(id) = half_delivered(batch) {
        tally.fault(
            Fault::HalfDelivery,
            id,
            format!("the checkout has {} of its files", files_delivered(batch, id)),
        );
    }
}
