//! Gives variables and buffers names that are unique in their scope, and declares those that the
//! program names without defining them.

use super::Printer;
use crate::base::names::identifier;
use crate::tir::ir::*;
use crate::tir::visit::{Visit, walk_buffer};
use rustc_hash::FxHashMap;
use std::borrow::Cow;

/// A body that is being printed.
pub struct Frame {
    pub indent: usize,
    /// The number of its last statement.
    pub end: u32,
    /// Where its current statement starts, which is where a declaration goes.
    line_start: usize,
    /// Which of TVM's two habits in the branch of an `if` applies to declarations for this body.
    pub habit: Habit,
    /// Whether this is a branch with one statement in it.
    pub is_branch_of_one: bool,
    /// What was named here, and how it was written before.
    defined: Vec<(usize, Option<PrintedName>)>,
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Habit {
    None,
    /// The statement that owns this body is all there is in a branch, and they go before it.
    BeforeOwner,
    /// This body is a branch that starts with a binder, and they go before that, at this offset.
    BeforeBinder(usize),
}

impl Frame {
    pub fn new(indent: usize, end: u32) -> Frame {
        Frame { indent, end, line_start: 0, habit: Habit::None, is_branch_of_one: false, defined: Vec::new() }
    }

    /// A scope inside an expression, where nothing can be declared.
    pub fn without_lines() -> Frame {
        Frame::new(0, 0)
    }
}

struct PrintedName {
    text: Name,
    /// The frame that it lasts for.
    frame: usize,
}

pub struct Names {
    written: FxHashMap<usize, PrintedName>,
    /// For each name that was ever given: whether it is in use, and how far the output had come
    /// when it was last given up.
    given: FxHashMap<Name, (bool, usize)>,
    /// For each stem, a suffix below which all are taken. It keeps a long run of one name linear.
    least_free: FxHashMap<Box<str>, u32>,
}

impl Names {
    pub fn new(reserved: impl Iterator<Item = Name>) -> Names {
        let given = reserved.map(|name| (name, (true, 0))).collect();
        Names { written: FxHashMap::default(), given, least_free: FxHashMap::default() }
    }

    /// A name like `hint` that has not been in use since the output was `since` bytes long.
    fn take(&mut self, hint: &Name, since: usize) -> Name {
        let stem: Name = match identifier(hint) {
            Cow::Borrowed(_) => hint.clone(),
            Cow::Owned(cleaned) => cleaned.into(),
        };
        let is_free = |(in_use, released): &(bool, usize)| !in_use && *released <= since;
        let entry = self.given.entry(stem.clone()).or_default();
        if is_free(entry) {
            entry.0 = true;
            return stem;
        }
        let suffix = self.least_free.entry((*stem).into()).or_insert(1);
        loop {
            let name = Name::from(format!("{stem}_{suffix}"));
            *suffix += 1;
            let entry = self.given.entry(name.clone()).or_default();
            if is_free(entry) {
                entry.0 = true;
                return name;
            }
        }
    }

    fn release(&mut self, name: &Name, at: usize) {
        let Some(entry) = self.given.get_mut(name) else { return };
        *entry = (false, at);
        if let Some((stem, Ok(suffix @ 1..))) = name.rsplit_once('_').map(|(stem, suffix)| (stem, suffix.parse()))
            && let Some(least) = self.least_free.get_mut(stem)
        {
            *least = suffix.min(*least);
        }
    }
}

/// The innermost frame that names one of a buffer's fields.
struct DeepestField<'n>(&'n Names, Option<usize>);

impl Visit for DeepestField<'_> {
    fn use_var(&mut self, var: &Var, _: crate::base::Span) {
        self.1 = self.1.max(self.0.written.get(&var.id()).map(|written| written.frame));
    }

    fn use_buffer(&mut self, buffer: &Buffer, _: crate::base::Span) {
        self.1 = self.1.max(self.0.written.get(&buffer.id()).map(|written| written.frame));
    }
}

impl Printer {
    pub(super) fn frame(&mut self) -> &mut Frame {
        let last = self.frames.len() - 1;
        &mut self.frames[last]
    }

    /// Starts a statement of the innermost body, and gives the offset at which its text begins.
    pub(super) fn start_line(&mut self) -> usize {
        self.frame().line_start = self.out.len();
        self.continue_statement()
    }

    /// Starts a line, such as `else:`, before which nothing may be declared.
    pub(super) fn continue_statement(&mut self) -> usize {
        let indent = self.frame().indent;
        self.out.extend(std::iter::repeat_n("    ", indent));
        self.out.len()
    }

