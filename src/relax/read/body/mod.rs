//! The statements of a function, as bindings in blocks.

mod nested;

use super::values::term;
use super::*;
use crate::base::with_stack;
use crate::tir::parse::Binding;
use crate::tir::visit::for_each_var;
use irc_grammar::python::{self as py, StmtKind, Suite};

/// What is known of the function that is being read.
pub struct Open {
    pub attrs: tir::Attrs,
    pub is_pure: bool,
    pub is_whole: bool,
    /// How many names have been made up, outside and inside dataflow blocks.
    pub counts: [usize; 2],
}

/// Gathers the bindings of a function or of a branch.
pub struct Writer<'w, 't> {
    this: &'w mut Reader<'t>,
    open: &'w mut Open,
    blocks: Vec<Block>,
    is_in_dataflow: bool,
    /// The name that the last statement has bound.
    last: Option<(Binding<'t>, Term)>,
}

/// A symbol gets its value where it first stands alone as a size.
pub fn define_symbols(this: &mut Reader, info: &Info) {
    let symbols = &mut state(this).symbols;
    for symbol in info.sizes().into_iter().filter_map(Expr::as_var) {
        if !symbols.contains(symbol) {
            symbols.push(symbol.clone());
        }
    }
}

pub fn require_symbols<'e>(this: &mut Reader, sizes: impl IntoIterator<Item = &'e Expr>, span: Span) -> Outcome<()> {
    let (known, mut missing) = (&mut state(this).symbols, None::<tir::Var>);
    for size in sizes {
        for_each_var(size, |var| missing = missing.take().or_else(|| (!known.contains(var)).then(|| var.clone())));
    }
    let Some(var) = missing else { return Ok(()) };
    // One report is enough.
    known.push(var.clone());
    let error = Diagnostic::error(Code::UndefinedName, span, format!("nothing gives `{}` a value here", var.name));
    Err(this.report(
        error.help("a symbol gets its value where it stands alone in the shape of a parameter or of an `R.match_cast`"),
    ))
}

fn is_shape_conversion(callee: &Term) -> bool {
    matches!(&callee.kind, Kind::Extern(name) | Kind::Str(name) if &**name == "vm.builtin.tensor_to_shape")
}

fn is_impure(value: &Term) -> bool {
    match &value.kind {
        // TVM's ONNX importer puts this call in dataflow blocks, and it has no effect.
        Kind::Op(call) if call.name == "call_packed" && call.args.first().is_some_and(is_shape_conversion) => false,
        Kind::Op(call) => matches!(call.name, "call_packed" | "print" | "assert_op"),
        Kind::MatchCast(inner) => is_impure(inner),
        Kind::Call(callee, _) => matches!(&callee.info, Info::Function(Some(signature)) if !signature.is_pure),
        _ => false,
    }
}

impl<'w, 't> Writer<'w, 't> {
    pub fn new(this: &'w mut Reader<'t>, open: &'w mut Open) -> Self {
        Writer { this, open, blocks: Vec::new(), is_in_dataflow: false, last: None }
    }

    pub fn function_body(mut self, suite: Suite<'t>, name: Span) -> Body {
        let result = self.statements(suite);
        if result.is_none() && self.open.is_whole {
            self.open.is_whole = false;
            self.this.error(Code::SyntaxError, name, "a function of Relax must end with `return`");
        }
        Body { blocks: self.blocks, result: result.unwrap_or(Term::new(Kind::Tuple(Vec::new()), Info::Any, name)) }
    }

