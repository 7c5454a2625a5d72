//! The projects that the page shows, and what it remembers of them between requests.

use std::{
    sync::{Arc, Mutex, atomic::AtomicU64},
    time::{Duration, Instant},
};

use super::{
    ResumeRequest,
    address::{Address, Link},
    cache::{Cache, lock},
    diff::Diff,
    shapes::Shapes,
};
use crate::{
    Client,
    model::{BatchId, BatchState, BatchStatus, ErrorCode, JobId, Result, text::digest},
    report::html::LiveCharts,
};

/// `apply` and `undo` change jobs and leave their batch's record alone, so an overview is read again after this long.
const OVERVIEW_LIFETIME: Duration = Duration::from_secs(30);

/// The function with which the program that started the page has a supervisor take a batch up again.
type Resume = Box<dyn Fn(&ResumeRequest) -> Result<()> + Send + Sync>;

/// The state that all requests share.
pub(super) struct Site {
    pub resume: Resume,
    /// The project in which the page was started.
    own: Project,
    /// The projects as they were last listed. Each keeps its connection to its store.
    listed: Mutex<Vec<Project>>,
    /// The batches that were shown last, so that their jobs are not read for every request.
    overviews: Cache<BatchKey, Arc<Overview>>,
    pub charts: Cache<BatchKey, Arc<Mutex<LiveCharts>>>,
    /// The shapes of each batch's changes. Changes that make the same edits have one shape, so one decision covers
    /// them.
    pub shapes: Cache<BatchKey, Arc<Shapes>>,
    /// Diffs by their batch, their job, and a number that stands for the job's state.
    pub diffs: Cache<(BatchKey, JobId, u64), Arc<Diff>>,
    /// Rises when work in the background has something new to show.
    pub progress: Arc<AtomicU64>,
}

/// A project that the page shows.
#[derive(Clone)]
pub(super) struct Project {
    /// The number that names the project in an address.
    pub key: u64,
    pub client: Client,
}

/// Names a batch among those of all projects.
#[derive(Clone, PartialEq, Eq)]
pub(super) struct BatchKey {
    project: u64,
    batch: BatchId,
}

/// A batch as one request sees it.
pub(super) struct Batch {
    pub project: Project,
    pub status: Arc<BatchStatus>,
}

/// What has been spent over the last 24 hours, in US dollars, by all that `serve` has started.
pub(super) struct DaySpend {
    pub spent: f64,
    pub cap: f64,
}

/// A batch with its jobs, as it was last read.
struct Overview {
    status: Arc<BatchStatus>,
    stamp: Stamp,
    read_at: Instant,
}

/// What is cheap to read of a batch, and differs whenever a supervisor or a control has changed it.
#[derive(PartialEq)]
struct Stamp {
    without_jobs: BatchStatus,
    control_ids: Vec<i64>,
    is_owned: bool,
}

impl Site {
    pub(super) fn new(client: Client, resume: Resume) -> Self {
        let own = Project::new(client);
        Self {
            resume,
            listed: Mutex::new(vec![own.clone()]),
            own,
            overviews: Cache::new(16),
            charts: Cache::new(4),
            shapes: Cache::new(4),
            diffs: Cache::new(4),
            progress: Arc::default(),
        }
    }

    /// The day's spend, if a daily budget applies.
    pub(super) fn day_spend(&self) -> Result<Option<DaySpend>> {
        let Some(day) = self.own.client.day_spend().wait()? else {
            return Ok(None);
        };
        Ok(day.cap.map(|cap| DaySpend { spent: day.spent, cap }))
    }

    /// Lists the projects afresh.
    pub(super) fn projects(&self) -> Result<Vec<Project>> {
        let known = self.listed_projects();
        let mut projects = Vec::new();
        for client in self.own.client.served_projects().wait()? {
            let project = Project::new(client);
            match known.iter().find(|known| known.key == project.key) {
                Some(known) => projects.push(known.clone()),
                None => projects.push(project),
            }
        }
        lock(&self.listed).clone_from(&projects);
        Ok(projects)
    }

    /// The projects as they were last listed.
    pub(super) fn listed_projects(&self) -> Vec<Project> {
        lock(&self.listed).clone()
    }

    /// The project that the address names.
    pub(super) fn project(&self, address: &Address) -> Result<Project> {
        let Some(key) = address.project else {
            return Ok(self.own.clone());
        };
        let found = self.listed_projects().into_iter().find(|project| project.key == key);
        found.ok_or_else(|| ErrorCode::NotFound.because("this page does not serve that project"))
    }

    /// The batch that the address names.
    pub(super) fn batch(&self, address: &Address) -> Result<Batch> {
        self.batch_of(self.project(address)?, &address.batch_id())
    }

    /// The batch as the last request saw it, for a part that is fetched just after its view.
    pub(super) fn batch_as_last_read(&self, address: &Address) -> Result<Batch> {
        let project = self.project(address)?;
        match self.overviews.get(&project.key_of(&address.batch_id())) {
            Some(known) => Ok(Batch {
                project,
                status: Arc::clone(&known.status),
            }),
            None => self.batch(address),
        }
    }

    /// The batch with its jobs. The jobs are read again only if the batch has changed.
    pub(super) fn batch_of(&self, project: Project, id: &BatchId) -> Result<Batch> {
        let store = &project.client.store;
        let stamp = Stamp {
            without_jobs: store.batch(id)?.status,
            control_ids: store.controls(id)?.into_iter().map(|(id, _)| id).collect(),
            is_owned: store.is_owned(id),
        };
        let key = project.key_of(id);
        let status = match self.overviews.get(&key) {
            Some(known) if known.stamp == stamp && known.read_at.elapsed() < OVERVIEW_LIFETIME => {
                Arc::clone(&known.status)
            }
            _ => {
                let status = Arc::new(project.client.overview(id).wait()?);
                let overview = Overview {
                    status: Arc::clone(&status),
                    stamp,
                    read_at: Instant::now(),
                };
                self.overviews.insert(key, Arc::new(overview));
                status
            }
        };
        Ok(Batch { project, status })
    }

    /// Makes the next request read the batch's jobs again.
    pub(super) fn forget_overview(&self, batch: &Batch) {
        self.overviews.remove(&batch.key());
    }
}

impl Project {
    fn new(client: Client) -> Self {
        Self {
            key: digest(client.settings.state_folder().as_os_str().as_encoded_bytes()),
            client,
        }
    }

    /// The name of the project's folder.
    pub(super) fn name(&self) -> String {
        let folder = self.client.settings.project();
        folder.file_name().unwrap_or(folder.as_os_str()).display().to_string()
    }

    pub(super) fn key_of(&self, batch: &BatchId) -> BatchKey {
        BatchKey {
            project: self.key,
            batch: batch.clone(),
        }
    }

    pub(super) fn link(&self, view: &str, batch: &BatchId) -> Link {
        Link::new(view, self.key, batch)
    }
}

impl Batch {
    pub(super) fn id(&self) -> &BatchId {
        &self.status.batch_id
    }

    pub(super) fn key(&self) -> BatchKey {
        self.project.key_of(self.id())
    }

    pub(super) fn client(&self) -> &Client {
        &self.project.client
    }

    pub(super) fn link(&self, view: &str) -> Link {
        self.project.link(view, self.id())
    }

    pub(super) fn job_link(&self, view: &str, job: &JobId) -> Link {
        self.link(view).with("job", job)
    }

    pub(super) fn is_running(&self) -> bool {
        matches!(self.status.status, BatchState::Running | BatchState::Waiting)
    }

    pub(super) fn is_a_queue(&self) -> bool {
        self.status.branch.is_some()
    }
}
