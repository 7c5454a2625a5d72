//! Passes the supervisor's orders on to a hosted attempt's worker.

use std::future::pending;

use tokio::time::{Instant, sleep};
use tokio_util::sync::CancellationToken;

use super::hosted::HostedAttempt;
use crate::{
    adapters::git,
    model::Result,
    remote::{
        messages::{Entry, PULSE, Signal},
        temporal::History,
    },
    throttle::Answer,
    worker::Order,
};

impl HostedAttempt<'_> {
    /// Reads the supervisor's orders from the workflow's history, and cancels `caught_up` after the first read. It
    /// never returns.
    pub(super) async fn read_orders(&self, caught_up: &CancellationToken) {
        let mut history = History::default();
        let mut unreachable_since = None;
        loop {
            let Ok(entries) = history.read(&self.context.server, &self.offer.id).await else {
                // After `hostTimeout` the server has given the attempt up, and a retry elsewhere would pay for the same
                // work again.
                if unreachable_since.get_or_insert_with(Instant::now).elapsed() > self.input.host_timeout {
                    self.stop.cancel();
                }
                sleep(PULSE / 2).await;
                continue;
            };
            unreachable_since = None;
            for entry in entries {
                let order = match entry {
                    Entry::Signal(Signal::GoAhead(call)) if call == self.beat.borrow().asks => {
                        if self.latest_call.borrow_mut().answer(Answer::Granted) {
                            continue;
                        }
                        Order::GoAhead
                    }
                    Entry::Signal(Signal::GiveUp(call)) if call == self.beat.borrow().asks => {
                        self.latest_call.borrow_mut().answer(Answer::GaveUp);
                        continue;
                    }
                    Entry::Signal(Signal::WindDown) => Order::WindDown,
                    Entry::Signal(Signal::Order(parcel)) => {
                        match self.stop.run_until_cancelled(self.order_in(parcel)).await {
                            Some(Ok(order)) => order,
                            Some(Err(error)) => {
                                self.context
                                    .note(&format!("{}: a message for it is lost: {error}", self.offer.id));
                                continue;
                            }
                            None => continue,
                        }
                    }
                    Entry::CancelRequested | Entry::Ended(_) => {
                        self.stop.cancel();
                        return pending().await;
                    }
                    Entry::Signal(Signal::GoAhead(_) | Signal::GiveUp(_) | Signal::Beat(_)) | Entry::Offered => {
                        continue;
                    }
                };
                let _ = self.orders.send(order);
            }
            caught_up.cancel();
        }
    }

    /// Fetches the order that a parcel holds.
    async fn order_in(&self, parcel: String) -> Result<Order> {
        self.retry_transfer(self.input.host_timeout, async || self.fetch().await)
            .await?;
        let repository = self.context.remote.repository.clone();
        git::call(move || repository.manifest(&parcel)).await
    }

    /// Interrupts the worker once the attempt is withdrawn, stopped or given up. It never returns.
    pub(super) async fn interrupt_when_stopped(&self) {
        tokio::select! {
            () = self.offer.withdrawn() => {}
            () = self.stop.cancelled() => {}
            () = self.fenced.cancelled() => {}
        }
        self.stop.cancel();
        let _ = self.orders.send(Order::Interrupt);
        pending().await
    }
}
