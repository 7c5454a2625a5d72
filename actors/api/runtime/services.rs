//! What a runtime can do besides batches: be the project's `serve`, and follow one watch.

use std::sync::Arc;

use actix::{AsyncContext, Context};
use futures_util::FutureExt;
use tokio_util::sync::CancellationToken;

use super::Handle;
use crate::{
    adapters::serve::ServeInfo,
    api::client::{ClientControls, Reply},
    input::Watch,
    model::{Error, ErrorCode, Route, WatchControl, WatchStatus},
    serve::{self, ServeMode, Wiring},
    settings::Settings,
    supervisor::{Service, SupervisorRequest},
    watcher::{Finish, Watcher},
};

/// A `serve` that is listening.
#[derive(Debug)]
#[non_exhaustive]
pub struct Serving {
    /// Where the `serve` listens.
    pub info: ServeInfo,
    /// A reply that comes when the `serve` has ended.
    pub ended: Reply<()>,
}

impl Handle {
    /// Makes this runtime the project's `serve`. When that ends, the runtime shuts down.
    pub fn serve(&self, mode: ServeMode) -> Reply<Serving> {
        let store = self.store.clone();
        let supervisor = self.supervisor.clone();
        let wiring = Wiring {
            mode,
            store,
            settings: self.settings.subscribe(),
            supervisor,
            controls: Arc::new(ClientControls),
            force_stop: self.force_stop.clone(),
        };
        let (up, is_up) = crossbeam_channel::bounded(1);

        let ended = self.adopt(Box::new(move |stop| {
            let up = up.clone();
            let on_listening = move |info: ServeInfo| {
                let _ = up.try_send(info);
            };
            serve::serve(wiring.clone(), on_listening, stop).boxed_local()
        }));
        Reply::from_thread(move |_| match is_up.recv() {
            Ok(info) => Ok(Serving { info, ended }),
            Err(_) => ended.wait().and(Err(Error::stopped())),
        })
    }

    /// Puts new settings in force for `serve`, and for the batches that start or resume from now on.
    pub fn reload(&self, settings: Settings) -> Result<(), Error> {
        settings.refuse_untrusted()?;
        if settings.state_dir().0 != self.store.dir().0 {
            return Err(ErrorCode::Settings.because("stateDir cannot change while the supervisor runs"));
        }
        self.supervisor
            .do_send(SupervisorRequest::Reload(Box::new(settings.clone())));
        self.settings.send_replace(Arc::new(settings));
        Ok(())
    }

    /// Stores a watch and follows it in this runtime, with no `serve`, until it has an episode or is closed.
    pub fn watch_until_episode(&self, Watch(spec): Watch) -> Reply<WatchStatus> {
        let handle = self.clone();
        Reply::from_thread(move |is_wanted| {
            let registry = handle.registry();
            let (start, mut lock) = registry.add_for_foreground(registry.draft(spec)?)?;
            let key = &start.status.key;

            let finish_following = CancellationToken::new();
            let is_over = CancellationToken::new();
            let finish_on_drop = finish_following.clone().drop_guard();
            let service_registry = registry.clone();
            let service_key = key.clone();
            let running = is_over.clone().drop_guard();
            let followed = handle.adopt(Box::new(move |stop| {
                // The supervisor drops this closure when it will call it no more.
                let _ = &running;
                follow(
                    Watcher::of_one(service_registry.clone(), service_key.clone(), lock.take()),
                    stop,
                    finish_following.clone(),
                )
                .map(Ok)
                .boxed_local()
            }));

            let mut seen = 0;
            let watch = loop {
                let was_over = is_over.is_cancelled();
                let watch = registry.find(key)?;
                let last_episode =
                    |status: &WatchStatus| status.episodes.last().map(|episode| episode.episode_id.clone());
                let is_unanswered = watch
                    .status
                    .episodes
                    .iter()
                    .any(|episode| episode.state == crate::model::EpisodeState::Open);
                if is_unanswered
                    || last_episode(&watch.status) != last_episode(&start.status)
                    || watch.status.control == WatchControl::Closed
                {
                    break watch;
                }
                if was_over || !is_wanted() {
                    return Err(Error::stopped());
                }
                handle.store.wait_for_change(&mut seen);
            };

            drop(finish_on_drop);
            followed.wait()?;
            for wake in watch.wakes(Route::Subscriber) {
                registry.confirm(&wake.wake_id)?;
            }
            Ok(registry.view(registry.find(key)?))
        })
    }

    /// Has the supervisor run a service. The reply comes when that has ended.
    fn adopt(&self, service: Service) -> Reply<()> {
        let (answer, reply) = Reply::channel();
        self.supervisor.do_send(SupervisorRequest::Adopt(service, answer));
        reply
    }
}

/// Runs a watcher in this task, so that its crash is the service's.
async fn follow(watcher: Watcher, stop: CancellationToken, finish_following: CancellationToken) {
    let ctx = Context::new();
    let address = ctx.address();
    let finish = async {
        stop.run_until_cancelled(finish_following.cancelled()).await;
        let _ = address.send(Finish).await;
    };
    tokio::select! {
        () = ctx.into_future(watcher) => {}
        () = finish => {}
    }
}
