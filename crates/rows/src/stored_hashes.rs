/// One hash in this many is a landmark.
const LANDMARK_SPACING: u64 = 64;
/// A row is looked for this far ahead of the last one that was found.
const REACH: usize = 32;

/// A table's row hashes, in its order. Snapshots mostly keep their order, so walking beside them tells
/// which rows are new without the cache misses of a hash table.
#[derive(Default)]
pub struct StoredHashes {
    /// Their low halves are enough for a hint.
    hashes: Vec<u32>,
    landmarks: foldhash::HashMap<u64, u32>,
}

fn is_landmark(hash: u64) -> bool {
    hash.is_multiple_of(LANDMARK_SPACING)
}

impl StoredHashes {
    pub const ROW_BYTES: usize = 5;

    pub fn with_capacity(rows: usize) -> Self {
        Self { hashes: Vec::with_capacity(rows), ..Self::default() }
    }

    pub fn extend(&mut self, hashes: &[u64]) {
        self.landmarks
            .extend(hashes.iter().copied().zip(self.hashes.len() as u32..).filter(|(hash, _)| is_landmark(*hash)));
        self.hashes.extend(hashes.iter().map(|&hash| hash as u32));
    }

    /// The positions of all of `hashes` that are not stored, and of a few that have moved.
    /// `None` if there are more than `limit`.
    pub fn strangers(&self, hashes: &[u64], limit: usize) -> Option<Vec<u32>> {
        let place =
            |hash: &u64| is_landmark(*hash).then(|| self.landmarks.get(hash).map(|&row| row as usize)).flatten();
        let start =
            hashes.iter().enumerate().find_map(|(row, hash)| Some(place(hash)?.saturating_sub(row + REACH / 2)));
        let (mut next, mut strangers) = (start.unwrap_or(0), Vec::new());
        for (row, hash) in (0..).zip(hashes) {
            let ahead = self.hashes[next..].iter().take(REACH).position(|stored| *stored == *hash as u32);
            match ahead.map(|steps| next + steps).or_else(|| place(hash)) {
                Some(found) => next = found + 1,
                None if strangers.len() == limit => return None,
                None => strangers.push(row),
            }
        }
        Some(strangers)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn finds_just_the_changed_rows_of_a_run_that_kept_its_order() {
        let mut random = fastrand::Rng::with_seed(1);
        let stored: Vec<u64> = (0..10_000).map(|_| random.u64(..)).collect();
        let mut delivered = stored[4000..6000].to_vec();
        delivered.drain(100..110);
        delivered[500] = 1;
        delivered.insert(900, 2);
        let (hashes, mut stored) = (stored, StoredHashes::default());
        hashes.chunks(3000).for_each(|part| stored.extend(part));
        assert_eq!((stored.strangers(&delivered, 2), stored.strangers(&delivered, 1)), (Some(vec![500, 900]), None));
    }
}
