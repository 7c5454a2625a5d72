//! Takes one batch to its end through one supervisor after another.

use std::{
    collections::BTreeMap,
    fs,
    os::unix::process::ExitStatusExt,
    thread::sleep,
    time::{Duration, Instant},
};

use fastrand::Rng;
use nix::{
    sys::signal::{Signal, kill},
    unistd::Pid,
};

use crate::{
    batch::{Batch, JOBS},
    budget::Budget,
    delivery,
    leftovers::{self, HOLD},
    records::{self, Records},
    results,
    status::Status,
    strike::{Strike, Target, kill_a_git_of},
    support::Running,
    tally::{Fault, Tally},
};

/// A supervisor that takes longer than this hangs.
const PATIENCE: Duration = Duration::from_secs(90);

#[derive(Clone, Copy, PartialEq)]
enum End {
    ByItself,
    Stopped,
    /// By SIGKILL, or by another signal before it was listening.
    Killed,
    Hung,
}

pub(crate) struct Trial<'a> {
    batch: &'a Batch,
    random: Rng,
    tally: &'a mut Tally,
    records: Records,
    budget: Option<Budget>,
    /// That may fail a job or pause the landing, by name, and then it is a person's turn.
    git_was_killed: bool,
}

impl<'a> Trial<'a> {
    pub(crate) fn new(batch: &'a Batch, mut random: Rng, tally: &'a mut Tally) -> Self {
        let budget = batch.shape.budget.then(|| Budget::of_calls(random.usize(4..=10)));
        Self {
            batch,
            random,
            tally,
            records: Records::default(),
            budget,
            git_was_killed: false,
        }
    }

    /// Once the tally has `kills`, the batch is left to finish in peace.
    pub(crate) fn run(mut self, kills: usize) {
        let status = loop {
            let strike = (self.tally.kills < kills).then(|| Strike::draw(&mut self.random));
            let (end, status) = self.supervise(strike);
            self.budget
                .iter()
                .for_each(|budget| budget.check(&self.batch.model, self.tally));
            match end {
                End::Killed | End::Stopped => {}
                End::ByItself if std::mem::take(&mut self.git_was_killed) => {
                    self.batch.project.run(&["queue", "retry"], 0);
                    self.records.forget_failures();
                }
                End::ByItself if status.as_ref().is_some_and(Status::is_out_of_budget) && self.raise_budget() => {}
                End::ByItself | End::Hung => break status,
            }
        };
        results::check(self.batch, status.as_ref(), self.tally);
        self.tally.jobs += JOBS;
        self.tally.calls += self.batch.model.served().len();
    }

    /// But first, a `resume` that does not raise it must spend nothing.
    fn raise_budget(&mut self) -> bool {
        let calls = self.batch.model.served().len();
        self.supervise(None);
        if self.batch.model.served().len() > calls {
            self.tally.fault(
                Fault::OverspentBudget,
                "budget",
                "a resume made calls although it was spent",
            );
        }
        self.tally.budgets_reached += 1;
        self.budget.as_mut().is_some_and(Budget::raise)
    }

    /// One supervisor's life, and the checks that follow it.
    fn supervise(&mut self, strike: Option<Strike>) -> (End, Option<Status>) {
        let Batch {
            project, model, plan, ..
        } = self.batch;
        let inherited = project.processes();
        let earlier_calls = model.served().len();
        let setting = self.budget.as_ref().map(Budget::setting);
        let mut arguments = if self.records.exist() {
            vec!["resume"]
        } else {
            vec!["run", plan]
        };
        arguments.extend(setting.iter().flat_map(|setting| ["--set", setting]));
        let mut running = project.start(&arguments);

        let struck_at = strike.and_then(|strike| self.strike(&mut running, &strike, earlier_calls));
        let end = self.await_end(&mut running, struck_at.is_some());
        let status = self.records.look(self.batch, self.tally);
        match end {
            End::ByItself => leftovers::check_after_exit(project, &BTreeMap::new(), self.tally),
            End::Stopped => leftovers::check_after_exit(project, &inherited, self.tally),
            End::Killed | End::Hung => {
                leftovers::check_after_kill(project, struck_at.unwrap_or_else(Instant::now), self.tally)
            }
        }
        if end == End::ByItself {
            delivery::check(self.batch, self.tally);
        }
        fs::remove_file(self.batch.hold()).ok();
        if let Some((budget, at)) = self.budget.as_mut().zip(struck_at) {
            budget.excuse(model, earlier_calls, at);
        }
        if let Some(status) = &status {
            records::check_events(status, end == End::ByItself, self.tally);
            let interrupted = status.status == "interrupted" && end != End::ByItself;
            if !(interrupted || self.git_was_killed || status.has_ended() || status.is_out_of_budget()) {
                let detail = format!("with no supervisor it is {} ({:?})", status.status, status.reason);
                self.tally.fault(Fault::BrokenRecord, "status", detail);
            }
        }
        (end, status)
    }

