//! PostgreSQL, read with binary COPY.

mod copy;
mod tls;

use chrono_tz::Tz;
use futures::{SinkExt, StreamExt};
use headwater_spec::{DataType, Error, Result};
use tokio_postgres::{Client, SimpleQueryMessage, config::SslMode};

use self::copy::{CopyReader, Wire};
use super::{
    Column, Dialect, Session,
    address::{Address, Security},
    failed, in_time,
    load::values::{Destination, Payload},
    rows::{Rows, Value},
};
use crate::mark::Mark;

/// The pages of a table that one COPY reads.
const PART_PAGES: u64 = 4096;

static DIALECT: Dialect = Dialect {
    quotes: ['"', '"'],
    text_prefix: "E",
    escapes_backslash: true,
    first_row: "SELECT {} LIMIT 1",
    objects: "SELECT nspname, relname, CASE WHEN relkind IN ('r', 'm') THEN 'table' ELSE 'view' END
              FROM pg_class JOIN pg_namespace n ON n.oid = relnamespace WHERE lower(relname) = {} AND relkind IN ('r', 'm', 'v', 'p', 'f')
              UNION ALL SELECT nspname, proname, CASE prokind WHEN 'p' THEN 'procedure' ELSE 'function' END
              FROM pg_proc JOIN pg_namespace n ON n.oid = pronamespace WHERE lower(proname) = {} AND nspname <> 'pg_catalog'",
    tables: "SELECT nspname, relname, attname, format_type(atttypid, atttypmod), array_position(conkey, attnum)
             FROM pg_class c JOIN pg_namespace n ON n.oid = relnamespace
             JOIN pg_attribute ON attrelid = c.oid AND attnum > 0 AND NOT attisdropped
             LEFT JOIN pg_constraint ON conrelid = c.oid AND contype = 'p'
             WHERE relkind IN ('r', 'p') AND NOT relispartition AND nspname !~ '^(pg_|information_schema$)'
               AND has_table_privilege(c.oid, 'SELECT') AND has_schema_privilege(n.oid, 'USAGE')
             ORDER BY 1, 2, attnum",
    function: "{}([])",
    procedure: Some("CALL {}([])"),
};

/// Every transaction holds a lock on its own id from its start, and any user may list the locks.
const OPEN_TRANSACTIONS: &str = "
    SELECT coalesce(virtualxid, transactionid::text) FROM pg_locks LEFT JOIN pg_stat_activity a USING (pid)
    WHERE locktype IN ('virtualxid', 'transactionid') AND granted AND pid IS DISTINCT FROM pg_backend_pid()
      AND (a.pid IS NULL OR (datname = current_database() AND usename IS NOT NULL AND application_name <> 'headwater'))";

pub struct Postgres {
    client: Client,
    runtime: tokio::runtime::Runtime,
}

impl Postgres {
    pub fn connect(address: &Address, security: Security, zone: Tz) -> Result<Self> {
        let mut config = tokio_postgres::Config::new();
        config.host(&address.host).port(address.port).password(&address.password).application_name("headwater");
        config.keepalives_idle(std::time::Duration::from_secs(60));
        config.ssl_mode(if security == Security::Plain { SslMode::Disable } else { SslMode::Require });
        if !address.user.is_empty() {
            config.user(&address.user);
        }
        if !address.database.is_empty() {
            config.dbname(&address.database);
        }
        let runtime = super::runtime()?;
        let (client, connection) = runtime.block_on(in_time(config.connect(tls::connector(address, security)?)))?;
        runtime.spawn(connection);
        let mut session = Self { client, runtime };
        // Values that travel as text must be spelt the same whatever the server's settings.
        let settings =
            "SET DateStyle = ISO; SET IntervalStyle = postgres; SET extra_float_digits = 3; SET bytea_output = hex";
        session.execute(&format!(
            "{settings}; SET default_transaction_read_only = on; SET TIME ZONE {}",
            DIALECT.text(zone.name())
        ))?;
        Ok(session)
    }

    fn prepare(&mut self, sql: &str) -> Result<Vec<(Column, Wire)>> {
        let statement = self.runtime.block_on(self.client.prepare(sql)).map_err(failed)?;
        let describe = |column: &tokio_postgres::Column| {
            let (wire, declared) = Wire::of(column.type_(), column.type_modifier());
            (
                Column {
                    second_digits: column.type_modifier().try_into().ok(),
                    ..Column::new(column.name(), declared)
                },
                wire,
            )
        };
        Ok(statement.columns().iter().map(describe).collect())
    }

