/// One hash in this many is a landmark.
const LANDMARK_SPACING: u64 = 64;
/// A row is looked for this far ahead of the last one that was found.
const REACH: usize = 32;

/// A table's row hashes, in its order. Snapshots mostly keep their order, so walking beside them tells
/// which rows are new without the cache misses of a hash table.
pub struct StoredHashes {
    hashes: Vec<u64>,
    landmarks: foldhash::HashMap<u64, usize>,
}

fn is_landmark(hash: u64) -> bool {
    hash.is_multiple_of(LANDMARK_SPACING)
}

impl StoredHashes {
    pub fn new(hashes: Vec<u64>) -> Self {
        let landmarks = hashes.iter().copied().zip(0..).filter(|(hash, _)| is_landmark(*hash)).collect();
        Self { hashes, landmarks }
    }

    /// The positions of all of `hashes` that are not stored, and of a few that have moved.
    /// `None` if there are more than `limit`.
    pub fn strangers(&self, hashes: &[u64], limit: usize) -> Option<Vec<u32>> {
        let place = |hash: &u64| is_landmark(*hash).then(|| self.landmarks.get(hash).copied()).flatten();
        let start =
            hashes.iter().enumerate().find_map(|(row, hash)| Some(place(hash)?.saturating_sub(row + REACH / 2)));
        let (mut next, mut strangers) = (start.unwrap_or(0), Vec::new());
        for (row, hash) in (0..).zip(hashes) {
            let ahead = self.hashes[next..].iter().take(REACH).position(|stored| stored == hash);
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
        let stored = StoredHashes::new(stored);
        assert_eq!((stored.strangers(&delivered, 2), stored.strangers(&delivered, 1)), (Some(vec![500, 900]), None));
    }
}
