//! `cdc: true`: of a whole read, only what silver's diff found goes on to bronze and the archive.

use arrow::datatypes::FieldRef;
use headwater_lake::{
    Attempt, Zone,
    manifest::CdcMark,
    writer::{Appended, Appender, Diff},
};
use headwater_rows::{
    parallel_map,
    parquet::{Group, GroupEncoder, GroupPlace, RowSet},
    threads,
};
use headwater_spec::Result;

use super::bronze::Provenance;

pub struct Delta<'a> {
    pub attempt: &'a Attempt<'a>,
    pub provenance: Provenance<'a>,
    /// The data columns, and all of bronze's.
    pub data: &'a [FieldRef],
    pub fields: &'a [FieldRef],
}

impl Delta<'_> {
    /// Bronze's files, and the mark of each.
    pub fn write(&self, diff: &Diff, new: &RowSet, old: &RowSet, with_equal: bool) -> Result<(Appended, Vec<CdcMark>)> {
        let mut changed: Vec<u32> =
            diff.updates.iter().map(|(_, row)| *row).chain(diff.inserts.iter().copied()).collect();
        changed.sort_unstable();
        let is_equal = |row: &u32| !diff.skipped[*row as usize] && changed.binary_search(row).is_err();
        let equal: Vec<u32> = (0..if with_equal { new.rows() as u32 } else { 0 }).filter(is_equal).collect();

        let mut bronze = Appender::new(self.attempt, Zone::Bronze, &self.attempt.home.entity);
        let mut marks = Vec::new();
        for (mark, set, rows) in
            [(CdcMark::Change, new, &changed), (CdcMark::Delete, old, &diff.deletes), (CdcMark::Equal, new, &equal)]
        {
            let groups: Vec<&GroupPlace> = set.groups.iter().filter(|group| !group.within(rows).is_empty()).collect();
            for some in groups.chunks(4 * threads()) {
                parallel_map(some, |group| self.marked(set, group, rows, mark))?
                    .into_iter()
                    .flatten()
                    .try_for_each(|group| bronze.append(group))?;
            }
            bronze.end_file()?;
            marks.resize(bronze.files(), mark);
        }
        Ok((bronze.finish()?, marks))
    }

    fn marked(&self, set: &RowSet, place: &GroupPlace, rows: &[u32], mark: CdcMark) -> Result<Option<Group>> {
        let is_stored = mark == CdcMark::Delete;
        let fields: Vec<FieldRef> = if is_stored { self.data } else { self.fields }
            .iter()
            .filter(|field| set.files[place.file].has(field))
            .cloned()
            .collect();
        let mut group = if !is_stored && place.within(rows).len() == place.rows.len() {
            Some(Group { rows: place.rows.len(), chunks: set.chunks(place, &fields)? })
        } else {
            let (rows, mut encoder) = (set.read_group(place, &fields, Some(rows))?, GroupEncoder::default());
            encoder.write(&if is_stored { self.provenance.with_checksums(rows, &[])? } else { rows })?;
            encoder.finish()?
        };
        group
            .iter_mut()
            .try_for_each(|group| Provenance { cdc: Some(mark), ..self.provenance }.add_constants(group))?;
        Ok(group)
    }
}
