//! Regular expressions that are compiled once. DataFusion compiles its own for every batch.

use std::any::Any;
use std::hash::{Hash, Hasher};
use std::sync::{Arc, OnceLock};

use datafusion::arrow::array::{AsArray, BooleanArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::tree_node::{Transformed, TreeNode};
use datafusion::common::{exec_datafusion_err, plan_datafusion_err};
use datafusion::error::Result;
use datafusion::logical_expr::{
    BinaryExpr, ColumnarValue, Expr, Operator, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl,
    Signature, Volatility,
};
use regex::{Regex, RegexBuilder};
use regex_syntax::hir::Hir;

const COMPILED_BYTES: usize = 64 << 20;

#[derive(Debug)]
pub struct Pattern {
    text: String,
    pub parsed: Hir,
    /// Most patterns never meet a row that could match.
    compiled: OnceLock<Result<Regex, regex::Error>>,
    signature: Signature,
}

impl Pattern {
    pub fn of(function: &ScalarUDF) -> Option<&Self> {
        (&**function.inner() as &dyn Any).downcast_ref()
    }
}

pub fn text_of(expr: &Expr) -> Option<&str> {
    expr.as_literal()?.try_as_str()?
}

pub fn compile(expr: Expr) -> Result<Transformed<Expr>> {
    expr.transform_up(|expr| {
        let Some((value, text)) = value_and_pattern(&expr) else {
            return Ok(Transformed::no(expr));
        };
        let parsed = regex_syntax::parse(&text).map_err(|why| {
            let why = why.to_string();
            let why = why.lines().last().unwrap_or_default().trim_start_matches("error: ");
            plan_datafusion_err!(
                "the regular expression `{}` is wrong: {why}",
                porthole_schema::text::shorten(&text, 100)
            )
        })?;
        let signature = Signature::exact(vec![DataType::Utf8], Volatility::Immutable);
        let pattern = Pattern { text, parsed, compiled: OnceLock::new(), signature };
        Ok(Transformed::yes(ScalarUDF::from(pattern).call(vec![value.clone()])))
    })
}

fn value_and_pattern(expr: &Expr) -> Option<(&Expr, String)> {
    match expr {
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::RegexMatch, right }) => {
            Some((left, text_of(right)?.to_owned()))
        }
        Expr::BinaryExpr(BinaryExpr { left, op: Operator::RegexIMatch, right }) => {
            Some((left, format!("(?i){}", text_of(right)?)))
        }
        Expr::ScalarFunction(call) if call.name() == "regexp_like" => match &call.args[..] {
            [value, pattern] => Some((value, text_of(pattern)?.to_owned())),
            [value, pattern, flags] => {
                let flags = text_of(flags).filter(|flags| !flags.is_empty())?;
                Some((value, format!("(?{flags}){}", text_of(pattern)?)))
            }
            _ => None,
        },
        _ => None,
    }
}

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Eq for Pattern {}

impl Hash for Pattern {
    fn hash<H: Hasher>(&self, state: &mut H) {
        self.text.hash(state);
    }
}

impl ScalarUDFImpl for Pattern {
    fn name(&self) -> &str {
        // The optimiser tells expressions apart by their names.
        &self.text
    }

    fn signature(&self) -> &Signature {
        &self.signature
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(DataType::Boolean)
    }

    fn invoke_with_args(&self, call: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let compiled = self
            .compiled
            .get_or_init(|| RegexBuilder::new(&self.text).size_limit(COMPILED_BYTES).build());
        let regex = compiled.as_ref().map_err(|why| exec_datafusion_err!("{why}"))?;
        let values = call.args[0].to_array(call.number_rows)?;
        let matches =
            BooleanArray::from_unary(values.as_string::<i32>(), |value| regex.is_match(value));
        Ok(ColumnarValue::Array(Arc::new(matches)))
    }
}
