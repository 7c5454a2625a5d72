//! A running process, and the thread that starts it and waits for it.
//!
//! Starting blocks, so the actors' thread cannot do it. A pool's thread cannot either: on Linux a child is told to end
//! when the *thread* that started it does.

use std::{
    io,
    process::ExitStatus,
    sync::{Arc, Mutex, PoisonError},
};

use nix::{
    errno::Errno,
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::sync::{oneshot, watch};

use super::{
    Environment, Grace, ProcessTag,
    start::{Start, await_end, reap},
    system,
};

/// The leader of a process group. Dropping it kills the group.
pub struct Child {
    /// There is an id only until the child is reaped, and until then no one else can have it.
    id: Arc<Mutex<Option<Pid>>>,
    end: watch::Receiver<Option<Result<ExitStatus, Errno>>>,
    grace: Grace,
}

impl Child {
    pub(super) async fn start(start: Start, grace: Grace) -> io::Result<Self> {
        let (started, child) = oneshot::channel();
        let attend = move || {
            let (program, cwd) = (start.program.clone(), start.cwd.clone());
            let pid = match start.spawn() {
                Ok(pid) => pid,
                Err(cause) => {
                    let what = if cwd.is_dir() {
                        program.display()
                    } else {
                        cwd.as_os_str().display()
                    };
                    return drop(started.send(Err(io::Error::new(cause.kind(), format!("{what}: {cause}")))));
                }
            };
            tracing::debug!(pid = pid.as_raw(), ?program, "started a process");
            let (id, (ended, end)) = (Arc::new(Mutex::new(Some(pid))), watch::channel(None));
            // If no one waits for it any more, this kills it.
            drop(started.send(Ok(Self {
                id: Arc::clone(&id),
                end,
                grace,
            })));
            await_end(pid);
            id.lock().unwrap_or_else(PoisonError::into_inner).take();
            ended.send_replace(Some(reap(pid)));
        };
        std::thread::Builder::new()
            .name("pi-actors-child".into())
            .spawn(attend)?;
        child.await.map_err(io::Error::other)?
    }

    /// It can be dropped, and called again.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let end = *self.end.wait_for(Option::is_some).await.map_err(io::Error::other)?;
        Ok(end.expect("that is what was waited for")?)
    }

    pub async fn stop(&mut self) -> io::Result<ExitStatus> {
        self.stop_but_spare_until(async {}).await
    }

    /// Stops the child. If it outlives its grace period, SIGKILL waits for `safe_to_kill` as well.
    pub async fn stop_but_spare_until(&mut self, safe_to_kill: impl Future<Output = ()>) -> io::Result<ExitStatus> {
        self.signal(Signal::SIGTERM);
        let grace = self.grace.clone();
        tokio::select! {
            status = self.wait() => return status,
            () = grace.over_and_then(safe_to_kill) => self.signal(Signal::SIGKILL),
        }
        self.wait().await
    }

    pub async fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        let _ = self.wait().await;
    }

    pub fn is_running(&self) -> bool {
        self.end.borrow().is_none()
    }

    /// It may be another's as soon as the child has ended, so whoever uses it looks for the mark first.
    pub fn id(&self) -> io::Result<Pid> {
        self.while_ours(Ok)
    }

    /// What it starts from now on has this mark too. What it has started keeps the old one.
    pub fn change_mark(&self, mark: &ProcessTag) -> io::Result<()> {
        self.while_ours(|id| system::change_mark(id, mark))
    }

    /// As it was started.
    pub fn environment(&self) -> io::Result<Environment> {
        self.while_ours(system::environment)
    }

    /// Its limits and priorities, as a text to compare.
    pub fn conditions(&self) -> io::Result<String> {
        self.while_ours(system::conditions)
    }

    fn while_ours<T>(&self, act: impl FnOnce(Pid) -> io::Result<T>) -> io::Result<T> {
        let id = self.id.lock().unwrap_or_else(PoisonError::into_inner);
        act(id.ok_or(Errno::ESRCH)?)
    }

    fn signal(&self, signal: Signal) {
        let _ = self.while_ours(|id| Ok(killpg(id, signal)?));
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
    }
}
