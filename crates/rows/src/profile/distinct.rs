//! HyperLogLog, with Ertl's estimator. Its standard error is 0.4%.

const BITS: u32 = 16;
const REGISTERS: usize = 1 << BITS;
const RANKS: usize = 64 - BITS as usize + 1;

pub struct Distinct(Box<[u8; REGISTERS]>);

impl Default for Distinct {
    fn default() -> Self {
        Self(Box::new([0; REGISTERS]))
    }
}

impl Distinct {
    #[inline(always)]
    pub fn add(&mut self, hash: u64) {
        let register = &mut self.0[usize::from(hash as u16)];
        *register = (*register).max((hash | 1 << (BITS - 1)).leading_zeros() as u8 + 1);
    }

    pub fn estimate(&self) -> u64 {
        let (mut counts, registers) = ([0u32; RANKS + 1], REGISTERS as f64);
        self.0.iter().for_each(|&rank| counts[usize::from(rank)] += 1);
        let filled: f64 = (1..=RANKS).map(|rank| f64::from(counts[rank]) / 2f64.powi(rank as i32)).sum();
        let empty = f64::from(counts[0]) / registers;
        let powers =
            std::iter::successors(Some((empty * empty, 1.0)), |(power, weight)| Some((power * power, weight * 2.0)));
        let correction = empty + powers.take(64).map(|(power, weight)| power * weight).sum::<f64>();
        (registers * registers / (2.0 * std::f64::consts::LN_2) / (filled + registers * correction)).round() as u64
    }
}

#[cfg(test)]
mod tests {
    use super::{super::sketch::hash_number, *};

    #[test]
    fn regular_numbers_of_any_count_are_within_two_percent() {
        for step in [1, 7, 1000, 1 << 32, 86_400_000_000] {
            let mut distinct = Distinct::default();
            for count in 1..=400_000u64 {
                distinct.add(hash_number(i128::from(count) * step));
                if count % 25_000 == 5000 {
                    assert!(distinct.estimate().abs_diff(count) * 50 < count, "{count} in steps of {step}");
                }
            }
        }
    }
}
