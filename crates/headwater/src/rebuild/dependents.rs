//! Makes anew the models and gold tables that came from a rebuilt entity.

use headwater_engine::Catalog;
use headwater_lake::{Lake, Zone};
use headwater_spec::{
    Entity, Error, Model, Project, Result,
    pipeline::{Mode, Sink},
};
use headwater_store as store;

use super::{RebuildOptions, rebuild_models};
use crate::{
    Observer, Outcome, RunReport,
    order::{self, Flow, Item},
    pipeline::{PipelineOptions, Run, resource::Resource},
};

/// What follows once an entity has been rebuilt, if the report says that it has.
pub(crate) fn rebuild_dependents(
    project: &Project,
    entity: &Entity,
    lake: &Lake,
    options: &RebuildOptions,
    observer: &dyn Observer,
    report: &mut RunReport,
) -> Result<()> {
    if !report.succeeded() {
        return Ok(());
    }
    let maps_it = |model: &&Model| model.mappings.iter().any(|mapping| mapping.owner == entity.name);
    report.models = rebuild_models(project, project.models.iter().filter(maps_it), lake, options, observer);
    if !options.purge {
        return Ok(());
    }
    // A model that has failed, or that no longer maps the entity, must not keep what it made of it.
    for home in lake.all_homes(Zone::Core)? {
        let _lock = home.lock(|| observer.waiting(&home.entity))?;
        let is_new = report
            .models
            .iter()
            .any(|own| own.run.name.eq_ignore_ascii_case(&home.entity) && own.run.status == Outcome::Loaded);
        if !is_new && home.ledger()?.basis.feeds.values().any(|feed| feed.entity.eq_ignore_ascii_case(&entity.name)) {
            home.remove()?;
            report.entities[0]
                .warn([Error::data(format!("the tables of {} held its old values, and were removed", home.name()))]);
        }
        home.remove_replaced()?;
    }
    purge_downstream(Catalog { project, lake }, options, observer, report)
}

/// Removes what was made from the purged entity and can be made again, and names what cannot.
fn purge_downstream(
    catalog: Catalog,
    options: &RebuildOptions,
    observer: &dyn Observer,
    report: &mut RunReport,
) -> Result<()> {
    let (items, tasks) = (Item::all(catalog.project), order::tasks(catalog));
    let (mut is_made_from, mut is_unclean) = (vec![false; items.len()], vec![false; items.len()]);
    for position in headwater_spec::graph::order(&tasks).unwrap_or_default() {
        is_made_from[position] = match items[position] {
            Item::Entity(entity) => entity.name == report.entities[0].name,
            _ => tasks[position].needs.iter().any(|&need| is_made_from[need]),
        };
        is_unclean[position] = tasks[position].needs.iter().any(|&need| is_unclean[need]);
        match items[position] {
            _ if !is_made_from[position] => {}
            Item::Pipeline(pipeline) => match &pipeline.sink {
                Some(sink @ Sink::Table(table))
                    if matches!(sink.mode(), Mode::Replace | Mode::Truncate) && !is_unclean[position] =>
                {
                    let home = catalog.lake.home_in(Zone::Gold, table.name())?;
                    store::remove(&catalog.lake.zone(Zone::Gold).join(&home.entity))?;
                    let run = PipelineOptions {
                        memory: options.memory,
                        project: Some(catalog.project),
                        observer,
                        ..Default::default()
                    };
                    report
                        .pipelines
                        .extend(items[position].lacking(catalog).is_none().then(|| pipeline.run_with(&run)));
                }
                _ => {
                    is_unclean[position] = true;
                    report.entities[0].warn([may_hold_old_values(format!("what `{}` has written", pipeline.name))]);
                }
            },
            _ => {}
        }
    }
    let sinks: Vec<_> = catalog.project.pipelines.iter().filter_map(Resource::written_by).collect();
    for name in catalog.lake.table_names(Zone::Gold)? {
        if !sinks.iter().any(|sink| Resource::Table(Zone::Gold, name.clone()).sees(sink)) {
            report.entities[0].warn([may_hold_old_values(format!("gold.{name}, which no pipeline writes now,"))]);
        }
    }
    Ok(())
}

fn may_hold_old_values(what: String) -> Error {
    Error::data(format!("{what} may still hold the old values"))
        .remedy("it is outside the lake or cannot be made again, so clear it yourself")
}
