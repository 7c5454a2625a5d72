//! The shell jobs of one pi session, and the five tools on them.

use std::{
    cell::{Cell, RefCell},
    collections::BTreeMap,
    rc::Rc,
    time::Duration,
};

use actix::Addr;
use futures_util::future::join_all;
use jiff::Timestamp;
use serde_json::{Value, json};
use tokio::{sync::Mutex, time::sleep};
use tokio_util::sync::CancellationToken;

use super::{
    actor::Shell,
    arguments::{Exec, JobArgument, OnExit, SetOnExit, Wait, WriteStdin},
    leftovers::SessionFolder,
    messages::{Ask, JobSnapshot, SendInput},
    output::EXIT_MARK,
};
use crate::{
    adapters::{
        artifacts::StateDir,
        blocking,
        process::{self, Grace, Launcher},
        prompts::{Prompt, Prompts},
    },
    model::{
        Error, ErrorCode, Result, WatchControl, WatchSpec,
        text::{one_line, tail},
    },
    watcher::Registry,
};

const MOST_JOBS: usize = 64;

/// The shell jobs of one connection from pi.
pub(crate) struct ShellJobs {
    registry: Registry,
    /// A random name that tells this connection's jobs from those of any other.
    name: String,
    folder: SessionFolder,
    grace: Grace,
    /// The id of this connection's first job.
    first_id: u32,
    /// The id that was last given to a job.
    last_id: Cell<u32>,
    jobs: RefCell<BTreeMap<u32, Job>>,
    /// A lock that is held while a job starts, so that no two get one id, and the session's end misses none.
    starting: Mutex<()>,
    /// Whether the session has ended, so that no job may start.
    is_over: Cell<bool>,
    /// Called when a job starts, ends or is collected.
    changed: Box<dyn Fn()>,
}

/// The session's handle on one shell job.
#[derive(Clone)]
struct Job {
    shell: Addr<Shell>,
    /// A token that is cancelled when the job has ended.
    ended: CancellationToken,
    /// The key of the watch on the job's log.
    watch: Option<String>,
}

impl ShellJobs {
    pub(crate) fn new(registry: Registry, state: &StateDir, last_id: u32, changed: impl Fn() + 'static) -> Rc<Self> {
        let name = format!("{:010x}", fastrand::u64(..1 << 40));
        Rc::new(Self {
            grace: Grace {
                period: registry.settings.config.limits.grace.0.min(Duration::from_secs(2)),
                force_stop: CancellationToken::new(),
            },
            registry,
            folder: SessionFolder(state.shells().join(&name)),
            name,
            first_id: last_id.saturating_add(1),
            last_id: Cell::new(last_id),
            jobs: RefCell::default(),
            starting: Mutex::default(),
            is_over: Cell::new(false),
            changed: Box::new(changed),
        })
    }

    /// Starts a job, and waits for it as long as the call asks. If `cut_short` finishes first, its text is reported as
    /// the reason why the wait ended, and the job lives on.
    pub(crate) async fn exec(self: &Rc<Self>, exec: Exec, cut_short: impl Future<Output = String>) -> Result<Value> {
        let wait = exec.wait();
        let started = self.start(exec).await;
        (self.changed)();
        let (id, ended) = started?;
        let jobs = Rc::clone(self);
        actix::spawn(async move {
            if let Some(after) = jobs.registry.settings.config.shell.watch_after
                && ended.run_until_cancelled(sleep(after.0)).await.is_some()
                && let Err(error) = jobs.watch(id).await
            {
                tracing::warn!("a shell job is not watched: {error}");
            }
            ended.cancelled().await;
            (jobs.changed)();
        });
        self.collect(id, wait, cut_short).await
    }

    /// Starts a job, and returns its id and a token that is cancelled when it has ended.
    async fn start(&self, exec: Exec) -> Result<(u32, CancellationToken)> {
        let settings = &self.registry.settings;
        let _turn = self.starting.lock().await;
        self.make_room().await?;
        let id = self.last_id.get() + 1;
        self.folder.record_live(self.first_id..=id).await?;
        let mut env = (*settings.environment).clone();
        if exec.tty {
            env.entry("TERM".into()).or_insert("xterm-256color".into());
        }
        let cwd = exec
            .workdir
            .as_ref()
            .map_or(settings.project.clone(), |folder| settings.path(folder));
        let launcher = Launcher::plain(cwd, env, self.folder.tag(id), self.grace.clone());
        let (shell, ended) = Shell::start(id, exec, self.folder.log(id), launcher).await?;
        self.last_id.set(id);
        self.jobs.borrow_mut().insert(
            id,
            Job {
                shell,
                ended: ended.clone(),
                watch: None,
            },
        );
        Ok((id, ended))
    }

