//! What the projects of one `serve` share, and the starting and ending of those in `serve.projects`.
//!
//! A *deployment* is a long-lived `serve` with all its projects. Its *home* is the project that it was started in, and
//! its *members* are the projects in the home's `serve.projects`.

use std::{
    collections::BTreeMap,
    path::{Path, PathBuf},
    sync::Arc,
    time::Duration,
};

use futures_util::FutureExt;
use serde::{Deserialize, Serialize};
use tokio::{
    sync::watch,
    task::JoinHandle,
    time::{Instant, sleep},
};
use tokio_util::sync::CancellationToken;

use super::{Wiring, serve_project, troubles::Troubles};
use crate::{
    adapters::{
        blocking, files,
        store::{ServiceRecord, Store},
    },
    batch::DailyBudget,
    model::{ErrorCode, Result},
    settings::{Settings, SettingsChanges},
};

/// How often the settings and the members are looked at.
const TICK: Duration = Duration::from_secs(1);
/// How long a project that cannot be served waits for its next try.
const RETRY: Duration = Duration::from_secs(5);

/// What a project's clients must know of the `serve` that last ran it. They may not have its settings file.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "camelCase")]
pub(crate) enum DeploymentRecord {
    /// The project is the one that `serve` was started in.
    #[serde(rename_all = "camelCase")]
    Home {
        daily_budget: Option<f64>,
        projects: Vec<PathBuf>,
    },
    /// The project is one of `serve.projects`. Its daily budget is kept in the state folder of the deployment's home.
    #[serde(rename_all = "camelCase")]
    Member { state_of_the_home: PathBuf },
}

impl ServiceRecord for DeploymentRecord {
    const KIND: &str = "deployment";
}

impl DeploymentRecord {
    /// The record's key, which is empty since a store has only one.
    const KEY: &str = "";

    pub(crate) fn of(store: &Store) -> Result<Option<Self>> {
        store.service_record(Self::KEY)
    }
}

/// The two ways to end a whole `serve`.
#[derive(Clone)]
pub(super) struct Shutdown {
    /// Cancelled when `serve` is to take no new work, and to end once its work has.
    pub drain: CancellationToken,
    /// Cancelled when `serve` is to interrupt its work too.
    pub stop: CancellationToken,
}

impl Shutdown {
    /// Makes the pair from the `stop` token, so that a stop also drains.
    pub(super) fn below(stop: CancellationToken) -> Self {
        Self {
            drain: stop.child_token(),
            stop,
        }
    }
}

/// What all the projects of one `serve` share.
#[derive(Clone)]
pub(super) struct Deployment {
    /// The project that `serve` was started in.
    pub home: Wiring,
    pub daily_budget: DailyBudget,
    pub shutdown: Shutdown,
}

/// How a project of `serve.projects` belongs to its deployment.
pub(super) struct Membership {
    pub deployment: Deployment,
    /// Cancelled when the project is taken off the list, or the deployment drains.
    pub leaving: CancellationToken,
}

/// A project of `serve.projects`.
enum Member {
    Served(Box<ServedMember>),
    Waiting { next_try: Instant },
}

/// A project of `serve.projects` whose server is running.
struct ServedMember {
    /// The project's own settings, without what it inherits.
    own_settings: Settings,
    changes: SettingsChanges,
    /// Gives the project's server its settings, with what it inherits.
    settings: watch::Sender<Arc<Settings>>,
    leaving: CancellationToken,
    task: JoinHandle<Result<()>>,
}

impl ServedMember {
    /// Takes the project's reloaded settings, unless they name another state folder.
    fn replace_own_settings(&mut self, new: Settings) -> Result<()> {
        if new.state_folder() != self.own_settings.state_folder() {
            return Err(ErrorCode::Settings.because("stateDir cannot change while the supervisor runs"));
        }
        self.own_settings = new;
        Ok(())
    }
}

impl Deployment {
    /// Reads the day's spending, and puts the home's settings in force. Blocks.
    pub(super) fn open(home: Wiring, stop: CancellationToken) -> Result<Self> {
        let settings = Arc::clone(&home.settings.borrow());
        let deployment = Self {
            daily_budget: DailyBudget::open(home.store.clone(), None)?,
            home,
            shutdown: Shutdown::below(stop),
        };
        deployment.apply(&settings)?;
        Ok(deployment)
    }

    pub(super) fn home_settings(&self) -> Arc<Settings> {
        Arc::clone(&self.home.settings.borrow())
    }

    /// Puts the home's settings in force. Blocks.
    fn apply(&self, settings: &Settings) -> Result<()> {
        let daily_budget = settings.config.serve.daily_budget.dollars();
        self.daily_budget.set_cap(daily_budget);
        let record = DeploymentRecord::Home {
            daily_budget,
            projects: listed_projects(settings),
        };
        self.home.store.put_service_record(DeploymentRecord::KEY, &record)
    }

