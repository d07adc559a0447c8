//! Oracle Database.

use arrow::array::Array;
use chrono::{NaiveDate, Offset, Utc};
use chrono_tz::Tz;
use headwater_spec::{DataType, Error, Result};
use oracledb::{
    BindParameters, Config, Connection, Metadata, OracleIntervalDS, OracleIntervalYM, OracleNumber, OracleTimestamp,
    Row, ToDbValue,
};

use super::{
    CONNECT_TIMEOUT, Column, Dialect, Session,
    address::{Address, Security},
    decimal_type,
    load::values::{Destination, Payload},
    rows::{Rows, Value},
};
use crate::mark::Mark;

const FETCHED_ROWS: u32 = 2000;

static DIALECT: Dialect = Dialect {
    quotes: ['"', '"'],
    text_prefix: "",
    escapes_backslash: false,
    first_row: "SELECT {} FETCH FIRST 1 ROWS ONLY",
    objects: "SELECT owner, object_name, lower(object_type) FROM all_objects
              WHERE object_type IN ('TABLE', 'VIEW', 'SYNONYM', 'FUNCTION', 'PROCEDURE') AND lower(object_name) = {}",
    tables: "SELECT c.owner, c.table_name, c.column_name, c.data_type, k.position
             FROM all_tables t JOIN all_tab_columns c ON c.owner = t.owner AND c.table_name = t.table_name
             LEFT JOIN all_constraints p ON p.owner = t.owner AND p.table_name = t.table_name AND p.constraint_type = 'P'
             LEFT JOIN all_cons_columns k ON k.owner = p.owner AND k.constraint_name = p.constraint_name AND k.column_name = c.column_name
             WHERE t.owner = SYS_CONTEXT('USERENV', 'CURRENT_SCHEMA') ORDER BY c.owner, c.table_name, c.column_id",
    function: "TABLE({}([]))",
    // The procedure hands its rows back in a SYS_REFCURSOR, as its last parameter.
    procedure: Some("BEGIN {}([]:rows_out); END;"),
};

pub struct Oracle(Connection);

fn failed(cause: oracledb::Error) -> Error {
    Error::system(cause)
}

impl Oracle {
    pub fn connect(address: &Address, security: Security, zone: Tz) -> Result<Self> {
        let protocol = if security == Security::Plain { "tcp" } else { "tcps" };
        let host = if address.host.contains(':') { format!("[{}]", address.host) } else { address.host.clone() };
        let config = Config::default()
            .set_connect_string(&format!("{protocol}://{host}:{}/{}", address.port, address.database))
            .map_err(failed)?;
        let mut config = config
            .set_credentials(&address.user, &address.password)
            .set_transport_connect_timeout(Some(CONNECT_TIMEOUT));
        if let Some(path) = &address.root_certificate {
            config = config.set_wallet_location(
                if path.is_dir() { path } else { path.parent().unwrap_or(path) }.display().to_string(),
            );
        }
        let mut session = Self(oracledb::connect(config).map_err(failed)?);
        // Time tokens then compare with dates as they are written.
        for setting in
            ["NLS_DATE_FORMAT = 'YYYY-MM-DD HH24:MI:SS'", "NLS_TIMESTAMP_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF'"]
        {
            session.execute(&format!("ALTER SESSION SET {setting}"))?;
        }
        session
            .execute(&format!("ALTER SESSION SET TIME_ZONE = '{}'", Utc::now().with_timezone(&zone).offset().fix()))?;
        Ok(session)
    }

    fn cursor(&self, sql: &str) -> Result<oracledb::Cursor, oracledb::Error> {
        let Some(arguments) = sql.strip_suffix(":rows_out); END;") else {
            return self
                .0
                .statement(sql)?
                .prefetch_rows(FETCHED_ROWS)
                .fetch_array_size(FETCHED_ROWS)
                .build()?
                .query(&[]);
        };
        let call = format!("{arguments}{}:rows_out); END;", if arguments.ends_with('(') { "" } else { ", " });
        self.0.execute(&call, &[&oracledb::DB_TYPE_CURSOR])?.out_bind_data().take(0)
    }
}

