//! Starts, confines and ends the processes of pi-actors. `README.md` explains the model.
//!
//! A [`Sandbox`] turns a [`Policy`] into words that go before a command. Those words start this very program again,
//! which applies the policy before `main` and then becomes the command. So there is nothing to install, a program that
//! embeds the library needs no code for it, and the command keeps the process id, the signals and the tag that we gave
//! it.

mod blocking;
mod denials;
mod entry;
pub mod files;
#[cfg(target_os = "linux")]
pub mod keeper;
#[cfg(target_os = "linux")]
mod landlock;
mod mounted_tree;
#[cfg(target_os = "linux")]
mod mounts;
#[cfg(target_os = "linux")]
mod namespaces;
mod policy;
pub mod process;
mod sandbox;
mod scratch;
mod seatbelt;
mod socket_folder;
#[cfg(all(test, target_os = "linux"))]
mod tests;

pub use blocking::blocking;
pub use denials::{Denial, denials};
pub use entry::{EXIT_NOT_FOUND, apply_printed_variables, could_not_start};
pub use mounted_tree::MountedTree;
use pi_actors_model as model;
pub use policy::{Access, Mechanism, Network, Policy, Substitute};
pub use sandbox::Sandbox;
pub use scratch::Scratch;
pub use socket_folder::{SOCKET_FOLDER_PREFIX, is_among_our_sockets};
