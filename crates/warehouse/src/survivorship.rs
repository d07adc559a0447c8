//! Joins what the sources held of one key into its versions.

use crate::{
    layout::{Composite, Layout, Value},
    trail::{Entry, Span},
};

/// A source and one of its rows. The source after the last has one row, which is null.
pub type Pick = (usize, usize);

/// For each source, and each value that it gives, a hash of each row. It is [`NULL`] for a null.
pub type ValueHashes = Vec<Vec<Vec<u64>>>;
pub const NULL: u64 = headwater_rows::hash::CLOSED + 1;

/// The versions of some keys, each key's in order.
pub struct Versions {
    pub keys: Vec<u32>,
    pub starts: Vec<i64>,
    pub ends: Vec<Option<i64>>,
    /// For each value, where each version has it from.
    pub picks: Vec<Vec<Pick>>,
    /// Where the latest key has each value from at its last time, which may be another source than its version began with.
    pub last_picks: Vec<Pick>,
    held: Vec<Option<Entry>>,
    passed: Vec<usize>,
}

impl Versions {
    pub fn new(layout: &Layout, capacity: usize) -> Self {
        let (values, sources) = (layout.values.len(), layout.given.len());
        Self {
            keys: Vec::with_capacity(capacity),
            starts: Vec::with_capacity(capacity),
            ends: Vec::with_capacity(capacity),
            picks: (0..values).map(|_| Vec::with_capacity(capacity)).collect(),
            last_picks: vec![(0, 0); values],
            held: vec![None; sources],
            passed: vec![0; sources],
        }
    }

    /// Adds the versions of a key, given each source's spans. The result says whether the key is live.
    pub fn add(&mut self, key: u32, spans: &[Vec<Span>], layout: &Layout, hashes: &ValueHashes) -> bool {
        self.held.fill(None);
        self.passed.fill(0);
        let mut current = None;
        while let Some(time) = spans.iter().zip(&self.passed).filter_map(|(own, &at)| Some(own.get(at)?.0)).min() {
            for ((own, passed), held) in spans.iter().zip(&mut self.passed).zip(&mut self.held) {
                if let Some(&(_, entry)) = own.get(*passed).filter(|(start, _)| *start == time) {
                    (*held, *passed) = (entry, *passed + 1);
                }
            }
            let mut sum = 0u64;
            let none = ((spans.len(), 0), NULL);
            for (position, value) in layout.values.iter().enumerate() {
                let (pick, hash) = match &value.composite {
                    None => winner(value, &self.held, hashes).unwrap_or(none),
                    Some(Composite { parts, namespaces }) => {
                        let won = parts
                            .iter()
                            .filter(|&&part| !layout.values[part].identifies)
                            .map(|&part| self.last_picks[part]);
                        let pick = won
                            .chain(parts.iter().map(|&part| self.last_picks[part]))
                            .find(|pick| *pick != none.0)
                            .unwrap_or(none.0);
                        (
                            pick,
                            namespaces
                                .iter()
                                .position(|own| Some(own) == namespaces.get(pick.0))
                                .map_or(0, |first| first as u64)
                                << (position % 48),
                        )
                    }
                };
                (self.last_picks[position], sum) = (pick, sum.wrapping_add(hash));
            }
            let state = self.held.iter().any(Option::is_some).then_some(sum);
            if state == current {
                continue;
            }
            if let Some(end) = self.ends.last_mut().filter(|_| current.is_some()) {
                *end = Some(time);
            }
            if state.is_some() {
                self.keys.push(key);
                self.starts.push(time);
                self.ends.push(None);
                self.picks.iter_mut().zip(&self.last_picks).for_each(|(picks, pick)| picks.push(*pick));
            }
            current = state;
        }
        current.is_some()
    }
}

/// The source whose value survives, and the value's hash.
fn winner(value: &Value, held: &[Option<Entry>], hashes: &ValueHashes) -> Option<(Pick, u64)> {
    let offer = |&(source, column): &(usize, usize)| {
        let entry = held[source].as_ref()?;
        let hash = hashes[source][column][entry.row as usize];
        (hash != NULL).then_some((entry.valid_from, (source, entry.row as usize), hash))
    };
    let (ranked, others) = value.sources.split_at(value.ranked);
    let latest = || others.iter().rev().filter_map(offer).max_by_key(|(time, ..)| *time);
    ranked.iter().find_map(offer).or_else(latest).map(|(_, pick, hash)| (pick, hash))
}
