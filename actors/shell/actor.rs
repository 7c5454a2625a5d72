//! The actor of one shell job: it takes input, and says how the job stands.

use std::{cell::RefCell, path::PathBuf, rc::Rc};

use actix::{Actor, ActorFutureExt, Addr, AsyncContext, Context, Handler, WrapFuture};
use tokio::sync::mpsc;
use tokio_util::sync::CancellationToken;

use super::{
    arguments::{Exec, Input, OnExit},
    child,
    messages::{Ask, JobSnapshot, SendInput, State, Supervision},
    output::Output,
};
use crate::{
    adapters::{blocking, process::Launcher},
    model::{ErrorCode, IoContext, Result},
};

/// How many writes may wait for a program that does not read them.
const BACKLOG: usize = 16;

/// The actor of one shell job.
pub(super) struct Shell {
    id: u32,
    /// The arguments that the job was started with.
    exec: Exec,
    log: PathBuf,
    output: Rc<RefCell<Output>>,
    /// The channel to the job's input. It is `None` once the input has been ended.
    keyboard: Option<mpsc::Sender<Input>>,
    /// How the job ended. It is `None` while the job runs.
    end: Option<child::JobEnd>,
    /// A token that ends the job when it is cancelled.
    kill: CancellationToken,
}

impl Shell {
    /// Starts a shell job. The token that it returns is cancelled when the job has ended.
    pub(super) async fn start(
        id: u32,
        exec: Exec,
        log: PathBuf,
        launcher: Launcher,
    ) -> Result<(Addr<Self>, CancellationToken)> {
        let limit = exec.timeout()?;
        let file = log.clone();
        let output = blocking(move || Output::create(&file).cannot("create", &file)).await?;
        let started = child::start(&launcher, &exec.cmd, exec.tty)
            .await
            .map_err(|cause| ErrorCode::Io.because(format!("the command did not start: {cause}")))?;
        let (keyboard, typed) = mpsc::channel(BACKLOG);
        let output = Rc::new(RefCell::new(output));
        let kill = CancellationToken::new();
        let ended = CancellationToken::new();
        let life = child::attend(started, launcher, typed, Rc::clone(&output), limit, kill.clone());
        // The guard cancels the token even if the actor crashes, so that nobody waits for ever.
        let has_ended = ended.clone().drop_guard();
        let address = Self::create(|ctx| {
            let shell = Self {
                id,
                exec,
                log,
                output,
                keyboard: Some(keyboard),
                end: None,
                kill,
            };
            ctx.spawn(life.into_actor(&shell).map(move |end, shell, _| {
                shell.output.borrow_mut().end(end.exit_code);
                shell.end = Some(end);
                drop(has_ended);
            }));
            shell
        });
        Ok((address, ended))
    }
}

impl Actor for Shell {
    type Context = Context<Self>;
}

impl Handler<SendInput> for Shell {
    type Result = Result<()>;

    fn handle(&mut self, SendInput(typing): SendInput, _: &mut Context<Self>) -> Result<()> {
        let ends = typing.end;
        let refusal = match &self.keyboard {
            // Input for a job that has ended is no error: the reply tells of the exit, which matters more.
            _ if self.end.is_some() || typing == Input::default() => return Ok(()),
            _ if ends && self.exec.tty => r"end_stdin is for pipes; in a terminal, send \x04",
            _ if typing.size.is_some() && !self.exec.tty => "cols and rows are for a job with tty",
            None if typing.bytes.is_empty() => return Ok(()),
            None => "the job's input has been ended",
            Some(keyboard) if keyboard.try_send(typing).is_err() => "the job is not reading its input",
            Some(_) => {
                if ends {
                    self.keyboard = None;
                }
                return Ok(());
            }
        };
        Err(ErrorCode::Usage.because(refusal))
    }
}

impl Handler<Ask> for Shell {
    type Result = JobSnapshot;

    fn handle(&mut self, ask: Ask, _: &mut Context<Self>) -> JobSnapshot {
        match ask {
            Ask::SetOnExit(on_exit) => self.exec.on_exit = on_exit,
            Ask::Kill => {
                self.exec.on_exit = OnExit::None;
                self.kill.cancel();
            }
            Ask::Describe | Ask::Collect => {}
        }
        let mut output = self.output.borrow_mut();
        JobSnapshot {
            session_id: self.id,
            cmd: self.exec.cmd.clone(),
            tty: self.exec.tty,
            on_exit: self.exec.on_exit,
            exit_code: self.end.map(|end| end.exit_code),
            log_path: self.log.clone(),
            supervision: Supervision {
                state: self.end.map_or(State::Running, |end| end.state),
                quiet_ms: output.last_at.elapsed().as_millis(),
                log_truncated: output.truncated,
            },
            output: if matches!(ask, Ask::Collect) {
                output.take()
            } else {
                output.peek()
            },
        }
    }
}
