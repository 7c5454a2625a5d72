//! Keeps the few values that were used last.

use std::{
    collections::VecDeque,
    sync::{Mutex, MutexGuard, PoisonError},
};

use crate::model::Result;

/// A small map that drops the entry which was used longest ago when it is full.
pub(super) struct Cache<K, V> {
    capacity: usize,
    /// The entry that was used last is first.
    entries: Mutex<VecDeque<(K, V)>>,
}

impl<K: PartialEq, V: Clone> Cache<K, V> {
    pub(super) fn new(capacity: usize) -> Self {
        Self {
            capacity,
            entries: Mutex::default(),
        }
    }

    pub(super) fn get(&self, key: &K) -> Option<V> {
        let mut entries = lock(&self.entries);
        let position = entries.iter().position(|(other, _)| other == key)?;
        let entry = entries.remove(position)?;
        let value = entry.1.clone();
        entries.push_front(entry);
        Some(value)
    }

    pub(super) fn insert(&self, key: K, value: V) {
        let mut entries = lock(&self.entries);
        entries.retain(|(other, _)| *other != key);
        entries.push_front((key, value));
        entries.truncate(self.capacity);
    }

    /// The key's value, which is made if it is not there. Other keys can be read meanwhile, and an error is not kept.
    pub(super) fn get_or_make(&self, key: K, make: impl FnOnce() -> Result<V>) -> Result<V> {
        if let Some(value) = self.get(&key) {
            return Ok(value);
        }
        let value = make()?;
        self.insert(key, value.clone());
        Ok(value)
    }

    pub(super) fn remove(&self, key: &K) {
        lock(&self.entries).retain(|(other, _)| other != key);
    }
}

/// Locks a mutex even if a request panicked while it held it, so that one fault does not end the page.
pub(super) fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_value_that_was_used_longest_ago_makes_room() {
        let cache = Cache::new(2);
        cache.insert("a", 1);
        cache.insert("b", 2);
        assert_eq!(cache.get_or_make("a", || Ok(9)), Ok(1));
        cache.insert("c", 3);
        assert_eq!(["a", "b", "c"].map(|key| cache.get(&key)), [Some(1), None, Some(3)]);
    }
}
