//! End-to-end tests: whole nodes in this process, and the real binary in others.
#![allow(clippy::unwrap_used, reason = "a test fails by panicking, in its fixtures too")]

mod fixture;
mod sql;
