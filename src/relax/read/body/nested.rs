//! The statements that have a body: dataflow blocks, branches and local functions.

use super::*;
use irc_grammar::python::ExprKind;

/// How deeply branches and functions may nest.
const MAX_DEPTH: usize = 200;

impl<'t> Writer<'_, 't> {
    /// Runs `read` in a scope of Python's names of its own.
    fn nested<T>(&mut self, span: Span, read: impl FnOnce(&mut Writer<'_, 't>) -> T) -> Outcome<(T, Vec<Block>)> {
        if state(self.this).depth >= MAX_DEPTH {
            return Err(self.this.error(
                Code::LimitExceeded,
                span,
                format!("statements are nested more than {MAX_DEPTH} deep here"),
            ));
        }
        state(self.this).depth += 1;
        let open = &mut *self.open;
        let read = self.this.scoped(|this| {
            let mut inner = Writer::new(this, open);
            (with_stack(|| read(&mut inner)), inner.blocks)
        });
        state(self.this).depth -= 1;
        Ok(read)
    }

    pub(super) fn dataflow(&mut self, items: List, body: Suite<'t>, span: Span) -> Outcome<()> {
        let tree = self.this.tree;
        let &[only] = &tree[items] else { return Err(self.this.unsupported(span, "more than one item after `with`")) };
        let context = self.this.eval(if let ExprKind::Alias { value, .. } = tree[only].kind { value } else { only });
        if !matches!(item(&context), Some(Item::Dataflow)) {
            return Err(self.this.expected("`R.dataflow()`", &context));
        }
        if self.is_in_dataflow {
            return Err(self.this.error(Code::Misplaced, span, "a dataflow block cannot be inside another"));
        }
        let was_whole = self.open.is_whole;
        let (carried, blocks) = self.nested(span, |inner| {
            inner.is_in_dataflow = true;
            inner.statements(body.clone());
            let outputs = inner.blocks.last().and_then(|block| block.outputs.clone()).unwrap_or_default();
            let targets = body.flattened().iter().filter_map(|stmt| match stmt.kind {
                StmtKind::Assign { target, .. } => {
                    Some(inner.this.target_list(target).map_or(vec![target], <[ExprId]>::to_vec))
                }
                _ => None,
            });
            // Symbols outlive the block, and so does what could not be read, since that may be an output.
            let names =
                targets.flatten().map(|target| Binding { name: tree.text(target), span: inner.this.span(target) });
            let lasting = |name: Binding<'t>| {
                Some((
                    name,
                    inner
                        .this
                        .names
                        .get(&name.name)
                        .filter(|val| matches!(val, Val::Poison | Val::Object(Object::Expr(_))))?
                        .clone(),
                ))
            };
            let mut carried = Vec::from_iter(names.filter_map(lasting));
            let named = |var: &Var| {
                Some((
                    Binding { name: inner.this.names.keys().find(|name| **name == &*var.name)?, span: var.span },
                    var.at(var.span).into(),
                ))
            };
            carried.extend(outputs.iter().filter_map(named));
            carried
        })?;
        carried.into_iter().for_each(|(name, val)| self.this.carry_out(name, val));
        if was_whole && !self.open.is_whole {
            // `R.output` may not have been reached.
            let lost =
                body.flattened().iter().filter(|stmt| matches!(stmt.kind, StmtKind::Expr(_) | StmtKind::Broken { .. }));
            for name in lost
                .flat_map(|stmt| crate::script::mentioned(stmt.range.of(tree.source)))
                .filter(|name| *name != "output")
            {
                if !self.this.names.contains(&name) {
                    self.this.names.insert(name, Val::Poison);
                }
            }
        }
        for block in blocks {
            match self.blocks.last_mut() {
                Some(Block { bindings, outputs: Some(outputs) }) => {
                    bindings.extend(block.bindings);
                    outputs.extend(block.outputs.into_iter().flatten());
                }
                _ => self.blocks.push(block),
            }
        }
        self.last = None;
        Ok(())
    }

    /// One side of an `if`, with the name that it binds last.
    fn branch(
        &mut self,
        side: &str,
        span: Span,
        read: impl FnOnce(&mut Writer<'_, 't>) -> Option<Term>,
    ) -> Outcome<(Binding<'t>, Body)> {
        let (symbols, was_whole) = (state(self.this).symbols.len(), self.open.is_whole);
        let ((returned, last), mut blocks) = self.nested(span, |inner| (read(inner), inner.last.take()))?;
        state(self.this).symbols.truncate(symbols);
        let bindings = blocks.last_mut().map(|block| &mut block.bindings);
        match (returned, last, bindings) {
            (None, Some((name, var)), Some(bindings)) if matches!((&var.kind, bindings.last()), (Kind::Var(a), Some((b, _))) if a == b) =>
            {
                let (_, value) = bindings.pop().expect("it was matched");
                if value.is_leaf() {
                    return Ok((name, Body { blocks, result: value }));
                }
                let own = Var::new(format!("{}_{side}", name.name), value.info.clone(), name.span);
                bindings.push((own.clone(), value));
                Ok((name, Body { blocks, result: own.at(name.span) }))
            }
            _ if !was_whole || !self.open.is_whole => Err(Reported),
            _ => {
                let error = Diagnostic::error(
                    Code::SyntaxError,
                    span,
                    "each branch of an `if` must end with a binding of the same name",
                );
                Err(self.this.report(error.help("bind the result in both branches, and return it after the `if`")))
            }
        }
    }

    pub(super) fn branches(
        &mut self,
        condition: ExprId,
        body: Suite<'t>,
        rest: &mut Suite<'t>,
        span: Span,
    ) -> Outcome<()> {
        let condition = self.value(condition).and_then(|condition| self.leaf(&condition));
        let then = self.branch("then", span, |inner| inner.statements(body));
        let otherwise = match rest.peek().map(|next| next.kind) {
            Some(kind @ (StmtKind::Elif(_) | StmtKind::Else)) => {
                let (stmt, body) = rest.next().expect("it was seen");
                let span = self.this.at(stmt.range);
                let read = self.branch("else", span, |inner| match kind {
                    StmtKind::Elif(condition) => inner
                        .branches(condition, body.clone(), rest, span)
                        .inspect_err(|_| inner.open.is_whole = false)
                        .ok()
                        .and(None),
                    _ => inner.statements(body.clone()),
                });
                read.inspect_err(|_| self.recover(stmt, &body))
            }
            _ => Err(self.this.error(Code::SyntaxError, span, "an `if` of Relax needs an `else`")),
        };
        let (condition, (name, then), (other, otherwise)) = (condition?, then?, otherwise?);
        if name.name != other.name {
            let error = Diagnostic::error(
                Code::SyntaxError,
                other.span,
                format!("this branch ends with `{}`, and the first with `{}`", other.name, name.name),
            );
            self.this.names.insert(other.name, Val::Poison);
            return Err(self.this.report(error.label(name.span, "both must bind the same name")));
        }
        self.this.note_same(name.span, other.span);
        let is_one =
            |dims: &Dims| dims.known().into_iter().flatten().all(|size| size.as_int().is_none_or(|size| size == 1));
        let fits = match &condition.info {
            Info::Tensor(tensor) => is_one(&tensor.dims) && tensor.dtype.is_none_or(|dtype| dtype.is_integer()),
            info => matches!(info, Info::Any | Info::Prim(_)),
        };
        if !fits {
            return Err(self.this.error(
                Code::TypeMismatch,
                condition.span,
                format!("a condition must be one `bool`, but this is `{}`", condition.info),
            ));
        }
        if self.is_in_dataflow {
            return Err(self.this.error(Code::Misplaced, span, "an `if` cannot be in a dataflow block"));
        }
        let known = &state(self.this).symbols;
        let [a, b] = [&then, &otherwise].map(|body| {
            body.result.info.within(&|var| known.contains(var), &|var| body.bindings().all(|own| own.0 != *var))
        });
        self.name(name, Term::new(Kind::If(condition, then, otherwise), a.either(&b), span))
    }

    pub(super) fn local_function(&mut self, decorator: ExprId, rest: &mut Suite<'t>) -> Outcome<()> {
        let (tree, decorator) = (self.this.tree, self.this.eval(decorator));
        let Some(StmtKind::Def { name, sizes, params, returns }) = rest.peek().map(|next| next.kind) else {
            return Err(self.this.error(
                Code::SyntaxError,
                decorator.span,
                "this decorator is not directly above a `def`",
            ));
        };
        let (name, body) = (self.this.binding_at(name), rest.next().expect("it was seen").1);
        self.this.names.insert(name.name, Val::Poison);
        if !matches!(item(&decorator), Some(Item::Decorator { .. } | Item::Path(_))) {
            return Err(self.this.expected("`R.function`", &decorator));
        }
        let definition = Definition { name, decorator, sizes: &tree[sizes], params: &tree[params], returns, body };
        let (function, _) = self.nested(name.span, |inner| functions::function(inner.this, &definition, true))?;
        if !function.is_whole {
            return Err(Reported);
        }
        let info = values::limited(self.this, Info::Function(Some(function.signature())), name.span)?;
        let function = Arc::new(function);
        self.name(name, Term::new(Kind::Function(function.clone()), info, name.span))?;
        self.this.note_def(name, || functions::meaning(&function));
        Ok(())
    }
}
