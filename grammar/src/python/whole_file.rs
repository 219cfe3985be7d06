//! A file of any Python, which Ruff's parser reads, as a [`Tree`].
//!
//! What the tree has no node for is written with those that it has: a `try` or a `match` is an `if` whose condition is
//! [`ExprKind::Other`], since which part of it runs is just as unknown.

use super::builder::Builder;
use super::tree::*;
use super::{Part, Token, tokens};
use crate::{ErrorKind, Range, SyntaxError};
use ruff_python_ast::visitor::transformer::{self, Transformer};
use ruff_python_ast::{self as ast, PySourceType};
use ruff_text_size::{Ranged, TextRange};

/// The most operators, keywords and open brackets in one statement. Ruff's parser needs stack for each.
const MAX_OPERATORS: usize = 50_000;

/// The tree, and all of it as a part. Each error has only its place: the Python around a script is not irc's to judge.
pub fn parse_python(source: &str) -> Result<(Tree<'_>, Part), SyntaxError> {
    super::too_long(source).or_else(|| too_deep(source)).map_or(Ok(()), Err)?;
    let parsed = ruff_python_parser::parse_unchecked_source(source, PySourceType::Python);
    let mut errors = Vec::from_iter(parsed.errors().iter().map(|error| range(error.location)));
    errors.sort_by_key(|error| error.start);
    let mut lowering = Lowering { builder: Builder::new(source), errors, assigned: Vec::new(), yields: false };
    let mut module = parsed.into_syntax();
    lowering.suite(&module.body);
    Pruner.visit_body(&mut module.body);
    let errors = lowering.errors.into_iter().map(|at| SyntaxError::malformed(at, "this is not Python")).collect();
    let stmts = 0..lowering.builder.tree.stmts.len();
    Ok((lowering.builder.tree, Part { stmts, errors }))
}

fn too_deep(source: &str) -> Option<SyntaxError> {
    // For each open bracket, the operators that were waiting when it was opened.
    let (mut outer, mut count, mut lambdas) = (Vec::new(), 0, 0);
    for (token, range) in tokens(source).take_while(|_| source.len() > MAX_OPERATORS) {
        match token {
            Token::LParen | Token::LBracket | Token::LBrace => {
                count += 1;
                outer.push(count);
            }
            Token::RParen | Token::RBracket | Token::RBrace => count = outer.pop().unwrap_or(0),
            Token::Newline if outer.is_empty() => (count, lambdas) = (0, 0),
            Token::Comma => count = outer.last().copied().unwrap_or(0),
            Token::Lambda => lambdas += 1,
            Token::Name | Token::Int | Token::Float | Token::Str | Token::Comment | Token::Newline => {}
            Token::OtherStr => count += range.of(source).matches(['{', '(', '[', '-', '~']).count(),
            _ => count += 1,
        }
        if count + lambdas > MAX_OPERATORS {
            let message = format!("this Python is nested more than {MAX_OPERATORS} deep");
            return Some(SyntaxError::new(ErrorKind::Limit, range, message));
        }
    }
    None
}

fn with_stack<R>(work: impl FnOnce() -> R) -> R {
    stacker::maybe_grow(128 * 1024, 4 * 1024 * 1024, work)
}

/// Takes Ruff's tree apart from its leaves, since dropping a deep one whole would overflow the stack.
struct Pruner;

impl Transformer for Pruner {
    fn visit_stmt(&self, stmt: &mut ast::Stmt) {
        with_stack(|| transformer::walk_stmt(self, stmt));
        *stmt = ast::Stmt::Pass(ast::StmtPass { node_index: Default::default(), range: TextRange::default() });
    }

    fn visit_expr(&self, expr: &mut ast::Expr) {
        with_stack(|| transformer::walk_expr(self, expr));
        *expr = ast::Expr::NoneLiteral(Default::default());
    }

    fn visit_pattern(&self, pattern: &mut ast::Pattern) {
        with_stack(|| transformer::walk_pattern(self, pattern));
        let (node_index, range) = Default::default();
        *pattern = ast::Pattern::MatchStar(ast::PatternMatchStar { node_index, range, name: None });
    }
}

fn range(of: impl Ranged) -> Range {
    Range::new(of.start().into(), of.end().into())
}

struct Lowering<'s> {
    builder: Builder<'s>,
    errors: Vec<Range>,
    /// The targets of the `:=` in the current statement.
    assigned: Vec<ExprId>,
    /// Whether the current function has a `yield`.
    yields: bool,
}

