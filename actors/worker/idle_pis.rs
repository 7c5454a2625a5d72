//! Hands the pi of a job that has ended to the batch's next job, since starting one is most of a short job's CPU.
//!
//! That start cannot be cut much. pi uses Node's compile cache already, and the rest is its own modules' set-up, which
//! reads the environment and so cannot go into a snapshot.
//!
//! Only the process is handed on. The next job gets it with a new session, its own variables and process tag, and a
//! sandbox that is built as a new pi's would be. In between, its sandbox has no folder to write in. If any step fails,
//! a new pi is started.

use std::{
    collections::VecDeque,
    io,
    sync::{Arc, Mutex, MutexGuard, PoisonError},
    time::Duration,
};

use futures_util::future::join_all;
use tokio::time::{Instant, sleep, timeout};

use super::context::AttemptContext;
use crate::{
    adapters::{
        pi::{Invocation, PiProcess},
        process::{self, Ended, Environment, Launcher, ProcessTag},
        sandbox,
    },
    confinement::Confinement,
    model::{Result, Role, text::digest},
};

/// The age beyond which a pi is not kept. A job that takes longer gains nothing that shows, and this also bounds what a
/// pi may have cached, such as a key.
const OLDEST: Duration = Duration::from_secs(60);
/// How long a pi waits for a job before it is ended.
const LONGEST_IDLE: Duration = Duration::from_secs(5);
/// The most idle pis that a batch keeps. They do not count towards `maxWorkers`.
const MOST_IDLE: usize = 8;
/// How long each move of a pi may take, and so may the start of its new session.
const LONGEST_MOVE: Duration = Duration::from_secs(3);

/// One batch's idle pis. Dropping the last copy kills them.
#[derive(Clone, Default)]
pub(crate) struct IdlePis(Arc<Mutex<Idle>>);

#[derive(Default)]
struct Idle {
    /// The idle pis, the one that has waited longest first.
    pis: VecDeque<IdlePi>,
    /// How many jobs may yet need a pi.
    possible_takers: usize,
}

struct IdlePi {
    kind: Kind,
    pi_process: PiProcess,
    since: Instant,
}

/// A digest of all that a pi takes in only at its start. A job can only take a pi of its own kind.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Kind(u64);

impl Kind {
    /// The kind of this attempt's pi, or `None` if it must serve one attempt alone. Code of the user's, such as an
    /// extension or a wrapper, may keep anything from job to job.
    pub(super) fn of(context: &AttemptContext, invocation: &Invocation) -> Option<Self> {
        let executor = &context.executor;
        let is_only_ours = invocation.lean_start.is_some();
        let can_be_cleaned =
            cfg!(target_os = "linux") && executor.sweep && context.workplace().confinement.can_move_running_pi();
        let may_be_shared =
            executor.idle_pis.is_some() && context.spec.role() == Role::Work && is_only_ours && can_be_cleaned;
        may_be_shared.then(|| {
            let fixed = (
                Invocation {
                    session: None,
                    ..invocation.clone()
                },
                &executor.env.variables,
                executor.sandbox.is_some(),
            );
            Self(digest(format!("{fixed:?}")))
        })
    }
}

impl IdlePis {
    /// Notes how many jobs may yet need a pi. No more pis are kept than that.
    pub(crate) fn set_possible_takers(&self, jobs: usize) {
        self.idle().possible_takers = jobs;
    }

    /// Whether a pi that was started at this time is worth keeping.
    pub(super) fn wants(&self, started: Instant) -> bool {
        let idle = self.idle();
        started.elapsed() < OLDEST && idle.pis.len() < idle.possible_takers.min(MOST_IDLE)
    }

