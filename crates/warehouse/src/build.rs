//! One run of a model.

use std::sync::atomic::AtomicU64;

use headwater_engine::{Memory, Stored};
use headwater_lake::{
    Home, Ledger, Zone,
    manifest::{Basis, Batch, Build, Counts},
};
use headwater_rows::{Partitions, parallel_map, threads};
use headwater_spec::{Error, Model, Problems, Project, Result};

use crate::{
    doubts::Doubts,
    integrate::integrate,
    key,
    layout::Layout,
    rows::Rows,
    source::Source,
    sql::{self, Step},
    stage::{self, Stage, Touched, Version},
    tables::Tables,
};

/// Working on a partition takes about this many times the size of its rows.
const WORKING_FACTOR: usize = 8;
/// Larger partitions outgrow the processor's cache, and smaller ones make small row groups.
const PARTITION_BYTES: std::ops::RangeInclusive<usize> = 1 << 20..=24 << 20;
const MAX_PARTITIONS: usize = 4096;

#[derive(Clone, Copy, Default)]
pub struct BuildOptions {
    pub memory: Memory,
    /// Starts afresh, even if nothing calls for it.
    pub rebuilds: bool,
    /// Keeps no copy of the tables that are replaced.
    pub purges: bool,
}

type Gate<'a> = &'a (dyn Fn(Stored) -> Result<()> + Sync);

#[derive(Default)]
pub struct Built {
    /// Absent if there was nothing to do.
    pub batch: Option<Batch>,
    /// Why the model was built afresh, or not at all.
    pub reason: Option<String>,
    pub warnings: Vec<Error>,
    pub steps: Vec<Step>,
}

/// Brings a model's tables up to date with silver. The lock of its home must be held. If it has checks, `gate` is
/// given core as it is about to be, and may refuse it.
pub fn build(
    project: &Project,
    model: &Model,
    home: &Home,
    options: &BuildOptions,
    gate: Gate,
) -> Result<Built, Problems> {
    let (mut built, mut sources, mut problems) = (Built::default(), Vec::new(), Vec::new());
    for position in 0..model.mappings.len() {
        let opened = Source::open(project, &home.lake, model, position).map_err(|own| problems.extend(own));
        sources.push(opened.ok().and_then(|source| source.map_err(|doubt| built.warnings.extend(doubt)).ok()));
    }
    if !problems.is_empty() {
        return Err(problems);
    }
    let reads_private = |name: &str| {
        let mut plans = sources.iter().flatten().map(|source| &source.plan);
        plans.any(|plan| plan.attributes.iter().any(|(own, formula)| own == name && plan.reads_private(formula)))
    };
    let layout = Layout::new(model, reads_private);
    let feeds = sources.iter().flatten().map(|source| (source.mapping.name.clone(), source.position())).collect();
    let notes = layout.values.iter().map(|value| std::collections::BTreeMap::from_iter(value.field.metadata()));
    let notes = key::digest(&format!("{:?}", Vec::from_iter(notes)));
    let basis = Basis { definition: definition(&layout, project), notes, feeds };
    let run = Run { project, layout: &layout, sources: &sources, basis, options, gate };
    run.start(home, &mut built).map(|()| built).map_err(|error| vec![error])
}

/// A hash of all that the rows depend on. Descriptions and flags are left out.
fn definition(layout: &Layout, project: &Project) -> String {
    let model = layout.model;
    let values = layout.values.iter().map(|value| {
        let data_type = headwater_formats::type_name(value.field.data_type());
        format!("{:?} {data_type} {:?} {}", value.field.name(), value.sources, value.ranked)
    });
    let links = model.relationships.values().map(|relationship| format!("{:?}", relationship.attributes));
    let mappings = model.mappings.iter().map(|mapping| {
        let mut expressions: Vec<_> = mapping.expressions().collect();
        expressions.sort();
        format!("{} {} {:?} {:?} {expressions:?}", mapping.name, mapping.entity, mapping.namespace, mapping.namespaces)
    });
    let own = [format!("{} {:?} {}", model.name, model.business_key, project.timezone)];
    key::digest(&own.into_iter().chain(values).chain(links).chain(mappings).collect::<Vec<_>>().join("\n"))
}

struct Run<'a> {
    project: &'a Project,
    layout: &'a Layout<'a>,
    /// Absent for a table that does not exist yet.
    sources: &'a [Option<Source<'a>>],
    basis: Basis,
    options: &'a BuildOptions,
    gate: Gate<'a>,
}

