//! Parquet's encodings of integers.

/// The most values in one bit-packed run, so that its header is one byte as other writers make it.
const RUN_VALUES: usize = 504;
const BLOCK_VALUES: usize = 128;
const MINIBLOCK_VALUES: usize = 32;

fn varint(mut value: u64, out: &mut Vec<u8>) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

fn zigzag(value: i64, out: &mut Vec<u8>) {
    varint(((value << 1) ^ (value >> 63)) as u64, out);
}

pub fn bit_width(highest: u64) -> u32 {
    u64::BITS - highest.leading_zeros()
}

/// Appends `values` in `width` bits each, padded with zeros to `count` values, a multiple of 8.
#[inline(always)]
fn pack<T: Copy + Into<u64>>(values: &[T], width: u32, count: usize, out: &mut Vec<u8>) {
    let (start, length) = (out.len(), count / 8 * width as usize);
    out.resize(start + length + 8, 0);
    let bytes = &mut out[start..];
    let (mut pending, mut bits, mut position) = (0u64, 0, 0);
    // Every step stores a whole word and advances by the bytes that are complete, so there is no branch to mispredict.
    let mut push = |value: u64, width: u32| {
        pending |= value << bits;
        bits += width;
        bytes[position..position + 8].copy_from_slice(&pending.to_le_bytes());
        position += (bits / 8) as usize;
        pending >>= bits & !7;
        bits &= 7;
    };
    let (pairs, rest) = values.as_chunks::<2>();
    match width {
        0 => {}
        1..=28 => {
            pairs.iter().for_each(|[first, second]| push((*first).into() | (*second).into() << width, 2 * width));
            rest.iter().for_each(|&value| push(value.into(), width));
        }
        29..=56 => values.iter().for_each(|&value| push(value.into(), width)),
        _ => values.iter().for_each(|&value| {
            push(value.into() & u64::from(u32::MAX), 32);
            push(value.into() >> 32, width - 32);
        }),
    }
    out.truncate(start + length);
}

/// A run of the RLE and bit-packing hybrid in which `value` repeats.
pub fn repeated(value: u32, count: usize, width: u32, out: &mut Vec<u8>) {
    varint((count as u64) << 1, out);
    out.extend_from_slice(&value.to_le_bytes()[..width.div_ceil(8) as usize]);
}

/// The RLE and bit-packing hybrid.
pub fn hybrid(values: &[u32], width: u32, out: &mut Vec<u8>) {
    for run in values.chunks(RUN_VALUES) {
        if run.iter().all(|&value| value == run[0]) {
            repeated(run[0], run.len(), width, out);
        } else {
            out.push((run.len().div_ceil(8) << 1 | 1) as u8);
            pack(run, width, run.len().next_multiple_of(8), out);
        }
    }
}

/// The hybrid for values of one bit that are packed already.
pub fn hybrid_bits(bits: &[u8], out: &mut Vec<u8>) {
    for run in bits.chunks(RUN_VALUES / 8) {
        out.push((run.len() << 1 | 1) as u8);
        out.extend_from_slice(run);
    }
}

/// DELTA_BINARY_PACKED. The differences of a `narrow` column wrap at 32 bits, as its readers' sums do.
pub fn delta(values: &[i64], narrow: bool, out: &mut Vec<u8>) {
    [BLOCK_VALUES, BLOCK_VALUES / MINIBLOCK_VALUES, values.len()]
        .into_iter()
        .for_each(|number| varint(number as u64, out));
    zigzag(values.first().copied().unwrap_or(0), out);
    let mut steps = [0u64; BLOCK_VALUES];
    for (block, previous) in values.get(1..).unwrap_or_default().chunks(BLOCK_VALUES).zip(values.chunks(BLOCK_VALUES)) {
        let steps = &mut steps[..block.len()];
        let mut lowest = i64::MAX;
        for ((step, value), previous) in steps.iter_mut().zip(block).zip(previous) {
            let difference = value.wrapping_sub(*previous);
            let difference = if narrow { i64::from(difference as i32) } else { difference };
            lowest = lowest.min(difference);
            *step = difference as u64;
        }
        steps.iter_mut().for_each(|step| *step = step.wrapping_sub(lowest as u64));
        zigzag(lowest, out);
        let widths = out.len();
        out.extend([0; BLOCK_VALUES / MINIBLOCK_VALUES]);
        for (position, miniblock) in steps.chunks(MINIBLOCK_VALUES).enumerate() {
            let width = bit_width(miniblock.iter().fold(0, |all, step| all | step));
            out[widths + position] = width as u8;
            pack(miniblock, width, MINIBLOCK_VALUES, out);
        }
    }
}
