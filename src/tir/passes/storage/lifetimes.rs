//! When each allocation is first and last used, and how far out it can move.
//!
//! Time is counted in the statements of the body that holds the allocation, so one that a loop uses
//! lives for the whole loop. Every variable must have one definition.

use crate::base::scalar::gcd;
use crate::base::{Span, with_stack};
use crate::tir::analysis::device::{enters_device, launched, marked_target, threads};
use crate::tir::analysis::uniform::Uniformity;
use crate::tir::arith::Analyzer;
use crate::tir::build;
use crate::tir::builtins::{Effect, Intrinsic};
use crate::tir::effects::effect;
use crate::tir::emit::barrier_scope;
use crate::tir::ir::*;
use crate::tir::visit::{Visit, any_part, walk_expr, walk_stmt, walk_value};
use rustc_hash::{FxHashMap, FxHashSet};

/// The alignment that is given to a pointer which a call gets. Tensor cores need this much.
const CALL_ALIGN: i128 = 32;
/// The widest that one vector access is.
const VECTOR_ALIGN: i128 = 16;

/// The identity of a statement.
pub type Site = *const StmtNode;

pub fn site(stmt: &Stmt) -> Site {
    &**stmt
}

/// The least alignment that satisfies both. It stops growing far beyond that of any real type.
pub fn lcm(a: i128, b: i128) -> i128 {
    (a / gcd(a, b) * b).min(1 << 32)
}

pub struct Life {
    pub node: Allocate,
    pub span: Span,
    /// The buffer that is declared over it straight away, if that can move with it.
    pub declared: Option<Buffer>,
    /// The statement to whose start it can move. `None` is the function.
    pub home: Option<Site>,
    /// Whether it must stay as it is, where it is.
    pub is_fixed: bool,
    /// Whether its pointer is kept somewhere, so that it may be used at any later time.
    pub escapes: bool,
    /// The kernel that it is in.
    pub kernel: Option<Site>,
    /// Whether no barrier is to come around its uses: the kernel has its own, or only some threads get here.
    pub gets_no_barriers: bool,
    /// Each kernel that uses it, with `None` for the host.
    pub users: FxHashSet<Option<Site>>,
    /// The alignment in bytes that its accesses need.
    pub align: i128,
    /// How many steps were open around it.
    level: usize,
    last_step: Option<usize>,
}

impl Life {
    /// The number of its elements, if that is a constant of a sensible size.
    pub fn count(&self) -> Option<i128> {
        let sensible = |count: &i128| (0..1 << 40).contains(count);
        self.node.extents.iter().try_fold(1, |count: i128, extent| count.checked_mul(extent.as_int()?).filter(sensible))
    }
}

/// A statement that counts as one moment in the lifetimes of allocations.
pub struct TimeStep {
    pub stmt: Stmt,
    /// The variables and ranges of the launches around it.
    pub launches: Vec<(Var, Name, Range)>,
    /// The lives that begin and that end in it, in order of use.
    pub born: Vec<usize>,
    pub dying: Vec<usize>,
}

#[derive(Clone, Copy)]
pub enum Event {
    Begin(usize),
    End(usize),
}

#[derive(Default)]
pub struct Lifetimes {
    pub lives: Vec<Life>,
    pub steps: Vec<TimeStep>,
    pub events: Vec<Event>,
    /// The buffers that something other than their declaration names.
    pub used_buffers: FxHashSet<Buffer>,
}

impl Lifetimes {
    pub fn of(function: &Function) -> Lifetimes {
        let mut finder = Finder::default();
        finder.body(&function.body);
        let Lifetimes { lives, steps, .. } = &mut finder.found;
        for (number, step) in steps.iter_mut().enumerate() {
            step.dying.retain(|&life| lives[life].last_step == Some(number) && !lives[life].escapes);
        }
        finder.found
    }
}

#[derive(Clone, Copy, Default)]
struct Home {
    site: Option<Site>,
    /// How many variables are defined by the start of its body.
    defined: usize,
}

#[derive(Clone, Copy, Default)]
struct Around {
    home: Home,
    /// Where global memory is allocated. In a kernel it belongs to the threads of the innermost launch.
    global_home: Home,
    kernel: Option<Site>,
    gets_no_barriers: bool,
    is_in_block: bool,
}

#[derive(Default)]
struct Finder {
    found: Lifetimes,
    by_var: FxHashMap<Var, usize>,
    /// The order in which variables are defined.
    defined: FxHashMap<Var, usize>,
    open: Vec<usize>,
    around: Around,
    launches: Vec<(Var, Name, Range)>,
    /// What the threads of the current kernel agree on; `None` if the kernel has no shared memory.
    uniformity: Option<Uniformity>,
    /// Whether the pointers being visited are stored.
    is_kept: bool,
}

