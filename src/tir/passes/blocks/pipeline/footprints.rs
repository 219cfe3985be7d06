//! The memory that each statement of a pipelined loop touches in one iteration.

use super::schedule::Schedule;
use super::{Surroundings, not_pipelined};
use crate::base::{Diagnostic, Span};
use crate::tir::analysis::accesses::{AccessVisitor, Accesses, Enclosure, MemoryAccess, Place, Usage};
use crate::tir::arith::{Domains, Extent};
use crate::tir::builtins::{Effect, Intrinsic};
use crate::tir::effects::effect;
use crate::tir::extents::is_injective;
use crate::tir::ir::*;
use crate::tir::visit::{any_part, uses_var};
use rustc_hash::{FxHashMap, FxHashSet};

/// Beyond this many, the footprints of a statement in one memory count as all of it.
const MAX_FOOTPRINTS: usize = 16;

pub struct Footprint {
    pub memory: Var,
    pub is_write: bool,
    /// A box around the elements, if they are named through a buffer. A side is `None` where it is not known.
    pub elements: Option<(Buffer, Vec<Option<Extent>>)>,
    /// Whether the access is made in every iteration.
    pub is_certain: bool,
    /// Whether a loop in the statement may bring it back to one element.
    pub repeats: bool,
    pub span: Span,
}

pub struct Uses {
    pub footprints: Vec<Footprint>,
    /// Whether the statement is to run asynchronously.
    pub is_async: bool,
}

impl Uses {
    pub fn writes(&self) -> impl Iterator<Item = &Footprint> {
        self.footprints.iter().filter(|each| each.is_write)
    }

    pub fn touches(&self, memory: &Var) -> bool {
        self.footprints.iter().any(|each| each.memory == *memory)
    }
}

/// What `range` covers, unless that depends on memory, which may change between two statements.
pub fn extent(range: &Range, domains: &Domains) -> Option<Extent> {
    [&range.min, &range.extent].iter().all(|part| effect(part) == Effect::Pure).then_some(())?;
    Extent::of_range(range, domains)
}

/// The uses of each statement, in the order of the text.
pub fn of(schedule: &Schedule, around: &Surroundings) -> Result<Vec<Uses>, Diagnostic> {
    let mut all = Vec::new();
    for step in &schedule.steps {
        if let Some(span) = Body::from(step.stmt.clone()).find_map(|stmt| is_fixed_in_place(stmt).then_some(stmt.span))
        {
            let reason = "it has a statement whose effect is not only on memory";
            return Err(not_pipelined(schedule.span, reason).label(span, "this cannot be moved"));
        }
        let mut finder = Finder {
            around,
            domains: [Domains::default(), around.varying.clone()],
            matches: FxHashMap::default(),
            inner: FxHashSet::default(),
            open: Vec::new(),
            found: Vec::new(),
            counts: FxHashMap::default(),
        };
        Accesses::of(std::slice::from_ref(&step.stmt)).replay(&mut finder);
        all.push(Uses { footprints: finder.found, is_async: step.is_async });
    }
    Ok(all)
}

/// A return, or a call such as a barrier or `printf`, which acts but is given no memory to act on.
fn is_fixed_in_place(stmt: &Stmt) -> bool {
    let StmtKind::Evaluate(call) = &stmt.kind else { return matches!(stmt.kind, StmtKind::Return(_)) };
    let is_memory = |part: &Expr| matches!(part.kind, ExprKind::Load(_) | ExprKind::Var(_)) && part.dtype.is_handle();
    let is_address = |part: &Expr| is_memory(part) || part.as_call_to(Intrinsic::AddressOf).is_some();
    let is_harmless = [Intrinsic::Assume, Intrinsic::ThreadAllreduce].iter().any(|&it| call.as_call_to(it).is_some());
    effect(call) == Effect::Opaque && !is_harmless && !any_part(call, is_address)
}

