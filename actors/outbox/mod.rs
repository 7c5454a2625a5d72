//! Notifications: how they are worded, and how they get from the store to `notify.command` and `notify.webhook`.
//!
//! A notification is stored first, and removed once it has arrived. So it arrives at least once, whatever is killed.

mod courier;
mod wording;

pub(crate) use courier::{Courier, CourierScope, DeliveryRound, post_to_webhook};
pub(crate) use wording::{about_an_event, about_the_service, command_line, with_text};
