//! End-to-end tests: whole nodes in this process, and the real binary in others.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking, in its fixtures too")]

mod archive;
mod client;
mod docs;
mod evolution;
mod faulty_store;
mod fixture;
mod groups;
mod kafka;
mod lake;
mod lookups;
mod merging;
mod model;
mod pairs;
mod recovery;
mod rescale;
mod retention;
mod rows;
mod simulated_disk;
mod sql;
mod switchboard;
mod tiering;
mod transactions;
