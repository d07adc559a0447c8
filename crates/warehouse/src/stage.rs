//! Reads what a source's feed has gained, and what base holds of the same keys, into partitions.

use std::sync::{
    Arc,
    atomic::{AtomicU64, Ordering::Relaxed},
};

use arrow::{
    array::{
        Array, ArrayRef, AsArray, BooleanArray, Decimal128Array, Int8Array, Int64Array, RecordBatch, StringArray,
        new_null_array,
    },
    compute::{filter_record_batch, is_not_null},
    datatypes::Field,
};
use chrono_tz::Tz;
use headwater_engine::{Formula, is_sensitive};
use headwater_lake::{CHANGE_TYPE, Commit, FeedRows, writer::Target};
use headwater_rows::{
    Partitions, batch, columns, hash, keys_of, parallel_map,
    parquet::{GroupPlace, RowSet},
    preprocess::TableShape,
};
use headwater_spec::{Context, DataType, Error, Result};

use crate::{
    key,
    layout::{Layout, VALID_FROM, VALID_TO, field},
    source::Source,
    trail::Movement,
    typing::{coerce, without_zero_fraction},
};

const STAGE: &str = "stage rows";

/// A version of silver that the model has not seen. Times are in microseconds.
pub struct Version {
    pub commit: Commit,
    pub slot: i64,
    pub loaded_at: i64,
}

impl Version {
    /// `versions` have no gaps.
    pub fn among(versions: &[Self], number: i64) -> &Self {
        &versions[number as usize - versions[0].commit.version as usize]
    }
}

/// Each key that the feeds name, by the hash that key indexes have of it.
pub type Touched = foldhash::HashMap<u128, i128>;

/// The partitions have two inputs for each source: what base holds, and what the feed brings. Both have the source's
/// values first and the key last. Between them the first has base's bookkeeping, and the second the business time, the
/// [`Movement`] and the version.
pub fn inputs_of(source: usize) -> [usize; 2] {
    [2 * source, 2 * source + 1]
}

pub fn versions(source: &Source, first: u64) -> Result<Vec<Version>> {
    source.table.check_kept(first)?;
    parallel_map(&Vec::from_iter(first..=source.position().version), |&version| {
        let commit = source.table.commit_at(version)?;
        let batch = commit.batch.map(|number| source.home.batch(number)).transpose()?;
        let (slot, loaded_at) = batch.map_or((commit.time, commit.time), |batch| (batch.slot, batch.loaded_at));
        Ok(Version { commit, slot: slot.timestamp_micros(), loaded_at: loaded_at.timestamp_micros() })
    })
}

pub struct Stage<'a> {
    pub layout: &'a Layout<'a>,
    pub position: usize,
    pub source: &'a Source<'a>,
    pub zone: Tz,
    /// The rows that arrived or were deleted, and those that arrived with no key.
    pub read: AtomicU64,
    pub keyless: AtomicU64,
}

