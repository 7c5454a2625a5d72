//! The built binary and the library, driving the real pi against a scripted provider.

#[path = "../support/mod.rs"]
mod support;

mod demo;
mod embedding;