/// A column by the name of its type, without the driver's `DB_TYPE_`.
fn describe(name: &str, kind: &str, precision: u8, scale: i8) -> Column {
    let (declared, exact_form) = match kind {
        "NUMBER" if (1..=18).contains(&precision) && scale == 0 => (DataType::Integer, None),
        // FLOAT, and NUMBER with no size, have the scale -127 and any number of decimals.
        "NUMBER" => (decimal_type((precision > 0 && scale != -127).then_some((precision.into(), scale.into()))), None),
        "BINARY_FLOAT" | "BINARY_DOUBLE" => (DataType::Double, None),
        "BOOLEAN" => (DataType::Boolean, None),
        // An Oracle DATE has a time of day.
        "DATE" | "TIMESTAMP" => (DataType::TimestampNtz, None),
        "TIMESTAMP_TZ" => (DataType::Timestamp, None),
        "TIMESTAMP_LTZ" => (DataType::Timestamp, Some("CAST({} AS TIMESTAMP(9) WITH TIME ZONE)")),
        "RAW" | "LONG_RAW" | "BLOB" => (DataType::Binary, None),
        "JSON" => (DataType::String, Some("JSON_SERIALIZE({} RETURNING CLOB)")),
        "VECTOR" => (DataType::String, Some("VECTOR_SERIALIZE({} RETURNING CLOB)")),
        _ => (DataType::String, None),
    };
    Column { exact_form, second_digits: (kind == "DATE").then_some(0), ..Column::new(name, declared) }
}

fn type_name(column: &Metadata) -> String {
    column.db_type().name().trim_start_matches("DB_TYPE_").to_owned()
}

fn columns(metadata: &[Metadata]) -> Vec<Column> {
    metadata
        .iter()
        .map(|column| describe(column.name(), &type_name(column), column.precision(), column.scale()))
        .collect()
}

fn push_timestamp(time: &OracleTimestamp, column: usize, rows: &mut Rows) -> Result<()> {
    let date =
        NaiveDate::from_ymd_opt(time.year().into(), time.month().into(), time.day().into()).filter(|_| time.year() > 0);
    match date.and_then(|date| {
        date.and_hms_nano_opt(time.hour().into(), time.minute().into(), time.second().into(), time.nanoseconds())
    }) {
        Some(moment) => rows.push_moment(column, moment),
        None => rows.push_text(column, time),
    }
}

fn push(row: &Row, column: usize, kind: &str, rows: &mut Rows) -> Result<()> {
    fn get<'a, T: oracledb::FromDbValue<'a>>(row: &'a Row, column: usize) -> Result<Option<T>> {
        let located = |cause| {
            failed(cause)
                .in_column(row.columns()[column].name())
                .remedy("cast the column to text in `columns` or the query")
        };
        row.get(column).map_err(located)
    }
    let pushed = match kind {
        "NUMBER" => get::<OracleNumber>(row, column)?.map(|number| rows.push_text(column, number)),
        "BINARY_FLOAT" => get(row, column)?.map(|number| rows.push(column, Value::single(number))),
        "BINARY_DOUBLE" => get(row, column)?.map(|number| rows.push(column, Value::Double(number))),
        "BOOLEAN" => get(row, column)?.map(|truth| rows.push(column, Value::Boolean(truth))),
        "DATE" | "TIMESTAMP" | "TIMESTAMP_TZ" => get(row, column)?.map(|time| push_timestamp(&time, column, rows)),
        // It travels in the database's zone, which the driver does not tell.
        "TIMESTAMP_LTZ" => Some(Err(Error::system("a TIMESTAMP WITH LOCAL TIME ZONE cannot be read exactly")
            .in_column(row.columns()[column].name())
            .remedy("cast it to TIMESTAMP WITH TIME ZONE in the query"))),
        "INTERVAL_DS" => get::<OracleIntervalDS>(row, column)?.map(|interval| rows.push_text(column, interval)),
        "INTERVAL_YM" => get::<OracleIntervalYM>(row, column)?.map(|interval| rows.push_text(column, interval)),
        "RAW" | "LONG_RAW" | "BLOB" => {
            get::<Vec<u8>>(row, column)?.map(|bytes| rows.push(column, Value::Binary(&bytes)))
        }
        "CHAR" | "NCHAR" => get::<String>(row, column)?.map(|text| rows.push_text(column, text.trim_end_matches(' '))),
        _ => get::<String>(row, column)?.map(|text| rows.push(column, Value::Text(text.as_bytes()))),
    };
    pushed.unwrap_or_else(|| rows.push(column, Value::Null))
}

