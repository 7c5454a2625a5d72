//! Follows a plain batch that is exported, goes on elsewhere and comes back.
//!
//! An archive's patch has one part for each stay in a checkout, oldest first. A checkout remembers the patch that it
//! last sent out, so it is offered only the parts that were added since.

use std::{fs, path::Path};

use super::{SavedCheckout, patch::ChangeCounts};
use crate::{
    adapters::{files, git::GitContext},
    model::{IoContext, Result},
};

/// The file with the patch that this checkout last exported.
const EXPORTED_PATCH: &str = "exported.patch";
/// The file with the [`ChangeCounts`] at the last import.
const CHANGES_BEFORE_IMPORT: &str = "changes-before-import.json";

impl SavedCheckout {
    /// What the batch has changed in the checkout `top` during its present stay.
    pub(crate) fn patch_since_import(&self, top: &Path, git: &GitContext) -> Result<Vec<u8>> {
        let file = self.folder.join(CHANGES_BEFORE_IMPORT);
        let earlier = match files::if_present(fs::read(&file)).cannot("read", &file)? {
            Some(text) => serde_json::from_slice(&text)
                .map_err(std::io::Error::from)
                .cannot("read", &file)?,
            None => ChangeCounts::new(),
        };
        Ok(self.patch_after(&earlier, top, None, false, git)?.bytes)
    }

    /// Remembers the patch that is being exported, so that a later import can leave it out.
    pub(crate) fn note_export(&self, patch: &[u8]) -> Result<()> {
        files::replace(&self.folder.join(EXPORTED_PATCH), |out| out.write_all(patch))
    }

    /// Begins a new stay, and returns the end of the archive's patch that this checkout lacks.
    pub(crate) fn note_import<'a>(&self, patch: &'a [u8]) -> Result<&'a [u8]> {
        if !self.exists() {
            return Ok(patch);
        }
        let mut counts = ChangeCounts::new();
        for (root, saved) in &self.read_journal()?.roots {
            for (file, followed) in &saved.files {
                counts.insert(root.join(file).to_string_lossy().into_owned(), followed.changes.len());
            }
        }
        files::replace_json(&self.folder.join(CHANGES_BEFORE_IMPORT), &counts)?;

        let file = self.folder.join(EXPORTED_PATCH);
        let exported = files::if_present(fs::read(&file)).cannot("read", &file)?;
        Ok(patch.strip_prefix(&exported.unwrap_or_default()[..]).unwrap_or(patch))
    }
}
