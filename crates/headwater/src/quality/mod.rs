//! The commands that say how far the lake can be trusted, and what runs record for them.

mod check;
mod profile;
pub(crate) mod record;
mod suggest;
pub(crate) mod telemetry;

use arrow::datatypes::{Field, FieldRef};
use chrono::Utc;
use headwater_engine::Catalog;
use headwater_lake::{Home, Lake, Zone};
use headwater_quality::{Health, Item, Standing, lineage::Lineage, signals};
use headwater_spec::{DataType, Entity, Project, Result, SilverType};

pub(crate) use self::check::check_table;
pub use self::{
    check::{CheckOptions, CheckReport, check},
    profile::{Profiled, names_file, profile},
    suggest::suggest_checks,
};

/// The column that is null in the current rows of an entity that keeps old ones.
pub(crate) fn closed_at(entity: &Entity) -> Option<FieldRef> {
    let field = || Field::new("__valid_to", headwater_formats::arrow_type(DataType::Timestamp), true).into();
    (entity.settings.silver_type() == SilverType::Scd2).then(field)
}

/// `None` for a pipeline, which keeps no ledger.
fn home_of(item: Item, lake: &Lake) -> Result<Option<Home>> {
    match item {
        Item::Entity(entity) => lake.home(&entity.name).map(Some),
        Item::Model(model) => lake.home_in(Zone::Core, &model.name).map(Some),
        Item::Pipeline(_) => Ok(None),
    }
}

/// Brings up to date the signals that can change between runs.
fn look_again(catalog: Catalog, lineage: &Lineage, item: Item, standing: &mut Standing) -> Result<()> {
    match home_of(item, catalog.lake)? {
        Some(home) => standing.set_signals(signals::RECONCILIATION, signals::reconcile(&home, &home.ledger()?)?),
        None => standing.set_signals(signals::SENSITIVE, signals::sensitive(lineage, catalog, &standing.origins)),
    }
    Ok(())
}

/// That of each item, with the rows of its tables counted now.
pub(crate) fn current_health(catalog: Catalog) -> Result<Vec<Health>> {
    let lineage = Lineage::of(catalog, &|_| None)?;
    headwater_quality::health(catalog, Utc::now(), &|item, standing| look_again(catalog, &lineage, item, standing))
}

/// A pipeline that reads only the lake is planned as it is defined now. Any other is as it last ran, so no source is touched.
pub fn lineage(project: &Project) -> Result<Lineage> {
    let catalog = Catalog { project, lake: &Lake::open(project)? };
    Lineage::of(catalog, &|pipeline| crate::pipeline::origins(pipeline, catalog))
}

/// The lineage with every pipeline as it last ran, which takes no planning.
pub fn recorded_lineage(project: &Project) -> Result<Lineage> {
    Lineage::of(Catalog { project, lake: &Lake::open(project)? }, &|_| None)
}
