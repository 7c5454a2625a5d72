//! Repeats jobs that are judged by a score. Each round is a job of its own that follows the earlier ones, so it is
//! stored, resumed and shown as any job is, and gets their reports as its inputs.

use super::parsed::Plan;
use crate::{
    adapters::prompts::{Prompt, Prompts},
    input::{job_limit::MOST_JOBS, locate::KeyPath, source::Fault},
    model::{AfterMode, Config, JobId, JobSpec, Result},
    settings::Settings,
};

/// The limit on a plan's `rounds`. Each round's inputs list all the earlier ones, so the work grows with its square.
const MOST_ROUNDS: u32 = 100;

impl Plan {
    /// How often each job runs.
    pub(super) fn round_count(&self) -> u32 {
        self.rounds.or(self.file.rounds).map_or(1, u32::from)
    }

    /// Adds the second and the later rounds to the plan's jobs.
    pub(super) fn add_later_rounds(&self, jobs: &mut Vec<JobSpec>, settings: &Settings, config: &Config) -> Result<()> {
        let rounds = self.round_count();
        if rounds == 1 {
            return Ok(());
        }
        let refusal = |cause: String| self.source.error(&Fault(KeyPath::of("rounds"), cause));
        if let Some(cause) = self.obstacle_to_rounds(jobs) {
            return Err(refusal(cause));
        }
        let folder = config.prompts_dir.as_ref().map(|folder| settings.path(folder));
        let prompts = Prompts::read(folder.as_deref())?;
        let first_round = jobs.clone();
        let taken: std::collections::HashSet<_> = jobs.iter().map(|job| job.id.as_str().to_ascii_lowercase()).collect();
        for round in 2..=rounds {
            let numbers = [("round", &*round.to_string()), ("rounds", &*rounds.to_string())];
            let addition = prompts.fill(Prompt::NextRound, &numbers);
            for first in &first_round {
                let id = id_in_round(&first.id, round);
                if !JobId::is_valid(&id) || taken.contains(&id.to_ascii_lowercase()) {
                    return Err(refusal(format!(
                        "round {round} of job {} would have the id `{id}`, which is taken or too long",
                        first.id
                    )));
                }
                let mut job = first.clone();
                job.id = id.as_str().into();
                job.name = format!("{}, round {round}", first.name);
                job.prompt += &addition;
                job.after = (1..round).map(|earlier| id_in_round(&first.id, earlier)).collect();
                job.after_mode = AfterMode::Finished;
                jobs.push(job);
            }
        }
        Ok(())
    }

    /// Why these jobs cannot be repeated, if they cannot.
    fn obstacle_to_rounds(&self, jobs: &[JobSpec]) -> Option<String> {
        let rounds = self.round_count();
        if self.has_a_goal() || self.file.found_by().is_some() {
            return Some(
                "it repeats the jobs that a plan lists; `findings` has `rounds` of its own in `matrix`".into(),
            );
        }
        let records: usize = jobs.iter().map(|job| job.best_of.tries().max(1)).sum();
        if rounds > MOST_ROUNDS || records * rounds as usize > MOST_JOBS {
            return Some(format!("the limits are {MOST_ROUNDS} rounds, and 100,000 jobs in all"));
        }
        let prompt_bytes: u64 = jobs.iter().map(|job| job.prompt.len() as u64).sum();
        if prompt_bytes * u64::from(rounds) > super::jobs::MOST_TEXT.0 {
            return Some(format!(
                "the prompts expand past the limit of {} in all",
                super::jobs::MOST_TEXT
            ));
        }
        if let Some(job) = jobs.iter().find(|job| job.acceptance.score.is_none()) {
            return Some(format!(
                "it repeats jobs that have a score, and job {} has none; add --maximize or --minimize",
                job.id
            ));
        }
        let follower = jobs.iter().find(|job| !job.after.is_empty())?;
        Some(format!("it cannot be used with `after`, which job {} has", follower.id))
    }
}

/// The id of a job in this round, given its id in the first.
fn id_in_round(first: &JobId, round: u32) -> String {
    if round == 1 {
        first.to_string()
    } else {
        format!("{first}-r{round}")
    }
}
