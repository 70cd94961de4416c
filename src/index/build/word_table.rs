//! Numbers for short words. Every word of a build is looked up here, and a general table costs two cache misses for
//! what takes one when the word and its number share a slot.

use std::hash::BuildHasher;
use std::ops::Range;

/// The bytes that a slot has for a word.
pub(super) const INLINE_BYTES: usize = 12;
const FIRST_SLOTS: usize = 1 << 10;

/// A word's bytes, padded with zeros, which no word holds.
#[derive(Clone, Copy, Default)]
struct Slot {
    start: u64,
    end: u32,
    /// Zero in an empty slot.
    number: u32,
}

pub(super) struct WordTable {
    /// A power of two of them, at most three quarters in use.
    slots: Vec<Slot>,
    len: usize,
    hasher: foldhash::fast::RandomState,
}

impl Default for WordTable {
    fn default() -> Self {
        Self { slots: vec![Slot::default(); FIRST_SLOTS], len: 0, hasher: Default::default() }
    }
}

/// A word as a slot has it, and its hash.
#[derive(Clone, Copy, Default)]
pub(super) struct Key {
    start: u64,
    end: u32,
    hash: u32,
}

#[inline]
fn padded(text: &[u8], span: Range<usize>) -> (u64, u32) {
    const MASKS: [(u64, u32); 16] = {
        let (mut masks, mut length) = ([(0, 0); 16], 0);
        while length <= INLINE_BYTES {
            let mask = (1u128 << (8 * length)) - 1;
            (masks[length], length) = ((mask as u64, (mask >> 64) as u32), length + 1);
        }
        masks
    };
    let bytes =
        text[span.start..].first_chunk().copied().unwrap_or_else(|| crate::codec::zero_padded(&text[span.start..]));
    let (key, (start, end)) = (u128::from_le_bytes(bytes), MASKS[span.len().min(15)]);
    (key as u64 & start, (key >> 64) as u32 & end)
}

impl WordTable {
    pub fn len(&self) -> usize {
        self.len
    }

    /// The slot that has this key, or the empty one where it would go.
    #[inline]
    fn place_of(&self, Key { start, end, hash }: Key) -> usize {
        let mut place = hash as usize;
        loop {
            place &= self.slots.len() - 1;
            let slot = self.slots[place];
            if (slot.start == start) & (slot.end == end) || slot.number == 0 {
                return place;
            }
            place += 1;
        }
    }

    /// The key of the word at `span`. One of over [`INLINE_BYTES`] gets a key that no slot has.
    #[inline]
    pub fn key(&self, text: &[u8], span: Range<usize>) -> Key {
        self.key_of(padded(text, span))
    }

    #[inline]
    fn key_of(&self, (start, end): (u64, u32)) -> Key {
        Key { start, end, hash: self.hasher.hash_one((start, end)) as u32 }
    }

    /// Reads the slots of many keys in one tight loop, so that their cache misses overlap.
    #[inline]
    pub fn warm(&self, keys: impl Iterator<Item = Key>) {
        std::hint::black_box(
            keys.fold(0, |all, key| all ^ self.slots[key.hash as usize & (self.slots.len() - 1)].number),
        );
    }

    #[inline]
    pub fn get(&self, key: Key) -> Option<u32> {
        Some(self.slots[self.place_of(key)].number).filter(|&number| number != 0)
    }

    /// The word must be new, and the number not zero.
    pub fn insert(&mut self, word: &[u8], number: u32) {
        self.len += 1;
        if 4 * self.len > 3 * self.slots.len() {
            let larger = vec![Slot::default(); 2 * self.slots.len()];
            std::mem::replace(&mut self.slots, larger)
                .into_iter()
                .filter(|slot| slot.number != 0)
                .for_each(|slot| self.put(slot));
        }
        let (start, end) = padded(word, 0..word.len());
        self.put(Slot { start, end, number });
    }

    fn put(&mut self, slot: Slot) {
        let place = self.place_of(self.key_of((slot.start, slot.end)));
        self.slots[place] = slot;
    }
}
