//! All that one source has said about one key, and which of it held when.
//!
//! An observation holds from its business time until a later one does. Several silver rows may give one key, so the
//! rows behind each observation are counted, and the key is deleted only when the last of them has gone.

use std::collections::{BTreeMap, BTreeSet, BinaryHeap};

const NEVER: i64 = i64::MAX;

/// What a row of base does.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Change {
    /// An observation, and the rows of earlier versions of silver are gone.
    Replace,
    /// An observation beside earlier ones whose rows are still there.
    Add,
    /// Rows behind an earlier observation have gone while others stay. It no longer holds once it has none.
    Remove,
    /// A tombstone.
    Delete,
}

impl Change {
    pub const ALL: [Self; 4] = [Self::Replace, Self::Add, Self::Remove, Self::Delete];

    pub fn name(self) -> &'static str {
        ["replace", "add", "remove", "delete"][self as usize]
    }
}

/// A row of base. Times are in microseconds.
#[derive(Clone, Copy)]
pub struct Entry {
    /// Where its values are.
    pub row: u32,
    pub change: Change,
    pub valid_from: i64,
    /// The batch's slot, moved on as far as it takes to follow the key's earlier batches.
    pub seen_at: i64,
    /// Counts from 1. A removal has the number of its observation.
    pub sequence: i64,
    /// How many silver rows are behind the observation, or after a removal are left.
    pub rows: i64,
    pub version: i64,
}

/// What the feed says of a silver row. A version of an `scd2` table can arrive already ended.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Movement {
    Leaves,
    Passed,
    Arrives,
}

impl Movement {
    pub const ALL: [Self; 3] = [Self::Leaves, Self::Passed, Self::Arrives];
}

#[derive(Clone, Copy)]
pub struct Event {
    pub row: u32,
    pub movement: Movement,
    pub valid_from: Option<i64>,
    pub version: i64,
}

#[derive(Clone, Copy)]
struct Observation {
    entry: Entry,
    /// When its last row was removed.
    removed_at: i64,
}

/// From a time on, the entry that holds, if any.
pub type Span = (i64, Option<Entry>);

#[derive(Default)]
pub struct Trail {
    /// Tombstones too, in the order of their numbers.
    observations: Vec<Observation>,
    live_rows: i64,
    last_seen: Option<i64>,
    /// The first and the last business time since the key was last deleted.
    first_valid: Option<i64>,
    last_valid: Option<i64>,
    /// The hash, time and position of the live ones before `indexed`. It is made when a row is first removed.
    live: BTreeSet<(u64, i64, usize)>,
    indexed: usize,
}

fn after(time: Option<i64>) -> i64 {
    time.map_or(i64::MIN, |time| time.saturating_add(1))
}

/// Takes out each row that leaves and arrives with the same values and no time. Only columns that are not mapped have
/// changed, which must not make it the latest. The others keep their order.
fn without_repeats(events: &mut [Event], hash: impl Fn(&Event) -> u64) -> &[Event] {
    let is_untimed = |event: &Event, movement| event.valid_from.is_none() && event.movement == movement;
    if !events.iter().any(|event| is_untimed(event, Movement::Leaves)) {
        return events;
    }
    let hashes = |movement| events.iter().filter(move |event| is_untimed(event, movement)).map(&hash);
    let mut counts: BTreeMap<u64, [usize; 2]> = BTreeMap::new();
    hashes(Movement::Leaves).for_each(|hash| counts.entry(hash).or_default()[0] += 1);
    hashes(Movement::Arrives).for_each(|hash| counts.entry(hash).or_default()[1] += 1);
    counts.values_mut().for_each(|both| *both = [both[0].min(both[1]); 2]);
    let mut kept = 0;
    for position in 0..events.len() {
        let event = events[position];
        let pairs = counts.get_mut(&hash(&event)).filter(|_| event.valid_from.is_none());
        match pairs.map(|both| &mut both[usize::from(event.movement != Movement::Leaves)]) {
            Some(left @ 1..) => *left -= 1,
            _ => (events[kept], kept) = (event, kept + 1),
        }
    }
    &events[..kept]
}

impl Trail {
    pub fn clear(&mut self) {
        self.observations.clear();
        *self = Self { observations: std::mem::take(&mut self.observations), ..Self::default() };
    }

