//! The SQL of a load, in each database's spelling.

use arrow::datatypes::{DataType as Arrow, FieldRef};
use headwater_formats::data_type_of;
use headwater_spec::{
    DataType,
    SourceKind::{self, Duckdb, Mysql, Oracle, Postgres, Sqlite, Sqlserver},
    pipeline::Mode,
};

use super::{Route, values::Destination};
use crate::database::Dialect;

pub struct Statements {
    kind: SourceKind,
    dialect: &'static Dialect,
    /// The parts of the table's name, without quotes.
    name: Vec<String>,
    pub table: String,
    /// A name of this load's own, for the table that the rows go to first.
    helper: String,
    first_table: String,
}

impl Statements {
    pub fn new(kind: SourceKind, dialect: &'static Dialect, name: Vec<String>) -> Self {
        let helper = format!("headwater_{}", &uuid::Uuid::new_v4().simple().to_string()[..12]);
        Self { kind, dialect, table: dialect.path(&name), name, helper, first_table: String::new() }
    }

    /// A table in the same schema.
    fn beside(&self, name: &str) -> String {
        self.dialect.path(&[&self.name[..self.name.len() - 1], &[name.to_owned()]].concat())
    }

    fn list<'a>(&self, fields: impl IntoIterator<Item = &'a FieldRef>, prefix: &str) -> String {
        fields
            .into_iter()
            .map(|field| format!("{prefix}{}", self.dialect.name(field.name())))
            .collect::<Vec<_>>()
            .join(", ")
    }

    pub(super) fn destination(&mut self, fields: &[FieldRef], route: Route) -> Destination {
        self.first_table = match (route, self.kind) {
            (Route::Direct, _) => self.table.clone(),
            (Route::Staged, Sqlserver) => format!("#{}", self.helper),
            (Route::Staged, Postgres | Sqlite | Duckdb) => self.helper.clone(),
            _ => self.beside(&self.helper),
        };
        let into = format!("{} ({})", self.first_table, self.list(fields, ""));
        Destination { kind: self.kind, dialect: self.dialect, into }
    }

    /// DuckDB takes PostgreSQL's names. A key is given a length where the database could not index it otherwise.
    fn column_type(&self, arrow: &Arrow, is_key: bool) -> String {
        let by_kind = |names: [&str; 5]| {
            names[[Postgres, Mysql, Sqlserver, Oracle, Sqlite].iter().position(|kind| *kind == self.kind).unwrap_or(0)]
                .to_owned()
        };
        match data_type_of(arrow) {
            _ if arrow.is_nested() && self.kind == Duckdb => "JSON".to_owned(),
            _ if arrow.is_nested() => by_kind(["jsonb", "JSON", "nvarchar(max)", "CLOB", "TEXT"]),
            _ if matches!(arrow, Arrow::Time32(_) | Arrow::Time64(_)) => {
                by_kind(["time", "TIME(6)", "time", "VARCHAR2(20)", "TEXT"])
            }
            _ if matches!(arrow, Arrow::Int8 | Arrow::Int16 | Arrow::Int32) => {
                by_kind(["integer", "INT", "int", "NUMBER(10)", "INTEGER"])
            }
            DataType::Integer => by_kind(["bigint", "BIGINT", "bigint", "NUMBER(19)", "INTEGER"]),
            DataType::Double => by_kind(["double precision", "DOUBLE", "float", "BINARY_DOUBLE", "REAL"]),
            DataType::Decimal { precision, scale } => format!("DECIMAL({precision},{scale})"),
            DataType::Boolean => by_kind(["boolean", "BOOLEAN", "bit", "NUMBER(1)", "BOOLEAN"]),
            DataType::Date => "DATE".to_owned(),
            DataType::TimestampNtz => by_kind(["timestamp", "DATETIME(6)", "datetime2", "TIMESTAMP", "TIMESTAMP"]),
            DataType::Timestamp => {
                by_kind(["timestamptz", "DATETIME(6)", "datetimeoffset", "TIMESTAMP WITH TIME ZONE", "TIMESTAMP"])
            }
            DataType::Binary if is_key => by_kind(["bytea", "VARBINARY(255)", "varbinary(255)", "RAW(255)", "BLOB"]),
            DataType::Binary => by_kind(["bytea", "LONGBLOB", "varbinary(max)", "BLOB", "BLOB"]),
            _ if is_key => by_kind([
                "text",
                "VARCHAR(255) CHARACTER SET utf8mb4 COLLATE utf8mb4_bin",
                "nvarchar(255) COLLATE Latin1_General_BIN2",
                "VARCHAR2(255 CHAR)",
                "TEXT",
            ]),
            _ => by_kind(["text", "LONGTEXT CHARACTER SET utf8mb4", "nvarchar(max)", "VARCHAR2(4000 CHAR)", "TEXT"]),
        }
    }

    pub(super) fn start(&self, route: Route, mode: Mode, fields: &[FieldRef], keys: &[(usize, bool)]) -> Vec<String> {
        let Self { table, first_table: first, .. } = self;
        let mut statements: Vec<String> = match self.kind {
            Postgres => vec!["BEGIN READ WRITE".into()],
            Duckdb => vec!["BEGIN".into()],
            // Strict mode makes a value that is too long or too large an error, where it would be cut.
            Mysql => vec!["SET sql_mode = CONCAT(@@sql_mode, ',STRICT_ALL_TABLES'), autocommit = 0".into()],
            Sqlserver => vec!["SET XACT_ABORT ON; BEGIN TRANSACTION".into()],
            Oracle => ["NLS_NUMERIC_CHARACTERS = '.,'", "NLS_TIMESTAMP_TZ_FORMAT = 'YYYY-MM-DD HH24:MI:SS.FF'"]
                .map(|setting| format!("ALTER SESSION SET {setting}"))
                .into(),
            // Rows for a new table stay in memory while the pipeline's own reader holds the file.
            _ => vec![format!(
                "PRAGMA legacy_alter_table = ON; BEGIN {}",
                if route == Route::Staged { "" } else { "IMMEDIATE" }
            )],
        };
        let no_rows = format!("{} FROM {table} WHERE 1 = 0", self.list(fields, ""));
        statements.extend(match (route, self.kind) {
            (Route::Direct, _) => (mode == Mode::Truncate).then(|| format!("DELETE FROM {table}")),
            (Route::NewTable { .. }, _) => {
                let column = |(position, field): (usize, &FieldRef)| {
                    let is_key = keys.iter().any(|(key, _)| *key == position);
                    format!("{} {}", self.dialect.name(field.name()), self.column_type(field.data_type(), is_key))
                };
                Some(format!(
                    "CREATE TABLE {first} ({})",
                    fields.iter().enumerate().map(column).collect::<Vec<_>>().join(", ")
                ))
            }
            // The union keeps an identity column from being one in the copy.
            (Route::Staged, Sqlserver) => {
                Some(format!("SELECT * INTO {first} FROM (SELECT {no_rows} UNION ALL SELECT {no_rows}) s"))
            }
            (Route::Staged, Oracle) => Some(format!("CREATE TABLE {first} AS SELECT {no_rows}")),
            (Route::Staged, _) => Some(format!("CREATE TEMPORARY TABLE {first} AS SELECT {no_rows}")),
        });
        statements
    }

    pub(super) fn end(&self, route: Route, mode: Mode, fields: &[FieldRef], keys: &[(usize, bool)]) -> Vec<String> {
        let Self { table, first_table: first, .. } = self;
        let columns = self.list(fields, "");
        let mut statements = match route {
            Route::Direct => Vec::new(),
            Route::NewTable { replaces } => {
                let key = self.list(keys.iter().map(|(key, _)| &fields[*key]), "");
                // DuckDB cannot rename a table that has an index.
                let index = (!keys.is_empty() && self.kind != Duckdb)
                    .then(|| format!("CREATE INDEX {}_key ON {first} ({key})", self.helper));
                index.into_iter().chain(self.swap(replaces)).collect()
            }
            Route::Staged if mode == Mode::Upsert => self.merge(fields, keys),
            Route::Staged => {
                let emptied = (mode == Mode::Truncate).then(|| format!("DELETE FROM {table}"));
                emptied
                    .into_iter()
                    .chain([format!("INSERT INTO {table} ({columns}) SELECT {columns} FROM {first}")])
                    .collect()
            }
        };
        statements.push("COMMIT".to_owned());
        statements
    }

    /// Gives the new table the name. In MySQL and Oracle, whose definitions commit at once, the old one is dropped later.
    fn swap(&self, replaces: bool) -> Vec<String> {
        let Self { table, first_table: first, .. } = self;
        let (own, old) = (&self.name[self.name.len() - 1], format!("{}_old", self.helper));
        let rename = |from: &str, to: &str| format!("ALTER TABLE {from} RENAME TO {}", self.dialect.name(to));
        let (clear, name) = match self.kind {
            Mysql if replaces => {
                return vec![format!("RENAME TABLE {table} TO {}, {first} TO {table}", self.beside(&old))];
            }
            Mysql => return vec![format!("RENAME TABLE {first} TO {table}")],
            Oracle => (rename(table, &old), rename(first, own)),
            Sqlserver => (
                format!("DROP TABLE {table}"),
                format!("EXEC sp_rename {}, {}", self.dialect.text(first), self.dialect.text(own)),
            ),
            _ => (format!("DROP TABLE {table}"), rename(first, own)),
        };
        replaces.then_some(clear).into_iter().chain([name]).collect()
    }

    /// Matching rows are updated and not deleted, so that their other columns and the rows that refer to them stay.
    fn merge(&self, fields: &[FieldRef], keys: &[(usize, bool)]) -> Vec<String> {
        let Self { table, first_table: first, .. } = self;
        let name = |position: usize| self.dialect.name(fields[position].name());
        // Letting nulls match rules out a hash join, so it is done only where there are some.
        let equality = |&(key, has_nulls): &(usize, bool)| match has_nulls {
            true => format!("(t.{0} = s.{0} OR t.{0} IS NULL AND s.{0} IS NULL)", name(key)),
            false => format!("t.{0} = s.{0}", name(key)),
        };
        let same = keys.iter().map(equality).collect::<Vec<_>>().join(" AND ");
        let others = (0..fields.len()).filter(|position| keys.iter().all(|(key, _)| key != position));
        let own = if self.kind == Mysql { "t." } else { "" };
        let set = others.map(|position| format!("{own}{0} = s.{0}", name(position))).collect::<Vec<_>>().join(", ");
        let (columns, values) = (self.list(fields, ""), self.list(fields, "s."));
        let unmatched = format!(
            "INSERT INTO {table} ({columns}) SELECT {values} FROM {first} s WHERE NOT EXISTS (SELECT 1 FROM {table} t WHERE {same})"
        );
        let (prepare, update) = match self.kind {
            // Two runs at once would each insert the keys that both lack.
            Postgres => (
                format!("ANALYZE {first}; LOCK TABLE {table} IN SHARE ROW EXCLUSIVE MODE"),
                format!("UPDATE {table} t SET {set} FROM {first} s WHERE {same}"),
            ),
            Sqlite => {
                // Its planner makes an index for a join, but not for a subquery.
                let matched = format!(
                    "DELETE FROM {first} WHERE rowid IN (SELECT s.rowid FROM {first} s JOIN {table} t ON {same})"
                );
                let update =
                    (!set.is_empty()).then(|| format!("UPDATE {table} AS t SET {set} FROM {first} s WHERE {same}"));
                return update
                    .into_iter()
                    .chain([matched, format!("INSERT INTO {table} ({columns}) SELECT {columns} FROM {first}")])
                    .collect();
            }
            Duckdb => (format!("ANALYZE {first}"), format!("UPDATE {table} t SET {set} FROM {first} s WHERE {same}")),
            Mysql => ("DO 0".to_owned(), format!("UPDATE {table} t JOIN {first} s ON {same} SET {set}")),
            Oracle => (
                format!("LOCK TABLE {table} IN EXCLUSIVE MODE"),
                format!("MERGE INTO {table} t USING {first} s ON ({same}) WHEN MATCHED THEN UPDATE SET {set}"),
            ),
            _ => (
                format!("SELECT TOP 0 1 FROM {table} WITH (TABLOCKX, HOLDLOCK)"),
                format!("UPDATE t SET {set} FROM {table} t JOIN {first} s ON {same}"),
            ),
        };
        [prepare].into_iter().chain((!set.is_empty()).then_some(update)).chain([unmatched]).collect()
    }

    /// What is run last, whether or not the load was committed. Any of it may fail.
    pub(super) fn tidy(&self, route: Route) -> Vec<String> {
        let helpers = [self.beside(&self.helper), self.beside(&format!("{}_old", self.helper))];
        let left = helpers.into_iter().filter(|_| route != Route::Direct && matches!(self.kind, Mysql | Oracle));
        ["ROLLBACK".to_owned()].into_iter().chain(left.map(|table| format!("DROP TABLE {table}"))).collect()
    }
}
