//! The node of Lough: journal, shards, segments, key state, catalog and the QUIC front end.