    pub(super) fn close_frame(&mut self) {
        for (id, earlier) in self.frames.pop().into_iter().flat_map(|frame| frame.defined).rev() {
            let ended = match earlier {
                Some(earlier) => self.names.written.insert(id, earlier),
                None => self.names.written.remove(&id),
            };
            ended.iter().for_each(|ended| self.names.release(&ended.text, self.out.len()));
        }
    }

    pub(super) fn name_of(&self, id: usize) -> Option<Name> {
        self.names.written.get(&id).map(|written| written.text.clone())
    }

    /// Says how a variable or a buffer is written for as long as `frame` is open.
    pub(super) fn write_as(&mut self, id: usize, text: Name, frame: usize) {
        let earlier = self.names.written.insert(id, PrintedName { text, frame });
        self.frames[frame].defined.push((id, earlier));
    }

    /// Names a variable or a buffer for as long as `frame` is open.
    pub(super) fn define_in(&mut self, frame: usize, id: usize, hint: &Name) -> Name {
        let name = self.names.take(hint, usize::MAX);
        self.write_as(id, name.clone(), frame);
        name
    }

    pub(super) fn define(&mut self, id: usize, hint: &Name) -> Name {
        self.define_in(self.frames.len() - 1, id, hint)
    }

    /// Declares `var` ahead of the statement that defines it, if it is also named outside that.
    pub(super) fn declare_if_loose(&mut self, var: &Var) {
        if self.usage.var(var).is_loose && self.name_of(var.id()).is_none() {
            self.declare(var, None);
        }
    }

    /// The name under which a statement defines `var`: that of its declaration, if it has one.
    pub(super) fn define_var(&mut self, var: &Var) -> Name {
        self.name_of(var.id()).unwrap_or_else(|| self.define(var.id(), &var.name))
    }

    pub(super) fn var(&mut self, var: &Var) {
        match self.names.written.get(&var.id()) {
            Some(written) => self.out.push_str(&written.text),
            None if self.frames.is_empty() => self.put(&var.name),
            None => {
                // The reader knows such a variable for a thread only by its name.
                let tag = self.usage.thread_tag(var).filter(|tag| tag_from_name(&var.name) != Some(tag)).cloned();
                let name = self.declare(var, tag.as_deref());
                self.put(&name);
            }
        }
    }

    pub(super) fn buffer(&mut self, buffer: &Buffer) {
        match self.names.written.get(&buffer.id()) {
            Some(written) => self.out.push_str(&written.text),
            None if self.frames.is_empty() => self.put(&buffer.name),
            None => {
                let mut deepest = DeepestField(&self.names, None);
                walk_buffer(&mut deepest, buffer, buffer.span);
                let (frame, at) = self.place_for(self.usage.buffer(buffer).last, deepest.1);
                let name = self.insert(at, |this| this.buffer_declaration(buffer, frame));
                self.put(&name);
            }
        }
    }

    /// Adds `x = T.int32()`, or with a tag `x = T.env_thread(tag)`, before the first use.
    pub(super) fn declare(&mut self, var: &Var, tag: Option<&str>) -> Name {
        let (frame, at) = self.place_for(self.usage.var(var).last, None);
        // The reader would take an earlier loop of the same name for this variable's definition.
        let name = self.names.take(&var.name, at);
        self.write_as(var.id(), name.clone(), frame);
        self.insert(at, |this| {
            this.put(&format!("{}{name} = ", "    ".repeat(this.frames[frame].indent)));
            match tag {
                Some(tag) => this.env_thread(var, tag),
                None => this.declaration(var),
            }
            this.put("\n");
        });
        name
    }

    /// The innermost frame that reaches statement `last` and is not outside the frame `fields`, and
    /// the offset at which a declaration goes there.
    fn place_for(&self, last: u32, fields: Option<usize>) -> (usize, usize) {
        let covering = self.frames.iter().rposition(|frame| frame.end >= last && frame.indent > 0).unwrap_or(0);
        let index = covering.max(fields.unwrap_or(0));
        match self.frames[index].habit {
            Habit::BeforeOwner if fields < Some(index) => (index - 1, self.frames[index - 1].line_start),
            Habit::BeforeBinder(at) if fields < Some(index) => (index, at),
            _ => (index, self.frames[index].line_start),
        }
    }

    /// Puts what `write` writes at the offset `at`, instead of at the end.
    fn insert<T>(&mut self, at: usize, write: impl FnOnce(&mut Self) -> T) -> T {
        let outer = std::mem::take(&mut self.out);
        let result = write(self);
        self.insertions.push((at, std::mem::replace(&mut self.out, outer)));
        result
    }
}
