//! Writes the data, feed and index files for an [`Edit`], decoding and encoding as little as it can.

use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::{ArrayRef, BooleanArray, RecordBatch, StringArray, UInt32Array},
    compute::{filter_record_batch, interleave, take_record_batch},
    datatypes::{DataType, Field, FieldRef},
};
use deltalake_core::kernel::{Action, AddCDCFile};
use headwater_rows::{
    batch, columns, parallel_map,
    parquet::{Chunk, Group, GroupPlace, RowSet},
    threads,
};
use headwater_spec::{Context, Result};

use super::{
    Delivery, Target,
    edit::{Change, Edit, Feed},
    history::VALID_TO,
    index::{self, FileIndex, Stored},
    output::{Output, add_action, remove_action},
};
use crate::{CHANGE_TYPE, Table, manifest::TableChange};

const EDIT: &str = "change rows";
const FEED_FOLDER: &str = "_change_data";
/// Smaller row groups are joined with their neighbours rather than copied.
const SMALL_GROUP_ROWS: usize = 4096;
const SMALL_GROUP_BYTES: u64 = 1 << 20;
const FILE_BYTES: std::ops::RangeInclusive<u64> = 4 << 20..=64 << 20;

/// A row group to take rows from.
#[derive(Clone, Copy)]
enum Job<'a> {
    Old(&'a GroupPlace),
    New(&'a GroupPlace),
}

impl Target<'_> {
    pub(super) fn write(
        mut self,
        edit: &Edit,
        new: &RowSet,
        delivery: Option<&Delivery>,
    ) -> Result<Option<(Table, TableChange)>> {
        let has_changes = !(edit.added.is_empty() && edit.old_feed.rows.is_empty() && self.change.actions.is_empty());
        let merged = self.files_to_merge(has_changes)?;
        let old = &self.rows;
        let is_touched = |file: usize| {
            let has_changes = old.groups_of(file).iter().any(|group| !group.within(&edit.old_feed.rows).is_empty());
            edit.replaces_all
                || has_changes
                || merged.contains(&file)
                || self.fields.iter().any(|field| old.files[file].differs_in(field))
        };
        let touched: Vec<usize> = (0..old.files.len()).filter(|&file| is_touched(file)).collect();
        // A column that has never held a value stays out of the files, so that it can still take any type.
        let is_extra =
            |field: &Field| edit.extra.as_ref().is_some_and(|extra| extra.column_by_name(field.name()).is_some());
        let has_values =
            |field: &&FieldRef| is_extra(field) || old.files.iter().chain(&new.files).any(|file| file.has(field));
        let fields: Vec<FieldRef> = self.fields.iter().filter(has_values).cloned().collect();
        let fields = if fields.is_empty() { self.fields.clone() } else { fields };

        let old_jobs =
            touched.iter().flat_map(|&file| old.groups_of(file)).map(|group| (Job::Old(group), weight(group)));
        let new_jobs = new.groups.iter().filter(|group| !group.within(&edit.added).is_empty());
        // Decoding costs about the same however few rows are kept.
        let new_jobs = new_jobs.map(|group| {
            (
                Job::New(group),
                (weight(group) * group.within(&edit.added).len() as u64 / group.rows.len() as u64)
                    .max(weight(group) / 8),
            )
        });
        let mut runs: Vec<_> = divide(old_jobs.chain(new_jobs).collect())
            .into_iter()
            .map(|jobs| (self.attempt.next_name(), jobs))
            .collect();
        // Old rows keep the processor busy and new ones the disk, so their runs take turns.
        let old_runs = runs.partition_point(|(_, jobs)| matches!(jobs[0], Job::Old(_)));
        (0..old_runs.min(runs.len() - old_runs)).for_each(|turn| runs[2 * turn..=old_runs + turn].rotate_right(1));

        // Readers take a commit's feed from its change files if it has any, and else from the files that it adds.
        let has_feed = !edit.old_feed.rows.is_empty();
        let actions = parallel_map(&runs, |(name, jobs)| {
            let mut run = Run::new(&self, edit, new, delivery, &fields, name, jobs.len() > 1);
            for job in jobs {
                match job {
                    Job::Old(group) => run.old_group(group)?,
                    Job::New(group) => run.new_group(group)?,
                }
            }
            run.finish(has_feed || matches!(jobs[0], Job::New(_)))
        })?;
        let removals = touched.iter().map(|&file| remove_action(&self.files[file], has_feed));
        let actions: Vec<Action> = removals.chain(actions.into_iter().flatten()).collect();
        self.change.actions.extend(actions);
        Ok((!self.change.actions.is_empty()).then_some((self.table, self.change)))
    }
}

