//! Linear maps over GF(2), which is the whole algebra of layouts.
//!
//! Read an integer as a vector of bits, with xor for addition. A map is linear if `f(a ^ b) == f(a) ^ f(b)`, so it is
//! known once the image of each single bit is. Take a tile of 4 x 4, whose element (row, column) has the index
//! `4 * row + column`, and four threads that hold it so:
//!
//! ```text
//!     t0 t0 t1 t1        thread bit 0 -> 0b0010        register bit 0 -> 0b0001
//!     t2 t2 t3 t3        thread bit 1 -> 0b0100        register bit 1 -> 0b1000
//!     t0 t0 t1 t1
//!     t2 t2 t3 t3        register 2 of thread 3 holds 0b1000 ^ 0b0010 ^ 0b0100 = 14, which is (3, 2)
//! ```
//!
//! All else is composition. Transposing the tile is the map `[4, 8, 1, 2]` of indices, and the threads' map followed
//! by it says where the transposed tile lies, with no data moved. Summing each row is `[0, 0, 1, 2]`: thread bit 0
//! then has the image 0, which says that threads 0 and 1 must exchange and end with equal sums. Storing the tile with
//! the column xor the row, so that a column lies in four banks, is `[1, 2, 5, 10]`.

use smallvec::SmallVec;

/// The image of each bit, lowest first.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct LinearMap(SmallVec<[u32; 12]>);

impl FromIterator<u32> for LinearMap {
    fn from_iter<I: IntoIterator<Item = u32>>(images: I) -> Self {
        LinearMap(images.into_iter().collect())
    }
}

/// The mask of the lowest `count` bits.
pub fn low_bits(count: u32) -> u32 {
    ((1u64 << count) - 1) as u32
}

/// Each bit of `mask` on its own, lowest first.
pub fn bits_of(mask: u32) -> impl DoubleEndedIterator<Item = u32> + Clone {
    (0..u32::BITS - mask.leading_zeros()).map(|place| 1 << place).filter(move |bit| mask & bit != 0)
}

/// The bits of `value` that lie under `mask`, moved together.
pub fn extract(value: u32, mask: u32) -> u32 {
    bits_of(mask).enumerate().map(|(place, bit)| u32::from(value & bit != 0) << place).sum()
}

/// The low bits of `value`, spread out to lie under `mask`.
pub fn deposit(value: u32, mask: u32) -> u32 {
    bits_of(mask).enumerate().map(|(place, bit)| bit * (value >> place & 1)).sum()
}

impl LinearMap {
    pub fn identity(bits: u32) -> LinearMap {
        bits_of(low_bits(bits)).collect()
    }

    pub fn images(&self) -> &[u32] {
        &self.0
    }

    pub fn apply(&self, input: u32) -> u32 {
        self.0.iter().enumerate().fold(0, |sum, (place, image)| sum ^ (image * (input >> place & 1)))
    }

    /// This map followed by `next`.
    pub fn then(&self, next: &LinearMap) -> LinearMap {
        self.0.iter().map(|&image| next.apply(image)).collect()
    }

    /// Every bit that an output may have.
    pub fn reach(&self) -> u32 {
        self.0.iter().fold(0, |mask, image| mask | image)
    }

    /// The input bits whose images `chosen` holds for.
    pub fn inputs_where(&self, chosen: impl Fn(u32) -> bool) -> u32 {
        self.0.iter().enumerate().map(|(place, &image)| u32::from(chosen(image)) << place).sum()
    }

    /// The map that undoes this one, if it is one to one from its inputs onto as many bits. By Gaussian elimination.
    pub fn inverse(&self) -> Option<LinearMap> {
        let mut rows: SmallVec<[(u32, u32); 24]> = self.0.iter().copied().zip(bits_of(u32::MAX)).collect();
        for place in 0..rows.len() {
            let pivot = (place..rows.len()).find(|&row| rows[row].0 >> place & 1 == 1)?;
            rows.swap(place, pivot);
            let (image, input) = rows[place];
            for (_, row) in rows.iter_mut().enumerate().filter(|(at, row)| *at != place && row.0 >> place & 1 == 1) {
                *row = (row.0 ^ image, row.1 ^ input);
            }
        }
        rows.iter().zip(bits_of(u32::MAX)).map(|(&(image, input), bit)| (image == bit).then_some(input)).collect()
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn maps() -> impl Strategy<Value = LinearMap> {
        prop::collection::vec(0..64u32, 6).prop_map(LinearMap::from_iter)
    }

    proptest! {
        #[test]
        fn maps_are_linear(map in maps(), a in 0..64u32, b in 0..64u32) {
            prop_assert_eq!(map.apply(a ^ b), map.apply(a) ^ map.apply(b));
        }

        #[test]
        fn composing_applies_one_after_the_other(first in maps(), second in maps(), input in 0..64u32) {
            prop_assert_eq!(first.then(&second).apply(input), second.apply(first.apply(input)));
        }

        #[test]
        fn exactly_the_maps_that_lose_nothing_have_an_inverse(map in maps()) {
            let loses_nothing = (1..64).all(|input| map.apply(input) != 0);
            prop_assert_eq!(map.inverse().map(|inverse| map.then(&inverse)), loses_nothing.then(|| LinearMap::identity(6)));
        }

        #[test]
        fn deposit_undoes_extract(value: u32, mask: u32) {
            prop_assert_eq!(deposit(extract(value, mask), mask), value & mask);
        }
    }
}
