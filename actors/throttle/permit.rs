//! The handle by which a permit is asked for, held and given back.

use std::sync::atomic::{AtomicU64, Ordering};

use actix::Recipient;
use tokio::sync::oneshot;

use super::{
    Reading,
    messages::{Answer, CallEnd, PermitMessage, PermitRequest, Ticket},
};

/// A place in line, which becomes permission to go ahead. Dropping it gives either back, so none can leak: not when a
/// child dies, and not when an actor panics.
pub(crate) struct Permit {
    ticket: Ticket,
    throttle: Recipient<PermitMessage>,
    /// How the call ended, which the throttle is told when the permit is dropped.
    end: CallEnd,
}

impl Permit {
    /// Asks for a permit. The receiver gets the answer.
    pub(crate) fn ask(
        throttle: &Recipient<PermitMessage>,
        request: PermitRequest,
    ) -> (Self, oneshot::Receiver<Answer>) {
        let permit = Self::unasked(throttle);
        let (answer, answered) = oneshot::channel();
        throttle.do_send(PermitMessage::Ask {
            ticket: permit.ticket,
            request,
            answer,
        });
        (permit, answered)
    }

    /// A permit for something that is already under way. The throttle does not count it.
    pub(crate) fn unasked(throttle: &Recipient<PermitMessage>) -> Self {
        static NEXT: AtomicU64 = AtomicU64::new(0);
        Self {
            ticket: NEXT.fetch_add(1, Ordering::Relaxed),
            throttle: throttle.clone(),
            end: CallEnd::Neutral,
        }
    }

    pub(crate) fn ticket(&self) -> Ticket {
        self.ticket
    }

    /// Tells the throttle that the child is up, or that the provider has taken the call.
    pub(crate) fn under_way(&self) {
        self.throttle.do_send(PermitMessage::UnderWay(self.ticket));
    }

    /// Tells the throttle what the call has shown of the provider's limits.
    pub(crate) fn tell(&self, reading: Reading) {
        self.throttle.do_send(PermitMessage::Read(self.ticket, reading));
    }

    /// Returns the permit, and tells the throttle how the call ended.
    pub(crate) fn give_back(mut self, end: CallEnd) {
        self.end = end;
    }
}

impl Drop for Permit {
    fn drop(&mut self) {
        self.throttle.do_send(PermitMessage::Return(self.ticket, self.end));
    }
}
