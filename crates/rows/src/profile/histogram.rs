//! The mean and the histogram of numbers whose range is not known beforehand. Its bins are a power of ten wide, so they
//! can be joined without a count being split.

const BINS: usize = 256;
const MOST_BARS: f64 = 20.0;

pub struct Histogram {
    pub low: f64,
    pub high: f64,
    sum: f64,
    /// Where the first bin starts.
    base: f64,
    width: f64,
    /// Empty until a value has come.
    bins: Vec<u64>,
}

impl Default for Histogram {
    fn default() -> Self {
        Self { low: f64::INFINITY, high: f64::NEG_INFINITY, sum: 0.0, base: 0.0, width: 0.0, bins: Vec::new() }
    }
}

impl Histogram {
    /// Each value with how often it occurs. Those that are not finite are left out.
    #[inline(always)]
    pub fn add(&mut self, values: impl Iterator<Item = (f64, u32)>, are_whole: bool) {
        let mut sum = 0.0;
        for (value, count) in values {
            if !(self.low <= value && value <= self.high) {
                if !value.is_finite() {
                    continue;
                }
                (self.low, self.high) = (self.low.min(value), self.high.max(value));
                if self.bins.is_empty() || value < self.base || value >= self.base + self.width * BINS as f64 {
                    self.widen(are_whole);
                }
            }
            sum += value * f64::from(count);
            self.bins[(((value - self.base) / self.width) as i32 as usize).min(BINS - 1)] += u64::from(count);
        }
        self.sum += sum;
    }

    #[cold]
    fn widen(&mut self, are_whole: bool) {
        let least = (self.low.abs().max(self.high.abs()) * 1e-15).max(if are_whole { 1.0 } else { 1e-300 });
        let wanted = (self.high / 200.0 - self.low / 200.0).max(least).max(self.width);
        let width = 10f64.powi((wanted.log10() - 1e-9).ceil() as i32);
        let base = (self.low / width).floor() * width;
        let mut bins = vec![0; BINS];
        for (position, count) in self.bins.iter().enumerate() {
            let middle = self.base + (position as f64 + 0.5) * self.width;
            bins[(((middle - base) / width) as usize).min(BINS - 1)] += count;
        }
        (self.base, self.width, self.bins) = (base, width, bins);
    }

    pub fn mean(&self) -> Option<f64> {
        Some(self.sum / self.bins.iter().sum::<u64>() as f64).filter(|mean| mean.is_finite())
    }

    /// Where each starts, and its count.
    pub fn bars(&self) -> Vec<(f64, u64)> {
        let Some(last) = self.bins.iter().rposition(|count| *count > 0) else { return Vec::new() };
        let joined =
            [1.0, 2.0, 5.0, 10.0, 20.0].into_iter().find(|joined| (last as f64) < joined * MOST_BARS).unwrap_or(20.0);
        let bar_of = |position: usize| (((self.base / self.width).round() + position as f64) / joined).floor();
        let positions = Vec::from_iter(0..=last);
        let bars = positions.chunk_by(|a, b| bar_of(*a) == bar_of(*b));
        bars.map(|own| (bar_of(own[0]) * joined * self.width, own.iter().map(|&at| self.bins[at]).sum())).collect()
    }
}
