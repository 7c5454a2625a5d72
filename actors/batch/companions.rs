//! The batch's dealings with the actors that it starts: a queue's lander, and the manager.

use std::sync::Arc;

use actix::{AsyncContext, Context, Handler};

use super::Batch;
use crate::{
    adapters::companion::Companion,
    landing::{Candidate, Lander, News, Suite},
    manager::{self, Advice, Chat, Errand, FailedJob, Manager, Proposer, Review, by_cause},
    model::{JobSpec, Result, text::one_line},
};

impl Batch {
    pub(super) fn start_lander(&mut self, suite: Suite, ctx: &mut Context<Self>) {
        self.lander = Some(Companion::start(Lander::new(suite, ctx.address().recipient()), ctx));
    }

    pub(super) fn start_manager(
        &mut self,
        chat: Result<Chat, String>,
        proposer: Option<Arc<dyn Proposer>>,
        ctx: &mut Context<Self>,
    ) {
        let wiring = manager::Wiring {
            chat,
            proposer,
            config: self.dispatcher.setup.settings.clone(),
            folder: self.dispatcher.store.dir().batch(&self.dispatcher.batch),
            surroundings: self.surroundings.clone(),
            starter: self.starter.clone(),
            notices: ctx.address().recipient(),
            batch: ctx.address().recipient(),
        };
        self.manager = Some(Companion::start(Manager::new(wiring), ctx));
    }

    pub(super) fn land(&self, job: usize) {
        let (record, batch) = (&self.state.ledger.jobs()[job], &self.dispatcher.batch);
        let (status, setup) = (&record.status, self.dispatcher.setup.queue.as_ref());
        let candidate = || {
            let summary = status.summary.as_deref().unwrap_or(&status.name);
            let (subject, body) = (one_line(summary, 70), one_line(summary, 2000));
            let body = if body == subject { String::new() } else { format!("{body}\n\n") };
            Some(Candidate {
                job: status.id.clone(),
                landing: record.queue.landing.clone()?,
                branch: status.branch.clone()?,
                worktree: setup?.worktree(batch, record.queue.worktree?),
                message: format!("{}: {subject}\n\n{body}Job: {}\nBatch: {batch}\n", status.id, status.id),
            })
        };
        self.lander.iter().zip(candidate()).for_each(|(lander, candidate)| lander.address.do_send(candidate));
    }

    pub(super) fn send_review(&mut self, jobs: &[usize]) -> Result<()> {
        let (store, setup, batch) = (&self.dispatcher.store, &self.dispatcher.setup, self.state.ledger.batch());
        let look_up = |job: &usize| {
            let record = &self.state.ledger.jobs()[*job];
            let (spec, last) = (
                store.spec(&batch.status.batch_id, &record.status.id)?,
                store.attempts(&batch.status.batch_id, &record.status.id)?.pop(),
            );
            Ok((FailedJob::new(record, &spec, last, self.state.left(*job)), spec))
        };
        let (failed, specs): (Vec<FailedJob>, Vec<JobSpec>) = jobs.iter().map(look_up).collect::<Result<_>>()?;
        let (budgets, spent) = (setup.settings.recovery, batch.status.recovery);
        let incident = batch.incident.as_ref().filter(|incident| incident.open && incident.reviews > 0);
        let review = Review {
            batch_id: batch.status.batch_id.clone(),
            number: spent.reviews,
            groups: by_cause(failed),
            batch_incident: incident.map(|incident| {
                incident
                    .rejection
                    .iter()
                    .fold(incident.fingerprint.clone(), |what, why| format!("{what} (last proposal rejected: {why})"))
            }),
            allowed_paths: setup.settings.queue.allowed_paths.clone().filter(|_| setup.queue.is_some()),
            repairs_left: budgets.max_repairs.saturating_sub(spent.repairs),
            restarts_left: budgets.max_restarts.saturating_sub(spent.restarts),
        };
        self.reviewed = specs;
        self.manager.iter().for_each(|manager| manager.address.do_send(Errand::Review(Box::new(review.clone()))));
        Ok(())
    }
}

impl Handler<News> for Batch {
    type Result = ();

    fn handle(&mut self, news: News, ctx: &mut Context<Self>) {
        match news {
            News::Intent(commits, stored) => {
                self.replies.push(stored);
                self.step(ctx, |state, _| state.on_intent(commits));
            }
            News::Checking(jobs, command) => self.step(ctx, |state, now| state.on_checking(&jobs, &command, now)),
            News::Fate(job, fate) => self.step(ctx, |state, now| state.on_fate(&job, fate, now)),
            News::Broken(fault) => self.step(ctx, |state, _| state.on_landing_fault(fault)),
        }
    }
}

impl Handler<Advice> for Batch {
    type Result = ();

    fn handle(&mut self, advice: Advice, ctx: &mut Context<Self>) {
        match advice {
            Advice::Spent(usage) => self.step(ctx, |state, now| state.on_manager_spent(usage, now)),
            Advice::Proposals(proposals) => {
                // A pause that was stored a moment ago must count against them.
                self.read_controls(ctx);
                let specs = std::mem::take(&mut self.reviewed);
                self.step(ctx, |state, now| state.on_proposals(proposals, &specs, now));
            }
        }
    }
}