impl Stage<'_> {
    /// With `notes_keys`, it gives those that it met.
    pub fn read_feed(&self, versions: &[Version], partitions: &Partitions, notes_keys: bool) -> Result<Touched> {
        let files = versions
            .iter()
            .flat_map(|each| each.commit.files.iter().map(|(kind, rows)| (each.commit.version, *kind, rows)));
        let jobs: Vec<_> = files
            .flat_map(|(version, kind, rows)| rows.groups.iter().map(move |group| (version, kind, rows, group)))
            .collect();
        let touched = parallel_map(&jobs, |&(version, kind, rows, group)| {
            let staged = self.stage(self.read_group(rows, group, kind)?, version)?;
            partitions.add(inputs_of(self.position)[1], &staged)?;
            let keys = if notes_keys { keys_of(&staged) } else { &[] };
            Ok(hash::keys(&[Some(&key::hex(keys, None))], keys.len())
                .into_iter()
                .zip(keys.to_vec())
                .collect::<Vec<_>>())
        })?;
        Ok(touched.into_iter().flatten().collect())
    }

    /// The rows that meet the filter, with their movement in place of the change type.
    fn read_group(&self, rows: &RowSet, group: &GroupPlace, kind: FeedRows) -> Result<RecordBatch> {
        let plan = &self.source.plan;
        let read =
            rows.read_group(group, &[&plan.fields[..], &[field(CHANGE_TYPE, DataType::String)]].concat(), None)?;
        let marks = read.column(plan.fields.len()).as_string::<i32>();
        let ends = read.column_by_name(VALID_TO).filter(|_| plan.has_periods);
        let mut preimages = 0;
        let movement = |row: usize| {
            let change = match kind {
                FeedRows::Marked => marks.value(row),
                FeedRows::Inserted => "insert",
                FeedRows::Deleted => "delete",
            };
            preimages += u64::from(change == "update_preimage");
            let movement = match (change, ends.is_some_and(|ends| ends.is_valid(row))) {
                ("insert", true) => Movement::Passed,
                (_, true) => return None,
                ("insert" | "update_postimage", false) => Movement::Arrives,
                _ => Movement::Leaves,
            };
            Some(movement as i8)
        };
        let movements: ArrayRef = Arc::new((0..read.num_rows()).map(movement).collect::<Int8Array>());
        self.read.fetch_add(read.num_rows() as u64 - preimages, Relaxed);
        let is_event = is_not_null(&movements).context(STAGE)?;
        let read = batch(read.num_rows(), columns(&read).take(plan.fields.len()).chain([(CHANGE_TYPE, movements)]))?;
        filter_record_batch(&read, &is_event).context(STAGE)
    }

    fn evaluate(&self, formula: &Formula, rows: &RecordBatch, field: &Field, version: u64) -> Result<ArrayRef> {
        formula.evaluate(rows).and_then(|values| coerce(&values, field, self.zone)).map_err(|error| {
            let is_private = is_sensitive(field) || self.source.plan.reads_private(formula);
            let cause = if is_private { "a private value does not fit" } else { &error.message };
            let name = field.name().trim_start_matches('_');
            let message = format!("`{name}` cannot be made from `{}`: {cause}", formula.sql);
            Error::data(message).in_file(format!("silver.{}, version {version}", self.source.mapping.entity)).remedy(
                "change the attribute's type, round or try_cast the value, or leave the row out with `where`; \
                 the feed keeps the row even after its source is corrected",
            )
        })
    }

    fn stage(&self, mut rows: RecordBatch, version: u64) -> Result<RecordBatch> {
        let (Source { mapping, plan, .. }, model) = (self.source, self.layout.model);
        if let Some(filter) = &plan.filter {
            let passes = self.evaluate(filter, &rows, &field("where", DataType::Boolean), version)?;
            rows = filter_record_batch(&rows, passes.as_boolean()).context(STAGE)?;
        }
        let (count, mut values) = (rows.num_rows(), Vec::new());
        for ((name, formula), value) in plan.attributes.iter().zip(self.layout.given_by(self.position)) {
            let own = self.evaluate(formula, &rows, &value.field, version)?;
            let is_key_part =
                value.identifies || model.relationships.values().any(|each| each.attributes.contains(name));
            let is_spelt_decimal = formula.data_type.is_decimal() && own.data_type().is_string();
            values.push(if is_key_part && is_spelt_decimal { without_zero_fraction(&own) } else { own });
        }
        let keys_from = |names: &[String], namespace: Option<&String>| {
            let position = |name| plan.attributes.iter().position(|(own, _)| own == name);
            key::keys(
                namespace.map(String::as_str),
                &names.iter().filter_map(position).map(|at| &values[at]).collect::<Vec<_>>(),
            )
        };
        let keys = keys_from(&model.business_key, mapping.namespace.as_ref())?;
        let relationships = model.relationships.iter().filter(|(_, relationship)| mapping.maps(relationship));
        let links =
            relationships.map(|(name, relationship)| keys_from(&relationship.attributes, mapping.namespaces.get(name)));
        let links: Vec<Decimal128Array> = links.collect::<Result<_>>()?;
        values.extend(links.iter().map(|keys| key::hex(keys.values(), keys.nulls().cloned())));
        if model.has_namespaces() {
            values.push(Arc::new(std::iter::repeat_n(mapping.namespace.as_deref(), count).collect::<StringArray>()));
        }
        let time = field(VALID_FROM, DataType::Timestamp);
        let times =
            plan.valid_from.as_ref().map(|formula| self.evaluate(formula, &rows, &time, version)).transpose()?;
        let (movements, has_key): (_, BooleanArray) =
            (rows.column(plan.fields.len()), is_not_null(&keys).context(STAGE)?);
        let is_lost =
            |&row: &usize| movements.as_primitive::<arrow::datatypes::Int8Type>().value(row) != Movement::Leaves as i8;
        self.keyless.fetch_add((!has_key.values()).set_indices().filter(is_lost).count() as u64, Relaxed);
        values.extend([
            times.unwrap_or_else(|| new_null_array(time.data_type(), count)),
            movements.clone(),
            Arc::new(Int64Array::from_value(version as i64, count)),
            Arc::new(keys),
        ]);
        filter_record_batch(&batch(count, values.into_iter().map(|array| ("", array)))?, &has_key).context(STAGE)
    }
}

/// Adds the rows that a source's history in base has of the touched keys.
pub fn read_base(
    source: usize,
    base: &mut Target,
    shape: &TableShape,
    touched: &Touched,
    partitions: &Partitions,
) -> Result<()> {
    let (rows, keys) = base.find(shape, |hash| touched.get(&hash).copied())?;
    // The key is known by now, and the load time plays no part.
    let (stored, fields) = (base.stored_rows(), &shape.fields[1..shape.fields.len() - 1]);
    let groups: Vec<&GroupPlace> = stored.groups.iter().filter(|group| !group.within(&rows).is_empty()).collect();
    let read = |group: &&GroupPlace| {
        let (read, keys) = (stored.read_group(group, fields, Some(&rows))?, keys[group.within(&rows)].to_vec());
        let keyed = batch(read.num_rows(), columns(&read).chain([("", Arc::new(Decimal128Array::from(keys)) as _)]))?;
        partitions.add(inputs_of(source)[0], &keyed)
    };
    parallel_map(&groups, read).map(drop)
}
