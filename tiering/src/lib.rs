//! The lake of Lough: Apache Paimon tables, the tiering service and the union reader.
