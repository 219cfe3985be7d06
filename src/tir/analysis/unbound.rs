//! Finds the code that runs on the host and touches GPU memory, which is the error `unbound-host-access`.

use crate::base::{Code, Diagnostic, Span};
use crate::tir::analysis::device::{Placed, enters_device, marked_target};
use crate::tir::analysis::memory::Origins;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use crate::tir::visit::{Visit, walk_expr, walk_stmt};
use indexmap::IndexMap;
use rustc_hash::{FxHashMap, FxHashSet};

pub const BIND_BY_HAND: &str =
    "did you forget to bind? Write the loop as `for i in T.thread_binding(n, thread=\"threadIdx.x\")`";

/// The accesses of one loop nest, or those that are in no loop of their own.
pub struct Nest {
    /// The outermost loop that has no device code in it.
    pub outer: Option<Stmt>,
    /// One access for each piece of memory: its first write, or else its first read.
    accesses: IndexMap<Var, HostAccess>,
    /// The temporaries that it uses and no device code does.
    on_host: Vec<Var>,
}

#[derive(Default)]
pub struct Unbound {
    /// The loop nests that touch GPU memory from the host.
    pub nests: Vec<Nest>,
    /// The nests that touch only host memory. One is taken out when a temporary that it uses moves to the device.
    waiting: Vec<Option<Nest>>,
    /// Maps a temporary to the positions in `waiting` of the nests that use it.
    users: FxHashMap<Var, Vec<usize>>,
}

impl Unbound {
    /// The nests that touch GPU memory only once `nest` runs on the device. None is given twice.
    pub fn uncovered_by(&mut self, nest: &Nest) -> Vec<Nest> {
        let users = nest.on_host.iter().filter_map(|temporary| self.users.remove(temporary)).flatten();
        users.filter_map(|user| self.waiting[user].take()).collect()
    }
}

struct HostAccess {
    buffer: Buffer,
    span: Span,
    is_write: bool,
    is_temporary: bool,
}

pub fn find(placed: &Placed) -> Unbound {
    let function = placed.function;
    // A packed function takes its tensors apart on the host, and has been checked before that.
    if placed.is_on_device
        || function.flag(key::CALLING_CONV)
        || !placed.target.is_some_and(|target| target.device().is_gpu())
    {
        return Unbound::default();
    }
    let loose = Nest { outer: None, accesses: IndexMap::new(), on_host: Vec::new() };
    let mut finder = Finder {
        origins: Origins::of(function),
        on_device: false,
        nest: 0,
        nests: vec![loose],
        used_on_device: FxHashSet::default(),
        at: function.span,
    };
    finder.body(&function.body);
    let params: FxHashSet<&Var> = function.params.iter().map(Param::passed).collect();
    let mut unbound = Unbound::default();
    for mut nest in finder.nests {
        nest.accesses.retain(|origin, access| {
            access.is_temporary = !params.contains(origin);
            let is_on_host = access.is_temporary && !finder.used_on_device.contains(origin);
            nest.on_host.extend(is_on_host.then(|| origin.clone()));
            !is_on_host
        });
        if nest.accesses.is_empty() {
            nest.on_host
                .iter()
                .for_each(|each| unbound.users.entry(each.clone()).or_default().push(unbound.waiting.len()));
            unbound.waiting.push(Some(nest));
        } else {
            unbound.nests.push(nest);
        }
    }
    unbound
}

