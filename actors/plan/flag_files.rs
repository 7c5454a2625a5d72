//! Reads the files that `run`'s flags name beside a prompt.

use std::{io::Read, path::Path};

use serde_json::Value;

use super::Plan;
use crate::{
    input::{
        job_limit::{MOST_JOBS, TOO_MANY_JOBS},
        locate::KeyPath,
        source::{Fault, Format, Source},
        strict::StrictValue,
    },
    model::{Error, ErrorCode, Result},
};

impl Plan {
    /// Reads the lines that are not blank, for `run --lines`.
    #[doc(hidden)]
    pub fn read_lines(name: &str, text: impl Read) -> Result<Vec<String>, Error> {
        let source = Source::from_reader(name, text, Format::Json, ErrorCode::Plan)?;
        let lines = source
            .text
            .split(['\n', '\r'])
            .map(str::trim)
            .filter(|line| !line.is_empty());
        let lines: Vec<_> = lines.take(MOST_JOBS + 1).map(str::to_owned).collect();
        match lines.len() {
            0 => Err(ErrorCode::Plan.because(format!("{name} has no line that is not blank"))),
            1..=MOST_JOBS => Ok(lines),
            _ => Err(ErrorCode::Plan.because(format!("{name}: {TOO_MANY_JOBS}"))),
        }
    }

    /// Reads and checks a JSON Schema, for `run --schema`.
    #[doc(hidden)]
    pub fn read_schema(path: &Path) -> Result<Value, Error> {
        let source = Source::read(path, Format::of(path).unwrap_or(Format::Json), ErrorCode::Plan)?;
        let StrictValue(schema) = source.parse()?;
        crate::input::contract::check_schema(&schema)
            .map_err(|cause| source.error(&Fault(KeyPath::default(), cause)))?;
        Ok(schema)
    }
}
