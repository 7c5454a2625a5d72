//! `report`, and the `--junit` of other commands: each writes a batch's report to a file.

use std::{
    fs::{self, File},
    io,
    path::{Path, PathBuf},
};

use pi_actors::{BatchId, Client, Error, ErrorCode, ReportFormat, printable};
use serde_json::json;

use crate::{
    args::{Global, Report},
    exit::{Exit, Outcome},
    output,
};

pub(super) fn report(global: &Global, args: &Report) -> Outcome {
    let project = global.settings()?.project().to_owned();
    let client = global.client()?;
    let batch = args.which.batch_to_read(&client)?;
    let html = match &args.output {
        Some(path) => Destination::new(&project, path)?,
        None => Destination::new(&client.overview(&batch).wait()?.batch_dir, "report.html".as_ref())?,
    };
    let junit = args
        .junit
        .as_ref()
        .map(|path| Destination::new(&project, path))
        .transpose()?;
    html.write(&client, &batch, ReportFormat::Html)?;
    if let Some(junit) = &junit {
        junit.write(&client, &batch, ReportFormat::Junit)?;
    }
    if global.json {
        let junit = junit.as_ref().map(Destination::name);
        output::json(&json!({"schemaVersion": 1, "batchId": batch, "html": html.name(), "junit": junit}));
    } else {
        for file in [html].iter().chain(&junit) {
            output::result(&printable(&file.name()));
        }
    }
    Ok(Exit::Success)
}

/// A file that a report can be written to.
pub(super) struct Destination(PathBuf);

impl Destination {
    /// Checks that the path can be written, so that a bad one is found now and not after hours of work. A file that is
    /// there stays as it is.
    pub(super) fn new(folder: &Path, path: &Path) -> Result<Self, Error> {
        if path.as_os_str() == "-" {
            return Err(Error::new(
                ErrorCode::Usage,
                "a report goes to a file, so give it a name in place of `-`",
            ));
        }
        let path = folder.join(path);
        let this = Self(std::path::absolute(&path).unwrap_or(path));
        this.with_folder(|| match File::create_new(&this.0) {
            Ok(_) => fs::remove_file(&this.0),
            Err(cause) if cause.kind() == io::ErrorKind::AlreadyExists => {
                File::options().append(true).create(true).open(&this.0).map(drop)
            }
            Err(cause) => Err(cause),
        })?;
        Ok(this)
    }

    pub(super) fn write(&self, client: &Client, batch: &BatchId, format: ReportFormat) -> Result<(), Error> {
        let text = client.report(batch, format).wait()?;
        self.with_folder(|| fs::write(&self.0, text))
    }

    fn name(&self) -> String {
        self.0.display().to_string()
    }

    /// Makes the file's folder, and then calls `write`. The folder is made each time, since a job may have removed it.
    fn with_folder(&self, write: impl FnOnce() -> io::Result<()>) -> Result<(), Error> {
        let cannot_write =
            |cause: io::Error| Error::new(ErrorCode::Io, format!("cannot write {}: {cause}", self.name()));
        if let Some(folder) = self.0.parent() {
            fs::create_dir_all(folder).map_err(cannot_write)?;
        }
        write().map_err(cannot_write)
    }
}
