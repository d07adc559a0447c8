use wide::u8x16;

/// Finds every occurrence of a few bytes, 64 bytes at a time.
pub struct Scanner<'a, const N: usize> {
    bytes: &'a [u8],
    needles: [u8x16; N],
    /// The start of the 64 bytes that `found` describes.
    base: usize,
    found: u64,
}

impl<'a, const N: usize> Scanner<'a, N> {
    pub fn new(bytes: &'a [u8], needles: [u8; N], start: usize) -> Self {
        let mut scanner = Self { bytes, needles: needles.map(u8x16::splat), base: start, found: 0 };
        scanner.load();
        scanner
    }

    /// The position of the next needle, or the length of the bytes when there is none.
    #[inline(always)]
    pub fn next(&mut self) -> usize {
        while self.found == 0 {
            self.base += 64;
            if self.base >= self.bytes.len() {
                return self.bytes.len();
            }
            self.load();
        }
        let position = self.base + self.found.trailing_zeros() as usize;
        self.found &= self.found - 1;
        position
    }

    /// Passes over the needles before `position`.
    #[inline]
    pub fn skip_to(&mut self, position: usize) {
        match position.checked_sub(self.base) {
            Some(offset @ 0..64) => self.found &= u64::MAX << offset,
            Some(_) => {
                self.base = position;
                self.load();
            }
            None => {}
        }
    }

    #[inline(always)]
    fn load(&mut self) {
        let rest = self.bytes.get(self.base..).unwrap_or_default();
        self.found = match rest.first_chunk() {
            Some(block) => self.search(block),
            None => self.search_tail(rest),
        };
    }

    #[cold]
    fn search_tail(&self, rest: &[u8]) -> u64 {
        let mut block = [0; 64];
        block[..rest.len()].copy_from_slice(rest);
        self.search(&block) & !(u64::MAX << rest.len())
    }

    #[inline(always)]
    fn search(&self, block: &[u8; 64]) -> u64 {
        let mut found = 0;
        for (index, lane) in block.as_chunks::<16>().0.iter().enumerate() {
            let lane = u8x16::from(*lane);
            let hits = self.needles.iter().fold(u8x16::splat(0), |hits, needle| hits | lane.simd_eq(*needle));
            found |= u64::from(hits.to_bitmask()) << (16 * index);
        }
        found
    }
}

/// The number of line ends in `bytes`, of any of the three kinds.
pub fn count_lines(bytes: &[u8]) -> u64 {
    let lone_returns = memchr::memchr_iter(b'\r', bytes).filter(|&at| bytes.get(at + 1) != Some(&b'\n')).count();
    (memchr::memchr_iter(b'\n', bytes).count() + lone_returns) as u64
}
