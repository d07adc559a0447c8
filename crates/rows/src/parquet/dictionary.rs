//! Finds a column's distinct values, and gives up early if there are too many to pay.

const FREE: u32 = u32::MAX;
/// After this many values, a column that has hardly repeated one is taken to have too many.
const TRIAL_VALUES: usize = 4096;
const MAX_ENTRIES: usize = 1 << 16;

pub struct Dictionary {
    /// For each distinct value, its key and the position of its first appearance.
    keys: Vec<u128>,
    pub firsts: Vec<u32>,
    /// For each value, its entry.
    pub entries: Vec<u32>,
    slots: Vec<u32>,
    limit: usize,
}

impl Dictionary {
    /// For a column of `values` values.
    pub fn new(values: usize) -> Self {
        let limit = (values * 2 / 3).clamp(1, MAX_ENTRIES);
        Self {
            keys: Vec::new(),
            firsts: Vec::new(),
            entries: Vec::with_capacity(values),
            slots: vec![FREE; 1024],
            limit,
        }
    }

    #[inline(always)]
    fn home(&self, key: u128) -> usize {
        let product =
            u128::from(key as u64 ^ 0x243f_6a88_85a3_08d3) * u128::from((key >> 64) as u64 ^ 0x9e37_79b9_7f4a_7c15);
        (product as u64 ^ (product >> 64) as u64).wrapping_mul(0x9e37_79b9_7f4a_7c15) as usize >> 40
            & (self.slots.len() - 1)
    }

    /// Adds the next value. `is_same` is given where a value with this key first appeared, for keys
    /// that are only hashes. False means that the dictionary is to be given up.
    #[inline(always)]
    pub fn push(&mut self, key: u128, is_same: impl Fn(usize) -> bool) -> bool {
        let mut slot = self.home(key);
        loop {
            let entry = self.slots[slot];
            match self.keys.get(entry as usize) {
                Some(known) if *known == key && is_same(self.firsts[entry as usize] as usize) => {
                    self.entries.push(entry);
                    return true;
                }
                Some(_) => slot = (slot + 1) & (self.slots.len() - 1),
                None => return self.insert(key, slot),
            }
        }
    }

    fn insert(&mut self, key: u128, slot: usize) -> bool {
        let entry = self.keys.len() as u32;
        self.slots[slot] = entry;
        self.keys.push(key);
        self.firsts.push(self.entries.len() as u32);
        self.entries.push(entry);
        // A sparse table keeps probes short, and so predictable.
        if self.keys.len() * 4 > self.slots.len() {
            self.slots = vec![FREE; self.slots.len() * 4];
            for entry in 0..self.keys.len() {
                let mut slot = self.home(self.keys[entry]);
                while self.slots[slot] != FREE {
                    slot = (slot + 1) & (self.slots.len() - 1);
                }
                self.slots[slot] = entry as u32;
            }
        }
        let failed_trial = self.keys.len() == TRIAL_VALUES && self.entries.len() < TRIAL_VALUES * 21 / 20;
        self.keys.len() <= self.limit && !failed_trial
    }
}
