//! Tells a check that is broken from work that fails it.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::{
    Check, JobId,
    text::{contains_as_word, digest, head, one_line},
};
use crate::without_volatile_text;

/// A command counts as broken once this many jobs have failed it in the same way.
const FAILURES_OF_A_BROKEN_COMMAND: usize = 3;
/// The most commands that are followed. The list is part of the batch's record, which is written at every commit. A
/// command that many jobs share is among the first to be seen, so it gets a place.
const MOST_FOLLOWED: usize = 64;

/// How one command ended on one job's work.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandResult {
    /// A digest of the command without the job's own values. It is equal for all the commands that one template makes.
    shape: u64,
    pub check: Check,
    /// A digest of the command's output. It is equal for outputs that differ only in times and in the jobs' folders.
    #[serde(default)]
    printed: u64,
    /// The program that is not on `PATH`.
    missing: Option<String>,
}

impl CommandResult {
    /// Sums up how the command ended. `particulars` are the texts that differ from job to job, and are left out of the
    /// comparison: the job's id, the values of its row and its folders.
    pub fn new(command: &str, check: &Check, missing_program: Option<&str>, particulars: &[String]) -> Self {
        let is_particular = |word: &str| {
            particulars
                .iter()
                .any(|particular| !particular.is_empty() && contains_as_word(word, particular))
        };
        let shape: Vec<_> = command
            .split_whitespace()
            .map(|word| if is_particular(word) { "" } else { word })
            .collect();
        // A script that is named by its path may be the job's to write.
        let missing = missing_program.filter(|name| !name.contains('/'));
        let check = Check {
            output: head(check.output.trim(), 2000),
            ..check.clone()
        };
        let mut printed = check.output.clone();
        for folder in particulars.iter().filter(|it| it.starts_with('/')) {
            printed = printed.replace(folder, "");
        }
        Self {
            printed: digest(without_volatile_text(&printed).as_bytes()),
            shape: digest(shape.join(" ")),
            check,
            missing: missing.map(str::to_owned),
        }
    }

    pub fn shape(&self) -> u64 {
        self.shape
    }

    /// The key under which the command is followed: its missing program if it has one, and otherwise its shape.
    fn key(&self) -> u64 {
        self.missing.as_ref().map_or(self.shape, digest)
    }

    /// Describes the failure, for the message of a pause.
    pub fn describe(&self) -> String {
        let Check { detail, output, .. } = &self.check;
        match &self.missing {
            Some(program) => format!(
                "{detail}, because `{program}` is not on PATH: {}",
                one_line(output, 300)
            ),
            None => format!("{detail}, and printed the same each time: {}", one_line(output, 600)),
        }
    }
}

/// What a batch has seen of each of its commands, from which it tells whether one is broken.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct CommandHealth(BTreeMap<u64, Health>);

/// What is known of one command.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
enum Health {
    /// The command has failed for each of these jobs, always with the output that has this digest.
    Suspect { jobs: BTreeSet<JobId>, output: u64 },
    /// Enough jobs have failed the command in the same way, so the batch pauses.
    Broken,
    /// The command is no longer suspected. It has passed, or failed in different ways, or the user has heard of it and
    /// gone on.
    Cleared,
}

/// Whether a command's failure is the fault of the job's work or of the command.
#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Diagnosis {
    /// Nothing suggests that the command is broken.
    Ordinary,
    /// The command's program is missing, but too few jobs have tried it to rule out that a job caused that.
    Doubtful,
    /// The command is broken. The set holds the jobs that have failed it if this is the failure that proves it, and is
    /// empty for later failures.
    Broken(BTreeSet<JobId>),
}