    /// Returns when the signal was sent, unless the supervisor was gone by then.
    fn strike(&mut self, running: &mut Running, strike: &Strike, earlier_calls: usize) -> Option<Instant> {
        let Batch { project, model, .. } = self.batch;
        if !lives_until(running, || model.served().len() >= earlier_calls + strike.after_calls) {
            return None;
        }
        if strike.target == Target::Delivery && !self.batch.shape.queue {
            return self.strike_a_delivery(running);
        }
        let due = Instant::now() + strike.then;
        if strike.after_calls > 0 {
            // What a live supervisor has shown must survive it too.
            self.records.look(self.batch, self.tally);
        }
        if !lives_until(running, || Instant::now() >= due) {
            return None;
        }
        if strike.target == Target::Git {
            let supervisor = running.child.id();
            let has_hit = lives_until(running, || kill_a_git_of(supervisor));
            self.git_was_killed |= has_hit;
            self.tally.kills_of_git += usize::from(has_hit);
            return None;
        }
        // So that a tool which is gone afterwards was ended, and did not just finish.
        fs::write(self.batch.hold(), "").unwrap();
        let in_a_tool = project.processes().values().any(|command| command.contains(HOLD));
        running.signal(strike.signal);
        if strike.target == Target::Tree {
            // One may start another before its own turn comes.
            while project
                .processes()
                .keys()
                .filter(|pid| kill(Pid::from_raw(**pid), Signal::SIGKILL).is_ok())
                .count()
                > 0
            {}
        }
        let at = Instant::now();
        if strike.signal != Signal::SIGKILL {
            self.tally.stops += 1;
        } else if running.child.wait().unwrap().signal().is_some() {
            self.tally.kills += 1;
            self.tally.kills_in_a_tool += usize::from(in_a_tool);
            self.tally.kills_of_a_tree += usize::from(strike.target == Target::Tree);
        }
        Some(at)
    }

    /// A delivery lasts some milliseconds, so nothing may come between seeing one and the kill.
    fn strike_a_delivery(&mut self, running: &mut Running) -> Option<Instant> {
        let batch = self.batch;
        // The last kill may have left one, which this supervisor takes back first.
        let has_begun = lives_until(running, || delivery::half_delivered(batch).is_none())
            && lives_until(running, || delivery::half_delivered(batch).is_some());
        if !has_begun {
            return None;
        }
        running.signal(Signal::SIGKILL);
        let at = Instant::now();
        fs::write(batch.hold(), "").unwrap();
        if running.child.wait().unwrap().signal().is_some() {
            self.tally.kills += 1;
            self.tally.kills_in_a_delivery += usize::from(delivery::half_delivered(batch).is_some());
        }
        Some(at)
    }

    fn await_end(&mut self, running: &mut Running, was_struck: bool) -> End {
        lives_until(running, || false);
        let Some(exit) = running.child.try_wait().unwrap() else {
            self.tally.fault(
                Fault::BrokenRecord,
                "supervisor",
                format!("it hangs:\n{}", running.output().1),
            );
            running.signal(Signal::SIGKILL);
            running.child.wait().unwrap();
            return End::Hung;
        };
        match exit.code() {
            None if was_struck => End::Killed,
            Some(129..) if was_struck => End::Stopped,
            Some(0 | 3) => End::ByItself,
            Some(1) if self.git_was_killed => End::ByItself,
            _ => {
                self.tally.fault(
                    Fault::BrokenRecord,
                    "supervisor",
                    format!("{exit}:\n{}", running.output().1),
                );
                End::ByItself
            }
        }
    }
}

/// False if it exits first, or the condition never comes.
fn lives_until(running: &mut Running, condition: impl Fn() -> bool) -> bool {
    let start = Instant::now();
    while running.child.try_wait().unwrap().is_none() && start.elapsed() < PATIENCE {
        if condition() {
            return true;
        }
        sleep(Duration::from_millis(2));
    }
    false
}
