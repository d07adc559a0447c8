//! A table in the making: a lazy plan, the names of its columns, and the order of its rows.
//!
//! Every column of a plan has an id of its own, which users do not see. Renaming and selecting only change which
//! ids have names, and the columns that give the order stay in the plan for as long as they are needed.

mod expression;
mod planner;
mod types;

use arrow::datatypes::DataType;
use datafusion::{
    common::{Column, ExprSchema},
    error::DataFusionError,
    logical_expr::{Expr, LogicalPlan, LogicalPlanBuilder, SortExpr, cast},
};
use headwater_formats::type_name;
use headwater_spec::{Error, Result, names, pipeline::transform::SortKey};

pub(crate) use self::{
    expression::{parse_alone, subject},
    types::constant,
};
pub use self::{
    planner::{Opened, Planner},
    types::{common_type, parse_type},
};
use crate::session::failed;

#[derive(Clone)]
pub struct Frame {
    pub(crate) plan: LogicalPlan,
    pub(crate) columns: Vec<Named>,
    /// What first and last mean, and how ties are broken. It is empty for a table that has no order.
    pub(crate) order: Vec<SortExpr>,
    pub(crate) promise: Promise,
}

#[derive(Clone, Debug)]
pub(crate) struct Named {
    pub name: String,
    pub id: String,
}

/// Whether the result is to come out in the frame's order.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Promise {
    /// The user sorted it.
    Sorted,
    /// Its rows still stream as their sources have them, so it costs nothing.
    AsRead,
    None,
}

pub(crate) fn by_id(id: &str) -> Expr {
    Expr::Column(Column::new_unqualified(id))
}

impl Named {
    pub fn value(&self) -> Expr {
        by_id(&self.id)
    }
}

impl Frame {
    /// The column with this name, or else the only one whose name differs just in letter case or punctuation.
    pub(crate) fn find(&self, name: &str) -> Option<&Named> {
        let wanted = names::reference(name);
        let mut alike = self.columns.iter().filter(|column| names::reference(&column.name) == wanted);
        self.columns
            .iter()
            .find(|column| column.name == name)
            .or_else(|| alike.next().filter(|_| alike.next().is_none()))
    }

    pub(crate) fn column(&self, name: &str) -> Result<&Named> {
        self.find(name).ok_or_else(|| {
            Error::definition(format!("there is no column `{name}`")).remedy(names::suggest(name, self.names()))
        })
    }

    pub(crate) fn all(&self, names: &[String]) -> Result<Vec<Named>> {
        names.iter().map(|name| self.column(name).cloned()).collect()
    }

    pub(crate) fn values(&self, names: &[String]) -> Result<Vec<Expr>> {
        Ok(self.all(names)?.iter().map(Named::value).collect())
    }

    pub fn names(&self) -> impl Iterator<Item = &str> {
        self.columns.iter().map(|column| column.name.as_str())
    }

    pub(crate) fn type_of(&self, column: &Named) -> DataType {
        self.plan.schema().data_type(&Column::new_unqualified(&column.id)).cloned().unwrap_or(DataType::Null)
    }

    /// The type that the values of all these columns fit.
    pub(crate) fn shared_type(&self, columns: &[Named]) -> Result<DataType> {
        columns.iter().try_fold(DataType::Null, |shared, column| {
            let own = self.type_of(column);
            common_type(&shared, &own).ok_or_else(|| {
                let (name, own, shared) = (&column.name, type_name(&own), type_name(&shared));
                Error::definition(format!("`{name}` is {own}, but the columns before it are {shared}"))
                    .remedy("cast them to one type first")
            })
        })
    }

    pub(crate) fn value_as(&self, column: &Named, data_type: &DataType) -> Expr {
        if self.type_of(column) == *data_type { column.value() } else { cast(column.value(), data_type.clone()) }
    }

    /// Nulls come last in either direction.
    pub(crate) fn sort_key(&self, key: &SortKey, descending: bool) -> Result<SortExpr> {
        let (name, descending) = match key {
            SortKey::Directed { column, descending: own } => (column.as_str(), *own || descending),
            SortKey::Name(name) => match name.rsplit_once(' ').filter(|_| self.find(name).is_none()) {
                Some((name, direction)) if direction.eq_ignore_ascii_case("desc") => (name, true),
                Some((name, direction)) if direction.eq_ignore_ascii_case("asc") => (name, false),
                _ => (name.as_str(), descending),
            },
        };
        Ok(self.column(name)?.value().sort(!descending, false))
    }

    /// `keys`, and then the frame's own order for rows that tie.
    pub(crate) fn order_after(&self, mut keys: Vec<SortExpr>) -> Vec<SortExpr> {
        let ties: Vec<SortExpr> =
            self.order.iter().filter(|tie| keys.iter().all(|key| key.expr != tie.expr)).cloned().collect();
        keys.extend(ties);
        keys
    }

    /// The ids that are still of use: those with a name, and those of the order.
    pub(crate) fn live_ids(&self) -> Vec<String> {
        let order = self.order.iter().filter_map(|key| Some(&key.expr.try_as_col()?.name));
        let mut seen = std::collections::HashSet::new();
        self.columns.iter().map(|column| &column.id).chain(order).filter(|id| seen.insert(*id)).cloned().collect()
    }

    pub(crate) fn build(
        self,
        step: impl FnOnce(LogicalPlanBuilder) -> Result<LogicalPlanBuilder, DataFusionError>,
    ) -> Result<Self> {
        let plan = step(LogicalPlanBuilder::from(self.plan)).and_then(LogicalPlanBuilder::build).map_err(failed)?;
        Ok(Self { plan, ..self })
    }

    /// After a step that moves rows about.
    pub(crate) fn shuffled(self) -> Self {
        Self { promise: if self.promise == Promise::Sorted { Promise::Sorted } else { Promise::None }, ..self }
    }

    /// Fails if two columns have one name.
    pub(crate) fn with_names(self, columns: Vec<Named>) -> Result<Self> {
        let mut seen = std::collections::HashSet::new();
        match columns.iter().find(|column| !seen.insert(&column.name)) {
            Some(twice) => Err(Error::definition(format!("two columns would be named `{}`", twice.name))
                .remedy("rename or drop one of them first")),
            None => Ok(Self { columns, ..self }),
        }
    }
}