    /// Adds a binding. TVM makes up a name for each, also for those that then get another.
    fn emit(&mut self, name: Option<Binding>, value: Term) -> Outcome<Var> {
        let count = &mut self.open.counts[usize::from(self.is_in_dataflow)];
        let made_up = format!(
            "{}{}",
            if self.is_in_dataflow { "lv" } else { "gv" },
            if *count == 0 { String::new() } else { count.to_string() }
        );
        *count += 1;
        let var = name.map_or_else(
            || Var::new(made_up, value.info.clone(), value.span),
            |name| Var::new(name.name, value.info.clone(), name.span),
        );
        if let Kind::MatchCast(_) = value.kind {
            define_symbols(self.this, &value.info);
        }
        if self.open.is_whole && !matches!(value.kind, Kind::If(..) | Kind::Function(_)) {
            let mut written = Vec::from_iter(value.info.sizes().into_iter().cloned());
            value.for_each(&mut |part| match &part.kind {
                Kind::Shape(sizes) => written.extend(sizes.iter().cloned()),
                Kind::Prim(number) => written.push(number.clone()),
                _ => {}
            });
            require_symbols(self.this, &written, value.span)?;
        }
        if is_impure(&value)
            && (self.is_in_dataflow || self.open.is_pure && !self.open.attrs.contains_key("relax.force_pure"))
        {
            let (place, help) = match self.is_in_dataflow {
                true => ("a dataflow block", "move it out of the block"),
                false => ("a pure function", "declare the function with `@R.function(pure=False)`"),
            };
            self.this.report(
                Diagnostic::error(
                    Code::Misplaced,
                    value.span,
                    format!("this call may have effects, so it cannot be in {place}"),
                )
                .help(help),
            );
        }
        if matches!(value.kind, Kind::Prim(_) | Kind::Shape(_)) {
            state(self.this).known.insert(var.clone(), value.clone());
        }
        if self.blocks.last().is_none_or(|block| block.outputs.is_some() != self.is_in_dataflow) {
            self.blocks.push(Block { bindings: Vec::new(), outputs: self.is_in_dataflow.then(Vec::new) });
        }
        self.blocks.last_mut().into_iter().for_each(|block| block.bindings.push((var.clone(), value.clone())));
        Ok(var)
    }

    /// The same term, with a variable for each of its parts that is no leaf.
    fn flat(&mut self, value: &Term) -> Outcome<Term> {
        let mut leaves =
            |parts: &[Term]| parts.iter().map(|part| with_stack(|| self.leaf(part))).collect::<Outcome<Vec<_>>>();
        let mut one = |part: &Term| Ok(leaves(std::slice::from_ref(part))?.remove(0));
        let kind = match &value.kind {
            Kind::Field(tuple, index) => Kind::Field(one(tuple)?, *index),
            Kind::MatchCast(inner) if matches!(inner.kind, Kind::MatchCast(_)) => Kind::MatchCast(one(inner)?),
            Kind::MatchCast(inner) => Kind::MatchCast(self.flat(inner)?),
            Kind::Call(callee, args) => Kind::Call(one(callee)?, leaves(args)?),
            Kind::Tuple(fields) => Kind::Tuple(leaves(fields)?),
            Kind::Op(call) => Kind::Op(Call { args: leaves(&call.args)?, ..call.clone() }),
            _ => return Ok(value.clone()),
        };
        // A shape that has only now got a name can give the result its shape.
        let info = match &kind {
            Kind::Op(call)
                if call.args.iter().any(|arg| matches!((&arg.kind, &arg.info), (Kind::Var(_), Info::Shape(_)))) =>
            {
                calls::operator(self.this, call.clone(), value.span)?.info.clone()
            }
            _ => value.info.clone(),
        };
        Ok(Term::new(kind, info, value.span))
    }

    fn leaf(&mut self, value: &Term) -> Outcome<Term> {
        let flat = self.flat(value)?;
        if flat.is_leaf() { Ok(flat) } else { Ok(self.emit(None, flat)?.at(value.span)) }
    }

    fn value(&mut self, id: ExprId) -> Outcome<Term> {
        let arg = self.this.eval(id);
        term(self.this, &arg)
    }

    fn name(&mut self, binding: Binding<'t>, value: Term) -> Outcome<()> {
        let var = self.emit(Some(binding), value)?.at(binding.span);
        self.this.bind(binding, var.clone().into());
        self.last = Some((binding, var));
        Ok(())
    }

