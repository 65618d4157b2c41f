//! A Bloom filter of a routing key's words, which rules out most topic patterns without the key.

use bytes::Bytes;

use super::topic::words;

/// With keys of three words, one word lets through about one wrong key in 100,000.
const BITS_PER_WORD: u32 = 6;

/// Snapshots store it, so the hash must not change.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) struct Words(u128);

impl Words {
    /// For a key that is not known.
    pub const ANY: Self = Self(u128::MAX);

    pub fn of_keys<'a>(keys: impl Iterator<Item = &'a [u8]>) -> Self {
        Self::of(keys.flat_map(words))
    }

    /// The words that a key must have to match.
    pub fn of_pattern(pattern: &[u8]) -> Self {
        Self::of(words(pattern).filter(|word| !matches!(*word, b"*" | b"#")))
    }

    fn of<'a>(words: impl Iterator<Item = &'a [u8]>) -> Self {
        let bits = |word| {
            // A checksum is linear, and multiplying spreads it over more bits than it has.
            let hash = (u64::from(crc32fast::hash(word)) + 1).wrapping_mul(0x9e37_79b9_7f4a_7c15);
            (1..=BITS_PER_WORD).map(move |index| 1 << (hash >> (64 - 7 * index) & 127))
        };
        Self(words.flat_map(bits).fold(0, |all, bit: u128| all | bit))
    }

    pub fn may_include(self, other: Self) -> bool {
        self.0 & other.0 == other.0
    }

    pub fn to_bytes(self) -> Bytes {
        Bytes::copy_from_slice(&self.0.to_le_bytes())
    }

    pub fn from_bytes(bytes: &[u8]) -> Self {
        bytes.try_into().map_or(Self::ANY, |bytes| Self(u128::from_le_bytes(bytes)))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn of_key(key: &str) -> Words {
        Words::of_keys([key.as_bytes()].into_iter())
    }

    #[test]
    fn a_key_passes_every_pattern_that_it_matches() {
        for pattern in ["fx.eur.spot", "fx.*.spot", "#.eur.#", "*.*.*", "#"] {
            assert!(of_key("fx.eur.spot").may_include(Words::of_pattern(pattern.as_bytes())));
        }
        assert!(of_key("").may_include(Words::of_pattern(b"")));
        assert!(of_key("fx.").may_include(Words::of_pattern(b"*.")));
    }

    #[test]
    fn few_other_keys_pass() {
        let wanted = Words::of_pattern(b"eq.*.7");
        let keys = (0..50_000).map(|number| of_key(&format!("eq.nyse.{number}")));
        assert!(keys.filter(|key| key.may_include(wanted)).count() < 10);
    }

    #[test]
    fn the_stored_form_stays_the_same() {
        assert_eq!(of_key("fx.eur"), Words(0x0000_4900_0000_8400_a088_2200_0008_0000));
        assert_eq!(Words::from_bytes(&of_key("fx.eur").to_bytes()), of_key("fx.eur"));
        assert_eq!(Words::from_bytes(&[]), Words::ANY);
    }
}
