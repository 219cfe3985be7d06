//! The times that `irc run --repeat` reports.

use crate::base::{Diagnostic, diagnostic};
use crate::executor::Usage;
use std::time::{Duration, Instant};

pub struct Timer {
    start: Instant,
    /// How long it was until the first run began.
    prepared: Duration,
    runs: usize,
    times: Vec<Duration>,
    /// What a compiled Relay program took.
    pub usage: Option<Usage>,
}

impl Timer {
    pub fn start(runs: u32) -> Timer {
        Timer { start: Instant::now(), prepared: Duration::ZERO, runs: runs as usize, times: Vec::new(), usage: None }
    }

    /// Times one run.
    pub fn time<T>(&mut self, work: impl FnOnce() -> T) -> T {
        if self.times.is_empty() {
            self.prepared = self.start.elapsed();
        }
        let start = Instant::now();
        let result = work();
        self.times.push(start.elapsed());
        result
    }

    pub fn wants_more(&self) -> bool {
        self.times.len() < self.runs
    }

    /// Times all the runs, or those up to one that fails, and gives what the last one gave.
    pub fn repeat<T>(&mut self, mut work: impl FnMut() -> (T, Vec<Diagnostic>)) -> (T, Vec<Diagnostic>) {
        loop {
            let ran = self.time(&mut work);
            if !self.wants_more() || diagnostic::has_errors(&ran.1) {
                return ran;
            }
        }
    }

    pub fn report(mut self) -> String {
        self.times.sort();
        let median = self.times.get(self.times.len() / 2).copied().unwrap_or_default();
        let [prepared, median] = [self.prepared, median].map(|took| took.as_secs_f64() * 1e3);
        let usage = self.usage.map_or(String::new(), |Usage { memory, copies }| {
            format!("memory: {memory} bytes\ncopies between devices: {copies}\n")
        });
        format!("compile: {prepared:.3} ms\nrun: {median:.3} ms (the median of {})\n{usage}", self.times.len())
    }
}
