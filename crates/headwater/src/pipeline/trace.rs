//! What a project knows of a pipeline beyond its rows: where its columns come from, and how it ran before.

use std::sync::Arc;

use arrow::datatypes::{Field, FieldRef, Schema, SchemaRef};
use headwater_engine::{Catalog, Circumstances, Memory, Opened, Origins, Planner};
use headwater_lake::Zone;
use headwater_quality::{Item, Journal, batches::StoredColumn, lineage::Lineage, signals};
use headwater_spec::{
    Error, Project, Result, names,
    pipeline::{Input, Mode, Pipeline, Sink},
};

use super::PipelineReport;

/// With the names that its sink gives them.
fn as_stored(pipeline: &Pipeline, columns: Vec<(String, Origins)>) -> Vec<(String, Origins)> {
    let is_table = matches!(pipeline.sink, Some(Sink::Table(_)));
    columns.into_iter().map(|(name, origins)| (if is_table { names::clean(&name) } else { name }, origins)).collect()
}

/// `None` unless it reads only tables of the lake, and can be planned on them.
pub fn origins(pipeline: &Pipeline, catalog: Catalog) -> Option<Vec<(String, Origins)>> {
    let open = |(_, input): (&str, &Input)| {
        if let Input::Table(own) = input { Some(Opened::Lake(own.table.clone())) } else { None }
    };
    let opened = pipeline.inputs().into_iter().map(open).collect::<Option<_>>()?;
    let mut planner = Planner::new(Some(catalog), Memory::default()).ok()?;
    let frame = planner.start(pipeline, opened).ok()?;
    let frame = pipeline.transforms.iter().try_fold(frame, |frame, transform| planner.apply(frame, transform)).ok()?;
    Some(as_stored(pipeline, planner.origins(&frame)))
}

fn has_sensitive_fields(project: &Project) -> bool {
    project.entities.iter().flat_map(|entity| entity.settings.fields.values()).any(|field| field.sensitive)
        || project.models.iter().flat_map(|model| model.attributes.values()).any(|attribute| attribute.sensitive)
}

/// Notes the columns in the report, and gives `schema` with those marked that are made from sensitive ones.
pub(super) fn describe(
    pipeline: &Pipeline,
    catalog: Option<Catalog>,
    origins: Vec<(String, Origins)>,
    schema: SchemaRef,
    report: &mut PipelineReport,
) -> Result<SchemaRef> {
    let origins = as_stored(pipeline, origins);
    let column = |((name, origins), field): (&(String, Origins), _)| {
        (StoredColumn { name: name.clone(), ..StoredColumn::of(field) }, origins.clone())
    };
    report.columns = origins.iter().zip(schema.fields()).map(column).collect();
    let Some(catalog) = catalog.filter(|catalog| has_sensitive_fields(catalog.project)) else { return Ok(schema) };
    let lineage = Lineage::of(catalog, &|_| None)?;
    report.signals = if pipeline.sink.is_some() { signals::sensitive(&lineage, catalog, &origins) } else { Vec::new() };
    report.warnings.extend(
        report
            .signals
            .iter()
            .map(|signal| Error::data(&signal.message).remedy("leave it out, or give the field a `mask`")),
    );
    let marked = |(field, (_, origins)): (&FieldRef, &(String, Origins))| {
        let mark =
            lineage.in_clear(catalog, origins).next().map(|_| ("headwater.sensitive".to_owned(), "yes".to_owned()));
        Field::clone(field).with_metadata(mark.into_iter().collect())
    };
    Ok(Arc::new(Schema::new(schema.fields().iter().zip(&origins).map(marked).collect::<Vec<_>>())))
}

pub(super) fn circumstances<'a>(
    pipeline: &Pipeline,
    catalog: Option<Catalog<'a>>,
    memory: Memory,
) -> Result<Circumstances<'a>> {
    let mut circumstances = Circumstances::new(catalog, memory);
    if let Some(catalog) = catalog.filter(|_| !pipeline.checks.is_empty()) {
        circumstances.history = Journal::of(catalog.lake).standing(&Item::Pipeline(pipeline).subject())?.volumes;
    }
    if let Some(sink @ Sink::Table(table)) = &pipeline.sink {
        circumstances.table =
            matches!(sink.mode(), Mode::Replace | Mode::Truncate).then(|| (Zone::Gold, table.name().to_owned()));
    }
    Ok(circumstances)
}
