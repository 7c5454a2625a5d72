//! Attempts on other hosts: the built binary, the real pi and Temporal's real server. `.ci/test` runs these.

mod cluster;
mod controls;
mod faults;
mod landing;
mod server;
mod start;
mod tls;

use pi_actors_test_support as support;
