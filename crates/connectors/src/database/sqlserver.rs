//! Microsoft SQL Server.

use chrono::{NaiveDate, NaiveDateTime, TimeDelta};
use futures::TryStreamExt;
use headwater_spec::{DataType, Error, Result};
use tiberius::{AuthMethod, Client, ColumnData, ColumnType, Config, EncryptionLevel, QueryItem, time};
use tokio::net::TcpStream;
use tokio_util::compat::{Compat, TokioAsyncWriteCompatExt};

use super::{
    Column, Dialect, Session,
    address::{Address, Security},
    decimal_type, failed, in_time,
    rows::{Rows, Value},
};
use crate::mark::Mark;

/// The driver turns `money` into a double, which holds four decimals exactly only below this.
const EXACT_MONEY: f64 = 1e11;

static DIALECT: Dialect = Dialect {
    quotes: ['[', ']'],
    text_prefix: "N",
    escapes_backslash: false,
    first_row: "SELECT TOP 1 {}",
    objects: "SELECT SCHEMA_NAME(schema_id), name, CASE WHEN type IN ('P', 'PC') THEN N'procedure' WHEN type IN ('U', 'V') THEN N'table' ELSE N'function' END \
              FROM sys.objects WHERE type IN ('U', 'V', 'P', 'PC', 'IF', 'TF', 'FT') AND lower(name) = {}",
    tables: "SELECT SCHEMA_NAME(t.schema_id), t.name, c.name, TYPE_NAME(c.user_type_id), k.key_ordinal \
             FROM sys.tables t JOIN sys.columns c ON c.object_id = t.object_id \
             LEFT JOIN sys.indexes i ON i.object_id = t.object_id AND i.is_primary_key = 1 \
             LEFT JOIN sys.index_columns k ON k.object_id = t.object_id AND k.index_id = i.index_id AND k.column_id = c.column_id \
             WHERE t.is_ms_shipped = 0 ORDER BY 1, 2, c.column_id",
    function: "{}([])",
    procedure: Some("EXEC {} []"),
};

const ISOLATION: &str = "SELECT snapshot_isolation_state, CAST(is_read_committed_snapshot_on AS int) FROM sys.databases WHERE database_id = DB_ID()";

pub struct SqlServer {
    client: Client<Compat<TcpStream>>,
    runtime: tokio::runtime::Runtime,
}

impl SqlServer {
    pub fn connect(address: &Address, security: Security) -> Result<Self> {
        let mut config = Config::new();
        config.host(&address.host);
        config.port(address.port);
        config.application_name("headwater");
        config.authentication(AuthMethod::sql_server(&address.user, &address.password));
        config.encryption(if security == Security::Plain {
            EncryptionLevel::NotSupported
        } else {
            EncryptionLevel::Required
        });
        config.command_timeout(None);
        if !address.database.is_empty() {
            config.database(&address.database);
        }
        match &address.root_certificate {
            _ if security == Security::Encrypted => config.trust_cert(),
            Some(path) => config.trust_cert_ca(path.display()),
            None => {}
        }
        let connect = async |config: &Config| {
            let stream = TcpStream::connect(config.get_addr()).await?;
            stream.set_nodelay(true)?;
            Client::connect(config.clone(), stream.compat_write()).await
        };
        let runtime = super::runtime()?;
        let client = runtime.block_on(in_time(async {
            match connect(&config).await {
                // Azure's gateway names the server that holds the database.
                Err(tiberius::error::Error::Routing { host, port }) => {
                    config.host(host);
                    config.port(port);
                    connect(&config).await
                }
                connected => connected,
            }
        }))?;
        Ok(Self { client, runtime })
    }

