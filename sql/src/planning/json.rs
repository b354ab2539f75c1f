//! Functions that take JSON apart. Their document is text or bytes, such as a topic's `value`.

use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, BooleanArray, StringArray};
use arrow::compute::cast;
use arrow::datatypes::DataType;
use datafusion::common::{Result, ScalarValue, exec_datafusion_err, plan_err};
use datafusion::logical_expr::{
    ColumnarValue, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility,
};
use lough_files::JsonPath;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
enum Wanted {
    Value,
    Query,
    Exists,
}

#[derive(Debug, PartialEq, Eq, Hash)]
struct JsonFunction(&'static str, Wanted, Signature);

pub fn functions() -> [Arc<ScalarUDF>; 3] {
    [("json_value", Wanted::Value), ("json_query", Wanted::Query), ("json_exists", Wanted::Exists)].map(
        |(name, wanted)| {
            Arc::new(JsonFunction(name, wanted, Signature::any(2, Volatility::Immutable)).into())
        },
    )
}

impl ScalarUDFImpl for JsonFunction {
    fn name(&self) -> &str {
        self.0
    }

    fn signature(&self) -> &Signature {
        &self.2
    }

    fn return_type(&self, arguments: &[DataType]) -> Result<DataType> {
        if !arguments.first().is_some_and(|it| it.is_string() || it.is_binary() || it.is_null()) {
            return plan_err!("{} takes a STRING or BYTES, and a path", self.0);
        }
        Ok(if self.1 == Wanted::Exists { DataType::Boolean } else { DataType::Utf8 })
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let path = match &call.args[1] {
            ColumnarValue::Scalar(path) => ScalarValue::try_as_str(path).flatten(),
            ColumnarValue::Array(_) => None,
        };
        let path =
            path.ok_or_else(|| exec_datafusion_err!("the path of {} has to be a constant string", self.0))?;
        let path: JsonPath = path.parse().map_err(|error| exec_datafusion_err!("{error}"))?;
        let documents = cast(&call.args[0].to_array(call.number_rows)?, &DataType::Binary)?;
        // Bytes that are not text are no JSON either.
        let documents =
            documents.as_binary::<i32>().iter().map(|it| Some(str::from_utf8(it?).unwrap_or_default()));
        let found: ArrayRef = match self.1 {
            Wanted::Value => Arc::new(StringArray::from_iter(documents.map(|it| path.scalar(it?)))),
            Wanted::Query => Arc::new(StringArray::from_iter(documents.map(|it| path.find(it?)))),
            Wanted::Exists => {
                Arc::new(BooleanArray::from_iter(documents.map(|it| Some(path.find(it?).is_some()))))
            }
        };
        Ok(found.into())
    }
}
