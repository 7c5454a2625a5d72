//! git, run as a supervised child. All but `remote` blocks, so actors call it through [`call`].
//!
//! [`Git`] runs one command, and [`Repository`] works on refs, trees and commits. A [`WorkFolder`] is a checkout of
//! ours, and a [`Workspace`] is such a folder together with its job's branch.
//!
//! A folder's *given* files are those that are not its job's doing, and its [`Note`] records what is saved of it. A
//! *private* repository is a plain batch's own, in the state folder. The *integration branch* is the one on which a
//! queue's work lands.
//!
//! An error is never an answer. A question is asked in a form that exits 0 whatever the answer is, so a git that fails
//! or dies is never read as "no".

mod borrowing;
mod by_hand;
mod checks;
mod command;
mod contents;
mod context;
mod edits;
mod file_diff;
mod folder;
mod format;
mod given;
mod history;
mod ignored_work;
mod job_branch;
mod job_config;
mod job_repository;
mod landed;
mod large_files;
mod left_behind;
mod linked_worktrees;
mod listing;
mod note;
mod opening;
mod pack;
mod parcel;
mod private;
mod publishing;
mod pull_requests;
mod refs;
mod remote;
mod repository;
mod saving;
mod staging;
mod submodules;
mod variants;
mod workspace;

use command::with_stdin;
pub use command::{Git, OLDEST, REDIRECTIONS, add_setting, root_of, version};
pub use contents::ChangedFile;
pub use context::{GitContext, call};
pub use file_diff::FileDiff;
pub use folder::{TrackedFile, WorkFolder};
use format::{entries, line, nul_separated, path, quoted};
pub use ignored_work::IgnoredFileRules;
pub use job_branch::BranchWork;
pub use job_config::{NO_PUSH, Setting, settings_of};
pub use job_repository::git_folders;
pub use linked_worktrees::convert_linked_worktrees;
pub use listing::{Blob, Listing, Unlisted};
pub use note::{Note, ProvidedFiles, SaveState};
pub use opening::{FreshFolder, RebasedWork};
pub use private::ExtractedFile;
pub use publishing::Upstream;
pub(crate) use pull_requests::wait_in_headers;
pub use pull_requests::{PullRequest, PullRequests};
pub use remote::Remote;
pub use repository::Repository;
pub use workspace::{Saved, Workspace};
