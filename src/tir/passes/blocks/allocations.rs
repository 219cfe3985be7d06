//! Every use of the memory that a function allocates, with indices in terms of its loops.

use super::cursor::Cursor;
use super::scopes::{ScopeId, ScopeKind, Scopes};
use crate::base::Span;
use crate::tir::analysis::accesses::{AccessVisitor, Accesses, Enclosure, MemoryAccess, Place, Receiver, Usage};
use crate::tir::ir::*;
use crate::tir::visit::uses_var;
use indexmap::IndexMap;
use rustc_hash::FxHashMap;

pub struct BufferUse {
    /// How the memory is used. It is never `Passed`: the reads and writes that a call may make are listed instead.
    pub usage: Usage,
    pub scope: ScopeId,
    /// An index is `None` if it is not a function of the loops and parameters.
    pub indices: Vec<Option<Expr>>,
    /// The innermost scope that holds all the iterations that an opaque axis ties together.
    pub tied: ScopeId,
}

pub struct Allocation {
    /// The one buffer that it is seen through. An allocation that nothing uses has none.
    pub buffer: Option<Buffer>,
    /// Where it is allocated.
    pub scope: ScopeId,
    /// The uses of the memory, in the order of evaluation.
    pub touches: Vec<BufferUse>,
    /// Whether it is also seen through other buffers, or by something that fixes its whole layout.
    pub is_aliased: bool,
    /// Whether its pointer is passed on, so that no element may move.
    pub escapes: bool,
    /// Whether copies of one statement allocate it, whose touches are not told apart.
    pub is_repeated: bool,
}

pub struct Allocations {
    pub scopes: Scopes,
    /// The allocation of each pointer, in the order of the text.
    pub memory: IndexMap<Var, Allocation>,
}

impl Allocations {
    pub fn of(function: &Function) -> Allocations {
        let mut finder = Finder {
            cursor: Cursor::new(function),
            memory: IndexMap::new(),
            matches: FxHashMap::default(),
            block: None,
            promised: Vec::new(),
            opaque: Vec::new(),
            outer: Vec::new(),
        };
        Accesses::of(&function.body).replay(&mut finder);
        Allocations { scopes: finder.cursor.scopes, memory: finder.memory }
    }
}

