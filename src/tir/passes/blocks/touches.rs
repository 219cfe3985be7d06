//! Every use of the memory that a function allocates, with indices in terms of its loops.

use super::conditions::is_first;
use super::cursor::Cursor;
use super::places::points;
use super::scopes::{Kind, ScopeId, Scopes};
use crate::base::Span;
use crate::tir::analysis::memory::base_pointer;
use crate::tir::analysis::writes::named_elements;
use crate::tir::builtins::Intrinsic;
use crate::tir::context::branch_of;
use crate::tir::ir::*;
use crate::tir::visit::{Visit, uses_var, walk_expr, walk_stmt, walk_value};
use indexmap::IndexMap;
use rustc_hash::FxHashMap;
use std::rc::Rc;

#[derive(Clone, Copy, PartialEq)]
pub enum Use {
    Read,
    Write,
    /// The elements must exist, as those of a matched region must.
    Named,
}

pub struct Touch {
    pub usage: Use,
    pub scope: ScopeId,
    /// One that is not a function of the loops and parameters is `None`.
    pub indices: Vec<Option<Expr>>,
    /// The innermost scope that holds all the iterations that an opaque axis ties together.
    pub tied: ScopeId,
}

pub struct Memory {
    /// The one buffer that it is seen through. An allocation that nothing uses has none.
    pub buffer: Option<Buffer>,
    /// Where it is allocated.
    pub scope: ScopeId,
    /// In the order of the text.
    pub touches: Vec<Touch>,
    /// Whether it is also seen through other buffers, or by something that fixes its whole layout.
    pub is_aliased: bool,
    /// Whether its pointer is passed on, so that no element may move.
    pub escapes: bool,
    /// Whether copies of one statement allocate it, whose touches are not told apart.
    pub is_repeated: bool,
}

pub struct Touches {
    pub scopes: Scopes,
    /// By pointer, in the order of allocation.
    pub memory: IndexMap<Var, Memory>,
}

impl Touches {
    pub fn of(function: &Function) -> Touches {
        let mut finder = Finder {
            cursor: Cursor::new(function),
            memory: IndexMap::new(),
            matches: FxHashMap::default(),
            declared: Rc::default(),
            promised: Vec::new(),
            opaque: Vec::new(),
        };
        finder.body(&function.body);
        Touches { scopes: finder.cursor.scopes, memory: finder.memory }
    }
}

struct Finder {
    cursor: Cursor,
    memory: IndexMap<Var, Memory>,
    /// By pointer, each matched buffer with its place in a buffer that is not matched.
    matches: FxHashMap<Var, Match>,
    /// What the innermost block says that it reads and writes.
    declared: Rc<[(Use, Region)]>,
    /// The regions that enclosing blocks mark as explicit, which stand for the accesses to their buffers.
    promised: Vec<(Use, Region)>,
    /// The opaque axes in scope, each with the scope around the loops that it follows.
    opaque: Vec<(Var, ScopeId)>,
}

impl Finder {
    /// Does `work`, and then closes the scopes that it opened.
    fn scoped(&mut self, work: impl FnOnce(&mut Self)) {
        let outer = self.cursor.mark();
        work(self);
        self.cursor.back_to(outer);
    }

    fn resolved(&self, region: &Region) -> Region {
        match self.matches.get(&region.buffer.data) {
            Some(Match { buffer, source }) if *buffer == region.buffer => {
                Region { ranges: source.within(&region.ranges), ..source.clone() }
            }
            Some(matched) => matched.source.clone(),
            None => region.clone(),
        }
    }

    fn touch(&mut self, usage: Use, region: &Region) {
        let is_other_view =
            self.matches.get(&region.buffer.data).is_some_and(|matched| matched.buffer != region.buffer);
        let Region { buffer, ranges, .. } = self.resolved(region);
        let Some(memory) = self.memory.get_mut(&buffer.data) else { return };
        let is_alias = *memory.buffer.get_or_insert_with(|| buffer.clone()) != buffer || is_other_view;
        memory.is_aliased |= is_alias;
        let is_tied = |axis: &Var| ranges.iter().any(|range| uses_var(&range.min, |var| var == axis));
        let tied =
            self.opaque.iter().filter(|(axis, _)| is_tied(axis)).fold(self.cursor.at, |all, each| all.min(each.1));
        self.scoped(|this| {
            let indices = ranges.iter().map(|range| this.cursor.index(range).filter(|_| !is_alias)).collect();
            this.memory[&buffer.data].touches.push(Touch { usage, scope: this.cursor.at, indices, tied });
        });
    }

