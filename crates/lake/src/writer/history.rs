//! `silver_type: scd2`: a change closes the current version and adds another.

use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::{ArrayRef, AsArray, TimestampMicrosecondArray},
    compute::cast,
    datatypes::{DataType as Arrow, Field, FieldRef, TimestampMicrosecondType},
};
use chrono::DateTime;
use chrono_tz::Tz;
use headwater_formats::arrow_type;
use headwater_rows::parquet::RowSet;
use headwater_spec::{Context, DataType, Result, SortOrder, instant_of};

use super::{
    Delivery, Diff, Policy,
    diff::{position, sorted},
    edit::{Change, Edit, Feed},
};

const VALID_FROM: &str = "__valid_from";
pub const VALID_TO: &str = "__valid_to";

pub fn period_fields() -> [Field; 2] {
    [VALID_FROM, VALID_TO].map(|name| Field::new(name, arrow_type(DataType::Timestamp), true))
}

/// A date or timestamp column of some rows, in microseconds.
struct Times {
    rows: Vec<u32>,
    values: Vec<Option<i64>>,
}

impl Times {
    fn read(set: &RowSet, field: &FieldRef, rows: Vec<u32>, zone: Tz) -> Result<Self> {
        let column = set.read(std::slice::from_ref(field), &rows)?;
        let micros = cast(column.column(0), &arrow_type(DataType::TimestampNtz)).context("read `valid_from`")?;
        let has_zone = matches!(field.data_type(), Arrow::Timestamp(_, Some(_)));
        let instant = |micros: i64| {
            let local = DateTime::from_timestamp_micros(micros).filter(|_| !has_zone);
            local.and_then(|local| instant_of(local.naive_utc(), zone)).map_or(micros, |time| time.timestamp_micros())
        };
        Ok(Self {
            rows,
            values: micros.as_primitive::<TimestampMicrosecondType>().iter().map(|time| time.map(instant)).collect(),
        })
    }

    fn of(&self, row: u32) -> Option<i64> {
        self.values[position(&self.rows, row)]
    }
}

fn timestamps(values: impl IntoIterator<Item = Option<i64>>) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::from_iter(values).with_timezone("UTC"))
}

/// A version starts at its own `valid_from` if that is a time after the start of the one before it, and
/// otherwise at the slot. So a key's periods never overlap.
pub fn edit(diff: &Diff, old: &RowSet, new: &Delivery, policy: Policy) -> Result<Edit> {
    let slot = policy.slot.timestamp_micros();
    let [from_field, to_field] = period_fields().map(Arc::new);
    let starts = Times::read(
        old,
        &from_field,
        sorted(diff.updates.iter().map(|(row, _)| *row).chain(diff.deletes.iter().copied())),
        policy.zone,
    )?;
    let comebacks: Vec<(u32, u32)> =
        diff.closed_versions.iter().copied().filter(|(_, row)| diff.inserts.binary_search(row).is_ok()).collect();
    let ends = Times::read(old, &to_field, comebacks.iter().map(|(row, _)| *row).collect(), policy.zone)?;
    let mut last_ends: HashMap<u32, Option<i64>> = HashMap::new();
    for (old_row, row) in comebacks {
        let last = last_ends.entry(row).or_default();
        *last = ends.of(old_row).max(*last);
    }

    let changed =
        || diff.updates.iter().map(|&(old, new)| (Some(old), new)).chain(diff.inserts.iter().map(|&row| (None, row)));
    let earlier = |row: u32| diff.earlier_versions.get(&row).into_iter().flatten().copied();
    let is_time = |field: &&FieldRef| {
        matches!(field.data_type(), Arrow::Date32 | Arrow::Timestamp(..)) && policy.sort_order == SortOrder::Descending
    };
    let read_own = |field| {
        Times::read(new.rows, field, sorted(changed().flat_map(|(_, row)| earlier(row).chain([row]))), policy.zone)
    };
    let own_times = new.shape.valid_from.as_ref().filter(is_time).map(read_own).transpose()?;

    let mut closings: Vec<(u32, i64)> =
        diff.deletes.iter().map(|&row| (row, slot.max(starts.of(row).unwrap_or(slot)))).collect();
    let mut versions: Vec<(u32, i64, Option<i64>)> = Vec::new();
    for (old_row, row) in changed() {
        let floor = old_row.map_or_else(|| last_ends.get(&row).copied().flatten(), |old_row| starts.of(old_row));
        let own_time = |row| own_times.as_ref()?.of(row).filter(|&time| Some(time) > floor);
        let mut start = own_time(row).unwrap_or(slot.max(floor.unwrap_or(slot)));
        versions.push((row, start, None));
        for (earlier_row, time) in earlier(row).rev().filter_map(|row| Some((row, own_time(row)?))) {
            versions.push((earlier_row, time, Some(std::mem::replace(&mut start, time))));
        }
        closings.extend(old_row.map(|old_row| (old_row, start)));
    }
    closings.sort_unstable();
    versions.sort_unstable();

    let patched: Vec<u32> = closings.iter().map(|(row, _)| *row).collect();
    let added: Vec<u32> = versions.iter().map(|(row, ..)| *row).collect();
    let period = [
        (VALID_FROM, timestamps(versions.iter().map(|version| Some(version.1)))),
        (VALID_TO, timestamps(versions.iter().map(|version| version.2))),
    ];
    Ok(Edit {
        patch: Some(headwater_rows::batch(
            patched.len(),
            [(VALID_TO, timestamps(closings.iter().map(|(_, end)| Some(*end))))],
        )?),
        extra: Some(headwater_rows::batch(added.len(), period)?),
        old_feed: Feed::new(&[(&patched, Change::Before)]),
        new_feed: if patched.is_empty() { Feed::default() } else { Feed::new(&[(&added, Change::Insert)]) },
        patched,
        added,
        ..Edit::default()
    })
}
