//! Lets an enum be shown by the name that it has in JSON.

/// Displays an enum as the word that stands for it in JSON.
macro_rules! display_as_json {
    ($($name:ty),+) => {$(
        impl std::fmt::Display for $name {
            fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
                f.pad(serde_json::json!(self).as_str().unwrap_or_default())
            }
        }
    )+};
}
pub(super) use display_as_json;
