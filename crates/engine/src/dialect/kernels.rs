//! Functions that no SQL of the engine's can stand for.

use std::sync::{Arc, LazyLock};

use arrow::{
    array::{Array, ArrayRef, AsArray, Float64Array, StringArray, StringBuilder, TimestampMicrosecondArray},
    compute::{cast, kernels::numeric},
    datatypes::{DataType, Int64Type, TimeUnit},
};
use chrono::format::{Parsed, StrftimeItems};
use datafusion::{
    common::{Result, exec_datafusion_err, exec_err, plan_err},
    logical_expr::{ColumnarValue, Expr, ScalarFunctionArgs, ScalarUDF, ScalarUDFImpl, Signature, Volatility},
};
use serde_json::Value;
use sha2::Digest;

use crate::session::external;

const TEXT: DataType = DataType::Utf8;
const WHOLE: DataType = DataType::Int64;
const MOMENT: DataType = DataType::Timestamp(TimeUnit::Microsecond, None);

/// The engine's own operators wrap around on overflow.
pub static ADD: Kernel = Kernel::new("+", &[WHOLE, WHOLE], WHOLE, |sides| Ok(numeric::add(&sides[0], &sides[1])?));
pub static SUBTRACT: Kernel = Kernel::new("-", &[WHOLE, WHOLE], WHOLE, |sides| Ok(numeric::sub(&sides[0], &sides[1])?));
pub static MULTIPLY: Kernel = Kernel::new("*", &[WHOLE, WHOLE], WHOLE, |sides| Ok(numeric::mul(&sides[0], &sides[1])?));
/// Takes the algorithm, the separator, and the parts as text.
pub static HASH_KEY: Kernel = Kernel::new("__hash_key", &[], TEXT, hash_key);

static NAMED: [Kernel; 6] = [
    Kernel::new("__json_part", &[TEXT, TEXT, DataType::Boolean], TEXT, json_part),
    Kernel::new("__spell", &[], TEXT, |values| spell(&values[0])),
    Kernel::new("__regexp_group", &[TEXT, TEXT, WHOLE], TEXT, regexp_group),
    Kernel::new("strptime", &[TEXT, TEXT], MOMENT, |values| strptime(values, true)),
    Kernel::new("try_strptime", &[TEXT, TEXT], MOMENT, |values| strptime(values, false)),
    Kernel::new("sha1", &[TEXT], TEXT, |values| {
        let texts = values[0].as_string::<i32>().iter();
        Ok(Arc::new(texts.map(|text| text.map(|text| hex(&sha1::Sha1::digest(text)))).collect::<StringArray>()))
    }),
];

pub fn all() -> impl Iterator<Item = Arc<ScalarUDF>> {
    NAMED.iter().map(|kernel| Arc::new(Function(kernel).into()))
}

#[derive(Debug)]
pub struct Kernel {
    name: &'static str,
    /// What the arguments are cast to. If there are none, any are taken as they are.
    parameters: &'static [DataType],
    result: DataType,
    run: Run,
}

type Run = fn(&[ArrayRef]) -> Result<ArrayRef>;

impl Kernel {
    const fn new(name: &'static str, parameters: &'static [DataType], result: DataType, run: Run) -> Self {
        Self { name, parameters, result, run }
    }

    pub fn call(&'static self, arguments: Vec<Expr>) -> Expr {
        ScalarUDF::from(Function(self)).call(arguments)
    }
}

