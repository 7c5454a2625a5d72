//! What was done to the supervisor, and what went wrong.

use std::{collections::BTreeSet, fmt};

use crate::batch::Shape;

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Fault {
    LostJob,
    RepeatedJob,
    OverspentBudget,
    LeftoverProcess,
    BrokenRecord,
    TouchedCheckout,
    HalfDelivery,
    UnreviewedJob,
}

const FAULTS: [(Fault, &str); 8] = [
    (Fault::LostJob, "Lost jobs"),
    (Fault::RepeatedJob, "Repeated jobs"),
    (Fault::OverspentBudget, "Overspent budgets"),
    (Fault::LeftoverProcess, "Leftover processes"),
    (Fault::BrokenRecord, "Broken records"),
    (Fault::TouchedCheckout, "Checkouts that a queue touched"),
    (Fault::HalfDelivery, "Jobs left half delivered"),
    (Fault::UnreviewedJob, "Jobs that passed without their review"),
];

#[derive(Default)]
pub(crate) struct Tally {
    pub batches: Vec<Shape>,
    pub jobs: usize,
    pub calls: usize,
    pub kills: usize,
    /// Those of the kills at which a worker was running a tool.
    pub kills_in_a_tool: usize,
    pub kills_of_a_tree: usize,
    pub kills_in_a_delivery: usize,
    pub kills_of_git: usize,
    pub stops: usize,
    pub budgets_reached: usize,
    /// Each with its batch and what it is about, so that it counts once however often it is seen.
    faults: BTreeSet<(Fault, usize, String)>,
}

impl Tally {
    /// In the newest batch.
    pub(crate) fn fault(&mut self, fault: Fault, subject: impl fmt::Display, detail: impl fmt::Display) {
        if self.faults.insert((fault, self.batches.len(), subject.to_string())) {
            eprintln!(
                "{fault:?} in batch {}, after kill {}: {subject}: {detail}",
                self.batches.len(),
                self.kills
            );
        }
    }

    pub(crate) fn is_clean(&self) -> bool {
        self.faults.is_empty()
    }
}

impl fmt::Display for Tally {
    fn fmt(&self, out: &mut fmt::Formatter<'_>) -> fmt::Result {
        let batches = |has: fn(&Shape) -> bool| self.batches.iter().filter(|shape| has(shape)).count();
        let done = [
            ("SIGKILLs of a live supervisor", self.kills),
            ("… while a tool was running", self.kills_in_a_tool),
            ("… with all its processes", self.kills_of_a_tree),
            ("… with half of a job in the checkout", self.kills_in_a_delivery),
            ("SIGKILLs of one call to git", self.kills_of_git),
            ("SIGTERMs and SIGINTs", self.stops),
            ("Batches", self.batches.len()),
            ("… with a queue", batches(|shape| shape.queue)),
            ("… with the throttle on", batches(|shape| shape.throttle)),
            ("… with a token budget", batches(|shape| shape.budget)),
            (
                "… with reviews, escalation, a found row and two tries",
                batches(|shape| shape.elaborate),
            ),
            ("Pauses at a budget", self.budgets_reached),
            ("Jobs", self.jobs),
            ("Model calls", self.calls),
        ];
        write!(out, "| What | Count |\n|---|---:|")?;
        for (name, count) in done {
            write!(out, "\n| {name} | {count} |")?;
        }
        for (fault, name) in FAULTS {
            write!(
                out,
                "\n| **{name}** | **{}** |",
                self.faults.iter().filter(|found| found.0 == fault).count()
            )?;
        }
        Ok(())
    }
}
