//! What is different in a Python file: it has several programs, and most of its text is another server's.

use super::{Document, Sort};
use crate::base::Span;
use crate::driver::traced::Heading;
use crate::tir::parse::host::Extent;
use irc_grammar::python::indent_at;
use std::ops::Range;

/// Where the TVMScript in a Python file is.
#[derive(Default)]
pub struct Layout {
    places: Vec<Span>,
    /// The whole of each function and module.
    scripts: Vec<Span>,
    /// The title, the name and the whole of each function and module that has something to run passes on.
    programs: Vec<(String, Span, Span)>,
}

impl Document {
    fn layout(&self) -> &Layout {
        self.layout.get_or_init(|| {
            let scripts = crate::tir::parse::host::read(&self.file, false, &crate::relax::read::Relax, None);
            let mut programs = Vec::new();
            for script in &scripts.all {
                // The passes need all the values, which the general instance or else the only other must have.
                let exact = |function: Span| {
                    Vec::from_iter(script.instances.iter().filter(|own| own.program.is_exact(function)))
                };
                let is_ready = |function: Span| {
                    exact(function).len() == 1
                        || script.general().program.is_exact(function)
                        || function == script.name
                            && !script.members.is_empty()
                            && script.extent(function) == Extent::Whole
                };
                if script.functions.iter().chain(&script.members).chain([&script.name]).all(|&name| is_ready(name)) {
                    programs.extend(
                        (!script.functions.is_empty()).then(|| (script.title.clone(), script.name, script.whole)),
                    );
                    continue;
                }
                // The module cannot be printed whole, but these can each be.
                let wholes = script
                    .general()
                    .program
                    .module
                    .functions
                    .iter()
                    .filter(|own| script.members.contains(&own.span) && is_ready(own.span))
                    .filter_map(|function| {
                        let at = scripts.places.partition_point(|place| place.end < function.span.start);
                        Some((format!("{}.{}", script.title, function.name), function.span, *scripts.places.get(at)?))
                    });
                programs.extend(wholes);
            }
            Layout {
                scripts: scripts.all.iter().map(|script| script.whole).collect(),
                places: scripts.places,
                programs,
            }
        })
    }

    /// Whether irc has anything to say at `offset`. In a Python file, that is inside TVMScript or on a blank line
    /// that would continue it.
    pub fn is_script(&self, offset: usize) -> bool {
        if !self.file.is_python || self.traced.is_some() {
            return true;
        }
        let (places, text) = (&self.layout().places, &self.file.text);
        places[..places.partition_point(|place| place.start as usize <= offset)].last().is_some_and(|place| {
            let between = text.get(place.end as usize..offset).unwrap_or_default();
            between.trim().is_empty()
                && (!between.contains('\n') || indent_at(text, offset as u32) > indent_at(text, place.start))
        })
    }

    /// The text of the module that `offset` is in or just after, which is all of a file that is not Python.
    pub(super) fn script_around(&self, offset: usize) -> Range<usize> {
        let scripts = if self.file.is_python { &self.layout().scripts[..] } else { &[] };
        let start = |script: &Span| script.start as usize;
        let next = scripts.partition_point(|script| start(script) <= offset);
        scripts[..next].last().map_or(0, start)..scripts.get(next).map_or(usize::MAX, start)
    }

    /// Where to offer to run passes. In a Python file each place has its `entry`.
    pub fn lenses(&self) -> Vec<(Range<usize>, Option<&str>)> {
        if let Some(heading) = Heading::of(&self.file) {
            return vec![(heading.span.range(), None)];
        }
        if self.file.is_python {
            return self.layout().programs.iter().map(|(title, name, _)| (name.range(), Some(&**title))).collect();
        }
        let first = self.outline().into_iter().find(|item| item.sort == Sort::Function);
        first.map(|item| (item.selection, None)).into_iter().collect()
    }

    /// The `entry` for the program of a Python file at `line`, which counts from 0.
    pub fn entry_at(&self, line: usize) -> Option<&str> {
        let lines =
            |whole: &Span| self.file.line_index(whole.start as usize)..=self.file.line_index(whole.end as usize);
        let programs = self.file.is_python.then(|| &self.layout().programs)?;
        programs.iter().find(|(_, _, whole)| lines(whole).contains(&line)).map(|(title, ..)| &**title)
    }
}
