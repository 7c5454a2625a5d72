//! What the unit tests share.

pub(crate) use pi_actors_model::testing::seeded;

use crate::adapters::socket::LiveRequest;

/// Steering a job with "panic in the worker" does that, and likewise for the batch and the throttle.
pub(crate) fn panic_if_told(live: &LiveRequest, actor: &str) {
    assert!(
        !matches!(live, LiveRequest::Steer { text, .. } if *text == format!("panic in the {actor}")),
        "a test asked for this"
    );
}

/// A request to a batch, shown to an actor that takes none.
#[derive(actix::Message)]
#[rtype(result = "()")]
pub(crate) struct Overheard(pub LiveRequest);

impl actix::Handler<Overheard> for crate::throttle::Throttle {
    type Result = ();

    fn handle(&mut self, Overheard(live): Overheard, _: &mut Self::Context) {
        panic_if_told(&live, "throttle");
    }
}
