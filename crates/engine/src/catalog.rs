//! The lake's tables as SQL names them.

use std::sync::Arc;

use chrono::{DateTime, TimeDelta, Utc};
use datafusion::catalog::TableProvider;
use deltalake_core::delta_datafusion::DeltaCdfTableProvider;
use headwater_lake::{Lake, Table, Zone};
use headwater_spec::{Context, Error, Project, Result, names};
use headwater_store::block_on;

use crate::feed::Feed;

/// A point in a table's history.
#[derive(Clone, Copy, Debug)]
pub enum Moment {
    Version(u64),
    Time(DateTime<Utc>),
}

#[derive(Clone, Copy, Debug)]
pub enum View {
    Latest,
    AsOf(Moment),
    Changes(Moment, Option<Moment>),
}

#[derive(Clone, Copy)]
pub struct Catalog<'a> {
    pub project: &'a Project,
    pub lake: &'a Lake,
}

/// SQL names match in any letter case, and `_` stands for `-`.
pub fn same_name(a: &str, b: &str) -> bool {
    a.to_lowercase().replace('-', "_") == b.to_lowercase().replace('-', "_")
}

pub fn no_project() -> Error {
    Error::definition("a table of the lake is named, but there is no project")
        .remedy("run it in a folder with a headwater.yaml")
}

pub fn is_sensitive(field: &arrow::datatypes::Field) -> bool {
    field.metadata().contains_key("headwater.sensitive") && !field.metadata().contains_key("headwater.mask")
}

/// A table, with its files if another engine could read them as they are.
pub(crate) type Provided = (Arc<dyn TableProvider>, Option<Vec<std::path::PathBuf>>);

pub(crate) fn delta_provider(table: Table) -> Result<Provided> {
    let folder = table.folder().display().to_string();
    table.version().ok_or_else(|| Error::data("there is no Delta table here").in_file(&folder))?;
    let files = table.check_writable().and_then(|()| table.data_files()).ok();
    let provider = block_on(table.into_delta().table_provider().build()).context(format_args!("read {folder}"))?;
    Ok((Arc::new(provider), files.map(|files| files.into_iter().map(|(path, ..)| path).collect())))
}

impl Catalog<'_> {
    /// The zone and the name in `zone.table`. With no zone it is silver.
    pub fn split<'n>(&self, name: &'n str) -> Result<(Zone, &'n str)> {
        let (schema, table) = name.split_once('.').unwrap_or(("silver", name));
        let zone = self.zone(schema).ok_or_else(|| {
            Error::definition(format!("there is no zone `{schema}`"))
                .remedy(names::suggest(schema, Zone::WITH_TABLES.map(Zone::name)))
        })?;
        Ok((zone, table))
    }

    pub fn zone(&self, schema: &str) -> Option<Zone> {
        let project = &self.project.name;
        let aliases = [
            ("trusted".to_owned(), Zone::Bronze),
            (format!("10_{project}"), Zone::Bronze),
            ("published".to_owned(), Zone::Silver),
            (format!("20_{project}"), Zone::Silver),
        ];
        let folders = self.project.zones.folders();
        let own = Zone::WITH_TABLES
            .into_iter()
            .find(|&zone| same_name(schema, zone.name()) || same_name(schema, folders[zone as usize].1));
        own.or_else(|| aliases.iter().find(|(alias, _)| same_name(schema, alias)).map(|(_, zone)| *zone))
    }

    /// The table's name as it is stored.
    pub fn find(&self, zone: Zone, name: &str) -> Result<String> {
        let stored = self.lake.table_names(zone)?;
        let exact = stored.iter().find(|stored| stored.to_lowercase() == name.to_lowercase());
        let found = exact.or_else(|| stored.iter().find(|stored| same_name(stored, name)));
        let is_table = found.map_or(Ok(false), |found| self.lake.has_table(zone, found))?;
        found.filter(|_| is_table).cloned().ok_or_else(|| {
            let remedy = match self.project.entity(name) {
                _ if matches!(zone, Zone::Stage | Zone::Base | Zone::Core) => {
                    match self.project.model(&format!("{}.{name}", zone.name())) {
                        Some(_) if zone != Zone::Stage || stored.is_empty() => {
                            "the model has not been built yet: run `headwater run`".to_owned()
                        }
                        _ => names::suggest(name, stored.iter().map(String::as_str)),
                    }
                }
                Err(_) if zone == Zone::Silver && self.project.model(name).is_some() => {
                    format!("did you mean `core.{name}`?")
                }
                Ok(_) if zone == Zone::Quarantine => "the entity has no rows in quarantine".to_owned(),
                Ok(_) => "the entity has not been loaded yet: run `headwater run`".to_owned(),
                Err(_) => names::suggest(name, stored.iter().map(String::as_str)),
            };
            Error::data(format!("there is no table {}.{name}", zone.name())).remedy(remedy)
        })
    }

    pub(crate) fn provider(&self, zone: Zone, name: &str, view: View) -> Result<Provided> {
        let failed = format!("read {}.{name}", zone.name());
        let table = self.lake.table(zone, name)?;
        match view {
            View::Latest => delta_provider(table),
            View::AsOf(Moment::Version(version)) => delta_provider(table.as_of(version)?),
            View::AsOf(Moment::Time(time)) => {
                let version = table.version_at(time)?.ok_or_else(|| {
                    Error::data(format!("{name} did not exist at {time}, or that is past the retention"))
                })?;
                delta_provider(table.as_of(version)?)
            }
            View::Changes(..) if zone != Zone::Silver => {
                Err(Error::definition("only silver tables have a change feed"))
            }
            View::Changes(from, to) => {
                let after = |time| Result::<_>::Ok(table.version_at(time)?.map_or(0, |version| version + 1));
                let first = match from {
                    Moment::Version(version) => version,
                    Moment::Time(time) => after(time - TimeDelta::milliseconds(1))?,
                };
                table.check_kept(first)?;
                let (first, last) = match to {
                    Some(Moment::Version(version)) => (first, Some(version)),
                    // No version is that early, so the feed starts after the latest.
                    Some(Moment::Time(time)) if after(time)? <= first => (after(DateTime::<Utc>::MAX_UTC)?, None),
                    Some(Moment::Time(time)) => (first, table.version_at(time)?),
                    None => (first, None),
                };
                let changes = table.into_delta().scan_cdf().with_allow_out_of_range().with_starting_version(first);
                let changes = last.into_iter().fold(changes, |changes, last| changes.with_ending_version(last));
                Ok((Arc::new(Feed(DeltaCdfTableProvider::try_new(changes).context(&failed)?)), None))
            }
        }
    }
}
