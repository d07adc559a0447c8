//! Replays the keys of one partition.

use arrow::{
    array::{Array, ArrayRef, AsArray, RecordBatch, new_empty_array},
    compute::{concat, concat_batches},
    datatypes::{Int8Type, Int64Type, TimestampMicrosecondType},
};
use headwater_rows::{hash, keys_of};
use headwater_spec::{Context, Result};

use crate::{
    layout::Layout,
    stage::{Version, inputs_of},
    survivorship::{NULL, Pick, ValueHashes, Versions},
    trail::{Change, Entry, Event, Movement, Span, Trail},
};

const GATHER: &str = "gather a partition";

/// One source's rows in a partition: first those from base, and then those from the feed.
struct Rows {
    keys: Vec<i128>,
    stored: Vec<Entry>,
    events: Vec<Event>,
    hashes: Vec<u64>,
}

/// A key or a link that base lacks.
#[derive(Clone, Copy)]
pub struct Sighting {
    pub key: u32,
    pub pick: Pick,
    pub loaded_at: i64,
}

#[derive(Clone, Copy)]
pub enum Doubt {
    /// A row won only by the tie-break.
    Tie,
    /// A row was replaced by an older one.
    Late,
}

/// What the keys of a partition come to. A key is a position in `keys`.
pub struct Integrated {
    pub keys: Vec<i128>,
    /// For each source, the values that it gives.
    pub values: Vec<Vec<ArrayRef>>,
    /// For each source, its new rows of base and their keys.
    pub entries: Vec<(Vec<Entry>, Vec<u32>)>,
    pub new_keys: Vec<Sighting>,
    /// For each relationship.
    pub new_links: Vec<Vec<Sighting>>,
    pub versions: Versions,
    /// For each value, the source that won it in each live key.
    pub winners: Vec<Vec<u32>>,
    pub dead_keys: Vec<u32>,
    /// Keys and times at which no version starts now, but one may have.
    pub void_starts: Vec<(u32, i64)>,
    /// For each source and each [`Doubt`], a row of each key that raised it.
    pub doubts: Vec<[Vec<u32>; 2]>,
}

/// Base's rows, from the columns that follow the values.
fn entries_in(columns: &[ArrayRef]) -> Vec<Entry> {
    let times = |at: usize| columns[at].as_primitive::<TimestampMicrosecondType>().values();
    let numbers = |at: usize| columns[at].as_primitive::<Int64Type>().values();
    let entry = |(row, name): (usize, Option<&str>)| Entry {
        row: row as u32,
        change: Change::ALL.into_iter().find(|change| Some(change.name()) == name).unwrap_or(Change::Add),
        valid_from: times(0)[row],
        seen_at: times(2)[row],
        sequence: numbers(3)[row],
        rows: numbers(4)[row],
        version: numbers(5)[row],
    };
    columns[1].as_string::<i32>().iter().enumerate().map(entry).collect()
}

fn events_in(columns: &[ArrayRef], first_row: u32) -> impl Iterator<Item = Event> {
    let times = columns[0].as_primitive::<TimestampMicrosecondType>().iter();
    let others =
        columns[1].as_primitive::<Int8Type>().values().iter().zip(columns[2].as_primitive::<Int64Type>().values());
    (first_row..).zip(times).zip(others).map(|((row, valid_from), (&movement, &version))| Event {
        row,
        movement: Movement::ALL[movement as usize],
        valid_from,
        version,
    })
}

/// A source's rows and its values.
fn gather(layout: &Layout, source: usize, inputs: &mut [Vec<RecordBatch>]) -> Result<(Rows, Vec<ArrayRef>)> {
    let [stored, fed] = inputs_of(source).map(|input| std::mem::take(&mut inputs[input]));
    let stored = stored.first().map(|first| concat_batches(first.schema_ref(), &stored)).transpose().context(GATHER)?;
    let (width, all) = (layout.given[source].len(), || stored.iter().chain(&fed));
    let column = |(at, value): (usize, &crate::layout::Value)| {
        let none = new_empty_array(value.field.data_type());
        concat(&all().map(|batch| batch.column(at).as_ref()).chain([none.as_ref()]).collect::<Vec<_>>()).context(GATHER)
    };
    let values = layout.given_by(source).enumerate().map(column).collect::<Result<_>>()?;
    let keys = all().map(keys_of).collect::<Vec<_>>().concat();
    let stored = stored.as_ref().map_or(Vec::new(), |batch| entries_in(&batch.columns()[width..]));
    let mut events = Vec::with_capacity(keys.len() - stored.len());
    fed.iter()
        .for_each(|batch| events.extend(events_in(&batch.columns()[width..], (stored.len() + events.len()) as u32)));
    Ok((Rows { hashes: vec![0; keys.len()], keys, stored, events }, values))
}

