//! One run of a model.

use std::sync::atomic::AtomicU64;

use arrow::util::display::array_value_to_string;
use headwater_engine::{Memory, is_sensitive};
use headwater_lake::{
    Home, Ledger,
    manifest::{Basis, Batch, Build, Counts},
};
use headwater_rows::{parallel_map, threads};
use headwater_spec::{Error, Model, Problems, Project, Result};

use crate::{
    integrate::{Integrated, integrate},
    key,
    layout::Layout,
    partitions::Partitions,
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

#[derive(Default)]
pub struct Built {
    /// Absent if there was nothing to do.
    pub batch: Option<Batch>,
    /// Why the model was built afresh, or not at all.
    pub reason: Option<String>,
    pub warnings: Vec<Error>,
    pub steps: Vec<Step>,
}

/// Brings a model's tables up to date with silver. The lock of its home must be held.
pub fn build(project: &Project, model: &Model, home: &Home, options: &BuildOptions) -> Result<Built, Problems> {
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
    let basis = Basis { definition: definition(&layout, project), feeds };
    let run = Run { project, layout: &layout, sources: &sources, basis, options };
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
}

impl Run<'_> {
    fn start(&self, home: &Home, built: &mut Built) -> Result<()> {
        let mut ledger = home.recover()?;
        built.reason = self.why_stale(&ledger.basis).filter(|_| ledger.batches > 0);
        if self.basis.feeds.is_empty() && (ledger.batches == 0 || !self.options.rebuilds) {
            built.reason = Some(format!("silver.{} does not exist yet", self.layout.model.mappings[0].entity));
            return Ok(());
        }
        if built.reason.is_none() && !self.options.rebuilds {
            return self.update(home, &mut ledger, built);
        }
        let outcome = self.update(&home.draft(), &mut Ledger::default(), built);
        if outcome.is_ok() {
            home.adopt_draft(self.options.purges)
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
        let ties = parallel_map(&Vec::from_iter(0..partitions.count()), |&partition| {
            let done = integrate(self.layout, &feeds, partitions.take(partition, 2 * feeds.len())?)?;
            tables.write(&Rows::new(self.layout, &feeds, &done)?)?;
            Ok((0..feeds.len())
                .map(|source| (done.ties[source].len(), self.tied_key(&done, source)))
                .collect::<Vec<_>>())
        })?;
        built.warnings.extend(
            (0..feeds.len()).filter_map(|source| self.tie_warning(source, ties.iter().map(|own| &own[source]))),
        );

        let (commits, mut counts) = tables.finish(|source| !feeds[source].is_empty())?;
        counts
            .entry(format!("core.{}", self.layout.model.name))
            .and_modify(|core| *core = Counts { read: own.read, rejected: own.rejected, ..*core });
        let (tables, changes) = commits.into_iter().unzip();
        let batch =
            Batch::of_model(ledger.batches + 1, &attempt.id, Build { basis: self.basis.clone(), counts, changes });
        attempt.commit(&batch, tables, ledger)?;
        built.batch = Some(batch);
        Ok(())
    }

    fn partitions(&self, feeds: &[Vec<Version>], has_base: bool) -> Result<Partitions> {
        let of_source = |(source, versions): (usize, &Vec<Version>)| {
            let files = versions.iter().flat_map(|version| &version.commit.files).flat_map(|(_, rows)| &rows.files);
            let row_bytes = |own: usize| 64 + own.min(64 * self.layout.given[source].len());
            files.map(|file| file.rows() * row_bytes(file.row_bytes())).sum::<usize>()
        };
        let bytes = feeds.iter().enumerate().map(of_source).sum::<usize>() * if has_base { 1 + feeds.len() } else { 1 };
        let half = self.options.memory.pool_bytes() / 2;
        let each = (half / threads() / WORKING_FACTOR)
            .min(bytes / threads())
            .clamp(*PARTITION_BYTES.start(), *PARTITION_BYTES.end());
        Partitions::new(bytes.div_ceil(each).clamp(1, MAX_PARTITIONS), half)
    }

    /// The business key of a row that tied, unless it is private.
    fn tied_key(&self, done: &Integrated, source: usize) -> Option<String> {
        let row = *done.ties[source].first()? as usize;
        let parts = self.layout.given_by(source).zip(&done.values[source]).filter(|(value, _)| value.identifies);
        let part = |(value, array): (&crate::layout::Value, _)| {
            let text = array_value_to_string(array, row).ok().filter(|_| !is_sensitive(&value.field))?;
            Some(format!("{} = {}", value.field.name(), headwater_formats::quoted(text.as_bytes())))
        };
        Some(parts.map(|(value, array)| part((value, array.as_ref()))).collect::<Option<Vec<_>>>()?.join(", "))
    }

    fn tie_warning<'t>(
        &self,
        source: usize,
        ties: impl Iterator<Item = &'t (usize, Option<String>)> + Clone,
    ) -> Option<Error> {
        let count = Some(ties.clone().map(|(count, _)| count).sum::<usize>()).filter(|count| *count > 0)?;
        let example =
            ties.filter_map(|(_, key)| key.as_ref()).min().map_or(String::new(), |key| format!(", such as {key}"));
        let entity = &self.layout.model.mappings[source].entity;
        let message = format!(
            "keys that have differing rows in {entity} for one time: {count}{example}; the fullest row was taken"
        );
        Some(Error::data(message).remedy("set the mapping's `valid_from` or `where`, or add to `business_key`"))
    }
}