    fn assign(&mut self, target: ExprId, value: &Arg, stated: Option<(Info, Span)>) -> Outcome<()> {
        if let Some(targets) = self.this.target_list(target) {
            let parts = match &value.val {
                Val::List(items) => items.to_vec(),
                _ => {
                    let tuple = term(self.this, value).and_then(|tuple| self.leaf(&tuple))?;
                    let count = if let Info::Tuple(fields) = &tuple.info { fields.len() } else { targets.len() };
                    let field = |at: usize| {
                        Ok(Val::from(calls::field(self.this, tuple.clone(), at as i64, value.span)?).at(value.span))
                    };
                    (0..count).map(field).collect::<Outcome<_>>()?
                }
            };
            if parts.len() != targets.len() {
                let message = format!(
                    "{} cannot be given to {}",
                    crate::base::text::count(parts.len(), "value"),
                    crate::base::text::count(targets.len(), "name")
                );
                return Err(self.this.error(Code::TypeMismatch, value.span, message));
            }
            return targets
                .iter()
                .zip(&parts)
                .try_for_each(|(&target, part)| with_stack(|| self.assign(target, part, None)));
        }
        let binding = self.this.binding(target)?;
        let unemitted = match (&value.val, self.this.as_type(value)) {
            (Val::Object(Object::Namespace(_)), _) => Some(value.val.clone()),
            (Val::Object(Object::Pending(_)), Some((ty, _))) => {
                // It names a symbol of the signature again, or declares one for a `match_cast` to define.
                let own = self.this.names.get(&binding.name).and_then(Val::as_expr).and_then(Expr::as_var);
                let own = own.filter(|own| own.ty == ty).cloned();
                Some(
                    Expr::var(&own.unwrap_or_else(|| tir::Var::new(binding.name, ty, binding.span)), binding.span)
                        .into(),
                )
            }
            _ => None,
        };
        if let Some(val) = unemitted {
            self.this.bind(binding, val);
            return Ok(());
        }
        let mut value = term(self.this, value).and_then(|value| self.flat(&value))?;
        if let Some((stated, place)) = stated {
            if stated.conflicts(&value.info) {
                let message = format!("`{}` is declared as `{stated}`, but this is `{}`", binding.name, value.info);
                return Err(self
                    .this
                    .report(Diagnostic::error(Code::TypeMismatch, value.span, message).label(place, "declared here")));
            }
            let kind = match &value.kind {
                Kind::Op(call) if call.infos.is_empty() || call.name == "call_packed" => Some(Kind::Op(call.clone())),
                Kind::Call(callee, args) => Some(Kind::Call(callee.clone(), args.clone())),
                Kind::Omitted(number) => Some(Kind::Omitted(*number)),
                _ => None,
            };
            value = kind.map_or(value.clone(), |kind| Term::new(kind, stated, value.span));
        }
        self.name(binding, value)
    }

    /// Reads a suite, and gives what it returns.
    fn statements(&mut self, mut suite: Suite<'t>) -> Option<Term> {
        let mut result = None;
        while let Some((stmt, body)) = suite.next() {
            let span = self.this.at(stmt.range);
            self.this.note_scope(span);
            self.this.doubt = None;
            if result.is_some() {
                self.this.error(Code::Misplaced, span, "nothing may follow `return`");
                break;
            }
            match self.statement(stmt, body.clone(), &mut suite) {
                Ok(returned) => result = returned,
                Err(Reported) => self.recover(stmt, &body),
            }
        }
        result
    }

    /// Keeps a statement that failed from causing more errors.
    fn recover(&mut self, stmt: &py::Stmt, body: &Suite<'t>) {
        (self.open.is_whole, self.last) = (false, None);
        for stmt in std::iter::once(stmt).chain(body.flattened()) {
            match stmt.kind {
                StmtKind::Assign { target, .. } | StmtKind::For { target, .. } => self.this.poison(target),
                StmtKind::Def { name, .. } => self.this.names.insert(name.of(self.this.tree.source), Val::Poison),
                StmtKind::Broken { names } | StmtKind::Other(names) => self.this.poison_unknown(names),
                _ => {}
            }
        }
    }

