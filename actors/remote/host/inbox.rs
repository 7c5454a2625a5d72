//! Receives what a hosted worker sends to its batch and to its throttle.

use std::rc::Rc;

use actix::{Actor, Context, Handler};
use tokio::sync::mpsc;

use super::context::HostContext;
use crate::{
    throttle::{Notice, PermitMessage},
    worker::{Progress, Update},
};

/// What a worker says, in the order in which it has said it.
pub(super) enum FromWorker {
    ToTheBatch(Update),
    ToTheThrottle(PermitMessage),
}

/// Stands in for the batch and for the supervisor's throttle, which are on another machine.
pub(super) struct Inbox {
    pub context: Rc<HostContext>,
    pub updates: mpsc::UnboundedSender<FromWorker>,
}

impl Actor for Inbox {
    type Context = Context<Self>;
}

impl Handler<Progress> for Inbox {
    type Result = ();

    fn handle(&mut self, progress: Progress, _: &mut Context<Self>) {
        let _ = self.updates.send(FromWorker::ToTheBatch(progress.update));
    }
}

impl Handler<PermitMessage> for Inbox {
    type Result = ();

    fn handle(&mut self, message: PermitMessage, _: &mut Context<Self>) {
        let _ = self.updates.send(FromWorker::ToTheThrottle(message));
    }
}

impl Handler<Notice> for Inbox {
    type Result = ();

    fn handle(&mut self, notice: Notice, _: &mut Context<Self>) {
        if let Notice::StartsHeld(why) = notice {
            self.context.note(&why);
        }
    }
}
