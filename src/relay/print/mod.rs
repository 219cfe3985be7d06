//! Prints Relay, with the same text as TVM 0.19's printer.
//!
//! Whatever is printed reads back to an equal module. Where TVM's own text would not, this wins.

pub mod dot;
mod literal;

use super::ir::*;
use super::metadata::MetadataWriter;
use super::ty::{Name, Type};
use crate::base::{links, with_stack};
use rustc_hash::{FxHashMap, FxHashSet};
use std::fmt::Write;

/// With `inline`, devices, symbols and small constants are written in place, not in the metadata.
pub fn module(module: &Module, inline: bool) -> String {
    with_marks(module, inline, false)
}

/// With `is_linked`, each expression has a [`links::mark`].
pub fn with_marks(module: &Module, inline: bool, is_linked: bool) -> String {
    let mut shared = Shared { inline, is_linked, ..Shared::default() };
    shared.reserve_constants(module);
    let mut types: Vec<&DataType> = module.types.iter().collect();
    types.sort_by_key(|data| &data.name);
    let mut parts: Vec<String> = types.into_iter().map(|data| shared.data_type(data)).collect();
    let mut defs: Vec<&Def> = module.defs.iter().collect();
    defs.sort_by_key(|def| &def.name);
    for Def { name, graph, .. } in defs {
        let names = graph
            .nodes()
            .iter()
            .filter_map(|node| if let Kind::Var { name, .. } = &node.kind { Some(&**name) } else { None });
        let mut printer = Printer {
            graph,
            shared: &mut shared,
            uses: graph.use_counts(),
            texts: graph.per_node(Text::Unseen),
            written_in: graph.per_node(None),
            current: None,
            lines: String::new(),
            names: names.collect(),
        };
        parts.push(printer.function(&format!("def @{name}"), graph.root()));
    }
    parts.extend(module.primfns.iter().map(|primfn| primfn.text.to_string()));
    if !module.tir.functions.is_empty() {
        let class = crate::tir::ir::Module { is_lone_function: false, ..module.tir.clone() };
        parts.push(format!("#[tir]\n{}", crate::tir::print::with_marks(&class, is_linked).trim_end()));
    }
    let mut out = format!("#[version = \"0.0.5\"]\n{}\n", parts.join("\n\n"));
    if !shared.metadata.is_empty() {
        out.push_str("\n#[metadata]\n");
        shared.metadata.write(&mut out);
        out.push('\n');
    }
    out
}

/// Printed text up to its metadata, whose weights are not for reading. It ends in one newline.
pub fn without_metadata(text: &str) -> String {
    text.split("\n#[metadata]").next().unwrap_or_default().trim_end().to_owned() + "\n"
}

/// What the definitions of a module share.
#[derive(Default)]
struct Shared {
    inline: bool,
    is_linked: bool,
    metadata: MetadataWriter,
    /// The text of each constant that has been printed, by its address.
    constants: FxHashMap<*const Constant, String>,
    /// What is added to the index of an opaque constant, to put it past those in the metadata.
    opaque_offset: usize,
    devices: Vec<(super::device::Device, String)>,
    symbols: FxHashMap<*const super::ty::Symbol, String>,
    symbol_names: crate::base::names::NameSupply,
    /// For each name that has been given, the last suffix that was tried for it.
    names: FxHashMap<String, u32>,
    temporaries: usize,
}

impl Shared {
    fn data_type(&mut self, data: &DataType) -> String {
        let params = if data.params.is_empty() { String::new() } else { format!("[{}]", data.params.join(", ")) };
        let mut text = format!("type {}{params} {{\n", data.name);
        for (name, fields) in &data.constructors {
            let fields: Vec<String> = fields.iter().map(|field| self.ty(field)).collect();
            _ = if fields.is_empty() {
                writeln!(text, "  {name},")
            } else {
                writeln!(text, "  {name}({}),", fields.join(", "))
            };
        }
        text + "}"
    }

    /// `name`, or else `name1`, `name2` and so on.
    fn unique(&mut self, stem: String) -> String {
        let mut name = stem.clone();
        while self.names.contains_key(&name) {
            let suffix = self.names.entry(stem.clone()).or_default();
            *suffix += 1;
            name = format!("{stem}{suffix}");
        }
        self.names.insert(name.clone(), 0);
        name
    }
}

#[derive(Clone)]
enum Text {
    Unseen,
    /// The expression itself, which has not been put anywhere yet.
    Ready(String),
    /// How to refer to it.
    Named(String),
}

struct Printer<'p> {
    graph: &'p Graph,
    shared: &'p mut Shared,
    uses: PerNode<u32>,
    texts: PerNode<Text>,
    /// For each node that has been put somewhere, the innermost function, branch or let whose text has it.
    written_in: PerNode<Option<Id>>,
    current: Option<Id>,
    /// The statements so far of the innermost body.
    lines: String,
    names: FxHashSet<&'p str>,
}

fn indented(text: &str) -> String {
    format!("\n  {}\n", text.replace('\n', "\n  "))
}

