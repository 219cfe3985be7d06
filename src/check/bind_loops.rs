//! The fix for `unbound-host-access`: rewrites the text of a loop nest so that it runs in threads.
//!
//! The independent loops are fused and split into blocks and threads, and their variables become
//! lets. The body keeps its text, and is only indented further.

use super::bound_lines::Lines;
use super::gpu_limit;
use super::written_bounds::{self, WrittenRange};
use crate::base::names::NameSupply;
use crate::base::{Diagnostic, Dialect, Edit, Fix, SourceFile, Span};
use crate::tir::analysis::device::Placed;
use crate::tir::analysis::independence::Independence;
use crate::tir::analysis::unbound::{BIND_BY_HAND, Nest, Unbound};
use crate::tir::builtins::Effect;
use crate::tir::effects::effect;
use crate::tir::ir::*;
use crate::tir::parse::host;
use crate::tir::visit::uses_var;
use irc_grammar::python::{self as py, Suite};
use rustc_hash::FxHashMap;
use std::cell::LazyCell;

const THREADS_PER_BLOCK: i128 = 256;
const MAX_FUSED: usize = 16;

/// What to tell the user about one nest.
struct Advice {
    help: &'static str,
    obstacle: Span,
    fix: Option<Fix>,
}

impl Advice {
    fn without_fix(help: &'static str) -> Advice {
        Advice { help, obstacle: Span::NONE, fix: None }
    }

    fn added_to(&self, diagnostic: Diagnostic) -> Diagnostic {
        let diagnostic =
            diagnostic.help(self.help).label(self.obstacle, "this keeps the loops from being bound for you");
        self.fix.iter().cloned().fold(diagnostic, Diagnostic::fix)
    }
}

/// What the fix needs to know about the file's text.
struct Text {
    /// For each `for` statement, by its start: the statements in it, at any depth.
    loops: FxHashMap<u32, Vec<irc_grammar::Range>>,
    /// For each `for` statement, by its start: that of the name of the innermost `def` around it.
    owners: FxHashMap<u32, u32>,
    /// For each variable of a `for` statement, by its start.
    bounds: FxHashMap<u32, Option<WrittenRange>>,
    dialect: Dialect,
}

pub struct Binder<'f> {
    file: &'f SourceFile,
    text: LazyCell<Text, Box<dyn FnOnce() -> Text + 'f>>,
    /// Names that appear nowhere in the file, for the block and the thread of each wave of fixes.
    names: Vec<[String; 2]>,
    supply: Option<NameSupply>,
    independence: Option<((Name, Span), Independence)>,
}

impl<'f> Binder<'f> {
    pub fn new(file: &'f SourceFile) -> Self {
        Binder {
            file,
            text: LazyCell::new(Box::new(|| Text::of(file))),
            names: Vec::new(),
            supply: None,
            independence: None,
        }
    }

    /// The diagnostics for a function's nests, each with its fix.
    ///
    /// Binding a nest puts its temporaries on the device, and then the other nests that use those must be bound too.
    /// The first diagnostic with a fix has a second one for all of them, so that `--fix` needs only one round.
    pub fn report(&mut self, placed: &Placed, mut unbound: Unbound) -> Vec<Diagnostic> {
        let (mut diagnostics, mut edits) = (Vec::<Diagnostic>::new(), Vec::new());
        let mut nests = std::mem::take(&mut unbound.nests);
        for wave in 0.. {
            if nests.is_empty() {
                break;
            }
            for nest in std::mem::take(&mut nests) {
                let advice = self.advise(placed, &nest, wave);
                if advice.fix.is_some() {
                    nests.extend(unbound.uncovered_by(&nest));
                }
                match wave {
                    0 => diagnostics.extend(nest.diagnostics(placed).map(|diagnostic| advice.added_to(diagnostic))),
                    _ => edits.extend(advice.fix.into_iter().flat_map(|fix| fix.edits)),
                }
            }
        }
        if let Some(first) = diagnostics.iter_mut().find(|each| !each.fixes.is_empty() && !edits.is_empty()) {
            edits.sort_by_key(|edit| edit.span.start);
            first.fixes.push(Fix {
                title: "Bind the other loops that share temporaries with these".to_owned(),
                safe: true,
                edits,
            });
        }
        diagnostics
    }