    /// Follows the home's settings and keeps each listed project served. Returns when the last of them has ended.
    pub(super) async fn serve_members(self, troubles: Troubles) {
        let mut home = self.home.settings.clone();
        let mut listed = listed_projects(&home.borrow());
        let mut members = BTreeMap::new();
        while !self.shutdown.drain.is_cancelled() {
            let has_changed = home.has_changed().unwrap_or(false);
            if has_changed {
                let deployment = self.clone();
                let settings = Arc::clone(&home.borrow_and_update());
                listed = listed_projects(&settings);
                if let Err(error) = blocking(move || deployment.apply(&settings)).await {
                    tracing::error!("{error}");
                }
            }

            for folder in &listed {
                let next_try = Instant::now();
                members.entry(folder.clone()).or_insert(Member::Waiting { next_try });
            }
            for (folder, member) in &mut members {
                let is_listed = listed.contains(folder);
                let tried = self.look_after(folder, member, is_listed, has_changed).await;
                if let Some(result) = tried
                    && !self.shutdown.drain.is_cancelled()
                {
                    let troubles = troubles.clone();
                    let subject = format!("the project {}", folder.display());
                    blocking(move || troubles.follow(&subject, "project_trouble", &result)).await;
                }
            }
            members.retain(|folder, member| listed.contains(folder) || matches!(member, Member::Served(_)));
            self.shutdown.drain.run_until_cancelled(sleep(TICK)).await;
        }

        for member in members.into_values() {
            if let Member::Served(served) = member {
                let _ = served.task.await;
            }
        }
    }

    /// Starts, reloads or ends one project. Returns how that went, if anything was tried.
    async fn look_after(
        &self,
        folder: &Path,
        member: &mut Member,
        is_listed: bool,
        has_home_changed: bool,
    ) -> Option<Result<()>> {
        let waiting = Member::Waiting {
            next_try: Instant::now() + RETRY,
        };
        let served = match member {
            Member::Served(served) => served,
            Member::Waiting { next_try } if !is_listed || Instant::now() < *next_try => return None,
            Member::Waiting { .. } => {
                let started = self.start_member(folder).await;
                *member = waiting;
                match started {
                    Ok(served) => *member = Member::Served(Box::new(served)),
                    Err(error) => return Some(Err(error)),
                }
                return Some(Ok(()));
            }
        };
        if let Some(ended) = (&mut served.task).now_or_never() {
            *member = waiting;
            return Some(ended.unwrap_or_else(|crash| Err(ErrorCode::Stopped.because(crash.to_string()))));
        }
        if !is_listed {
            served.leaving.cancel();
        }

        let reloaded = served.changes.look().map(|new| served.replace_own_settings(new?));
        if has_home_changed || matches!(reloaded, Some(Ok(()))) {
            served
                .settings
                .send_replace(self.inherited_by(served.own_settings.clone()));
        }
        reloaded.map(|result| result.map_err(|error| error.code.because(format!("the old settings stay: {error}"))))
    }

    /// Starts the server of a project of `serve.projects`, and returns once it listens.
    async fn start_member(&self, folder: &Path) -> Result<ServedMember> {
        let folder = folder.to_owned();
        let own_settings = blocking(move || Settings::discover(folder, None)).await?;
        own_settings.refuse_untrusted()?;
        let store = Store::at(own_settings.state_dir());
        let settings = watch::Sender::new(self.inherited_by(own_settings.clone()));
        let wiring = Wiring {
            store: store.clone(),
            settings: settings.subscribe(),
            ..self.home.clone()
        };
        let leaving = self.shutdown.drain.child_token();
        let membership = Membership {
            deployment: self.clone(),
            leaving: leaving.clone(),
        };

        let (up, is_up) = tokio::sync::oneshot::channel();
        let stopping = self.shutdown.stop.child_token();
        let serving = serve_project(wiring, Some(membership), |_| _ = up.send(()), stopping.clone());
        let task = actix::spawn(serving.boxed_local());
        if !matches!(self.shutdown.drain.run_until_cancelled(is_up).await, Some(Ok(()))) {
            stopping.cancel();
            let ended = task.await.ok().and_then(Result::err);
            return Err(ended.unwrap_or_else(crate::model::Error::stopped));
        }

        let record = DeploymentRecord::Member {
            state_of_the_home: self.home.store.dir().0.clone(),
        };
        if let Err(error) = blocking(move || store.put_service_record(DeploymentRecord::KEY, &record)).await {
            tracing::error!("{error}");
        }
        Ok(ServedMember {
            changes: SettingsChanges::follow(own_settings.clone()),
            own_settings,
            settings,
            leaving,
            task,
        })
    }

    /// A member's settings, with the home's environment and `maxWorkers`, and its `notify` if the member has none.
    fn inherited_by(&self, mut member: Settings) -> Arc<Settings> {
        let home = self.home_settings();
        member.environment = Arc::clone(&home.environment);
        let limits = [member.config.max_workers, home.config.max_workers];
        member.config.max_workers = limits.into_iter().flatten().min();
        if member.config.notify.channels().is_empty() {
            member.config.notify = home.config.notify.clone();
            member.notify_folder = Some(home.project.clone());
        }
        Arc::new(member)
    }
}

impl DeploymentRecord {
    /// The folders of `serve.projects`: those of these settings, or else those that `serve` last had.
    pub(crate) fn projects(store: &Store, settings: &Settings) -> Result<Vec<PathBuf>> {
        let listed = listed_projects(settings);
        Ok(match Self::of(store)? {
            Some(Self::Home { projects, .. }) if listed.is_empty() => projects,
            _ => listed,
        })
    }
}

/// The folders of `serve.projects`, each once, and without the project itself.
fn listed_projects(settings: &Settings) -> Vec<PathBuf> {
    let mut folders = Vec::new();
    for written in &settings.config.serve.projects {
        let folder = files::real(&settings.path(written));
        if folder != settings.project && !folders.contains(&folder) {
            folders.push(folder);
        }
    }
    folders
}
