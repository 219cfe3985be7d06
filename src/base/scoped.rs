//! A map for things that have scopes.

/// A map whose entries last until the scope that made them is left.
pub struct ScopedMap<K, V> {
    /// Each value with the depth of the scope that made it.
    map: rustc_hash::FxHashMap<K, (V, usize)>,
    replaced: Vec<(K, Option<(V, usize)>)>,
    marks: Vec<usize>,
}

impl<K, V> Default for ScopedMap<K, V> {
    fn default() -> Self {
        ScopedMap { map: Default::default(), replaced: Vec::new(), marks: Vec::new() }
    }
}

impl<K: Clone + Eq + std::hash::Hash, V> ScopedMap<K, V> {
    pub fn enter(&mut self) {
        self.marks.push(self.replaced.len());
    }

    pub fn leave(&mut self) {
        let mark = self.marks.pop().unwrap_or(0);
        for (key, earlier) in self.replaced.drain(mark..).rev() {
            match earlier {
                Some(entry) => self.map.insert(key, entry),
                None => self.map.remove(&key),
            };
        }
    }

    pub fn insert(&mut self, key: K, value: V) {
        let earlier = self.map.insert(key.clone(), (value, self.marks.len()));
        self.replaced.push((key, earlier));
    }

    /// How many scopes are open.
    pub fn depth(&self) -> usize {
        self.marks.len()
    }

    /// For the rest of the current scope, gives `key` the entry that it has in the scope at `depth`, or none.
    pub fn revert(&mut self, key: K, depth: usize)
    where
        V: Clone,
    {
        let is_outer = self.map.get(&key).is_some_and(|entry| entry.1 <= depth);
        let Some(&mark) = self.marks.get(depth).filter(|_| !is_outer) else { return };
        let hidden = match self.replaced[mark..].iter().find(|(own, _)| *own == key).and_then(|(_, old)| old.clone()) {
            Some((value, _)) => self.map.insert(key.clone(), (value, self.marks.len())),
            None => self.map.remove(&key),
        };
        self.replaced.push((key, hidden));
    }

    pub fn get(&self, key: &K) -> Option<&V> {
        self.map.get(key).map(|(value, _)| value)
    }

    pub fn contains(&self, key: &K) -> bool {
        self.map.contains_key(key)
    }

    /// Whether the current scope itself made an entry for `key`.
    pub fn is_innermost(&self, key: &K) -> bool {
        self.map.get(key).is_some_and(|(_, depth)| *depth == self.marks.len())
    }

    /// In no particular order.
    pub fn keys(&self) -> impl Iterator<Item = &K> {
        self.map.keys()
    }
}
