//! What a client can ask about `serve`, and the controls that `serve` itself uses.

use std::{collections::HashSet, path::Path, sync::Arc, time::Duration};

use jiff::Timestamp;

use super::{CleanOptions, Client, Feedback, PublishOptions, Reply};
use crate::{
    adapters::{artifacts::StateDir, lock::Lock, store::Store},
    batch::DailyBudget,
    model::{
        BatchId, BatchState, Channel, Control, DaySpend, ErrorCode, Finding, JobId, Result, ServiceTrouble, Subject,
        text::one_line,
    },
    plan::Plan,
    serve::{Controls, DeploymentRecord, ProjectView, troubles_of},
    settings::Settings,
};

impl Client {
    /// The project's folder.
    pub fn project_folder(&self) -> &Path {
        self.settings.project()
    }

    /// What all that `serve` has started has cost in the last 24 hours. There is none if `serve` has never run here.
    pub fn day_spend(&self) -> Reply<Option<DaySpend>> {
        let store = self.store.clone();
        Reply::from_thread(move |_| day_spend(store))
    }

    /// This project, and then those of `serve.projects`. One whose settings cannot be read is left out, and is among
    /// the [troubles](Self::service_troubles) of a running `serve`.
    pub fn served_projects(&self) -> Reply<Vec<Client>> {
        let client = self.clone();
        Reply::from_thread(move |_| {
            let mut clients = vec![client.clone()];
            for folder in DeploymentRecord::projects(&client.store, &client.settings)? {
                match Settings::discover(&folder, None) {
                    Ok(settings) => clients.push(Self::new(settings)),
                    Err(error) => tracing::warn!("the project {} is left out: {error}", folder.display()),
                }
            }
            Ok(clients)
        })
    }

    /// What keeps this project's `serve` from work and belongs to no batch. There is nothing while no `serve` runs.
    pub fn service_troubles(&self) -> Reply<Vec<ServiceTrouble>> {
        let client = self.clone();
        Reply::from_thread(move |_| client.current_troubles())
    }

    /// The troubles of a running `serve`, and one for each channel whose notifications do not arrive.
    fn current_troubles(&self) -> Result<Vec<ServiceTrouble>> {
        let mut troubles = Vec::new();
        if Lock::is_held(&self.store.dir().serve_lock()) {
            troubles = troubles_of(&self.store)?;
        }
        for channel in [Channel::Command, Channel::Webhook] {
            let mut waiting = self.store.undelivered(channel)?;
            waiting.retain(|notification| notification.failures > 0);
            if let Some(oldest) = waiting.first() {
                let message = format!("{} notifications have not arrived, and are tried again", waiting.len());
                troubles.push(ServiceTrouble::new(
                    format!("notify.{channel}"),
                    message,
                    oldest.created_at,
                ));
            }
        }
        Ok(troubles)
    }

    /// The doctor's findings about what is stuck: plans that cannot be read, the troubles of `serve`, and paused
    /// batches.
    pub(super) fn stuck_work(&self) -> Result<Vec<Finding>> {
        let serve = &self.settings.config.serve;
        let scheduled = serve.schedules.iter().map(|schedule| &schedule.plan);
        let tracked = serve.trackers.iter().map(|tracker| &tracker.plan);
        let mut findings = Vec::new();
        let mut bad_plans = HashSet::new();
        for written in serve.plans.iter().chain(scheduled).chain(tracked) {
            let path = self.settings.path(written);
            if let Err(error) = Plan::from_file(&path)
                && bad_plans.insert(path.display().to_string())
            {
                let mend = "mend the plan, or take it out of the `serve` table";
                findings.push(Finding::problem(Subject::Serve, error.message, mend));
            }
        }
        for written in &serve.projects {
            let found = Settings::discover(self.settings.path(written), None);
            if let Err(error) = found.and_then(|settings| settings.refuse_untrusted()) {
                let mend = "mend that project, or take it out of serve.projects";
                findings.push(Finding::problem(Subject::Serve, error.message, mend));
            }
        }
        for trouble in self.current_troubles()? {
            if !bad_plans.contains(&trouble.subject) {
                let detail = format!("{}: {}", trouble.subject, trouble.message);
                findings.push(Finding::warning(
                    Subject::Serve,
                    detail,
                    "mend that; `serve` needs no restart",
                ));
            }
        }
        for id in self.store.open_batches_keyed("")? {
            let batch = self.store.batch(&id)?.status;
            if batch.status == BatchState::Paused {
                let reason = batch.reason.map(|reason| format!(" ({reason})")).unwrap_or_default();
                let message = one_line(&batch.message.unwrap_or_default(), 200);
                findings.push(Finding::warning(
                    Subject::Owners,
                    format!("batch {id} is paused{reason}: {message}"),
                    format!("`pi-actors status --batch {id}` says what it needs"),
                ));
            }
        }
        Ok(findings)
    }

    /// A client for one of the projects of `serve`.
    fn of(project: &ProjectView) -> Self {
        Self {
            settings: Arc::clone(&project.settings),
            store: project.store.clone(),
            faults: Default::default(),
        }
    }
}

/// The last 24 hours' spending. For a project that another one's `serve` looks after, it is read from that one's store.
fn day_spend(mut store: Store) -> Result<Option<DaySpend>> {
    if let Some(DeploymentRecord::Member { state_of_the_home }) = DeploymentRecord::of(&store)? {
        store = Store::at(StateDir(state_of_the_home));
    }
    let Some(DeploymentRecord::Home { daily_budget, .. }) = DeploymentRecord::of(&store)? else {
        return Ok(None);
    };
    Ok(Some(
        DailyBudget::open(store, daily_budget)?.day_spend(Timestamp::now()),
    ))
}

/// Carries out the controls of `serve` through a [`Client`].
pub(crate) struct ClientControls;

impl Controls for ClientControls {
    fn answer(&self, project: &ProjectView, batch: &BatchId, job: &JobId, text: &str) -> Result<()> {
        Client::of(project).answer(batch, job.as_str(), text).wait().map(drop)
    }

    fn cancel_every_job(&self, project: &ProjectView, batch: &BatchId) -> Result<()> {
        Client::of(project).control(batch, Control::CancelAll).map(drop)
    }

    fn publish(&self, project: &ProjectView, batch: &BatchId, title: Option<String>) -> Result<Option<String>> {
        let options = PublishOptions {
            title,
            ..PublishOptions::default()
        };
        let published = Client::of(project).publish(batch, options).wait()?;
        match published.failures.into_iter().next() {
            Some(failure) => Err(ErrorCode::Io.because(failure)),
            None => Ok(published.branches.into_iter().find_map(|branch| branch.url)),
        }
    }

    fn follow(&self, project: &ProjectView, batch: &BatchId, url: &str) -> Result<bool> {
        Ok(Client::of(project).take_feedback(batch, url).wait()? != Feedback::Closed)
    }

    fn clean(&self, project: &ProjectView, older_than: Duration) -> Result<()> {
        let options = CleanOptions {
            older_than: Some(older_than),
            ..CleanOptions::default()
        };
        for batch in Client::of(project).clean(options).wait()?.removed {
            tracing::info!(%batch, "a batch was removed, since it is older than serve.keep");
        }
        Ok(())
    }
}