    /// Entries must come in the order of their versions, and then of their numbers.
    pub fn apply(&mut self, entry: Entry) {
        self.last_seen = self.last_seen.max(Some(entry.seen_at));
        if entry.change == Change::Remove {
            if let Some(observation) = self.observations.get_mut((entry.sequence as usize).wrapping_sub(1)) {
                self.live_rows -= std::mem::replace(&mut observation.entry.rows, entry.rows) - entry.rows;
                observation.removed_at = if entry.rows == 0 { entry.seen_at } else { NEVER };
            }
            return;
        }
        if entry.change != Change::Add
            && self.observations.last().is_some_and(|last| last.entry.version != entry.version)
        {
            (self.indexed, self.live_rows) = (self.observations.len(), 0);
            self.live.clear();
        }
        (self.first_valid, self.last_valid) = match entry.change {
            Change::Delete => (None, Some(entry.valid_from)),
            _ => (
                Some(self.first_valid.map_or(entry.valid_from, |first| first.min(entry.valid_from))),
                self.last_valid.max(Some(entry.valid_from)),
            ),
        };
        self.live_rows += entry.rows;
        self.observations.push(Observation { entry, removed_at: NEVER });
    }

    /// Takes the events of one version of silver, and gives the entries that they make. `rank` orders rows that have
    /// one time, and `hashes` tell their values apart. The result is a row that tied with another and won.
    pub fn observe(
        &mut self,
        events: &mut [Event],
        slot: i64,
        hashes: &[u64],
        rank: impl Fn(u32) -> usize,
        out: &mut Vec<Entry>,
    ) -> Option<u32> {
        let hash = |event: &Event| hashes[event.row as usize];
        let place = |event: &Event| (event.movement != Movement::Leaves, event.valid_from.unwrap_or(NEVER));
        events.sort_unstable_by(|a, b| {
            let tie = |event: &Event| (event.movement, rank(event.row), hash(event));
            place(a).cmp(&place(b)).then_with(|| tie(a).cmp(&tie(b)))
        });
        let events = without_repeats(events, hash);
        let (leaving, arriving) = events.split_at(events.partition_point(|event| event.movement == Movement::Leaves));
        let (first, seen_at) = (*events.first()?, slot.max(after(self.last_seen)));
        let entry = Entry {
            row: first.row,
            change: Change::Add,
            valid_from: 0,
            seen_at,
            sequence: 0,
            rows: 0,
            version: first.version,
        };
        let is_whole = leaving.len() as i64 >= self.live_rows;
        let is_held = self.live_rows > 0 || !arriving.is_empty();
        if !is_whole {
            self.remove(leaving, entry, hashes, out);
        }
        let (mut untimed, mut tie, mut previous) = (None, None, None);
        for alike in arriving.chunk_by(|a, b| a.valid_from == b.valid_from && hash(a) == hash(b)) {
            let Event { row, valid_from, .. } = alike[0];
            let valid_from = valid_from.unwrap_or_else(|| *untimed.get_or_insert(seen_at.max(after(self.last_valid))));
            let rows = alike.iter().filter(|event| event.movement == Movement::Arrives).count() as i64;
            tie = Some(row).filter(|_| previous.replace(valid_from) == Some(valid_from)).or(tie);
            self.add(
                Entry { row, change: if is_whole { Change::Replace } else { Change::Add }, valid_from, rows, ..entry },
                out,
            );
        }
        if is_held && is_whole && arriving.iter().all(|event| event.movement == Movement::Passed) {
            // A key that had not yet begun at the slot keeps its versions all the same.
            let time = if self.first_valid.is_some_and(|first| first < seen_at) {
                seen_at
            } else {
                seen_at.max(after(self.last_valid))
            };
            self.add(Entry { change: Change::Delete, valid_from: time, seen_at: time, ..entry }, out);
        }
        tie
    }

    fn add(&mut self, entry: Entry, out: &mut Vec<Entry>) {
        out.push(Entry { sequence: self.observations.len() as i64 + 1, ..entry });
        self.apply(out[out.len() - 1]);
    }

