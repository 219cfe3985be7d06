//! The times that `irc run --repeat` and `--profile` report.

use crate::base::text::{count, printable};
use crate::base::{Diagnostic, Sources, diagnostic, render};
use crate::vm::{Timing, Usage};
use indexmap::IndexMap;
use std::time::{Duration, Instant};

pub struct Timer {
    start: Instant,
    /// How long it was until the first run began.
    prepared: Duration,
    runs: usize,
    times: Vec<Duration>,
    /// What a compiled graph took.
    pub(super) usage: Option<Usage>,
    /// Whether as many runs again are to time each kernel. They come after the others, since they wait for each one.
    pub is_profiling: bool,
    pub(super) profiles: Vec<Vec<Timing>>,
}

fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times.get(times.len() / 2).map_or(0.0, |time| time.as_secs_f64() * 1e3)
}

impl Timer {
    pub fn start(runs: u32) -> Timer {
        let (prepared, times, usage, is_profiling, profiles) = Default::default();
        Timer { start: Instant::now(), prepared, runs: runs as usize, times, usage, is_profiling, profiles }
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

    pub fn wants_profile(&self) -> bool {
        self.is_profiling && self.profiles.len() < self.runs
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

    pub fn report(&self) -> String {
        let (prepared, run) = (self.prepared.as_secs_f64() * 1e3, median(self.times.clone()));
        let usage = self.usage.map_or(String::new(), |Usage { memory, copies }| {
            format!("memory: {memory} bytes\ncopies between devices: {copies}\n")
        });
        format!("compile: {prepared:.3} ms\nrun: {run:.3} ms (the median of {})\n{usage}", self.times.len())
    }

    /// A row for each kernel at each place that calls it, from the slowest down.
    pub fn profile(&self, sources: &Sources) -> String {
        let mut sites = IndexMap::<_, (usize, Vec<Duration>)>::new();
        for Timing { kernel, span, calls, time } in self.profiles.iter().flatten() {
            sites.entry((kernel, *span)).or_insert((*calls, Vec::new())).1.push(*time);
        }
        let mut rows: Vec<_> = sites.into_iter().map(|(site, (calls, times))| (median(times), calls, site)).collect();
        rows.sort_by(|a, b| b.0.total_cmp(&a.0));
        let (total, calls) = (rows.iter().fold(0.0, |total, row| total + row.0), rows.iter().map(|row| row.1).sum());
        let width = rows.iter().map(|(_, _, (kernel, _))| kernel.chars().count()).fold("kernel".len(), usize::max);
        let mut text = format!("{:>10}  {:>6}  {:>5}  {:width$}  line\n", "ms", "share", "calls", "kernel");
        for (time, calls, (kernel, span)) in &rows {
            let ((file, start, _), share) =
                (render::place(sources, *span), 100.0 * time / total.max(f64::MIN_POSITIVE));
            text +=
                &printable(&format!("{time:10.3}  {share:5.1}%  {calls:5}  {kernel:width$}  {file}:{}", start.line));
            text.push('\n');
        }
        text + &format!(
            "{total:10.3}  in {} (each row is the median of {})\n",
            count(calls, "call"),
            self.profiles.len()
        )
    }
}
