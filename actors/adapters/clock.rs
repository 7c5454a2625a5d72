//! The clock that limits run on. It stands still while the supervisor is suspended.

use std::{
    cell::Cell,
    rc::Rc,
    sync::{Arc, Mutex, PoisonError},
    time::{Duration, Instant},
};

use crate::model::{Moment, Now};

/// How often the clock's thread notes that the process runs.
const TICK: Duration = Duration::from_millis(500);

/// A clock that leaves out the time for which the process was suspended.
///
/// A monotonic clock runs on through Ctrl-Z, and on some systems through sleep. So a thread that does nothing else
/// notes every tick that the process runs. Only a suspension keeps it from that, however busy the actors' thread is.
#[derive(Clone, Debug)]
pub struct Clock {
    last: Rc<Cell<Reading>>,
    suspensions: Arc<Mutex<Suspensions>>,
}

/// The last reading of a [`Clock`], from which the next one counts on.
#[derive(Clone, Copy, Debug)]
struct Reading {
    /// Tokio's time, which is that of the actors' timers.
    at: tokio::time::Instant,
    /// The time in suspension that readings have left out so far.
    suspended: Duration,
    moment: Moment,
}

/// The record of how long the process has been suspended.
#[derive(Debug)]
struct Suspensions {
    last_running: Instant,
    total: Duration,
}

impl Suspensions {
    /// Notes that the process runs, and says for how long in all it has not.
    fn note_running(&mut self, now: Instant) -> Duration {
        let gap = now - std::mem::replace(&mut self.last_running, now);
        if gap > 2 * TICK {
            self.total += gap;
        }
        self.total
    }
}

/// Notes that the process runs now, and returns for how long in all it has been suspended.
fn time_suspended(suspensions: &Mutex<Suspensions>) -> Duration {
    suspensions
        .lock()
        .unwrap_or_else(PoisonError::into_inner)
        .note_running(Instant::now())
}

impl Clock {
    pub fn start() -> Self {
        let suspensions = Arc::new(Mutex::new(Suspensions {
            last_running: Instant::now(),
            total: Duration::ZERO,
        }));
        let weak = Arc::downgrade(&suspensions);
        std::thread::spawn(move || {
            while let Some(suspensions) = weak.upgrade() {
                time_suspended(&suspensions);
                drop(suspensions);
                std::thread::sleep(TICK);
            }
        });
        let first = Reading {
            at: tokio::time::Instant::now(),
            suspended: Duration::ZERO,
            moment: Moment::default(),
        };
        Self {
            last: Rc::new(Cell::new(first)),
            suspensions,
        }
    }

    /// The present, by the wall clock and by this one.
    pub fn both(&self) -> Now {
        Now {
            at: jiff::Timestamp::now(),
            moment: self.now(),
        }
    }

    pub fn now(&self) -> Moment {
        // After a suspension this thread may be the first to run, so it looks for the gap itself.
        let last = self.last.get();
        let at = tokio::time::Instant::now();
        let suspended = time_suspended(&self.suspensions);
        let passed = at - last.at;
        let left_out = suspended - last.suspended;
        let moment = last.moment + passed.saturating_sub(left_out);
        // A suspension that began after `at` was read is left out of the next reading.
        self.last.set(Reading {
            at,
            suspended: last.suspended + left_out.min(passed),
            moment,
        });
        moment
    }
}

/// An actor's one timer. Its core names the next deadline; the actor is woken no later, and asks again. While it is
/// set, it holds the moment at which it rings.
#[derive(Debug, Default)]
pub struct Alarm(Option<(Moment, actix::SpawnHandle)>);

impl Alarm {
    /// Makes sure that `ring` is called no later than `at`. `ring` must call [`Alarm::rang`].
    pub fn set<A>(&mut self, at: Option<Moment>, now: Moment, ctx: &mut A::Context, ring: fn(&mut A, &mut A::Context))
    where
        A: actix::Actor<Context = actix::Context<A>>,
    {
        use actix::AsyncContext;
        // Most events only push the deadline back, and waking early is cheaper than moving a timer each time.
        let Some(at) = at else { return };
        if self.0.is_some_and(|(already_set, _)| already_set <= at) {
            return;
        }
        if let Some((_, later)) = self.0.replace((at, ctx.run_later(at - now, ring))) {
            ctx.cancel_future(later);
        }
    }

    /// Notes that the timer has fired, so that it can be set again.
    pub fn rang(&mut self) {
        self.0 = None;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const HOUR: Duration = Duration::from_secs(3600);

    #[test]
    fn only_a_gap_between_ticks_is_a_suspension() {
        let start = Instant::now();
        let mut suspensions = Suspensions {
            last_running: start,
            total: Duration::ZERO,
        };
        let totals = [TICK, 2 * TICK, 2 * TICK + HOUR, 3 * TICK + HOUR].map(|at| suspensions.note_running(start + at));
        assert_eq!(totals, [Duration::ZERO, Duration::ZERO, HOUR, HOUR]);
    }

    #[tokio::test(start_paused = true)]
    async fn a_suspension_is_left_out() {
        let clock = Clock::start();
        clock.suspensions.lock().unwrap().total += HOUR;
        tokio::time::advance(3 * HOUR).await;
        assert_eq!((clock.now() - Moment::default()).as_secs().div_ceil(3600), 2);
    }

    #[test]
    fn time_counts_while_the_thread_that_reads_the_clock_is_busy() {
        let clock = Clock::start();
        let is_counted = |_| {
            let before = clock.now();
            // Being busy is the input here, so it has a length.
            std::thread::sleep(3 * TICK);
            clock.now() - before >= 3 * TICK
        };
        assert!((0..10).any(is_counted));
    }
}
