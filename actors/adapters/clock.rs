//! The clock that limits run on. It stands still while the supervisor is suspended.

use std::{cell::Cell, rc::Rc, time::Duration};

use tokio::time::{Instant, sleep};

use crate::model::{Moment, Now};

const TICK: Duration = Duration::from_millis(500);

/// A monotonic clock runs on through Ctrl-Z, and on some systems through sleep. This one is read every tick, so a
/// longer gap between two readings can only be a suspension, and is left out.
#[derive(Clone, Debug)]
pub(crate) struct Clock(Rc<Cell<(Instant, Moment)>>);

impl Clock {
    pub(crate) fn start() -> Self {
        let clock = Self(Rc::new(Cell::new((Instant::now(), Moment::default()))));
        let weak = Rc::downgrade(&clock.0);
        tokio::task::spawn_local(async move {
            while weak.upgrade().map(|reading| Self(reading).now()).is_some() {
                sleep(TICK).await;
            }
        });
        clock
    }

    pub(crate) fn both(&self) -> Now {
        Now { at: jiff::Timestamp::now(), moment: self.now() }
    }

    pub(crate) fn now(&self) -> Moment {
        let (read_at, then) = self.0.get();
        let real = Instant::now();
        let gap = real - read_at;
        let now = then + if gap > 2 * TICK { Duration::ZERO } else { gap };
        self.0.set((real, now));
        now
    }
}

/// An actor's one timer. Its core names the next deadline; the actor is woken no later, and asks again.
#[derive(Debug, Default)]
pub(crate) struct Alarm(Option<(Moment, actix::SpawnHandle)>);

impl Alarm {
    /// `ring` must call [`Alarm::rang`].
    pub(crate) fn set<A>(
        &mut self,
        at: Option<Moment>,
        now: Moment,
        ctx: &mut A::Context,
        ring: fn(&mut A, &mut A::Context),
    ) where
        A: actix::Actor<Context = actix::Context<A>>,
    {
        use actix::AsyncContext;
        // Most events only push the deadline back, and waking early is cheaper than moving a timer each time.
        let Some(at) = at.filter(|at| self.0.is_none_or(|(set, _)| *at < set)) else { return };
        if let Some((_, later)) = self.0.replace((at, ctx.run_later(at - now, ring))) {
            ctx.cancel_future(later);
        }
    }

    pub(crate) fn rang(&mut self) {
        self.0 = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test(start_paused = true)]
    async fn a_suspension_is_left_out() {
        let run = async {
            let clock = Clock::start();
            let start = clock.now();
            sleep(Duration::from_secs(10)).await;
            tokio::time::advance(Duration::from_secs(3600)).await;
            sleep(Duration::from_secs(5)).await;
            assert!((clock.now() - start).abs_diff(Duration::from_secs(15)) <= TICK);
        };
        tokio::task::LocalSet::new().run_until(run).await;
    }
}
