//! Keeps an attempt's account of when it could have changed what, for the write audit of every job in its tree.

use std::{cell::Cell, path::PathBuf, rc::Rc};

use actix::Recipient;
use jiff::Timestamp;

use super::{AttemptSpec, Progress, Update};
use crate::model::{Act, Trace};

/// In a queue the audit is exact, and it says nothing.
#[derive(Clone)]
pub(super) struct Tracer(Option<Rc<Shared>>);

struct Shared {
    blank: Trace,
    count: Cell<u32>,
    batch: Recipient<Progress>,
}

/// An act that is going on. Dropping it ends the act.
pub(super) struct OpenTrace(Option<(Rc<Shared>, Trace)>);

impl Tracer {
    pub(super) fn new(spec: &AttemptSpec, root: Option<PathBuf>, batch: Recipient<Progress>) -> Self {
        let blank = |root| Trace {
            batch: spec.batch.clone(),
            job: spec.job.clone(),
            attempt: spec.number,
            number: 0,
            root,
            act: Act::Shell,
            from: 0,
            to: Trace::OPEN,
        };
        Self(root.map(|root| Rc::new(Shared { blank: blank(root), count: Cell::new(0), batch })))
    }

    pub(super) fn open(&self, act: Act) -> OpenTrace {
        OpenTrace(self.0.as_ref().map(|shared| (Rc::clone(shared), shared.tell(shared.trace(act, now(), Trace::OPEN)))))
    }

    /// An act that began at `from`, and is over.
    pub(super) fn record(&self, act: Act, from: i64) {
        if let Some(shared) = &self.0 {
            shared.tell(shared.trace(act, from, now()));
        }
    }
}

impl Shared {
    fn trace(&self, act: Act, from: i64, to: i64) -> Trace {
        Trace { number: self.count.replace(self.count.get() + 1), act, from, to, ..self.blank.clone() }
    }

    fn tell(&self, trace: Trace) -> Trace {
        self.batch.do_send(Progress { job: trace.job.clone(), update: Update::Traced(trace.clone()) });
        trace
    }
}

impl OpenTrace {
    /// The act never happened, so its trace ends before any change that it could be blamed for.
    pub(super) fn withdraw(mut self) {
        if let Some((shared, trace)) = self.0.take() {
            shared.tell(Trace { from: 0, to: 0, ..trace });
        }
    }
}

impl Drop for OpenTrace {
    fn drop(&mut self) {
        if let Some((shared, trace)) = self.0.take() {
            shared.tell(Trace { to: now(), ..trace });
        }
    }
}

pub(super) fn now() -> i64 {
    Timestamp::now().as_millisecond()
}