impl Run<'_> {
    fn start(&self, home: &Home, built: &mut Built) -> Result<()> {
        let mut ledger = home.recover()?;
        built.reason = self.why_stale(&ledger.basis).filter(|_| ledger.batches > 0);
        for (zone, name) in [Zone::Stage, Zone::Base, Zone::Core]
            .into_iter()
            .flat_map(|zone| ledger.table_names(zone).map(move |name| (zone, name)))
        {
            if built.reason.is_none() && !home.lake.has_table(zone, name)? {
                built.reason = Some(format!("{}.{name} was missing", zone.name()));
            }
        }
        if self.basis.feeds.is_empty() && (ledger.batches == 0 || !self.options.rebuilds) {
            built.reason = Some(format!("silver.{} does not exist yet", self.layout.model.mappings[0].entity));
            return Ok(());
        }
        if built.reason.is_none() && !self.options.rebuilds {
            return self.update(home, &mut ledger, built);
        }
        let outcome = self.update(&home.draft(), &mut Ledger::default(), built);
        if outcome.is_ok() {
            home.adopt_draft(self.options.purges, &[])
        } else {
            home.discard_leftovers(&ledger).and(outcome)
        }
    }

    /// Why the tables that were made from `old` cannot be carried on.
    fn why_stale(&self, old: &Basis) -> Option<String> {
        if old.definition != self.basis.definition {
            return Some("its definition has changed".to_owned());
        }
        self.layout.model.mappings.iter().find_map(|mapping| {
            match (old.feeds.get(&mapping.name)?, self.basis.feeds.get(&mapping.name)) {
                (old, Some(new)) if old.table == new.table && old.version <= new.version => {
                    (old.columns != new.columns).then(|| format!("a column of {} has changed its type", mapping.entity))
                }
                _ => Some(format!("{} has been rebuilt", mapping.entity)),
            }
        })
    }

    fn update(&self, home: &Home, ledger: &mut Ledger, built: &mut Built) -> Result<()> {
        let first_unread =
            |source: &Source| ledger.basis.feeds.get(&source.mapping.name).map_or(0, |read| read.version + 1);
        built.steps = sql::steps(self.layout, self.sources, first_unread);
        if ledger.batches > 0 && ledger.basis == self.basis {
            return Ok(());
        }
        let unread = |source: &Option<Source>| {
            source.as_ref().map_or(Ok(Vec::new()), |source| stage::versions(source, first_unread(source)))
        };
        let feeds: Vec<Vec<Version>> = self.sources.iter().map(unread).collect::<Result<_>>()?;
        let attempt = home.begin(ledger.batches + 1)?;
        let tables = Tables::open(&attempt, self.layout, ledger)?;
        let partitions = self.partitions(&feeds, ledger.batches > 0)?;

        let (mut touched, mut own) = (Touched::default(), Counts::default());
        for (position, source) in self.sources.iter().enumerate() {
            let Some(source) = source else { continue };
            let (read, keyless) = (AtomicU64::new(0), AtomicU64::new(0));
            let stage = Stage { layout: self.layout, position, source, zone: self.project.timezone, read, keyless };
            touched.extend(stage.read_feed(&feeds[position], &partitions, ledger.batches > 0)?);
            let (read, rejected) = (stage.read.into_inner(), stage.keyless.into_inner());
            own += Counts { read, rejected, ..Counts::default() };
            built.warnings.extend((rejected > 0).then(|| {
                Error::data(format!(
                    "rows of {} were left out because they have no business key: {rejected}",
                    source.mapping.entity
                ))
                .remedy("correct the source, or leave them out with the mapping's `where`")
            }));
        }
        if !touched.is_empty() {
            tables.read_sources(|source, base, shape| stage::read_base(source, base, shape, &touched, &partitions))?;
        }
        drop(touched);
        let doubts = parallel_map(&Vec::from_iter(0..partitions.count()), |&partition| {
            let done = integrate(self.layout, &feeds, partitions.take(partition, 2 * feeds.len())?)?;
            tables.write(&Rows::new(self.layout, &feeds, &done)?)?;
            Ok(Doubts::of(self.layout, &done))
        })?;
        built.warnings.extend(Doubts::warnings(&doubts, self.layout));

        let (commits, mut counts) = tables.finish(self.options.memory, |source| !feeds[source].is_empty())?;
        counts
            .entry(format!("core.{}", self.layout.model.name))
            .and_modify(|core| *core = Counts { read: own.read, rejected: own.rejected, ..*core });
        if !self.layout.model.checks.is_empty() {
            let name = &self.layout.model.name;
            let rows = home.rows_after(Zone::Core, name, &commits)?;
            (self.gate)(Stored { rows, fields: self.layout.core_fields(), closed_at: None })?;
        }
        let (tables, changes) = commits.into_iter().unzip();
        let (blank, build) =
            (Batch::blank(ledger.batches + 1, &attempt.id), Some(Build { basis: self.basis.clone(), counts, changes }));
        let slot =
            feeds.iter().flatten().map(|version| version.slot).max().and_then(chrono::DateTime::from_timestamp_micros);
        let batch = Batch { slot: slot.unwrap_or(blank.slot), build, ..blank };
        attempt.commit(&batch, tables, ledger)?;
        built.batch = Some(batch);
        Ok(())
    }

    fn partitions(&self, feeds: &[Vec<Version>], has_base: bool) -> Result<Partitions> {
        let of_source = |(source, versions): (usize, &Vec<Version>)| {
            let files = versions.iter().flat_map(|version| &version.commit.files).flat_map(|(_, rows)| &rows.files);
            let fields = self.sources[source].as_ref().map_or(&[][..], |source| &source.plan.fields);
            files.map(|file| file.rows() * (64 + file.row_bytes_of(fields))).sum::<usize>()
        };
        let bytes = feeds.iter().enumerate().map(of_source).sum::<usize>() * if has_base { 1 + feeds.len() } else { 1 };
        let half = self.options.memory.pool_bytes() / 2;
        let each = (half / threads() / WORKING_FACTOR)
            .min(bytes / threads())
            .clamp(*PARTITION_BYTES.start(), *PARTITION_BYTES.end());
        Partitions::new(bytes.div_ceil(each).clamp(1, MAX_PARTITIONS), half)
    }
}