    fn name_wave(&mut self, wave: usize) {
        let supply = self.supply.get_or_insert_with(|| {
            let (words, mut supply) =
                (self.file.text.split(|c: char| !c.is_alphanumeric() && c != '_'), NameSupply::default());
            words.filter(|word| word.starts_with("bx") || word.starts_with("tx")).for_each(|word| supply.reserve(word));
            supply
        });
        self.names.extend((self.names.len()..=wave).map(|_| ["bx", "tx"].map(|stem| supply.fresh(stem))));
    }

    fn advise(&mut self, placed: &Placed, nest: &Nest, wave: usize) -> Advice {
        self.name_wave(wave);
        let Some(chain) = nest.outer.as_ref().map(chain) else {
            return Advice::without_fix(
                "to run this on the device, put it under `for _ in T.thread_binding(1, thread=\"threadIdx.x\"):`",
            );
        };
        let function = placed.function;
        let key = (function.name.clone(), function.span);
        let independence = match self.independence.take() {
            Some((known, independence)) if known == key => independence,
            _ => Independence::new(function),
        };
        // A named extent of 1 may be raised later, and one iteration is independent whatever it does.
        let widened = |(node, _): &(&For, Span)| {
            let stop = self.text.bounds.get(&node.var.span.start).and_then(Option::as_ref).map(|written| &written.stop);
            let is_named =
                node.range.extent.as_int() == Some(1) && stop.is_some_and(|stop| stop.names().any(|name| name != "T"));
            let extent = if is_named { Expr::int(2, node.range.extent.dtype) } else { node.range.extent.clone() };
            For { range: Range { extent, min: node.range.min.clone() }, ..For::clone(node) }
        };
        let run =
            choose(&chain.iter().map(widened).collect::<Vec<_>>(), &self.independence.insert((key, independence)).1);
        let threads = placed
            .target
            .and_then(gpu_limit::max_threads)
            .map_or(THREADS_PER_BLOCK, |most| most.min(THREADS_PER_BLOCK));
        match run.map(|run| (!run.is_empty()).then(|| self.rewrite(function, &chain, run, (threads, wave)))) {
            Ok(Some(Some(edit))) => Advice {
                help: "did you forget to bind? `irc check --fix` binds these loops to blockIdx.x and threadIdx.x",
                obstacle: Span::NONE,
                fix: Some(Fix { title: "Bind the loops to threads".to_owned(), safe: true, edits: vec![edit] }),
            },
            Ok(None) if !chain.is_empty() => Advice::without_fix(
                "did you forget to bind? These iterations may depend on one another, so they are not bound for you. To run them in order on the device, put them under `for _ in T.thread_binding(1, thread=\"threadIdx.x\"):`",
            ),
            Ok(_) => Advice::without_fix(BIND_BY_HAND),
            Err(obstacle) => Advice { obstacle, ..Advice::without_fix(BIND_BY_HAND) },
        }
    }