    fn statement(&mut self, stmt: &'t py::Stmt, body: Suite<'t>, rest: &mut Suite<'t>) -> Outcome<Option<Term>> {
        let span = self.this.at(stmt.range);
        match stmt.kind {
            StmtKind::Pass => {}
            StmtKind::Expr(id) if self.this.is_filler(id) => {}
            StmtKind::Expr(id) => {
                let arg = self.this.eval(id);
                match item(&arg) {
                    Some(Item::Attrs(attrs)) => self.this.add_attrs(attrs, &mut self.open.attrs)?,
                    Some(Item::Outputs(outputs)) => self.outputs(outputs, span)?,
                    _ => {
                        let value = term(self.this, &arg).and_then(|value| self.flat(&value))?;
                        if !value.info.is_unit()
                            && !matches!(value.kind, Kind::MatchCast(_))
                            && !matches!(value.info, Info::Any)
                        {
                            let error = Diagnostic::error(
                                Code::Misplaced,
                                span,
                                format!("this gives `{}`, which needs a name", value.info),
                            );
                            return Err(self.this.report(error.help("write `_ = ` before it")));
                        }
                        self.emit(Some(Binding { name: "_", span }), value)?;
                    }
                }
            }
            StmtKind::Assign { target, annotation, value: Some(value) } => {
                let value = self.this.eval(value);
                let annotation = annotation.map(|annotation| self.this.eval(annotation));
                let stated = annotation
                    .map(|annotation| Ok((values::info(self.this, &annotation)?, annotation.span)))
                    .transpose()?;
                self.assign(target, &value, stated)?;
            }
            StmtKind::Return(Some(value)) if !self.is_in_dataflow => {
                let result = self.value(value).and_then(|value| self.leaf(&value))?;
                let mut written = Vec::new();
                result.for_each(&mut |part| {
                    written.extend(if let Kind::Prim(number) = &part.kind { Some(number.clone()) } else { None })
                });
                if self.open.is_whole {
                    require_symbols(self.this, written.iter().chain(result.info.sizes()), span)?;
                }
                return Ok(Some(result));
            }
            StmtKind::Return(Some(_)) => {
                return Err(self.this.error(Code::Misplaced, span, "`return` belongs after the dataflow block"));
            }
            StmtKind::With(items) => self.dataflow(items, body, span)?,
            StmtKind::If(condition) => self.branches(condition, body, rest, span)?,
            StmtKind::Decorator(decorator) => self.local_function(decorator, rest)?,
            StmtKind::Broken { .. } => return Err(Reported),
            StmtKind::Elif(_) | StmtKind::Else if !self.open.is_whole => return Err(Reported),
            StmtKind::Def { .. } => {
                return Err(self.this.error(Code::Misplaced, span, "this function needs `@R.function` above it"));
            }
            StmtKind::Other(_) => return Err(self.this.unsupported(span, "this statement")),
            _ => {
                let error = Diagnostic::error(Code::Misplaced, span, "Relax has no such statement");
                return Err(self.this.report(error.help(
                    "it has bindings, `with R.dataflow():`, `if` with `else`, functions, and `return` with a value",
                )));
            }
        }
        Ok(None)
    }

    fn outputs(&mut self, outputs: &[Arg], span: Span) -> Outcome<()> {
        if !self.is_in_dataflow {
            return Err(self.this.error(Code::Misplaced, span, "`R.output` belongs at the end of a dataflow block"));
        }
        for output in outputs {
            let Kind::Var(var) = &term(self.this, output)?.kind else {
                return Err(self.this.expected("a variable", output));
            };
            self.blocks
                .last_mut()
                .and_then(|block| block.outputs.as_mut())
                .into_iter()
                .for_each(|all| all.push(var.clone()));
        }
        Ok(())
    }
}
