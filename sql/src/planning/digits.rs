//! Makes decimal arithmetic fail where its result has more digits than its type.
//!
//! Arrow checks only that a result fits in 128 bits, which hold some numbers of 39 digits.

use arrow::array::AsArray;
use arrow::datatypes::{DECIMAL128_MAX_PRECISION, DataType, Decimal128Type};
use datafusion::common::utils::take_function_args;
use datafusion::common::{DFSchema, Result};
use datafusion::logical_expr::{
    ColumnarValue, Expr, ExprSchemable, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};

/// Guards an operation whose type has the most digits. Any other type was made wide enough for its result.
pub fn guard(operation: Expr, columns: &DFSchema) -> Expr {
    match operation.get_type(columns) {
        Ok(DataType::Decimal128(DECIMAL128_MAX_PRECISION, _)) => {
            ScalarUDF::from(CheckedDigits(Signature::any(1, Volatility::Immutable))).call(vec![operation])
        }
        _ => operation,
    }
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct CheckedDigits(Signature);

impl ScalarUDFImpl for CheckedDigits {
    fn name(&self) -> &str {
        "checked_digits"
    }

    fn signature(&self) -> &Signature {
        &self.0
    }

    fn return_type(&self, operands: &[DataType]) -> Result<DataType> {
        let [result] = take_function_args(self.name(), operands)?;
        Ok(result.clone())
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let [result] = take_function_args(self.name(), call.args)?;
        if let Some(decimals) = result.to_array(1)?.as_primitive_opt::<Decimal128Type>() {
            decimals.validate_decimal_precision(DECIMAL128_MAX_PRECISION)?;
        }
        Ok(result)
    }
}
