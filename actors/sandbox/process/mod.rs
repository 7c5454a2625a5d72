//! Child processes: starting them apart from the terminal, stopping them, and finding what they left behind.
//!
//! [`Child`] is the one runner: it starts, waits for and stops git, pi, checks and shell jobs alike. [`Launcher`] gives
//! a caller the `Child` itself. [`run`] and [`stream`] run a user's command to its end, and [`ToolLimits`] does so for a tool
//! of our own, such as git.

mod child;
mod command;
mod grace;
mod head_tail_buffer;
mod launcher;
mod pipes;
mod start;
mod sweep;
#[cfg_attr(target_os = "linux", path = "linux.rs")]
#[cfg_attr(not(target_os = "linux"), path = "macos.rs")]
mod system;
mod tag;
#[cfg(test)]
mod tests;
mod tool;
#[cfg(target_os = "linux")]
mod vfork;
mod wait;

pub use child::Child;
pub use command::{Ended, run, run_with_whole_output, stream};
pub use grace::Grace;
pub use head_tail_buffer::HeadTailBuffer;
pub use launcher::Launcher;
pub use pipes::{LAST_DRAIN, exchange_until, pipe_from_child, pipe_to_child};
pub use start::Environment;
pub use sweep::{cpu_time, pids_with_tags, sweep};
#[cfg(target_os = "linux")]
pub use system::other_pids_with_our_tag;
pub use system::{free_memory, is_confined, label_as_confined};
pub use tag::ProcessTag;
pub use tool::{Tool, ToolLimits};

/// Gives the memory that this process has freed back to the system.
pub fn release_freed_memory() {
    // SAFETY: it takes no pointer, and locks what it touches.
    #[cfg(all(target_os = "linux", target_env = "gnu"))]
    unsafe {
        nix::libc::malloc_trim(0);
    }
}
