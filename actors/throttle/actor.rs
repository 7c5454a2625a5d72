//! The throttle's shell: it takes requests, sends answers and sets the alarm.

use std::{collections::HashMap, time::Duration};

use actix::{Actor, Context, Handler, Recipient};
use tokio::sync::oneshot;

use super::{
    messages::{Answer, Notice, PermitRequest, Reconfigure, Request, Ticket},
    meter::{Decision, Meter},
    starts::Starts,
};
use crate::{
    adapters::{
        clock::{Alarm, Clock},
        process::free_memory,
    },
    model::{BatchId, Config, Size},
};

const MEMORY_POLL: Duration = Duration::from_secs(1);

pub(crate) struct Throttle {
    meter: Meter,
    starts: Starts,
    min_free_memory: Size,
    answers: HashMap<Ticket, oneshot::Sender<Answer>>,
    /// Who hears of each model's decisions.
    listeners: HashMap<String, HashMap<BatchId, Recipient<Notice>>>,
    /// Who has yet to hear that their start waits for memory.
    untold: HashMap<Ticket, Recipient<Notice>>,
    clock: Clock,
    alarm: Alarm,
}

impl Throttle {
    pub(crate) fn new(config: &Config, clock: Clock) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            meter: Meter::new(fastrand::Rng::new()),
            starts: Starts::new(cores, config.max_workers.map_or(usize::MAX, usize::from)),
            min_free_memory: config.min_free_memory,
            answers: HashMap::new(),
            listeners: HashMap::new(),
            untold: HashMap::new(),
            clock,
            alarm: Alarm::default(),
        }
    }

    /// Calls are served before starts.
    fn serve(&mut self, ctx: &mut Context<Self>) {
        let now = self.clock.now();
        for decision in self.meter.decide(now) {
            match decision {
                Decision::Answer(ticket, answer) => self.answer(ticket, answer),
                Decision::Window { model, decision } => {
                    tracing::debug!(model, decision.window, decision.reason, "throttle decision");
                    let listeners = self.listeners.entry(model.clone()).or_default();
                    listeners.retain(|_, batch| batch.connected());
                    listeners.values().for_each(|batch| {
                        batch.do_send(Notice::Decided { model: model.clone(), decision: decision.clone() })
                    });
                }
            }
        }
        let mut poll_at = None;
        while let Some(ticket) = self.starts.next(now, |model, starting| self.meter.can_keep_busy(model, starting)) {
            if let Some(free) = free_memory().map(Size).filter(|free| free.0 < self.min_free_memory.0) {
                let why =
                    format!("starts wait for memory: {free} is free, and minFreeMemory is {}", self.min_free_memory);
                self.untold.drain().for_each(|(_, batch)| batch.do_send(Notice::StartsHeld(why.clone())));
                poll_at = Some(now + MEMORY_POLL);
                break;
            }
            self.starts.grant(ticket, now);
            self.answer(ticket, Answer::Granted);
        }
        let next = [self.meter.deadline(now), self.starts.deadline(), poll_at].into_iter().flatten().min();
        self.alarm.set(next, now, ctx, |throttle: &mut Self, ctx| {
            throttle.alarm.rang();
            throttle.serve(ctx);
        });
    }

    fn answer(&mut self, ticket: Ticket, answer: Answer) {
        self.untold.remove(&ticket);
        if let Some(asker) = self.answers.remove(&ticket) {
            let _ = asker.send(answer);
        }
    }
}

impl Actor for Throttle {
    type Context = Context<Self>;
}

impl Handler<Request> for Throttle {
    type Result = ();

    fn handle(&mut self, request: Request, ctx: &mut Context<Self>) {
        let now = self.clock.now();
        match request {
            Request::Ask { ticket, request, answer } => {
                self.answers.insert(ticket, answer);
                match request {
                    PermitRequest::Call { lane, caller } => self.meter.ask(ticket, lane, caller, now),
                    PermitRequest::Start { lane, batch, notices } => {
                        if let Some(lane) = &lane {
                            self.listeners.entry(lane.model.clone()).or_default().insert(batch, notices.clone());
                            self.meter.open(lane);
                        }
                        self.untold.insert(ticket, notices);
                        self.starts.ask(ticket, lane.map(|lane| lane.model));
                    }
                }
            }
            Request::UnderWay(ticket) => {
                self.starts.is_up(ticket);
                self.meter.admitted(ticket);
            }
            Request::Return(ticket, end) => {
                self.answers.remove(&ticket);
                self.untold.remove(&ticket);
                self.starts.leave(ticket);
                self.meter.ended(ticket, end, now);
            }
        }
        self.serve(ctx);
    }
}

impl Handler<Reconfigure> for Throttle {
    type Result = ();

    fn handle(&mut self, Reconfigure(max_workers, min_free_memory): Reconfigure, ctx: &mut Context<Self>) {
        self.starts.max_workers = max_workers.map_or(usize::MAX, usize::from);
        self.min_free_memory = min_free_memory;
        self.serve(ctx);
    }
}
