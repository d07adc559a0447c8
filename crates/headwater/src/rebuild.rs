//! Replays an entity's accepted batches under today's settings, into new tables that then replace the old.

use std::{collections::HashMap, path::PathBuf};

use chrono::{DateTime, Utc};
use headwater_engine::{Catalog, Memory};
use headwater_lake::{
    Home, Key, Lake, Ledger, Zone, archive,
    manifest::{Archived, Batch, Upkeep},
};
use headwater_rows::parallel_map;
use headwater_spec::{
    Entity, Error, ErrorKind, Model, Project, Result, names,
    pipeline::{Mode, Sink},
};
use headwater_store as store;
use headwater_warehouse::BuildOptions;

use crate::{
    EntityReport, ModelReport, Observer, Outcome, RunReport,
    load::{Loader, Origin, Replay, Request, extract_name},
    models::{count_relationships, run_model},
    order::{self, Item},
    pipeline::{PipelineOptions, Run, resource::Resource},
    restore::return_to,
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
    count_relationships(project, lake, &mut reports);
    reports
}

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
            key.register(lake)?;
            replayer.copies.iter().try_for_each(|copy| archive::seal(lake, copy, key))?;
        }
        if let Err(error) = replayer.run(options, report) {
            *report = EntityReport::new(&entity.name);
            return home.discard_leftovers(&ledger).and(Err(error));
        }
        key.iter().try_for_each(|key| key.register(lake))?;
        home.adopt_draft(options.purge, &[])?;
        record_run(&home, report)
    })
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

/// Loads an entity's batches again, into another home.
pub(crate) struct Replayer<'a> {
    pub loader: Loader<'a>,
    pub batches: Vec<Batch>,
    /// What to read in place of some of bronze's files, if anything.
    pub stand_ins: HashMap<PathBuf, Option<PathBuf>>,
    home: &'a Home,
    /// Of the batches, and of what was rejected.
    copies: Vec<Archived>,
    /// The batches that an earlier rebuild left out stay out.
    keeps_left_out: bool,
}

impl<'a> Replayer<'a> {
    pub fn new(
        project: &'a Project,
        entity: &'a Entity,
        home: &'a Home,
        into: Home,
        ledger: &Ledger,
        observer: &'a dyn Observer,
    ) -> Result<Self> {
        let batches = parallel_map(&Vec::from_iter(1..=ledger.batches), |&number| home.batch(number))?;
        let (mut loader, rejections) =
            (Loader::new(project, entity, &home.lake, into, observer)?.without_archive(), home.rejections()?);
        let files =
            batches.iter().flat_map(Batch::all_files).chain(rejections.iter().flat_map(|rejection| &rejection.files));
        let copies: Vec<Archived> = files.filter_map(|file| file.archived.clone()).collect();
        if loader.key.is_none()
            && parallel_map(&copies, |copy| archive::is_encrypted(&home.lake, copy))?.contains(&true)
        {
            loader.key = Some(Key::load(&project.variables, &home.lake)?);
        }
        Ok(Self { loader, batches, stand_ins: HashMap::new(), home, copies, keeps_left_out: false })
    }

    pub fn without_left_out(self) -> Self {
        Self { keeps_left_out: true, ..self }
    }

    pub fn run(&self, options: &RebuildOptions, report: &mut EntityReport) -> Result<()> {
        let mut ledger = Ledger::default();
        self.batches.iter().try_for_each(|batch| self.replay(batch, options, &mut ledger, report))
    }

    fn replay(
        &self,
        batch: &Batch,
        options: &RebuildOptions,
        ledger: &mut Ledger,
        report: &mut EntityReport,
    ) -> Result<()> {
        let (loader, restores) =
            (&self.loader, batch.upkeep.as_ref().and_then(|upkeep| upkeep.restores).filter(|_| !options.restart));
        let is_data = (holds_data(batch) || restores.is_some()) && !options.restart;
        let left_out =
            is_data && (options.to.is_some_and(|to| batch.slot > to) || (self.keeps_left_out && batch.left_out));
        if left_out || !is_data {
            let attempt = loader.home.begin(batch.number)?;
            let upkeep =
                batch.upkeep.as_ref().map(|_| Upkeep { restores, counts: Default::default(), changes: Vec::new() });
            let carried = Batch { attempt: attempt.id.clone(), left_out, load: None, upkeep, ..batch.clone() };
            return attempt.commit(&carried, Vec::new(), ledger);
        }
        if let Some(earlier) = restores {
            return return_to(&loader.home, ledger, earlier, None, batch.clone(), &mut EntityReport::default());
        }
        let (replay, mut files) = Replay::new(self.home, batch, options.purge)?;
        files.retain_mut(|file| match &mut file.origin {
            Origin::Bronze(path) => {
                self.stand_ins.get(path).is_none_or(|other| other.clone().map(|other| *path = other).is_some())
            }
            _ => true,
        });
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
            overtaken_by: batch
                .overtaken_by
                .iter()
                .copied()
                .filter(|number| ledger.slots.contains_key(number))
                .collect(),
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
}
