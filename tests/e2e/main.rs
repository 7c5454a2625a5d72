//! The built binary and the library, driving the real pi against a scripted provider.

#[path = "../support/mod.rs"]
mod support;

mod acceptance;
mod audit;
mod budgets;
mod built_in_extensions;
mod cache;
mod demo;
mod embedding;
mod formats;
mod guides;
mod leftovers;
mod limits;
mod logins;
mod manual;
mod outages;
mod output;
mod people;
mod plans;
mod preflight;
mod proof;
mod provider_replies;
mod report;
mod resume;
mod retries;
mod sandbox;
mod semantic;
mod serve;
mod settings;
mod setup;
mod socket;
mod spares;
mod stalls;
mod store;
mod tables;
mod telemetry;
mod throttle;
mod tool_paths;
mod toolchains;
mod top;
mod unattended;
mod undo;
mod watches;
mod web_server;
mod workers;
