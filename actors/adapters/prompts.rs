//! Every text that a model reads: embedded from `prompts/`, unless `promptsDir` has a file of the same name.

use std::{borrow::Cow, collections::HashMap, path::Path};

use super::files;
use crate::model::{
    ErrorCode, Instruction, InstructionKind, IoContext, Result, Size,
    template::{Piece, pieces},
};

macro_rules! prompts {
    ($($name:ident $file:literal [$($key:literal),*],)+) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Prompt { $($name),+ }

        /// The prompts, each with its file's name, its keys and its built-in text.
        const PROMPTS: &[(Prompt, &str, &[&str], &str)] =
            &[$((Prompt::$name, $file, &[$($key),*], include_str!(concat!("../../prompts/", $file)))),+];
    };
}

prompts! {
    System "system.md" [],
    Job "job.md" ["id", "name", "prompt", "inputs", "contract", "notes"],
    Inputs "inputs.md" ["path"],
    Contract "contract.md" ["contract"],
    QueueChecks "queue-checks.md" ["checks"],
    Judge "judge.md" [],
    HeldOut "held-out.md" [],
    Held "held.md" ["why"],
    Unparked "unparked.md" ["question"],
    Continued "continued.md" ["message", "notes"],
    Retry "retry.md" ["note"],
    Fix "fix.md" ["note"],
    Answer "answer.md" ["note"],
    Proceed "proceed.md" [],
    Resume "resume.md" [],
    Rerun "rerun.md" [],
    Revise "revise.md" ["note"],
    PullRequestFeedback "pull-request-feedback.md" ["feedback"],
    Instructions "instructions.md" ["list"],
    Instruction "instruction.md" ["text"],
    InstructionAnswer "instruction-answer.md" ["question", "text"],
    Recovery "recovery.md" ["note"],
    Conflict "conflict.md" [],
    Moved "moved.md" [],
    Elsewhere "elsewhere.md" ["folder"],
    Dropped "dropped.md" ["paths", "patch", "commit"],
    Escalated "escalated.md" ["note"],
    Findings "findings.md" [],
    NextRound "next-round.md" ["round", "rounds"],
    FindRows "find-rows.md" ["max", "variables"],
    Probe "probe.md" [],
    ReviewSystem "review-system.md" [],
    Review "review.md" ["prompt", "criteria", "change", "tests"],
    ReviewChange "review-change.md" ["mark", "change"],
    ReviewLarge "review-large.md" ["path", "lines"],
    ReviewNothing "review-nothing.md" [],
    ReviewTests "review-tests.md" ["tests"],
    ReviewAgain "review-again.md" [],
    ManagerSystem "manager-system.md" [],
    ManagerReview "manager-review.md" ["review"],
    ReportTool "job-report-tool.json" [],
    ReportReminder "report-reminder.md" [],
    ReportAccepted "report-accepted.md" [],
    ReportRefused "report-refused.md" ["errors"],
    WriteRefused "write-refused.md" ["path", "rule"],
    ReadRefused "read-refused.md" ["path"],
    MaskRefused "mask-refused.md" [],
    Loop "loop.md" [],
    CompactAgain "compact-again.md" [],
    WatchQuestions "watch-questions.json" [],
    WatchWake "watch-wake.md" ["watch", "kind", "episode", "message", "objective", "evidence"],
    RootTools "root-tools.toml" [],
    RootTexts "root-texts.toml" [],
    ShellWake "shell-wake.md" ["id", "code", "state", "cmd", "log", "output"],
}

/// The text of every prompt.
#[derive(Clone, Debug)]
pub struct Prompts(HashMap<Prompt, Cow<'static, str>>);

impl Prompts {
    /// Reads the prompts. A file in `folder` replaces the built-in text of its name.
    pub fn read(folder: Option<&Path>) -> Result<Self> {
        let mut texts: HashMap<_, _> = PROMPTS
            .iter()
            .map(|(prompt, .., text)| (*prompt, Cow::from(*text)))
            .collect();
        let Some(folder) = folder else { return Ok(Self(texts)) };
        folder.read_dir().cannot("read promptsDir", folder)?;
        for (prompt, file, keys, _) in PROMPTS {
            let path = folder.join(file);
            let text = files::read_regular_file(&path, Size(4 << 20)).and_then(|bytes| files::decode(&bytes));
            let Some(text) = files::if_present(text).cannot("read", &path)? else {
                continue;
            };
            if let Some(problem) = problem(&text, keys) {
                return Err(ErrorCode::Settings.because(format!("{}: {problem}", path.display())));
            }
            texts.insert(*prompt, text.into());
        }
        Ok(Self(texts))
    }

    /// The section of a prompt that lists what the user has told a job. It is empty if there is nothing to list.
    pub fn list_instructions<'a>(&self, instructions: impl IntoIterator<Item = &'a Instruction>) -> String {
        let mut list = String::new();
        for Instruction { kind, text } in instructions {
            list += &match kind {
                InstructionKind::Answer { question } => {
                    self.fill(Prompt::InstructionAnswer, &[("question", question), ("text", text)])
                }
                InstructionKind::Revision | InstructionKind::Steering => {
                    self.fill(Prompt::Instruction, &[("text", text)])
                }
            };
        }
        if list.is_empty() {
            return list;
        }
        self.fill(Prompt::Instructions, &[("list", &list)])
    }

    /// A prompt's text, with each key replaced by its value. A key with no value becomes empty.
    pub fn fill(&self, prompt: Prompt, values: &[(&str, &str)]) -> String {
        let value = |key| {
            values
                .iter()
                .find(|(name, _)| *name == key)
                .map_or("", |(_, value)| *value)
        };
        let text = |piece| match piece {
            Piece::Text(text) => text,
            Piece::Key(key) => value(key),
        };
        pieces(&self.0[&prompt])
            .unwrap_or_default()
            .into_iter()
            .map(text)
            .collect()
    }
}

/// Says what is wrong with a user's prompt that may use these keys, if anything is.
fn problem(text: &str, keys: &[&str]) -> Option<String> {
    let Some(pieces) = pieces(text) else {
        return Some("a `{{` is never closed; write `\\{{` for the text".into());
    };
    for piece in pieces {
        if let Piece::Key(key) = piece
            && !keys.contains(&key)
        {
            return Some(format!("unknown key `{key}`; this prompt has {keys:?}"));
        }
    }
    None
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn built_in_prompts_use_only_their_keys() {
        for (_, file, keys, text) in PROMPTS {
            assert_eq!(problem(text, keys), None, "{file}");
        }
    }
}