    /// Moves the pi out of its attempt, and keeps it for the next job. If that fails, the pi is ended.
    pub(super) async fn keep(&self, kind: Kind, pi_process: PiProcess, context: &AttemptContext) {
        let moved_out = async {
            move_pi(
                &pi_process,
                Confinement::move_out_command,
                &Invocation::default(),
                context,
            )
            .await?;
            pi_process.child().change_tag(&ProcessTag::of(
                &context.executor.state.batch(&context.spec.batch).idle_pis(),
            ))?;
            // What the job left running could signal pi, and so the next job.
            context.sweep().await;
            if pi_process.is_untouched() {
                Ok(())
            } else {
                Err(io::Error::other("its limits were changed"))
            }
        };
        if let Err(cause) = moved_out.await {
            tracing::debug!(attempt = %context.spec.id(), %cause, "its pi is not kept");
            return pi_process.kill().await;
        }
        self.idle().pis.push_back(IdlePi {
            kind,
            pi_process,
            since: Instant::now(),
        });
        let idle = Arc::downgrade(&self.0);
        actix::spawn(async move {
            sleep(LONGEST_IDLE).await;
            if let Some(idle) = idle.upgrade() {
                Self(idle).idle().pis.retain(|pi| pi.since.elapsed() < LONGEST_IDLE);
            }
        });
    }

    /// Takes an idle pi of this kind, and sets it up as `invocation` would start it for this attempt. If there is none,
    /// an idle pi of another kind is ended, so that the batch has no more pis than it had.
    pub(super) async fn take(
        &self,
        kind: Option<Kind>,
        invocation: &Invocation,
        context: &AttemptContext,
    ) -> Option<PiProcess> {
        let mut pi_process = self.take_of_kind(kind)?;
        let moved_in = async {
            pi_process.child().change_tag(&context.launcher.tag)?;
            let environment = move_pi(&pi_process, Confinement::move_in_command, invocation, context).await?;
            let cwd = context.workplace().view.seen(&context.spec.cwd).into_path();
            let cwd = cwd.to_str().ok_or(io::ErrorKind::InvalidFilename)?;
            timeout(LONGEST_MOVE, pi_process.begin_again(invocation, cwd, environment)).await?
        };
        if let Err(cause) = moved_in.await {
            tracing::debug!(attempt = %context.spec.id(), %cause, "an idle pi is of no use");
            return None;
        }
        Some(pi_process)
    }

    /// Takes the longest waiting pi of this kind. If there is none, it ends the longest waiting pi of all.
    fn take_of_kind(&self, kind: Option<Kind>) -> Option<PiProcess> {
        let pis = &mut self.idle().pis;
        match pis.iter().position(|pi| Some(pi.kind) == kind) {
            Some(position) => pis.remove(position).map(|pi| pi.pi_process),
            None => {
                // Dropping a pi kills it.
                pis.pop_front();
                None
            }
        }
    }

    /// Ends all idle pis, and returns once they are gone.
    pub(crate) async fn end(&self) {
        let pis = std::mem::take(&mut *self.idle()).pis;
        join_all(pis.into_iter().map(|pi| pi.pi_process.kill())).await;
    }

    fn idle(&self) -> MutexGuard<'_, Idle> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

/// Moves a running pi into or out of the attempt's sandbox, and returns the variables that a new pi would have there.
/// The sandbox shows what the invocation's words name in `/tmp`.
async fn move_pi(
    pi_process: &PiProcess,
    words: fn(&Confinement, i32) -> Result<Vec<String>>,
    invocation: &Invocation,
    context: &AttemptContext,
) -> io::Result<Environment> {
    let sandbox =
        words(&context.workplace().confinement, pi_process.child().id()?.as_raw()).map_err(io::Error::other)?;
    let launcher = Launcher {
        sandbox,
        ..context.workplace().for_pi(&context.launcher)
    };
    let mut environment = launcher.environment();
    if launcher.sandbox.is_empty() {
        return Ok(environment);
    }
    let words: Vec<_> = invocation
        .words()
        .iter()
        .map(|word| word.to_string_lossy().into_owned())
        .collect();
    let mut printed = Vec::new();
    match process::stream(&launcher, &words, &[], LONGEST_MOVE, &context.stop, |chunk| {
        printed.extend(chunk)
    })
    .await
    {
        Ended::Exited(status) if status.success() => sandbox::apply_printed_variables(&printed, &mut environment)?,
        ended => {
            return Err(io::Error::other(format!(
                "the move {ended}: {}",
                String::from_utf8_lossy(&printed)
            )));
        }
    }
    Ok(environment)
}
