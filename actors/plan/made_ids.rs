//! Makes valid job ids from texts that are none, such as paths.

use crate::model::{JobId, text::digest};

/// Makes a valid job id that only this text gets: the end of the text, as far as an id can show it, and a digest.
pub(super) fn id_with_digest(text: &str) -> String {
    let readable = with_dashes(text);
    let end = readable[readable.len().saturating_sub(JobId::MAX_LEN - 11)..].replace("..", "--");
    format!("{end}-{:010x}", digest(text) >> 24)
        .trim_start_matches(['.', '_', '-'])
        .to_owned()
}

/// The text with a dash for each character that an id cannot have.
pub(super) fn with_dashes(text: &str) -> String {
    text.replace(|c: char| !c.is_ascii_alphanumeric() && !"._".contains(c), "-")
}