    /// Sends input to a job, and then waits for it as `exec` does.
    pub(crate) async fn write(&self, write: WriteStdin, cut_short: impl Future<Output = String>) -> Result<Value> {
        let id = write.session_id;
        let (typing, wait) = write.meaning(Timestamp::now())?;
        self.job(id)?
            .shell
            .send(SendInput(typing))
            .await
            .map_err(|_| no_such_job(id))??;
        self.collect(id, wait, cut_short).await
    }

    /// Ends a job with all that it has started, and returns its exit and its unread output.
    pub(crate) async fn kill(&self, JobArgument { session_id: id }: JobArgument) -> Result<Value> {
        self.ask(id, Ask::Kill).await?;
        self.job(id)?.ended.cancelled().await;
        // A job that had exited may have left something behind.
        process::sweep(vec![self.folder.tag(id)], &self.grace).await;
        self.collect(id, Wait::of(0), std::future::pending()).await
    }

    pub(crate) async fn set_on_exit(
        &self,
        SetOnExit {
            session_id: id,
            on_exit,
        }: SetOnExit,
    ) -> Result<Value> {
        let snapshot = self.ask(id, Ask::SetOnExit(on_exit)).await?;
        // The watch on the job's log is closed: the model has said whether it wants a wake, and the watch would wake it
        // regardless.
        let watch = self.jobs.borrow_mut().get_mut(&id).and_then(|job| job.watch.take());
        self.close_watch(watch).await;
        (self.changed)();
        Ok(json!(snapshot))
    }

    pub(crate) async fn list(&self) -> Value {
        let brief = |job: JobSnapshot| JobSnapshot {
            cmd: one_line(&job.cmd, 200),
            ..job
        };
        json!(self.snapshots().await.into_iter().map(brief).collect::<Vec<_>>())
    }

    /// Whether any job is starting or running.
    pub(crate) fn is_running(&self) -> bool {
        self.starting.try_lock().is_err() || self.jobs.borrow().values().any(|job| !job.ended.is_cancelled())
    }

    /// The id and the text of a wake for each exit that is armed and was not collected.
    pub(crate) async fn wakes(&self, prompts: &Prompts) -> Vec<(String, String)> {
        let wake = |job: JobSnapshot| {
            if job.on_exit != OnExit::Wake {
                return None;
            }
            let id = job.session_id.to_string();
            let code = job.exit_code?.to_string();
            let state = json!(job.supervision.state);
            let values = [
                ("id", &*id),
                ("code", &code),
                ("state", state.as_str()?),
                ("cmd", &one_line(&job.cmd, 300)),
                ("log", &job.log_path.to_string_lossy()),
                ("output", &tail(job.output.trim_end(), 2000)),
            ];
            Some((
                format!("shell-{}-{id}", self.name),
                prompts.fill(Prompt::ShellWake, &values),
            ))
        };
        self.snapshots().await.into_iter().filter_map(wake).collect()
    }

    /// Notes that a wake has been delivered, so that it is not sent again. Returns whether the wake was a shell job's.
    pub(crate) async fn confirm(&self, wake: &str) -> bool {
        if let Some(id) = wake
            .strip_prefix(&format!("shell-{}-", self.name))
            .and_then(|id| id.parse().ok())
        {
            let _ = self.ask(id, Ask::SetOnExit(OnExit::None)).await;
        }
        wake.starts_with("shell-")
    }

    /// Ends every job that the session ever had, with its descendants.
    pub(crate) async fn end(&self) {
        self.is_over.set(true);
        drop(self.starting.lock().await);
        let jobs = self.jobs.take();
        join_all(jobs.values().map(|job| self.close_watch(job.watch.clone()))).await;
        for job in jobs.values() {
            job.shell.do_send(Ask::Kill);
        }
        tokio::join!(
            join_all(jobs.values().map(|job| job.ended.cancelled())),
            self.folder.sweep(&self.grace)
        );
    }

