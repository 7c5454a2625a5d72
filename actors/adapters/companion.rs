//! An actor that lives and dies with the actor that started it.

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context};
use tokio::task::AbortHandle;

/// The handle of an actor that ends when the handle is dropped.
pub struct Companion<A: Actor> {
    pub address: Addr<A>,
    task: AbortHandle,
}

impl<A: Actor<Context = Context<A>>> Companion<A> {
    /// Starts the actor. Its crash is passed on as its owner's, so that the supervisor rebuilds both.
    pub fn start<O: Actor<Context = Context<O>>>(actor: A, owner: &mut Context<O>) -> Self {
        let running = Context::new().into_future(actor);
        let address = running.address();
        let task = actix::spawn(running);
        let companion = Self {
            address,
            task: task.abort_handle(),
        };
        owner.spawn(actix::fut::wrap_future::<_, O>(task).map(|ended, _, _| {
            if let Err(crash) = ended
                && let Ok(panic) = crash.try_into_panic()
            {
                std::panic::resume_unwind(panic);
            }
        }));
        companion
    }
}

impl<A: Actor> Drop for Companion<A> {
    fn drop(&mut self) {
        self.task.abort();
    }
}