/// A file's index is read whole, so narrow rows count for more than their bytes.
fn weight(group: &GroupPlace) -> u64 {
    group.bytes.max(group.rows.len() as u64 * 32)
}

/// Cuts jobs, each with its size, into runs that make one file each and keep all threads busy.
fn divide(jobs: Vec<(Job, u64)>) -> Vec<Vec<Job>> {
    let total: u64 = jobs.iter().map(|(_, bytes)| bytes).sum();
    let target = (total / (3 * threads() as u64)).clamp(*FILE_BYTES.start(), *FILE_BYTES.end());
    let mut runs: Vec<Vec<Job>> = Vec::new();
    let mut filled = 0;
    for (job, bytes) in jobs {
        // Without change files, a file must hold only new rows or only old ones.
        let continues =
            |run: &&mut Vec<Job>| filled < target && std::mem::discriminant(&run[0]) == std::mem::discriminant(&job);
        match runs.last_mut().filter(continues) {
            Some(run) => run.push(job),
            None => {
                runs.push(vec![job]);
                filled = 0;
            }
        }
        filled += bytes;
    }
    runs
}

/// Writes one data file, with its index and its part of the feed.
struct Run<'a> {
    target: &'a Target<'a>,
    edit: &'a Edit,
    new: &'a RowSet,
    /// Absent if the table has no index.
    delivery: Option<&'a Delivery<'a>>,
    fields: &'a [FieldRef],
    joins_small_groups: bool,
    data: Output<'a>,
    feed: Output<'a>,
    index: FileIndex,
    /// That of the old file which was last read from.
    old_index: Option<(usize, Arc<FileIndex>)>,
}

impl<'a> Run<'a> {
    fn new(
        target: &'a Target,
        edit: &'a Edit,
        new: &'a RowSet,
        delivery: Option<&'a Delivery>,
        fields: &'a [FieldRef],
        name: &str,
        joins_small_groups: bool,
    ) -> Self {
        let folder = target.table.folder();
        let feed_fields =
            fields.iter().cloned().chain([Arc::new(Field::new(CHANGE_TYPE, DataType::Utf8, true))]).collect();
        Self {
            data: Output::new(target.attempt, folder.to_owned(), name.to_owned(), fields.to_vec()),
            feed: Output::new(target.attempt, folder.join(FEED_FOLDER), name.to_owned(), feed_fields),
            index: FileIndex::default(),
            old_index: None,
            target,
            edit,
            new,
            delivery,
            fields,
            joins_small_groups,
        }
    }