enum Open<'p> {
    /// A loop of more than one iteration.
    Loop(&'p Var),
    Guard,
    Block(&'p Block),
    Other,
}

struct Finder<'s, 'p> {
    around: &'s Surroundings,
    /// The variables that vary in one thread, and in all the threads of a block.
    domains: [Domains; 2],
    /// For the pointer of each matched buffer, its place in a buffer that is not matched.
    matches: FxHashMap<Var, Region>,
    /// The memory that the statement allocates for itself.
    inner: FxHashSet<Var>,
    open: Vec<Open<'p>>,
    found: Vec<Footprint>,
    counts: FxHashMap<(Var, bool), usize>,
}

impl Finder<'_, '_> {
    fn bind(&mut self, var: &Var, range: &Range) {
        for domains in &mut self.domains {
            domains.insert(var.clone(), var.dtype().is_integer().then(|| extent(range, domains)).flatten());
        }
    }

    fn resolved<'r>(&'r self, region: &'r Region) -> &'r Region {
        self.matches.get(&region.buffer.data).unwrap_or(region)
    }

    fn touch(&mut self, pointer: &Var, region: Option<&Region>, is_write: bool, is_exact: bool, span: Span) {
        let source = self.matches.get(pointer);
        let is_exact = is_exact && source.is_none();
        let memory = self.around.origins.get(pointer).clone();
        let count = self.counts.entry((memory.clone(), is_write)).or_default();
        *count += 1;
        if self.inner.contains(&memory) || *count > MAX_FOOTPRINTS {
            return;
        }
        let region = source.or(region).filter(|region| *count < MAX_FOOTPRINTS && region.buffer.data == memory);
        let is_shared = ["global", "shared", "warp"].iter().any(|scope| memory.scope().starts_with(scope));
        let domains = &self.domains[usize::from(is_shared)];
        // With strides that overlap, or a layout that the statement defines, two boxes say nothing of each other.
        let is_laid_out = |buffer: &Buffer| {
            is_injective(buffer) && !buffer.layout().any(|part| uses_var(part, |var| domains.contains_key(var)))
        };
        let elements = region
            .filter(|region| is_laid_out(&region.buffer))
            .map(|region| (region.buffer.clone(), region.ranges.iter().map(|range| extent(range, domains)).collect()));
        let names = |test: &dyn Fn(&Var) -> bool| {
            region.iter().flat_map(|region| &region.ranges).any(|range| uses_var(&range.min, test))
        };
        let loops = Vec::from_iter(
            self.open.iter().filter_map(|open| if let Open::Loop(var) = open { Some(*var) } else { None }),
        );
        // A let or an axis is taken to follow every loop.
        let has_alias = names(&|var| self.domains[0].contains_key(var) && !loops.contains(&var));
        let repeats = !has_alias && loops.iter().any(|&own| !names(&|var| var == own));
        let is_certain = is_exact && !self.open.iter().any(|open| matches!(open, Open::Guard));
        self.found.push(Footprint { memory, is_write, elements, is_certain, repeats, span });
    }

    /// A call that is given `pointer` is trusted to touch what the innermost block declares of its memory.
    fn pass_on(&mut self, pointer: &Var, usage: Usage, span: Span) {
        let memory = self.around.origins.get(pointer);
        let block =
            self.open.iter().rev().find_map(|open| if let Open::Block(block) = open { Some(*block) } else { None });
        let lists = block.into_iter().flat_map(|block| [(&block.reads, false), (&block.writes, true)]);
        let declared = lists.flat_map(|(regions, is_write)| regions.iter().map(move |region| (region, is_write)));
        let declared =
            Vec::from_iter(declared.filter(|(region, _)| self.around.origins.get(&region.buffer.data) == memory));
        for &(region, is_write) in &declared {
            self.touch(&region.buffer.data, Some(region), is_write, false, span);
        }
        for (is_write, is_possible) in [(false, usage.may_read()), (true, usage.may_write())] {
            if declared.is_empty() && is_possible {
                self.touch(pointer, None, is_write, false, span);
            }
        }
    }
}

impl<'p> AccessVisitor<'p> for Finder<'_, 'p> {
    fn enter(&mut self, scope: &Enclosure<'p>) {
        let mut open = Open::Other;
        match *scope {
            Enclosure::Loop { var, ref range, .. } => {
                self.bind(var, range);
                open = if range.extent.as_int() == Some(1) { Open::Other } else { Open::Loop(var) };
            }
            Enclosure::Let { var, value } | Enclosure::Axis(Axis { var, value, .. }) => {
                self.bind(var, &Range::point(value.clone()));
            }
            Enclosure::While | Enclosure::Condition { .. } | Enclosure::Init(_) => open = Open::Guard,
            Enclosure::Block(block) => {
                self.inner.extend(block.allocs.iter().map(|buffer| buffer.data.clone()));
                open = Open::Block(block);
            }
            Enclosure::Match(Match { buffer, source }) => {
                self.matches.insert(buffer.data.clone(), self.resolved(source).clone());
            }
            Enclosure::Allocation(pointer) | Enclosure::Constant(pointer) => _ = self.inner.insert(pointer.clone()),
            Enclosure::Assertion { .. } | Enclosure::Declaration(..) => {}
        }
        self.open.push(open);
    }

    fn leave(&mut self) {
        self.open.pop();
    }

    fn access(&mut self, &MemoryAccess { usage, place, span, .. }: &MemoryAccess<'p>) {
        match (usage, place) {
            (Usage::Named, _) => {}
            (Usage::Read | Usage::Write, Place::Element(access)) => {
                let (region, is_exact) = (Region::element(access, span), access.predicate.is_none());
                self.touch(place.pointer(), Some(&region), usage == Usage::Write, is_exact, span);
            }
            _ => self.pass_on(place.pointer(), usage, span),
        }
    }
}
