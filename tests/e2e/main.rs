//! End-to-end tests: whole nodes in this process, and the real binary in others.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking, in its fixtures too")]

mod client;
mod docs;
mod faulty_store;
mod fixture;
mod groups;
mod lake;
mod model;
mod pairs;
mod recovery;
mod retention;
mod simulated_disk;
mod sql;
mod switchboard;
mod tiering;
mod transactions;
