//! The times that `irc run --repeat` and `--profile` report.

use crate::base::text::{count, printable};
use crate::base::{Diagnostic, Sources, Span, diagnostic, render};
use crate::tir::analysis::traffic::{Cost, Count, Space};
use crate::vm::{Timing, Usage};
use indexmap::IndexMap;
use std::collections::BTreeMap;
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
    /// What the interpreter counted in place of those times.
    pub(super) traffic: Option<BTreeMap<Span, Cost>>,
    /// Where a graph's operators are to leave their ranges, if those are wanted.
    pub statistics: Option<super::operators::Statistics>,
}

fn median(mut times: Vec<Duration>) -> f64 {
    times.sort();
    times.get(times.len() / 2).map_or(0.0, |time| time.as_secs_f64() * 1e3)
}

/// A row for each access, from the one that wastes the most down.
fn traffic_table(costs: &BTreeMap<Span, Cost>, sources: &Sources) -> String {
    let mut rows = Vec::from_iter(costs);
    rows.sort_by_key(|(_, cost)| std::cmp::Reverse(cost.total.taken - cost.total.ideal));
    let lines = rows.into_iter().map(|(span, cost)| {
        let (Count { taken, ideal }, (file, start, _)) = (cost.total, render::place(sources, *span));
        let space = if cost.space == Space::Global { "global" } else { "shared" };
        let place = printable(&format!("{file}:{}:{}", start.line, start.column));
        format!("{:10}  {taken:12}  {ideal:10}  {space}  {place}: {}\n", cost.requests, cost.describe())
    });
    match costs.is_empty() {
        true => "no kernel touched global or shared memory, so there is nothing to count\n".to_owned(),
        false => {
            format!("{:>10}  transactions  {:>10}  memory  access\n{}", "requests", "ideal", String::from_iter(lines))
        }
    }
}

impl Timer {
    pub fn start(runs: u32) -> Timer {
        let (prepared, times, usage, is_profiling, profiles, traffic, statistics) = Default::default();
        Timer {
            start: Instant::now(),
            prepared,
            runs: runs as usize,
            times,
            usage,
            is_profiling,
            profiles,
            traffic,
            statistics,
        }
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
        if let Some(costs) = &self.traffic {
            return traffic_table(costs, sources);
        }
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
