//! Functions and modules.

use super::{Attrs, Block, Body, Buffer, Name, Stmt, StmtKind, Type, Value, Var, key};
use crate::base::names::NameSupply;
use crate::base::{Dialect, Span, Target};
use rustc_hash::FxHashMap;

#[derive(Clone, Debug, Default)]
pub struct Module {
    /// The functions, no two of which have the same name.
    pub functions: Vec<Function>,
    pub attrs: Attrs,
    /// Whether it was written as one function with no class around it, and is to be printed so.
    pub is_lone_function: bool,
    /// The one that it was written in, and is to be printed in.
    pub dialect: Dialect,
    /// Where the functions are of which a statement could not be read, in order.
    pub incomplete: Vec<Span>,
}

impl Module {
    /// Whether all of a function could be read. If not, what it seems to lack may be in the part that is missing.
    pub fn is_whole(&self, function: &Function) -> bool {
        self.incomplete.binary_search(&function.span).is_err()
    }

    /// A supply of names that no function has, as its own or as its symbol.
    pub fn free_names(&self) -> NameSupply {
        let mut names = NameSupply::default();
        for function in &self.functions {
            function.global_symbol().into_iter().chain([&function.name]).for_each(|name| names.reserve(name));
        }
        names
    }

    /// The position of each function, by its name.
    pub fn positions(&self) -> FxHashMap<&Name, usize> {
        self.functions.iter().map(|function| &function.name).zip(0..).collect()
    }
}

#[derive(Clone, Debug)]
pub struct Function {
    pub name: Name,
    pub params: Vec<Param>,
    pub returns: Option<Type>,
    pub attrs: Attrs,
    pub body: Body,
    /// Whether it was written in the newer dialect with no `s_tir=True`, and is to be printed so.
    pub without_s_tir: bool,
    /// The name, where the function is defined.
    pub span: Span,
}

#[derive(Clone, Debug)]
pub struct Param {
    pub var: Var,
    /// If there is one, `var` is a handle to a tensor that must match it.
    pub buffer: Option<Buffer>,
}

impl Param {
    /// What compiled code is given for it: its buffer's pointer, or else the variable itself.
    pub fn passed(&self) -> &Var {
        self.buffer.as_ref().map_or(&self.var, |buffer| &buffer.data)
    }

    /// Whether it is a handle that no buffer describes.
    pub fn is_plain_pointer(&self) -> bool {
        self.buffer.is_none() && self.var.dtype().is_handle()
    }
}

/// The `calling_conv` of a kernel that the host launches.
pub const DEVICE_KERNEL_LAUNCH: i32 = 2;

/// They ask the driver for a kind of launch, and change no result.
const LAUNCH_FLAGS: [&str; 3] =
    ["tir.use_programtic_dependent_launch", "tir.use_cooperative_launch", "tir.use_required_block_dimension"];

impl Function {
    /// A function whose parameters are these buffers, no two of which overlap.
    pub fn taking(name: &str, buffers: &[Buffer], body: Body, span: Span) -> Function {
        let param = |buffer: &Buffer| Param {
            var: Var::new(format!("{}_handle", buffer.name), Type::Prim(crate::base::DType::HANDLE), span),
            buffer: Some(buffer.clone()),
        };
        let (params, attrs) = (buffers.iter().map(param).collect(), [(key::NO_ALIAS.into(), Value::bool(true))].into());
        Function { name: name.into(), params, returns: None, attrs, body, without_s_tir: false, span }
    }

    /// The buffers of its parameters.
    pub fn buffers(&self) -> impl Iterator<Item = &Buffer> + Clone {
        self.params.iter().flat_map(|param| &param.buffer)
    }

    pub fn target(&self) -> Option<&Target> {
        self.attrs.get(key::TARGET)?.as_target()
    }

    /// The name that it has outside the module. A private function has none.
    pub fn global_symbol(&self) -> Option<&Name> {
        self.attrs.get(key::GLOBAL_SYMBOL)?.as_str()
    }

    /// The tags of the sizes that follow a kernel's arguments when it is launched.
    pub fn launch_params(&self) -> Vec<&Name> {
        self.launch_tags().iter().filter_map(Value::as_str).filter(|tag| !LAUNCH_FLAGS.contains(&&***tag)).collect()
    }

    /// Those among its launch parameters that have no size, in the order that TVM's runtime lists them.
    pub fn launch_flags(&self) -> impl Iterator<Item = Value> {
        let has = |flag: &&str| self.launch_tags().iter().filter_map(Value::as_str).any(|tag| **tag == **flag);
        LAUNCH_FLAGS.into_iter().filter(has).map(Value::string)
    }

    fn launch_tags(&self) -> &[Value] {
        if let Some(Value::List(tags)) = self.attrs.get(key::KERNEL_LAUNCH_PARAMS) { tags } else { &[] }
    }

    /// Whether the attribute is there and is not zero.
    pub fn flag(&self, key: &str) -> bool {
        self.attrs.get(key).and_then(Value::as_int).is_some_and(|value| value != 0)
    }

    pub fn set(&mut self, key: &str, value: Value) {
        self.attrs.insert(key.into(), value);
    }

    /// The root block, if it is one that the reader would add by itself and so need not be written.
    pub fn implicit_root(&self) -> Option<&Block> {
        let StmtKind::Block(block) = &self.body.only()?.kind else { return None };
        (block.only_allocates() && needs_root(&block.allocs, &block.body)).then_some(block)
    }

    /// Replaces the function's statements, and keeps its root block, if it has one, outermost.
    pub fn map_inside_root(&mut self, change: impl FnOnce(Body, Span) -> Body) {
        self.body = match self.implicit_root() {
            Some(root) => {
                let root = Block { body: change(root.body.clone(), self.span), ..root.clone() };
                Stmt::new(StmtKind::Block(Box::new(root)), self.body[0].span).into()
            }
            None => change(self.body.clone(), self.span),
        };
    }
}

/// Whether a function with these buffers and statements has a root block around them.
pub fn needs_root(allocs: &[Buffer], body: &Body) -> bool {
    !allocs.is_empty()
        || match body.only().map(|stmt| &stmt.kind) {
            Some(StmtKind::Block(block)) => !block.axes.is_empty(),
            _ => body.contains(&mut |stmt: &Stmt| matches!(stmt.kind, StmtKind::Block(_))),
        }
}
