//! A partition's part of each of the model's tables.

use std::{collections::HashMap, sync::Arc};

use arrow::{
    array::{
        Array, ArrayRef, AsArray, BooleanArray, Int64Array, StringArray, TimestampMicrosecondArray, UInt32Array,
        new_null_array,
    },
    compute::{filter, interleave, take},
    datatypes::Decimal128Type,
    error::ArrowError,
};
use headwater_spec::{Context, Result};

use crate::{
    integrate::{Integrated, Sighting},
    key,
    layout::{Composite, Layout, Value},
    stage::Version,
    survivorship::Pick,
    trail::{Change, Entry},
};

/// Which of a model's tables. Numbers are those of mappings and relationships.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Role {
    Stage(usize),
    Source(usize),
    Keys,
    Link(usize),
    Current,
    History,
    Winners,
}

const ASSEMBLE: &str = "assemble rows";

type Columns = Result<Vec<ArrayRef>, ArrowError>;

pub struct Rows<'a> {
    layout: &'a Layout<'a>,
    feeds: &'a [Vec<Version>],
    done: &'a Integrated,
    keys: ArrayRef,
    /// The key and the values of every version, and which versions are current.
    versions: Vec<ArrayRef>,
    is_current: BooleanArray,
}

fn times(values: impl Iterator<Item = i64>) -> ArrayRef {
    Arc::new(TimestampMicrosecondArray::from_iter_values(values).with_timezone("UTC"))
}

fn composite_keys(
    Composite { parts, namespaces }: &Composite,
    values: &[ArrayRef],
    picks: &[Pick],
) -> Result<ArrayRef> {
    let parts: Vec<&ArrayRef> = parts.iter().map(|&part| &values[part]).collect();
    let mut by_namespace = HashMap::new();
    for namespace in namespaces {
        if !by_namespace.contains_key(namespace) {
            by_namespace.insert(namespace, key::keys(namespace.as_deref(), &parts)?);
        }
    }
    let keys: Vec<&dyn Array> = namespaces.iter().map(|namespace| &by_namespace[namespace] as _).collect();
    // Where no source won a part, each of them has a null.
    let picks: Vec<Pick> = picks.iter().enumerate().map(|(row, (source, _))| (source % keys.len(), row)).collect();
    let keys = interleave(&keys, &picks).context(ASSEMBLE)?;
    Ok(key::hex(keys.as_primitive::<Decimal128Type>().values(), keys.nulls().cloned()))
}

impl<'a> Rows<'a> {
    pub fn new(layout: &'a Layout, feeds: &'a [Vec<Version>], done: &'a Integrated) -> Result<Self> {
        let is_current = done.versions.ends.iter().map(Option::is_none).collect::<Vec<_>>().into();
        let mut rows = Self { layout, feeds, done, keys: key::hex(&done.keys, None), versions: Vec::new(), is_current };
        let mut versions = vec![rows.keys(done.versions.keys.iter().copied()).context(ASSEMBLE)?];
        for (value, picks) in layout.values.iter().zip(&done.versions.picks) {
            versions.push(match &value.composite {
                Some(composite) => composite_keys(composite, &versions[1..], picks)?,
                None => rows.picked(value, picks).context(ASSEMBLE)?,
            });
        }
        rows.versions = versions;
        Ok(rows)
    }

    /// The columns of a table, in the order of its fields.
    pub fn of(&self, role: Role) -> Result<Vec<ArrayRef>> {
        let (layout, done) = (self.layout, self.done);
        let columns = match role {
            Role::Stage(source) => {
                self.entries(source, self.feeds[source].last().map_or(0, |last| last.commit.version))
            }
            Role::Source(source) => self.entries(source, 0),
            Role::Keys => self.sighted(&done.new_keys, layout.identifying()),
            Role::Link(link) => self.sighted(&done.new_links[link], [&layout.links()[link]].into_iter()),
            Role::Current => self.versions.iter().map(|column| filter(column, &self.is_current)).collect(),
            Role::History => {
                let ends = TimestampMicrosecondArray::from_iter(&done.versions.ends).with_timezone("UTC");
                Ok([&self.versions[..], &[times(done.versions.starts.iter().copied()), Arc::new(ends)]].concat())
            }
            Role::Winners => {
                let identifies = [true].into_iter().chain(layout.values.iter().map(|value| value.identifies));
                let own = self.versions.iter().zip(identifies).filter(|(_, identifies)| *identifies);
                let names = layout.contested().map(|(value, _)| self.names(done.winners[value].clone()));
                own.map(|(column, _)| filter(column, &self.is_current)).chain(names).collect()
            }
        };
        columns.context(ASSEMBLE)
    }

