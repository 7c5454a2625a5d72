//! Holds the permits of one attempt's model calls in the supervisor's throttle, so that all hosts keep to one limit.

use tokio::sync::oneshot;

use crate::{
    remote::messages::MeteredCall,
    throttle::{Answer, Caller, Lane, Permit, PermitRequest, RetryState},
    worker::SharedServices,
};

/// Stands in for a worker on another host in its dealings with the throttle.
pub(super) struct Metering {
    shared_services: SharedServices,
    lane: Lane,
    /// The refusals that the worker's present request has had.
    refusals: RetryState,
    open_call: Option<OpenCall>,
}

/// A call that waits or is in flight, and how much of what the host says of it the throttle has been told.
struct OpenCall {
    number: u32,
    permit: Permit,
    is_admitted: bool,
    readings_told: usize,
}

impl Metering {
    pub(super) fn new(shared_services: SharedServices, lane: Lane) -> Self {
        Self {
            shared_services,
            lane,
            refusals: RetryState::default(),
            open_call: None,
        }
    }

    /// Puts a call in the throttle's line. The receiver gets the answer.
    pub(super) fn ask(&mut self, call: &MeteredCall) -> oneshot::Receiver<Answer> {
        let caller = Caller {
            failing_since: self.refusals.failing_since,
            ..call.caller
        };
        let request = PermitRequest::Call {
            lane: self.lane.clone(),
            caller,
        };
        let (permit, answer) = Permit::ask(&self.shared_services.throttle, request);
        self.open_call = Some(OpenCall {
            number: call.number,
            permit,
            is_admitted: false,
            readings_told: 0,
        });
        answer
    }

    /// Tells the throttle what is new about the open call, and gives its permit back if it has ended.
    pub(super) fn follow(&mut self, calls: &[MeteredCall]) {
        let Some(open) = &mut self.open_call else { return };
        let Some(call) = calls.iter().find(|call| call.number == open.number) else {
            return;
        };
        if call.is_admitted && !open.is_admitted {
            open.is_admitted = true;
            open.permit.under_way();
        }
        for reading in call.readings.iter().skip(open.readings_told) {
            open.permit.tell(reading.clone());
        }
        open.readings_told = call.readings.len();
        if let Some(end) = call.end
            && let Some(open) = self.open_call.take()
        {
            self.refusals.note(end, 0.0, self.shared_services.clock.now());
            open.permit.give_back(end);
        }
    }
}
