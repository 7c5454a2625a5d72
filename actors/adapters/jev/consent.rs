//! The user's consent to sending evidence to a classifier. It lives where no project, plan or tool writes.

use std::path::PathBuf;

use serde::Serialize;

use super::wire::variable;
use crate::{
    files,
    model::{ErrorCode, Result},
    process::Environment,
};

/// Whether a watch's evidence may be sent to a classifier.
#[derive(Clone, Debug, PartialEq, Eq, Serialize)]
#[non_exhaustive]
pub struct Consent {
    /// Whether the user has consented.
    #[serde(rename = "consent")]
    pub given: bool,
    /// The origin of that answer: `JEV_CONSENT`, or the path of the file.
    pub source: String,
}

/// The path of the file that holds the consent. It follows the asker's environment, which need not be this process's.
fn file(environment: &Environment) -> Option<PathBuf> {
    let folder = |name| {
        variable(environment, name)
            .map(PathBuf::from)
            .filter(|folder| folder.is_absolute())
    };
    let config_folder = match folder("XDG_CONFIG_HOME") {
        Some(folder) => folder,
        None => folder("HOME")?.join(".config"),
    };
    Some(config_folder.join("pi-actors/jev-consent"))
}

/// Reads the consent. `JEV_CONSENT` wins over the file.
pub fn consent(environment: &Environment) -> Consent {
    if let Some(value) = variable(environment, "JEV_CONSENT") {
        return Consent {
            given: value == "1",
            source: "JEV_CONSENT".into(),
        };
    }
    let file = file(environment).unwrap_or_default();
    let given = std::fs::read_to_string(&file).is_ok_and(|text| text.trim() == "on");
    Consent {
        given,
        source: file.display().to_string(),
    }
}

/// Writes the user's answer to the file that holds the consent.
pub fn store_consent(environment: &Environment, given: bool) -> Result<()> {
    let file = file(environment).ok_or_else(|| ErrorCode::Usage.because("there is no config folder; set HOME"))?;
    files::replace(&file, |file| file.write_all(if given { b"on\n" } else { b"off\n" }))
}
