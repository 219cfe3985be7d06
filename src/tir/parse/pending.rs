//! What a `T.*` call asks for when it defines a name or opens a body, and how that is carried out.

use super::buffer::BufferSpec;
use super::loops::{LoopSpec, ThreadSpec};
use super::names::Binding;
use super::val::{Arg, Thread, Val};
use super::{Outcome, Reader};
use crate::base::{Code, DType, Diagnostic, Span};
use crate::tir::extents::declared_extents;
use crate::tir::ir::*;
use std::cell::OnceCell;

#[derive(Clone)]
#[rustfmt::skip]
pub enum Pending {
    // These need a name.
    Var { ty: Type, is_size: bool },
    EnvThread { tag: Name, dtype: Option<DType> },
    Buffer(BufferSpec),
    AllocBuffer(BufferSpec),
    MatchParam(usize, BufferSpec),
    MatchRegion(Region, BufferSpec),
    Axis { kind: AxisKind, domain: Range, value: Expr, dtype: DType },

    // These last to the end of the body that they are in.
    /// A buffer's declaration, with the annotations of its allocation if it makes one.
    DeclBuffer(BufferSpec, Attrs),
    /// One over a pointer that is computed, and so needs a let of its own.
    DeclOver(BufferSpec, Expr),
    Allocate { ty: Type, dtype: DType, extents: Vec<Expr>, condition: Expr, annotations: Attrs },
    AllocateConst { dtype: DType, extents: Vec<Expr>, values: Vec<Expr>, annotations: Attrs },
    Let { value: Arg, ty: Option<Type>, var: Option<Var> },

    // These have a body: that of `with`, or else the lines that follow.
    Launch { thread: ThreadSpec, tag: Name, extent: Expr },
    /// The node, the key and the value of each, from the outermost on.
    Attrs(Vec<(Value, Name, Expr)>),
    Realize { region: Region, scope: Option<Name>, condition: Expr },
    Block(Name),
    Init,

    Loops(Vec<LoopSpec>),
    Decorator { private: bool, s_tir: bool },
    /// `T.let[...]`.
    LetType(Type),
    Stmt(Stmt),
}

impl Pending {
    pub fn describe(&self) -> &'static str {
        match self {
            Pending::Var { .. } => "a new variable",
            Pending::EnvThread { .. } => "a new thread index",
            Pending::Buffer(_) | Pending::AllocBuffer(_) | Pending::DeclBuffer(..) | Pending::DeclOver(..) => {
                "a new buffer"
            }
            Pending::MatchParam(..) | Pending::MatchRegion(..) => "a matched buffer",
            Pending::Axis { .. } => "a block axis",
            Pending::Allocate { .. } | Pending::AllocateConst { .. } => "an allocation",
            Pending::Let { .. } => "a let",
            Pending::Launch { .. } => "a thread launch",
            Pending::Attrs(_) => "an attribute",
            Pending::Realize { .. } | Pending::Stmt(_) => "a statement",
            Pending::Block(_) => "a block",
            Pending::Init => "a block's first step",
            Pending::Loops(_) => "a loop",
            Pending::LetType(_) => "an annotation",
            Pending::Decorator { .. } => "a decorator",
        }
    }

    /// Whether it gives something for an assignment or `as` to name.
    fn gives_value(&self) -> bool {
        use Pending::*;
        !matches!(self, Attrs(_) | Realize { .. } | Block(_) | Init | Loops(_) | Decorator { .. } | Stmt(_))
    }

    /// Whether it may follow `with`.
    pub fn has_scope(&self) -> bool {
        use Pending::*;
        match self {
            DeclBuffer(..) | DeclOver(..) | Allocate { .. } | AllocateConst { .. } | Let { .. } => true,
            Launch { .. } | Attrs(_) | Realize { .. } | Block(_) | Init => true,
            Stmt(stmt) => stmt.is_binder(),
            _ => false,
        }
    }
}

/// A statement that still needs its body.
#[rustfmt::skip]
pub enum Opened {
    Launch { var: Var, tag: Name, extent: Expr },
    Attrs(Vec<(Value, Name, Expr)>),
    Realize { region: Region, scope: Option<Name>, condition: Expr },
    Block(Name),
    Init,
}

impl<'t> Reader<'t> {
    fn define_allocation(&mut self, binding: Binding<'t>, ty: Type, dtype: DType, extents: &[Expr]) -> Var {
        let var = self.define(binding, ty);
        let whole = BufferData::new(var.name.clone(), var.clone(), dtype, extents.to_vec(), var.span);
        self.language.function.allocations.insert(var.clone(), whole.into());
        var
    }

