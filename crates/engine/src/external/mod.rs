//! Runs a plan on another engine, which gets it as SQL over Parquet files and writes its result as more of them.
//!
//! Only what is known to mean the same there is rendered. Anything else is refused before a row is read.

mod aggregate;
mod dialect;
mod expression;
mod functions;
mod plan;

use std::{
    path::{Path, PathBuf},
    sync::{
        Arc,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
};

use arrow::datatypes::{DataType, Field, FieldRef, Schema};
use datafusion::{
    datasource::source_as_provider,
    logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, SortExpr, lit},
};
use headwater_rows::{Encoding, RowWriter, convert::arrange, parquet::DataFile};
use headwater_spec::{Context, Error, ErrorKind, Result};
use headwater_store::{self as store, NewFile};

pub use self::dialect::Dialect;
use self::plan::{Leaf, Renderer};
use crate::{Planner, Rows, rows::plain, session::failed};

/// An engine, as far as it differs from the others.
pub trait Transport: Send + Sync {
    fn dialect(&self) -> Dialect;

    /// A folder of this run's own, which both sides can write.
    fn folder(&self) -> &Path;

    /// Whether it can read a file where it lies.
    fn reaches(&self, file: &Path) -> bool;

    /// Makes files a view. Each column is a quoted name and a type, and is null in a file that lacks it.
    fn create_view(&self, name: &str, files: &[PathBuf], columns: &[(String, String)]) -> Result<()>;

    /// Writes a query's rows to a new folder, as Parquet files whose names sort in its order.
    fn write(&self, sql: &str, folder: &Path) -> Result<()>;
}

fn fresh_name(prefix: &str) -> String {
    static NEXT: AtomicUsize = AtomicUsize::new(0);
    format!("{prefix}_{}", NEXT.fetch_add(1, Relaxed))
}

impl Planner<'_> {
    /// As [`Rows::run`]. `order` is over the plan's columns.
    pub(crate) fn run_on(
        &self,
        engine: &dyn Transport,
        plan: &LogicalPlan,
        order: &[SortExpr],
        names: &[String],
    ) -> Result<Rows> {
        let plan = self.state.optimize(plan).map_err(failed)?;
        let mut renderer = Renderer::new(engine.dialect());
        let sql = renderer.query(&plan, order, names.len())?;
        renderer.leaves.iter().try_for_each(|leaf| self.provide(engine, leaf))?;
        let folder = engine.folder().join(fresh_name("result"));
        engine.write(&sql, &folder).map_err(|error| match self.is_private && error.kind == ErrorKind::Data {
            true => Error::data(format!("{} failed, with a message that may hold sensitive values", engine.dialect())),
            false => error,
        })?;
        let mut paths = store::list(&folder)?;
        paths.retain(|path| path.extension().is_some_and(|extension| extension == "parquet"));
        // Spark pads the numbers of its parts to five digits only.
        paths.sort_by_key(|path| path.as_os_str().len());
        if paths.is_empty() {
            let error = Error::system(format!("{} has written nothing to {}", engine.dialect(), folder.display()));
            return Err(error.remedy("use a staging folder that both it and Headwater see"));
        }
        let field = |(name, own): (&String, &FieldRef)| Arc::new(Field::new(name, plain(own.data_type()), true));
        let fields = Vec::from_iter(names.iter().zip(plan.schema().fields()).map(field));
        let (files, wanted) =
            (paths.iter().map(|path| DataFile::open(path)).collect::<Result<Vec<_>>>()?, fields.clone());
        let groups =
            files.into_iter().flat_map(|file| (0..file.groups()).map(move |group| file.stream(group, file.fields())));
        let batches = groups.flat_map(|group| -> crate::Batches {
            match group {
                Ok(batches) => Box::new(batches.map(|batch| batch.context("read an engine's result"))),
                Err(error) => Box::new(std::iter::once(Err(error))),
            }
        });
        let typed = batches.map(move |batch| arrange(&batch?, &Vec::from_iter(0..wanted.len()), &wanted));
        Ok(Rows::of(Schema::new(fields).into(), typed))
    }

    /// The files of a scan, with the names that they have for its columns, if the engine can read them by itself.
    fn in_place(&self, engine: &dyn Transport, leaf: &Leaf) -> Option<(Vec<PathBuf>, Vec<String>)> {
        let LogicalPlan::TableScan(scan) = &leaf.plan else { return None };
        let provider = source_as_provider(&scan.source).ok()?;
        let label = self.labels.iter().find(|label| Arc::ptr_eq(&label.provider, &provider))?;
        let all = provider.schema();
        // A row's number is no column of its file.
        let stored = |field: &FieldRef| label.columns.get(all.index_of(field.name()).ok()?).cloned();
        let is_as_stored = |field: &FieldRef| !field.data_type().is_unsigned_integer() && !field.data_type().is_null();
        let (fields, files) = (scan.projected_schema.fields(), label.files.clone()?);
        let is_usable = !files.is_empty()
            && !fields.is_empty()
            && fields.iter().all(is_as_stored)
            && files.iter().all(|file| engine.reaches(file));
        Some((files, fields.iter().map(stored).collect::<Option<_>>()?)).filter(|_| is_usable)
    }

    /// Gives the engine a leaf of the plan. What it cannot read in place is read here, and handed over as Parquet.
    fn provide(&self, engine: &dyn Transport, leaf: &Leaf) -> Result<()> {
        let (files, names) = self.in_place(engine, leaf).map_or_else(|| self.stage(engine.folder(), leaf), Ok)?;
        let columns = names.iter().zip(&leaf.types).map(|(name, kind)| (engine.dialect().name(name), kind.clone()));
        engine.create_view(&leaf.view, &files, &Vec::from_iter(columns))
    }

    fn stage(&self, folder: &Path, leaf: &Leaf) -> Result<(Vec<PathBuf>, Vec<String>)> {
        let values =
            leaf.plan.schema().columns().into_iter().map(Expr::Column).chain([lit(true)]).take(leaf.types.len());
        let plan = LogicalPlanBuilder::from(leaf.plan.clone())
            .project(values)
            .and_then(LogicalPlanBuilder::build)
            .map_err(failed)?;
        let names = Vec::from_iter((0..leaf.types.len()).map(|position| format!("c{position}")));
        let mut rows = Rows::run(&self.state, self.memory, &plan, &names, false)?;
        let common = |field: &FieldRef| {
            let data_type = match field.data_type() {
                DataType::Null => DataType::Utf8,
                whole if whole.is_unsigned_integer() => DataType::Int64,
                moment @ DataType::Timestamp(..) => {
                    headwater_formats::arrow_type(headwater_formats::data_type_of(moment))
                }
                other => other.clone(),
            };
            Arc::new(Field::new(field.name(), data_type, true))
        };
        let (path, fields) =
            (folder.join(format!("{}.parquet", leaf.view)), Vec::from_iter(rows.schema().fields().iter().map(common)));
        let mut writer = RowWriter::new(NewFile::create(&path)?, fields.clone(), Encoding::PARQUET)?;
        rows.try_for_each(|batch| writer.write(arrange(&batch?, &Vec::from_iter(0..fields.len()), &fields)?))?;
        writer.finish(NewFile::close).map(|_| (vec![path], names))
    }
}
