//! Makes frames, and runs them.

use std::{collections::HashMap, path::PathBuf, sync::Arc};

use arrow::datatypes::{FieldRef, Schema};
use datafusion::{
    catalog::TableProvider,
    common::tree_node::{Transformed, TreeNode},
    datasource::{empty::EmptyTable, provider_as_source},
    execution::SessionState,
    logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, UNNAMED_TABLE, expr::Alias},
};
use headwater_lake::Table;
use headwater_spec::{
    Error, Result,
    pipeline::{Input, Pipeline},
};

use super::{Frame, Named, Promise, by_id};
use crate::{
    Catalog, Memory, Origins, Readable, Rows, catalog,
    lineage::{self, Label},
    scan::Numbered,
    session::{failed, session},
};

/// The result of fewer input rows than this always comes in order, since sorting it costs next to nothing.
const FEW_ROWS: usize = 100_000;

/// Operators hold batches that nobody counts, so a batch must be a small part of the memory.
const BATCHES_IN_POOL: usize = 128;

/// An input, ready to be planned.
#[derive(Clone)]
pub enum Opened {
    Stream(Arc<dyn Readable>),
    /// By its SQL name.
    Lake(String),
    Delta(PathBuf),
}

pub struct Planner<'a> {
    pub(crate) state: SessionState,
    pub(crate) memory: Memory,
    pub(crate) catalog: Option<Catalog<'a>>,
    /// The inputs of the pipeline, with their names.
    inputs: Vec<(&'a str, &'a Input, Opened)>,
    /// How often each name has been made an id.
    ids: HashMap<String, usize>,
    scans: usize,
    input_rows: usize,
    /// The size of a row with the columns of every input.
    row_bytes: usize,
    /// An input has sensitive columns, so messages show no values.
    pub(crate) is_private: bool,
    pub(crate) labels: Vec<Label>,
    /// That of the pipeline.
    name: &'a str,
    pub warnings: Vec<Error>,
    /// What runs its frames, if not the built-in engine.
    pub engine: Option<&'a dyn crate::Transport>,
}

impl<'a> Planner<'a> {
    pub fn new(catalog: Option<Catalog<'a>>, memory: Memory) -> Result<Self> {
        let (inputs, ids, warnings) = Default::default();
        Ok(Self {
            state: session(memory)?,
            memory,
            catalog,
            inputs,
            ids,
            scans: 0,
            input_rows: 0,
            row_bytes: 0,
            is_private: false,
            labels: Vec::new(),
            name: "",
            warnings,
            engine: None,
        })
    }

    /// The pipeline's main input. `opened` are its [inputs](Pipeline::inputs), in order.
    pub fn start(&mut self, pipeline: &'a Pipeline, opened: Vec<Opened>) -> Result<Frame> {
        self.inputs =
            pipeline.inputs().into_iter().zip(opened).map(|((name, input), opened)| (name, input, opened)).collect();
        self.name = &pipeline.name;
        self.input(|_, _| true)
    }

