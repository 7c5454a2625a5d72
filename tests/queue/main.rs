//! The queue and the manager, through the built binary and real git repositories.

mod better;
mod changes;
mod clean;
mod controls;
mod elsewhere;
mod fleet;
mod git_calls;
mod goals;
mod judging;
mod landing;
mod manager;
mod morning;
mod proof;
mod red_base;
mod repository;
mod saving;
mod side_by_side;
mod start;
mod web;
mod words;
mod worktrees;

use pi_actors_test_support as support;
