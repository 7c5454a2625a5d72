//! The throttle's shell: it takes requests, sends answers and sets the alarm.

use std::{collections::HashMap, time::Duration};

use actix::{Actor, Context, Handler, Recipient};
use tokio::sync::oneshot;

use super::{
    Caller, Lane,
    messages::{Answer, Notice, PermitMessage, PermitRequest, Reconfigure, Ticket},
    meter::{Decision, Meter},
    peers::{Board, Membership},
    prefix_cache_gate::PrefixCacheGate,
    starts::Starts,
};
use crate::{
    adapters::{
        clock::{Alarm, Clock},
        process::free_memory,
        shared_limit_file::SharedLimitFile,
    },
    model::{BatchId, Config, Size, text::digest},
};

/// How often free memory is checked while starts wait for it.
const MEMORY_POLL: Duration = Duration::from_secs(1);
/// How long to wait before trying again to read a board that could not be read.
const BOARD_RETRY: Duration = Duration::from_secs(1);

/// The actor that grants permits for process starts and for model calls.
pub(crate) struct Throttle {
    meter: Meter,
    first_calls: PrefixCacheGate,
    /// The calls that wait in `first_calls` for their prefix to be cached.
    held: HashMap<Ticket, (Lane, Caller)>,
    /// The board of each model whose limit is shared with other supervisors. It is `None` if it could not be joined.
    boards: HashMap<String, Option<(SharedLimitFile, Membership)>>,
    starts: Starts,
    min_free_memory: Size,
    answers: HashMap<Ticket, oneshot::Sender<Answer>>,
    /// The batches that are told of each model's decisions.
    listeners: HashMap<String, HashMap<BatchId, Recipient<Notice>>>,
    /// The waiting starts whose batches have not been told that starts wait for memory.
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
            first_calls: PrefixCacheGate::default(),
            held: HashMap::new(),
            boards: HashMap::new(),
            answers: HashMap::new(),
            listeners: HashMap::new(),
            untold: HashMap::new(),
            clock,
            alarm: Alarm::default(),
        }
    }

    /// Grants every permit that can be granted now, calls before starts, and sets the alarm for the next decision.
    fn serve(&mut self, ctx: &mut Context<Self>) {
        let now = self.clock.now();
        for (ticket, is_cached) in self.first_calls.release(now) {
            match self.held.remove(&ticket) {
                Some((lane, caller)) if lane.config.enabled => {
                    let tokens = caller.tokens - if is_cached { caller.shared_tokens } else { 0.0 };
                    self.join_board(&lane, caller.endpoint);
                    self.meter.ask(ticket, lane, Caller { tokens, ..caller }, now);
                }
                _ => self.answer(ticket, Answer::Granted),
            }
        }
        for decision in self.decide_beside_peers() {
            match decision {
                Decision::Answer(ticket, answer) => self.answer(ticket, answer),
                Decision::Window { model, decision } => {
                    tracing::debug!(model, decision.window, decision.reason, "throttle decision");
                    self.tell_listeners(
                        &model,
                        Notice::Decided {
                            model: model.clone(),
                            decision,
                        },
                    );
                }
                Decision::KeepsFailing(model) => self.tell_listeners(&model, Notice::KeepsFailing(model.clone())),
            }
        }
        let mut poll_at = None;
        let held = |calls: &HashMap<Ticket, (Lane, Caller)>, model: &str| {
            calls.values().filter(|(lane, _)| lane.model == model).count()
        };
        while let Some(ticket) = self.starts.next(now, |model, starting| {
            self.meter.can_keep_busy(model, starting + held(&self.held, model))
        }) {
            if let Some(free) = free_memory().map(Size).filter(|free| free.0 < self.min_free_memory.0) {
                let why = format!(
                    "starts wait for memory: {free} is free, and minFreeMemory is {}",
                    self.min_free_memory
                );
                for (_, batch) in self.untold.drain() {
                    batch.do_send(Notice::StartsHeld(why.clone()));
                }
                poll_at = Some(now + MEMORY_POLL);
                break;
            }
            self.starts.grant(ticket, now);
            self.answer(ticket, Answer::Granted);
        }
        let next = [
            self.meter.deadline(now),
            self.starts.deadline(),
            self.first_calls.deadline(),
            poll_at,
        ];
        let next = next
            .into_iter()
            .chain(self.boards.values().flatten().map(|(_, it)| it.next_look))
            .flatten()
            .min();
        self.alarm.set(next, now, ctx, |throttle: &mut Self, ctx| {
            throttle.alarm.rang();
            throttle.serve(ctx);
        });
    }

    /// Joins the board through which supervisors share the model's limit, if it is shared and has not been joined yet.
    fn join_board(&mut self, lane: &Lane, endpoint: u64) {
        if lane.config.shared && !self.boards.contains_key(&lane.model) {
            // Two projects may give one provider different names.
            let model = lane.model.split_once('/').map_or(&*lane.model, |(_, id)| id);
            let joined = SharedLimitFile::join(endpoint ^ digest(model));
            let joined =
                joined.inspect_err(|error| tracing::warn!("the limit of {} is not shared: {error}", lane.model));
            self.boards.insert(
                lane.model.clone(),
                joined.ok().map(|board| {
                    let membership = Membership::new(board.name.clone());
                    (board, membership)
                }),
            );
        }
    }

    /// Has the meter decide with the other supervisors' calls in view, and tells them the result. The boards stay
    /// locked meanwhile, so two supervisors never take the same room.
    fn decide_beside_peers(&mut self) -> Vec<Decision> {
        let now = self.clock.both();
        let mut open = Vec::new();
        for (model, (file, membership)) in self
            .boards
            .iter_mut()
            .filter_map(|(model, it)| Some((model, it.as_mut()?)))
        {
            membership.next_look = Some(now.moment + BOARD_RETRY);
            let Some(mut board) = file.read::<Board>() else {
                continue;
            };
            self.meter.hear(
                model,
                membership.read(&mut board, |name| file.is_alive(name), now),
                now.moment,
            );
            open.push((model, &*file, membership, board));
        }
        let decisions = self.meter.decide(now.moment);
        for (model, file, membership, mut board) in open {
            membership.write(&mut board, self.meter.own(model), now);
            file.write(&board);
        }
        decisions
    }

    /// Sends a notice to each batch that uses the model.
    fn tell_listeners(&mut self, model: &str, notice: Notice) {
        let listeners = self.listeners.entry(model.to_owned()).or_default();
        listeners.retain(|_, batch| batch.connected());
        for batch in listeners.values() {
            batch.do_send(notice.clone());
        }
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

impl Handler<PermitMessage> for Throttle {
    type Result = ();

    fn handle(&mut self, request: PermitMessage, ctx: &mut Context<Self>) {
        let now = self.clock.now();
        match request {
            PermitMessage::Ask {
                ticket,
                request,
                answer,
            } => {
                self.answers.insert(ticket, answer);
                match request {
                    PermitRequest::Call { lane, caller } => {
                        self.first_calls.ask(ticket, caller.prefix, now);
                        self.held.insert(ticket, (lane, caller));
                    }
                    PermitRequest::Start { lane, batch, notices } => {
                        if let Some(lane) = &lane {
                            self.listeners
                                .entry(lane.model.clone())
                                .or_default()
                                .insert(batch, notices.clone());
                            self.meter.open(lane);
                        }
                        self.untold.insert(ticket, notices);
                        self.starts.ask(ticket, lane.map(|lane| lane.model));
                    }
                }
            }
            PermitMessage::UnderWay(ticket) => {
                self.starts.is_up(ticket);
                self.meter.admitted(ticket);
                self.first_calls.admitted(ticket, now);
            }
            PermitMessage::Read(ticket, reading) => self.meter.read(ticket, &reading),
            PermitMessage::Return(ticket, end) => {
                self.answers.remove(&ticket);
                self.untold.remove(&ticket);
                self.starts.leave(ticket);
                self.held.remove(&ticket);
                self.first_calls.ended(ticket);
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
