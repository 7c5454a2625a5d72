//! What the end-to-end tests and the benchmarks stand on: a throwaway project, the real pi, and a scripted provider.

mod batch;
mod metered;
mod page;
mod project;
mod provider;
mod script;
mod script_worker;
mod watching;
mod wire;

pub use batch::*;
pub use metered::{Metered, prose};
pub use project::{Project, Running, STAND_IN, binary, has_namespaces, job, pi_path, until};
pub use provider::{Call, Provider, STRONG_PRICE_FACTOR};
pub use script::*;
pub use script_worker::SCRIPT_WORKER;
pub use watching::*;
