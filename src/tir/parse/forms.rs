//! Carries out the builtins that are not calls in the IR.

use super::arguments::{Args, Given};
use super::pending::Pending;
use super::val::{Object, Val};
use super::{Outcome, Reader};
use crate::base::text::count;
use crate::base::{Code, DType};
use crate::tir::builtins::{Form, Signature};
use crate::tir::ir::*;
use irc_grammar::python;

impl<'t> Reader<'t> {
    pub(super) fn form(&mut self, form: Form, given: Given<'t>) -> Outcome<Val> {
        if self.is_tirx() {
            return self.tirx_form(form, given);
        }
        if form == Form::LetType {
            return self.older_let(given);
        }
        if form.is_tirx() {
            self.needs_tirx(given.callee, &format!("`{}`", form.signature().path()))?;
        }
        self.common_form(form, given)
    }

    /// `T.let(var, value)` after `with`, or `T.let(var, value, body)` in an expression.
    fn older_let(&mut self, given: Given) -> Outcome<Val> {
        let args =
            self.match_arguments(&Signature { name: "let", params: &["v", "value", "body?"], doc: "" }, given)?;
        let var = self.var(&args[0])?;
        let Some(body) = args.optional(2) else {
            return Ok(Pending::Let { value: args[1].clone(), ty: None, var: Some(var) }.into());
        };
        self.let_expression(var, &args[1], body, args.span).map(Val::from)
    }

    pub(super) fn common_form(&mut self, form: Form, mut given: Given) -> Outcome<Val> {
        if form == Form::CallIntrin {
            return self.call_by_name(given).map(Val::from);
        }
        if matches!(form, Form::Abs | Form::IsInf | Form::IsFinite | Form::Min | Form::Max | Form::CeilDiv | Form::Ret)
        {
            // Older scripts give these a `dtype=`, which says nothing that the arguments do not.
            given.take("dtype").map(|dtype| self.dtype(&dtype)).transpose()?;
        }
        let args = self.match_arguments(form.signature(), given)?;
        let span = args.span;
        let pending = match form {
            Form::PrimFunc => {
                args.optional(2).map(|arg| self.needs_tirx(arg.span, "`s_tir`")).transpose()?;
                Ok(Pending::Decorator { private: self.flag(args.optional(0))?, s_tir: self.flag(args.optional(2))? })
            }
            Form::FuncAttr | Form::FuncName | Form::FuncRet | Form::ModuleAttrs => {
                return self.describe_function(form, &args).map(|()| Val::None);
            }
            Form::Where | Form::Reads | Form::Writes | Form::BlockAttr => {
                return self.describe_block(form, &args).map(|()| Val::None);
            }
            Form::Target => {
                let target = self.target(&args[0])?.at(span);
                let host = args.optional(1).map(|host| self.target(host)).transpose()?;
                return Ok(Val::from(if host.is_some() { target.with_host(host) } else { target }));
            }
            Form::Handle | Form::Ptr | Form::BufferVar => self.pointer(&args),
            Form::Var => Ok(Pending::Var { ty: Type::Prim(self.dtype(&args[0])?), is_size: false }),

            Form::Buffer => self.buffer_spec(args.all(), None).map(Pending::Buffer),
            Form::AllocBuffer => self.buffer_spec(args.all(), None).map(Pending::AllocBuffer),
            Form::DeclBuffer => self.decl_buffer(args.all()),
            Form::PreflattenedBuffer => return self.buffer(&args[0]).map(|_| Val::None),
            Form::MatchBuffer => self.match_buffer(&args),
            Form::Allocate => self.allocate(&args),
            Form::AllocateConst => self.allocate_const(&args),
            Form::Realize => Ok(Pending::Realize {
                region: self.region(&args[0])?,
                scope: args.optional(1).map(|scope| self.string(scope)).transpose()?,
                condition: args.optional(2).map_or(Ok(Expr::bool(true)), |condition| self.boolean(condition))?,
            }),
            Form::BufferStore => {
                let access = self.access(&args[0], args[2].items(), args.optional(3), span)?;
                self.store(access, &args[1], args[0].span, span).map(Pending::Stmt)
            }
            Form::Prefetch => {
                let (buffer, ranges) = (self.buffer(&args[0])?, self.each(args[1].items(), Self::range)?);
                self.check_rank(&buffer, ranges.len(), span)?;
                Ok(Pending::Stmt(Stmt::new(StmtKind::Prefetch(Region { buffer, ranges, span }), span)))
            }

            Form::Serial => self.one_loop(ForKind::Serial, &args[0], args.optional(1), args.optional(2)),
            Form::Parallel => self.one_loop(ForKind::Parallel, &args[0], args.optional(1), args.optional(2)),
            Form::Vectorized => self.one_loop(ForKind::Vectorized, &args[0], args.optional(1), args.optional(2)),
            Form::Unroll => self.one_loop(ForKind::Unrolled, &args[0], args.optional(1), args.optional(2)),
            Form::ThreadBinding => self.thread_binding(&args),
            Form::Grid => self.grid(&args),
            Form::EnvThread => {
                let dtype = args.optional(1).map(|dtype| self.dtype(dtype)).transpose()?;
                Ok(Pending::EnvThread { tag: self.string(&args[0])?, dtype })
            }
            Form::LaunchThread => self.launch_thread(&args[0], &args[1]),

            Form::Block if self.flag(args.optional(1))? => Err(self.unsupported(span, "a block with `no_realize`")),
            Form::Block => args.optional(0).map_or(Ok("".into()), |name| self.label(name)).map(Pending::Block),
            Form::Init => Ok(Pending::Init),
            Form::AxisSpatial => self.axis(AxisKind::Spatial, &args),
            Form::AxisReduce => self.axis(AxisKind::Reduce, &args),
            Form::AxisScan => self.axis(AxisKind::Scan, &args),
            Form::AxisOpaque => self.axis(AxisKind::Opaque, &args),
            Form::AxisRemap => return self.remap(&args),

            Form::Attr => self.attr(&args),
            Form::LetStmt => Ok(Pending::Let {
                value: args[0].clone(),
                ty: args.optional(1).map(|ty| self.ty(ty)).transpose()?,
                var: args.optional(2).map(|var| self.var(var)).transpose()?,
            }),
            Form::Assert => self.assertion(&args[0], Some(&args[1]), span).map(Pending::Stmt),
            Form::Evaluate => match &args[0].val {
                Val::Object(Object::Pending(pending)) if matches!(**pending, Pending::Stmt(_)) => {
                    Ok(Pending::clone(pending))
                }
                _ => Ok(Pending::Stmt(Stmt::new(StmtKind::Evaluate(self.expr(&args[0])?), span))),
            },
            Form::Ret => self.returning(&args[0], span).map(Pending::Stmt),
            Form::Range => return self.range_between(Some(&args[0]), &args[1]).map(Val::from),
            Form::IterVar => return self.iter_var(&args),
            Form::CommReducer => return self.reducer(&args),
            _ => return self.expression_form(form, &args).map(Val::from),
        };
        pending.map(Val::from)
    }