impl Lowering<'_> {
    fn node(&mut self, kind: ExprKind, at: Range) -> ExprId {
        self.builder.expr(at.start, kind, at.end)
    }

    fn list(&mut self, ids: Vec<ExprId>) -> List {
        let items = &mut self.builder.tree.items;
        let start = items.len() as u32;
        items.extend(ids);
        List { start, end: items.len() as u32 }
    }

    fn exprs<'e>(&mut self, exprs: impl IntoIterator<Item = &'e ast::Expr>) -> List {
        let ids = exprs.into_iter().map(|expr| self.expr(expr)).collect();
        self.list(ids)
    }

    fn optional(&mut self, expr: &Option<Box<ast::Expr>>) -> Option<ExprId> {
        expr.as_ref().map(|expr| self.expr(expr))
    }

    fn names(&mut self, names: impl IntoIterator<Item = Range>) -> List {
        let ids = names.into_iter().map(|name| self.node(ExprKind::Name, name)).collect();
        self.list(ids)
    }

    /// The names in `text` that the token after each is `wanted` for.
    fn names_in(&mut self, text: Range, wanted: fn(Token) -> bool) -> List {
        let all = Vec::from_iter(tokens(text.of(self.builder.tree.source)).chain([(Token::Newline, text)]));
        let names = all.windows(2).filter(|pair| pair[0].0 == Token::Name && wanted(pair[1].0));
        self.names(names.map(|pair| Range::new(text.start + pair[0].1.start, text.start + pair[0].1.end)))
    }

    fn push(&mut self, kind: StmtKind, at: Range) {
        if !self.assigned.is_empty() {
            let assigned = std::mem::take(&mut self.assigned);
            let targets = self.list(assigned);
            self.builder.stmt(at.start, StmtKind::Other(targets), at.start);
        }
        self.builder.stmt(at.start, kind, at.end);
    }

    fn header(&mut self, kind: StmtKind, at: Range, body: impl FnOnce(&mut Self)) {
        self.push(kind, at);
        let first = self.builder.tree.stmts.len();
        with_stack(|| body(self));
        self.builder.tree.stmts[first - 1].nested = (self.builder.tree.stmts.len() - first) as u32;
    }

    fn suite(&mut self, body: &[ast::Stmt]) {
        body.iter().for_each(|stmt| self.stmt(stmt));
    }

    /// A branch that may or may not be taken. It follows another unless it `is_first`.
    fn perhaps(&mut self, is_first: bool, at: Range, body: impl FnOnce(&mut Self)) {
        let at = Range::new(at.start, at.start);
        let condition = self.node(ExprKind::Other(List::default()), at);
        self.header(if is_first { StmtKind::If(condition) } else { StmtKind::Elif(condition) }, at, body);
    }

    /// Adds the decorators of a definition, and gives the start of its keyword.
    fn decorators(&mut self, all: &[ast::Decorator], whole: Range, name: Range, keyword: &str) -> u32 {
        let source = self.builder.tree.source;
        for decorator in all {
            let id = self.expr(&decorator.expression);
            self.push(StmtKind::Decorator(id), range(decorator));
        }
        // A bracket that is left open further up makes a decorator look like the operator `@`.
        let above = source[..whole.start as usize].trim_end();
        let line = || above[above.rfind(['\n', '\r']).map_or(0, |end| end + 1)..].trim_start();
        if all.is_empty() && !self.errors.is_empty() && line().starts_with('@') {
            let at = Range::new((above.len() - line().len()) as u32, above.len() as u32);
            let written = TextRange::new((at.start + 1).into(), at.end.into());
            if let Ok(parsed) = ruff_python_parser::parse_expression_range(source, written) {
                let mut expr = parsed.into_expr();
                let id = self.expr(&expr);
                Pruner.visit_expr(&mut expr);
                self.push(StmtKind::Decorator(id), at);
            }
        }
        let after = all.last().map_or(whole.start, |last| last.end().into());
        let before = source.get(after as usize..name.start as usize).unwrap_or_default();
        after + before.rfind(keyword).unwrap_or(0) as u32
    }

    fn stmt(&mut self, stmt: &ast::Stmt) {
        use ast::Stmt as S;
        let at = range(stmt);
        let up_to = |last: &ast::Expr| at.to(range(last));
        let next_error = self.errors.get(self.errors.partition_point(|error| error.start < at.start));
        let is_broken = next_error.is_some_and(|error| error.start <= at.end);
        let kind = match stmt {
            S::FunctionDef(def) => {
                let name = range(&def.name);
                let start = self.decorators(&def.decorator_list, at, name, "def");
                let sizes = def.type_params.iter().flat_map(|all| &all.type_params).map(|size| {
                    let kind = ExprKind::Param { name: range(size.name()), annotation: None, default: None };
                    self.node(kind, range(size))
                });
                let sizes = sizes.collect();
                let (sizes, params) = (self.list(sizes), self.params(&def.parameters));
                let kind = StmtKind::Def { name, sizes, params, returns: self.optional(&def.returns) };
                let end = def.returns.as_deref().map_or(range(&*def.parameters), range).end;
                let outer = std::mem::replace(&mut self.yields, def.is_async);
                self.header(kind, Range::new(start, end.max(start)), |this| {
                    this.suite(&def.body);
                    // What a generator gives is not what its body returns.
                    if this.yields {
                        let result = this.node(ExprKind::Other(List::default()), name);
                        this.push(StmtKind::Return(Some(result)), Range::new(at.end, at.end));
                    }
                });
                self.yields = outer;
                return;
            }
            S::ClassDef(class) => {
                let name = range(&class.name);
                let start = self.decorators(&class.decorator_list, at, name, "class");
                let end = class.arguments.as_deref().map_or(name, range).end;
                let header = Range::new(start, end.max(start));
                return self.header(StmtKind::Class { name }, header, |this| this.suite(&class.body));
            }
            S::For(ast::StmtFor { target, iter, body, orelse, .. }) => {
                let kind = StmtKind::For { target: self.expr(target), iter: self.expr(iter) };
                self.header(kind, up_to(iter), |this| this.suite(body));
                return orelse
                    .first()
                    .into_iter()
                    .for_each(|first| self.perhaps(true, range(first), |l| l.suite(orelse)));
            }
            S::While(ast::StmtWhile { test, body, orelse, .. }) => {
                let kind = StmtKind::While(self.expr(test));
                self.header(kind, up_to(test), |this| this.suite(body));
                return orelse
                    .first()
                    .into_iter()
                    .for_each(|first| self.perhaps(true, range(first), |l| l.suite(orelse)));
            }
            S::If(ast::StmtIf { test, body, elif_else_clauses: clauses, .. }) => {
                // All the conditions come first, so that no statement for a `:=` parts the branches.
                let first = self.expr(test);
                let others = Vec::from_iter(clauses.iter().map(|clause| Some(self.expr(clause.test.as_ref()?))));
                self.header(StmtKind::If(first), up_to(test), |this| this.suite(body));
                for (clause, condition) in clauses.iter().zip(others) {
                    let start = range(clause).start;
                    let header = Range::new(start, clause.test.as_ref().map_or(start, |test| range(test).end));
                    self.header(condition.map_or(StmtKind::Else, StmtKind::Elif), header, |l| l.suite(&clause.body));
                }
                return;
            }
            S::With(ast::StmtWith { items, body, .. }) => {
                let item = |item: &ast::WithItem| {
                    let (value, name) = (self.expr(&item.context_expr), self.optional(&item.optional_vars));
                    self.node(ExprKind::Alias { value, name }, range(item))
                };
                let ids = items.iter().map(item).collect();
                let (kind, header) =
                    (StmtKind::With(self.list(ids)), items.last().map_or(at, |last| at.to(range(last))));
                return self.header(kind, header, |this| this.suite(body));
            }
            S::Match(ast::StmtMatch { cases, .. }) => {
                for (number, case) in cases.iter().enumerate() {
                    let captured =
                        self.names_in(range(&case.pattern), |next| !matches!(next, Token::Dot | Token::LParen));
                    self.perhaps(number == 0, range(case), |this| {
                        this.push(StmtKind::Other(captured), range(&case.pattern));
                        this.suite(&case.body);
                    });
                }
                return;
            }
            S::Try(ast::StmtTry { body, handlers, orelse, finalbody, .. }) => {
                self.perhaps(true, at, |this| [body, orelse].into_iter().for_each(|part| this.suite(part)));
                for ast::ExceptHandler::ExceptHandler(handler) in handlers {
                    let names = self.names(handler.name.as_ref().map(range));
                    self.perhaps(false, range(handler), |this| {
                        this.push(StmtKind::Other(names), Range::new(range(handler).start, range(handler).start));
                        this.suite(&handler.body);
                    });
                }
                let end = finalbody.first().map_or(at.end, |first| range(first).start);
                self.header(StmtKind::Else, Range::new(end, end), |this| {
                    this.push(StmtKind::Raise, Range::new(end, end))
                });
                return self.suite(finalbody);
            }
            _ if is_broken && !matches!(stmt, S::Import(_) | S::ImportFrom(_)) => {
                StmtKind::Other(self.names_in(at, |next| next == Token::Assign))
            }
            S::Assign(ast::StmtAssign { targets, value, .. }) => {
                let mut value = self.expr(value);
                for written in targets {
                    let target = self.expr(written);
                    self.push(StmtKind::Assign { target, annotation: None, value: Some(value) }, at);
                    // The others get the same object, and not another like it.
                    value = if written.is_name_expr() { target } else { value };
                }
                return;
            }
            S::AnnAssign(ast::StmtAnnAssign { target, annotation, value, .. }) => StmtKind::Assign {
                target: self.expr(target),
                annotation: Some(self.expr(annotation)),
                value: self.optional(value),
            },
            S::AugAssign(ast::StmtAugAssign { target, op, value, .. }) => match operator(*op) {
                Some(op) => StmtKind::AugAssign { target: self.expr(target), op, value: self.expr(value) },
                None => StmtKind::Other(self.exprs([&**target])),
            },
            S::Assert(ast::StmtAssert { test, msg, .. }) => {
                StmtKind::Assert { condition: self.expr(test), message: self.optional(msg) }
            }
            S::Import(import) => StmtKind::Import { from: None, names: self.imported(&import.names) },
            S::ImportFrom(import) => StmtKind::Import {
                from: import.module.as_ref().map(|module| self.node(ExprKind::Name, range(module))),
                names: self.imported(&import.names),
            },
            S::Global(ast::StmtGlobal { names, .. }) | S::Nonlocal(ast::StmtNonlocal { names, .. }) => {
                StmtKind::Shared(self.names(names.iter().map(range)))
            }
            S::Return(stmt) => StmtKind::Return(self.optional(&stmt.value)),
            S::Delete(stmt) => StmtKind::Other(self.exprs(&stmt.targets)),
            S::TypeAlias(stmt) => StmtKind::Other(self.exprs([&*stmt.name])),
            S::Expr(stmt) => StmtKind::Expr(self.expr(&stmt.value)),
            S::Raise(_) => StmtKind::Raise,
            S::Break(_) => StmtKind::Break,
            S::Continue(_) => StmtKind::Continue,
            S::Pass(_) | S::IpyEscapeCommand(_) => StmtKind::Pass,
        };
        self.push(kind, at);
    }

    fn imported(&mut self, aliases: &[ast::Alias]) -> List {
        let alias = |alias: &ast::Alias| {
            let value = self.node(ExprKind::Name, range(&alias.name));
            let name = alias.asname.as_ref().map(|name| self.node(ExprKind::Name, range(name)));
            self.node(ExprKind::Alias { value, name }, range(alias))
        };
        let ids = aliases.iter().filter(|alias| alias.name.as_str() != "*").map(alias).collect();
        self.list(ids)
    }

    fn params(&mut self, all: &ast::Parameters) -> List {
        let mut ids = Vec::new();
        for param in all {
            let (name, annotation) = (range(param.name()), param.annotation().map(|written| self.expr(written)));
            let default = param.default().map(|written| self.expr(written));
            let id = self.node(ExprKind::Param { name, annotation, default }, range(param));
            let is = |other: &Option<Box<ast::Parameter>>| other.as_ref().is_some_and(|own| range(&own.name) == name);
            ids.push(match (is(&all.vararg), is(&all.kwarg)) {
                (true, _) => self.node(ExprKind::Starred(id), range(param)),
                (_, true) => self.node(ExprKind::DoubleStarred(id), range(param)),
                _ => id,
            });
        }
        self.list(ids)
    }

    fn expr(&mut self, expr: &ast::Expr) -> ExprId {
        let kind = with_stack(|| self.kind(expr));
        self.node(kind, range(expr))
    }

    /// Joins `first` and each of `rest` from the left.
    fn chain(&mut self, first: ExprId, rest: Vec<(BinaryOp, ExprId)>) -> ExprKind {
        let joined = rest.into_iter().fold(first, |left, (op, right)| {
            let tree = &self.builder.tree;
            self.node(ExprKind::Binary(op, left, right), tree[left].range.to(tree[right].range))
        });
        self.builder.tree[joined].kind
    }

    fn comprehension(&mut self, element: ExprId, generators: &[ast::Comprehension]) -> ExprKind {
        let mut clauses = Vec::new();
        for generator in generators {
            let kind = ExprKind::Clause { target: self.expr(&generator.target), iter: self.expr(&generator.iter) };
            clauses.push(self.node(kind, range(generator)));
            clauses.extend(generator.ifs.iter().map(|condition| self.expr(condition)));
        }
        ExprKind::Comprehension { element, clauses: self.list(clauses) }
    }

    fn pair(&mut self, key: Option<&ast::Expr>, value: &ast::Expr) -> ExprId {
        let (kind, at) = match key {
            Some(key) => (ExprKind::Pair(self.expr(key), self.expr(value)), range(key).to(range(value))),
            None => (ExprKind::DoubleStarred(self.expr(value)), range(value)),
        };
        self.node(kind, at)
    }

    fn format(&mut self, value: &ast::FStringValue) -> ExprKind {
        let (mut parts, mut is_plain) = (Vec::new(), true);
        for part in value {
            let ast::FStringPart::FString(string) = part else {
                parts.push(self.node(ExprKind::Str, range(part)));
                continue;
            };
            for element in &string.elements {
                parts.push(match element {
                    ast::InterpolatedStringElement::Literal(text) => {
                        is_plain &= range(text).of(self.builder.tree.source) == &*text.value;
                        self.node(ExprKind::Text, range(text))
                    }
                    ast::InterpolatedStringElement::Interpolation(field) => {
                        is_plain &= field.debug_text.is_none() && field.format_spec.is_none();
                        is_plain &= field.conversion.is_none();
                        self.expr(&field.expression)
                    }
                });
            }
        }
        if is_plain { ExprKind::Format(self.list(parts)) } else { ExprKind::Other(List::default()) }
    }

    fn kind(&mut self, expr: &ast::Expr) -> ExprKind {
        use ast::Expr as E;
        match expr {
            E::Name(name) if !name.id.is_empty() => ExprKind::Name,
            E::NoneLiteral(_) => ExprKind::None,
            E::EllipsisLiteral(_) => ExprKind::Ellipsis,
            E::BooleanLiteral(literal) => ExprKind::Bool(literal.value),
            E::NumberLiteral(ast::ExprNumberLiteral { value: ast::Number::Int(_), .. }) => ExprKind::Int,
            E::NumberLiteral(ast::ExprNumberLiteral { value: ast::Number::Float(_), .. }) => ExprKind::Float,
            E::StringLiteral(literal)
                if literal.value.iter().all(|part| !ast::StringFlags::is_unclosed(part.flags)) =>
            {
                let parts = Vec::from_iter(literal.value.iter().map(|part| self.node(ExprKind::Str, range(part))));
                if parts.len() == 1 { ExprKind::Str } else { ExprKind::Format(self.list(parts)) }
            }
            E::FString(string) => self.format(&string.value),
            E::Tuple(tuple) => ExprKind::Tuple(self.exprs(&tuple.elts)),
            E::List(list) => ExprKind::List(self.exprs(&list.elts)),
            E::Dict(dict) => {
                let ids = dict.items.iter().map(|item| self.pair(item.key.as_ref(), &item.value)).collect();
                ExprKind::Dict(self.list(ids))
            }
            E::ListComp(ast::ExprListComp { elt, generators, .. })
            | E::Generator(ast::ExprGenerator { elt, generators, .. }) => {
                let element = self.expr(elt);
                self.comprehension(element, generators)
            }
            E::DictComp(ast::ExprDictComp { key: Some(key), value, generators, .. }) => {
                let element = self.pair(Some(key), value);
                self.comprehension(element, generators)
            }
            E::Attribute(member) => ExprKind::Attribute { base: self.expr(&member.value), name: range(&member.attr) },
            E::Call(call) => {
                let callee = self.expr(&call.func);
                let mut args = Vec::from_iter(call.arguments.args.iter().map(|arg| self.expr(arg)));
                for keyword in &call.arguments.keywords {
                    let value = self.expr(&keyword.value);
                    let named = |name: &ast::Identifier| ExprKind::Keyword { name: range(name), value };
                    args.push(
                        self.node(keyword.arg.as_ref().map_or(ExprKind::DoubleStarred(value), named), range(keyword)),
                    );
                }
                ExprKind::Call { callee, args: self.list(args) }
            }
            E::Subscript(ast::ExprSubscript { value, slice, .. }) => ExprKind::Subscript {
                base: self.expr(value),
                indices: match &**slice {
                    E::Tuple(tuple) if !tuple.parenthesized => self.exprs(&tuple.elts),
                    one => self.exprs([one]),
                },
            },
            E::Slice(ast::ExprSlice { lower, upper, step, .. }) => {
                ExprKind::Slice { start: self.optional(lower), stop: self.optional(upper), step: self.optional(step) }
            }
            E::Starred(starred) => ExprKind::Starred(self.expr(&starred.value)),
            E::UnaryOp(ast::ExprUnaryOp { op, operand, .. }) => {
                let op = match op {
                    ast::UnaryOp::Invert => UnaryOp::Invert,
                    ast::UnaryOp::Not => UnaryOp::Not,
                    ast::UnaryOp::UAdd => UnaryOp::Plus,
                    ast::UnaryOp::USub => UnaryOp::Minus,
                };
                ExprKind::Unary(op, self.expr(operand))
            }
            E::BinOp(ast::ExprBinOp { left, op, right, .. }) => match operator(*op) {
                Some(op) => ExprKind::Binary(op, self.expr(left), self.expr(right)),
                None => ExprKind::Other(self.exprs([&**left, &**right])),
            },
            E::BoolOp(ast::ExprBoolOp { op, values, .. }) if !values.is_empty() => {
                let op = if op.is_and() { BinaryOp::And } else { BinaryOp::Or };
                let first = self.expr(&values[0]);
                let rest = values[1..].iter().map(|value| (op, self.expr(value))).collect();
                self.chain(first, rest)
            }
            E::Compare(ast::ExprCompare { left, ops, comparators, .. }) => {
                let first = self.expr(left);
                let first =
                    if left.is_compare_expr() { self.node(ExprKind::Paren(first), range(&**left)) } else { first };
                let rest = ops.iter().zip(comparators).map(|(op, right)| (comparison(*op), self.expr(right))).collect();
                self.chain(first, rest)
            }
            E::If(ast::ExprIf { test, body, orelse, .. }) => ExprKind::Conditional {
                condition: self.expr(test),
                then: self.expr(body),
                otherwise: self.expr(orelse),
            },
            E::Lambda(lambda) => ExprKind::Lambda {
                params: lambda.parameters.as_ref().map(|params| self.params(params)).unwrap_or_default(),
                body: self.expr(&lambda.body),
            },
            E::Named(named) => {
                let target = self.expr(&named.target);
                self.assigned.push(target);
                ExprKind::Other(self.exprs([&*named.value]))
            }
            E::Set(set) => ExprKind::Other(self.exprs(&set.elts)),
            E::Await(inner) => ExprKind::Other(self.exprs([&*inner.value])),
            E::Yield(_) | E::YieldFrom(_) => {
                self.yields = true;
                ExprKind::Other(List::default())
            }
            _ => ExprKind::Other(List::default()),
        }
    }
}

