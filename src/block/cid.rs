//! What IPFS calls a block: a CID of version 1, with the raw codec and a BLAKE3 hash.

use std::str::FromStr;

use cid::Cid;
use cid::multihash::Multihash;

use super::BlockId;
use crate::error::Error;

/// From the multicodec table.
const RAW: u64 = 0x55;
const BLAKE3: u64 = 0x1e;

impl BlockId {
    /// The id of any bytes.
    pub(crate) fn of(bytes: &[u8]) -> Self {
        Self(*blake3::hash(bytes).as_bytes())
    }

    /// The same id as a CID.
    pub fn cid(&self) -> Cid {
        Cid::new_v1(RAW, Multihash::wrap(BLAKE3, &self.0).expect("a multihash has room for 32 bytes"))
    }

    /// IPFS names bytes by their hash alone, whatever the codec.
    pub fn from_cid(cid: &Cid) -> Option<Self> {
        cid.hash().digest().try_into().ok().filter(|_| cid.hash().code() == BLAKE3).map(Self)
    }
}

impl FromStr for BlockId {
    type Err = Error;

    /// Reads a CID in any base.
    fn from_str(text: &str) -> Result<Self, Error> {
        let cid = Cid::from_str(text.trim().trim_matches(['"', '\''])).ok();
        cid.as_ref().and_then(Self::from_cid).ok_or_else(|| Error::BadCid(text.to_owned()))
    }
}
