//! Keeps numbers right where DataFusion would quietly change them.

use arrow::compute::kernels::numeric;
use arrow::datatypes::DataType;
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, ExprSchemable, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility, cast, lit,
};
use datafusion::physical_expr_common::datum::apply;

use super::digits;
use super::rewrite::Rewrite;

/// Makes integer and decimal arithmetic fail on overflow, and a decimal literal become the nearest float.
/// It must run after type coercion.
pub const EXACT_NUMBERS: Rewrite = Rewrite { name: "exact_numbers", node: Ok, part: in_expression };

fn in_expression(expression: Expr, columns: &DFSchema) -> Expr {
    let integer_type = |operand: &Expr| operand.get_type(columns).ok().filter(DataType::is_integer);
    match expression {
        Expr::BinaryExpr(BinaryExpr { left, op, right })
            if let Some(operation) = Operation::of(op)
                && integer_type(&right).is_some()
                && integer_type(&left).is_some() =>
        {
            operation.call(*left, *right)
        }
        Expr::BinaryExpr(BinaryExpr { op, .. }) if op.is_numerical_operators() => {
            digits::guard(expression, columns)
        }
        Expr::Negative(operand) if let Some(data_type) = integer_type(&operand) => {
            Operation::Subtract.call(cast(lit(0), data_type), *operand)
        }
        // Arrow divides the digits by a power of ten, which rounds twice. Parsing rounds once.
        Expr::Cast(mut to_float)
            if to_float.field.data_type().is_floating()
                && to_float.expr.as_literal().is_some_and(|value| value.data_type().is_decimal()) =>
        {
            *to_float.expr = cast(std::mem::take(&mut *to_float.expr), DataType::Utf8);
            Expr::Cast(to_float)
        }
        other => other,
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Operation {
    Add,
    Subtract,
    Multiply,
}

impl Operation {
    fn of(operator: Operator) -> Option<Self> {
        match operator {
            Operator::Plus => Some(Self::Add),
            Operator::Minus => Some(Self::Subtract),
            Operator::Multiply => Some(Self::Multiply),
            _ => None,
        }
    }

    fn call(self, left: Expr, right: Expr) -> Expr {
        let signature = Signature::any(2, Volatility::Immutable);
        ScalarUDF::from(Checked { operation: self, signature }).call(vec![left, right])
    }
}

/// An operation on two integers of one type.
#[derive(Debug, PartialEq, Eq, Hash)]
struct Checked {
    operation: Operation,
    signature: Signature,
}

impl ScalarUDFImpl for Checked {
    fn name(&self) -> &str {
        match self.operation {
            Operation::Add => "checked_add",
            Operation::Subtract => "checked_subtract",
            Operation::Multiply => "checked_multiply",
        }
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, operands: &[DataType]) -> Result<DataType> {
        let [left, _] = take_function_args(self.name(), operands)?;
        Ok(left.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [left, right] = take_function_args(self.name(), &call.args)?;
        match self.operation {
            Operation::Add => apply(left, right, numeric::add),
            Operation::Subtract => apply(left, right, numeric::sub),
            Operation::Multiply => apply(left, right, numeric::mul),
        }
    }
}