    /// Reads one result set. `known` are its columns as the catalogue gives them, since the driver drops precision and scale.
    fn query(&mut self, sql: &str, known: &[Column], rows: &mut Rows) -> Result<()> {
        self.runtime.block_on(async {
            let mut items = self.client.simple_query(sql).await.map_err(failed)?;
            while let Some(item) = items.try_next().await.map_err(failed)? {
                match item {
                    QueryItem::Metadata(result) if result.result_index() > 0 => return Err(super::several_results()),
                    QueryItem::Metadata(result) if result.columns().len() == known.len() => rows.start(known.to_vec()),
                    QueryItem::Metadata(result) => rows.start(
                        result
                            .columns()
                            .iter()
                            .map(|column| Column::new(column.name(), wire_type(column.column_type())))
                            .collect(),
                    ),
                    QueryItem::Row(row) => {
                        row.cells().enumerate().try_for_each(|(position, (column, value))| {
                            push(value, position, column.column_type(), rows)
                        })?;
                        rows.end_row()?;
                    }
                }
            }
            Ok(())
        })
    }
}

/// A column by the type's name in the catalogue, such as `decimal(12,2)`.
fn describe(name: &str, kind: &str) -> Column {
    let (declared, exact_form) = match kind.split('(').next().unwrap_or("").rsplit('.').next().unwrap_or("") {
        "bit" => (DataType::Boolean, None),
        "tinyint" | "smallint" | "int" | "bigint" => (DataType::Integer, None),
        "real" | "float" => (DataType::Double, None),
        "decimal" | "numeric" => (kind.parse().unwrap_or(decimal_type(None)), None),
        "money" | "smallmoney" => (decimal_type(Some((19, 4))), Some("CAST({} AS decimal(19,4))")),
        "date" => (DataType::Date, None),
        "datetime" | "datetime2" | "smalldatetime" => (DataType::TimestampNtz, None),
        "datetimeoffset" => (DataType::Timestamp, None),
        "binary" | "varbinary" | "image" | "timestamp" | "rowversion" => (DataType::Binary, None),
        "geography" | "geometry" | "hierarchyid" => (DataType::String, Some("{}.ToString()")),
        "sql_variant" => (DataType::String, Some("CONVERT(nvarchar(max), {}, 126)")),
        _ => (DataType::String, None),
    };
    let digits = kind.split(['(', ')']).nth(1).and_then(|digits| digits.parse().ok());
    let second_digits = digits.or(kind.ends_with("datetime").then_some(if kind == "datetime" { 3 } else { 0 }));
    Column { exact_form, second_digits, ..Column::new(name, declared) }
}

/// For results that the catalogue cannot describe, such as those of a procedure with a temporary table.
fn wire_type(kind: ColumnType) -> Option<DataType> {
    use ColumnType::*;
    Some(match kind {
        Bit | Bitn => DataType::Boolean,
        Int1 | Int2 | Int4 | Int8 | Intn => DataType::Integer,
        Float4 | Float8 | Floatn => DataType::Double,
        Money | Money4 | Decimaln | Numericn => decimal_type(None),
        Daten => DataType::Date,
        Datetime4 | Datetime | Datetimen | Datetime2 => DataType::TimestampNtz,
        DatetimeOffsetn => DataType::Timestamp,
        BigVarBin | BigBinary | Image | Udt => DataType::Binary,
        Null | SSVariant => return None,
        _ => DataType::String,
    })
}

fn since(year: i32, days: i64, time: TimeDelta) -> NaiveDateTime {
    NaiveDateTime::from(NaiveDate::from_ymd_opt(year, 1, 1).unwrap_or_default()) + TimeDelta::days(days) + time
}

fn time_of_day(time: time::Time) -> TimeDelta {
    TimeDelta::nanoseconds(time.increments() as i64 * 10i64.pow(9 - u32::from(time.scale())))
}