impl Session for Oracle {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn describe(&mut self, sql: &str) -> Result<Vec<Column>> {
        Ok(columns(self.cursor(&format!("SELECT * FROM ({sql}\n) q WHERE 1 = 0")).map_err(failed)?.columns()))
    }

    fn read(&mut self, sql: &str, rows: &mut Rows) -> Result<()> {
        let cursor = self.cursor(sql).map_err(failed)?;
        let kinds: Vec<String> = cursor.columns().iter().map(type_name).collect();
        rows.start(columns(cursor.columns()));
        for row in cursor {
            let row = row.map_err(failed)?;
            kinds.iter().enumerate().try_for_each(|(column, kind)| push(&row, column, kind, rows))?;
            rows.end_row()?;
        }
        Ok(())
    }

    fn begin_snapshot(&mut self) -> Result<Option<Error>> {
        self.0.rollback().map_err(failed)?;
        self.execute("SET TRANSACTION READ ONLY").map(|()| None)
    }

    fn time_literal(&self, mark: &Mark) -> String {
        let zone = if matches!(mark, Mark::Instant(_)) { " +00:00" } else { "" };
        format!("TIMESTAMP '{}{zone}'", mark.wall_clock().format("%Y-%m-%d %H:%M:%S"))
    }

    /// Values go as text, which the session's formats read.
    fn bulk_insert(&mut self, destination: &Destination, payload: Payload) -> Result<()> {
        let Payload::Rows(batches) = payload else { return Ok(()) };
        for batch in batches.iter().filter(|batch| batch.num_rows() > 0) {
            let places: Vec<String> = (1..=batch.num_columns()).map(|number| format!(":{number}")).collect();
            let columns = batch
                .columns()
                .iter()
                .map(|array| headwater_formats::spell(array, true))
                .collect::<Result<Vec<_>>>()?;
            let cells: Vec<Option<&str>> = (0..batch.num_rows())
                .flat_map(|row| columns.iter().map(move |texts| texts.is_valid(row).then(|| texts.value(row))))
                .collect();
            let cells: Vec<&dyn ToDbValue> = cells.iter().map(|cell| cell as _).collect();
            let rows: Vec<&[&dyn ToDbValue]> = cells.chunks(places.len()).collect();
            let sql = format!("INSERT INTO {} VALUES ({})", destination.into, places.join(", "));
            self.0.execute_batch(&sql, BindParameters::Slice(&rows)).map_err(failed)?;
        }
        Ok(())
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        self.0.execute(sql, &[]).map(drop).map_err(failed)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::database::rows::one_value;

    #[test]
    fn numbers_take_the_catalogues_scale() {
        let declared = |precision, scale| describe("c", "NUMBER", precision, scale).declared.unwrap().to_string();
        assert_eq!(
            [declared(12, 6), declared(9, 0), declared(19, 0), declared(5, -2), declared(2, 5)],
            ["decimal(12,6)", "integer", "decimal(19,0)", "decimal(7,0)", "decimal(5,5)"]
        );
        assert_eq!(
            [declared(0, -127), declared(126, -127), declared(38, -5)],
            ["decimal(38,0)", "decimal(38,0)", "string"]
        );
    }

    #[test]
    fn a_date_keeps_its_time_of_day_and_nanoseconds_are_cut_with_a_notice() {
        let read = |kind, time: OracleTimestamp| {
            one_value(describe("c", kind, 0, 0), |rows| push_timestamp(&time, 0, rows)).unwrap()
        };
        assert_eq!(
            read("DATE", OracleTimestamp::new_timestamp(2024, 2, 29, 13, 45, 0, 0)),
            ("2024-02-29T13:45:00".to_owned(), false)
        );
        assert_eq!(
            read("TIMESTAMP_TZ", OracleTimestamp::new_utc_timestamp(2024, 2, 29, 13, 45, 0, 1999)),
            ("2024-02-29T13:45:00.000001Z".to_owned(), true)
        );
    }
}