    /// Waits for a job, and returns the tool's result with the unread output. A job whose exit is reported is
    /// forgotten.
    async fn collect(&self, id: u32, wait: Wait, cut_short: impl Future<Output = String>) -> Result<Value> {
        let Job { shell, ended, .. } = self.job(id)?;
        let why = tokio::select! {
            () = ended.cancelled() => None,
            () = sleep(wait.length) => None,
            why = cut_short => Some(why),
        };
        let job = shell.send(Ask::Collect).await.map_err(|_| no_such_job(id))?;
        let (key, value, status) = match job.exit_code {
            Some(code) => ("exit_code", json!(code), "exited".into()),
            None => ("session_id", json!(id), why.unwrap_or_else(|| "elapsed".into())),
        };
        if job.exit_code.is_some() {
            self.forget(id).await;
        }
        Ok(json!({
            key: value, "wait_mode": wait.mode, "wait_status": status, "log_path": job.log_path,
            "supervision": job.supervision, "output": job.output,
        }))
    }

    /// Forgets ended jobs until there is room for another. It is an error if all are running, or if the session is
    /// over.
    async fn make_room(&self) -> Result<()> {
        while self.jobs.borrow().len() >= MOST_JOBS {
            // A job that still owes a wake is forgotten last.
            let ended = self.snapshots().await.into_iter().filter(|job| job.exit_code.is_some());
            let oldest = ended.min_by_key(|job| job.on_exit == OnExit::Wake).ok_or_else(|| {
                ErrorCode::Usage.because(format!(
                    "{MOST_JOBS} shell jobs are running, which is the limit; kill one first"
                ))
            })?;
            self.forget(oldest.session_id).await;
        }
        if self.is_over.get() {
            Err(Error::stopped())
        } else {
            Ok(())
        }
    }

    async fn forget(&self, id: u32) {
        let job = self.jobs.borrow_mut().remove(&id);
        self.close_watch(job.and_then(|job| job.watch)).await;
        (self.changed)();
    }

    /// Watches a long job's log, unless its exit wakes the session anyway.
    async fn watch(&self, id: u32) -> Result<()> {
        let job = self.ask(id, Ask::Describe).await?;
        let registry = self.registry.clone();
        if job.on_exit == OnExit::Wake {
            return Ok(());
        }
        let spec = WatchSpec {
            path: Some(job.log_path),
            ok_pattern: Some(format!("^{EXIT_MARK}0$")),
            fail_pattern: Some(format!("^{EXIT_MARK}[^0]")),
            objective: Some(format!("shell job {id}: {}", one_line(&job.cmd, 300))),
            ..WatchSpec::default()
        };
        let key = blocking(move || registry.add(registry.draft(spec)?)).await?.status.key;
        if let Some(job) = self.jobs.borrow_mut().get_mut(&id) {
            job.watch = Some(key);
            return Ok(());
        }
        // The job was forgotten while its watch was being stored.
        self.close_watch(Some(key)).await;
        Ok(())
    }

    async fn close_watch(&self, key: Option<String>) {
        let Some(key) = key else { return };
        let registry = self.registry.clone();
        if let Err(error) = blocking(move || registry.control(&key, WatchControl::Closed, None, None)).await {
            tracing::warn!("a shell job's watch stays open: {error}");
        }
    }

    fn job(&self, id: u32) -> Result<Job> {
        self.jobs.borrow().get(&id).cloned().ok_or_else(|| no_such_job(id))
    }

    async fn ask(&self, id: u32, ask: Ask) -> Result<JobSnapshot> {
        self.job(id)?.shell.send(ask).await.map_err(|_| no_such_job(id))
    }

    async fn snapshots(&self) -> Vec<JobSnapshot> {
        let asked: Vec<_> = self
            .jobs
            .borrow()
            .values()
            .map(|job| job.shell.send(Ask::Describe))
            .collect();
        join_all(asked).await.into_iter().flatten().collect()
    }
}

/// The error for an id that names no job.
fn no_such_job(id: u32) -> Error {
    ErrorCode::NotFound.because(format!(
        "there is no shell job {id}; one is forgotten once its exit has been collected"
    ))
}