    fn access(&mut self, usage: Use, access: &Access, span: Span) {
        access.indices.iter().chain(&access.predicate).for_each(|part| self.expr(part));
        access.buffer.layout().for_each(|part| self.expr(part));
        self.scoped(|this| {
            access.predicate.iter().for_each(|_| this.cursor.open(Kind::Guard(vec![None]), false));
            let promised = this.promised.iter().rfind(|(own, region)| *own == usage && region.buffer == access.buffer);
            let element = || Region { buffer: access.buffer.clone(), ranges: points(&access.indices), span };
            this.touch(usage, &promised.map_or_else(element, |(_, region)| region.clone()));
        });
    }

    /// A call that is given `pointer` is trusted to touch what its block declares.
    fn pass_on(&mut self, pointer: &Var) {
        let source = self.matches.get(pointer).map(|matched| matched.source.clone());
        let origin = source.as_ref().map_or(pointer, |source| &source.buffer.data).clone();
        let Some(memory) = self.memory.get_mut(&origin) else { return };
        memory.escapes |= source.is_none();
        let declared = self.declared.iter().map(|(usage, region)| (*usage, self.resolved(region)));
        let declared: Vec<_> = declared.filter(|(_, region)| region.buffer.data == origin).collect();
        declared.iter().for_each(|(usage, region)| self.touch(*usage, region));
        if declared.is_empty() {
            let memory = &mut self.memory[&origin];
            memory.is_aliased |= source.is_none();
            let anywhere =
                |usage: Use| Touch { usage, scope: self.cursor.at, indices: Vec::new(), tied: self.cursor.at };
            match source {
                Some(source) => [Use::Read, Use::Write].into_iter().for_each(|usage| self.touch(usage, &source)),
                None => memory.touches.extend([Use::Read, Use::Write].map(anywhere)),
            }
        }
    }

    fn allocate(&mut self, pointer: &Var, buffer: Option<&Buffer>) {
        let fresh = Memory {
            buffer: buffer.cloned(),
            scope: self.cursor.at,
            touches: Vec::new(),
            is_aliased: false,
            escapes: false,
            is_repeated: false,
        };
        self.memory.entry(pointer.clone()).and_modify(|memory| memory.is_repeated = true).or_insert(fresh);
    }

    fn block(&mut self, block: &Block) {
        for axis in &block.axes {
            self.expr(&axis.value);
            self.cursor.define(&axis.var, &axis.value);
            if matches!(axis.kind, AxisKind::Opaque | AxisKind::Scan) {
                self.opaque.extend(self.cursor.outside_loops_of(&axis.value).map(|scope| (axis.var.clone(), scope)));
            }
        }
        block.allocs.iter().flat_map(|buffer| buffer.layout()).for_each(|part| self.expr(part));
        if let Some(predicate) = &block.predicate {
            self.expr(predicate);
            self.cursor.open_guard(predicate, true);
        }
        self.cursor.open(Kind::Block, true);
        block.allocs.iter().for_each(|buffer| self.allocate(&buffer.data, Some(buffer)));
        for Match { buffer, source } in &block.matches {
            source.ranges.iter().for_each(|range| self.expr(&range.end()));
            self.touch(Use::Named, source);
            let source = self.resolved(source);
            if let Some(memory) = self.memory.get_mut(&source.buffer.data) {
                memory.is_aliased |= buffer.strides.iter().any(|stride| stride.as_int().is_some_and(|by| by != 1));
            }
            self.matches.insert(buffer.data.clone(), Match { buffer: buffer.clone(), source });
        }
        let reads = block.reads.iter().map(|region| (Use::Read, region.clone()));
        self.declared = reads.chain(block.writes.iter().map(|region| (Use::Write, region.clone()))).collect();
        for (usage, key, regions) in
            [(Use::Read, "explicit_read_region", &block.reads), (Use::Write, "explicit_write_region", &block.writes)]
        {
            let Some(Value::List(positions)) = block.annotations.get(key) else { continue };
            let marked = positions.iter().filter_map(|position| regions.get(usize::try_from(position.as_int()?).ok()?));
            self.promised.extend(marked.map(|region| (usage, region.clone())));
        }
        if let Some(init) = &block.init {
            self.scoped(|this| {
                for axis in block.axes.iter().filter(|axis| axis.kind == AxisKind::Reduce) {
                    this.cursor.open_guard(&is_first(&axis.var, &axis.domain, Span::NONE), true);
                }
                this.body(init);
            });
        }
        self.body(&block.body);
    }

