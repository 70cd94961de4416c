//! Columns of integers, Rice-coded into one bit stream.
//!
//! Every byte of a posting list crosses the network, and Rice codes do not pay for a column's outliers as fixed-width
//! packing does. Low bits and unary high bits stand apart, so that neither decoding loop waits on the other.

use crate::error::{Error, Result, ensure};

const WIDTH_BITS: u32 = 5;
/// The most bits that one unaligned 64-bit access is sure to cover.
const WINDOW: u32 = 56;

/// The logarithm of the mean, without a division.
fn rice_width(count: usize, sum: u64) -> u32 {
    let (count, sum) = (count.max(1) as u64, sum.max(count as u64).max(1));
    let most = sum.ilog2() - count.ilog2();
    most - u32::from(count << most > sum)
}

fn rice_bits(count: usize, sum: u64) -> u64 {
    let width = rice_width(count, sum);
    count as u64 * u64::from(width + 1) + (sum >> width)
}

fn bits_for(value: usize) -> u32 {
    usize::BITS - value.leading_zeros()
}

fn sum(values: &[u32]) -> u64 {
    values.iter().map(|&value| u64::from(value)).sum()
}

/// Writes columns. It keeps its buffers between uses.
#[derive(Default)]
pub(crate) struct ColumnWriter {
    bits: BitWriter,
    gaps: Vec<u32>,
    nonzero: Vec<u32>,
}

impl ColumnWriter {
    /// Writes a column in which every value takes at least one bit.
    pub fn dense(&mut self, values: &[u32]) {
        self.bits.rice(values, sum(values));
    }

    /// Writes a column as it is or as its non-zero values and their places, whichever is smaller.
    pub fn column(&mut self, values: &[u32]) {
        let total = sum(values);
        if total == 0 {
            return self.number(0b01, 2);
        }
        let count = values.iter().map(|&value| u32::from(value != 0)).sum::<u32>() as usize;
        let (zeros, excess) = ((values.len() - count) as u64, total - count as u64);
        let overhead = u64::from(bits_for(values.len()));
        if overhead + rice_bits(count, zeros) + rice_bits(count, excess) >= rice_bits(values.len(), total) {
            self.number(0, 1);
            return self.bits.rice(values, total);
        }
        self.number((count as u32) << 2 | 0b11, bits_for(values.len()) + 2);
        self.gather_nonzero(values);
        self.bits.rice(&self.gaps[..count], sum(&self.gaps[..count]));
        self.bits.rice(&self.nonzero[..count], excess);
    }

    fn gather_nonzero(&mut self, values: &[u32]) {
        if self.gaps.len() < values.len() {
            self.gaps.resize(values.len(), 0);
            self.nonzero.resize(values.len(), 0);
        }
        // Which values are zero is unpredictable, so write always and advance sometimes.
        let (places, mut found) = (&mut self.gaps[..values.len()], 0);
        for (place, &value) in (0..).zip(values) {
            places[found] = place;
            found += usize::from(value != 0);
        }
        let mut next = 0;
        for (gap, nonzero) in places[..found].iter_mut().zip(&mut self.nonzero) {
            (*nonzero, *gap, next) = (values[*gap as usize] - 1, *gap - next, *gap + 1);
        }
    }

    #[inline]
    pub fn number(&mut self, value: u32, width: u32) {
        self.bits.with_room(64, |cursor| cursor.put(u64::from(value), width));
    }

    /// The bytes written, padded with zero bits. The next column starts a new stream.
    pub fn finish(&mut self) -> &[u8] {
        let length = std::mem::take(&mut self.bits.length);
        &self.bits.buffer[..length.div_ceil(8)]
    }
}

#[derive(Default)]
struct BitWriter {
    buffer: Vec<u8>,
    length: usize,
}

impl BitWriter {
    fn rice(&mut self, values: &[u32], sum: u64) {
        if values.is_empty() {
            return;
        }
        let width = rice_width(values.len(), sum);
        // Each write waits for the one before, so four values share one where they fit.
        let (fours, rest) = values.as_chunks::<4>();
        self.with_room(rice_bits(values.len(), sum) as usize + 8, |cursor| {
            let low = |&value: &u32| u64::from(value) & ((1 << width) - 1);
            cursor.put(u64::from(width) << 1 | u64::from(width > 0), if width > 0 { WIDTH_BITS + 1 } else { 1 });
            if 4 * width > WINDOW {
                values.iter().for_each(|value| cursor.put(low(value), width));
            } else if width > 0 {
                fours.iter().for_each(|four| {
                    cursor.put(four.iter().rev().fold(0, |bits, value| bits << width | low(value)), 4 * width)
                });
                rest.iter().for_each(|value| cursor.put(low(value), width));
            }
            for four in fours {
                let [a, b, c, d] = four.map(|value| u64::from(value >> width));
                match a + b + c + d + 4 {
                    length if length <= WINDOW.into() => {
                        cursor.put(((((1 << d << 1 | 1) << c << 1 | 1) << b << 1) | 1) << a, length as u32)
                    }
                    _ => four.iter().for_each(|value| cursor.put_unary(value >> width)),
                }
            }
            rest.iter().for_each(|&value| cursor.put_unary(value >> width));
        });
    }

