//! The fingerprints of a whole batch. Past a size, they wait in the temporary folder.

use std::{borrow::Cow, fs::File, io::Write, ops::Range, os::unix::fs::FileExt};

use bytemuck::{Pod, cast_slice, cast_slice_mut};
use headwater_spec::{Context, Result};

use crate::preprocess::Fingerprints;

const SPILL: &str = "keep hashes in the temporary folder";
const BLOCK_ROWS: usize = 256 << 10;
pub const PRINT_BYTES: usize = size_of::<u128>() + size_of::<u64>();

pub struct Prints {
    /// Its keys and hashes are those that follow the spilled ones.
    held: Fingerprints,
    spilled: Option<[File; 2]>,
    spilled_rows: usize,
    memory_rows: usize,
}

/// Key hashes, and their rows' hashes.
pub type PrintSlice<'a> = (Cow<'a, [u128]>, Cow<'a, [u64]>);

impl Default for Prints {
    fn default() -> Self {
        Self::within(usize::MAX)
    }
}

fn part<'a, T: Pod>(
    held: &'a [T],
    file: Option<&File>,
    spilled_rows: usize,
    rows: &Range<usize>,
) -> Result<Cow<'a, [T]>> {
    let rest = &held[rows.start.saturating_sub(spilled_rows)..rows.end.saturating_sub(spilled_rows)];
    let Some(file) = file.filter(|_| rows.start < spilled_rows) else { return Ok(rest.into()) };
    let mut values = vec![T::zeroed(); rows.len() - rest.len()];
    file.read_exact_at(cast_slice_mut(&mut values), (rows.start * size_of::<T>()) as u64).context(SPILL)?;
    values.extend(rest);
    Ok(values.into())
}

impl Prints {
    pub fn within(memory_bytes: usize) -> Self {
        Self { held: Fingerprints::default(), spilled: None, spilled_rows: 0, memory_rows: memory_bytes / PRINT_BYTES }
    }

    /// Spares growing step by step to about this many rows.
    pub fn expect(&mut self, rows: usize) {
        if rows > self.memory_rows * 5 / 4 {
            self.memory_rows = self.memory_rows.min(BLOCK_ROWS);
        }
        let rows = rows.min(self.memory_rows + BLOCK_ROWS);
        self.held.keys.try_reserve(rows).and(self.held.hashes.try_reserve(rows)).ok();
    }

    /// Adds rows whose parents start at `first_parent`.
    pub fn extend(&mut self, more: &Fingerprints, first_parent: usize) -> Result<()> {
        self.held.extend(more, first_parent);
        if self.held.keys.len() <= self.memory_rows {
            return Ok(());
        }
        let files = match &mut self.spilled {
            Some(files) => files,
            none => none.insert([tempfile::tempfile().context(SPILL)?, tempfile::tempfile().context(SPILL)?]),
        };
        let (keys, hashes) = (std::mem::take(&mut self.held.keys), std::mem::take(&mut self.held.hashes));
        files[0].write_all(cast_slice(&keys)).and_then(|()| files[1].write_all(cast_slice(&hashes))).context(SPILL)?;
        (self.spilled_rows, self.memory_rows) = (self.spilled_rows + keys.len(), self.memory_rows.min(BLOCK_ROWS / 4));
        Ok(())
    }

    pub fn rows(&self) -> usize {
        self.spilled_rows + self.held.keys.len()
    }

    pub fn is_spilled(&self) -> bool {
        self.spilled.is_some()
    }

    pub fn identities(&self) -> &[u64] {
        &self.held.identities
    }

    pub fn parent_rows(&self) -> &[u32] {
        &self.held.parent_rows
    }

    pub fn read(&self, rows: Range<usize>) -> Result<PrintSlice<'_>> {
        let file = |which: usize| self.spilled.as_ref().map(|files| &files[which]);
        Ok((
            part(&self.held.keys, file(0), self.spilled_rows, &rows)?,
            part(&self.held.hashes, file(1), self.spilled_rows, &rows)?,
        ))
    }

    /// All rows, in runs that are small enough to read.
    pub fn blocks(&self) -> Vec<Range<usize>> {
        (0..self.rows()).step_by(BLOCK_ROWS).map(|start| start..self.rows().min(start + BLOCK_ROWS)).collect()
    }

    /// Calls `visit` with the number and the key of each row.
    pub fn each_key(&self, mut visit: impl FnMut(usize, u128)) -> Result<()> {
        for block in self.blocks() {
            block.clone().zip(&*self.read(block)?.0).for_each(|(row, key)| visit(row, *key));
        }
        Ok(())
    }
}
