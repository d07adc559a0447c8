//! Replays an entity's accepted batches under today's settings, into new tables that then replace the old.

mod dependents;
mod replayer;

use chrono::{DateTime, Utc};
use headwater_engine::{Catalog, Circumstances, Memory};
use headwater_lake::{Home, Lake, Ledger, Zone, archive, manifest::Batch};
use headwater_spec::{Check, Entity, Error, Model, Project, Result, Rule, names};
use headwater_warehouse::BuildOptions;

pub(crate) use self::{dependents::rebuild_dependents, replayer::Replayer};
use crate::{
    EntityReport, ModelReport, Observer, RunReport,
    intake::uploads::Uploads,
    load::Replay,
    models::{conclude_models, run_model},
    order::Item,
    quality::{check_table, record},
    slots::timed,
};

#[derive(Clone, Debug, Default)]
pub struct RebuildOptions {
    /// Leaves out the batches of later slots. They stay in the archive.
    pub to: Option<DateTime<Utc>>,
    /// Also removes the old tables, and encrypts what the archive holds in clear of private fields.
    pub purge: bool,
    /// Replays nothing, now or later, so that the next run loads the source afresh.
    pub restart: bool,
    pub memory: Memory,
}

/// Rebuilds a model, or an entity and the models that map it. If a batch fails, the tables stay as they were.
pub fn rebuild(project: &Project, name: &str, options: &RebuildOptions, observer: &dyn Observer) -> Result<RunReport> {
    let (lake, mut report) = (Lake::open(project)?.within(options.memory.pool_bytes()), RunReport::new(project, false));
    match (project.entity(name.strip_prefix("silver.").unwrap_or(name)), project.model(name)) {
        (Ok(entity), _) => {
            report.entities.push(rebuild_entity(project, entity, &lake, options, observer));
            rebuild_dependents(project, entity, &lake, options, observer, &mut report)?;
        }
        (_, Some(_)) if options.to.is_some() || options.restart => {
            return Err(Error::definition("a model is always rebuilt from all of silver's changes")
                .remedy("give --to or --restart to its entities"));
        }
        (_, Some(model)) => report.models = rebuild_models(project, [model].into_iter(), &lake, options, observer),
        _ => {
            let known =
                Item::all(project).into_iter().filter(|item| !matches!(item, Item::Pipeline(_))).map(Item::name);
            return Err(Error::definition(format!("the project has no entity or model `{name}`"))
                .remedy(names::suggest(name, known)));
        }
    }
    Ok(report)
}

fn rebuild_models<'a>(
    project: &Project,
    models: impl Iterator<Item = &'a Model>,
    lake: &Lake,
    options: &RebuildOptions,
    observer: &dyn Observer,
) -> Vec<ModelReport> {
    let build = BuildOptions { memory: options.memory, rebuilds: true, purges: options.purge };
    let mut reports: Vec<_> = models.map(|model| run_model(project, model, lake, &build, observer)).collect();
    conclude_models(project, lake, "rebuild", &mut reports);
    reports
}

fn rebuild_entity(
    project: &Project,
    entity: &Entity,
    lake: &Lake,
    options: &RebuildOptions,
    observer: &dyn Observer,
) -> EntityReport {
    timed(&entity.name, observer, |report| {
        let home = lake.home(&entity.name)?;
        let _lock = home.lock(|| observer.waiting(&entity.name))?;
        let ledger = home.recover()?;
        let replayer = Replayer::new(project, entity, &home, home.draft(), &ledger, observer)?;
        check(entity, &ledger, &replayer.batches, options)?;
        let key = replayer.loader.key.as_ref();
        if let Some(key) = key.filter(|_| options.purge && replayer.loader.encrypts()) {
            Uploads::new(project, &home).refuse_waiting(|upload| !upload.is_encrypted)?;
            key.register(lake)?;
            replayer.copies.iter().try_for_each(|copy| archive::seal(lake, copy, key))?;
        }
        let catalog = Catalog { project, lake };
        if let Err(error) = replayer.run(options, report).and_then(|()| gate(catalog, entity, &home, options, report)) {
            *report = EntityReport::new(&entity.name);
            return home.discard_leftovers(&ledger).and(Err(error));
        }
        key.iter().try_for_each(|key| key.register(lake))?;
        home.adopt_draft(options.purge, &[])?;
        crate::publish::publish(project, entity, &home)?;
        record::entity(project, entity, &home, "rebuild", report)
    })
}

/// The checks of rows hold for the rebuilt table too. Nothing stands in the way of a purge.
fn gate(
    catalog: Catalog,
    entity: &Entity,
    home: &Home,
    options: &RebuildOptions,
    report: &mut EntityReport,
) -> Result<()> {
    let applies = |check: &&Check| !options.purge && !matches!(check.rule, Rule::Freshness { .. } | Rule::Volume {});
    let checks: Vec<Check> = entity.checks.iter().filter(applies).cloned().collect();
    let table = home.draft().lake.table(Zone::Silver, &home.entity)?;
    let circumstances = Circumstances {
        table: Some((Zone::Silver, home.entity.clone())),
        ..Circumstances::new(Some(catalog), options.memory)
    };
    report.add_checks(check_table(Item::Entity(entity), &checks, &table, &|_| false, &circumstances)?)
}

fn holds_data(batch: &Batch) -> bool {
    batch.load.is_some() || (batch.left_out && batch.upkeep.is_none())
}

fn check(entity: &Entity, ledger: &Ledger, batches: &[Batch], options: &RebuildOptions) -> Result<()> {
    let is_later = |batch: &&Batch| options.to.is_some_and(|to| batch.slot > to);
    let has_replay = batches.iter().any(|batch| holds_data(batch) && !is_later(&batch));
    // A purge must still be able to encrypt the copies of rejected files.
    let needs_no_replay = options.restart || (options.purge && batches.is_empty());
    if !has_replay && !needs_no_replay {
        return Err(Error::data("there is no accepted batch to replay")
            .remedy("`headwater run` tries rejected files again; `headwater history` lists the slots"));
    }
    if !options.purge && ledger.memory.needs_purge(&entity.settings) {
        return Err(Error::definition("a mask was added, and the lake holds the field's old values in clear")
            .remedy(format!("run `headwater rebuild {} --purge`", entity.name)));
    }
    match batches.iter().filter(is_later).find(|batch| batch.load.is_some() && !Replay::is_archived(batch)) {
        Some(batch) => {
            Err(Error::definition(format!("batch {} was not archived, so leaving it out would lose it", batch.number))
                .remedy("rebuild without --to"))
        }
        None => Ok(()),
    }
}
