//! Bounds on SQL text. Parsers, planners and operators all recurse, and a stack overflow would end
//! the node, so these keep every tree shallow enough for the stack that it is walked on.

/// The stack of each thread that runs SQL. Only the pages that are touched take memory.
pub const STACK_BYTES: usize = 256 << 20;
/// Bytes in all the statements of one call.
pub const TEXT_BYTES: usize = 16 << 20;
/// `UNION`, `INTERSECT` and `EXCEPT` in one statement.
pub const SET_OPERATORS: usize = 2_000;
/// Tables, subqueries and window functions in one statement. Each deepens its plan.
pub const PLAN_PARTS: usize = 4_000;

/// The bounds that depend on how much stack there is.
#[derive(Clone, Copy, Debug)]
pub struct Depth {
    /// Brackets inside each other.
    pub brackets: usize,
    /// Tokens in a row with no comma between them. No syntax tree is deeper than its longest run.
    pub run_tokens: usize,
    /// Operators and calls inside each other, once chains of `AND` and `OR` are balanced.
    pub expression: usize,
}

impl Depth {
    /// For a statement, which has [`STACK_BYTES`].
    pub const STATEMENT: Self = Self { brackets: 250, run_tokens: 50_000, expression: 500 };
    /// For a row filter, which runs on its caller's stack.
    pub const FILTER: Self = Self { brackets: 32, run_tokens: 5_000, expression: 64 };
}
