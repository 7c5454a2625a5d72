//! The throttle's shell: it takes requests, sends answers and sets the alarm.
//!
//! A *board* is the file through which one user's supervisors share a model's limit. `peers.rs` has its content.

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
    model::{BatchId, Config, Moment, Size, text::digest},
};

/// How often free memory is checked while starts wait for it.
const MEMORY_POLL: Duration = Duration::from_secs(1);
/// How long to wait before trying again to read a board that could not be read.
const BOARD_RETRY: Duration = Duration::from_secs(1);

/// The actor that grants permits for process starts and for model calls.
pub(crate) struct Throttle {
    meter: Meter,
    /// The gate that lets one call with a shared prefix go first, so that the others find that prefix cached.
    first_calls: PrefixCacheGate,
    /// The calls that wait in `first_calls` for their prefix to be cached.
    held_calls: HashMap<Ticket, HeldCall>,
    /// The board of each model whose limit is shared with other supervisors. It is `None` if it could not be joined.
    boards: HashMap<String, Option<JoinedBoard>>,
    starts: Starts,
    min_free_memory: Size,
    /// Where the answer to each open request goes.
    answers: HashMap<Ticket, oneshot::Sender<Answer>>,
    /// The batches that are told of each model's decisions.
    listeners: HashMap<String, HashMap<BatchId, Recipient<Notice>>>,
    /// The waiting starts whose batches have not been told that starts wait for memory.
    waiting_starts: HashMap<Ticket, Recipient<Notice>>,
    clock: Clock,
    alarm: Alarm,
}

/// A request for a model call that has not reached the meter yet.
struct HeldCall {
    lane: Lane,
    caller: Caller,
}

/// The file through which supervisors share one model's limit, and this supervisor's part in it.
struct JoinedBoard {
    file: SharedLimitFile,
    membership: Membership,
}

impl Throttle {
    pub(crate) fn new(config: &Config, clock: Clock) -> Self {
        let cores = std::thread::available_parallelism().map_or(1, usize::from);
        Self {
            meter: Meter::new(fastrand::Rng::new()),
            starts: Starts::new(cores, config.max_workers.map_or(usize::MAX, usize::from)),
            min_free_memory: config.min_free_memory,
            first_calls: PrefixCacheGate::default(),
            held_calls: HashMap::new(),
            boards: HashMap::new(),
            answers: HashMap::new(),
            listeners: HashMap::new(),
            waiting_starts: HashMap::new(),
            clock,
            alarm: Alarm::default(),
        }
    }

    /// Grants every permit that can be granted now, calls before starts, and sets the alarm for the next decision.
    fn serve(&mut self, ctx: &mut Context<Self>) {
        let now = self.clock.now();
        self.release_held_calls(now);
        self.grant_calls();
        let next_memory_poll = self.grant_starts(now);

        let mut deadlines = vec![
            self.meter.deadline(now),
            self.starts.deadline(),
            self.first_calls.deadline(),
            next_memory_poll,
        ];
        for joined in self.boards.values().flatten() {
            deadlines.push(joined.membership.next_look);
        }
        let next = deadlines.into_iter().flatten().min();
        self.alarm.set(next, now, ctx, |throttle: &mut Self, ctx| {
            throttle.alarm.rang();
            throttle.serve(ctx);
        });
    }

    /// Passes the calls that no longer wait for their prefix on to the meter. One that is not metered is granted.
    fn release_held_calls(&mut self, now: Moment) {
        for (ticket, is_cached) in self.first_calls.release(now) {
            match self.held_calls.remove(&ticket) {
                Some(HeldCall { lane, mut caller }) if lane.config.enabled => {
                    if is_cached {
                        caller.tokens -= caller.shared_tokens;
                    }
                    self.join_board(&lane, caller.endpoint);
                    self.meter.ask(ticket, lane, caller, now);
                }
                _ => self.answer(ticket, Answer::Granted),
            }
        }
    }

    /// Carries out what the meter decides: answers to calls, and notices to batches.
    fn grant_calls(&mut self) {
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
    }

    /// Grants the starts that may go now. If they wait for memory instead, this returns when to look at that again.
    fn grant_starts(&mut self, now: Moment) -> Option<Moment> {
        while let Some(ticket) = self.next_start(now) {
            if let Some(free) = free_memory().map(Size)
                && free.0 < self.min_free_memory.0
            {
                let why = format!(
                    "starts wait for memory: {free} is free, and minFreeMemory is {}",
                    self.min_free_memory
                );
                for (_, batch) in self.waiting_starts.drain() {
                    batch.do_send(Notice::StartsHeld(why.clone()));
                }
                return Some(now + MEMORY_POLL);
            }
            self.starts.grant(ticket, now);
            self.answer(ticket, Answer::Granted);
        }
        None
    }

    /// The next child that may start, among those whose model has room for more calls.
    fn next_start(&mut self, now: Moment) -> Option<Ticket> {
        self.starts.next(now, |model, starting| {
            let held = self.held_calls.values().filter(|call| call.lane.model == model).count();
            self.meter.can_keep_busy(model, starting + held)
        })
    }

    /// Joins the board through which supervisors share the model's limit, if it is shared and has not been joined yet.
    fn join_board(&mut self, lane: &Lane, endpoint: u64) {
        if !lane.config.shared || self.boards.contains_key(&lane.model) {
            return;
        }
        // Two projects may give one provider different names.
        let model = lane.model.split_once('/').map_or(&*lane.model, |(_, id)| id);
        let joined = match SharedLimitFile::join(endpoint ^ digest(model)) {
            Ok(file) => {
                let membership = Membership::new(file.name.clone());
                Some(JoinedBoard { file, membership })
            }
            Err(error) => {
                tracing::warn!("the limit of {} is not shared: {error}", lane.model);
                None
            }
        };
        self.boards.insert(lane.model.clone(), joined);
    }

    /// Has the meter decide with the other supervisors' calls in view, and tells them the result. The boards stay
    /// locked meanwhile, so two supervisors never take the same room.
    fn decide_beside_peers(&mut self) -> Vec<Decision> {
        let now = self.clock.both();
        let mut open = Vec::new();
        for (model, joined) in &mut self.boards {
            let Some(JoinedBoard { file, membership }) = joined else {
                continue;
            };
            membership.next_look = Some(now.moment + BOARD_RETRY);
            let Some(mut board) = file.read::<Board>() else {
                continue;
            };
            let others = membership.read(&mut board, |name| file.is_alive(name), now);
            self.meter.hear(model, others, now.moment);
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
        self.waiting_starts.remove(&ticket);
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
                        self.held_calls.insert(ticket, HeldCall { lane, caller });
                    }
                    PermitRequest::Start { lane, batch, notices } => {
                        if let Some(lane) = &lane {
                            self.listeners
                                .entry(lane.model.clone())
                                .or_default()
                                .insert(batch, notices.clone());
                            self.meter.open(lane);
                        }
                        self.waiting_starts.insert(ticket, notices);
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
                self.waiting_starts.remove(&ticket);
                self.starts.leave(ticket);
                self.held_calls.remove(&ticket);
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