#[derive(Debug)]
struct Function(&'static Kernel);

impl PartialEq for Function {
    fn eq(&self, other: &Self) -> bool {
        self.0.name == other.0.name
    }
}

impl Eq for Function {}

impl std::hash::Hash for Function {
    fn hash<H: std::hash::Hasher>(&self, hasher: &mut H) {
        self.0.name.hash(hasher);
    }
}

impl ScalarUDFImpl for Function {
    fn name(&self) -> &str {
        self.0.name
    }

    fn schema_name(&self, arguments: &[Expr]) -> Result<String> {
        let (name, shown) = (self.0.name, arguments.iter().map(|argument| argument.schema_name().to_string()));
        let shown: Vec<String> = shown.collect();
        Ok(if name.len() == 1 { shown.join(&format!(" {name} ")) } else { format!("{name}({})", shown.join(",")) })
    }

    fn signature(&self) -> &Signature {
        static OWN: LazyLock<Signature> = LazyLock::new(|| Signature::user_defined(Volatility::Immutable));
        &OWN
    }

    fn coerce_types(&self, types: &[DataType]) -> Result<Vec<DataType>> {
        match self.0.parameters {
            [] => Ok(types.to_vec()),
            parameters if parameters.len() == types.len() => Ok(parameters.to_vec()),
            parameters => plan_err!("{} takes {} arguments", self.0.name, parameters.len()),
        }
    }

    fn return_type(&self, _: &[DataType]) -> Result<DataType> {
        Ok(self.0.result.clone())
    }

    fn invoke_with_args(&self, given: ScalarFunctionArgs) -> Result<ColumnarValue> {
        let arrays = given.args.iter().map(|value| value.to_array(given.number_rows));
        (self.0.run)(&arrays.collect::<Result<Vec<_>>>()?).map(ColumnarValue::Array)
    }
}

fn hex(bytes: &[u8]) -> String {
    let digit = |nibble: u8| char::from(b"0123456789abcdef"[usize::from(nibble)]);
    bytes.iter().flat_map(|byte| [digit(byte >> 4), digit(byte & 15)]).collect()
}

/// As DuckDB casts to text, so that keys hashed there hash the same here.
fn spell(values: &ArrayRef) -> Result<ArrayRef> {
    let double = |number: f64| match number.abs() {
        _ if !number.is_finite() => number.to_string().to_lowercase(),
        0.0 | 1e-4..1e16 => format!("{number:?}"),
        _ => {
            let text = format!("{number:e}");
            let (digits, exponent) = text.split_once('e').unwrap_or_default();
            format!("{digits}e{:+03}", exponent.parse::<i32>().unwrap_or(0))
        }
    };
    let values = match values.data_type() {
        DataType::Float64 => {
            let numbers: &Float64Array = values.as_primitive();
            return Ok(Arc::new(numbers.iter().map(|number| number.map(double)).collect::<StringArray>()));
        }
        DataType::Timestamp(_, zone) => cast(values, &DataType::Timestamp(TimeUnit::Microsecond, zone.clone()))?,
        _ => values.clone(),
    };
    Ok(Arc::new(headwater_formats::spell(&values, true).map_err(external)?))
}

/// The parts are joined by the separator. Where that would be ambiguous, or a part is null, each is instead written
/// after its length, behind a byte that no text holds.
fn hash_key(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let arguments: Vec<&StringArray> = arguments.iter().map(|argument| argument.as_string()).collect();
    let [algorithms, separators, parts @ ..] = &arguments[..] else { return exec_err!("a key has no parts") };
    let (mut hashes, mut bytes) = (StringBuilder::new(), Vec::new());
    for row in 0..algorithms.len() {
        let separator = separators.value(row);
        let values = || parts.iter().map(|part| part.is_valid(row).then(|| part.value(row)));
        let is_in_separator = |c: char| separator.contains(c);
        let blurs = |text: &str| {
            let touches = text.starts_with(is_in_separator) || text.ends_with(is_in_separator);
            parts.len() > 1 && !separator.is_empty() && (touches || text.contains(separator))
        };
        bytes.clear();
        if values().any(|value| value.is_none_or(blurs)) {
            bytes.push(0xff);
            for value in values() {
                bytes.extend(value.map_or("-".to_owned(), |text| format!("{}:{text}", text.len())).as_bytes());
            }
        } else {
            for (position, text) in values().flatten().enumerate() {
                bytes.extend(if position > 0 { separator.as_bytes() } else { &[] });
                bytes.extend(text.as_bytes());
            }
        }
        hashes.append_value(match algorithms.value(row) {
            "md5" => hex(&md5::Md5::digest(&bytes)),
            "sha1" => hex(&sha1::Sha1::digest(&bytes)),
            _ => hex(&sha2::Sha256::digest(&bytes)),
        });
    }
    Ok(Arc::new(hashes.finish()))
}

/// The empty text where the pattern or the group does not match.
fn regexp_group(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let rows = arguments[0].as_string::<i32>().iter().zip(arguments[1].as_string::<i32>());
    let (mut found, mut compiled) = (StringBuilder::new(), None::<regex::Regex>);
    for ((text, pattern), group) in rows.zip(arguments[2].as_primitive::<Int64Type>()) {
        let (Some(text), Some(pattern), Some(group)) = (text, pattern, group) else {
            found.append_null();
            continue;
        };
        let known = compiled.take().filter(|regex| regex.as_str() == pattern).map_or_else(|| pattern.parse(), Ok);
        let regex = compiled.insert(known.map_err(|cause| exec_datafusion_err!("{cause}"))?);
        found.append_value(
            regex.captures(text).and_then(|groups| groups.get(group as usize)).map_or("", |part| part.as_str()),
        );
    }
    Ok(Arc::new(found.finish()))
}

/// The part of a JSON text at a path such as `$.items[0].sku`, a key or a position; as JSON, or if so flagged as text.
fn json_part(arguments: &[ArrayRef]) -> Result<ArrayRef> {
    let part = |((text, path), as_text): ((Option<&str>, Option<&str>), Option<bool>)| {
        let Some((text, path)) = text.zip(path) else { return Ok(None) };
        let whole: Value =
            serde_json::from_str(text).map_err(|cause| exec_datafusion_err!("the text is not JSON: {cause}"))?;
        let steps: Vec<&str> = match path.strip_prefix('$') {
            Some(rest) if rest.contains(['*', '#', '-']) && !rest.contains('"') => {
                return exec_err!("the path {path} may only name keys and positions");
            }
            Some(rest) => {
                rest.split(['.', '[', ']']).filter(|step| !step.is_empty()).map(|step| step.trim_matches('"')).collect()
            }
            None => vec![path],
        };
        let found = steps
            .into_iter()
            .try_fold(&whole, |value, step| value.get(step).or_else(|| value.get(step.parse::<usize>().ok()?)));
        Ok(match (found, as_text) {
            (Some(Value::Null), Some(true)) => None,
            (Some(Value::String(text)), Some(true)) => Some(text.clone()),
            _ => found.map(Value::to_string),
        })
    };
    let rows =
        arguments[0].as_string::<i32>().iter().zip(arguments[1].as_string::<i32>()).zip(arguments[2].as_boolean());
    Ok(Arc::new(rows.map(part).collect::<Result<StringArray>>()?))
}

/// What the format leaves out of a time is its start. A time with an offset is given in UTC.
fn strptime(arguments: &[ArrayRef], is_strict: bool) -> Result<ArrayRef> {
    let parse = |text: &str, format: &str| {
        let mut parsed = Parsed::new();
        chrono::format::parse(&mut parsed, text.trim(), StrftimeItems::new(&format.replace(".%f", "%.f"))).ok()?;
        // Each of these fails, and changes nothing, if the text has given another value.
        if parsed.to_naive_date().is_err() {
            _ = (parsed.set_month(1), parsed.set_day(1));
        }
        if parsed.hour_mod_12().is_none() {
            parsed.set_hour(0).ok();
        }
        _ = (parsed.set_minute(0), parsed.set_offset(0));
        parsed.to_datetime().ok().map(|time| time.timestamp_micros())
    };
    let moment = |row: (Option<&str>, Option<&str>)| match row {
        (Some(text), Some(format)) => match parse(text, format) {
            None if is_strict => exec_err!("`{text}` does not fit the format {format}; try_strptime gives null for it"),
            parsed => Ok(parsed),
        },
        _ => Ok(None),
    };
    let rows = arguments[0].as_string::<i32>().iter().zip(arguments[1].as_string::<i32>());
    Ok(Arc::new(rows.map(moment).collect::<Result<TimestampMicrosecondArray>>()?))
}
