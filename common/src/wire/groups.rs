//! What is said about consumer groups.

use serde::{Deserialize, Serialize};

/// From a client to a node.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum GroupRequest {}

/// From a node to a client.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub enum GroupReply {}
