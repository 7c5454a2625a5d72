//! All that the core can be told, and all that it can ask for. A job is known by its position in the plan.

use std::collections::BTreeMap;

use super::schedule::LaneKey;
use crate::{
    adapters::socket::LiveRequest,
    checkout::PutBack,
    landing::{CandidateId, LandingResult},
    manager::Ruling,
    model::{CanaryResult, Control, Error, JobId, Usage, Wake, WatchState},
    throttle::Notice,
    worker::{Order, Outcome, Update},
};

/// One thing that the core is told.
pub(in crate::batch) enum Input {
    /// A new owner's first input, with the controls that waited for it.
    Opened {
        controls: Vec<(i64, Control)>,
        /// Whether the last owner was another process. If it was our own actor, its workers were stopped in order.
        follows_another_process: bool,
    },
    /// The deadline has come.
    Tick,
    /// The throttle lets one job of this lane start.
    MayStart(LaneKey),
    /// The throttle has news of a model, or of why starts are held.
    Throttle(Notice),
    /// The worker of this job says how its attempt goes.
    Worker(JobId, Update),
    /// All controls that are stored at this moment, with their ids.
    Controls(Vec<(i64, Control)>),
    /// A new budget, or steering or a dialog's answer for a pi that is running now.
    LiveRequest(LiveRequest),
    /// The branch is about to take these commits.
    LandingIntent(Vec<(CandidateId, String)>),
    /// The lander runs this command on the work of these jobs.
    LandingCheck(Vec<JobId>, String),
    /// The lander has tested whether the job's checks read its work.
    Canary(JobId, CanaryResult),
    /// The job's work is about to land, and is only claimed.
    Doubt(JobId, crate::model::Claim),
    /// The names of what fails on the tip already.
    KnownFailures(Vec<String>),
    /// What the goal's command reports on the tip.
    Findings(crate::landing::Tally),
    /// The tip's score without this job's work and with it.
    Score(JobId, crate::model::Score),
    /// The score of the tip that a rejection or a sync has made, unless it could not be measured.
    ScoreOfTheTip(Option<f64>),
    /// The lander has found these tests to be flaky.
    Flaky(Vec<String>),
    /// The tip itself fails its checks, as this message says.
    RedBase(String),
    /// The lander is done with a job's work or an operation.
    LandingEnded(CandidateId, LandingResult),
    /// The lander cannot go on, for this reason.
    LanderBroke(String),
    /// The lander has run out of disk space, as this message says.
    DiskFull(String),
    /// A delivery has put a file back to how it was before some job changed it.
    WorkMayBeUndone,
    /// The answer to `Effect::FindUndoneWork`: what was put back of each job's work.
    UndoneWork(BTreeMap<JobId, PutBack>),
    /// The manager or a probe has spent this.
    SpentOnTheBatch(Usage),
    /// `serve.dailyBudget` is spent, as this message says.
    DailyBudgetSpent(String),
    /// The probe has ended.
    Probed(Box<Outcome>),
    /// What the manager's gate made of the review's proposals, or why there were none.
    Rulings(Result<Vec<Ruling>, String>),
    /// One of the plan's watches has found something that needs attention.
    WatchWoke(Box<Wake>),
    /// The watch with this id has ended, or was closed.
    WatchEnded(String, WatchState),
    /// The supervisor is stopping.
    Interrupt,
}

/// What the core asks for after one input.
#[derive(Debug, Default)]
#[must_use]
pub(in crate::batch) struct Effects {
    /// The effects to carry out in order, once all changes so far are committed.
    pub actions: Vec<Effect>,
    /// Why a `LiveRequest` cannot be met.
    pub refusal: Option<Error>,
}

/// One thing that the core asks the actor to do.
#[derive(Clone, Debug, PartialEq)]
pub(in crate::batch) enum Effect {
    /// Run the job's newest attempt.
    Start(usize),
    /// Pass this order to the job's worker.
    Order(usize, Order),
    /// Give the job's saved work to the lander.
    Land(usize),
    /// Give the lander the first of the batch's operations.
    Operate,
    /// Take this job back from the lander, or with none, all.
    Withdraw(Option<usize>),
    /// Tell the dispatcher and the lander that the setup was amended.
    Amended,
    /// Tell the dispatcher that the setup has a new budget.
    BudgetChanged,
    /// Look for work that was put back, and answer with `Input::UndoneWork`.
    FindUndoneWork,
    /// Probe the model with the settings of this job, and answer with `Input::Probed`.
    Probe {
        job: usize,
        model: String,
    },
    StopProbe,
    /// Have the manager review these failed jobs, and answer with `Input::Rulings`.
    Review(Vec<usize>),
    StopReview,
    /// Read the stored controls, since only one of them could keep the batch going. Answer with `Input::Controls`.
    ReadControls,
    /// Nothing more will happen under this owner.
    LetGo,
    /// Have the supervisor rebuild the batch from the store.
    Restart,
}