    fn old_group(&mut self, group: &GroupPlace) -> Result<()> {
        let (edit, old) = (self.edit, &self.target.rows);
        let removed = &edit.removed[group.within(&edit.removed)];
        let is_recoded = !edit.replaces_all && (!removed.is_empty() || self.is_small(group));
        let whole = is_recoded.then(|| old.read_group(group, self.fields, None)).transpose()?;
        let changed = group.within(&edit.old_feed.rows);
        let before = match &whole {
            Some(whole) => {
                take_record_batch(whole, &offsets(group, &edit.old_feed.rows[changed.clone()])).context(EDIT)?
            }
            None => old.read_group(group, self.fields, Some(&edit.old_feed.rows))?,
        };
        let changes = &edit.old_feed.changes[changed];
        self.write_feed(&before, changes)?;
        if edit.replaces_all {
            return Ok(());
        }

        let patched = group.within(&edit.patched);
        let places = offsets(group, &edit.patched[patched.clone()]);
        let (mut after, mut differing) = (None, HashMap::new());
        if let Some(patch) = edit.patch.as_ref().filter(|_| !places.is_empty()) {
            let before =
                filter_record_batch(&before, &changes.iter().map(|change| Some(*change == Change::Before)).collect())
                    .context(EDIT)?;
            let patch = patch.slice(patched.start, patched.len());
            let rows = after.insert(overlay(&before, &patch)?);
            self.write_feed(rows, &vec![Change::After; places.len()])?;
            let pairs = columns(rows).zip(before.columns());
            differing
                .extend(pairs.filter(|((_, new), old)| new != *old).map(|((name, new), _)| (name.to_owned(), new)));
        }
        self.index_old_rows(group, after.as_ref(), &places, removed)?;

        if let Some(whole) = whole {
            let patch = |(name, values): (&'_ str, ArrayRef)| {
                Ok((
                    name.to_owned(),
                    differing.get(name).map_or(Ok(values.clone()), |new| scatter(&values, &places, new))?,
                ))
            };
            let rows = batch(whole.num_rows(), columns(&whole).map(patch).collect::<Result<Vec<_>>>()?)?;
            let mut kept = vec![true; rows.num_rows()];
            offsets(group, removed).values().iter().for_each(|&row| kept[row as usize] = false);
            return self.data.encode(&filter_record_batch(&rows, &BooleanArray::from(kept)).context(EDIT)?);
        }
        let (recoded, copied): (Vec<_>, Vec<_>) =
            self.fields.iter().cloned().partition(|field| differing.contains_key(field.name()));
        let mut chunks = old.chunks(group, &copied)?;
        for (name, values) in columns(&old.read_group(group, &recoded, None)?) {
            chunks.push(Chunk::encode(name, &[scatter(&values, &places, &differing[name])?])?);
        }
        self.data.append(Group { rows: group.rows.len(), chunks })
    }

    fn index_old_rows(
        &mut self,
        group: &GroupPlace,
        patched: Option<&RecordBatch>,
        places: &UInt32Array,
        removed: &[u32],
    ) -> Result<()> {
        let Some(delivery) = self.delivery else { return Ok(()) };
        let stored = match &mut self.old_index {
            Some((file, index)) if *file == group.file => index,
            other => {
                &other.insert((group.file, Stored { target: self.target, shape: delivery.shape }.index(group.file)?)).1
            }
        };
        let range = (group.rows.start - stored.first_row) as usize..(group.rows.end - stored.first_row) as usize;
        let mut hashes = stored.hashes[range.clone()].to_vec();
        let new_hashes = patched.map(|rows| index::fingerprint(delivery.shape, rows).1).unwrap_or_default();
        places.values().iter().zip(new_hashes).for_each(|(&place, hash)| hashes[place as usize] = hash);
        let mut start = 0;
        for end in offsets(group, removed).values().iter().map(|&row| row as usize).chain([hashes.len()]) {
            self.index.keys.extend_from_slice(&stored.keys[range.clone()][start..end]);
            self.index.hashes.extend_from_slice(&hashes[start..end]);
            start = end + 1;
        }
        Ok(())
    }

