//! A running process, and the thread that starts it and waits for it.
//!
//! Starting blocks, so the actors' thread cannot do it. A pool's thread cannot either: on Linux a child is told to end
//! when the *thread* that started it does.

use std::{
    io,
    process::ExitStatus,
    sync::{Arc, Mutex, PoisonError},
    time::Duration,
};

use nix::{
    errno::Errno,
    sys::signal::{Signal, killpg},
    unistd::Pid,
};
use tokio::sync::{oneshot, watch};

#[cfg(not(target_os = "linux"))]
use super::system::spawn;
#[cfg(target_os = "linux")]
use super::vfork::spawn;
use super::{
    Environment, Grace, ProcessTag,
    start::Start,
    system,
    wait::{await_end, reap},
};
use crate::blocking;

/// A running process, which leads a process group of its own. Dropping it kills the group.
pub struct Child {
    /// The process's id, until it is reaped. Up to then no other process can have that id, so it is safe to signal.
    id: Arc<Mutex<Option<Pid>>>,
    /// The exit status, once there is one.
    end: watch::Receiver<Option<Result<ExitStatus, Errno>>>,
    grace: Grace,
}

impl Child {
    /// Starts the process, and the thread that waits for it.
    ///
    /// The process gets a session of its own, which keeps Ctrl-C away: SIGINT makes pi die and leave its tool running,
    /// and stops git halfway.
    pub(super) async fn start(start: Start, grace: Grace) -> io::Result<Self> {
        let (started, child) = oneshot::channel();
        let start_and_wait = move || {
            let program = start.program.clone();
            let cwd = start.cwd.clone();
            let pid = match spawn(start) {
                Ok(pid) => pid,
                Err(cause) => {
                    let what = if cwd.is_dir() {
                        program.display()
                    } else {
                        cwd.as_os_str().display()
                    };
                    let _ = started.send(Err(io::Error::new(cause.kind(), format!("{what}: {cause}"))));
                    return;
                }
            };
            tracing::debug!(pid = pid.as_raw(), ?program, "started a process");
            let id = Arc::new(Mutex::new(Some(pid)));
            let (ended, end) = watch::channel(None);
            // If no one waits for the child any more, it is dropped here, which kills it.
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
            .spawn(start_and_wait)?;
        child.await.map_err(io::Error::other)?
    }

    /// Waits for the child to end. The future can be dropped, and the call made again.
    pub async fn wait(&mut self) -> io::Result<ExitStatus> {
        let end = *self.end.wait_for(Option::is_some).await.map_err(io::Error::other)?;
        Ok(end.expect("that is what was waited for")?)
    }

    /// Sends the child's group SIGTERM, and SIGKILL if the child outlives its grace period.
    pub async fn stop(&mut self) -> io::Result<ExitStatus> {
        self.stop_delaying_kill_until(async {}).await
    }

    /// Stops the child. If it outlives its grace period, SIGKILL waits for `safe_to_kill` as well.
    pub async fn stop_delaying_kill_until(&mut self, safe_to_kill: impl Future<Output = ()>) -> io::Result<ExitStatus> {
        self.signal(Signal::SIGTERM);
        let grace = self.grace.clone();
        tokio::select! {
            status = self.wait() => return status,
            () = grace.expire_and_then(safe_to_kill) => self.signal(Signal::SIGKILL),
        }
        self.wait().await
    }

    /// Sends the child's group SIGTERM, and SIGKILL after `delay` even if the child itself has ended by then.
    pub(super) async fn stop_whole_group(&mut self, delay: Duration) {
        let id = Arc::clone(&self.id);
        blocking(move || {
            // Holding the lock keeps the child from being reaped, and so keeps its group's id ours.
            let unreaped = id.lock().unwrap_or_else(PoisonError::into_inner);
            if let Some(group) = *unreaped {
                let _ = killpg(group, Signal::SIGTERM);
                std::thread::sleep(delay);
                let _ = killpg(group, Signal::SIGKILL);
            }
        })
        .await;
        let _ = self.wait().await;
    }

    /// Kills the child's group, and waits until the child is gone.
    pub async fn kill(&mut self) {
        self.signal(Signal::SIGKILL);
        let _ = self.wait().await;
    }

    pub fn is_running(&self) -> bool {
        self.end.borrow().is_none()
    }

    /// The child's id. Another process may get that id as soon as the child has ended, so whoever uses it checks the
    /// tag first.
    pub fn id(&self) -> io::Result<Pid> {
        self.with_unreaped_id(Ok)
    }

    /// Gives the child another tag. Processes that it starts from now on inherit the new tag, and earlier ones keep the
    /// old.
    pub fn change_tag(&self, tag: &ProcessTag) -> io::Result<()> {
        self.with_unreaped_id(|id| system::change_tag(id, tag))
    }

    /// The variables that the child was started with.
    pub fn environment(&self) -> io::Result<Environment> {
        self.with_unreaped_id(system::environment)
    }

    /// The child's resource limits and priorities, as a text that serves only for comparing.
    pub fn limits_and_priorities(&self) -> io::Result<String> {
        self.with_unreaped_id(system::limits_and_priorities)
    }

    /// Calls `act` with the child's id, and keeps the child from being reaped meanwhile.
    fn with_unreaped_id<T>(&self, act: impl FnOnce(Pid) -> io::Result<T>) -> io::Result<T> {
        let id = self.id.lock().unwrap_or_else(PoisonError::into_inner);
        act(id.ok_or(Errno::ESRCH)?)
    }

    fn signal(&self, signal: Signal) {
        let _ = self.with_unreaped_id(|id| Ok(killpg(id, signal)?));
    }
}

impl Drop for Child {
    fn drop(&mut self) {
        self.signal(Signal::SIGKILL);
    }
}
