//! Profiles any table or file.

use std::{path::Path, sync::Arc};

use arrow::{
    array::RecordBatch,
    datatypes::{FieldRef, SchemaRef},
};
use headwater_engine::Catalog;
use headwater_lake::Lake;
use headwater_rows::{
    Ordered, parallel_map,
    profile::{Profiler, TableProfile},
    size_of_rows,
};
use headwater_spec::{
    Project, Result,
    names::reference,
    pipeline::{Input, Pipeline},
};

use crate::pipeline::{Consumer, PipelineOptions, consume};

/// Rows are profiled this many at a time, since a dictionary of few pays nothing.
const RUN_ROWS: usize = 128 << 10;
const RUN_BYTES: usize = 16 << 20;

pub struct Profiled {
    pub profile: TableProfile,
    /// How a pipeline reads the same rows.
    pub(super) input: Input,
}

/// Whether a name is a file's, and not a table's.
pub fn names_file(name: &str) -> bool {
    name.contains(['/', '*'])
        || Path::new(name).is_file()
        || headwater_formats::file_type(name, &Default::default()).is_some()
}

/// `name` is a table of the project's lake, or with no project the path of a file.
pub fn profile(name: &str, options: &PipelineOptions) -> Result<Profiled> {
    match options.project {
        Some(project) => of_table(project, name),
        None => {
            let (input, mut rows) = (Input::file(name), Passing::default());
            consume(&Pipeline::new(name, input.clone()), options, &mut rows).into_result()?;
            Ok(Profiled { profile: rows.finish(name)?, input })
        }
    }
}

fn of_table(project: &Project, name: &str) -> Result<Profiled> {
    let (lake, lineage) = (Lake::open(project)?, super::recorded_lineage(project)?);
    let catalog = Catalog { project, lake: &lake };
    let known = lineage.table(name).filter(|_| !name.contains('.')).map_or(name, |table| &table.name);
    let (zone, table) = catalog.split(known)?;
    let stored = catalog.find(zone, table)?;
    let (table, name) = (lake.table(zone, &stored)?, format!("{}.{stored}", zone.name()));
    let entity = crate::status::owner(project, &stored)
        .ok()
        .filter(|_| lineage.table(&name).is_some_and(|own| own.zone() == "silver"));
    let is_left_out = |field: &FieldRef| {
        let mut own =
            entity.iter().flat_map(|entity| &entity.settings.fields).filter(|(_, own)| own.profile == Some(false));
        field.metadata().contains_key("headwater.profile")
            || own.any(|(name, own)| reference(own.alias.as_ref().unwrap_or(name)) == reference(field.name()))
    };
    let fields: Vec<FieldRef> =
        table.layout().into_iter().flat_map(|(fields, _)| fields).filter(|field| !is_left_out(field)).collect();
    let (rows, profiler) = (table.row_set()?, Profiler::default());
    parallel_map(&rows.groups, |group| {
        headwater_store::check_interrupt()?;
        // A column at a time stays in the processor's cache.
        fields.chunks(1).try_for_each(|field| profiler.add(&[rows.read_group(group, field, None)?]))
    })?;
    let mut profile = profiler.finish(name.clone(), rows.rows() as u64, &fields)?;
    let original = project.model(&name).map_or(name.clone(), |model| format!("core.{}", model.name));
    let quotes_records = zone == headwater_lake::Zone::Quarantine;
    profile.hide(|column| {
        lineage.is_private(&original, column) || (quotes_records && matches!(column, "record" | "value"))
    });
    Ok(Profiled { profile, input: Input::table(&name) })
}

#[derive(Default)]
struct Passing {
    profiler: Arc<Profiler>,
    fields: Vec<FieldRef>,
    rows: usize,
    /// The batches that are not yet being profiled, with their rows and bytes.
    run: (Vec<RecordBatch>, usize, usize),
    jobs: Ordered<()>,
}

impl Passing {
    fn flush(&mut self) -> Result<()> {
        let ((batches, ..), profiler) = (std::mem::take(&mut self.run), self.profiler.clone());
        self.jobs.push(move || profiler.add(&batches)).map(drop)
    }

    fn finish(mut self, name: &str) -> Result<TableProfile> {
        self.flush()?;
        while self.jobs.pop()?.is_some() {}
        self.profiler.finish(name.to_owned(), self.rows as u64, &self.fields)
    }
}

impl Consumer for Passing {
    fn start(&mut self, schema: &SchemaRef) {
        *self = Self { fields: schema.fields().to_vec(), ..Self::default() };
    }

    fn add(&mut self, batch: &RecordBatch) -> Result<()> {
        let (batches, rows, bytes) = &mut self.run;
        (self.rows, *rows, *bytes) =
            (self.rows + batch.num_rows(), *rows + batch.num_rows(), *bytes + size_of_rows(batch));
        batches.push(batch.clone());
        if *rows >= RUN_ROWS || *bytes >= RUN_BYTES { self.flush() } else { Ok(()) }
    }
}
