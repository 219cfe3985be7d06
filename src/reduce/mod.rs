//! Shrinks a program while something stays true of it.
//!
//! Each way to shrink has numbered places at which it applies. The search tries a run of places at once, and halves
//! the run when that fails. A candidate counts only if it is well formed, and is shorter or has smaller sizes, so the search ends.

mod relax;
mod relay;
mod sizes;
mod tir;

use crate::base::{Sources, diagnostic};
use crate::driver::{Module, Purpose};
use crate::relay::print::without_metadata;
use rustc_hash::FxHashSet;
use std::ops::Range;

/// Counts the places that a walk passes, and says which of them to change.
struct Places {
    chosen: Range<usize>,
    seen: usize,
}

impl Places {
    fn next(&mut self) -> bool {
        self.seen += 1;
        self.chosen.contains(&(self.seen - 1))
    }
}

/// The ways for graphs come first, and then those for TIR functions.
fn ways(program: &Module) -> impl Iterator<Item = usize> + use<> {
    let (has_graph, has_tir) = (program.has_graph(), !program.tir.functions.is_empty());
    (0..relay::WAYS.len() + tir::WAYS.len())
        .filter(move |&way| if way < relay::WAYS.len() { has_graph } else { has_tir })
}

/// The program with the chosen places changed, and how many places it had.
fn shrunk(program: &Module, way: usize, chosen: Range<usize>) -> (Module, usize) {
    let mut places = Places { chosen, seen: 0 };
    let mut changed = match way.checked_sub(relay::WAYS.len()) {
        Some(way) => Module { tir: tir::shrink(&program.tir, tir::WAYS[way], &mut places), ..program.clone() },
        None if let Some(written) = &program.relax => {
            Module { relax: Some(relax::shrink(written, relay::WAYS[way], &mut places).into()), ..program.clone() }
        }
        None => relay::shrink(program, relay::WAYS[way], &mut places),
    };
    // The graphs of Relax are made again when its text is read.
    changed.defs.retain(|_| program.relax.is_none());
    (changed, places.seen)
}

/// A Relay program's metadata is not counted in its lines, since it is not for reading.
pub fn lines(text: &str) -> usize {
    without_metadata(text).lines().filter(|line| !line.trim().is_empty()).count()
}

pub struct Reducer<'r, E> {
    pub best: Module,
    pub text: String,
    /// Whether the text of a candidate is still of interest. One that is, is the best so far.
    pub test: &'r mut dyn FnMut(&str) -> Result<bool, E>,
}

impl<E> Reducer<'_, E> {
    pub fn run(&mut self) -> Result<(), E> {
        let mut tried = FxHashSet::default();
        loop {
            let before = self.text.clone();
            for way in ways(&self.best) {
                self.sweep(way, &mut tried)?;
            }
            // A size changes in every place at once, so it has the best chance in what is left at the end.
            if self.text == before {
                self.shrink_sizes(&mut tried)?;
            }
            if self.text == before {
                return Ok(());
            }
        }
    }

    fn shrink_sizes(&mut self, tried: &mut FxHashSet<u64>) -> Result<(), E> {
        for mut size in sizes::sizes(&self.text) {
            while let Some(smaller) = self.shrink_size(size, tried)? {
                size = smaller;
            }
        }
        Ok(())
    }

    /// Tries a size as 1, 2, a half and one less. It changes alone, with its multiples as a tiled loop needs, or with
    /// its neighbours as a bound or a padded size does.
    fn shrink_size(&mut self, size: u64, tried: &mut FxHashSet<u64>) -> Result<Option<u64>, E> {
        for new in
            [1, 2, size / 2].into_iter().chain((size <= 16).then_some(size - 1)).filter(|new| (1..size).contains(new))
        {
            let changes: [&dyn Fn(u64) -> u64; 3] = [
                &|own| if own == size { new } else { own },
                &|own| if own % size == 0 { own / size * new } else { own },
                &|own| if own.abs_diff(size) <= 2 { own.saturating_sub(size - new) } else { own },
            ];
            for change in changes {
                let file = Sources::default().add("", sizes::replaced(&self.text, change));
                let (candidate, problems) = Module::read(&file, self.best.spelling(), Purpose::Inspect);
                if !diagnostic::has_errors(&problems) && self.attempt(candidate, tried)? {
                    return Ok(Some(new));
                }
            }
        }
        Ok(None)
    }

    fn sweep(&mut self, way: usize, tried: &mut FxHashSet<u64>) -> Result<(), E> {
        let mut count = shrunk(&self.best, way, 0..0).1;
        let mut run = count;
        while run > 0 {
            // From the end, since a use can go before its definition can.
            let mut end = count;
            while end > 0 {
                let start = end.saturating_sub(run);
                if self.attempt(shrunk(&self.best, way, start..end).0, tried)? {
                    count = shrunk(&self.best, way, 0..0).1;
                }
                end = start.min(count);
            }
            run = if run == 1 { 0 } else { run.div_ceil(2).min(count) };
        }
        Ok(())
    }

    fn attempt(&mut self, mut candidate: Module, tried: &mut FxHashSet<u64>) -> Result<bool, E> {
        use std::hash::BuildHasher;
        if !candidate.settle(true).is_empty() {
            return Ok(false);
        }
        let (text, size) = (candidate.print(false), |text: &str| (lines(text), text.len(), sizes::total(text)));
        if size(&text) >= size(&self.text) || !tried.insert(rustc_hash::FxBuildHasher.hash_one(&text)) {
            return Ok(false);
        }
        let (again, problems) =
            Module::read(&Sources::default().add("", &*text), candidate.spelling(), Purpose::Inspect);
        let is_kept = !diagnostic::has_errors(&problems) && (self.test)(&text)?;
        if is_kept {
            (self.best, self.text) = (again, text);
        }
        Ok(is_kept)
    }
}