struct Finder<'p> {
    cursor: Cursor,
    memory: IndexMap<Var, Allocation>,
    /// For the pointer of each matched buffer, its region in the source that is not itself matched.
    matches: FxHashMap<Var, Match>,
    /// The innermost block around the current place.
    block: Option<&'p Block>,
    /// The regions that enclosing blocks mark as explicit, which stand for the accesses to their buffers.
    promised: Vec<(Usage, &'p Region)>,
    /// The opaque axes in scope, each with the scope around the loops that it follows.
    opaque: Vec<(&'p Var, ScopeId)>,
    /// For each open scope, the cursor's mark, the block, and the lengths of `promised` and `opaque` outside it.
    outer: Vec<(ScopeId, Option<&'p Block>, usize, usize)>,
}

/// The regions that a block says it reads and writes, each with the annotation that marks some as explicit.
fn declared(block: &Block) -> [(Usage, &[Region], &'static str); 2] {
    [(Usage::Read, &block.reads, "explicit_read_region"), (Usage::Write, &block.writes, "explicit_write_region")]
}

impl<'p> Finder<'p> {
    fn resolved(&self, region: &Region) -> Region {
        self.matches.get(&region.buffer.data).map_or_else(|| region.clone(), |matched| matched.in_source(region))
    }

    fn touch(&mut self, usage: Usage, region: &Region) {
        let is_other_view =
            self.matches.get(&region.buffer.data).is_some_and(|matched| matched.buffer != region.buffer);
        let Region { buffer, ranges, .. } = self.resolved(region);
        let Some(memory) = self.memory.get_mut(&buffer.data) else { return };
        let is_alias = *memory.buffer.get_or_insert_with(|| buffer.clone()) != buffer || is_other_view;
        memory.is_aliased |= is_alias;
        let is_tied = |axis: &Var| ranges.iter().any(|range| uses_var(&range.min, |var| var == axis));
        let tied =
            self.opaque.iter().filter(|(axis, _)| is_tied(axis)).fold(self.cursor.at, |all, each| all.min(each.1));
        let mark = self.cursor.mark();
        let indices = ranges.iter().map(|range| self.cursor.index(range).filter(|_| !is_alias)).collect();
        memory.touches.push(BufferUse { usage, scope: self.cursor.at, indices, tied });
        self.cursor.back_to(mark);
    }

    /// Notes a use that has no indices, since it may be of any element.
    fn touch_anywhere(&mut self, usage: Usage, pointer: &Var) {
        if let Some(memory) = self.memory.get_mut(pointer) {
            memory.touches.push(BufferUse { usage, scope: self.cursor.at, indices: Vec::new(), tied: self.cursor.at });
        }
    }

    fn element(&mut self, usage: Usage, access: &Access, span: Span) {
        let mark = self.cursor.mark();
        access.predicate.iter().for_each(|_| self.cursor.open(ScopeKind::Guard(vec![None]), false));
        match self.promised.iter().rfind(|(own, region)| *own == usage && region.buffer == access.buffer) {
            Some(&(_, region)) => self.touch(usage, region),
            None => self.touch(usage, &Region::element(access, span)),
        }
        self.cursor.back_to(mark);
    }

    /// A call that is given `pointer` is trusted to touch what its `block` declares.
    fn pass_on(&mut self, pointer: &Var, block: Option<&Block>) {
        let source = self.matches.get(pointer).map(|matched| matched.source.clone());
        let origin = source.as_ref().map_or(pointer, |source| &source.buffer.data).clone();
        let mut is_declared = false;
        for (usage, regions, _) in block.into_iter().flat_map(declared) {
            for region in regions {
                let region = self.resolved(region);
                if region.buffer.data == origin {
                    is_declared = true;
                    self.touch(usage, &region);
                }
            }
        }
        for usage in [Usage::Read, Usage::Write].into_iter().filter(|_| !is_declared) {
            match &source {
                Some(source) => self.touch(usage, source),
                None => self.touch_anywhere(usage, pointer),
            }
        }
        if let Some(memory) = self.memory.get_mut(&origin).filter(|_| source.is_none()) {
            memory.escapes = true;
            memory.is_aliased |= !is_declared;
        }
    }

    fn allocate(&mut self, pointer: &Var, buffer: Option<&Buffer>) {
        let fresh = Allocation {
            buffer: buffer.cloned(),
            scope: self.cursor.at,
            touches: Vec::new(),
            is_aliased: false,
            escapes: false,
            is_repeated: false,
        };
        self.memory.entry(pointer.clone()).and_modify(|memory| memory.is_repeated = true).or_insert(fresh);
    }

    fn enter_block(&mut self, block: &'p Block) {
        self.block = Some(block);
        self.cursor.open(ScopeKind::Block, true);
        block.allocs.iter().for_each(|buffer| self.allocate(&buffer.data, Some(buffer)));
        for (usage, regions, key) in declared(block) {
            let Some(Value::List(positions)) = block.annotations.get(key) else { continue };
            let marked = positions.iter().filter_map(|position| regions.get(usize::try_from(position.as_int()?).ok()?));
            self.promised.extend(marked.map(|region| (usage, region)));
        }
    }
}

impl<'p> AccessVisitor<'p> for Finder<'p> {
    fn enter(&mut self, scope: &Enclosure<'p>) {
        self.outer.push((self.cursor.mark(), self.block, self.promised.len(), self.opaque.len()));
        match *scope {
            Enclosure::Loop { var, ref range, tag, is_launch } => self.cursor.open_loop(var, range, tag, !is_launch),
            Enclosure::While => self.cursor.open(ScopeKind::While, false),
            Enclosure::Condition { condition, holds } => self.cursor.open_guard(condition, holds),
            Enclosure::Init(ref condition) => self.cursor.open_guard(condition, true),
            Enclosure::Let { var, value } => self.cursor.define(var, value),
            Enclosure::Axis(Axis { var, kind, value, .. }) => {
                self.cursor.define(var, value);
                if matches!(kind, AxisKind::Opaque | AxisKind::Scan) {
                    self.opaque.extend(self.cursor.outside_loops_of(value).map(|scope| (var, scope)));
                }
            }
            Enclosure::Block(block) => self.enter_block(block),
            Enclosure::Match(Match { buffer, source }) => {
                self.touch(Usage::Named, source);
                let source = self.resolved(source);
                if let Some(memory) = self.memory.get_mut(&source.buffer.data) {
                    memory.is_aliased |= buffer.strides.iter().any(|stride| stride.as_int().is_some_and(|by| by != 1));
                }
                self.matches.insert(buffer.data.clone(), Match { buffer: buffer.clone(), source });
            }
            Enclosure::Allocation(pointer) => self.allocate(pointer, None),
            Enclosure::Declaration(buffer, span) => {
                let known = self.memory.get_mut(&buffer.data).map(|memory| memory.buffer.get_or_insert(buffer.clone()));
                if known.is_some_and(|known| known != buffer) {
                    self.touch(Usage::Named, &Region::whole(buffer, span));
                }
            }
            Enclosure::Assertion { .. } | Enclosure::Constant(_) => {}
        }
    }

    fn leave(&mut self) {
        let Some((mark, block, promised, opaque)) = self.outer.pop() else { return };
        self.cursor.back_to(mark);
        self.block = block;
        self.promised.truncate(promised);
        self.opaque.truncate(opaque);
    }

    fn access(&mut self, &MemoryAccess { usage, place, span, .. }: &MemoryAccess<'p>) {
        match (usage, place) {
            (Usage::Passed { to, .. }, _) => {
                if let Place::Element(access) = place {
                    self.element(Usage::Named, access, span);
                }
                // A block's regions say nothing of where a second name for the pointer is used.
                self.pass_on(place.pointer(), self.block.filter(|_| to != Receiver::Alias));
            }
            (_, Place::Element(access)) => self.element(usage, access, span),
            (_, Place::Buffer(buffer)) => self.touch(usage, &Region::whole(buffer, span)),
            (_, Place::Pointer(pointer)) => self.touch_anywhere(usage, pointer),
        }
    }
}
