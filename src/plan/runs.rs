//! A flat list that is divided into consecutive runs, such as the rows of each batch.

/// Items, and the index at which each run ends.
pub(super) struct Runs<T> {
    pub items: Vec<T>,
    pub ends: Vec<usize>,
}

impl<T> Runs<T> {
    pub fn with_capacity(items: usize) -> Self {
        Self { items: Vec::with_capacity(items), ends: Vec::new() }
    }

    pub fn close(&mut self) {
        self.ends.push(self.items.len());
    }

    pub fn get(&self, run: u64) -> &[T] {
        let run = run as usize;
        &self.items[run.checked_sub(1).map_or(0, |before| self.ends[before])..self.ends[run]]
    }
}
