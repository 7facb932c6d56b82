//! A map that forgets the entry which was used longest ago.

use std::hash::Hash;

use rustc_hash::FxHashMap;

pub(super) struct Recent<K, V> {
    entries: FxHashMap<K, (u64, V)>,
    most: usize,
    clock: u64,
}

impl<K: Clone + Eq + Hash, V> Recent<K, V> {
    pub fn new(most: usize) -> Self {
        Recent { entries: FxHashMap::default(), most, clock: 0 }
    }

    /// The key's value, and whether it was there before.
    pub fn entry(&mut self, key: K, make: impl FnOnce() -> V) -> (&mut V, bool) {
        let is_known = self.entries.contains_key(&key);
        if !is_known && self.entries.len() >= self.most {
            let oldest = self.entries.values().map(|&(used, _)| used).min();
            self.entries.retain(|_, &mut (used, _)| Some(used) != oldest);
        }
        self.clock += 1;
        let (used, value) = self.entries.entry(key).or_insert_with(|| (0, make()));
        *used = self.clock;
        (value, is_known)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_entry_that_was_used_longest_ago_goes() {
        let mut recent = Recent::new(2);
        let known = [1, 2, 1, 3, 1, 2].map(|key| recent.entry(key, || ()).1);
        assert_eq!(known, [false, false, true, false, true, false]);
    }
}
