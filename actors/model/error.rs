//! The one error type that leaves the library.

use std::{io, path::Path};

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A refusal or a fault. The message says what failed, where, and what to do next.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, thiserror::Error)]
#[error("{message}")]
#[non_exhaustive]
pub struct Error {
    /// What kind of thing went wrong, for programs.
    pub code: ErrorCode,
    /// What went wrong, for people.
    pub message: String,
}

/// The kinds of [`Error`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum ErrorCode {
    /// The request makes no sense, or none in the present state.
    Usage,
    /// The plan is wrong.
    Plan,
    /// A setting is wrong.
    Settings,
    /// pi, Node, the model or its credentials are not usable.
    Preflight,
    /// There is no such batch, job or attempt.
    NotFound,
    /// Another supervisor is running the batch.
    Owned,
    /// The caller is itself a worker.
    Nested,
    /// The database cannot be read or written.
    Store,
    /// A file, socket or process could not be used.
    Io,
    /// The supervisor has stopped.
    Stopped,
}

impl Error {
    /// An error of the given kind.
    pub fn new(code: ErrorCode, message: impl Into<String>) -> Self {
        Self {
            code,
            message: message.into(),
        }
    }

    #[doc(hidden)]
    pub fn stopped() -> Self {
        Self::new(ErrorCode::Stopped, "the supervisor has stopped")
    }
}

impl ErrorCode {
    /// An error of this kind, with this message.
    #[doc(hidden)]
    pub fn because(self, message: impl Into<String>) -> Error {
        Error::new(self, message)
    }
}

/// Names the file in an IO error.
pub trait IoContext<T> {
    /// Turns an IO error into one that reads "cannot VERB PATH: cause".
    fn cannot(self, verb: &str, path: &Path) -> Result<T>;
}

impl<T> IoContext<T> for io::Result<T> {
    fn cannot(self, verb: &str, path: &Path) -> Result<T> {
        self.map_err(|cause| ErrorCode::Io.because(format!("cannot {verb} {}: {cause}", path.display())))
    }
}
