//! MySQL and MariaDB. Rows come by the binary protocol, since the text protocol rounds floats.

use std::time::Duration;

use chrono::{FixedOffset, NaiveDate, Offset, Utc};
use chrono_tz::Tz;
use headwater_spec::{DataType, Error, Result};
use mysql_async::{
    Conn, OptsBuilder, SslOpts,
    consts::{ColumnFlags, ColumnType},
    prelude::Queryable,
};

use super::{
    Column, Dialect, Session,
    address::{Address, Security},
    decimal_type, failed, in_time,
    rows::{Rows, Value},
};
use crate::mark::Mark;

const BINARY_CHARSET: u16 = 63;

static DIALECT: Dialect = Dialect {
    quotes: ['`', '`'],
    text_prefix: "",
    escapes_backslash: true,
    first_row: "SELECT {} LIMIT 1",
    objects: "SELECT CAST(table_schema AS CHAR), CAST(table_name AS CHAR), 'table' FROM information_schema.tables WHERE lower(table_name) = {}
              UNION ALL SELECT CAST(routine_schema AS CHAR), CAST(routine_name AS CHAR), lower(routine_type) FROM information_schema.routines WHERE lower(routine_name) = {}",
    tables: "SELECT CASE WHEN DATABASE() IS NULL THEN CAST(c.table_schema AS CHAR) END, CAST(c.table_name AS CHAR), CAST(c.column_name AS CHAR), CAST(c.column_type AS CHAR), k.ordinal_position
             FROM information_schema.columns c
             JOIN information_schema.tables t ON t.table_schema = c.table_schema AND t.table_name = c.table_name AND t.table_type <> 'VIEW'
             LEFT JOIN information_schema.key_column_usage k ON k.constraint_name = 'PRIMARY'
               AND k.table_schema = c.table_schema AND k.table_name = c.table_name AND k.column_name = c.column_name
             WHERE c.table_schema = coalesce(DATABASE(), c.table_schema) AND c.table_schema NOT IN ('mysql', 'sys', 'information_schema', 'performance_schema')
             ORDER BY c.table_schema, c.table_name, c.ordinal_position",
    function: "(SELECT {}([]) AS value) f",
    procedure: Some("CALL {}([])"),
};

pub struct Mysql {
    connection: Conn,
    /// The session's time zone. A fixed offset has no hour that repeats, and needs no zone tables on the server.
    offset: FixedOffset,
    runtime: tokio::runtime::Runtime,
}

impl Mysql {
    pub fn connect(address: &Address, security: Security, zone: Tz) -> Result<Self> {
        let tls = (security != Security::Plain).then(|| {
            let checks = SslOpts::default().with_danger_accept_invalid_certs(security == Security::Encrypted);
            match &address.root_certificate {
                Some(path) => checks.with_disable_built_in_roots(true).with_root_certs(vec![path.clone().into()]),
                None => checks,
            }
        });
        let options = OptsBuilder::default()
            .ip_or_hostname(&address.host)
            .tcp_port(address.port)
            .socket(Some(&address.host).filter(|host| host.starts_with('/')))
            .prefer_socket(false)
            .tcp_keepalive(Some(Duration::from_secs(60)))
            .max_allowed_packet(Some(1 << 30))
            .user(Some(&address.user))
            .pass(Some(&address.password))
            .db_name(Some(&address.database).filter(|name| !name.is_empty()))
            .ssl_opts(tls);
        let runtime = super::runtime()?;
        let connection = runtime.block_on(in_time(Conn::new(options)))?;
        let mut session = Self { connection, offset: Utc::now().with_timezone(&zone).offset().fix(), runtime };
        // A server's `sql_select_limit` would cut results short, and its `group_concat_max_len` values.
        session.execute(&format!(
            "SET NAMES utf8mb4, time_zone = '{}', sql_select_limit = 18446744073709551615, group_concat_max_len = 1073741824, net_write_timeout = 3600,
                 sql_mode = REPLACE(@@sql_mode, 'NO_BACKSLASH_ESCAPES', '')",
            session.offset
        ))?;
        Ok(session)
    }
}

