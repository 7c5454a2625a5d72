//! Carries out the effects that a run has decided on, with pi, the throttle and the batch.

use std::rc::Rc;

use actix::{ActorFutureExt, AsyncContext, Context, WrapFuture};
use serde_json::json;

use super::{
    Stage, Worker,
    child::Consulted,
    run::{Effect, End},
};
use crate::{
    acceptance::Ending,
    adapters::{
        pi::{Ask, Command, Reply},
        process,
    },
    throttle::{Caller, Lane, Permit, PermitRequest},
};

impl Worker {
    /// Carries out one effect. One that needs a running pi is dropped if there is none.
    pub(super) fn carry_out(&mut self, effect: Effect, ctx: &mut Context<Self>) {
        match effect {
            Effect::Tell(update) => self.context.tell(update),
            Effect::StartedUp => self.start_permit.under_way(),
            Effect::AskPermit(caller) => self.ask_for_a_call_permit(caller, ctx),
            Effect::CallAdmitted => {
                if let Some(permit) = &self.call_permit {
                    permit.under_way();
                }
            }
            Effect::TellThrottle(reading) => {
                if let Some(permit) = &self.call_permit {
                    permit.tell(reading);
                }
            }
            Effect::ReturnPermit(end) => {
                if let Some(permit) = self.call_permit.take() {
                    permit.give_back(end);
                }
            }
            Effect::SampleCpu => self.sample_cpu(ctx),
            Effect::Send(command) => self.send_to_pi(command),
            Effect::ReplyAgain(id, prompt) => {
                if let Stage::Running(child) = &self.stage {
                    let text = child.guard.prompts.fill(prompt, &[]);
                    child.session.send(&Command::Reply(id, Reply::Again(text)));
                }
            }
            Effect::Consult(id, ask @ (Ask::Report { .. } | Ask::Settle)) => self.answer_about_the_report(id, ask, ctx),
            Effect::Consult(id, ask) => self.answer_about_a_tool(id, ask, ctx),
            Effect::ToolEnded {
                call,
                failed,
                spilled,
                denials,
            } => {
                let Stage::Running(child) = &mut self.stage else { return };
                let confinement = &self.context.workplace().confinement;
                for denial in &denials {
                    let refusal = confinement.explain(denial, &self.context.spec.cwd);
                    child.traces.note_refusal(refusal);
                }
                child.tool_ended(&call, failed, spilled);
            }
            Effect::End { settled: true } => self.let_a_settled_pi_go(),
            Effect::End { settled: false } => {
                if let Stage::Running(child) = &mut self.stage {
                    child.session.stop();
                }
            }
        }
    }

    /// Asks the throttle for leave to call the model. The run hears the answer when it comes.
    fn ask_for_a_call_permit(&mut self, caller: Caller, ctx: &mut Context<Self>) {
        let settings = &self.context.spec.settings;
        let lane = Lane {
            model: settings.model.to_string(),
            config: settings.throttle,
        };
        let (permit, answer) = Permit::ask(&self.shared_services.throttle, PermitRequest::Call { lane, caller });
        self.call_permit = Some(permit);
        ctx.spawn(answer.into_actor(self).map(|answer, worker, ctx| {
            if let Ok(answer) = answer {
                worker.run.on_permit(answer);
            }
            worker.advance(ctx);
        }));
    }

    /// Measures the CPU time of the attempt's processes. The run hears the result when it comes.
    fn sample_cpu(&mut self, ctx: &mut Context<Self>) {
        let sampling = process::cpu_time(self.context.launcher.tag.clone());
        ctx.spawn(sampling.into_actor(self).map(|used, worker, ctx| {
            worker.run.on_cpu(used, worker.shared_services.clock.now());
            worker.advance(ctx);
        }));
    }

    /// Sends pi a command, or keeps it until pi has started. A person's steering has its secrets masked first.
    fn send_to_pi(&mut self, mut command: Command) {
        if let Command::Steer(text) = &mut command {
            self.context.executor.env.secrets.mask().apply_to(text);
        }
        match &mut self.stage {
            Stage::Preparing(early_commands) => early_commands.push(command),
            Stage::Running(child) => child.session.send(&command),
            Stage::Judging => {}
        }
    }

    /// Answers the extension when the model hands in its report, or wants to end without one.
    fn answer_about_the_report(&mut self, id: String, ask: Ask, ctx: &mut Context<Self>) {
        let Stage::Running(child) = &self.stage else { return };
        let replying = child.consult_on_the_report(ask, self.run.last_words(), &self.context);
        // The worker hears nothing meanwhile, so the report is in place before the attempt can be judged.
        ctx.wait(replying.into_actor(self).map(|reply, worker, _| {
            if let Stage::Running(child) = &mut worker.stage {
                child.was_reminded |= matches!(reply, Reply::Again(_));
                child.session.send(&Command::Reply(id, reply));
            }
        }));
    }

    /// Answers the extension about a read, a write, a shell call, or a tool's output that is to be masked.
    fn answer_about_a_tool(&mut self, id: String, ask: Ask, ctx: &mut Context<Self>) {
        let context = Rc::clone(&self.context);
        let Stage::Running(child) = &mut self.stage else { return };
        match child.consult(ask, &context) {
            Consulted::Now(reply) => child.session.send(&Command::Reply(id, reply)),
            Consulted::Later(replying) => ctx.wait(replying.into_actor(self).map(|reply, worker, _| {
                if let Stage::Running(child) = &worker.stage {
                    child.session.send(&Command::Reply(id, reply));
                }
            })),
        }
    }

    /// Ends the session of a pi that has nothing more to do. Its process is kept if another job can use it.
    fn let_a_settled_pi_go(&mut self) {
        let Stage::Running(child) = &mut self.stage else { return };
        let has_finished = self.run.end == Some(End::Judge(Ending::Settled));
        let idle_pis = self.context.executor.idle_pis.as_ref();
        let is_wanted = child.kind.is_some() && idle_pis.is_some_and(|idle_pis| idle_pis.wants(child.session.started));
        if has_finished && is_wanted {
            child.session.release();
        } else {
            child.session.close();
        }

        if has_finished {
            let run_end = json!(self.run.run_end(Ending::Settled)).to_string();
            // Without this file, an interruption during the checks would only cost one more call.
            let _ = std::fs::write(self.context.folder.settled(), run_end);
        }
    }
}
