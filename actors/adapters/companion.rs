//! An actor that lives and dies with the actor that started it.

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context};
use tokio::task::AbortHandle;

pub struct Companion<A: Actor> {
    pub address: Addr<A>,
    task: AbortHandle,
}

impl<A: Actor<Context = Context<A>>> Companion<A> {
    /// A crash of the companion is passed on as its owner's, so that the supervisor rebuilds both.
    pub fn start<O: Actor<Context = Context<O>>>(actor: A, owner: &mut Context<O>) -> Self {
        let running = Context::new().into_future(actor);
        let (address, task) = (running.address(), actix::spawn(running));
        let companion = Self {
            address,
            task: task.abort_handle(),
        };
        owner.spawn(actix::fut::wrap_future::<_, O>(task).map(|ended, _, _| {
            if let Some(panic) = ended.err().and_then(|crash| crash.try_into_panic().ok()) {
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
