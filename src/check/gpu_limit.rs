//! `gpu-limit` and `invalid-launch`: a kernel that its device cannot launch.

use crate::base::target::DeviceKind;
use crate::base::text::{did_you_mean, listed};
use crate::base::{Code, Diagnostic, Span, Target};
use crate::tir::analysis::device::{Placed, enters_device, marked_target, threads};
use crate::tir::ir::*;
use crate::tir::passes::lower_device_kernel_launch::two_extents;
use crate::tir::visit::{Visit, walk_expr, walk_stmt};
use indexmap::IndexMap;
use rustc_hash::FxBuildHasher;

/// A limit, and whether the target itself says so.
struct Limit {
    value: i128,
    is_written: bool,
}

fn limit(target: &Target, options: &[&str], cuda: i128, rocm: i128) -> Option<Limit> {
    // TVM's dumps give every option, so beside the one that the user raised is one left at its default.
    let written = options.iter().filter_map(|option| target.number(option)).filter(|&value| value > 0).max();
    let fixed = match target.device() {
        DeviceKind::Cuda => Some(cuda),
        DeviceKind::Rocm => Some(rocm),
        _ => None,
    };
    written
        .map(|value| Limit { value: value.into(), is_written: true })
        .or(fixed.map(|value| Limit { value, is_written: false }))
}

/// The most threads that a block may have, if that is known before the launch.
pub fn max_threads(target: &Target) -> Option<i128> {
    thread_limit(target).map(|limit| limit.value)
}

fn thread_limit(target: &Target) -> Option<Limit> {
    limit(target, &["max_num_threads", "max_threads_per_block"], 1024, 1024)
}

impl Limit {
    fn explain(&self, error: Diagnostic, target: &Target) -> Diagnostic {
        let reason =
            if self.is_written { "this target".to_owned() } else { format!("every `{}` device", target.kind()) };
        error.label(target.span, format!("{reason} allows {}", self.value))
    }
}

pub fn check(placed: &Placed, diagnostics: &mut Vec<Diagnostic>) {
    if placed.is_on_device {
        KernelResources::check(&placed.function.body, placed.target, diagnostics);
    } else {
        find_kernels(&placed.function.body, placed.target, diagnostics);
    }
}

fn find_kernels(body: &Body, target: Option<&Target>, diagnostics: &mut Vec<Diagnostic>) {
    for stmt in body.iter() {
        if enters_device(stmt) || marked_target(stmt).is_some() {
            KernelResources::check(std::slice::from_ref(stmt), marked_target(stmt).or(target), diagnostics);
        } else {
            stmt.bodies().for_each(|body| crate::base::with_stack(|| find_kernels(body, target, diagnostics)));
        }
    }
}

struct Shared {
    bytes: i128,
    span: Span,
    /// The first and the last statement that use it.
    live: Option<(usize, usize)>,
}

/// The threads and the shared memory that one kernel asks for.
struct KernelResources<'d> {
    /// The constant extents, each with where it is first given.
    threads: IndexMap<Name, (Expr, Span)>,
    shared: IndexMap<Var, Shared, FxBuildHasher>,
    statements: usize,
    diagnostics: &'d mut Vec<Diagnostic>,
}

