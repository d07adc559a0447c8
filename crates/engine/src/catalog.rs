//! The lake's tables as SQL names them.

use std::sync::Arc;

use chrono::{DateTime, Utc};
use datafusion::catalog::TableProvider;
use deltalake_core::{DeltaTable, delta_datafusion::DeltaCdfTableProvider};
use headwater_lake::{Lake, Table, Zone, block_on};
use headwater_spec::{Context, Error, Project, Result, names};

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

pub(crate) fn delta_provider(table: Table) -> Result<Arc<dyn TableProvider>> {
    let folder = table.folder().display().to_string();
    table.version().ok_or_else(|| Error::data("there is no Delta table here").in_file(&folder))?;
    Ok(Arc::new(block_on(table.into_delta().table_provider().build()).context(format_args!("read {folder}"))?))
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

    pub(crate) fn named(&self, name: &str) -> Result<Arc<dyn TableProvider>> {
        let (zone, name) = self.split(name)?;
        self.provider(zone, &self.find(zone, name)?, View::Latest)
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
        exact.or_else(|| stored.iter().find(|stored| same_name(stored, name))).cloned().ok_or_else(|| {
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

    pub(crate) fn provider(&self, zone: Zone, name: &str, view: View) -> Result<Arc<dyn TableProvider>> {
        let failed = format!("read {}.{name}", zone.name());
        let stored = self.lake.table(zone, name)?;
        if matches!(view, View::Latest) {
            return delta_provider(stored);
        }
        let mut table = stored.into_delta();
        let latest = table.version().unwrap_or(0);
        match view {
            View::Latest => {}
            View::AsOf(Moment::Version(version)) if version > latest => {
                return Err(Error::data(format!("{name} has no version {version}; its latest is {latest}"))
                    .remedy(format!("see `headwater history {name}`")));
            }
            View::AsOf(moment) => {
                let version = match moment {
                    Moment::Version(version) => version,
                    Moment::Time(time) => version_at(&table, time)
                        .context(&failed)?
                        .ok_or_else(|| Error::data(format!("{name} did not exist at {time}")))?,
                };
                table = DeltaTable::new(table.log_store());
                block_on(table.load_version(version)).context(&failed)?;
            }
            View::Changes(..) if zone != Zone::Silver => {
                return Err(Error::definition("only silver tables have a change feed"));
            }
            View::Changes(from, to) => {
                let changes = table.scan_cdf().with_allow_out_of_range();
                let changes = match from {
                    Moment::Version(version) => changes.with_starting_version(version),
                    Moment::Time(time) => changes.with_starting_timestamp(time),
                };
                let changes = match to {
                    Some(Moment::Version(version)) => changes.with_ending_version(version),
                    Some(Moment::Time(time)) => changes.with_ending_timestamp(time),
                    None => changes,
                };
                return Ok(Arc::new(Feed(DeltaCdfTableProvider::try_new(changes).context(&failed)?)));
            }
        }
        Ok(Arc::new(block_on(table.table_provider().build()).context(&failed)?))
    }
}

/// The last version committed by `time`. The log's own times are used, since copying a lake changes those of its files.
fn version_at(table: &DeltaTable, time: DateTime<Utc>) -> deltalake_core::DeltaResult<Option<u64>> {
    let (mut low, mut high) = (0, table.version().map_or(0, |latest| latest + 1));
    while low < high {
        let middle = low.midpoint(high);
        let entry = block_on(table.log_store().read_commit_entry(middle))?.unwrap_or_default();
        let committed =
            deltalake_core::logstore::get_actions(middle, &entry)?.into_iter().find_map(|action| match action {
                deltalake_core::kernel::Action::CommitInfo(info) => info.timestamp,
                _ => None,
            });
        if committed.unwrap_or(0) <= time.timestamp_millis() { low = middle + 1 } else { high = middle }
    }
    Ok(low.checked_sub(1))
}
