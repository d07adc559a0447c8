//! Joins small files. It happens within a batch's own commit, as files that change no data.

use headwater_rows::parquet::RowSet;
use headwater_spec::Result;

use super::{Target, edit::Edit};
use crate::{Table, manifest::TableChange};

const SMALL_BYTES: u64 = 2 << 20;
/// Copying a file this small costs about as much as opening it.
const TINY_BYTES: u64 = 64 << 10;
const USUAL_FILES: usize = 12;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Compaction {
    Off,
    /// With a change, once there are many small files.
    Usual,
    /// The same, whether or not there is a change.
    Alone,
    /// Any two small files.
    Full,
}

impl Target<'_> {
    /// Joins small files and changes nothing else. Unless it `is_full`, it waits until there are many.
    pub fn compact(mut self, is_full: bool) -> Result<Option<(Table, TableChange)>> {
        self.compaction = if is_full { Compaction::Full } else { Compaction::Alone };
        self.write(&Edit::default(), &RowSet::default(), None)
    }

    /// The positions of those that are to be joined. If there are any, the files are opened.
    pub(super) fn files_to_merge(&mut self, has_changes: bool) -> Result<Vec<usize>> {
        if self.compaction == Compaction::Off || (self.compaction == Compaction::Usual && !has_changes) {
            return Ok(Vec::new());
        }
        let sizes = self.table.files()?.into_iter().map(|(_, bytes)| bytes);
        let mut small: Vec<(u64, usize)> = sizes.zip(0..).filter(|(bytes, _)| *bytes < SMALL_BYTES).collect();
        small.sort_unstable();
        // A file is joined only with about as much again, so that a row is copied a few times in all.
        let is_full = self.compaction == Compaction::Full;
        let mut total = 0;
        let fits = |(bytes, _): &(u64, usize)| {
            total += bytes;
            is_full || *bytes <= TINY_BYTES || 2 * bytes <= total
        };
        small.truncate(
            small.iter().map(fits).collect::<Vec<_>>().iter().rposition(|fits| *fits).map_or(0, |last| last + 1),
        );
        if small.len() < if is_full { 2 } else { USUAL_FILES } {
            return Ok(Vec::new());
        }
        if self.files.is_empty() {
            self.open_files()?;
        }
        Ok(small.into_iter().map(|(_, file)| file).collect())
    }
}