impl KernelResources<'_> {
    fn check(stmts: &[Stmt], target: Option<&Target>, diagnostics: &mut Vec<Diagnostic>) {
        let mut kernel =
            KernelResources { threads: IndexMap::new(), shared: IndexMap::default(), statements: 0, diagnostics };
        stmts.iter().for_each(|stmt| kernel.stmt(stmt));
        if let Some(target) = target.filter(|target| target.device().is_gpu()) {
            kernel.check_threads(target);
            kernel.check_shared(target);
        }
    }

    fn check_threads(&mut self, target: &Target) {
        let extents =
            || self.threads.iter().filter_map(|(tag, (extent, span))| Some((&**tag, extent.as_int()?, *span)));
        let block: Vec<_> = extents().filter(|(tag, ..)| tag.starts_with("threadIdx")).collect();
        let total = block.iter().fold(1, |total: i128, (_, extent, _)| total.saturating_mul(*extent));
        if let (Some(limit), [outer @ .., (tag, extent, span)]) =
            (thread_limit(target).filter(|limit| total > limit.value), &block[..])
        {
            let message = format!("this kernel has {total} threads in a block, but the limit is {}", limit.value);
            let error = Diagnostic::error(Code::GpuLimit, *span, message).here(format!("{extent} of `{tag}`"));
            let error = outer
                .iter()
                .fold(error, |error, (tag, extent, span)| error.label(*span, format!("{extent} of `{tag}`")));
            return self
                .diagnostics
                .push(limit.explain(error, target).help("split the loop, and bind its outer part to `blockIdx.x`"));
        }
        const CUDA_AXES: [(&str, i128); 4] =
            [("threadIdx.z", 64), ("blockIdx.x", i32::MAX as i128), ("blockIdx.y", 65535), ("blockIdx.z", 65535)];
        for (tag, extent, span) in extents().filter(|_| target.device() == DeviceKind::Cuda) {
            if let Some(&(_, value)) = CUDA_AXES.iter().find(|(axis, most)| *axis == tag && extent > *most) {
                let error = Diagnostic::error(
                    Code::GpuLimit,
                    span,
                    format!("`{tag}` has an extent of {extent}, but the limit is {value}"),
                );
                self.diagnostics.push(
                    Limit { value, is_written: false }.explain(error, target).help("the `.x` axes allow the most"),
                );
            }
        }
    }

    /// Buffers that are never live together may share memory, so only the peak is certain.
    fn check_shared(&mut self, target: &Target) {
        let Some(limit) = limit(target, &["max_shared_memory_per_block"], 48 << 10, 64 << 10) else { return };
        // On CUDA a kernel may ask for more dynamic shared memory than the default limit.
        let counts = |var: &Var| var.scope() == "shared" || limit.is_written || target.device() != DeviceKind::Cuda;
        let mut live: Vec<_> = self
            .shared
            .iter()
            .filter(|(var, _)| counts(var))
            .filter_map(|(var, shared)| Some((shared.live?, var, shared)))
            .collect();
        live.sort_by_key(|((first, _), ..)| *first);
        let mut together: Vec<(usize, &Var, &Shared)> = Vec::new();
        for ((first, last), var, shared) in live {
            together.retain(|(end, ..)| *end >= first);
            together.push((last, var, shared));
            let bytes = together.iter().fold(0, |sum: i128, (.., shared)| sum.saturating_add(shared.bytes));
            if bytes > limit.value {
                let message =
                    format!("this kernel needs {bytes} bytes of shared memory, but the limit is {}", limit.value);
                let size = |var: &Var, shared: &Shared| format!("`{}` takes {} bytes", var.name, shared.bytes);
                let error = Diagnostic::error(Code::GpuLimit, shared.span, message).here(size(var, shared));
                let others = together.iter().rev().skip(1).take(8);
                let error = others.fold(error, |error, (_, var, shared)| error.label(shared.span, size(var, shared)));
                return self
                    .diagnostics
                    .push(limit.explain(error, target).help("use smaller tiles, or a narrower type"));
            }
        }
    }

    fn launch(&mut self, tag: &Name, extent: &Expr, span: Span) {
        if tag.starts_with("clusterCtaIdx.") || tag.starts_with("preferredClusterCtaIdx.") {
            let message = format!("`{tag}`, which launches clusters of blocks, is not supported");
            self.diagnostics.push(Diagnostic::error(Code::Unsupported, span, message));
        } else if !THREAD_TAGS.contains(&&**tag) && !tag.starts_with("pipeline") {
            let help = did_you_mean(tag, THREAD_TAGS)
                .unwrap_or_else(|| format!("the tags are {}, and `vthread`", listed(THREAD_TAGS, "and")));
            self.diagnostics
                .push(Diagnostic::error(Code::InvalidLaunch, span, format!("`{tag}` is not a thread tag")).help(help));
        } else if let Some(count @ ..0) = extent.as_int() {
            let error = Diagnostic::error(Code::InvalidLaunch, span, format!("`{tag}` has an extent of {count}"));
            self.diagnostics.push(error.help("a number of threads or blocks cannot be negative"));
        } else if extent.as_int().is_some() {
            let (first, first_span) = self.threads.entry(tag.clone()).or_insert_with(|| (extent.clone(), span));
            if first.as_int() != extent.as_int() {
                self.diagnostics.push(two_extents(tag, (first, *first_span), (extent, span)));
            }
        }
    }
}

impl Visit for KernelResources<'_> {
    fn stmt(&mut self, stmt: &Stmt) {
        self.statements += 1;
        if let Some((tag, extent)) = threads(stmt) {
            self.launch(tag, extent, stmt.span);
        }
        match &stmt.kind {
            StmtKind::Allocate(node) if node.var.scope().starts_with("shared") => {
                let bytes = node
                    .extents
                    .iter()
                    .try_fold(node.dtype.bytes(), |bytes, extent| Some(bytes.saturating_mul(extent.as_int()?)));
                self.shared
                    .extend(bytes.map(|bytes| (node.var.clone(), Shared { bytes, span: stmt.span, live: None })));
            }
            StmtKind::DeclBuffer(_) => {}
            _ => walk_stmt(self, stmt),
        }
    }

    fn expr(&mut self, expr: &Expr) {
        if !self.shared.is_empty() {
            walk_expr(self, expr);
        }
    }

    fn use_var(&mut self, var: &Var, _: Span) {
        if let Some(shared) = self.shared.get_mut(var) {
            shared.live = Some((shared.live.map_or(self.statements, |(first, _)| first), self.statements));
        }
    }

    fn use_buffer(&mut self, buffer: &Buffer, span: Span) {
        self.use_var(&buffer.data, span);
    }
}