    /// Carries out `pending`, which is written at `span`, and binds what it gives.
    pub(super) fn open(
        &mut self,
        pending: Pending,
        binding: Binding<'t>,
        span: Span,
        out: &mut BodyBuilder,
    ) -> Outcome<Option<Opened>> {
        if !binding.name.is_empty() && !pending.gives_value() {
            let message = format!("{} gives no value for `{}` to name", pending.describe(), binding.name);
            return Err(self.error(Code::Misplaced, binding.span, message));
        }
        let mut push = |kind: StmtKind| out.push(Stmt::new(kind, span));
        match pending {
            Pending::Var { .. } | Pending::EnvThread { .. } | Pending::Buffer(_) if binding.name.is_empty() => {
                let error = Diagnostic::error(
                    Code::Misplaced,
                    span,
                    format!("this makes {}, but gives it no name", pending.describe()),
                );
                return Err(self.report(error.help("write `name = ` before it")));
            }
            Pending::Var { ty, is_size } => {
                if let Some(var) = self.quoted_earlier(binding, &ty)? {
                    self.bind(binding, Val::from(Expr::var(&var, binding.span)));
                    return Ok(None);
                }
                let var = Var::from(VarData { name: binding.name.into(), ty, is_size, span: binding.span });
                self.bind(binding, Val::from(Expr::var(&var, binding.span)));
                self.language.function.declared.insert(var);
            }
            Pending::EnvThread { tag, dtype } => {
                let thread = Thread { name: binding.name.into(), tag, span: binding.span, var: OnceCell::new() };
                dtype.map(|dtype| thread.var(dtype));
                self.bind(binding, Val::from(thread));
            }
            Pending::Buffer(spec) => _ = self.make_buffer(spec, binding),
            Pending::AllocBuffer(spec) => {
                let buffer = self.make_matched(spec, binding);
                match self.language.function.blocks.last_mut() {
                    Some(open) => open.block.allocs.push(buffer),
                    None => self.language.function.allocs.push(buffer),
                }
            }
            Pending::MatchParam(index, spec) => {
                self.language.function.params[index].buffer = Some(self.make_matched(spec, binding))
            }
            Pending::MatchRegion(source, spec) => {
                let buffer = self.make_matched(spec, binding);
                self.open_block(span, "`T.match_buffer` of a region")?.block.matches.push(Match { buffer, source });
            }
            Pending::Axis { kind, domain, value, dtype } => {
                self.belongs_to_head("an axis", &[&value, &domain.min, &domain.extent], span)?;
                let var = self.define(binding, Type::Prim(dtype));
                self.open_block(span, "an axis")?.block.axes.push(Axis { var, kind, domain, value });
            }
            Pending::DeclBuffer(spec, annotations) => {
                let allocates = spec.data.is_none();
                let buffer = self.make_buffer(spec, binding);
                if allocates {
                    let (var, dtype, extents) =
                        (buffer.data.clone(), buffer.dtype, declared_extents(&buffer, self.language.dialect));
                    push(StmtKind::Allocate(Allocate {
                        var,
                        dtype,
                        extents,
                        condition: Expr::bool(true),
                        annotations,
                    }));
                }
                push(StmtKind::DeclBuffer(buffer));
            }
            Pending::DeclOver(spec, value) => {
                let buffer = self.make_buffer(spec, binding);
                let kinds = [StmtKind::Let { var: buffer.data.clone(), value }, StmtKind::DeclBuffer(buffer)];
                kinds.into_iter().for_each(push);
            }
            Pending::Allocate { ty, dtype, extents, condition, annotations } => {
                let var = self.define_allocation(binding, ty, dtype, &extents);
                push(StmtKind::Allocate(Allocate { var, dtype, extents, condition, annotations }));
            }
            Pending::AllocateConst { dtype, extents, values, annotations } => {
                let var = self.define_allocation(binding, Type::pointer(dtype, "global"), dtype, &extents);
                push(StmtKind::AllocateConst { var, dtype, extents, values, annotations });
            }
            Pending::Let { value, ty, var: None } => {
                push(self.let_binding(binding, ty.map(|ty| (ty, span)), &value)?)
            }
            Pending::Let { value, var: Some(var), .. } => {
                let value = self.value_for(&var.ty, &value, var.span)?;
                self.language.function.defined.insert(var.clone(), ());
                self.bind(binding, Val::from(Expr::var(&var, binding.span)));
                push(StmtKind::Let { var, value });
            }
            Pending::Launch { thread, tag, extent } => {
                let var = self.thread_var(thread, binding, extent.dtype);
                self.language.function.thread_tags.insert(var.clone(), tag.clone());
                return Ok(Some(Opened::Launch { var, tag, extent }));
            }
            Pending::Attrs(attrs) => return Ok(Some(Opened::Attrs(attrs))),
            Pending::Realize { region, scope, condition } => {
                return Ok(Some(Opened::Realize { region, scope, condition }));
            }
            Pending::Block(name) => return Ok(Some(Opened::Block(name))),
            Pending::Init => return Ok(Some(Opened::Init)),
            Pending::Stmt(stmt) => out.push(stmt),
            Pending::Loops(_) => return Err(self.error(Code::Misplaced, span, "a loop belongs after `for ... in`")),
            Pending::LetType(_) => return Err(self.error(Code::Misplaced, span, "this belongs after `name:`")),
            Pending::Decorator { .. } => {
                return Err(self.error(Code::Misplaced, span, "this belongs after `@`, above a function"));
            }
        }
        Ok(None)
    }

    /// Gives `opened` the body that `read` adds to a builder.
    pub(super) fn close(
        &mut self,
        opened: Opened,
        span: Span,
        out: &mut BodyBuilder,
        read: &mut dyn FnMut(&mut Self, &mut BodyBuilder),
    ) {
        let kind = match opened {
            Opened::Launch { var, tag, extent } => {
                StmtKind::Launch(Launch { var, tag, extent, body: self.nested(span, 1, read) })
            }
            Opened::Attrs(attrs) => {
                let wrap =
                    |body, (node, key, value)| Stmt::new(StmtKind::Attr(Attr { node, key, value, body }), span).into();
                let body = self.nested(span, attrs.len(), read);
                return out.splice(&attrs.into_iter().rfold(body, wrap));
            }
            Opened::Realize { region, scope, condition } => {
                StmtKind::Realize { region, scope, condition, body: self.nested(span, 1, read) }
            }
            Opened::Block(name) => StmtKind::Block(Box::new(self.block(name, span, read))),
            Opened::Init => return self.init(span, read),
        };
        out.push(Stmt::new(kind, span));
    }
}
