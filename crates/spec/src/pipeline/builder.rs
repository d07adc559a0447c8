//! Pipelines made in code.

use indexmap::IndexMap;

use super::{
    DatabaseInput, DatabaseSink, FileInput, FileSink, Input, Mode, Pipeline, Sink, TableInput, TableSink, Transform,
    transform::{
        Aggregate, Cast, Dedup, DeriveColumn, FillNull, Filter, Join, JoinKind, Limit, Rename, Right, Select, Sort,
        Sql, Union,
    },
};
use crate::Check;

pub(crate) fn texts(texts: &[&str]) -> Vec<String> {
    texts.iter().map(|&text| text.to_owned()).collect()
}

fn pairs(pairs: &[(&str, &str)]) -> IndexMap<String, String> {
    pairs.iter().map(|&(key, value)| (key.to_owned(), value.to_owned())).collect()
}

impl Pipeline {
    /// A pipeline that transforms `source`.
    pub fn new(name: &str, source: impl Into<Input>) -> Self {
        Self { name: name.to_owned(), ..Self::default() }.with_source("main", source)
    }

    /// Adds an input for [`join`](Self::join), [`union`](Self::union) and [`sql`](Self::sql).
    pub fn with_source(mut self, name: &str, source: impl Into<Input>) -> Self {
        self.sources.insert(name.to_owned(), source.into());
        self
    }

    /// Adds any step, such as a [`Window`](super::transform::Window) or a [`Pivot`](super::transform::Pivot).
    pub fn transform(mut self, step: impl Into<Transform>) -> Self {
        self.transforms.push(step.into());
        self
    }

    pub fn select(self, columns: &[&str]) -> Self {
        self.transform(Select { columns: texts(columns) })
    }

    /// Takes pairs of an old name and a new one.
    pub fn rename(self, mapping: &[(&str, &str)]) -> Self {
        self.transform(Rename { mapping: pairs(mapping) })
    }

    pub fn filter(self, predicate: &str) -> Self {
        self.transform(Filter { predicate: predicate.to_owned() })
    }

    pub fn derive_column(self, name: &str, expression: &str) -> Self {
        self.transform(DeriveColumn { name: name.to_owned(), expr: expression.to_owned() })
    }

    /// Takes pairs of a column and a type.
    pub fn cast(self, columns: &[(&str, &str)]) -> Self {
        self.transform(Cast { columns: pairs(columns) })
    }

    /// Takes pairs of a column and a value.
    pub fn fill_null(self, columns: &[(&str, &str)]) -> Self {
        self.transform(FillNull { columns: pairs(columns) })
    }

    /// Keeps the first row of each key. With no columns, the whole row is the key.
    pub fn dedup(self, columns: &[&str]) -> Self {
        self.transform(Dedup { columns: texts(columns), ..Dedup::default() })
    }

    /// A column may be followed by `desc`.
    pub fn sort(self, by: &[&str]) -> Self {
        self.transform(Sort { by: by.iter().map(|&key| key.into()).collect(), descending: Vec::new() })
    }

    pub fn limit(self, n: usize) -> Self {
        self.transform(Limit { n })
    }

    pub fn join(self, source: &str, on: &[&str], how: JoinKind) -> Self {
        self.transform(Join { right: Right::Name(source.to_owned()), on: texts(on), how })
    }

    pub fn union(self, sources: &[&str]) -> Self {
        self.transform(Union { sources: texts(sources) })
    }

    /// Takes pairs of a new column and its expression.
    pub fn aggregate(self, group_by: &[&str], aggs: &[(&str, &str)]) -> Self {
        self.transform(Aggregate { group_by: texts(group_by), aggs: pairs(aggs) })
    }

    /// The query reads the rows so far as `input`.
    pub fn sql(self, query: &str) -> Self {
        self.transform(Sql { query: query.to_owned() })
    }

    pub fn check(mut self, check: impl Into<Check>) -> Self {
        self.checks.push(check.into());
        self
    }

    pub fn sink(self, sink: Sink) -> Self {
        Self { sink: Some(sink), ..self }
    }
}

impl From<FileInput> for Input {
    fn from(file: FileInput) -> Self {
        Self::File(Box::new(file))
    }
}

impl Input {
    /// A file, a folder or a glob, in the format that the extensions name. A [`FileInput`] takes options.
    pub fn file(path: impl Into<String>) -> Self {
        FileInput { path: path.into(), ..FileInput::default() }.into()
    }

    pub fn query(connection: &str, query: &str) -> Self {
        Self::Database(DatabaseInput {
            link: crate::DatabaseLink::to(connection),
            query: Some(query.to_owned()),
            table: None,
        })
    }

    /// A table of the lake, like `silver.orders`.
    pub fn table(table: &str) -> Self {
        Self::Table(TableInput { table: table.to_owned() })
    }
}

impl Sink {
    /// A file in the format that its extension names. A [`FileSink`] takes partitions and options.
    pub fn file(path: impl Into<String>) -> Self {
        Self::File(FileSink { path: path.into(), ..FileSink::default() })
    }

    pub fn database(connection: &str, table: &str) -> Self {
        let (link, table) = (crate::DatabaseLink::to(connection), table.to_owned());
        Self::Database(DatabaseSink { link, table, mode: None, upsert_keys: Vec::new() })
    }

    /// A table of the lake, like `gold.revenue`.
    pub fn table(table: &str) -> Self {
        Self::Table(TableSink { table: table.to_owned(), mode: None, upsert_keys: Vec::new() })
    }

    /// `keys` are for [`Mode::Upsert`].
    pub fn with_mode(mut self, new_mode: Mode, keys: &[&str]) -> Self {
        match &mut self {
            Self::File(FileSink { mode, upsert_keys, .. })
            | Self::Database(DatabaseSink { mode, upsert_keys, .. })
            | Self::Adbc(DatabaseSink { mode, upsert_keys, .. })
            | Self::Table(TableSink { mode, upsert_keys, .. }) => (*mode, *upsert_keys) = (Some(new_mode), texts(keys)),
            Self::Iceberg(sink) => sink.mode = Some(new_mode),
        }
        self
    }
}
