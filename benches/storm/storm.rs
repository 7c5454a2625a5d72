//! The provider's side of the storm, and its books.

use std::{
    collections::{HashMap, HashSet, VecDeque},
    sync::{Arc, Mutex},
    time::{Duration, Instant},
};

use serde_json::json;

use crate::{
    Options,
    support::{Call, Provider, Reply, bash, done, http_error, rate_limited, refusal, write},
};

/// Past this many calls in flight, it answers 429.
pub(crate) const CAPACITY: usize = 8;
const TURNS: usize = 5;
const CALL: Duration = Duration::from_secs(2);
const SHARE_CUT: f64 = 0.02;
/// Times at which it answers 429 to every call.
const RATE_SPELLS: [Duration; 3] = [Duration::from_secs(3); 3];

#[derive(Clone, Copy)]
enum Trouble {
    RateLimit,
    Outage,
    Quota,
}

/// A job's turn, from 0.
type Step = (String, usize);

struct State {
    poisoned: String,
    /// Each is cut the first time that it is served.
    to_cut: HashSet<Step>,
    /// Each begins once so many steps have been finished, so that every runner meets it in the middle of its work.
    ahead: VecDeque<(usize, Trouble, Duration)>,
    spells: Vec<(Trouble, Instant, Duration)>,
    finished: HashMap<Step, usize>,
}

pub(crate) struct Storm {
    pub jobs: Vec<String>,
    needed: Duration,
    state: Arc<Mutex<State>>,
}

pub(crate) struct Books {
    /// To serve every call once at full capacity, and the cut ones again.
    pub needed: Duration,
    /// For how much of the run it refused every call.
    pub down: Duration,
    pub paid_twice: usize,
}

pub(crate) fn output(job: &str) -> String {
    format!("out/{job}.txt")
}

impl Storm {
    pub(crate) fn start(provider: &Provider, options: &Options) -> Self {
        let mut random = fastrand::Rng::with_seed(options.seed);
        let jobs: Vec<_> = (1..=options.jobs).map(|number| format!("j{number}")).collect();
        let poisoned = jobs[random.usize(..jobs.len().div_ceil(2))].clone();
        let healthy = jobs.iter().filter(|job| **job != poisoned);
        let steps: Vec<Step> = healthy
            .flat_map(|job| (0..TURNS).map(|turn| (job.clone(), turn)))
            .collect();
        let to_cut: HashSet<_> = steps.iter().filter(|_| random.f64() < SHARE_CUT).cloned().collect();
        let mut troubles = vec![(Trouble::Outage, options.outage), (Trouble::Quota, options.quota)];
        troubles.extend(RATE_SPELLS.map(|length| (Trouble::RateLimit, length)));
        random.shuffle(&mut troubles);
        let gap = steps.len() as f64 / (troubles.len() + 1) as f64;
        let place = |((trouble, length), order)| {
            (
                ((f64::from(order) + random.f64() - 0.5) * gap) as usize,
                trouble,
                length,
            )
        };
        let ahead = troubles.into_iter().zip(1u8..).map(place).collect();
        let needed = CALL.mul_f64((steps.len() + to_cut.len()) as f64 / CAPACITY as f64);
        let state = Arc::new(Mutex::new(State {
            poisoned,
            to_cut,
            ahead,
            spells: Vec::new(),
            finished: HashMap::new(),
        }));
        // A probe belongs to no job, and gets the script with no name.
        for script in jobs.iter().map(String::as_str).chain([""]) {
            let state = Arc::clone(&state);
            provider.script(script, move |call| state.lock().unwrap().answer(call));
        }
        provider.set_capacity(Some(CAPACITY));
        Self { jobs, needed, state }
    }

    pub(crate) fn has_signed_off(&self, job: &str) -> bool {
        self.state
            .lock()
            .unwrap()
            .finished
            .contains_key(&(job.to_owned(), TURNS - 1))
    }

    /// Call it as the run ends.
    pub(crate) fn books(&self) -> Books {
        let state = self.state.lock().unwrap();
        Books {
            needed: self.needed,
            down: state
                .spells
                .iter()
                .map(|(_, began, length)| began.elapsed().min(*length))
                .sum(),
            paid_twice: state.finished.values().map(|times| times - 1).sum(),
        }
    }
}

impl State {
    fn answer(&mut self, call: &Call) -> Reply {
        if let Some(refused) = self.trouble(call.at) {
            return refused;
        }
        if call.script == self.poisoned {
            return http_error(500, "The server could not process this request");
        }
        if call.script.is_empty() {
            return done();
        }
        let turn = call.turn().min(TURNS - 1);
        let reply = match TURNS - turn {
            1 => done(),
            2 => write(&output(&call.script), &call.script),
            _ => bash(&format!("sleep 1; echo {turn}")),
        };
        let step = (call.script.clone(), turn);
        let cut = self.to_cut.remove(&step);
        if !cut {
            *self.finished.entry(step).or_default() += 1;
        }
        Reply {
            cut,
            delay: CALL,
            ..reply
        }
    }

    fn trouble(&mut self, now: Instant) -> Option<Reply> {
        if self
            .spells
            .last()
            .is_none_or(|(_, began, length)| *began + *length <= now)
        {
            let (_, trouble, length) = self.ahead.pop_front_if(|(after, ..)| *after <= self.finished.len())?;
            self.spells.push((trouble, now, length));
        }
        let (trouble, began, length) = *self.spells.last()?;
        let left = (began + length - now).as_secs_f64().ceil() as u64;
        (left > 0).then(|| match trouble {
            Trouble::RateLimit => rate_limited().retry_after(left),
            Trouble::Outage => http_error(503, "The service is down"),
            Trouble::Quota => refusal(
                429,
                json!({"error": {"type": "usage_limit_reached", "resets_in_seconds": left}}),
            ),
        })
    }
}