    #[inline]
    fn with_room(&mut self, bits: usize, write: impl FnOnce(&mut BitCursor)) {
        let needed = (self.length + bits) / 8 + 16;
        if self.buffer.len() < needed {
            self.buffer.resize(needed, 0);
        }
        let (byte, used) = (self.length / 8, self.length as u32 % 8);
        let pending = u64::from(self.buffer[byte]) & ((1 << used) - 1);
        let mut cursor = BitCursor { buffer: &mut self.buffer, byte, pending, used };
        write(&mut cursor);
        self.length = cursor.byte * 8 + cursor.used as usize;
    }
}

/// The writer's state as locals, which the compiler keeps in registers.
struct BitCursor<'a> {
    buffer: &'a mut [u8],
    byte: usize,
    pending: u64,
    used: u32,
}

impl BitCursor<'_> {
    #[inline]
    fn put(&mut self, value: u64, width: u32) {
        self.pending |= value << self.used;
        self.used += width;
        self.buffer[self.byte..self.byte + 8].copy_from_slice(&self.pending.to_le_bytes());
        self.byte += self.used as usize / 8;
        self.pending >>= self.used & !7;
        self.used &= 7;
    }

    #[inline]
    fn put_unary(&mut self, mut zeros: u32) {
        while zeros >= WINDOW {
            self.put(0, WINDOW);
            zeros -= WINDOW;
        }
        self.put(1 << zeros, zeros + 1);
    }
}

/// Reads what [`ColumnWriter`] wrote. The caller knows each column's length, and bounds it.
pub(crate) struct ColumnReader<'a> {
    bytes: &'a [u8],
    position: usize,
}

impl<'a> ColumnReader<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { bytes, position: 0 }
    }

    /// The next [`WINDOW`] bits. Those past the end are zero.
    #[inline]
    fn peek(&self, position: usize) -> u64 {
        let rest = self.bytes.get(position / 8..).unwrap_or_default();
        let word = rest.first_chunk().copied().unwrap_or_else(|| {
            let mut padded = [0; 8];
            padded[..rest.len()].copy_from_slice(rest);
            padded
        });
        (u64::from_le_bytes(word) >> (position % 8)) & ((1 << WINDOW) - 1)
    }

    #[inline]
    pub fn number(&mut self, width: u32) -> u32 {
        let value = self.peek(self.position) & ((1 << width) - 1);
        self.position += width as usize;
        value as u32
    }

    pub fn dense(&mut self, values: &mut [u32]) -> Result<()> {
        if values.is_empty() {
            return Ok(());
        }
        let width = if self.number(1) == 0 { 0 } else { self.number(WIDTH_BITS) };
        if let Some(per_window) = WINDOW.checked_div(width) {
            for values in values.chunks_mut(per_window as usize) {
                let mut bits = self.peek(self.position);
                self.position += width as usize * values.len();
                for value in values {
                    *value = (bits & ((1 << width) - 1)) as u32;
                    bits >>= width;
                }
            }
        } else {
            values.fill(0);
        }
        let (mut base, mut word) = (self.position, self.peek(self.position));
        let mut start = self.position;
        for value in values {
            while word == 0 {
                base += WINDOW as usize;
                ensure(base < self.bytes.len() * 8, "a column is cut short")?;
                word = self.peek(base);
            }
            let one = base + word.trailing_zeros() as usize;
            word &= word - 1;
            *value |= ((one - start) as u32) << width;
            start = one + 1;
        }
        self.position = start;
        Ok(())
    }

    pub fn column(&mut self, values: &mut [u32]) -> Result<()> {
        if self.number(1) == 0 {
            return self.dense(values);
        }
        values.fill(0);
        if self.number(1) == 0 {
            return Ok(());
        }
        let count = self.number(bits_for(values.len())) as usize;
        ensure(count <= values.len(), "a sparse column is too long")?;
        // A chunk of postings needs no allocation.
        let (mut small, mut large) = ([0; 256], Vec::new());
        let parts = small.get_mut(..2 * count).unwrap_or_else(|| {
            large.resize(2 * count, 0);
            &mut large
        });
        let (gaps, nonzero) = parts.split_at_mut(count);
        self.dense(gaps)?;
        self.dense(nonzero)?;
        let mut places = values.iter_mut();
        for (&gap, &value) in gaps.iter().zip(&*nonzero) {
            let Some(place) = places.nth(gap as usize) else {
                return Err(Error::Malformed("a sparse column overruns"));
            };
            *place = value.wrapping_add(1);
        }
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn any_column() -> impl Strategy<Value = Vec<u32>> {
        let value = (0u32..=100, 0u32..32).prop_flat_map(|(zeros, shift)| {
            let value =
                (0u32..100, any::<u32>()).prop_map(move |(roll, value)| if roll < zeros { 0 } else { value >> shift });
            prop::collection::vec(value, 0..300)
        });
        value.boxed()
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(200))]

        #[test]
        fn columns_read_back(columns in prop::collection::vec(any_column(), 1..4)) {
            let mut writer = ColumnWriter::default();
            writer.dense(&[u32::MAX; 9]);
            writer.finish();
            columns.iter().for_each(|column| writer.column(column));
            let mut reader = ColumnReader::new(writer.finish());
            for column in columns {
                let mut read = vec![7; column.len()];
                reader.column(&mut read).unwrap();
                prop_assert_eq!(read, column);
            }
        }
    }

    #[test]
    fn a_cut_column_is_refused() {
        let mut writer = ColumnWriter::default();
        writer.dense(&[900; 50]);
        let bytes = writer.finish();
        assert!(ColumnReader::new(&bytes[..bytes.len() - 1]).dense(&mut [0; 50]).is_err());
    }
}
