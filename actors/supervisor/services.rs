//! Runs services under supervision: `serve`, and the watcher behind a foreground wait.

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use tokio::sync::oneshot;

use super::{Service, Supervisor};
use crate::model::{Error, Result};

impl Supervisor {
    /// Runs a service, and runs it again after each crash until the supervisor stops.
    pub(super) fn run_service(
        &mut self,
        mut service: Service,
        reply: oneshot::Sender<Result<()>>,
        ctx: &mut Context<Self>,
    ) {
        if self.stopping.is_cancelled() {
            let _ = reply.send(Err(self.gave_up.clone().unwrap_or_else(Error::stopped)));
            return;
        }
        self.services += 1;
        let task = actix::spawn(service(self.stopping.child_token()));
        ctx.spawn(task.into_actor(self).map(|ended, supervisor, ctx| {
            supervisor.services -= 1;
            match ended {
                Ok(result) => {
                    let _ = reply.send(result);
                }
                Err(crash) => {
                    supervisor.crashed("a service", Some(crash), ctx);
                    supervisor.run_service(service, reply, ctx);
                }
            }
            supervisor.stop_if_done(ctx);
        }));
    }
}