impl Finder {
    fn begin(&mut self, stmt: &Stmt) {
        let step = self.found.steps.len();
        self.found.steps.push(TimeStep {
            stmt: stmt.clone(),
            launches: Vec::new(),
            born: Vec::new(),
            dying: Vec::new(),
        });
        self.found.events.push(Event::Begin(step));
        self.open.push(step);
    }

    fn end(&mut self) {
        self.found.events.extend(self.open.pop().map(Event::End));
    }

    fn touch(&mut self, memory: &Var, align: i128) -> Option<&mut Life> {
        let number = *self.by_var.get(memory)?;
        let life = &mut self.found.lives[number];
        let &step = self.open.get(life.level)?;
        let previous = life.last_step.replace(step);
        if previous.is_none() {
            self.found.steps[step].born.push(number);
            self.found.steps[step].launches = self.launches.clone();
        }
        self.found.steps[step].dying.extend((previous != Some(step)).then_some(number));
        life.users.insert(self.around.kernel);
        life.align = lcm(life.align, align.max(1));
        Some(life)
    }

    fn access(&mut self, access: &Access) {
        access.indices.iter().chain(&access.predicate).for_each(|index| self.expr(index));
        let (element, whole) =
            (access.buffer.dtype.bytes(), build::access_type(access).map_or(1, |dtype| dtype.bytes()));
        self.touch(&access.buffer.data, element);
        self.touch(&access.buffer.data, gcd(whole, VECTOR_ALIGN));
        if self.found.used_buffers.insert(access.buffer.clone()) || !access.buffer.is_plain() {
            access.buffer.layout().for_each(|field| self.expr(field));
        }
    }

    fn hand_over(&mut self, memory: &Var) {
        let is_kept = self.is_kept;
        self.touch(memory, CALL_ALIGN).into_iter().for_each(|life| life.escapes |= is_kept);
    }

    /// Whether `expr` has the same value at the start of `home`, and cannot fail there.
    fn can_move(&self, expr: &Expr, home: Home) -> bool {
        let is_bound_here = |part: &Expr| match &part.kind {
            ExprKind::Var(var) => self.defined.get(var).is_some_and(|&order| order >= home.defined),
            ExprKind::Binary(op, _, divisor) => op.divides() && divisor.as_int().is_none(),
            _ => false,
        };
        effect(expr) == Effect::Pure && !any_part(expr, is_bound_here)
    }

    fn allocate(&mut self, node: &Allocate, span: Span, next: Option<&Stmt>) {
        let Around { home, global_home, kernel, gets_no_barriers, is_in_block } = self.around;
        let home = if node.var.scope().starts_with("global") { global_home } else { home };
        let declared =
            next.and_then(|next| if let StmtKind::DeclBuffer(buffer) = &next.kind { Some(buffer) } else { None });
        let declared =
            declared.filter(|buffer| buffer.data == node.var && buffer.layout().all(|e| self.can_move(e, home)));
        let can_move = node.condition.as_int() == Some(1) && node.extents.iter().all(|e| self.can_move(e, home));
        self.by_var.insert(node.var.clone(), self.found.lives.len());
        self.found.lives.push(Life {
            node: node.clone(),
            span,
            declared: declared.cloned(),
            home: home.site,
            is_fixed: is_in_block || !can_move || node.dtype.lanes.scalable,
            escapes: false,
            kernel,
            gets_no_barriers,
            users: FxHashSet::default(),
            align: node.dtype.bytes().max(1),
            level: self.open.len(),
            last_step: None,
        });
    }

