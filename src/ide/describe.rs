//! What to say about a symbol.

use super::{Names, Sort};
use crate::relay::ir::{Def, Id, Module as RelayModule};
use crate::relay::parse::Meaning as RelayMeaning;
use crate::relay::ty::Type as RelayType;
use crate::tir::ir::{Buffer, Function, Module, Param, Type, Var};
use crate::tir::parse::Meaning;
use crate::tir::print;

pub struct Description {
    pub sort: Sort,
    /// A type or a signature, as code.
    pub detail: String,
    pub doc: String,
}

fn described(sort: Sort, detail: impl Into<String>, doc: impl Into<String>) -> Description {
    Description { sort, detail: detail.into(), doc: doc.into() }
}

pub fn var_type(var: &Var) -> String {
    match &var.ty {
        Type::Prim(dtype) => format!("T.{dtype}"),
        Type::Pointer { element, .. } => format!("T.handle(\"{element}\", \"{}\")", var.scope()),
    }
}

fn buffer_type(buffer: &Buffer) -> String {
    let shape: Vec<String> = buffer.shape.iter().map(print::expr).collect();
    let comma = if shape.len() == 1 { "," } else { "" };
    format!("T.Buffer(({}{comma}), \"{}\", scope=\"{}\")", shape.join(", "), buffer.dtype, buffer.scope())
}

/// The parameters of a function, each with its type.
fn tir_params(function: &Function) -> Vec<String> {
    let shown = |param: &Param| match &param.buffer {
        Some(buffer) => format!("{}: {}", buffer.name, buffer_type(buffer)),
        None => format!("{}: {}", param.var.name, var_type(&param.var)),
    };
    function.params.iter().map(shown).collect()
}

pub fn tir(module: &Module, meaning: &Meaning) -> Description {
    match meaning {
        Meaning::Var(var) => described(Sort::Variable, var_type(var), ""),
        Meaning::Buffer(buffer) if buffer.data.name != buffer.name => {
            described(Sort::Buffer, buffer_type(buffer), format!("A view of `{}`.", buffer.data.name))
        }
        Meaning::Buffer(buffer) => described(Sort::Buffer, buffer_type(buffer), ""),
        Meaning::Thread(tag) => described(Sort::Variable, format!("T.env_thread(\"{tag}\")"), ""),
        Meaning::Value(ty) => described(Sort::Variable, ty, ""),
        Meaning::Operator(usage) => described(Sort::Builtin, usage, ""),
        Meaning::Function(name, span) => {
            // A Python file may have several of one name.
            let namesakes = module.functions.iter().filter(|own| own.name == *name);
            let function = namesakes.min_by_key(|own| own.span.start.abs_diff(span.start));
            let params = function.map_or("...".to_owned(), |own| tir_params(own).join(", "));
            described(Sort::Function, format!("def {name}({params})"), "")
        }
        Meaning::Def { header, .. } => described(Sort::Function, header, ""),
        Meaning::Builtin(builtin) => described(Sort::Builtin, builtin.signature().usage(), builtin.signature().doc),
        Meaning::DType(dtype) => described(
            Sort::Type,
            format!("T.{dtype}([value])"),
            format!(
                "The type `{dtype}`. Called with a value it is a constant or a cast, and with none a new variable."
            ),
        ),
        Meaning::Namespace(_) => described(Sort::Namespace, "", ""),
        Meaning::Other(words) => described(Sort::Variable, "", format!("This is {words}.")),
    }
}

/// The parameters of a function, each with its type, and the type of its result.
fn relay_signature(def: &Def) -> Option<String> {
    let shown = |&param: &Id| format!("%{}: {}", def.graph[param].name(), def.graph[param].ty);
    let params: Vec<String> = def.params().iter().map(shown).collect();
    Some(format!("({}) -> {}", params.join(", "), def.graph[def.graph.root()].function_type()?.result))
}

pub fn relay(module: &RelayModule, meaning: &RelayMeaning) -> Description {
    match meaning {
        RelayMeaning::Node(def, id) => described(Sort::Variable, module.defs[*def].graph[*id].ty.to_string(), ""),
        RelayMeaning::Global(name) => {
            let signature = module.def(name).and_then(relay_signature).unwrap_or("() -> _".to_owned());
            described(Sort::Function, format!("def @{name}{signature}"), "")
        }
        RelayMeaning::Constructor(name) => {
            let owner = module
                .types
                .iter()
                .find_map(|data| Some((data, &data.constructors.iter().find(|(known, _)| known == name)?.1)));
            let (fields, doc) = owner.map_or_else(Default::default, |(data, fields)| {
                (
                    fields.iter().map(RelayType::to_string).collect::<Vec<_>>(),
                    format!("A constructor of `{}`.", data.name),
                )
            });
            described(Sort::Constructor, format!("{name}({})", fields.join(", ")), doc)
        }
        RelayMeaning::DataType(name) => described(Sort::Type, format!("type {name}"), ""),
        RelayMeaning::Op(op) => described(Sort::Builtin, op.usage(), op.doc()),
        RelayMeaning::Form(form) => described(Sort::Builtin, form.usage, form.doc),
    }
}

impl Names {
    pub(super) fn describe(&self, symbol: usize) -> Description {
        match self {
            Names::Tir(module, index) => tir(module, &index.symbols[symbol].meaning),
            Names::Relay(module, index) => relay(module, &index.symbols[symbol].meaning),
        }
    }
}