impl Printer<'_> {
    fn type_comment(&mut self, ty: &Type) -> String {
        format!(" /* ty={} */", self.shared.ty(ty))
    }

    /// Names a variable, and gives the text that binds it.
    fn binder(&mut self, id: Id) -> String {
        let Kind::Var { name, device } = &self.graph[id].kind else { return String::new() };
        let looks_projected = name.rsplit_once('.').is_some_and(|(stem, last)| {
            last.parse::<u64>().is_ok() && self.names.contains(stem.split('.').next().unwrap_or(stem))
        });
        let stem = if looks_projected { name.replace('.', "_") } else { name.to_string() };
        let name = format!(
            "%{}",
            self.shared.unique(if stem.starts_with(char::is_alphabetic) { stem } else { format!("v{stem}") })
        );
        self.texts[id] = Text::Named(name.clone());
        let device = device
            .as_ref()
            .map_or(String::new(), |device| format!(" {{virtual_device={}}}", self.shared.device(device)));
        let ty = self.shared.ty(&self.graph[id].ty);
        format!("{name}{device}: {ty} /* ty={ty} */")
    }

    /// Makes `id` ready. As in TVM, a node's operands get their names only once all are ready.
    fn prepare(&mut self, id: Id) {
        let mut stack = vec![(id, false)];
        while let Some((id, is_expanded)) = stack.pop() {
            let kind = &self.graph[id].kind;
            let flows = matches!(
                kind,
                Kind::Op { .. }
                    | Kind::Call { .. }
                    | Kind::Construct { .. }
                    | Kind::Tuple(_)
                    | Kind::Field(..)
                    | Kind::OnDevice(..)
                    | Kind::Copy { .. }
            );
            match self.texts[id] {
                _ if self.as_constructor(id).is_some() => {}
                Text::Unseen if flows && !is_expanded => {
                    stack.push((id, true));
                    stack.extend(kind.operands().into_iter().rev().map(|operand| (operand, false)));
                    stack.extend(if let Kind::Call { callee, .. } = kind { Some((*callee, false)) } else { None });
                }
                Text::Unseen => {
                    let mut text = with_stack(|| self.expression(id));
                    if self.shared.is_linked && !kind.is_atom() {
                        text.insert_str(0, &links::mark(self.graph[id].span));
                    }
                    self.texts[id] = if kind.is_atom() { Text::Named(text) } else { Text::Ready(text) };
                }
                _ => {}
            }
        }
    }

    /// The constructor that a function stands for, if it is one that the reader made for that.
    fn as_constructor(&self, id: Id) -> Option<&Name> {
        let function =
            self.graph[id].as_function().filter(|function| self.uses[id] == 1 && function.device.is_none())?;
        let is_unnamed = |param: &Id| matches!(&self.graph[*param].kind, Kind::Var { name, .. } if name.is_empty());
        match &self.graph[function.body].kind {
            Kind::Construct { name, args }
                if *args == function.params && !args.is_empty() && args.iter().all(is_unnamed) =>
            {
                Some(name)
            }
            _ => None,
        }
    }

    /// The text for one use of `id`. Unless it may be written in place, a line is added that names it.
    fn operand(&mut self, id: Id, may_inline: bool) -> String {
        if let Some(name) = self.as_constructor(id) {
            return name.to_string();
        }
        self.prepare(id);
        let text = match &mut self.texts[id] {
            Text::Ready(text) => std::mem::take(text),
            Text::Named(name) => {
                let name = name.clone();
                self.bring_forward(id);
                return name;
            }
            Text::Unseen => String::new(),
        };
        (self.texts[id], self.written_in[id]) = (Text::Named(String::new()), self.current);
        if may_inline && self.uses[id] == 1 {
            return text;
        }
        let name = format!("%{}", self.shared.temporaries);
        self.shared.temporaries += 1;
        self.lines.extend([&name, " = ", &text, ";\n"]);
        self.texts[id] = Text::Named(name.clone());
        name
    }

    /// A shared node may have got its name inside a function or a branch whose text has not been
    /// put anywhere yet. That text must come before any other use.
    fn bring_forward(&mut self, mut id: Id) {
        while let Some(outer) = self.written_in[id] {
            if let Text::Ready(_) = self.texts[outer] {
                self.operand(outer, false);
                return;
            }
            id = outer;
        }
    }

    fn operands(&mut self, ids: &[Id]) -> Vec<String> {
        ids.iter().map(|&id| self.operand(id, false)).collect()
    }

    /// The lines that `write` adds and then its result, as the indented inside of `owner`.
    fn inside(&mut self, owner: Id, write: impl FnOnce(&mut Self) -> String) -> String {
        let (lines, outer) = (std::mem::take(&mut self.lines), self.current.replace(owner));
        let result = write(self);
        self.current = outer;
        indented(&(std::mem::replace(&mut self.lines, lines) + &result))
    }

    fn braced(&mut self, owner: Id, result: Id) -> String {
        let text = self.inside(owner, |this| match (&this.graph[result].kind, &this.texts[result]) {
            (Kind::Let { bindings, body }, Text::Unseen) if this.uses[result] == 1 => this.lets(bindings, *body),
            _ => this.operand(result, true),
        });
        format!("{{{text}}}")
    }

    /// Adds the lines of a let, and gives its result.
    fn lets(&mut self, bindings: &[(Id, Id)], body: Id) -> String {
        for &(var, value) in bindings {
            // The reader lets a function name its own variable only if it is written right there.
            let is_recursive =
                var < value && self.graph[value].as_function().is_some() && matches!(self.texts[value], Text::Unseen);
            let binder = self.binder(var);
            let text = if is_recursive { self.expression(value) } else { self.operand(value, true) };
            if is_recursive {
                (self.texts[value], self.written_in[value]) = (self.texts[var].clone(), self.current);
            }
            self.lines.extend(["let ", &binder, " = ", &text, ";\n"]);
        }
        self.operand(body, true)
    }

    fn function(&mut self, start: &str, id: Id) -> String {
        let (Some(function), Some(ty)) = (self.graph[id].as_function(), self.graph[id].function_type()) else {
            return String::new();
        };
        let type_params =
            if ty.type_params.is_empty() { String::new() } else { format!("[{}]", ty.type_params.join(", ")) };
        let mut items: Vec<String> = function.params.iter().map(|&param| self.binder(param)).collect();
        items.extend(function.attrs.iter().map(|(name, value)| format!("{name}={}", self.shared.attr(value))));
        items.extend(function.device.as_ref().map(|device| format!("virtual_device={}", self.shared.device(device))));
        format!(
            "{start}{type_params}({}) -> {} {}",
            items.join(", "),
            self.shared.ty(&ty.result),
            self.braced(id, function.body)
        )
    }

    fn pattern(&mut self, pattern: &Pattern) -> String {
        let (name, fields) = match pattern {
            Pattern::Any => return "_".to_owned(),
            Pattern::Var(var) => return self.binder(*var),
            Pattern::Constructor(name, fields, _) if fields.is_empty() => return name.to_string(),
            Pattern::Constructor(name, fields, _) => (&**name, fields),
            Pattern::Tuple(fields) => ("", fields),
        };
        format!("{name}({})", fields.iter().map(|field| self.pattern(field)).collect::<Vec<_>>().join(", "))
    }

    fn expression(&mut self, id: Id) -> String {
        let node = &self.graph[id];
        let text = match &node.kind {
            Kind::Var { name, .. } => return format!("%{name}"),
            Kind::Global(name) => return format!("@{name}"),
            Kind::NewRef(value) => return format!("ref({})", self.operand(*value, false)),
            Kind::ReadRef(cell) => return format!("ref_read({})", self.operand(*cell, false)),
            Kind::WriteRef { cell, value } => {
                return format!("ref_write({})", self.operands(&[*cell, *value]).join(", "));
            }
            Kind::If { condition, then, otherwise } => {
                return format!(
                    "if ({}) {} else {}",
                    self.operand(*condition, false),
                    self.braced(id, *then),
                    self.braced(id, *otherwise)
                );
            }
            Kind::Let { bindings, body } => return format!("({})", self.inside(id, |this| this.lets(bindings, *body))),
            Kind::Match { value, clauses, is_partial } => {
                let head = format!("match{} ({})", if *is_partial { "?" } else { "" }, self.operand(*value, false));
                let clauses: Vec<String> = clauses
                    .iter()
                    .map(|(pattern, body)| format!("{} => {},", self.pattern(pattern), self.braced(id, *body)))
                    .collect();
                return format!("{head} {{{}}}", indented(&clauses.join("\n")));
            }

            Kind::Constant(constant) => self.shared.constant(constant),
            Kind::Op { op, args, attrs } => {
                let mut items = self.operands(args);
                items.extend(self.shared.attrs(attrs));
                format!("{}({})", op.name(), items.join(", "))
            }
            Kind::Call { callee, args } => {
                let args = self.operands(args).join(", ");
                format!("{}({args})", self.operand(*callee, false))
            }
            Kind::Construct { name, args } if args.is_empty() => name.to_string(),
            Kind::Construct { name, args } => format!("{name}({})", self.operands(args).join(", ")),
            Kind::Tuple(fields) => {
                format!("({}{})", self.operands(fields).join(", "), if fields.len() == 1 { "," } else { "" })
            }
            Kind::Field(tuple, index) => format!("{}.{index}", self.operand(*tuple, false)),
            Kind::OnDevice(body, Placement { device, constrains_body, is_fixed }) => {
                let flags = [(*is_fixed, ", constrain_result=True"), (!constrains_body, ", constrain_body=False")];
                let flags: String = flags.into_iter().filter(|(is_shown, _)| *is_shown).map(|(_, text)| text).collect();
                format!(
                    "on_device({}, virtual_device={}{flags})",
                    self.operand(*body, false),
                    self.shared.device(device)
                )
            }
            Kind::Copy { value, from, to } => {
                format!(
                    "device_copy({}, src_virtual_device={}, dst_virtual_device={})",
                    self.operand(*value, false),
                    self.shared.device(from),
                    self.shared.device(to)
                )
            }
            Kind::Function(_) => self.function("fn ", id),
        };
        text + &self.type_comment(&node.ty)
    }
}
