//! The first rows of a result as text, for a page or a spreadsheet.

use headwater_formats::{spell, type_name};
use headwater_spec::Result;
use serde::Serialize;

use crate::Rows;

const MAX_BYTES: usize = 64 << 20;

#[derive(Debug, Default, Serialize)]
pub struct Grid {
    pub columns: Vec<GridColumn>,
    /// Numbers are text too, since JSON's readers round large ones.
    pub rows: Vec<Vec<Option<String>>>,
    pub has_more: bool,
}

#[derive(Debug, Serialize)]
pub struct GridColumn {
    pub name: String,
    #[serde(rename = "type")]
    pub data_type: String,
    pub is_number: bool,
}

impl Grid {
    /// Up to `most` rows, and up to 64 MiB of them.
    pub fn of(result: Rows, most: usize) -> Result<Self> {
        let column = |field: &arrow::datatypes::FieldRef| GridColumn {
            name: field.name().clone(),
            data_type: type_name(field.data_type()),
            is_number: field.data_type().is_numeric(),
        };
        let (mut grid, mut bytes) =
            (Self { columns: result.schema().fields().iter().map(column).collect(), ..Self::default() }, 0);
        for batch in result {
            let batch = batch?;
            let wanted = batch.slice(0, batch.num_rows().min(most + 1 - grid.rows.len()));
            let texts = wanted.columns().iter().map(|array| spell(array, false)).collect::<Result<Vec<_>>>()?;
            let mut columns = Vec::from_iter(texts.iter().map(IntoIterator::into_iter));
            for _ in 0..wanted.num_rows() {
                let row = Vec::from_iter(columns.iter_mut().map(|column| column.next()?.map(str::to_owned)));
                bytes += row.iter().map(|cell| 4 + cell.as_ref().map_or(0, String::len)).sum::<usize>();
                if grid.rows.len() == most || bytes > MAX_BYTES {
                    return Ok(Self { has_more: true, ..grid });
                }
                grid.rows.push(row);
            }
        }
        Ok(grid)
    }

    /// CSV in which a spreadsheet finds no formula: text that would start one gets an apostrophe before it.
    pub fn to_csv(&self) -> String {
        let quoted = |text: &str| {
            let is_formula = text.starts_with(['\t', '\r']) || text.trim_start().starts_with(['=', '+', '-', '@']);
            format!("\"{}{}\"", if is_formula { "'" } else { "" }, text.replace('"', "\"\""))
        };
        let cell = |(cell, column): (&Option<String>, &GridColumn)| match cell {
            Some(text) if !column.is_number => quoted(text),
            other => other.clone().unwrap_or_default(),
        };
        let header = Vec::from_iter(self.columns.iter().map(|column| quoted(&column.name)));
        let rows = self.rows.iter().map(|row| row.iter().zip(&self.columns).map(cell).collect());
        [header].into_iter().chain(rows).map(|cells| cells.join(",") + "\r\n").collect()
    }
}