fn push(value: &ColumnData, column: usize, kind: ColumnType, rows: &mut Rows) -> Result<()> {
    use ColumnData as Sent;
    let moment = |moment: time::DateTime2| since(1, moment.date().days().into(), time_of_day(moment.time()));
    match value {
        Sent::U8(Some(number)) => rows.push(column, Value::Integer((*number).into())),
        Sent::I16(Some(number)) => rows.push(column, Value::Integer((*number).into())),
        Sent::I32(Some(number)) => rows.push(column, Value::Integer((*number).into())),
        Sent::I64(Some(number)) => rows.push(column, Value::Integer(*number)),
        Sent::F32(Some(number)) => rows.push(column, Value::single(*number)),
        Sent::F64(Some(amount)) if matches!(kind, ColumnType::Money | ColumnType::Money4) => {
            match amount.abs() < EXACT_MONEY {
                true => rows.push_text(column, format_args!("{amount:.4}")),
                false => Err(Error::system("a `money` value is too large to be read exactly")
                    .remedy("cast it to decimal(19,4) in the query")),
            }
        }
        Sent::F64(Some(number)) => rows.push(column, Value::Double(*number)),
        Sent::Bit(Some(truth)) => rows.push(column, Value::Boolean(*truth)),
        Sent::String(Some(text)) if matches!(kind, ColumnType::BigChar | ColumnType::NChar) => {
            rows.push(column, Value::Text(text.trim_end_matches(' ').as_bytes()))
        }
        Sent::String(Some(text)) => rows.push(column, Value::Text(text.as_bytes())),
        Sent::Guid(Some(id)) => rows.push_text(column, id),
        Sent::Xml(Some(xml)) => rows.push_text(column, xml),
        Sent::Binary(Some(bytes)) => rows.push(column, Value::Binary(bytes)),
        Sent::Numeric(Some(number)) => {
            let (sign, scale) = (if number.value() < 0 { "-" } else { "" }, usize::from(number.scale()));
            let digits = format!("{:0width$}", number.value().unsigned_abs(), width = scale + 1);
            let (whole, fraction) = digits.split_at(digits.len() - scale);
            rows.push_text(column, format_args!("{sign}{whole}{}{fraction}", if scale > 0 { "." } else { "" }))
        }
        // It counts 300ths of a second, which the server shows as milliseconds.
        Sent::DateTime(Some(time)) => rows.push_moment(
            column,
            since(
                1900,
                time.days().into(),
                TimeDelta::milliseconds((i64::from(time.seconds_fragments()) * 10 + 1) / 3),
            ),
        ),
        Sent::SmallDateTime(Some(time)) => rows
            .push_moment(column, since(1900, time.days().into(), TimeDelta::minutes(time.seconds_fragments().into()))),
        Sent::Date(Some(date)) => rows.push_moment(column, since(1, date.days().into(), TimeDelta::zero())),
        Sent::Time(Some(time)) => rows.push_text(column, since(1, 0, time_of_day(*time)).time()),
        Sent::DateTime2(Some(time)) => rows.push_moment(column, moment(*time)),
        // It travels in UTC.
        Sent::DateTimeOffset(Some(time)) => rows.push_moment(column, moment(time.datetime2())),
        _ => rows.push(column, Value::Null),
    }
}

impl Session for SqlServer {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn describe(&mut self, sql: &str) -> Result<Vec<Column>> {
        let source = format!("sys.dm_exec_describe_first_result_set({}, NULL, 0)", DIALECT.text(sql));
        let rows = self.texts(&format!("SELECT name, coalesce(system_type_name, user_type_name), error_message FROM {source} ORDER BY column_ordinal"))?;
        let column = |row: &Vec<Option<String>>| match &row[..] {
            [name, Some(kind), None] => Ok(describe(name.as_deref().unwrap_or(""), kind)),
            _ => Err(Error::system(
                row.last().cloned().flatten().unwrap_or_else(|| "the result cannot be described".to_owned()),
            )),
        };
        rows.iter().map(column).collect()
    }

    fn read(&mut self, sql: &str, rows: &mut Rows) -> Result<()> {
        let is_catalogue = sql.contains(" FROM sys.");
        let known = if is_catalogue { Vec::new() } else { self.describe(sql).unwrap_or_default() };
        self.query(sql, &known, rows)
    }

