//! Bad rows: finding those that typing did not, and taking them out of a piece.

use arrow::{
    array::{Array, BooleanArray},
    compute::filter,
    util::display::array_value_to_string,
};
use headwater_formats::{Fault, Piece, Unparsed};
use headwater_spec::{Context, Error, Result};

/// A record that was not loaded.
pub struct Rejected {
    pub error: Error,
    /// The value at fault, unless it is private.
    pub value: Option<String>,
    pub record: Record,
}

pub enum Record {
    /// Its own fields as a JSON object, after masking.
    Fields(String),
    /// Its bytes as delivered. They may hold anything, so they are not yet safe to store.
    Unparsed(Vec<u8>),
}

/// Adds a fault for each null in a required field.
pub fn check_required(piece: &mut Piece) {
    for (table, part) in piece.tables.iter().enumerate() {
        for (info, array) in part.columns.iter().filter(|(info, _)| info.field.required) {
            let error = Error::data("a required value is missing")
                .in_column(&info.name)
                .remedy("fill it in, or give nulls a default under `substitutions`");
            let rows = (0..part.rows).filter(|&row| array.as_ref().is_none_or(|array| array.is_null(row)));
            piece.faults.extend(rows.map(|row| Fault { table, row, value: None, error: error.clone() }));
        }
    }
}

/// The piece's bad records in line order, each with its first fault, and their rows in the first table.
pub fn collect(piece: &mut Piece) -> Result<(Vec<Rejected>, Vec<usize>)> {
    let mut faults: Vec<(usize, Fault)> = std::mem::take(&mut piece.faults)
        .into_iter()
        .map(|fault| (piece.root_row(fault.table, fault.row), fault))
        .collect();
    faults.sort_by_key(|(row, _)| *row);
    let (mut rejected, mut rows) = (Vec::new(), Vec::new());
    for faults in faults.chunk_by(|a, b| a.0 == b.0) {
        let (row, first) = &faults[0];
        let mut record = serde_json::Map::new();
        for (info, array) in &piece.tables[0].columns {
            let refused = faults
                .iter()
                .find(|(_, fault)| fault.table == 0 && fault.error.place.column.as_ref() == Some(&info.name));
            let text = match array.as_ref().filter(|array| array.is_valid(*row)) {
                Some(array) => Some(array_value_to_string(array, *row).context("describe a rejected row")?),
                None => refused.and_then(|(_, fault)| fault.value.clone()),
            };
            record.insert(info.name.clone(), text.into());
        }
        let record = Record::Fields(serde_json::Value::from(record).to_string());
        rejected.push(Rejected {
            error: first.error.clone().at_line(piece.lines[*row]),
            value: first.value.clone(),
            record,
        });
        rows.push(*row);
    }
    rejected.extend(piece.unparsed.drain(..).map(|row| Rejected {
        error: row.error,
        value: None,
        record: Record::Unparsed(row.bytes),
    }));
    rejected.sort_by_key(|row| row.error.place.line);
    Ok((rejected, rows))
}

/// Takes rows out of the first table, and their descendants out of the others.
pub fn remove(piece: &mut Piece, rows: &[usize]) -> Result<()> {
    let mut kept = vec![vec![true; piece.tables[0].rows]];
    rows.iter().for_each(|&row| kept[0][row] = false);
    retain(&mut piece.lines, &kept[0]);
    for table in 0..piece.tables.len() {
        let parent = piece.parent_of(table);
        let part = &mut piece.tables[table];
        if let Some(parent) = parent {
            let renumbered: Vec<u32> = kept[parent]
                .iter()
                .scan(0, |next, &keep| Some(std::mem::replace(next, *next + u32::from(keep))))
                .collect();
            kept.push(part.parent_rows.iter().map(|&row| kept[parent][row as usize]).collect());
            part.parent_rows.iter_mut().for_each(|row| *row = renumbered[*row as usize]);
            retain(&mut part.parent_rows, &kept[table]);
            retain(&mut part.indexes, &kept[table]);
        }
        let keep = BooleanArray::from(kept[table].clone());
        part.rows = keep.true_count();
        for array in part.columns.iter_mut().filter_map(|(_, array)| array.as_mut()) {
            *array = filter(array, &keep).context("set bad rows aside")?;
        }
    }
    Ok(())
}

/// Keeps a piece's first `records` records, good or bad, and says how many it has then.
pub fn truncate(piece: &mut Piece, records: usize) -> Result<usize> {
    let unparsed_line = |row: &Unparsed| row.error.place.line.unwrap_or(0);
    let mut lines: Vec<(u64, Option<usize>)> =
        piece.lines.iter().enumerate().map(|(row, line)| (*line, Some(row))).collect();
    lines.extend(piece.unparsed.iter().map(|row| (unparsed_line(row), None)));
    lines.sort_unstable();
    let Some(&(first_dropped, _)) = lines.get(records) else { return Ok(lines.len()) };
    let dropped: Vec<usize> = lines[records..].iter().filter_map(|(_, row)| *row).collect();
    let kept_rows = piece.lines.len() - dropped.len();
    piece.unparsed.retain(|row| unparsed_line(row) < first_dropped);
    piece.faults = std::mem::take(&mut piece.faults)
        .into_iter()
        .filter(|fault| piece.root_row(fault.table, fault.row) < kept_rows)
        .collect();
    remove(piece, &dropped).map(|()| records)
}

fn retain<T>(values: &mut Vec<T>, kept: &[bool]) {
    let mut kept = kept.iter();
    values.retain(|_| kept.next() == Some(&true));
}
