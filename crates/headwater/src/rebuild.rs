//! Replays an entity's accepted batches under today's settings, into new tables that then replace the old.

use chrono::{DateTime, Utc};
use headwater_engine::{Catalog, Memory};
use headwater_lake::{Home, Key, Lake, Ledger, Zone, archive, disk, manifest::Batch};
use headwater_spec::{
    Entity, Error, ErrorKind, Model, Project, Result,
    pipeline::{Mode, Sink},
};
use headwater_warehouse::BuildOptions;

use crate::{
    EntityReport, Observer, Outcome, RunReport,
    load::{Loader, Replay, Request, extract_name},
    models::{count_relationships, run_model},
    order::{self, Item},
    pipeline::{PipelineOptions, Run},
    slots::{record_run, timed},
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
    let (lake, mut report) = (Lake::open(project)?, RunReport::new(project, false));
    let models: Vec<&Model> = match project.model(name).filter(|_| project.entity(name).is_err()) {
        Some(_) if options.to.is_some() || options.restart => {
            return Err(Error::definition("a model is always rebuilt from all of silver's changes")
                .remedy("give --to or --restart to its entities"));
        }
        Some(model) => vec![model],
        None => {
            let entity = project.entity(name.strip_prefix("silver.").unwrap_or(name))?;
            report.entities.push(rebuild_entity(project, entity, &lake, options, observer));
            let maps_it = |model: &&Model| model.mappings.iter().any(|mapping| mapping.owner == entity.name);
            let is_built = |model: &&Model| lake.zone(Zone::Core).join(&model.name).exists();
            project.models.iter().filter(|model| report.succeeded() && maps_it(model) && is_built(model)).collect()
        }
    };
    let build = BuildOptions { memory: options.memory, rebuilds: true, purges: options.purge };
    report.models = models.into_iter().map(|model| run_model(project, model, &lake, &build, observer)).collect();
    count_relationships(project, &lake, &mut report.models);
    if options.purge && report.entities.iter().any(|entity| entity.status != Outcome::Failed) {
        purge_downstream(Catalog { project, lake: &lake }, options, observer, &mut report)?;
    }
    Ok(report)
}

/// Removes what was made from the purged entity and can be made again, and names what cannot.
fn purge_downstream(
    catalog: Catalog,
    options: &RebuildOptions,
    observer: &dyn Observer,
    report: &mut RunReport,
) -> Result<()> {
    let (items, tasks) = (Item::all(catalog.project), order::tasks(catalog));
    let mut is_made_from = vec![false; items.len()];
    for position in headwater_spec::graph::order(&tasks).unwrap_or_default() {
        is_made_from[position] = match items[position] {
            Item::Entity(entity) => entity.name == report.entities[0].name,
            _ => tasks[position].needs.iter().any(|&need| is_made_from[need]),
        };
        match items[position] {
            _ if !is_made_from[position] => {}
            // It could not be built afresh, and its old tables must not outlive the purge.
            Item::Model(model)
                if report.models.iter().any(|own| own.run.name == model.name && own.run.status == Outcome::Failed) =>
            {
                catalog.lake.home_in(Zone::Core, &model.name)?.remove()?;
            }
            Item::Pipeline(pipeline) => match &pipeline.sink {
                Some(sink @ Sink::Table(table)) if matches!(sink.mode(), Mode::Replace | Mode::Truncate) => {
                    let home = catalog.lake.home_in(Zone::Gold, table.name())?;
                    disk::remove(&catalog.lake.zone(Zone::Gold).join(&home.entity))?;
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
                _ => report.entities[0].warn([Error::data(format!(
                    "what `{}` has written may still hold the old values",
                    pipeline.name
                ))
                .remedy("it is outside the lake or cannot be made again, so clear it yourself")]),
            },
            _ => {}
        }
    }
    Ok(())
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
        let batches: Vec<Batch> = (1..=ledger.batches).map(|number| home.batch(number)).collect::<Result<_>>()?;
        check(entity, &ledger, &batches, options)?;
        let mut loader = Loader::new(project, entity, lake, home.draft(), observer)?.without_archive();
        let rejections = home.rejections()?;
        let files =
            batches.iter().flat_map(Batch::all_files).chain(rejections.iter().flat_map(|rejection| &rejection.files));
        let copies: Vec<_> = files.filter_map(|file| file.archived.as_ref()).collect();
        if let Some(key) = loader.key.as_ref().filter(|_| options.purge) {
            key.register(lake)?;
            copies.iter().try_for_each(|copy| archive::seal(lake, copy, key))?;
        } else if loader.key.is_none() && copies.iter().any(|copy| archive::is_encrypted(lake, copy)) {
            loader.key = Some(Key::load(&project.variables, lake)?);
        }

        let mut rebuilt = Ledger::default();
        if let Err(error) =
            batches.iter().try_for_each(|batch| replay(&loader, &home, batch, options, &mut rebuilt, report))
        {
            *report = EntityReport::new(&entity.name);
            home.discard_leftovers(&ledger)?;
            return Err(error);
        }
        loader.key.iter().try_for_each(|key| key.register(lake))?;
        home.adopt_draft(options.purge)?;
        record_run(&home, report)
    })
}

fn holds_data(batch: &Batch) -> bool {
    batch.load.is_some() || batch.left_out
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

fn replay(
    loader: &Loader,
    home: &Home,
    batch: &Batch,
    options: &RebuildOptions,
    ledger: &mut Ledger,
    report: &mut EntityReport,
) -> Result<()> {
    let is_data = holds_data(batch) && !options.restart;
    let left_out = is_data && options.to.is_some_and(|to| batch.slot > to);
    if left_out || !is_data {
        let attempt = loader.home.begin(batch.number)?;
        let carried = Batch { attempt: attempt.id.clone(), left_out, load: None, ..batch.clone() };
        return attempt.commit(&carried, Vec::new(), ledger);
    }
    let (replay, files) = Replay::new(home, batch, options.purge)?;
    if replay.holds_rejected_rows() && options.purge {
        report.warn([Error::data(
            "rows that were quarantined are not in the archive, and may hold private values, so the purge removed them",
        )]);
    }
    let request = Request {
        entity: loader.entity.clone(),
        extract_name: extract_name(loader.entity, batch.slot.with_timezone(&loader.project.timezone)),
        slot: batch.slot,
        loaded_at: batch.loaded_at,
        finishes_slot: batch.finishes_slot,
        overtaken_by: batch.overtaken_by.iter().copied().filter(|number| ledger.slots.contains_key(number)).collect(),
        files,
        extent: batch.extent,
        ignores_watermark: false,
        archive_only: false,
        // Its deletes were accepted when it was first loaded.
        allow_deletes: true,
        replay: Some(replay),
    };
    loader.load(&request, ledger, report).or_else(|error| {
        // A damaged copy shows first as a bad row, but its checksum tells the real cause.
        for file in request.files.iter().filter(|_| error.kind == ErrorKind::Data) {
            file.finish(file.open(loader, None, None)?.0, None)?;
        }
        Err(Error {
            message: format!("{} (batch {}; the tables are as they were)", error.message, batch.number),
            ..error
        })
    })
}