    fn pointer(&mut self, args: &Args) -> Outcome<Pending> {
        let ty = match (args.optional(0), args.optional(1)) {
            (None, None) => Type::Prim(DType::HANDLE),
            (element, scope) => Type::Pointer {
                element: element.map_or(Ok(DType::VOID), |element| self.dtype(element))?,
                scope: scope.map_or(
                    Ok(if self.language.for_passes || self.is_tirx() { "global" } else { "" }.into()),
                    |scope| self.string(scope),
                )?,
            },
        };
        Ok(Pending::Var { ty, is_size: false })
    }

    fn attr(&mut self, args: &Args) -> Outcome<Pending> {
        let key = self.string(&args[1])?;
        if matches!(&*key, "thread_extent" | "virtual_thread") {
            return self.launch_thread(&args[0], &args[2]);
        }
        let (node, value) = (self.value(&args[0]), self.expr(&args[2]));
        if &*key == key::TARGET && node.as_ref().is_ok_and(|node| node.as_target().is_none()) {
            return Err(self.expected("a target, such as `T.target(\"cuda\")`", &args[0]));
        }
        Ok(Pending::Attrs(vec![(node?, key, value?)]))
    }

    fn iter_var(&mut self, args: &Args) -> Outcome<Val> {
        let domain = args.optional(1).map(|domain| self.range(domain)).transpose()?;
        let var = match &args[0].val {
            Val::Str(name) => Var::new(
                name.clone(),
                Type::Prim(domain.as_ref().map_or(DType::INT32, |range| range.extent.dtype)),
                args[0].span,
            ),
            _ => self.var(&args[0])?,
        };
        Ok(Val::from(IterVar { var, domain, kind: self.string(&args[2])?, tag: self.string(&args[3])? }))
    }

    fn reducer(&mut self, args: &Args) -> Outcome<Val> {
        let Some((params, body)) = self.own_lambda(&args[0].val) else {
            return Err(match args[0].val {
                Val::Closure(_) => self.unsupported(args[0].span, "a reducer whose function is written elsewhere"),
                _ => self.expected("a lambda", &args[0]),
            });
        };
        let identity = self.each(args[1].items(), Self::number)?;
        if identity.is_empty() || params.len() != 2 * identity.len() {
            let message = format!(
                "with {} to start from, this needs {}",
                count(identity.len(), "value"),
                count(2 * identity.len(), "parameter")
            );
            return Err(self.error(Code::BadArgument, args[0].span, message));
        }
        self.scoped(|this| {
            let mut vars = Vec::new();
            for (&param, start) in params.iter().zip(identity.iter().cycle()) {
                let binding = match this.tree[param].kind {
                    python::ExprKind::Param { name, .. } => this.binding_at(name),
                    _ => this.binding(param)?,
                };
                let var = Var::new(binding.name, Type::Prim(start.dtype), binding.span);
                this.bind(binding, Val::from(Expr::var(&var, binding.span)));
                vars.push(var);
            }
            let result = this.eval(body);
            let results = this.each(result.items(), Self::number)?;
            if !results.iter().map(|result| result.dtype).eq(identity.iter().map(|start| start.dtype)) {
                return Err(this.error(
                    Code::TypeMismatch,
                    result.span,
                    "the results must have the types of the values to start from",
                ));
            }
            Ok(Val::from(Reducer { params: vars, results, identity }))
        })
    }
}
