//! Hostile nodes. Every block repeats the input, so a node may be its own child, any number of times.

use async_trait::async_trait;
use bytes::Bytes;
use futures::executor::block_on;

use super::node::{self, Child};
use super::{Tree, TreeReader, read_pages};
use crate::block::{BLOCK_BYTES, BlockId, BlockSource, SealingKey, Slice};
use crate::error::Result;
use crate::hostile::Parser;

struct Repeating(Bytes);

fn key() -> SealingKey {
    SealingKey::new(&[0; 32])
}

impl Repeating {
    /// It is the plaintext of a batch's first block, under a salt of zeros.
    fn new(bytes: &[u8]) -> Self {
        let mut block: Vec<_> = bytes.iter().copied().cycle().take(BLOCK_BYTES).collect();
        key().apply(&[0; 16], 0, &mut block);
        Self(block.into())
    }
}

#[async_trait]
impl BlockSource for Repeating {
    async fn read(&self, slices: &[Slice]) -> Vec<Option<Bytes>> {
        slices.iter().map(|slice| Some(self.0.slice(slice.range()))).collect()
    }
}

/// A node of 512 bytes, whose children are all that node.
fn own_parent(children: u8) -> Vec<u8> {
    const LENGTH: usize = 512;
    let child = |place| Child { separator: vec![place], length: LENGTH, summary: Vec::new() };
    let mut node = node::encode(0, &[[0; 16]], &[BlockId([0; 32])], &(0..children).map(child).collect::<Vec<_>>());
    node.resize(LENGTH, 0);
    node
}

/// The last byte is the tree's height.
pub(crate) const NODES: Parser = Parser { name: "nodes", samples: || vec![own_parent(1), own_parent(9)], read };

fn read(bytes: &[u8]) -> Result<()> {
    let tree = Tree { height: bytes.last().copied().unwrap_or(0), top: Bytes::copy_from_slice(bytes) };
    let (reader, source) = (TreeReader::new(&tree, &key())?, Repeating::new(bytes));
    let found = block_on(reader.find(&[vec![1]..vec![1, 0], vec![3]..vec![5]], &source))?;
    block_on(read_pages(&found.0, &key(), &source))?;
    block_on(reader.select(|page| page.summary::<()>().map(|()| true), &source))?;
    Ok(())
}

#[cfg(test)]
mod limits {
    use super::*;
    use crate::testing::assert_refused;
    use crate::tree::RecordReader;

    #[test]
    fn a_tree_cannot_be_too_deep_or_stand_for_more_than_it_holds() {
        let with_height = |mut node: Vec<u8>, height| {
            node[511] = height;
            read(&node)
        };
        with_height(own_parent(1), 6).unwrap();
        assert_refused(with_height(own_parent(1), 7), "too deep");
        assert_refused(with_height(own_parent(60), 6), "out of order");
    }

    fn node_of(separator: Vec<u8>, length: usize) -> Vec<u8> {
        let (salts, ids) = (vec![[0; 16]; 1 << 10], vec![BlockId([0; 32]); 1 << 14]);
        let child = |separator| Child { separator, length, summary: Vec::new() };
        [node::encode(0, &salts, &ids, &[child(vec![1]), child(separator)]), vec![0]].concat()
    }

    #[test]
    fn keys_pages_and_reads_are_bounded() {
        read(&node_of(vec![2; 255], 1)).unwrap();
        assert_refused(read(&node_of(vec![2; 256], 1)), "too long");
        assert_refused(read(&node_of(vec![2], (128 << 20) + 1)), "256 MiB");
        assert_refused(RecordReader::new(&[0; 9000]).find(b"z"), "too many records");
    }
}
