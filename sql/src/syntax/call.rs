//! `CALL`: the procedures, and how arguments find their parameters.

use datafusion::sql::sqlparser::ast::Expr;
use datafusion::sql::sqlparser::parser::Parser;
use datafusion::sql::sqlparser::tokenizer::Token;

use super::tree::{Walk, table_reference};
use super::{Statement, tokens};
use crate::failure::{Failure, Result};

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Procedure {
    Tier,
    Compact,
    Rescale,
    DropPartition,
    ExpirePartitions,
    ResetConsumer,
    ExpireSnapshots,
    RemoveOrphanFiles,
    CompactManifest,
    RewriteFileIndex,
    RestoreTable,
    PurgeDroppedTable,
}

/// Each argument, under its parameter's name.
pub type Arguments = Vec<(&'static str, Expr)>;

struct Signature {
    name: &'static str,
    procedure: Procedure,
    /// Paimon's, in its order, so that one that Lough does not honour is refused by name.
    parameters: &'static [&'static str],
    /// How many of the first must be given.
    required: usize,
    example: &'static str,
}

const SIGNATURES: [Signature; 12] = [
    Signature::of_table("tier", Procedure::Tier, &["table"]),
    Signature {
        name: "compact",
        procedure: Procedure::Compact,
        parameters: &[
            "table",
            "partitions",
            "order_strategy",
            "order_by",
            "options",
            "where",
            "partition_idle_time",
            "compact_strategy",
        ],
        required: 1,
        example: "",
    },
    Signature {
        name: "rescale",
        procedure: Procedure::Rescale,
        parameters: &["table", "bucket_num", "partition", "scan_parallelism", "sink_parallelism"],
        required: 2,
        example: ", 8",
    },
    Signature {
        name: "drop_partition",
        procedure: Procedure::DropPartition,
        parameters: &["table", "partition"],
        required: 2,
        example: ", 'COLUMN=VALUE'",
    },
    Signature {
        name: "expire_partitions",
        procedure: Procedure::ExpirePartitions,
        parameters: &[
            "table",
            "expiration_time",
            "timestamp_formatter",
            "timestamp_pattern",
            "expire_strategy",
            "max_expires",
            "options",
        ],
        required: 1,
        example: ", '7 d'",
    },
    Signature {
        name: "reset_consumer",
        procedure: Procedure::ResetConsumer,
        parameters: &["table", "consumer_id", "position"],
        required: 2,
        example: ", 'GROUP', 'earliest'",
    },
    Signature::of_table(
        "expire_snapshots",
        Procedure::ExpireSnapshots,
        &["table", "retain_max", "retain_min", "older_than", "max_deletes", "options"],
    ),
    Signature::of_table(
        "remove_orphan_files",
        Procedure::RemoveOrphanFiles,
        &["table", "older_than", "dry_run", "parallelism", "mode"],
    ),
    Signature::of_table("compact_manifest", Procedure::CompactManifest, &["table", "options"]),
    Signature::of_table("rewrite_file_index", Procedure::RewriteFileIndex, &["table", "partitions"]),
    Signature::of_table("restore_table", Procedure::RestoreTable, &["table", "table_id"]),
    Signature::of_table("purge_dropped_table", Procedure::PurgeDroppedTable, &["table"]),
];

/// Other names that Paimon's procedures for Flink and for Spark have for a parameter.
const ALIASES: [(&str, &str); 4] = [
    ("partitions", "partition"),
    ("consumerId", "consumer_id"),
    ("next_snapshot_id", "position"),
    ("nextSnapshotId", "position"),
];

/// Everything after `CALL`.
pub fn parse(parser: &mut Parser, walk: &mut Walk) -> Result<Statement> {
    let name = table_reference(&parser.parse_object_name(false)?)?;
    let in_sys = name.schema().is_some_and(|schema| schema.eq_ignore_ascii_case("sys"));
    let signature = SIGNATURES.iter().find(|known| in_sys && known.name.eq_ignore_ascii_case(name.table()));
    let signature = signature.ok_or_else(|| {
        let known = SIGNATURES.map(|known| format!("sys.{}", known.name)).join(", ");
        Failure::invalid(format!("there is no procedure {name}; there are {known}"))
    })?;
    let argument = |parser: &mut Parser| {
        let named = parser.peek_nth_token_ref(1).token == Token::RArrow;
        let name = named.then(|| tokens::name(parser)).transpose()?;
        if named {
            parser.advance_token();
        }
        Ok((name, parser.parse_expr()?))
    };
    let mut given =
        parser.parse_parenthesized(|parser| parser.parse_comma_separated0(argument, Token::RParen))?;
    given.iter_mut().try_for_each(|(_, value)| walk.check(value))?;
    Ok(Statement::Call { procedure: signature.procedure, arguments: signature.bind(given)? })
}

impl Signature {
    /// Of a procedure that needs only its table.
    const fn of_table(name: &'static str, procedure: Procedure, parameters: &'static [&'static str]) -> Self {
        Self { name, procedure, parameters, required: 1, example: "" }
    }

    fn bind(&self, given: Vec<(Option<String>, Expr)>) -> Result<Arguments> {
        let mut arguments = Arguments::new();
        let mut by_position = true;
        for (position, (name, value)) in given.into_iter().enumerate() {
            by_position &= name.is_none();
            let parameter = match name {
                Some(name) => {
                    self.named(&name).ok_or_else(|| self.misuse(&format!("has no argument `{name}`")))?
                }
                None if !by_position => {
                    return Err(self.misuse("takes no argument by position after one by name"));
                }
                // Its last parameter takes any number of arguments.
                None if self.procedure == Procedure::DropPartition => self.parameters[position.min(1)],
                None => self.parameters.get(position).ok_or_else(|| self.misuse("has too many arguments"))?,
            };
            if !by_position && arguments.iter().any(|(taken, _)| *taken == parameter) {
                return Err(self.misuse(&format!("is given `{parameter}` twice")));
            }
            arguments.push((parameter, value));
        }
        let is_given = |parameter: &str| arguments.iter().any(|(given, _)| *given == parameter);
        match self.parameters[..self.required].iter().find(|parameter| !is_given(parameter)) {
            Some(missing) => Err(self.misuse(&format!("needs the argument `{missing}`"))),
            None => Ok(arguments),
        }
    }

    fn named(&self, name: &str) -> Option<&'static str> {
        let find =
            |name: &str| self.parameters.iter().copied().find(|known| known.eq_ignore_ascii_case(name));
        find(name).or_else(|| find(ALIASES.iter().find(|(alias, _)| alias.eq_ignore_ascii_case(name))?.1))
    }

    fn misuse(&self, fault: &str) -> Failure {
        let Self { name, example, .. } = self;
        Failure::invalid(format!("sys.{name} {fault}; write CALL sys.{name}('DATABASE.TABLE'{example})"))
    }
}
