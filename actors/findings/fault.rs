//! What a check reports as wrong: failed tests and findings.

use std::{collections::BTreeMap, fmt, sync::LazyLock};

use regex::Regex;
use serde::{Deserialize, Serialize};

use crate::model::text::one_line;

/// The most bytes that are kept of a test's name or a finding's message.
const LONGEST_NAME: usize = 500;

/// One thing that a check reports as wrong: a failed test or a finding. A line number is no part of it, since other
/// work moves lines.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Fault {
    /// A failed test, by its name.
    Test(String),
    Finding {
        file: String,
        rule: String,
        message: String,
    },
    /// The command has failed in a way that cannot be read.
    Unread,
}

impl Fault {
    pub(super) fn test(name: &str) -> Self {
        Self::Test(one_line(name, LONGEST_NAME))
    }

    pub(super) fn finding(file: &str, rule: &str, message: &str) -> Self {
        // Some messages name another line, as in "already defined on line 12", and other work moves that too.
        static LINE: LazyLock<Regex> = LazyLock::new(|| Regex::new(r"\bline [0-9]+\b").expect("a valid regex"));
        let message = &LINE.replace_all(message, "an earlier line");
        Self::Finding {
            file: file.strip_prefix("./").unwrap_or(file).to_owned(),
            rule: rule.to_owned(),
            message: one_line(message, LONGEST_NAME),
        }
    }

    /// A digest of the fault, which is the same in every release.
    pub fn digest(&self) -> u64 {
        crate::model::text::digest(self.to_string())
    }

    /// A finding's file, or the first part of a test's name, which most runners make its file or its module.
    pub fn file(&self) -> &str {
        match self {
            Self::Finding { file, .. } => file,
            Self::Test(name) => name.split([':', ' ']).next().unwrap_or_default(),
            Self::Unread => "",
        }
    }

    /// What the fault is counted under. A finding with no rule goes by its message, up to the first name in it.
    pub fn rule(&self) -> String {
        match self {
            Self::Finding { rule, .. } if !rule.is_empty() => one_line(rule, 60),
            Self::Finding { message, .. } => match message.split(['`', '\'', '"', ':']).next().map(str::trim) {
                Some(start) if !start.is_empty() => one_line(start, 40),
                _ => "other".into(),
            },
            Self::Test(_) | Self::Unread => "failing tests".into(),
        }
    }

    /// Names the fault for a person. One that cannot be read is known by its command.
    pub fn describe(&self, command: &str) -> String {
        match self {
            Self::Unread => format!("`{}`", one_line(command, 300)),
            _ => self.to_string(),
        }
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Test(name) => f.write_str(name),
            Self::Finding { file, rule, message } if rule.is_empty() => write!(f, "{file}: {message}"),
            Self::Finding { file, rule, message } => write!(f, "{file}: {rule}: {message}"),
            Self::Unread => f.write_str("a failure that cannot be read"),
        }
    }
}

/// A sorted list of faults. A finding that a file has twice is there twice.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Faults(Vec<Fault>);

impl Faults {
    pub fn of(mut faults: Vec<Fault>) -> Self {
        faults.sort();
        Self(faults)
    }

    pub fn iter(&self) -> std::slice::Iter<'_, Fault> {
        self.0.iter()
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    /// Whether the command has failed in a way that could not be read.
    pub fn are_unread(&self) -> bool {
        self.0.contains(&Fault::Unread)
    }

    pub fn have_a_test(&self) -> bool {
        self.iter().any(|fault| matches!(fault, Fault::Test(_)))
    }

    /// The faults that `other` does not have, or does not have so often.
    pub fn beyond(&self, other: &Self) -> Self {
        let mut unmatched = BTreeMap::<&Fault, usize>::new();
        for fault in other.iter() {
            *unmatched.entry(fault).or_default() += 1;
        }
        let mut beyond = Vec::new();
        for fault in self.iter() {
            match unmatched.get_mut(fault) {
                Some(count @ 1..) => *count -= 1,
                _ => beyond.push(fault.clone()),
            }
        }
        Self(beyond)
    }
}

/// A fault, with what its tool has printed about it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PlacedFault {
    pub fault: Fault,
    /// The line of a finding, if its tool prints one.
    pub line: Option<usize>,
    /// The first line that the tool printed about a failed test.
    pub printed_line: String,
}