impl Nest {
    pub fn diagnostics(&self, placed: &Placed) -> impl Iterator<Item = Diagnostic> {
        self.accesses.iter().map(move |(origin, access)| {
            let name = &access.buffer.name;
            let (noun, here) = if access.is_write { ("write", "written here") } else { ("read", "read here") };
            let message = format!("`{name}` is in GPU memory, but this {noun} runs on the host");
            let mut error =
                Diagnostic::error(Code::UnboundHostAccess, access.span.prefix(name.len()), message).here(here);
            if access.is_temporary {
                error = error.label(origin.span, "device code uses this too, so it is allocated on the device");
            } else if let Some(target) = placed.target {
                error = error.label(target.span, "parameters live on this device");
                if target.span.is_none() {
                    error = error.note(format!("the target is `{}`, so parameters live on its device", target.kind()));
                }
            }
            if origin.name != *name && !access.is_temporary {
                error = error.label(access.buffer.span, format!("`{name}` is a view of `{}`", origin.name));
            }
            match &self.outer {
                Some(outer)
                    if outer.bodies().any(|body| body.contains(&mut |stmt| matches!(stmt.kind, StmtKind::For(_)))) =>
                {
                    error.label(outer.span, "none of these loops is bound to a thread")
                }
                Some(outer) => error.label(outer.span, "this loop is not bound to a thread"),
                None => error,
            }
        })
    }
}

struct Finder {
    origins: Origins,
    on_device: bool,
    /// The index in `nests` of the one that is being visited.
    nest: usize,
    nests: Vec<Nest>,
    used_on_device: FxHashSet<Var>,
    at: Span,
}

impl Finder {
    fn access(&mut self, buffer: &Buffer, span: Span, is_write: bool) {
        let origin = self.origins.get(&buffer.data).clone();
        if self.on_device {
            self.used_on_device.insert(origin);
            return;
        }
        let accesses = &mut self.nests[self.nest].accesses;
        if accesses.get(&origin).is_none_or(|known| is_write && !known.is_write) {
            accesses.insert(
                origin,
                HostAccess { buffer: buffer.clone(), span: span.or(self.at), is_write, is_temporary: false },
            );
        }
    }
}

/// Whether the body of `stmt` runs on a GPU, if `stmt` decides that.
fn moves_to_gpu(stmt: &Stmt) -> Option<bool> {
    marked_target(stmt).map(|target| target.device().is_gpu()).or(enters_device(stmt).then_some(true))
}

impl Visit for Finder {
    fn stmt(&mut self, stmt: &Stmt) {
        self.at = stmt.span.or(self.at);
        if let Some(on_device) = moves_to_gpu(stmt).filter(|_| !self.on_device) {
            // The host works out how many threads to launch.
            crate::tir::analysis::device::threads(stmt).into_iter().for_each(|(_, extent)| self.expr(extent));
            self.on_device = on_device;
            stmt.bodies().for_each(|body| self.body(body));
            self.on_device = false;
            return;
        }
        match &stmt.kind {
            StmtKind::Store { access, target, .. } => self.access(&access.buffer, *target, true),
            StmtKind::For(For { body, .. }) | StmtKind::While { body, .. }
                if !self.on_device && self.nest == 0 && !body.contains(&mut |inner| moves_to_gpu(inner).is_some()) =>
            {
                self.nest = self.nests.len();
                self.nests.push(Nest { outer: Some(stmt.clone()), accesses: IndexMap::new(), on_host: Vec::new() });
                walk_stmt(self, stmt);
                self.nest = 0;
                return;
            }
            _ => {}
        }
        walk_stmt(self, stmt);
    }

    fn expr(&mut self, expr: &Expr) {
        match (&expr.kind, expr.as_call_to(Intrinsic::AddressOf)) {
            (_, Some([element])) => return walk_expr(self, element),
            (ExprKind::Load(access), _) => self.access(&access.buffer, expr.span, false),
            _ => {}
        }
        walk_expr(self, expr);
    }

    fn use_var(&mut self, var: &Var, _: Span) {
        if self.on_device && var.dtype().is_handle() {
            self.used_on_device.insert(self.origins.get(var).clone());
        }
    }

    /// A block's regions say what its body touches, and touch nothing themselves.
    fn region(&mut self, _: &Region) {}

    fn value(&mut self, _: &Value, _: Span) {}
}
