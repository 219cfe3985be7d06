//! Lists the accesses to memory in a piece of TIR, each with the loops, threads, conditions and lets around it.
//!
//! This is the one place that knows which statements and calls touch memory, and how. The list holds the program's own
//! expressions, with nothing simplified or left out. An analysis reads it through [`Accesses::replay`], and makes
//! whatever approximations its own question allows.

use super::all_reduce::AllReduce;
use super::memory::base_pointer;
use crate::base::{Span, with_stack};
use crate::tir::build;
use crate::tir::builtins::{Effect, Intrinsic};
use crate::tir::context::{Fact, branch_of};
use crate::tir::ir::*;

pub struct MemoryAccess<'p> {
    pub usage: Usage,
    pub place: Place<'p>,
    pub span: Span,
    /// A rank that puts each access ahead of those in its operands. The list itself is in the order of evaluation.
    pub text_order: usize,
}

#[derive(Clone, Copy, PartialEq)]
pub enum Usage {
    Read,
    Write,
    /// The memory must exist, but nothing reads or writes it. An annotation or a prefetch uses it so.
    Named,
    /// Its address is passed on, so any element may be touched.
    Passed {
        to: Receiver,
        /// The mask of the `T.tvm_access_ptr` around the address, in which 1 allows reads and 2 allows writes.
        mask: Option<i128>,
    },
}

impl Usage {
    pub fn may_read(self) -> bool {
        self == Usage::Read || self.allows(1, Receiver::CopySource)
    }

    pub fn may_write(self) -> bool {
        self == Usage::Write || self.allows(2, Receiver::CopyDestination)
    }

    /// Whether an address is passed to a copy as its operand `copied`, or to another call with `bit` in its mask.
    fn allows(self, bit: i128, copied: Receiver) -> bool {
        match self {
            Usage::Passed { to: Receiver::Function | Receiver::Other, mask } => mask.is_none_or(|mask| mask & bit != 0),
            _ => matches!(self, Usage::Passed { to, .. } if to == copied),
        }
    }
}

/// What is given an address.
#[derive(Clone, Copy, PartialEq)]
pub enum Receiver {
    /// A function of the module.
    Function,
    /// A let that only gives the address another name.
    Alias,
    /// An asynchronous copy or a load of the tensor cores, which reads from it.
    CopySource,
    /// An asynchronous copy or a store of the tensor cores, which writes to it.
    CopyDestination,
    /// Anything else, such as an atomic operation or an external function.
    Other,
}

