//! What pipelines read and write, which is what orders them.

use std::path::PathBuf;

use headwater_connectors::PathPattern;
use headwater_engine::{Catalog, same_name, tables_in};
use headwater_lake::Zone;
use headwater_spec::pipeline::{Input, Pipeline, Sink, Transform};

pub enum Resource {
    Table(Zone, String),
    Path(PathBuf),
    /// A connection, and a table's name or a query.
    Database(String, String),
}

impl Resource {
    fn of_iceberg(place: &headwater_spec::pipeline::IcebergTable) -> Self {
        Self::Database(place.catalog.url.expose().to_owned(), place.table.to_lowercase())
    }

    /// Without a catalog, the lake's tables are left out.
    pub fn read_by(pipeline: &Pipeline, catalog: Option<Catalog>) -> Vec<Self> {
        let inputs = pipeline.inputs();
        let of_input = |(_, input): &(&str, &Input)| match input {
            Input::File(file) => Some(Self::Path(pipeline.origin.resolve(&file.path))),
            Input::Iceberg(input) => Some(Self::of_iceberg(&input.place)),
            Input::Database(database) | Input::Adbc(database) => {
                let text = database.query.as_ref().or(database.table.as_ref())?;
                Some(Self::Database(database.link.connection.expose().to_owned(), text.to_lowercase()))
            }
            Input::Table(table) => {
                catalog?.split(&table.table).ok().map(|(zone, name)| Self::Table(zone, name.to_owned()))
            }
        };
        let queries = pipeline
            .transforms
            .iter()
            .filter_map(|step| if let Transform::Sql(sql) = step { Some(&sql.query) } else { None });
        let queried = queries.flat_map(|sql| catalog.map(|catalog| tables_in(catalog, sql)).unwrap_or_default());
        inputs.iter().filter_map(of_input).chain(queried.map(|(zone, name)| Self::Table(zone, name))).collect()
    }

    pub fn written_by(pipeline: &Pipeline) -> Option<Self> {
        Some(match pipeline.sink.as_ref()? {
            Sink::File(file) => Self::Path(pipeline.origin.resolve(&file.path)),
            Sink::Iceberg(sink) => Self::of_iceberg(&sink.place),
            Sink::Database(sink) | Sink::Adbc(sink) => {
                Self::Database(sink.link.connection.expose().to_owned(), sink.table.to_lowercase())
            }
            Sink::Table(table) => Self::Table(Zone::Gold, table.name().to_owned()),
        })
    }

    /// Whether reading this sees what is written to `written`.
    pub fn sees(&self, written: &Self) -> bool {
        match (self, written) {
            (Self::Table(zone, name), Self::Table(other_zone, other)) => zone == other_zone && same_name(name, other),
            (Self::Path(pattern), Self::Path(path)) => {
                PathPattern::new(pattern).is_ok_and(|pattern| pattern.overlaps(path))
            }
            (Self::Database(connection, text), Self::Database(other, table)) => {
                let name = table.rsplit('.').next().unwrap_or(table).trim_matches(['"', '`', '[', ']']);
                let is_apart = |c: Option<char>| c.is_none_or(|c| !c.is_alphanumeric() && c != '_');
                let is_word = |(at, _): (usize, &str)| {
                    is_apart(text[..at].chars().next_back()) && is_apart(text[at + name.len()..].chars().next())
                };
                connection == other && text.match_indices(name).any(is_word)
            }
            _ => false,
        }
    }

    /// Its name, if it is known not to exist.
    pub fn missing(&self, catalog: Option<Catalog>) -> Option<String> {
        match self {
            Self::Table(zone, name) => catalog?.find(*zone, name).is_err().then(|| format!("{}.{name}", zone.name())),
            Self::Path(path) => {
                (!path.exists() && !headwater_store::is_remote(path)).then(|| path.display().to_string())
            }
            Self::Database(..) => None,
        }
    }
}
