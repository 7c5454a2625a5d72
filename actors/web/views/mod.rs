//! The views, each a function from an address to HTML. maud escapes every value, and nothing here turns that off.
//!
//! The script acts on these attributes:
//!
//! | Attribute | Meaning |
//! |---|---|
//! | `id` | When a view is renewed, this element stays the same one, with whatever was typed into it |
//! | `data-source` | The element is filled from this address once, or with `data-renew` after every change |
//! | `data-tail` | The element is replaced by what this address gives, after every change |
//! | `data-more` | The same, when the element is clicked |
//! | `data-key` | This key clicks the element |
//! | `data-opens`, `data-closes` | The button opens the dialog with this id, or closes its own |
//! | `data-confirm` | The question to ask before the form is sent |

mod batch;
mod controls;
mod diff;
mod evidence;
mod finish;
mod home;
mod job;
mod job_table;
mod layout;
mod review;
mod transcript;

pub(super) use batch::{batch, charts};
pub(super) use diff::diff;
pub(super) use finish::finish;
pub(super) use home::home;
pub(super) use job::job;
pub(super) use layout::error;
pub(super) use review::review;
pub(super) use transcript::transcript;
