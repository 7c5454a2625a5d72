//! Measures a job's score on the branch's tip and on its work joined with the tip.

use std::path::Path;

use super::{chain::Chain, knowledge::ScoreKey, messages::LanderUpdate, round::Round};
use crate::{
    adapters::{git, lock::Lock},
    model::{
        Check, Measurements, Result, ScoreChange, ScoreClause, score_in,
        text::{one_line, tail},
    },
};

/// Why a job's score keeps its work from landing.
pub(super) enum ScoreFault {
    /// The work's score is not good enough, or cannot be measured, as this failed check says.
    TheWork(Check),
    /// The score cannot be measured on the tip itself.
    TheTip(Check),
}

impl Round {
    /// Measures the commit that a rejection or a sync would land, if the batch has a score. The inner `None` is a run that
    /// gave no number.
    pub(super) async fn measure_after_an_operation(&self, chain: &Chain) -> Result<Option<Option<f64>>> {
        let Some(command) = self.candidates.first().and_then(|first| first.score_command.as_ref()) else {
            return Ok(None);
        };
        let measured = self.measure(chain.end(), command, &self.suite.setup.project).await?;
        Ok(Some(measured.ok()))
    }

    /// Measures the score on the chain's base and on its end, and returns why the work may not land. Gives `None` if
    /// the chain has no score, or if its score is good enough. A job with a score is alone in its chain.
    pub(super) async fn judge_the_score(&self, chain: &Chain) -> Result<Option<ScoreFault>> {
        let candidate = &chain.links[0].candidate;
        let (Some(job), Some(work)) = (candidate.job(), self.work_of(candidate)) else {
            return Ok(None);
        };
        let Some(ScoreClause { command, better }) = &work.score else {
            return Ok(None);
        };
        let show = self.progress_reporter(chain);
        show(&format!("measuring {}", one_line(command, 200)));
        let key = |commit: &str| ScoreKey {
            command: command.clone(),
            folder: work.folder.clone(),
            commit: commit.to_owned(),
        };
        let steady_tip = self.knowledge.steady_scores.borrow().get(&key(&chain.base)).copied();

        // Other batches of the repository may be measuring too.
        let repository = self.suite.repository().clone();
        let _only_measurement = git::call(move || {
            let path = repository.lock_path("measuring")?;
            repository.git_context().wait_for(|| Lock::take_if_unused(&path))
        })
        .await?;

        // The two sides take turns, so that a machine which gets slower or faster favours neither.
        let mut runs = Measurements::default();
        let change = loop {
            let candidate = match self.measure(chain.end(), command, &work.folder).await? {
                Ok(score) => score,
                Err(check) => {
                    return Ok(Some(match self.measure(&chain.base, command, &work.folder).await? {
                        Ok(_) => ScoreFault::TheWork(check),
                        Err(check) => ScoreFault::TheTip(check),
                    }));
                }
            };
            if let Some(tip) = steady_tip {
                runs = Measurements::of_a_steady_score(tip, candidate);
            } else {
                match self.measure(&chain.base, command, &work.folder).await? {
                    Ok(score) => runs.tip.push(score),
                    Err(check) => return Ok(Some(ScoreFault::TheTip(check))),
                }
                runs.candidate.push(candidate);
            }
            if let Some(change) = runs.change(*better) {
                break change;
            }
        };
        let score = runs.score(command);
        if runs.is_steady() {
            let scores = [(key(&chain.base), score.before), (key(chain.end()), score.after)];
            self.knowledge.steady_scores.borrow_mut().extend(scores);
        }
        self.batch.do_send(LanderUpdate::Score(job.clone(), score.clone()));
        let problem = match change {
            ScoreChange::Gain => return Ok(None),
            // A revision of work that has landed has made its gain already.
            ScoreChange::WithinTheNoise if work.has_landed_before => return Ok(None),
            ScoreChange::WithinTheNoise => "is no better than on the branch, beyond the noise between runs",
            ScoreChange::Loss => "is worse than on the branch",
        };
        let detail = format!("`{}` {problem} ({score})", one_line(command, 200));
        Ok(Some(ScoreFault::TheWork(Check::new("score", false, detail))))
    }

    /// Runs the score's command once on the commit. The inner error is the failed check of a run that gave no score.
    async fn measure(&self, commit: &str, command: &str, folder: &Path) -> Result<Result<f64, Check>> {
        let ran = self.suite.run_alone(commit, command, folder, &self.stop).await?;
        if ran.passed
            && let Some(score) = score_in(&ran.output)
        {
            return Ok(Ok(score));
        }
        let mut check = Check::new("score", false, ran.detail);
        if ran.passed {
            check.detail += ", but its last line is no number";
        }
        check.output = tail(&ran.output, 4000);
        Ok(Err(check))
    }
}