    /// Notes what `stmt` means for the allocations in it.
    fn go_inside(&mut self, stmt: &Stmt) {
        let own = match &stmt.kind {
            StmtKind::For(For { var, .. }) | StmtKind::Launch(Launch { var, .. }) => Some(var),
            _ => None,
        };
        own.into_iter().for_each(|var| self.define_var(var));
        let (here, around) = (Home { site: Some(site(stmt)), defined: self.defined.len() }, &mut self.around);
        let is_concurrent = match &stmt.kind {
            _ if threads(stmt).is_some() => false,
            StmtKind::For(node) => !node.kind.is_sequential(),
            kind => matches!(kind, StmtKind::Launch(_)),
        };
        if is_concurrent || around.kernel.is_none() && (enters_device(stmt) || marked_target(stmt).is_some()) {
            (around.home, around.global_home) = (here, here);
        }
        if threads(stmt).is_some() {
            around.global_home = here;
            if around.kernel.is_none() {
                around.kernel = here.site;
                let is_shared =
                    |s: &Stmt| matches!(&s.kind, StmtKind::Allocate(node) if node.var.scope().starts_with("shared"));
                self.uniformity =
                    stmt.bodies().any(|body| body.contains(&mut |s| is_shared(s))).then(|| Uniformity::of(stmt));
                around.gets_no_barriers = stmt.bodies().any(|body| body.contains(&mut |s| barrier_scope(s).is_some()));
            }
        }
        let uniformity = self.uniformity.as_ref().filter(|_| around.kernel.is_some());
        around.gets_no_barriers |=
            uniformity.is_some_and(|all| all.divergence(stmt, &mut Analyzer::default()).is_some());
        around.is_in_block |= matches!(stmt.kind, StmtKind::Block(_) | StmtKind::Realize { .. });
    }
}

impl Visit for Finder {
    fn body(&mut self, body: &Body) {
        with_stack(|| {
            for (position, stmt) in body.iter().enumerate() {
                self.stmt(stmt);
                if let StmtKind::Allocate(node) = &stmt.kind {
                    self.allocate(node, stmt.span, body.get(position + 1));
                }
            }
        });
    }

    fn stmt(&mut self, stmt: &Stmt) {
        let (outer, launches) = (self.around, self.launches.len());
        // These run their statements once, in order, so those count as the outer body's.
        let transparent = match (&stmt.kind, launched(stmt)) {
            (_, Some((_, tag, _, body))) => (outer.kernel.is_some() && !is_virtual_thread(tag)).then_some(body),
            (StmtKind::Attr(attr), _) => (&*attr.key != "extern_scope").then_some(&attr.body),
            (StmtKind::Scope(body), _) => Some(body),
            _ => None,
        };
        self.begin(stmt);
        self.go_inside(stmt);
        self.is_kept = match &stmt.kind {
            StmtKind::Let { value, .. } | StmtKind::Store { value, .. } | StmtKind::Return(value) => {
                value.dtype.is_handle()
            }
            StmtKind::Evaluate(call) => call.as_call_to(Intrinsic::StructSet).is_some(),
            _ => false,
        };
        match (&stmt.kind, transparent) {
            (StmtKind::Store { access, value, .. }, _) => {
                self.expr(value);
                self.access(access);
            }
            (StmtKind::DeclBuffer(_), _) => {}
            (StmtKind::Attr(attr), Some(_)) => {
                self.value(&attr.node, stmt.span);
                self.expr(&attr.value);
            }
            (_, Some(_)) => launched(stmt).into_iter().for_each(|(.., range, _)| self.expr(&range.end())),
            _ => {
                self.launches.extend(launched(stmt).map(|(var, tag, range, _)| (var.clone(), tag.clone(), range)));
                walk_stmt(self, stmt);
            }
        }
        self.end();
        if let Some(body) = transparent {
            self.launches.extend(launched(stmt).map(|(var, tag, range, _)| (var.clone(), tag.clone(), range)));
            self.body(body);
        }
        self.launches.truncate(launches);
        self.around = outer;
    }

    fn expr(&mut self, expr: &Expr) {
        match (&expr.kind, expr.as_call_to(Intrinsic::AddressOf)) {
            (ExprKind::Var(var), _) => self.hand_over(var),
            (ExprKind::Load(access), _) => expr.descend(|| self.access(access)),
            (_, Some([element])) => {
                let ExprKind::Load(access) = &element.kind else { return walk_expr(self, expr) };
                expr.descend(|| self.access(access));
                self.hand_over(&access.buffer.data);
            }
            _ => walk_expr(self, expr),
        }
    }

    fn value(&mut self, value: &Value, span: Span) {
        if !matches!(value, Value::Expr(subject) if subject.as_var().is_some()) {
            walk_value(self, value, span);
        }
    }

    /// Pins the buffer's allocation. Only a region or a pragma names a buffer this way, and neither can be redirected.
    fn use_buffer(&mut self, buffer: &Buffer, _: Span) {
        self.found.used_buffers.insert(buffer.clone());
        self.touch(&buffer.data, 1).into_iter().for_each(|life| life.is_fixed = true);
    }

    fn define_var(&mut self, var: &Var) {
        let order = self.defined.len();
        self.defined.entry(var.clone()).or_insert(order);
    }
}