#[derive(Clone, Copy)]
pub enum Place<'p> {
    /// An element or a vector of them. Its predicate is one more condition on the access.
    Element(&'p Access),
    Buffer(&'p Buffer),
    Pointer(&'p Var),
}

impl<'p> Place<'p> {
    pub fn pointer(self) -> &'p Var {
        match self {
            Place::Element(Access { buffer, .. }) | Place::Buffer(buffer) => &buffer.data,
            Place::Pointer(pointer) => pointer,
        }
    }
}

/// Something that stands around accesses. One that a statement such as a let opens lasts to the end of its body.
pub enum Enclosure<'p> {
    /// A `for` loop, or a launch of threads. `tag` names the threads that run its iterations.
    Loop {
        var: &'p Var,
        range: Range,
        tag: Option<&'p Name>,
        is_launch: bool,
    },
    /// A `while` loop, with its test. Its body is inside a `Condition` as well.
    While,
    /// The condition of a branch, of a block or of a `while` loop has the value `holds`.
    Condition {
        condition: &'p Expr,
        holds: bool,
    },
    Assertion {
        condition: &'p Expr,
        span: Span,
    },
    Let {
        var: &'p Var,
        value: &'p Expr,
    },
    Axis(&'p Axis),
    /// A block, with the buffers that it allocates. Its axes and its predicate are the scopes around this one.
    Block(&'p Block),
    Match(&'p Match),
    /// A block's `T.init`, with the condition under which that runs.
    Init(Expr),
    Allocation(&'p Var),
    Constant(&'p Var),
    Declaration(&'p Buffer, Span),
}

impl Enclosure<'_> {
    /// What is true inside the scope, unless that takes a block's axes to say.
    pub fn fact(&self) -> Option<Fact<'_>> {
        Some(match self {
            Enclosure::Loop { var, range, .. } => Fact::Ranges(var, range),
            Enclosure::Condition { condition, holds: true } | Enclosure::Assertion { condition, .. } => {
                Fact::Holds(condition)
            }
            Enclosure::Condition { condition, holds: false } => Fact::Fails(condition),
            Enclosure::Let { var, value } => Fact::Equals(var, value),
            _ => return None,
        })
    }
}

/// An analysis that is told of the list's entries in order.
pub trait AccessVisitor<'p> {
    /// Everything up to the matching [`AccessVisitor::leave`] is inside `scope`.
    fn enter(&mut self, _scope: &Enclosure<'p>) {}

    fn leave(&mut self) {}

    fn access(&mut self, access: &MemoryAccess<'p>);

    /// A `return`, a `T.realize`, or a call that has an effect or makes a pointer. The accesses do not say all it does.
    fn side_effect(&mut self, _span: Span) {}
}

enum Entry<'p> {
    Scope(Enclosure<'p>),
    Access(MemoryAccess<'p>),
    SideEffect(Span),
}

#[derive(Default)]
pub struct Accesses<'p> {
    /// In the order of evaluation. Each entry has its depth, which is the number of scopes around it.
    entries: Vec<(usize, Entry<'p>)>,
    /// The depth of the next entry.
    depth: usize,
    /// The last `text_order` that was given out.
    text_order: usize,
    /// If there is such a test, only the accesses that pass it are kept, and no scopes.
    only: Option<fn(&MemoryAccess) -> bool>,
    /// Whether the insides of blocks are left out.
    skips_blocks: bool,
    /// Whether the expression being listed is part of an annotation, which is never evaluated.
    is_in_annotation: bool,
    /// Whether it is part of the shape, strides or offset of a buffer that is accessed.
    is_in_layout: bool,
}

/// How an address is used outside of any call.
const LOOSE: Usage = Usage::Passed { to: Receiver::Other, mask: None };

impl<'p> Accesses<'p> {
    pub fn of(stmts: &'p [Stmt]) -> Self {
        let mut list = Accesses::default();
        stmts.iter().for_each(|stmt| list.stmt(stmt));
        list
    }

    pub fn of_expr(expr: &'p Expr) -> Self {
        let mut list = Accesses::default();
        list.exprs([expr]);
        list
    }

    /// The accesses of a block's own statements. A block inside it is an empty scope.
    pub fn directly_in(block: &'p Block) -> Self {
        let mut list = Accesses { skips_blocks: true, ..Accesses::default() };
        block.bodies().for_each(|body| list.body(body));
        list
    }

    /// The accesses that pass `is_wanted`, for a question that does not depend on what is around them.
    pub fn without_scopes(stmts: &'p [Stmt], is_wanted: fn(&MemoryAccess) -> bool) -> Vec<MemoryAccess<'p>> {
        let mut list = Accesses { only: Some(is_wanted), ..Accesses::default() };
        list.body(stmts);
        let access = |(_, entry)| if let Entry::Access(access) = entry { Some(access) } else { None };
        list.entries.into_iter().filter_map(access).collect()
    }

    pub fn replay(&self, visitor: &mut impl AccessVisitor<'p>) {
        (0..self.replay_without_closing(visitor)).for_each(|_| visitor.leave());
    }

    /// As [`Accesses::replay`], but it stays in the scopes that binders open at the top level, and gives their number.
    pub fn replay_without_closing(&self, visitor: &mut impl AccessVisitor<'p>) -> usize {
        let mut open = 0;
        for (depth, entry) in &self.entries {
            (*depth..open).for_each(|_| visitor.leave());
            open = depth + usize::from(matches!(entry, Entry::Scope(_)));
            match entry {
                Entry::Scope(scope) => visitor.enter(scope),
                Entry::Access(access) => visitor.access(access),
                Entry::SideEffect(span) => visitor.side_effect(*span),
            }
        }
        (self.depth..open).for_each(|_| visitor.leave());
        self.depth
    }

    fn push(&mut self, entry: Entry<'p>) {
        if self.only.is_none_or(|is_wanted| matches!(&entry, Entry::Access(access) if is_wanted(access))) {
            self.entries.push((self.depth, entry));
        }
    }

    fn open(&mut self, scope: Enclosure<'p>) {
        self.push(Entry::Scope(scope));
        self.depth += 1;
    }

    /// Lists what `inside` finds within `scope`, and then closes that and any scopes that `inside` left open.
    fn within(&mut self, scope: Enclosure<'p>, inside: impl FnOnce(&mut Self)) {
        let depth = self.depth;
        self.open(scope);
        inside(self);
        self.depth = depth;
    }

    fn access(&mut self, usage: Usage, place: Place<'p>, span: Span) {
        self.text_order += 1;
        let (text_order, usage) = (self.text_order, if self.is_in_annotation { Usage::Named } else { usage });
        if let Place::Element(Access { buffer, indices, predicate }) = place {
            self.exprs(indices.iter().chain(predicate));
            // A layout may load from a buffer whose own layout does, and following that could take exponential time.
            if !std::mem::replace(&mut self.is_in_layout, true) {
                self.exprs(buffer.layout());
                self.is_in_layout = false;
            }
        }
        self.push(Entry::Access(MemoryAccess { usage, place, span, text_order }));
    }

    fn body(&mut self, stmts: &'p [Stmt]) {
        let depth = self.depth;
        with_stack(|| stmts.iter().for_each(|stmt| self.stmt(stmt)));
        self.depth = depth;
    }

    fn stmt(&mut self, stmt: &'p Stmt) {
        let span = stmt.span;
        match &stmt.kind {
            StmtKind::Let { var, value } => {
                let is_alias = var.dtype().is_handle() && base_pointer(value).is_some();
                self.expr(value, if is_alias { Usage::Passed { to: Receiver::Alias, mask: None } } else { LOOSE });
                self.open(Enclosure::Let { var, value });
            }
            StmtKind::Assert { condition, message } => {
                self.exprs([condition, message]);
                self.open(Enclosure::Assertion { condition, span });
            }
            StmtKind::Allocate(node) => {
                self.exprs(node.extents.iter().chain([&node.condition]));
                self.annotations(node.annotations.values(), span);
                self.open(Enclosure::Allocation(&node.var));
            }
            StmtKind::AllocateConst { var, .. } => self.open(Enclosure::Constant(var)),
            StmtKind::DeclBuffer(buffer) => {
                self.exprs(buffer.layout());
                self.open(Enclosure::Declaration(buffer, span));
            }
            StmtKind::Scope(body) => self.body(body),
            StmtKind::Store { access, value, target } => {
                self.exprs([value]);
                self.access(Usage::Write, Place::Element(access), *target);
            }
            StmtKind::Evaluate(value) => self.exprs([value]),
            StmtKind::Return(value) => {
                self.push(Entry::SideEffect(span));
                self.exprs([value]);
            }
            StmtKind::Prefetch(region) => self.named_region(region),
            StmtKind::For(For { var, range, kind, annotations, body }) => {
                self.exprs([&range.min, &range.extent]);
                self.annotations(annotations.values(), span);
                let tag = if let ForKind::Thread(tag) = kind { Some(tag) } else { None };
                self.within(Enclosure::Loop { var, range: range.clone(), tag, is_launch: false }, |this| {
                    this.body(body)
                });
            }
            StmtKind::Launch(Launch { var, tag, extent, body }) => {
                self.exprs([extent]);
                let range = Range::from_extent(extent.clone());
                self.within(Enclosure::Loop { var, range, tag: Some(tag), is_launch: true }, |this| this.body(body));
            }
            StmtKind::While { condition, body } => self.within(Enclosure::While, |this| {
                this.branch(condition, body, None, |this, body| this.body(body));
            }),
            StmtKind::If { condition, then, otherwise } => {
                self.branch(condition, then, otherwise.as_ref(), |this, body| this.body(body));
            }
            StmtKind::Attr(Attr { node, value, body, .. }) => {
                self.annotations([node], span);
                self.exprs([value]);
                self.body(body);
            }
            StmtKind::Block(block) => {
                let depth = self.depth;
                self.block(block, span);
                self.depth = depth;
            }
            StmtKind::Realize { region, condition, body, .. } => {
                self.push(Entry::SideEffect(span));
                self.named_region(region);
                self.exprs([condition]);
                self.body(body);
            }
        }
    }

    fn branch<T>(&mut self, condition: &'p Expr, then: T, otherwise: Option<T>, list: impl Fn(&mut Self, T)) {
        self.exprs([condition]);
        for (part, holds) in [(Some(then), true), (otherwise, false)] {
            part.into_iter()
                .for_each(|part| self.within(Enclosure::Condition { condition, holds }, |this| list(this, part)));
        }
    }

    fn block(&mut self, block: &'p Block, span: Span) {
        for axis in &block.axes {
            self.exprs([&axis.value]);
            self.open(Enclosure::Axis(axis));
        }
        self.exprs(block.allocs.iter().flat_map(|buffer| buffer.layout()).chain(&block.predicate));
        block.predicate.iter().for_each(|condition| self.open(Enclosure::Condition { condition, holds: true }));
        self.open(Enclosure::Block(block));
        if self.skips_blocks {
            return;
        }
        for matched in &block.matches {
            self.exprs(matched.source.ranges.iter().flat_map(|range| [&range.min, &range.extent]));
            self.open(Enclosure::Match(matched));
        }
        self.annotations(block.annotations.values(), span);
        if let Some(init) = &block.init {
            self.within(Enclosure::Init(build::is_first_step(block, Span::NONE)), |this| this.body(init));
        }
        self.body(&block.body);
    }

    fn named_region(&mut self, region: &'p Region) {
        self.exprs(region.ranges.iter().flat_map(|range| [&range.min, &range.extent]));
        self.access(Usage::Named, Place::Buffer(&region.buffer), region.span);
    }

    fn annotations(&mut self, values: impl IntoIterator<Item = &'p Value>, span: Span) {
        self.is_in_annotation = true;
        values.into_iter().for_each(|value| self.annotation(value, span));
        self.is_in_annotation = false;
    }

    fn annotation(&mut self, value: &'p Value, span: Span) {
        match value {
            Value::Expr(expr) => self.exprs([expr]),
            Value::Buffer(buffer) => self.access(Usage::Named, Place::Buffer(buffer), span),
            Value::List(items) => items.iter().for_each(|item| self.annotation(item, span)),
            Value::Dict(entries) => entries.values().for_each(|item| self.annotation(item, span)),
            Value::IterVar(iter) => self.exprs(iter.domain.iter().flat_map(|range| [&range.min, &range.extent])),
            Value::Reducer(reducer) => self.exprs(reducer.identity.iter().chain(&reducer.results)),
            Value::None | Value::Target(_) => {}
        }
    }

    fn exprs(&mut self, exprs: impl IntoIterator<Item = &'p Expr>) {
        exprs.into_iter().for_each(|expr| self.expr(expr, LOOSE));
    }

    /// `passed` is how an address is used if `expr` gives one.
    fn expr(&mut self, expr: &'p Expr, passed: Usage) {
        match &expr.kind {
            ExprKind::Var(var) if expr.dtype.is_handle() => self.access(passed, Place::Pointer(var), expr.span),
            kind if kind.is_leaf() => {}
            kind => expr.descend(|| match kind {
                ExprKind::Load(access) => self.access(Usage::Read, Place::Element(access), expr.span),
                ExprKind::Let { var, value, body } => {
                    self.exprs([value]);
                    self.within(Enclosure::Let { var, value }, |this| this.expr(body, passed));
                }
                ExprKind::Call { callee, args } => self.call(expr, callee, args, passed),
                _ => kind.operands().for_each(|operand| self.expr(operand, passed)),
            }),
        }
    }

    fn call(&mut self, call: &'p Expr, callee: &Callee, args: &'p [Expr], passed: Usage) {
        let intrinsic = if let Callee::Intrinsic(intrinsic) = callee { Some(*intrinsic) } else { None };
        if !self.is_in_annotation && (call.dtype.is_handle() || intrinsic.is_none_or(|it| it.effect() != Effect::Pure))
        {
            self.push(Entry::SideEffect(call.span));
        }
        if let Some([condition, then, otherwise]) = branch_of(call) {
            return self.branch(condition, then, Some(otherwise), |this, value| this.expr(value, passed));
        }
        let to = |to: Receiver| Usage::Passed { to, mask: None };
        match (intrinsic, args, passed) {
            (None, ..) => args.iter().for_each(|arg| self.expr(arg, to(Receiver::Function))),
            (Some(Intrinsic::AddressOf), [element], _) if let ExprKind::Load(access) = &element.kind => {
                self.access(passed, Place::Element(access), call.span);
            }
            (Some(Intrinsic::AccessPtr), [_, data, offset, extent, mask], Usage::Passed { to, .. }) => {
                self.expr(data, Usage::Passed { to, mask: mask.as_int() });
                self.exprs([offset, extent, mask]);
            }
            (Some(Intrinsic::Reinterpret | Intrinsic::StructGet | Intrinsic::AddByteOffset), ..) => {
                args.iter().for_each(|arg| self.expr(arg, passed));
            }
            (Some(Intrinsic::PtxCpAsync | Intrinsic::PtxCpAsyncBulk), [destination, offset, source, rest @ ..], _) => {
                self.expr(destination, to(Receiver::CopyDestination));
                self.exprs([offset]);
                self.expr(source, to(Receiver::CopySource));
                self.exprs(rest);
            }
            (Some(intrinsic), ..) if let Some((tile, is_written)) = intrinsic.tile_argument() => {
                let copied = to(if is_written { Receiver::CopyDestination } else { Receiver::CopySource });
                args.iter().enumerate().for_each(|(at, arg)| self.expr(arg, if at == tile { copied } else { LOOSE }));
            }
            (Some(Intrinsic::ThreadAllreduce), ..) if let Some(reduction) = AllReduce::of(args) => {
                self.exprs(reduction.values.iter().chain([reduction.condition]));
                for (result, span) in reduction.results {
                    self.access(Usage::Write, Place::Element(result), span);
                }
            }
            _ => self.exprs(args),
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::base::Sources;

    /// Writes a line for each access, with the scopes around it.
    #[derive(Default)]
    struct Lines {
        open: Vec<String>,
        lines: Vec<String>,
    }

    impl AccessVisitor<'_> for Lines {
        fn enter(&mut self, scope: &Enclosure) {
            self.open.push(match scope {
                Enclosure::Loop { tag: Some(tag), .. } => format!(" {tag}"),
                Enclosure::Loop { var, .. } | Enclosure::Let { var, .. } => format!(" {}", var.name),
                Enclosure::Condition { holds, .. } => format!(" {holds}"),
                Enclosure::Assertion { .. } => " assert".to_owned(),
                _ => String::new(),
            });
        }

        fn leave(&mut self) {
            self.open.pop().unwrap();
        }

        fn access(&mut self, MemoryAccess { usage, place, .. }: &MemoryAccess) {
            let (read, write) = (if usage.may_read() { "r" } else { "" }, if usage.may_write() { "w" } else { "" });
            self.lines.push(format!("{}:{read}{write}{}", place.pointer().name, self.open.concat()));
        }
    }

    fn lines(body: &str) -> Vec<String> {
        let text =
            format!("@T.prim_func\ndef f(A: T.Buffer((8,), 'int32'), B: T.Buffer((8,), 'int32'), n: T.int32):\n{body}");
        let (module, problems) = crate::tir::parse::read(&Sources::default().add("f.tir", text), true);
        assert!(problems.is_empty(), "{problems:?}");
        let mut visitor = Lines::default();
        Accesses::of(&module.functions[0].body).replay(&mut visitor);
        assert!(visitor.open.is_empty());
        visitor.lines
    }

    #[test]
    fn each_access_has_its_threads_loops_lets_and_conditions() {
        let body = "
    for t in T.thread_binding(8, thread='threadIdx.x'):
        for i in range(n):
            if t < 4:
                k: T.int32 = B[t]
                assert k < 8, 'k'
                A[k] = T.if_then_else(i < 8, 0, B[i - 8])
            else:
                A[t] = 1
    B[0] = 0";
        let expected = [
            "B:r threadIdx.x i true",
            "B:r threadIdx.x i true k assert false",
            "A:w threadIdx.x i true k assert",
            "A:w threadIdx.x i false",
            "B:w",
        ];
        assert_eq!(lines(body), expected);
    }

    #[test]
    fn no_condition_is_dropped_however_many_there_are() {
        let ifs: String = (1..=40).map(|depth| format!("{:depth$}if n > {depth}:\n", "")).collect();
        assert_eq!(lines(&format!("{ifs}{:41}A[0] = 0", "")), [format!("A:w{}", " true".repeat(40))]);
    }

    #[test]
    fn what_is_done_through_a_pointer_depends_on_its_receiver() {
        assert_eq!(lines("    T.call_extern('int32', 'g', A.data, B.access_ptr('r'))"), ["A:rw", "B:r"]);
        assert_eq!(lines("    T.call_extern('int32', 'g', T.address_of(A[B[0]]))"), ["B:r", "A:rw"]);
        assert_eq!(lines("    T.ptx_cp_async('int32', A.data, 0, B.data, 0, 4)"), ["A:w", "B:r"]);
        assert_eq!(lines("    p: T.handle = T.address_of(A[1])\n    T.evaluate(0)"), ["A:"]);
    }
}