/// The distinct keys, and the sources and rows of each, which lie between its start and the next.
fn group(sources: &[Rows]) -> (Vec<i128>, Vec<usize>, Vec<(u32, u32)>) {
    let total = sources.iter().map(|rows| rows.keys.len()).sum();
    let mut numbers = foldhash::HashMap::with_capacity_and_hasher(total, Default::default());
    let (mut keys, mut ends) = (Vec::new(), Vec::new());
    let mut number_of = |key: &i128| {
        let number = *numbers.entry(*key).or_insert_with(|| {
            keys.push(*key);
            ends.push(0);
            keys.len() as u32 - 1
        });
        ends[number as usize] += 1;
        number
    };
    let owners: Vec<Vec<u32>> = sources.iter().map(|rows| rows.keys.iter().map(&mut number_of).collect()).collect();
    let mut sum = 0;
    ends.iter_mut().for_each(|count: &mut usize| sum += std::mem::replace(count, sum));
    let mut members = vec![(0, 0); total];
    for (source, owners) in (0..).zip(&owners) {
        for (row, &key) in (0..).zip(owners) {
            members[ends[key as usize]] = (source, row);
            ends[key as usize] += 1;
        }
    }
    ends.insert(0, 0);
    (keys, ends, members)
}

struct Integration<'a> {
    layout: &'a Layout<'a>,
    /// For each source, in order and without gaps.
    feeds: &'a [Vec<Version>],
    sources: Vec<Rows>,
    hashes: ValueHashes,
    out: Integrated,
    // The rest is about the key in hand, and is kept only to spare allocating it again.
    trails: Vec<Trail>,
    spans: Vec<Vec<Span>>,
    stored: Vec<Entry>,
    events: Vec<Event>,
    /// Its observations. Those that base has were loaded at the least time.
    sightings: Vec<Sighting>,
    links: Vec<(u64, Sighting)>,
}

pub fn integrate(layout: &Layout, feeds: &[Vec<Version>], mut inputs: Vec<Vec<RecordBatch>>) -> Result<Integrated> {
    let count = layout.given.len();
    let gathered: Vec<_> = (0..count).map(|source| gather(layout, source, &mut inputs)).collect::<Result<_>>()?;
    let (mut sources, values): (Vec<Rows>, Vec<Vec<ArrayRef>>) = gathered.into_iter().unzip();
    let mut hashes = ValueHashes::new();
    for (source, rows) in sources.iter_mut().enumerate() {
        let named = layout.given_by(source).zip(&values[source]);
        let own: Vec<Vec<u64>> =
            named.map(|(value, array)| hash::rows([(value.field.name().as_str(), array)], array.len())).collect();
        for column in &own {
            rows.hashes.iter_mut().zip(column).for_each(|(sum, hash)| *sum = sum.wrapping_add(*hash));
        }
        hashes.push(own);
    }
    let (keys, starts, members) = group(&sources);
    let out = Integrated {
        versions: Versions::new(layout, keys.len()),
        keys,
        values,
        entries: vec![Default::default(); count],
        new_keys: Vec::new(),
        new_links: vec![Vec::new(); layout.links().len()],
        winners: vec![Vec::new(); layout.values.len()],
        dead_keys: Vec::new(),
        void_starts: Vec::new(),
        doubts: vec![Default::default(); count],
    };
    let (trails, spans) = ((0..count).map(|_| Trail::default()).collect(), vec![Vec::new(); count]);
    let (stored, events, sightings, links) = Default::default();
    let mut integration =
        Integration { layout, feeds, sources, hashes, out, trails, spans, stored, events, sightings, links };
    (0..).zip(starts.windows(2)).for_each(|(key, ends)| integration.replay(key, &members[ends[0]..ends[1]]));
    Ok(integration.out)
}

