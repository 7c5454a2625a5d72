//! Turns what a worker tells its throttle into entries of its beat, since the throttle that meters it is the
//! supervisor's.

use tokio::sync::oneshot;

use crate::{
    remote::messages::{Beat, MeteredCall},
    throttle::{Answer, PermitMessage, PermitRequest, Ticket},
};

/// What the host remembers of an attempt's latest model call, beside what its beat has.
#[derive(Default)]
pub(super) struct LatestCall {
    ticket: Option<Ticket>,
    /// The channel on which the worker waits for its permit.
    answer: Option<oneshot::Sender<Answer>>,
}

impl LatestCall {
    /// Puts the message into the beat. Returns whether some call, here or elsewhere, may be waiting for this news.
    pub(super) fn record(&mut self, message: PermitMessage, beat: &mut Beat) -> bool {
        match message {
            PermitMessage::Ask {
                ticket,
                request: PermitRequest::Call { caller, .. },
                answer,
            } => {
                self.ticket = Some(ticket);
                self.answer = Some(answer);
                beat.asks += 1;
                beat.calls.drain(..beat.calls.len().saturating_sub(1));
                beat.calls.push(MeteredCall {
                    number: beat.asks,
                    caller,
                    ..MeteredCall::default()
                });
                true
            }
            PermitMessage::Ask { .. } => unreachable!("a worker is started with its host's own permit"),
            PermitMessage::UnderWay(ticket) => {
                if let Some(call) = self.entry(ticket, beat) {
                    call.is_admitted = true;
                }
                false
            }
            PermitMessage::Read(ticket, reading) => {
                if let Some(call) = self.entry(ticket, beat) {
                    call.readings.push(reading);
                }
                false
            }
            PermitMessage::Return(ticket, end) => {
                if let Some(call) = self.entry(ticket, beat) {
                    call.end = Some(end);
                }
                true
            }
        }
    }

    /// Gives the worker the supervisor's answer. Returns false if the worker is waiting for no permit.
    pub(super) fn answer(&mut self, answer: Answer) -> bool {
        self.answer.take().is_some_and(|worker| worker.send(answer).is_ok())
    }

    /// The beat's entry for the call with this ticket, if that is the latest.
    fn entry<'a>(&self, ticket: Ticket, beat: &'a mut Beat) -> Option<&'a mut MeteredCall> {
        if self.ticket == Some(ticket) {
            beat.calls.last_mut()
        } else {
            None
        }
    }
}