impl CommandHealth {
    /// Records how a command ended for this job, and says whether the command looks broken.
    pub fn take(&mut self, job: &JobId, result: &CommandResult) -> Diagnosis {
        let key = result.key();
        let is_cleared = self.0.get(&result.shape) == Some(&Health::Cleared);
        if is_cleared || self.0.len() >= MOST_FOLLOWED && !self.0.contains_key(&key) {
            return Diagnosis::Ordinary;
        }
        let printed = result.missing.as_ref().map_or(result.printed, digest);
        let says_nothing = result.check.passed || result.missing.is_none() && result.check.output.is_empty();
        let health = self.0.entry(key).or_insert(Health::Suspect {
            jobs: BTreeSet::new(),
            output: printed,
        });
        match health {
            Health::Suspect { jobs, output } if !says_nothing && *output == printed => {
                let is_new = jobs.insert(job.clone());
                if jobs.len() < FAILURES_OF_A_BROKEN_COMMAND {
                    return if is_new && result.missing.is_some() {
                        Diagnosis::Doubtful
                    } else {
                        Diagnosis::Ordinary
                    };
                }
                let jobs = std::mem::take(jobs);
                *health = Health::Broken;
                Diagnosis::Broken(jobs)
            }
            Health::Broken if !says_nothing => Diagnosis::Broken(BTreeSet::new()),
            _ => {
                *health = Health::Cleared;
                Diagnosis::Ordinary
            }
        }
    }

    /// Stops suspecting the broken commands, because the user has gone on after the pause.
    pub fn clear_broken(&mut self) {
        for health in self.0.values_mut().filter(|health| **health == Health::Broken) {
            *health = Health::Cleared;
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn outputs_that_differ_in_a_folder_and_a_duration_are_alike() {
        let runs = [
            ("a", 1, "/trees/a/x: no 0.1s"),
            ("b", 1, "/trees/b/x: no 0.25s"),
            ("c", 1, "/trees/c/x: no 3s"),
        ];
        assert_eq!(diagnoses(&mut CommandHealth::default(), "make", &runs), "ooB");
    }

    /// Each job runs the template with its id, and gets this exit code and output.
    fn diagnoses(health: &mut CommandHealth, template: &str, runs: &[(&str, u8, &str)]) -> String {
        let letter = |&(job, code, output): &(&str, u8, &str)| {
            let command = template.replace("{}", job);
            let check = Check::new("commands", code == 0, format!("`{command}` exited with {code}"));
            let result = CommandResult::new(
                &command,
                &Check {
                    output: output.into(),
                    ..check
                },
                output
                    .strip_suffix(": not found")
                    .and_then(|start| start.rsplit(' ').next()),
                &[job.to_owned(), format!("/trees/{job}")],
            );
            match health.take(&job.into(), &result) {
                Diagnosis::Ordinary => 'o',
                Diagnosis::Doubtful => 'd',
                Diagnosis::Broken(_) => 'B',
            }
        };
        runs.iter().map(letter).collect()
    }

    fn alike(template: &str, code: u8, output: &str) -> String {
        diagnoses(
            &mut CommandHealth::default(),
            template,
            &["a", "a", "b", "c", "d"].map(|job| (job, code, output)),
        )
    }

    #[test]
    fn three_jobs_that_fail_alike_show_a_broken_check() {
        assert_eq!(alike("pytset src/{}.py", 127, "sh: 1: pytset: not found"), "dodBB");

        assert_eq!(alike("python -m pytset {}.py", 1, "No module named pytset"), "oooBB");
        assert_eq!(alike("./build.sh", 127, "sh: 1: ./build.sh: not found"), "oooBB");
    }

    #[test]
    fn silence_a_pass_or_another_output_is_ordinary() {
        assert_eq!(alike("grep -q x {}", 1, ""), "ooooo");
        let then = |first| {
            let runs = [first, ("b", 1, "no"), ("c", 1, "no"), ("d", 1, "no")];
            diagnoses(&mut CommandHealth::default(), "make", &runs)
        };
        assert_eq!([then(("a", 0, "")), then(("a", 1, "other"))], ["oooo", "oooo"]);
    }

    #[test]
    fn a_command_is_broken_only_once() {
        let mut health = CommandHealth::default();
        let runs = ["a", "b", "c"].map(|job| (job, 1, "no"));
        assert_eq!(diagnoses(&mut health, "make", &runs), "ooB");
        health.clear_broken();
        assert_eq!(diagnoses(&mut health, "make", &runs), "ooo");
    }
}