    /// The new text for `chain`, in which the loops of `run` are bound.
    fn rewrite(
        &self,
        function: &Function,
        chain: &[(&For, Span)],
        run: std::ops::Range<usize>,
        (threads, wave): (i128, usize),
    ) -> Option<Edit> {
        let source = &self.file.text;
        // One `T.grid` may hold loops on either side of the run.
        let first = chain.iter().position(|(_, span)| *span == chain[run.start].1)?;
        let last = chain.iter().rposition(|(_, span)| *span == chain[run.end - 1].1)?;
        let (header, last_header) = (chain[first].1, chain[last].1);
        let statements = self.text.loops.get(&last_header.start)?;
        let (body_start, body_end) = (statements.first()?.start as usize, statements.last()?.end as usize);
        let (margin, old_indent) = (self.indent_at(header.start as usize)?, self.indent_at(body_start));
        // A macro's text is shared with its other calls.
        let is_own = |(_, span): &(&For, Span)| self.text.owners.get(&span.start) == Some(&function.span.start);
        let is_foreign_block = &mut |stmt: &Stmt| {
            matches!(stmt.kind, StmtKind::Block(_)) && !(body_start..body_end).contains(&(stmt.span.start as usize))
        };
        if !chain[..=last].iter().all(is_own) || chain[last].0.body.contains(is_foreign_block) {
            return None;
        }
        let is_grid_cut = chain[last].0.body.first().is_some_and(|inner| inner.span == last_header);
        // A loop with a step counts in a variable that the file does not have.
        let has_step = chain[first..=last].iter().any(|(node, _)| source[node.var.span.range()] != *node.var.name);
        if is_grid_cut
            || has_step
            || ["\"\"\"", "'''"].iter().any(|quotes| source[body_start..body_end].contains(quotes))
        {
            return None;
        }

        let step = self
            .text
            .loops
            .get(&header.start)
            .and_then(|inner| self.indent_at(inner.first()?.start as usize)?.strip_prefix(margin));
        let step = step.unwrap_or(if margin.contains('\t') { "\t" } else { "    " });
        let mut lines = Lines {
            text: String::new(),
            indent: margin.to_owned(),
            step,
            newline: self.file.newline(),
            tir: super::race_fix::namespace(source, function)?,
            has_locals: self.text.dialect == Dialect::Tirx,
            source,
            function,
            written: &self.text.bounds,
            hiding: chain.iter().map(|(node, _)| &*node.var.name).collect(),
            kept: Vec::new(),
        };

        // Comments among the old headers go above the new ones.
        comments(&source[header.start as usize..body_start]).for_each(|comment| lines.verbatim(comment));
        chain[first..run.start].iter().try_for_each(|(node, _)| lines.serial(node))?;
        let fused: Vec<&For> = chain[run.clone()].iter().map(|(node, _)| *node).collect();
        lines.threads(&fused, threads, &self.names[wave])?;
        chain[run.end..=last].iter().try_for_each(|(node, _)| lines.serial(node))?;

        let mut body = String::new();
        let mut copied = body_start;
        for (range, axes) in remaps(&chain[last].0.body, statements, &fused, source) {
            body.push_str(&source[copied..range.start]);
            let separator = match (self.indent_at(range.start), comments(&source[range.clone()]).next()) {
                (Some(indent), _) => format!("{}{indent}", lines.newline),
                (None, None) => "; ".to_owned(),
                (None, Some(_)) => return None,
            };
            let kept = comments(&source[range.clone()]).map(|comment| Some(comment.to_owned()));
            body.push_str(
                &kept.chain(axes.iter().map(|axis| lines.axis(axis))).collect::<Option<Vec<_>>>()?.join(&separator),
            );
            copied = range.end;
        }
        body.push_str(&source[copied..body_end]);
        lines.text.push_str(&lines.indent);
        for (index, line) in body.split_inclusive(if lines.newline == "\r" { '\r' } else { '\n' }).enumerate() {
            match old_indent
                .and_then(|indent| line.strip_prefix(indent))
                .filter(|rest| index > 0 && !rest.trim().is_empty())
            {
                Some(rest) => lines.text.extend([&lines.indent, rest]),
                None => lines.text.push_str(line),
            }
        }
        Some(Edit {
            span: self.file.span(header.start as usize..body_end),
            text: lines.text[margin.len()..].to_owned(),
        })
    }

    /// The white space before `offset` on its line, if there is nothing else.
    fn indent_at(&self, offset: usize) -> Option<&'f str> {
        let before = &self.file.text[self.file.line_range(self.file.line_index(offset)).start..offset];
        before.trim().is_empty().then_some(before)
    }
}

