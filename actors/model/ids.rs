//! The names of batches, jobs and attempts.

use std::{fmt, sync::Arc};

use jiff::Timestamp;
use serde::{Deserialize, Serialize};

/// Declares an id type: a text that is cheap to clone.
macro_rules! id {
    ($(#[$doc:meta])* $name:ident) => {
        $(#[$doc])*
        #[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
        #[serde(transparent)]
        pub struct $name(Arc<str>);

        impl $name {
            /// The id as text.
            pub fn as_str(&self) -> &str {
                &self.0
            }
        }

        impl From<&str> for $name {
            fn from(text: &str) -> Self {
                Self(text.into())
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
                f.pad(&self.0)
            }
        }
    };
}

id! {
    /// Names a batch, and its folder.
    BatchId
}
id! {
    /// Names a job within its batch.
    JobId
}
id! {
    /// Names one attempt at one job of one batch.
    AttemptId
}

impl BatchId {
    /// Whether the id has the form of a batch's id. An id from outside must be checked, since it names a folder.
    #[doc(hidden)]
    pub fn is_valid(&self) -> bool {
        self.0.starts_with(|c: char| c.is_ascii_digit()) && self.0.bytes().all(|b| b.is_ascii_hexdigit() || b == b'-')
    }

    /// Makes an id that sorts by time, and differs from one made in the same second.
    #[doc(hidden)]
    pub fn new(now: Timestamp, random: u32) -> Self {
        Self(format!("{}-{:06x}", now.strftime("%Y%m%d-%H%M%S"), random >> 8).into())
    }
}

impl JobId {
    #[doc(hidden)]
    pub const MAX_LEN: usize = 80;

    /// The id of this job's try with the given number, such as `parser+2`. Tries count from 1. No job's own id has a
    /// `+`.
    #[doc(hidden)]
    pub fn of_try(&self, number: usize) -> Self {
        Self(format!("{self}+{number}").into())
    }

    #[doc(hidden)]
    pub fn is_a_try(&self) -> bool {
        self.try_number().is_some()
    }

    /// The number of the try that this id names, counting from 1.
    #[doc(hidden)]
    pub fn try_number(&self) -> Option<usize> {
        self.0.split_once('+')?.1.parse().ok()
    }

    /// The id of the job that a try belongs to. A job's own id is returned as it is.
    #[doc(hidden)]
    pub fn of_job(&self) -> Self {
        self.0
            .split_once('+')
            .map_or_else(|| self.clone(), |(job, _)| job.into())
    }

    /// Whether the text may be an id. Ids become file and branch names, hence the narrow alphabet.
    #[doc(hidden)]
    pub fn is_valid(text: &str) -> bool {
        text.len() <= Self::MAX_LEN
            && text.starts_with(|c: char| c.is_ascii_alphanumeric())
            && text.bytes().all(|b| b.is_ascii_alphanumeric() || b"._-".contains(&b))
            && !text.contains("..")
    }
}

impl AttemptId {
    #[doc(hidden)]
    pub fn new(batch: &BatchId, job: &JobId, number: u32) -> Self {
        Self(format!("{batch}:{job}:{number}").into())
    }
}
