//! A bounded map from secret keys to what the server holds for clients, who may never come back for it.

use std::collections::HashMap;
use std::time::Instant;

use parking_lot::Mutex;

use crate::server::limits::Capacity;

/// 128 bits from a cryptographic generator.
pub fn random_key() -> String {
    format!("{:032x}", rand::random::<u128>())
}

/// Forgets an entry that has been idle for too long, and the least recently used ones when it is full.
pub struct Registry<V> {
    capacity: Capacity,
    state: Mutex<Entries<V>>,
}

struct Entries<V> {
    entries: HashMap<String, Entry<V>>,
    size_bytes: usize,
}

struct Entry<V> {
    value: V,
    size_bytes: usize,
    used_at: Instant,
}

impl<V> Entries<V> {
    fn remove(&mut self, key: &str) -> Option<Entry<V>> {
        self.entries.remove(key).inspect(|entry| self.size_bytes -= entry.size_bytes)
    }
}

impl<V: Clone> Registry<V> {
    pub fn new(capacity: Capacity) -> Self {
        Self { capacity, state: Mutex::new(Entries { entries: HashMap::new(), size_bytes: 0 }) }
    }

    pub fn insert(&self, key: String, value: V, size_bytes: usize) {
        // Declared before the guard, so that dropping a value, which may be slow, happens outside the lock.
        let mut dropped = Vec::new();
        let mut state = self.state.lock();
        dropped.extend(state.remove(&key));
        let Capacity { max_entries, max_bytes, .. } = self.capacity;
        let fits = |state: &Entries<V>, max_entries| {
            state.entries.len() < max_entries && state.size_bytes + size_bytes <= max_bytes
        };
        if !fits(&state, max_entries) {
            let mut by_age: Vec<_> = state.entries.iter().map(|(key, entry)| (entry.used_at, key.clone())).collect();
            by_age.sort_unstable();
            for (_, oldest) in by_age {
                // Making room for many spreads the cost of the sort.
                if fits(&state, max_entries - max_entries / 16) {
                    break;
                }
                dropped.extend(state.remove(&oldest));
            }
        }
        state.size_bytes += size_bytes;
        state.entries.insert(key, Entry { value, size_bytes, used_at: Instant::now() });
    }

    /// Counts as a use.
    pub fn get(&self, key: &str) -> Option<V> {
        let mut state = self.state.lock();
        let entry = state.entries.get_mut(key).filter(|entry| self.is_fresh(entry))?;
        entry.used_at = Instant::now();
        Some(entry.value.clone())
    }

    pub fn remove(&self, key: &str) -> Option<V> {
        let entry = self.state.lock().remove(key)?;
        self.is_fresh(&entry).then_some(entry.value)
    }

    /// Drops the idle entries, and those that `is_unwanted` picks.
    pub fn sweep(&self, is_unwanted: impl Fn(&V) -> bool) {
        let mut state = self.state.lock();
        let dropped: Vec<_> =
            state.entries.extract_if(|_, entry| !self.is_fresh(entry) || is_unwanted(&entry.value)).collect();
        state.size_bytes -= dropped.iter().map(|(_, entry)| entry.size_bytes).sum::<usize>();
        drop(state);
    }

    pub fn count(&self) -> usize {
        self.state.lock().entries.len()
    }

    fn is_fresh(&self, entry: &Entry<V>) -> bool {
        entry.used_at.elapsed() < self.capacity.max_idle
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use super::*;

    const ROOMY: Capacity = Capacity { max_entries: 100, max_bytes: 100, max_idle: Duration::MAX };

    #[test]
    fn a_full_registry_forgets_the_least_recently_used() {
        let registry = Registry::new(Capacity { max_entries: 2, ..ROOMY });
        registry.insert("a".into(), 1, 0);
        registry.insert("b".into(), 2, 0);
        std::thread::sleep(Duration::from_millis(1));
        registry.get("a");
        registry.insert("c".into(), 3, 0);
        assert_eq!(["a", "b", "c"].map(|key| registry.get(key)), [Some(1), None, Some(3)]);
    }

    #[test]
    fn bytes_are_counted_once_and_bounded() {
        let registry = Registry::new(ROOMY);
        registry.insert("a".into(), 1, 40);
        registry.insert("b".into(), 2, 60);
        registry.insert("b".into(), 3, 60);
        assert_eq!(registry.count(), 2);
        registry.insert("c".into(), 4, 10);
        assert_eq!(["a", "b", "c"].map(|key| registry.get(key)), [None, Some(3), Some(4)]);
    }

    #[test]
    fn an_idle_entry_is_gone_before_the_sweep() {
        let registry = Registry::new(Capacity { max_idle: Duration::ZERO, ..ROOMY });
        registry.insert("a".into(), 1, 0);
        assert_eq!(registry.get("a"), None);
        registry.sweep(|_| false);
        assert_eq!(registry.count(), 0);
    }
}