    /// A row that has no time of its own is taken from the oldest observation of its values.
    fn remove(&mut self, leaving: &[Event], batch: Entry, hashes: &[u64], out: &mut Vec<Entry>) {
        let unindexed = self.observations.iter().enumerate().skip(self.indexed).filter(|(_, each)| each.entry.rows > 0);
        self.live.extend(unindexed.map(|(at, each)| (hashes[each.entry.row as usize], each.entry.valid_from, at)));
        self.indexed = self.observations.len();
        let start = out.len();
        for event in leaving {
            let hash = hashes[event.row as usize];
            let alike = (hash, event.valid_from.unwrap_or(i64::MIN), 0)..=(hash, NEVER, usize::MAX);
            let Some(&found) = self.live.range(alike).next() else { continue };
            let own = self.observations[found.2].entry;
            let removal = Entry {
                change: Change::Remove,
                valid_from: own.valid_from,
                sequence: own.sequence,
                rows: own.rows - 1,
                row: event.row,
                ..batch
            };
            if removal.rows == 0 {
                self.live.remove(&found);
            }
            if out[start..].last().is_some_and(|last| last.sequence == own.sequence) {
                out.pop();
            }
            out.push(removal);
            self.apply(removal);
        }
    }

    /// Whether the source's row has been replaced by an older one, so that core does not show what silver now holds.
    pub fn is_behind(&self) -> bool {
        self.observations
            .last()
            .is_some_and(|last| last.entry.change == Change::Replace && Some(last.entry.valid_from) < self.last_valid)
    }

    /// Every time at which what holds could change, or before some of the entries came could have.
    pub fn times(&self) -> impl Iterator<Item = i64> {
        let times =
            self.observations.iter().flat_map(|each| [each.entry.valid_from, each.entry.seen_at, each.removed_at]);
        times.filter(|&time| time != NEVER)
    }

    /// What holds, from the first time to the last.
    pub fn spans(&self, out: &mut Vec<Span>) {
        out.clear();
        // Mostly, each entry just follows the one before.
        let follows =
            |a: &Observation, b: &Observation| a.entry.valid_from < b.entry.valid_from && a.removed_at == NEVER;
        if self.observations.is_sorted_by(follows)
            && self.observations.last().is_none_or(|last| last.removed_at == NEVER)
        {
            let span = |each: &Observation| {
                (each.entry.valid_from, Some(each.entry).filter(|entry| entry.change != Change::Delete))
            };
            return out.extend(self.observations.iter().map(span));
        }
        let mut periods = self.periods();
        periods.sort_unstable();
        let mut times: Vec<i64> =
            periods.iter().flat_map(|&(start, end, _)| [start, end]).filter(|&time| time != NEVER).collect();
        times.sort_unstable();
        times.dedup();
        let (mut waiting, mut open) = (periods.into_iter().peekable(), BinaryHeap::new());
        for time in times {
            while let Some((_, end, at)) = waiting.next_if(|&(start, ..)| start <= time) {
                open.push((self.observations[at].entry.valid_from, at, end));
            }
            while open.peek().is_some_and(|&(.., end)| end <= time) {
                open.pop();
            }
            out.push((time, open.peek().map(|&(_, at, _)| self.observations[at].entry)));
        }
    }

    /// The start and end of each period in which an observation can hold, and its position.
    fn periods(&self) -> Vec<(i64, i64, usize)> {
        let tombstones = self.observations.iter().filter(|each| each.entry.change == Change::Delete);
        let deletions: Vec<i64> = tombstones.map(|each| each.entry.valid_from).collect();
        let (mut periods, mut passed) = (Vec::new(), 0);
        for (at, Observation { entry, removed_at }) in self.observations.iter().enumerate() {
            if entry.change == Change::Delete {
                passed += 1;
                continue;
            }
            let (earlier, end) = (&deletions[..passed], *deletions.get(passed).unwrap_or(&NEVER).min(removed_at));
            // A key that comes back with an old time was still gone in between.
            match earlier.get(earlier.partition_point(|&deleted| deleted < entry.valid_from)) {
                Some(&deleted) => periods.extend([(entry.valid_from, deleted.min(end), at), (entry.seen_at, end, at)]),
                None => periods.push((entry.valid_from, end, at)),
            }
        }
        periods
    }
}
