//! `extension`: installs the extension for the user's pi, prints its path, or answers one of its requests.

use pi_actors::{Error, ErrorCode, Extension, printable};
use serde_json::json;

use crate::{
    args::{ExtensionCommand, Global},
    exit::{Exit, Outcome},
    output,
};

/// The extension that calls the binary which is running now.
fn extension_of_this_program() -> Result<Extension, Error> {
    let program = std::env::current_exe()
        .map_err(|cause| Error::new(ErrorCode::Io, format!("cannot find this program: {cause}")))?;
    Ok(Extension::new(program))
}

pub(super) fn extension(global: &Global, command: &ExtensionCommand) -> Outcome {
    let path = match command {
        ExtensionCommand::Path => extension_of_this_program()?.unpack()?,
        ExtensionCommand::Install => {
            let path = extension_of_this_program()?.install()?;
            output::note("Installed. Start pi, or type /reload in it. To remove it, delete:");
            path
        }
        ExtensionCommand::Call => {
            Extension::answer(global.settings()?, std::io::stdin(), |line| {
                output::result(&line.to_string())
            })?;
            return Ok(Exit::Success);
        }
    };
    if global.json {
        output::json(&json!({"schemaVersion": 1, "path": path.to_string_lossy()}));
    } else {
        output::result(&printable(&path.to_string_lossy()));
    }
    Ok(Exit::Success)
}
