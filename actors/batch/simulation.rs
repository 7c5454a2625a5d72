//! The core against random faults, on a virtual clock.