    fn branch(&mut self, condition: &Expr, wanted: bool, work: impl FnOnce(&mut Self)) {
        self.scoped(|this| {
            this.cursor.open_guard(condition, wanted);
            work(this);
        });
    }

    fn for_loop(&mut self, var: &Var, range: &Range, tag: Option<&Name>, body: &Body, is_site: bool) {
        [&range.min, &range.extent].into_iter().for_each(|part| self.expr(part));
        self.scoped(|this| {
            this.cursor.open_loop(var, range, tag, is_site);
            this.body(body);
        });
    }
}

impl Visit for Finder {
    fn stmt(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::Let { var, value } => {
                // Nothing tells where a copy of a pointer is used.
                let copied = base_pointer(value).filter(|_| var.dtype().is_handle());
                let outer = std::mem::take(&mut self.declared);
                copied.into_iter().for_each(|pointer| self.pass_on(pointer));
                self.declared = outer;
                self.expr(value);
                self.cursor.define(var, value);
            }
            StmtKind::Store { access, value, target } => {
                self.expr(value);
                self.access(Use::Write, access, *target);
            }
            StmtKind::Allocate(node) => {
                walk_stmt(self, stmt);
                self.allocate(&node.var, None);
            }
            StmtKind::DeclBuffer(buffer) => {
                buffer.layout().for_each(|part| self.expr(part));
                let known = self.memory.get_mut(&buffer.data).map(|memory| memory.buffer.get_or_insert(buffer.clone()));
                if known.is_some_and(|known| known != buffer) {
                    self.touch(Use::Named, &Region::whole(buffer, stmt.span));
                }
            }
            StmtKind::For(node) => {
                let tag = if let ForKind::Thread(tag) = &node.kind { Some(tag) } else { None };
                self.for_loop(&node.var, &node.range, tag, &node.body, true);
            }
            StmtKind::Launch(Launch { var, tag, extent, body }) => {
                self.for_loop(var, &Range::from_extent(extent.clone()), Some(tag), body, false)
            }
            StmtKind::If { condition, then, otherwise } => {
                self.expr(condition);
                self.branch(condition, true, |this| this.body(then));
                otherwise.iter().for_each(|body| self.branch(condition, false, |this| this.body(body)));
            }
            StmtKind::While { .. } => self.scoped(|this| {
                this.cursor.open(Kind::While, false);
                walk_stmt(this, stmt);
            }),
            StmtKind::Block(block) => {
                let (declared, promised, opaque) = (self.declared.clone(), self.promised.len(), self.opaque.len());
                self.scoped(|this| this.block(block));
                self.declared = declared;
                self.promised.truncate(promised);
                self.opaque.truncate(opaque);
            }
            _ => walk_stmt(self, stmt),
        }
    }

    fn expr(&mut self, expr: &Expr) {
        expr.descend(|| match (&expr.kind, branch_of(expr)) {
            (_, Some([condition, then, otherwise])) => {
                self.expr(condition);
                self.branch(condition, true, |this| this.expr(then));
                self.branch(condition, false, |this| this.expr(otherwise));
            }
            (ExprKind::Load(access), _) => self.access(Use::Read, access, expr.span),
            (ExprKind::Call { args, .. }, _) => {
                let (named, is_address) = (named_elements(expr), expr.as_call_to(Intrinsic::AddressOf).is_some());
                for (position, arg) in args.iter().enumerate() {
                    match &arg.kind {
                        ExprKind::Load(access) if is_address => {
                            self.access(Use::Named, access, arg.span);
                            self.pass_on(&access.buffer.data);
                        }
                        ExprKind::Load(access) if named.contains(&position) => {
                            self.access(Use::Write, access, arg.span)
                        }
                        _ => self.expr(arg),
                    }
                }
            }
            _ => walk_expr(self, expr),
        })
    }

    fn use_var(&mut self, var: &Var, _: Span) {
        if var.dtype().is_handle() {
            self.pass_on(var);
        }
    }

    fn value(&mut self, value: &Value, span: Span) {
        match value {
            // An attribute such as `double_buffer_scope` says nothing about the elements.
            Value::Expr(expr) if expr.dtype.is_handle() => {
                if let Some(memory) = expr.as_var().and_then(|pointer| self.memory.get_mut(pointer)) {
                    memory.touches.push(Touch {
                        usage: Use::Named,
                        scope: self.cursor.at,
                        indices: Vec::new(),
                        tied: self.cursor.at,
                    });
                }
            }
            _ => walk_value(self, value, span),
        }
    }

    fn use_buffer(&mut self, buffer: &Buffer, span: Span) {
        self.touch(Use::Named, &Region::whole(buffer, span));
    }
}