fn describe(column: &mysql_async::Column) -> Column {
    use ColumnType::*;
    let is_unsigned = column.flags().contains(ColumnFlags::UNSIGNED_FLAG);
    let declared = match column.column_type() {
        MYSQL_TYPE_LONGLONG if is_unsigned => decimal_type(Some((20, 0))),
        MYSQL_TYPE_BIT if column.column_length() == 64 => decimal_type(Some((20, 0))),
        MYSQL_TYPE_TINY | MYSQL_TYPE_SHORT | MYSQL_TYPE_INT24 | MYSQL_TYPE_LONG | MYSQL_TYPE_LONGLONG
        | MYSQL_TYPE_YEAR | MYSQL_TYPE_BIT => DataType::Integer,
        MYSQL_TYPE_DECIMAL | MYSQL_TYPE_NEWDECIMAL => {
            // The length counts the sign and the point.
            let scale = i32::from(column.decimals());
            decimal_type(Some((column.column_length() as i32 - i32::from(scale > 0) - i32::from(!is_unsigned), scale)))
        }
        MYSQL_TYPE_FLOAT | MYSQL_TYPE_DOUBLE => DataType::Double,
        MYSQL_TYPE_DATE | MYSQL_TYPE_NEWDATE => DataType::Date,
        MYSQL_TYPE_DATETIME => DataType::TimestampNtz,
        MYSQL_TYPE_TIMESTAMP => DataType::Timestamp,
        MYSQL_TYPE_NULL => return Column::new(&column.name_str(), None),
        MYSQL_TYPE_TIME | MYSQL_TYPE_JSON => DataType::String,
        _ if column.character_set() == BINARY_CHARSET => DataType::Binary,
        _ => DataType::String,
    };
    Column { second_digits: Some(column.decimals()), ..Column::new(&column.name_str(), declared) }
}

fn push(
    value: &mysql_async::Value,
    column: usize,
    (declared, is_bits): (Option<DataType>, bool),
    offset: FixedOffset,
    rows: &mut Rows,
) -> Result<()> {
    use mysql_async::Value as Sent;
    let mut whole = |number: i128| match i64::try_from(number) {
        Ok(number) if declared == Some(DataType::Integer) => rows.push(column, Value::Integer(number)),
        _ if matches!(declared, Some(DataType::Decimal { scale: 0, .. })) => rows.push(column, Value::Decimal(number)),
        _ => rows.push_text(column, number),
    };
    let fraction = |micros: u32| if micros == 0 { String::new() } else { format!(".{micros:06}") };
    match *value {
        Sent::NULL => rows.push(column, Value::Null),
        Sent::Int(number) => whole(number.into()),
        Sent::UInt(number) => whole(number.into()),
        Sent::Bytes(ref bytes) if is_bits => {
            whole(bytes.iter().fold(0, |number, &byte| number << 8 | i128::from(byte)))
        }
        Sent::Bytes(ref bytes) if declared == Some(DataType::Binary) => rows.push(column, Value::Binary(bytes)),
        Sent::Bytes(ref bytes) => rows.push(column, Value::Text(bytes)),
        Sent::Float(number) => rows.push(column, Value::single(number)),
        Sent::Double(number) => rows.push(column, Value::Double(number)),
        Sent::Time(is_negative, days, hours, minutes, seconds, micros) => {
            let (sign, hours) = (if is_negative { "-" } else { "" }, days * 24 + u32::from(hours));
            rows.push_text(column, format_args!("{sign}{hours:02}:{minutes:02}:{seconds:02}{}", fraction(micros)))
        }
        Sent::Date(year, month, day, hour, minute, second, micros) => {
            let date = NaiveDate::from_ymd_opt(year.into(), month.into(), day.into()).filter(|_| year > 0);
            match date.and_then(|date| date.and_hms_micro_opt(hour.into(), minute.into(), second.into(), micros)) {
                Some(moment) => rows
                    .push_moment(column, if declared == Some(DataType::Timestamp) { moment - offset } else { moment }),
                // A zero date is no date, so it stays as it is spelt.
                None if declared == Some(DataType::Date) => {
                    rows.push_text(column, format_args!("{year:04}-{month:02}-{day:02}"))
                }
                None => rows.push_text(
                    column,
                    format_args!("{year:04}-{month:02}-{day:02} {hour:02}:{minute:02}:{second:02}{}", fraction(micros)),
                ),
            }
        }
    }
}