impl Text {
    fn of(file: &SourceFile) -> Text {
        let (source, (loops, owners, bounds)) = (&file.text, Default::default());
        let mut text = Text { loops, owners, bounds, dialect: file.dialect() };
        let Some(tree) = (if file.is_python { host::parse(source) } else { Some(py::parse(source).0) }) else {
            return text;
        };
        text.collect(&tree, tree.top_level(), 0, 2 * MAX_FUSED);
        text
    }

    fn collect(&mut self, tree: &py::Tree, suite: Suite, owner: u32, budget: usize) {
        for (stmt, body) in suite {
            if let py::StmtKind::For { target, iter } = stmt.kind {
                self.bounds.extend(written_bounds::of_loops(tree, target, iter));
                self.loops.insert(stmt.range.start, body.flattened().iter().map(|inner| inner.range).collect());
                self.owners.insert(stmt.range.start, owner);
            }
            if let Some(budget) = budget.checked_sub(1) {
                let owner = if let py::StmtKind::Def { name, .. } = stmt.kind { name.start } else { owner };
                self.collect(tree, body, owner, budget);
            }
        }
    }
}

/// The comments in lines that have no `#` in a string.
fn comments(lines: &str) -> impl Iterator<Item = &str> {
    lines.split(['\n', '\r']).filter_map(|line| Some(line[line.find('#')?..].trim_end()))
}

/// The loops that are directly inside one another from `outer` on, as far as they can be fused.
fn chain(outer: &Stmt) -> Vec<(&For, Span)> {
    let mut chain: Vec<(&For, Span)> = Vec::new();
    let mut next = Some(outer);
    while let Some((StmtKind::For(node), span)) = next.map(|stmt| (&stmt.kind, stmt.span)) {
        let is_fixed = |bound: &Expr| {
            effect(bound) == Effect::Pure && !uses_var(bound, |var| chain.iter().any(|(outer, _)| outer.var == *var))
        };
        let plain = node.annotations.is_empty() && !matches!(node.kind, ForKind::Thread(_)) && chain.len() < MAX_FUSED;
        if !plain || !is_fixed(&node.range.min) || !is_fixed(&node.range.extent) {
            break;
        }
        chain.push((node, span));
        next = node.body.only();
    }
    chain
}

/// The outermost run of independent loops that has more than one iteration, if there is one.
fn choose(chain: &[For], independence: &Independence) -> Result<std::ops::Range<usize>, Span> {
    let loops: Vec<&For> = chain.iter().collect();
    let mut fallback = 0..0;
    for start in 0..loops.len() {
        let length = independence.of(&loops[start..])?.into_iter().take_while(|&free| free).count();
        if loops[start..start + length].iter().any(|node| node.range.extent.as_int() != Some(1)) {
            return Ok(start..start + length);
        }
        if start == 0 {
            fallback = 0..length;
        }
    }
    Ok(fallback)
}

/// The `T.axis.remap` lines that name one of `fused`, which will no longer be a loop's variable.
fn remaps(
    body: &Body,
    statements: &[irc_grammar::Range],
    fused: &[&For],
    source: &str,
) -> Vec<(std::ops::Range<usize>, Vec<Axis>)> {
    let mut lines = std::collections::BTreeMap::<(u32, u32), Vec<Axis>>::new();
    body.for_each(|stmt| {
        let StmtKind::Block(block) = &stmt.kind else { return };
        for axis in &block.axes {
            let line = statements[..statements.partition_point(|line| line.start <= axis.var.span.start)].last();
            if let Some(line) = line.filter(|line| line.of(source).contains("remap")) {
                lines.entry((line.start, line.end)).or_default().push(axis.clone());
            }
        }
    });
    lines.retain(|_, axes| axes.iter().any(|axis| fused.iter().any(|node| axis.value.as_var() == Some(&node.var))));
    lines.into_iter().map(|((start, end), axes)| (start as usize..end as usize, axes)).collect()
}