    /// The key columns of the rows that a table is to lose, if it has them.
    pub fn gone_from(&self, role: Role) -> Result<Vec<ArrayRef>> {
        let void = || self.done.void_starts.iter();
        let columns: Columns = match role {
            Role::History => {
                [self.keys(void().map(|(key, _)| *key)), Ok(times(void().map(|(_, time)| *time)))].into_iter().collect()
            }
            _ => [self.keys(self.done.dead_keys.iter().copied())].into_iter().collect(),
        };
        columns.context(ASSEMBLE)
    }

    fn keys(&self, keys: impl Iterator<Item = u32>) -> Result<ArrayRef, ArrowError> {
        let keys = UInt32Array::from_iter_values(keys);
        let is_all = keys.values().iter().copied().eq(0..self.keys.len() as u32);
        if is_all { Ok(self.keys.clone()) } else { take(&self.keys, &keys, None) }
    }

    fn names(&self, sources: Vec<u32>) -> Result<ArrayRef, ArrowError> {
        let names = self.layout.model.mappings.iter().map(|mapping| Some(mapping.name.as_str()));
        take(&names.chain([None]).collect::<StringArray>(), &UInt32Array::from(sources), None)
    }

    fn picked(&self, value: &Value, picks: &[Pick]) -> Result<ArrayRef, ArrowError> {
        let null = new_null_array(value.field.data_type(), 1);
        let mut arrays = vec![null.as_ref(); self.feeds.len() + 1];
        value.sources.iter().for_each(|&(source, column)| arrays[source] = self.done.values[source][column].as_ref());
        interleave(&arrays, picks)
    }

    fn sighted<'v>(&self, sightings: &[Sighting], values: impl Iterator<Item = &'v Value>) -> Columns {
        let picks: Vec<Pick> = sightings.iter().map(|each| each.pick).collect();
        let sources = self.names(picks.iter().map(|(source, _)| *source as u32).collect());
        let columns = [self.keys(sightings.iter().map(|each| each.key))]
            .into_iter()
            .chain(values.map(|value| self.picked(value, &picks)));
        columns.chain([sources, Ok(times(sightings.iter().map(|each| each.loaded_at)))]).collect()
    }

    /// A source's new rows of base, from a version of silver on.
    fn entries(&self, source: usize, first_version: u64) -> Columns {
        let (entries, keys) = &self.done.entries[source];
        let wanted = || entries.iter().zip(keys).filter(|(entry, _)| entry.version as u64 >= first_version);
        let entries: Vec<&Entry> = wanted().map(|(entry, _)| entry).collect();
        let each = |part: fn(&Entry) -> i64| entries.iter().map(move |entry| part(entry));
        let numbers = |part| Arc::new(Int64Array::from_iter_values(each(part))) as ArrayRef;
        let rows = UInt32Array::from_iter_values(entries.iter().map(|entry| entry.row));
        // A tombstone has no values but those of its key.
        let valued: UInt32Array =
            entries.iter().map(|entry| (entry.change != Change::Delete).then_some(entry.row)).collect();
        let values = self.layout.given_by(source).zip(&self.done.values[source]);
        let values = values.map(|(value, array)| take(array, if value.identifies { &rows } else { &valued }, None));
        let bookkeeping = [
            times(each(|entry| entry.valid_from)),
            Arc::new(StringArray::from_iter_values(entries.iter().map(|entry| entry.change.name()))),
            times(each(|entry| entry.seen_at)),
            numbers(|entry| entry.sequence),
            numbers(|entry| entry.rows),
            numbers(|entry| entry.version),
            times(each(|entry| entry.version).map(|number| Version::among(&self.feeds[source], number).loaded_at)),
        ];
        [self.keys(wanted().map(|(_, key)| *key))].into_iter().chain(values).chain(bookkeeping.map(Ok)).collect()
    }
}