impl Session for Mysql {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn describe(&mut self, sql: &str) -> Result<Vec<Column>> {
        Ok(self.runtime.block_on(self.connection.prep(sql)).map_err(failed)?.columns().iter().map(describe).collect())
    }

    fn read(&mut self, sql: &str, rows: &mut Rows) -> Result<()> {
        self.runtime.block_on(async {
            let mut result = self.connection.exec_iter(sql, ()).await.map_err(failed)?;
            let columns: Vec<Column> = result.columns_ref().iter().map(describe).collect();
            let are_bits = result.columns_ref().iter().map(|column| column.column_type() == ColumnType::MYSQL_TYPE_BIT);
            let kinds: Vec<_> = columns.iter().map(|column| column.declared).zip(are_bits).collect();
            rows.start(columns);
            while let Some(row) = result.next().await.map_err(failed)? {
                for (column, kind) in kinds.iter().enumerate() {
                    push(row.as_ref(column).unwrap_or(&mysql_async::Value::NULL), column, *kind, self.offset, rows)?;
                }
                rows.end_row()?;
            }
            if !result.columns_ref().is_empty() {
                return Err(super::several_results());
            }
            // A procedure may still fail after its rows.
            result.drop_result().await.map_err(failed)
        })
    }

    fn begin_snapshot(&mut self) -> Result<Option<Error>> {
        self.execute("SET TRANSACTION ISOLATION LEVEL REPEATABLE READ")?;
        self.execute("START TRANSACTION READ ONLY, WITH CONSISTENT SNAPSHOT").map(|()| None)
    }

    fn unordered_times(&self) -> &'static str {
        "{} IS NULL OR {} < '0001-01-01'"
    }

    /// `*` leaves out invisible columns.
    fn all_columns(&mut self, table: &str) -> Result<String> {
        let rows = self.texts(&format!("SHOW COLUMNS FROM {table}"))?;
        Ok(rows.iter().filter_map(|row| Some(DIALECT.name(row.first()?.as_ref()?))).collect::<Vec<_>>().join(", "))
    }

    fn time_literal(&self, mark: &Mark) -> String {
        format!(
            "'{}'",
            if let Mark::Instant(time) = mark {
                time.with_timezone(&self.offset).naive_local()
            } else {
                mark.wall_clock()
            }
        )
    }

    /// The server's list is a cache, refreshed only after 100 ms without a reader. It is current if it shows this very query.
    fn open_transactions(&mut self) -> Result<Option<Vec<String>>> {
        // A replica does not know its source's transactions.
        if !matches!(self.text("SELECT CAST(@@read_only AS CHAR)")?.as_deref(), Some("0" | "OFF")) {
            return Ok(None);
        }
        self.execute("START TRANSACTION WITH CONSISTENT SNAPSHOT")?;
        let mut open = None;
        for attempt in 1..=8 {
            let stamp = Utc::now().timestamp_micros();
            let sql = format!(
                "SELECT CASE WHEN trx_mysql_thread_id <> CONNECTION_ID() THEN CONCAT(trx_mysql_thread_id, ' ', UNIX_TIMESTAMP(trx_started))
                             WHEN trx_query LIKE '%{stamp}%' THEN 'current' END
                 FROM information_schema.innodb_trx WHERE trx_is_read_only = 0"
            );
            // Without the PROCESS privilege the list is refused.
            let Ok(names) = self.runtime.block_on(self.connection.query::<Option<String>, _>(sql)) else { break };
            let (current, others): (Vec<String>, Vec<String>) =
                names.into_iter().flatten().partition(|name| name == "current");
            if !current.is_empty() {
                open = Some(others);
                break;
            }
            std::thread::sleep(Duration::from_millis(110 + stamp.unsigned_abs() % (40 * attempt)));
        }
        self.execute("COMMIT").map(|()| open)
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        self.runtime.block_on(self.connection.query_drop(sql)).map_err(failed)
    }
}
