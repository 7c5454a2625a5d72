//! Reads the arguments of a tool call.

use serde::de::DeserializeOwned;
use serde_json::Value;

use crate::model::{ErrorCode, Result};

/// A tool's arguments, with an error that names the one at fault.
pub(crate) fn arguments_of<T: DeserializeOwned>(arguments: Value) -> Result<T> {
    serde_path_to_error::deserialize(arguments).map_err(|cause| ErrorCode::Usage.because(cause.to_string()))
}