    fn begin_snapshot(&mut self) -> Result<Option<Error>> {
        let options = self.texts(ISOLATION)?.concat();
        let is_on = |position: usize| options.get(position).is_some_and(|option| option.as_deref() == Some("1"));
        match (is_on(0), is_on(1)) {
            (true, _) => self.execute("SET TRANSACTION ISOLATION LEVEL SNAPSHOT").map(|()| None),
            // Each statement then sees one state.
            (false, true) => Ok(None),
            (false, false) => {
                self.execute("SET TRANSACTION ISOLATION LEVEL SERIALIZABLE; SET DEADLOCK_PRIORITY LOW")?;
                let notice =
                    Error::data("the database has no snapshots, so writers to the rows had to wait for the read");
                Ok(Some(notice.remedy("run ALTER DATABASE … SET ALLOW_SNAPSHOT_ISOLATION ON")))
            }
        }
    }

    fn time_literal(&self, mark: &Mark) -> String {
        let time = mark.wall_clock().format("%Y-%m-%dT%H:%M:%S");
        if matches!(mark, Mark::Instant(_)) {
            format!("CAST('{time}Z' AS datetimeoffset)")
        } else {
            format!("CAST('{time}' AS datetime2)")
        }
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        self.runtime
            .block_on(async { self.client.simple_query(sql).await?.into_results().await })
            .map(drop)
            .map_err(failed)
    }
}

#[cfg(test)]
mod tests {
    use tiberius::numeric::Numeric;

    use super::*;
    use crate::database::rows::one_value;

    #[test]
    fn values_keep_their_digits_and_instants() {
        let noon_and_a_bit = time::DateTime2::new(time::Date::new(738_885), time::Time::new(432_001_234_567, 7));
        let cases = [
            (
                "decimal(12,6)",
                ColumnType::Decimaln,
                ColumnData::Numeric(Some(Numeric::new_with_scale(-12_330, 6))),
                "-0.012330",
                false,
            ),
            ("money", ColumnType::Money, ColumnData::F64(Some(19.99)), "19.9900", false),
            ("tinyint", ColumnType::Int1, ColumnData::U8(Some(255)), "255", false),
            ("real", ColumnType::Float4, ColumnData::F32(Some(0.1)), "0.1", false),
            ("nchar(5)", ColumnType::NChar, ColumnData::String(Some(" a   ".into())), " a", false),
            ("date", ColumnType::Daten, ColumnData::Date(Some(time::Date::new(0))), "0001-01-01", false),
            (
                "datetime",
                ColumnType::Datetime,
                ColumnData::DateTime(Some(time::DateTime::new(-1, 299))),
                "1899-12-31T00:00:00.997",
                false,
            ),
            (
                "smalldatetime",
                ColumnType::Datetime4,
                ColumnData::SmallDateTime(Some(time::SmallDateTime::new(1, 61))),
                "1900-01-02T01:01:00",
                false,
            ),
            ("time(7)", ColumnType::Timen, ColumnData::Time(Some(noon_and_a_bit.time())), "12:00:00.123456700", false),
            (
                "datetimeoffset(7)",
                ColumnType::DatetimeOffsetn,
                ColumnData::DateTimeOffset(Some(time::DateTimeOffset::new(noon_and_a_bit, 120))),
                "2024-01-01T12:00:00.123456Z",
                true,
            ),
        ];
        for (name, kind, value, expected, is_cut) in cases {
            assert_eq!(
                one_value(describe("c", name), |rows| push(&value, 0, kind, rows)).unwrap(),
                (expected.to_owned(), is_cut),
                "{name}"
            );
        }
        assert!(
            one_value(describe("c", "money"), |rows| push(&ColumnData::F64(Some(9e14)), 0, ColumnType::Money, rows))
                .is_err()
        );
    }

    #[test]
    fn catalogue_types_map_exactly() {
        assert_eq!(describe("c", "numeric(38,10)").declared, Some(DataType::Decimal { precision: 38, scale: 10 }));
        assert_eq!(describe("c", "timestamp").declared, Some(DataType::Binary));
        assert_eq!(describe("c", "shop.sys.geography").exact_form, Some("{}.ToString()"));
        assert_eq!((DIALECT.name("a]b"), DIALECT.text("it's")), ("[a]]b]".to_owned(), "N'it''s'".to_owned()));
    }
}
