//! SQL over the log and the lake of Lough, on DataFusion.