    pub(crate) fn input_names(&self) -> Vec<&'a str> {
        self.inputs.iter().map(|(name, ..)| *name).filter(|name| !name.is_empty()).collect()
    }

    /// A scan of its own of the first input that `is_wanted`.
    pub(crate) fn input(&mut self, is_wanted: impl Fn(&str, &Input) -> bool) -> Result<Frame> {
        let found = self.inputs.iter().find(|(name, input, _)| is_wanted(name, input));
        let (name, input, opened) = found.ok_or_else(|| Error::definition("the pipeline has no such source"))?.clone();
        let mut table = format!("source.{}/{}", self.name, if name.is_empty() { input.kind() } else { name });
        let (frame, files) = match opened {
            Opened::Stream(source) => (self.stream(source.clone())?, source.parquet_files()),
            Opened::Delta(folder) => {
                catalog::delta_provider(Table::open(folder)?).and_then(|(own, files)| Ok((self.table(own)?, files)))?
            }
            Opened::Lake(name) => {
                let catalog = self.catalog.ok_or_else(catalog::no_project)?;
                let (zone, name) = catalog.split(&name)?;
                let name = catalog.find(zone, name)?;
                table = format!("{}.{name}", zone.name());
                let (provider, files) = catalog.provider(zone, &name, catalog::View::Latest)?;
                (self.table(provider)?, files)
            }
        };
        if let Some(label) = self.labels.last_mut() {
            (label.table, label.columns, label.files) = (table, frame.names().map(str::to_owned).collect(), files);
        }
        Ok(frame)
    }

    /// What each of a frame's columns is made from.
    pub fn origins(&self, frame: &Frame) -> Vec<(String, Origins)> {
        let (all, schema) = (lineage::origins(&frame.plan, &self.labels), frame.plan.schema());
        let of = |column: &Named| all.get(schema.index_of_column_by_name(None, &column.id)?).cloned();
        frame.columns.iter().map(|column| (column.name.clone(), of(column).unwrap_or_default())).collect()
    }

    /// An id that no other column has, and that messages can show in place of the name.
    pub(crate) fn id(&mut self, name: &str) -> String {
        let name = name.replace('#', "##");
        match *self.ids.entry(name.clone()).and_modify(|count| *count += 1).or_insert(1) {
            1 => name,
            count => format!("{name}#{count}"),
        }
    }

    pub(crate) fn named(&mut self, name: &str) -> Named {
        Named { name: name.to_owned(), id: self.id(name) }
    }

    pub(crate) fn warn(&mut self, warning: Error) {
        self.warnings.push(warning);
    }

    fn scan(&mut self, provider: Arc<dyn TableProvider>) -> Result<LogicalPlan> {
        self.scans += 1;
        self.labels.push(Label { provider: provider.clone(), table: String::new(), columns: Vec::new(), files: None });
        let scan = LogicalPlanBuilder::scan(UNNAMED_TABLE, provider_as_source(provider), None);
        scan.and_then(LogicalPlanBuilder::build).map_err(failed)
    }

    pub(crate) fn stream(&mut self, source: Arc<dyn Readable>) -> Result<Frame> {
        let fields = source.fields();
        let columns: Vec<Named> = fields.iter().map(|field| self.named(field.name())).collect();
        let row = self.id("row number");
        let ids: Vec<String> = columns.iter().map(|column| column.id.clone()).chain([row.clone()]).collect();
        self.input_rows = self.input_rows.saturating_add(source.size().rows);
        self.row_bytes += source.size().row_bytes;
        let plan = self.scan(Arc::new(Numbered::new(source, fields, &ids, self.scans)))?;
        Ok(Frame { plan, columns, order: vec![by_id(&row).sort(true, false)], promise: Promise::AsRead })
    }

    pub(crate) fn table(&mut self, provider: Arc<dyn TableProvider>) -> Result<Frame> {
        let schema = provider.schema();
        let rows = provider.statistics().and_then(|statistics| statistics.num_rows.get_value().copied());
        self.input_rows = self.input_rows.saturating_add(rows.unwrap_or(FEW_ROWS));
        self.is_private |= schema.fields().iter().any(|field| catalog::is_sensitive(field));
        let plan = self.scan(provider)?;
        self.adopt(plan, &schema.fields().iter().map(|field| field.name().clone()).collect::<Vec<_>>())
    }

    /// A frame of no rows, whose ids are in the order of `fields`.
    pub(crate) fn empty(&mut self, fields: &[FieldRef]) -> Result<Frame> {
        self.table(Arc::new(EmptyTable::new(Arc::new(Schema::new(fields.to_vec())))))
    }

    /// A frame with no order, of any plan whose columns are to have `names`.
    pub(crate) fn adopt(&mut self, plan: LogicalPlan, names: &[String]) -> Result<Frame> {
        let columns: Vec<Named> = names.iter().map(|name| self.named(name)).collect();
        let values = plan.schema().columns().into_iter().zip(&columns);
        let values: Vec<Expr> = values.map(|(column, named)| Expr::Column(column).alias(&named.id)).collect();
        Frame { plan, columns, order: Vec::new(), promise: Promise::None }.build(|plan| plan.project(values))
    }

    /// Replaces the parts of `values` that `is_part` accepts by new columns, and gives the parts under those ids.
    pub(crate) fn extract(&mut self, values: &mut [(String, Expr)], is_part: fn(&Expr) -> bool) -> Result<Vec<Expr>> {
        let mut parts: Vec<Alias> = Vec::new();
        for (name, value) in values {
            let replaced = std::mem::take(value).transform_down(|part| {
                if !is_part(&part) {
                    return Ok(Transformed::no(part));
                }
                let position = parts.iter().position(|known| *known.expr == part).unwrap_or(parts.len());
                if position == parts.len() {
                    parts.push(Alias::new(part, None::<&str>, self.id(&format!("part of {name}"))));
                }
                Ok(Transformed::yes(by_id(&parts[position].name)))
            });
            *value = replaced.map_err(failed)?.data;
        }
        Ok(parts.into_iter().map(Expr::Alias).collect())
    }

    /// Computes columns, which the frame does not yet have names for.
    pub(crate) fn compute(&mut self, mut frame: Frame, mut values: Vec<(String, Expr)>) -> Result<(Frame, Vec<Named>)> {
        for window in self.extract(&mut values, |part| matches!(part, Expr::WindowFunction(_)))? {
            frame = frame.build(|plan| plan.window([window]))?.shuffled();
        }
        let columns: Vec<Named> = values.iter().map(|(name, _)| self.named(name)).collect();
        let kept: Vec<Expr> = frame.live_ids().iter().map(|id| by_id(id)).collect();
        let computed = values.into_iter().zip(&columns).map(|((_, value), column)| value.alias(&column.id));
        Ok((frame.build(|plan| plan.project(kept.into_iter().chain(computed)))?, columns))
    }

    /// Adds columns, or replaces those of the same name in place. None sees another.
    pub(crate) fn with_columns(&mut self, frame: Frame, values: Vec<(String, Expr)>) -> Result<Frame> {
        let (frame, computed) = self.compute(frame, values)?;
        let (mut columns, known) = (frame.columns.clone(), frame.columns.len());
        for column in computed {
            match columns[..known].iter().position(|old| old.name == column.name) {
                Some(position) => columns[position] = column,
                None => columns.push(column),
            }
        }
        frame.with_names(columns)
    }

    pub fn run(&self, mut frame: Frame) -> Result<Rows> {
        // Another engine would have to sort its rows to give them as they were read.
        let is_free = frame.promise == Promise::None || (frame.promise == Promise::AsRead && self.engine.is_some());
        if is_free && self.input_rows >= FEW_ROWS {
            frame.order.clear();
        }
        let names: Vec<String> = frame.names().map(str::to_owned).collect();
        let (order, is_numbered) = (frame.order.clone(), frame.promise == Promise::AsRead && frame.order.len() == 1);
        let values: Vec<Expr> = frame.live_ids().iter().map(|id| by_id(id)).collect();
        frame = frame.build(|plan| plan.project(values))?;
        if let Some(engine) = self.engine {
            return self.run_on(engine, &frame.plan, &order, &names);
        }
        if !order.is_empty() {
            frame = frame.build(|plan| plan.sort(order))?;
        }
        let mut state = self.state.clone();
        let batch_rows = (self.memory.pool_bytes() / BATCHES_IN_POOL / self.row_bytes.max(1)).clamp(16, 8192);
        *state.config_mut() = state.config().clone().with_batch_size(batch_rows);
        Rows::run(&state, self.memory, &frame.plan, &names, is_numbered)
    }
}
