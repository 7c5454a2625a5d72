//! A file for each command, and what they share.

mod apply;
mod attach;
mod clean;
mod completions;
mod control;
mod demo;
mod doctor;
mod extension;
mod fix;
mod follow;
mod init;
mod list;
mod logs;
mod publish;
mod queue;
mod report;
mod rerun;
mod results;
mod resume;
mod run;
mod schema;
mod serve;
mod show;
mod status;
mod supervise;
mod top;
mod transfer;
mod trust;
mod undo;
mod watch;
mod web;
mod which_batch;
mod worker;

use pi_actors::{BatchId, BatchState, Client, Error, ErrorCode, Settings};
use which_batch::JobNeed;

use crate::{
    args::{Args, Command, Global, Which},
    exit::{Exit, Outcome},
};

/// Runs the command that the arguments name.
pub(crate) fn dispatch(Args { global, command }: Args) -> Outcome {
    let detached = match &command {
        Command::Run(args) => args.options.detached,
        Command::Fix(args) => args.options.detached,
        Command::Resume(args) => args.options.detached,
        Command::Rerun(args) => args.options.detached,
        Command::Serve(args) => args.detached,
        _ => false,
    };
    let starts_something = matches!(
        command,
        Command::Run(_)
            | Command::Fix(_)
            | Command::Resume(_)
            | Command::Rerun(_)
            | Command::Serve(_)
            | Command::Web { .. }
            | Command::Worker(_)
            | Command::Doctor { .. }
    );
    if starts_something {
        trust::ask_in_a_terminal(&global)?;
    }
    let outcome = match command {
        Command::Run(args) => run::run(&global, &args),
        Command::Fix(args) => fix::fix(&global, *args),
        Command::Resume(args) => resume::resume(&global, &args),
        Command::Rerun(args) => rerun::rerun(&global, &args),
        Command::List => list::list(&global),
        Command::Status(args) => status::status(&global, &args),
        Command::Wait(which) => status::wait(&global, &which),
        Command::Top(which) => top::top(&global, &which),
        Command::Web { port } => web::web(&global, port),
        Command::Report(args) => report::report(&global, &args),
        Command::Show { job, attempt } => show::show(&global, &job, attempt),
        Command::Logs { job, follow } => logs::logs(&global, &job, follow),
        Command::Answer(say) => {
            let which = say.job.which.with_job(&global, Some(&say.job.job), JobNeed::Asking)?;
            control::control(&global, &which, |client, batch| {
                client.answer(batch, &say.job.job, &say.text)
            })
        }
        Command::Accept { jobs, which } => {
            let which = which.with_job(&global, jobs.first(), JobNeed::Asking)?;
            control::control(&global, &which, |client, batch| client.accept(batch, &jobs))
        }
        Command::Steer(args) => control::steer(&global, &args),
        Command::Cancel(job) => {
            let which = job.which.with_job(&global, Some(&job.job), JobNeed::Unfinished)?;
            control::control(&global, &which, |client, batch| client.cancel(batch, &job.job))
        }
        Command::Results(args) => results::results(&global, &args),
        Command::Diff { job, stat, which } => results::diff(&global, &which, job.as_deref(), stat),
        Command::Revise { jobs, text, which } => {
            control::control(&global, &which, |client, batch| client.revise(batch, &jobs, &text))
        }
        Command::Reject { jobs, why, which } => control::control(&global, &which, |client, batch| {
            client.reject_all(batch, &jobs, why.as_deref())
        }),
        Command::Publish(args) => publish::publish(&global, args),
        Command::Export { file, which } => transfer::export(&global, &which, &file),
        Command::Import { file } => transfer::import(&global, &file),
        Command::Attach(job) => attach::attach(&global, &job),
        Command::Queue { which, command } => queue::queue(&global, &which, command),
        Command::Apply(args) => apply::apply(&global, &args),
        Command::Undo(args) => undo::undo(&global, &args),
        Command::Clean(args) => clean::clean(&global, &args),
        Command::Watch(command) => watch::watch(&global, command),
        Command::Serve(args) => serve::serve(&global, &args),
        Command::Shutdown { drain } => serve::shutdown(&global, drain),
        Command::Extension(command) => extension::extension(&global, &command),
        Command::Worker(args) => worker::worker(&global, &args),
        Command::Demo { web } => demo::demo(&global, web),
        Command::Init => init::init(&global),
        Command::Trust => trust::trust(&global),
        Command::Doctor { install } => doctor::doctor(&global, install),
        Command::Schema { of } => schema::schema(of),
        Command::Completions { shell } => completions::completions(&global, shell),
    };
    match outcome {
        Err(refusal) if detached => {
            crate::detach::announce::<()>(Err(&refusal));
            Ok(Exit::Refused)
        }
        other => other,
    }
}

impl Global {
    /// The options that lead another run of this program to the same project and settings.
    fn place(&self) -> impl Iterator<Item = std::ffi::OsString> {
        let mut words: Vec<std::ffi::OsString> = Vec::new();
        for (name, path) in [("-C", &self.project), ("--config", &self.config)] {
            if let Some(path) = path {
                words.push(name.into());
                words.push(path.into());
            }
        }
        words.into_iter()
    }

    fn settings(&self) -> Result<Settings, Error> {
        Settings::discover(self.project.as_deref().unwrap_or(".".as_ref()), self.config.as_deref())
    }

    /// A path that was typed, taken from the folder that `-C` names if it is relative.
    fn path(&self, typed: &std::path::Path) -> std::path::PathBuf {
        self.project.clone().unwrap_or_default().join(typed)
    }

    /// The settings with which to find batches. They are the project's own, unless it is a subfolder with no state of
    /// its own: then they are those of the folder above that has the batches.
    fn settings_of_batches(&self) -> Result<Settings, Error> {
        if self.config.is_some() {
            self.settings()
        } else {
            self.settings()?.or_where_the_batches_are()
        }
    }

    fn client(&self) -> Result<Client, Error> {
        self.settings_of_batches().map(Client::new)
    }
}

impl Which {
    /// The batch that was named, or else the newest.
    fn batch_to_read(&self, client: &Client) -> Result<BatchId, Error> {
        match &self.batch {
            Some(name) => client.find(name).wait(),
            None => {
                let newest = client.list().wait()?.into_iter().next();
                newest.map(|batch| batch.batch_id).ok_or_else(|| {
                    Error::new(
                        ErrorCode::NotFound,
                        "there is no batch in this project yet; start one with `pi-actors run`",
                    )
                })
            }
        }
    }

    /// The batch that a control is for: the one that was named, or else the newest. It is an error to name none while
    /// several are running.
    fn batch_to_control(&self, client: &Client) -> Result<BatchId, Error> {
        let batches = if self.batch.is_none() {
            client.list().wait()?
        } else {
            Vec::new()
        };
        let running: Vec<_> = batches
            .iter()
            .filter(|batch| matches!(batch.status, BatchState::Running | BatchState::Waiting))
            .map(|batch| batch.batch_id.as_str())
            .collect();
        match running[..] {
            [_, _, ..] => Err(Error::new(
                ErrorCode::Usage,
                format!(
                    "several batches are running; say which with --batch: {}",
                    running.join(", ")
                ),
            )),
            // The newest batch has ended, so the one that is running is meant.
            [only] if batches[0].status.has_ended() => Ok(only.into()),
            _ => self.batch_to_read(client),
        }
    }
}