    fn new_group(&mut self, group: &GroupPlace) -> Result<()> {
        let edit = self.edit;
        let range = group.within(&edit.added);
        let added = &edit.added[range.clone()];
        let extra = edit.extra.as_ref().map(|extra| extra.slice(range.start, range.len()));
        if let Some(delivery) = self.delivery {
            let (keys, hashes) = delivery.prints.read(group.rows.start as usize..group.rows.end as usize)?;
            let ends = extra.as_ref().and_then(|extra| extra.column_by_name(VALID_TO));
            let hash = |(position, &row): (usize, &u32)| match ends {
                Some(ends) if ends.is_valid(position) => headwater_rows::hash::CLOSED,
                _ => hashes[(row - group.rows.start) as usize],
            };
            self.index.keys.extend(added.iter().map(|&row| keys[(row - group.rows.start) as usize]));
            self.index.hashes.extend(added.iter().enumerate().map(hash));
        }

        let Feed { rows: feed_rows, changes } = &edit.new_feed;
        let in_feed = group.within(feed_rows);
        let is_copied = added.len() == group.rows.len() && !self.is_small(group);
        // The feed's rows are among the added ones; where there are further columns, they are the same.
        if !is_copied || !in_feed.is_empty() {
            let wanted = if is_copied { &feed_rows[in_feed.clone()] } else { added };
            let mut rows = self.new.read_group(group, self.fields, Some(wanted))?;
            if let Some(extra) = &extra {
                rows = overlay(&rows, extra)?;
            }
            let places = feed_rows[in_feed.clone()].iter().map(|&row| super::diff::position(wanted, row) as u32);
            self.write_feed(
                &take_record_batch(&rows, &UInt32Array::from_iter_values(places)).context(EDIT)?,
                &changes[in_feed],
            )?;
            if !is_copied {
                return self.data.encode(&rows);
            }
        }
        let mut chunks = self.new.chunks(group, self.fields)?;
        for (name, values) in extra.iter().flat_map(columns) {
            chunks.push(Chunk::encode(name, &[values])?);
        }
        self.data.append(Group { rows: added.len(), chunks })
    }

    fn is_small(&self, group: &GroupPlace) -> bool {
        self.joins_small_groups && group.rows.len() < SMALL_GROUP_ROWS && group.unpacked_bytes < SMALL_GROUP_BYTES
    }

    fn write_feed(&mut self, rows: &RecordBatch, changes: &[Change]) -> Result<()> {
        if !self.target.table.has_feed() {
            return Ok(());
        }
        let kinds: ArrayRef = Arc::new(StringArray::from_iter_values(changes.iter().map(|change| change.name())));
        self.feed.encode(&batch(changes.len(), columns(rows).chain([(CHANGE_TYPE, kinds)]))?)
    }

    fn finish(self, data_change: bool) -> Result<Vec<Action>> {
        let mut actions = Vec::new();
        if let Some((name, written)) = self.data.finish()? {
            if let Some(delivery) = self.delivery {
                let attempt = self.target.attempt;
                let file =
                    attempt.create(&attempt.home.index_folder(&self.target.change.table), &index::file_name(&name))?;
                let names: std::collections::HashSet<&String> = self.fields.iter().map(|field| field.name()).collect();
                self.index.write(file, index::signature(delivery.shape, |field| names.contains(field.name())))?;
            }
            actions.push(add_action(&name, &written, data_change));
        }
        if let Some((name, written)) = self.feed.finish()? {
            let path = format!("{FEED_FOLDER}/{name}");
            actions.push(Action::Cdc(AddCDCFile {
                path,
                size: written.bytes as i64,
                partition_values: HashMap::new(),
                data_change: false,
                tags: None,
            }));
        }
        Ok(actions)
    }
}

/// The positions in `group` of some of its rows.
fn offsets(group: &GroupPlace, rows: &[u32]) -> UInt32Array {
    rows.iter().map(|row| row - group.rows.start).collect::<Vec<_>>().into()
}

/// `rows`, with the columns that `over` also has taken from there.
fn overlay(rows: &RecordBatch, over: &RecordBatch) -> Result<RecordBatch> {
    let mut over: HashMap<&str, ArrayRef> = columns(over).collect();
    batch(rows.num_rows(), columns(rows).map(|(name, values)| (name, over.remove(name).unwrap_or(values))))
}

/// `values`, with `new` at `places`.
fn scatter(values: &ArrayRef, places: &UInt32Array, new: &ArrayRef) -> Result<ArrayRef> {
    let mut sources: Vec<(usize, usize)> = (0..values.len()).map(|row| (0, row)).collect();
    places.values().iter().enumerate().for_each(|(position, &place)| sources[place as usize] = (1, position));
    interleave(&[values, new], &sources).context(EDIT)
}