fn operator(op: ast::Operator) -> Option<BinaryOp> {
    use ast::Operator as O;
    Some(match op {
        O::Add => BinaryOp::Add,
        O::Sub => BinaryOp::Sub,
        O::Mult => BinaryOp::Mul,
        O::Div => BinaryOp::Div,
        O::FloorDiv => BinaryOp::FloorDiv,
        O::Mod => BinaryOp::Mod,
        O::Pow => BinaryOp::Pow,
        O::LShift => BinaryOp::Shl,
        O::RShift => BinaryOp::Shr,
        O::BitOr => BinaryOp::BitOr,
        O::BitXor => BinaryOp::BitXor,
        O::BitAnd => BinaryOp::BitAnd,
        O::MatMult => return None,
    })
}

fn comparison(op: ast::CmpOp) -> BinaryOp {
    use ast::CmpOp as C;
    match op {
        C::Eq => BinaryOp::Eq,
        C::NotEq => BinaryOp::Ne,
        C::Lt => BinaryOp::Lt,
        C::LtE => BinaryOp::Le,
        C::Gt => BinaryOp::Gt,
        C::GtE => BinaryOp::Ge,
        C::Is => BinaryOp::Is,
        C::IsNot => BinaryOp::IsNot,
        C::In => BinaryOp::In,
        C::NotIn => BinaryOp::NotIn,
    }
}
