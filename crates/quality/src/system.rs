//! The `system.*` tables, made from the journal, the profile zone and the lineage when a query names them.

use std::sync::Arc;

use arrow::{
    array::RecordBatch,
    datatypes::{Field, Schema},
    json::ReaderBuilder,
};
use headwater_engine::Catalog;
use headwater_formats::arrow_type;
use headwater_lake::Zone;
use headwater_spec::{Context, Error, Result, names};
use serde_json::{Value, json};

use crate::{Journal, RunRecord, batches::BatchRecord, lineage::Lineage};

/// Each with its columns, which are text unless a type follows.
const TABLES: [(&str, &str); 5] = [
    (
        "runs",
        "run_id kind name table_name command status slot:timestamp started_at:timestamp seconds:double rows_read:integer \
         rows_inserted:integer rows_updated:integer rows_deleted:integer rows_rejected:integer version:integer score:integer \
         warnings:integer error",
    ),
    ("checks", "run_id table_name checked_at:timestamp name type outcome severity failed_rows:integer message sample"),
    (
        "profiles",
        "table_name batch:integer slot:timestamp loaded_at:timestamp column_name type row_count:integer null_count:integer \
         distinct_count:integer is_exact:boolean min max mean:double min_length:integer max_length:integer mean_length:double \
         frequent histogram",
    ),
    ("coverage", "direction table_name column_name is_mapped:boolean counterparts"),
    ("lineage", "from_table from_column to_table to_column via sensitive:boolean mask"),
];

/// Null if there are none.
fn as_text<T: serde::Serialize>(items: &[T]) -> Option<String> {
    (!items.is_empty()).then(|| json!(items).to_string())
}

fn of_run(run: &RunRecord) -> Value {
    let (subject, rows, error) = (&run.subject, run.rows, run.errors.first().map(Error::summary));
    json!([
        run.id(),
        subject.kind,
        subject.name,
        run.table,
        run.command,
        run.status,
        run.slot,
        run.started_at,
        run.seconds,
        rows.read,
        rows.inserted,
        rows.updated,
        rows.deleted,
        rows.rejected,
        run.version,
        run.score,
        run.warnings.len(),
        error
    ])
}

fn of_checks(run: &RunRecord) -> impl Iterator<Item = Value> {
    run.checks.iter().map(|own| {
        json!([
            run.id(),
            run.table,
            run.started_at,
            own.name,
            own.kind,
            own.outcome,
            own.severity,
            own.failed_rows,
            own.message,
            as_text(&own.sample)
        ])
    })
}

fn profiles(catalog: Catalog, lineage: &Lineage) -> Result<Vec<Value>> {
    let mut rows = Vec::new();
    for home in catalog.lake.all_homes(Zone::Silver)? {
        for mut record in BatchRecord::recent(&home, usize::MAX)? {
            record.hide_private(lineage);
            for (table, own) in
                record.profiles.iter().flat_map(|table| table.columns.iter().map(move |own| (table, own)))
            {
                rows.push(json!([
                    format!("silver.{}", table.table),
                    record.batch,
                    record.slot,
                    record.loaded_at,
                    own.name,
                    own.data_type,
                    table.rows,
                    own.nulls,
                    own.distinct,
                    own.is_exact,
                    own.min,
                    own.max,
                    own.mean,
                    own.min_length,
                    own.max_length,
                    own.mean_length,
                    as_text(&own.frequent),
                    as_text(&own.histogram)
                ]));
            }
        }
    }
    Ok(rows)
}

fn edges(lineage: &Lineage) -> Vec<Value> {
    let row = |edge: &crate::lineage::Edge| {
        let (from, to) = (&edge.from, &edge.to);
        let column = lineage.column(&to.table, &to.column).cloned().unwrap_or_default();
        json!([from.table, from.column, to.table, to.column, edge.via, column.sensitive, column.mask])
    };
    lineage.edges.iter().map(row).collect()
}

pub fn table(catalog: Catalog, name: &str, lineage: &dyn Fn() -> Result<Lineage>) -> Result<RecordBatch> {
    let (name, columns) = TABLES.into_iter().find(|(own, _)| own.eq_ignore_ascii_case(name)).ok_or_else(|| {
        Error::data(format!("there is no table system.{name}")).remedy(names::suggest(name, TABLES.map(|(own, _)| own)))
    })?;
    let runs = || Journal::of(catalog.lake).runs(None, None, usize::MAX);
    let rows: Vec<Value> = match name {
        "runs" => runs()?.iter().rev().map(of_run).collect(),
        "checks" => runs()?.iter().rev().flat_map(of_checks).collect(),
        "profiles" => profiles(catalog, &lineage()?)?,
        "coverage" => Vec::from_iter(lineage()?.coverage(catalog.project).into_iter().map(|own| {
            json!([own.direction, own.place.table, own.place.column, own.is_mapped, own.counterparts.join(", ")])
        })),
        _ => edges(&lineage()?),
    };
    let field = |column: &str| {
        let (name, data_type) = column.split_once(':').unwrap_or((column, "string"));
        Ok(Field::new(name, arrow_type(data_type.parse()?), true))
    };
    let schema = Arc::new(Schema::new(columns.split_whitespace().map(field).collect::<Result<Vec<_>>>()?));
    let decode = || {
        let builder = ReaderBuilder::new(schema.clone()).with_struct_mode(arrow::json::StructMode::ListOnly);
        let mut decoder = builder.with_batch_size(rows.len().max(1)).build_decoder()?;
        decoder.serialize(&rows)?;
        decoder.flush()
    };
    Ok(decode().context(format_args!("make system.{name}"))?.unwrap_or_else(|| RecordBatch::new_empty(schema.clone())))
}