impl Integration<'_> {
    fn replay(&mut self, key: u32, members: &[(u32, u32)]) {
        self.trails.iter_mut().for_each(Trail::clear);
        self.sightings.clear();
        members.chunk_by(|a, b| a.0 == b.0).for_each(|own| self.replay_source(key, own));
        let is_known = self.sightings.iter().any(|each| each.loaded_at == i64::MIN);
        self.out.new_keys.extend(self.sightings.iter().min_by_key(|each| each.loaded_at).filter(|_| !is_known));
        self.find_new_links();

        self.trails.iter().zip(&mut self.spans).for_each(|(trail, spans)| trail.spans(spans));
        let versions = &mut self.out.versions;
        let first = versions.starts.len();
        if versions.add(key, &self.spans, self.layout, &self.hashes) {
            self.out
                .winners
                .iter_mut()
                .zip(&versions.last_picks)
                .for_each(|(winners, pick)| winners.push(pick.0 as u32));
        } else if is_known {
            self.out.dead_keys.push(key);
        }
        if is_known {
            let times = self.trails.iter().flat_map(Trail::times);
            let void = times.filter(|time| versions.starts[first..].binary_search(time).is_err());
            self.out.void_starts.extend(void.map(|time| (key, time)));
        }
    }

    fn replay_source(&mut self, key: u32, members: &[(u32, u32)]) {
        let source = members[0].0 as usize;
        let (rows, trail, (entries, keys)) =
            (&self.sources[source], &mut self.trails[source], &mut self.out.entries[source]);
        self.stored.clear();
        self.events.clear();
        for &(_, row) in members {
            match rows.stored.get(row as usize) {
                Some(entry) => self.stored.push(*entry),
                None => self.events.push(rows.events[row as usize - rows.stored.len()]),
            }
        }
        let mut sight = |entries: &[Entry], loaded_at| {
            let observed = entries.iter().filter(|entry| matches!(entry.change, Change::Replace | Change::Add));
            self.sightings.extend(observed.map(|entry| Sighting {
                key,
                pick: (source, entry.row as usize),
                loaded_at,
            }));
        };
        self.stored.sort_unstable_by_key(|entry| (entry.version, entry.sequence));
        self.stored.iter().for_each(|entry| trail.apply(*entry));
        sight(&self.stored, i64::MIN);
        self.events.sort_unstable_by_key(|event| event.version);
        let fullness = |row: u32| self.hashes[source].iter().filter(|column| column[row as usize] != NULL).count();
        for events in self.events.chunk_by_mut(|a, b| a.version == b.version) {
            let (version, first) = (Version::among(&self.feeds[source], events[0].version), entries.len());
            self.out.doubts[source][Doubt::Tie as usize].extend(trail.observe(
                events,
                version.slot,
                &rows.hashes,
                fullness,
                entries,
            ));
            sight(&entries[first..], version.loaded_at);
        }
        self.out.doubts[source][Doubt::Late as usize]
            .extend(self.events.last().filter(|_| trail.is_behind()).map(|event| event.row));
        keys.resize(entries.len(), key);
    }

    fn find_new_links(&mut self) {
        for (link, found) in self.layout.links().iter().zip(&mut self.out.new_links) {
            let target = |sighting: &Sighting| {
                let (source, column) = *link.sources.iter().find(|(source, _)| *source == sighting.pick.0)?;
                Some((self.hashes[source][column][sighting.pick.1], *sighting)).filter(|(hash, _)| *hash != NULL)
            };
            self.links.clear();
            self.links.extend(self.sightings.iter().filter_map(target));
            self.links.sort_unstable_by_key(|(hash, sighting)| (*hash, sighting.loaded_at, sighting.pick.0));
            self.links.dedup_by_key(|(hash, _)| *hash);
            found.extend(self.links.iter().map(|(_, first)| *first).filter(|first| first.loaded_at != i64::MIN));
        }
    }
}