    /// COPY cannot call a procedure, so its one row of results comes as text.
    fn call(&mut self, sql: &str, columns: &[Column], rows: &mut Rows) -> Result<()> {
        for message in self.runtime.block_on(self.client.simple_query(sql)).map_err(failed)? {
            let SimpleQueryMessage::Row(row) = message else { continue };
            for (position, column) in columns.iter().enumerate() {
                let value = match (row.get(position), column.declared) {
                    (None, _) => Value::Null,
                    (Some(text), Some(DataType::Boolean)) => Value::Boolean(text == "t"),
                    (Some(text), _) => Value::Text(text.as_bytes()),
                };
                rows.push(position, value)?;
            }
            rows.end_row()?;
        }
        Ok(())
    }
}

impl Session for Postgres {
    fn dialect(&self) -> &'static Dialect {
        &DIALECT
    }

    fn describe(&mut self, sql: &str) -> Result<Vec<Column>> {
        Ok(self.prepare(sql)?.into_iter().map(|(column, _)| column).collect())
    }

    fn read(&mut self, sql: &str, rows: &mut Rows) -> Result<()> {
        let (mut columns, wires): (Vec<Column>, Vec<Wire>) = self.prepare(sql)?.into_iter().unzip();
        if sql.get(..5).is_some_and(|start| start.eq_ignore_ascii_case("call ")) {
            columns
                .iter_mut()
                .filter(|column| column.declared == Some(DataType::Binary))
                .for_each(|column| column.declared = Some(DataType::String));
            rows.start(columns.clone());
            return self.call(sql, &columns, rows);
        }
        rows.start(columns);
        let names: Vec<String> = (0..wires.len()).map(|position| format!("c{position}")).collect();
        let values: Vec<String> = wires.iter().zip(&names).map(|(wire, name)| wire.expression(name)).collect();
        let copy = format!(
            "COPY (SELECT {} FROM ({sql}\n) q({})) TO STDOUT (FORMAT binary)",
            values.join(", "),
            names.join(", ")
        );
        self.runtime.block_on(async {
            let mut messages = std::pin::pin!(self.client.copy_out(&copy).await.map_err(failed)?);
            let mut reader = CopyReader::new(&wires);
            while let Some(message) = messages.next().await {
                reader.read(&message.map_err(failed)?, rows)?;
            }
            reader.finish()
        })
    }

    fn begin_snapshot(&mut self) -> Result<Option<Error>> {
        self.execute("BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY").map(|()| None)
    }

    fn time_literal(&self, mark: &Mark) -> String {
        match mark {
            Mark::Instant(time) => format!("'{}'", time.to_rfc3339()),
            Mark::Date(date) => format!("'{date}'"),
            _ => format!("'{}'", mark.wall_clock()),
        }
    }

    fn open_transactions(&mut self) -> Result<Option<Vec<String>>> {
        // A standby does not know the primary's transactions.
        if self.text("SELECT pg_is_in_recovery()")?.as_deref() == Some("true") {
            return Ok(None);
        }
        Ok(Some(self.texts(OPEN_TRANSACTIONS)?.into_iter().flatten().flatten().collect()))
    }

    fn divide(&mut self, table: &str) -> Result<Option<(Vec<String>, String)>> {
        // Before version 14, each part would scan the whole table.
        let size = format!(
            "SELECT pg_relation_size({}) / current_setting('block_size')::int WHERE current_setting('server_version_num')::int >= 140000",
            DIALECT.text(table)
        );
        let parts = self.text(&size)?.and_then(|pages| pages.parse::<u64>().ok()).unwrap_or(0).div_ceil(PART_PAGES);
        let Some(snapshot) = (parts > 1).then(|| self.text("SELECT pg_export_snapshot()")).transpose()?.flatten()
        else {
            return Ok(None);
        };
        let condition = |part: u64| {
            let end =
                if part + 1 < parts { format!(" AND ctid < '({},0)'", (part + 1) * PART_PAGES) } else { String::new() };
            format!("ctid >= '({},0)'{end}", part * PART_PAGES)
        };
        let join = format!(
            "BEGIN ISOLATION LEVEL REPEATABLE READ READ ONLY; SET TRANSACTION SNAPSHOT {}",
            DIALECT.text(&snapshot)
        );
        Ok(Some(((0..parts).map(condition).collect(), join)))
    }

    fn bulk_insert(&mut self, destination: &Destination, payload: Payload) -> Result<()> {
        let Payload::Csv(text) = payload else { return Ok(()) };
        let copied = self.runtime.block_on(async {
            let copy = self.client.copy_in(&format!("COPY {} FROM STDIN (FORMAT csv)", destination.into)).await?;
            let mut copy = std::pin::pin!(copy);
            copy.send(bytes::Bytes::from(text)).await?;
            copy.finish().await
        });
        copied.map(drop).map_err(failed)
    }

    fn execute(&mut self, sql: &str) -> Result<()> {
        self.runtime.block_on(self.client.batch_execute(sql)).map_err(failed)
    }
}
