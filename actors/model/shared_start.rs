//! Describes a prefix that several jobs' prompts share, so that a provider can cache it once.

use serde::{Deserialize, Serialize};

use super::text::digest;

/// A prefix that several prompts share, known by its length and its digest.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct SharedStart {
    pub bytes: usize,
    pub digest: u64,
}

impl SharedStart {
    pub fn of(text: &str) -> Self {
        Self {
            bytes: text.len(),
            digest: digest(text),
        }
    }

    /// The longest of `starts` that the prompt begins with.
    pub fn longest(starts: &[Self], prompt: &str) -> Option<Self> {
        let begins = |start: &&Self| {
            prompt
                .get(..start.bytes)
                .is_some_and(|text| digest(text) == start.digest)
        };
        starts.iter().filter(begins).max_by_key(|start| start.bytes).copied()
    }
}
