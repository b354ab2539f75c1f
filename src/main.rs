//! The `lough` binary.

fn main() {}
