//! Steps that change columns and leave the rows as they are.

use datafusion::{
    functions::expr_fn::coalesce,
    logical_expr::{Expr, cast, lit},
};
use headwater_spec::{
    Error, Result,
    names::{self, is_within},
    pipeline::transform::{Cast, Coalesce, DeriveColumn, FillNull, HashKey, Rename, Select},
};

use super::Step;
use crate::{
    Frame, Planner,
    dialect::{kernels::HASH_KEY, macros},
    frame::{Named, constant},
    parse_type,
};

impl Step for Select {
    fn apply(&self, frame: Frame, _: &mut Planner) -> Result<Frame> {
        let mut columns = Vec::new();
        for name in &self.columns {
            // An object of a nested file stands for the columns that it was flattened to.
            let is_inside = |column: &&Named| is_within(&names::reference(&column.name), &names::reference(name));
            match frame.column(name) {
                Ok(column) => columns.push(column.clone()),
                Err(error) if !frame.columns.iter().any(|column| is_inside(&column)) => return Err(error),
                Err(_) => columns.extend(frame.columns.iter().filter(is_inside).cloned()),
            }
        }
        frame.with_names(columns)
    }
}

impl Step for Rename {
    fn apply(&self, frame: Frame, _: &mut Planner) -> Result<Frame> {
        let mut columns = frame.columns.clone();
        for (old, new) in &self.mapping {
            let id = &frame.column(old)?.id;
            columns.iter_mut().filter(|column| column.id == *id).for_each(|column| column.name = new.clone());
        }
        frame.with_names(columns)
    }
}

impl Step for DeriveColumn {
    fn apply(&self, frame: Frame, planner: &mut Planner) -> Result<Frame> {
        let value = planner.row_expression(&frame, &self.expr)?;
        planner.with_columns(frame, vec![(self.name.clone(), value)])
    }
}

impl Step for Cast {
    fn apply(&self, frame: Frame, planner: &mut Planner) -> Result<Frame> {
        let converted = |(name, target): (&String, &String)| {
            let column = frame.column(name)?;
            Ok((column.name.clone(), macros::convert(column.value(), parse_type(target)?)))
        };
        let values = self.columns.iter().map(converted).collect::<Result<_>>()?;
        planner.with_columns(frame, values)
    }
}

/// The first of `columns` that is not null, or else `default`.
fn first_present(frame: &Frame, columns: &[Named], default: Option<&String>) -> Result<Expr> {
    let shared = frame.shared_type(columns)?;
    let default = default.map(|text| constant(text, &columns[0].name, &shared)).transpose()?;
    let typed = columns.iter().filter(|column| !frame.type_of(column).is_null());
    let values: Vec<Expr> = typed.map(|column| cast(column.value(), shared.clone())).chain(default).collect();
    Ok(if values.is_empty() { columns[0].value() } else { coalesce(values) })
}

impl Step for FillNull {
    fn apply(&self, frame: Frame, planner: &mut Planner) -> Result<Frame> {
        let filled = |(name, value): (&String, &String)| {
            let column = frame.column(name)?;
            Ok((column.name.clone(), first_present(&frame, std::slice::from_ref(column), Some(value))?))
        };
        let values = self.columns.iter().map(filled).collect::<Result<_>>()?;
        planner.with_columns(frame, values)
    }
}

impl Step for Coalesce {
    fn apply(&self, frame: Frame, planner: &mut Planner) -> Result<Frame> {
        let value = first_present(&frame, &frame.all(&self.columns)?, self.default.as_ref())?;
        planner.with_columns(frame, vec![(self.name.clone(), value)])
    }
}

impl Step for HashKey {
    fn apply(&self, frame: Frame, planner: &mut Planner) -> Result<Frame> {
        let separator = self.separator.as_deref().unwrap_or("|");
        if separator.is_empty() && self.columns.len() > 1 {
            let warning = Error::definition("with an empty `separator`, (ab, c) and (a, bc) get the same hash");
            planner.warn(warning.remedy("remove it, unless the values have fixed lengths"));
        }
        let settings = [lit(format!("{:?}", self.algorithm).to_lowercase()), lit(separator)];
        let parts = frame.values(&self.columns)?.into_iter().map(macros::as_text);
        planner
            .with_columns(frame, vec![(self.name.clone(), HASH_KEY.call(settings.into_iter().chain(parts).collect()))])
    }
}
