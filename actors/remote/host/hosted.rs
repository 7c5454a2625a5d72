//! The state of an attempt that this host is running, and the beat that reports it to the supervisor.

use std::{cell::RefCell, rc::Rc, sync::Arc};

use tokio::{
    sync::{Notify, mpsc},
    time::sleep,
};
use tokio_util::sync::CancellationToken;

use super::{calls::LatestCall, context::HostContext, slot::Slot};
use crate::{
    remote::{
        messages::{Beat, PULSE, Signal, WorkflowInput},
        temporal::{Offer, request_id},
    },
    worker::{Headline, Order, Update},
};

/// An attempt that this host is running.
pub(super) struct HostedAttempt<'a> {
    pub context: &'a Rc<HostContext>,
    pub offer: &'a Offer,
    pub input: WorkflowInput,
    pub slot: Arc<Slot>,
    pub beat: RefCell<Beat>,
    pub latest_call: RefCell<LatestCall>,
    /// Notified when a model call waits for the batch's go-ahead, or has left room for another.
    pub beat_is_urgent: Notify,
    /// The channel to the attempt's worker.
    pub orders: mpsc::UnboundedSender<Order>,
    /// Cancelled when the attempt is to end, and its work to go back.
    pub stop: CancellationToken,
    /// Cancelled when the supervisor has removed the attempt's ref, so that nothing can go back.
    pub fenced: CancellationToken,
    /// The commit at which we last saw the attempt's ref.
    pub lease: RefCell<String>,
    /// The last parcel that we made, which descends from `lease`.
    pub newest: RefCell<String>,
}

impl HostedAttempt<'_> {
    /// Folds one of the worker's updates into the beat.
    pub(super) fn record_update(&self, update: Update) {
        self.change_beat(|beat| match update {
            Update::Doing(headline) => {
                beat.headline = headline;
                beat.headlines += 1;
            }
            Update::Spent { usage, turn } => {
                beat.spent += usage;
                beat.turns += u32::from(turn);
            }
            Update::MayCall => {
                beat.asks += 1;
                self.beat_is_urgent.notify_one();
            }
            Update::RunEnded => beat.run_ended = true,
            _ => {}
        });
    }

    /// Sends the beat at once whenever a model call waits for it.
    pub(super) async fn send_urgent_beats(&self) {
        loop {
            self.beat_is_urgent.notified().await;
            self.send_beat().await;
        }
    }

    /// Sends the beat as a signal, and tries until the server has it.
    pub(super) async fn send_beat(&self) {
        let signal = Signal::Beat(self.beat.borrow().clone());
        let request = request_id();
        while self
            .context
            .server
            .signal(&self.offer.id, &signal, &request)
            .await
            .is_err()
        {
            sleep(PULSE / 2).await;
        }
    }

    /// Sets the activity that the job's status shows.
    pub(super) fn show(&self, activity: &str) {
        self.record_update(Update::Doing(Headline {
            activity: activity.into(),
            ..Headline::default()
        }));
    }

    /// Changes the beat, and raises its sequence number.
    pub(super) fn change_beat(&self, change: impl FnOnce(&mut Beat)) {
        let mut beat = self.beat.borrow_mut();
        change(&mut beat);
        beat.seq += 1;
    }
}
