//! Relax's operators, each spelled with the operators that the graph has.
//!
//! A family's file has the row of each of its operators: the parameters as TVM's Python takes them, and a function that
//! builds the nodes. That one function gives both the type of a call and the graph that runs it.

mod builder;
mod creation;
mod elementwise;
mod indexing;
mod layers;
mod manipulation;
mod normalization;
mod reduction;
pub mod runtime;
mod sizes;
mod typing;

pub use builder::{Builder, Failure, Source, Value};
pub use typing::infer;

use super::ir::Call;
use crate::relay::ir::Id;
use crate::relay::ops::AttrValue;
use crate::relay::ops::recipe::{int, ints, text};
use crate::relay::ty::Dim;
use crate::tir::ir::Expr;
use rustc_hash::FxHashMap;
use std::sync::LazyLock;

type Result<T> = std::result::Result<T, Failure>;

/// What a parameter takes. Those up to [`Form::Rest`] are arguments of the call, and the others are its attributes.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Form {
    Tensor,
    Any,
    Tuple,
    Shape,
    Prim,
    /// A tuple of numbers.
    Prims,
    Str,
    DType,
    /// The name of a function of the runtime.
    Extern,
    /// Any number of further arguments.
    Rest,
    Int,
    Ints,
    /// An integer for each of so many axes, or one for them all.
    PerAxis(usize),
    /// The widths before and after each of so many axes.
    Padding(usize),
    /// A number of parts, or a list of positions.
    Sections,
    Float,
    /// One or a list of numbers that are printed with their type.
    Typed,
    Flag,
    Text,
    Type,
    /// A layout that is the data's unless it is given.
    OutLayout,
    Device,
    /// The types of the results.
    Infos,
}

pub struct Param {
    pub name: &'static str,
    pub form: Form,
    /// As it is written in Python.
    pub default: Option<&'static str>,
}

#[derive(Clone, Copy)]
pub enum Rule {
    Graph(fn(&mut Builder, &Operands) -> Result<Id>),
    Runtime(runtime::Runtime),
}

/// A name, the parameters, and the rule. A parameter is `name`, with `:form` unless it is a tensor, and perhaps
/// `=default`. After a `|` come the attributes in the order in which they are printed, if that is another.
type Row = (&'static str, &'static str, Rule);

pub struct Operator {
    pub name: &'static str,
    pub params: Vec<Param>,
    /// The names of the attributes, as they are printed.
    pub printed: Vec<&'static str>,
    pub rule: Rule,
}

impl Param {
    fn new(text: &'static str) -> Param {
        let (text, default) = text.split_once('=').map_or((text, None), |(text, default)| (text, Some(default)));
        let (name, form) = text.split_once(':').unwrap_or((text, "tensor"));
        let axes = || usize::from(form.as_bytes()[form.len() - 1] - b'0');
        let form = match form {
            "tensor" => Form::Tensor,
            "any" => Form::Any,
            "tuple" => Form::Tuple,
            "shape" => Form::Shape,
            "prim" => Form::Prim,
            "prims" => Form::Prims,
            "str" => Form::Str,
            "dtype" => Form::DType,
            "extern" => Form::Extern,
            "rest" => Form::Rest,
            "int" => Form::Int,
            "ints" => Form::Ints,
            "n1" | "n2" | "n3" => Form::PerAxis(axes()),
            "pad1" | "pad2" | "pad3" => Form::Padding(axes()),
            "sections" => Form::Sections,
            "float" => Form::Float,
            "typed" => Form::Typed,
            "flag" => Form::Flag,
            "text" => Form::Text,
            "type" => Form::Type,
            "layout" => Form::OutLayout,
            "device" => Form::Device,
            "infos" => Form::Infos,
            _ => unreachable!("no row has the form `{form}`"),
        };
        Param { name, form, default }
    }
}

static ALL: LazyLock<Vec<Operator>> = LazyLock::new(|| {
    let operator = |&(name, text, rule): &Row| {
        let (params, order) = text.split_once('|').map_or((text, None), |(params, order)| (params, Some(order)));
        let params = Vec::from_iter(params.split_whitespace().map(Param::new));
        let attrs = params.iter().filter(|param| param.form > Form::Rest).map(|param| param.name);
        let printed = order.map_or_else(|| attrs.collect(), |order| order.split_whitespace().collect());
        Operator { name, params, printed, rule }
    };
    let families = [
        creation::ROWS,
        elementwise::ROWS,
        indexing::ROWS,
        layers::ROWS,
        manipulation::ROWS,
        normalization::ROWS,
        reduction::ROWS,
        runtime::ROWS,
    ];
    families.into_iter().flatten().map(operator).collect()
});

/// The operators of TVM 0.27 that irc lacks, so that none is taken for a misspelling.
const LACKING: &str = "Else If SeqExpr Then arg atan2 bucketize builder call_inplace_packed call_py_func \
    call_tir_with_grad ccl dist emit emit_match_cast emit_te emit_var_binding emit_with_ty emit_with_type eye \
    func_name func_ret_ty func_ret_type func_ret_value grad hamming_window index_put invoke_closure invoke_pure_closure \
    layout_transform macro make_closure median multinomial_from_uniform parser \
    rewriter unique vision wrap_param DTensor nn.attention_var_len \
    nn.cross_entropy_with_logits nn.nll_loss image.affine_grid image.grid_sample image.resize3d \
    memory.ensure_zero_offset memory.view vm.call_tir_dyn";

pub fn is_lacking(name: &str) -> bool {
    LACKING.split(' ').any(|own| own == name)
}

impl Operator {
    pub fn all() -> &'static [Operator] {
        &ALL
    }

    /// The one that is written `R.name`.
    pub fn named(name: &str) -> Option<&'static Operator> {
        static BY_NAME: LazyLock<FxHashMap<&str, &Operator>> =
            LazyLock::new(|| ALL.iter().map(|own| (own.name, own)).collect());
        BY_NAME.get(name).copied()
    }

    pub fn of(call: &Call) -> &'static Operator {
        Operator::named(call.name).expect("a call is made from its operator")
    }

    /// Such as `R.sum(x, axis=None, keepdims=False)`.
    pub fn usage(&self) -> String {
        let param = |param: &Param| match (param.form, param.default) {
            (Form::Rest, _) => format!("*{}", param.name),
            (Form::Text | Form::Type | Form::Str, Some(default)) if default != "None" => {
                format!("{}=\"{default}\"", param.name)
            }
            (_, Some(default)) => format!("{}={default}", param.name),
            (_, None) => param.name.to_owned(),
        };
        format!("R.{}({})", self.name, Vec::from_iter(self.params.iter().map(param)).join(", "))
    }
}

/// What a rule is given: a call, with the value of each of its arguments.
pub struct Operands<'o> {
    pub call: &'o Call,
    pub values: Vec<Value>,
}

impl<'o> Operands<'o> {
    /// A number beside a tensor, as in `x * scale`, is a scalar.
    pub fn new(builder: &mut Builder, call: &'o Call, mut values: Vec<Value>) -> Result<Self> {
        for value in values.iter_mut().filter(|value| matches!(value, Value::Prim(_)) && takes_numbers(call)) {
            *value = Value::Node(builder.node(value)?);
        }
        Ok(Operands { call, values })
    }

    fn tensor(&self, index: usize) -> Result<Id> {
        self.values[index].as_node()
    }

    fn shape(&self, index: usize) -> Result<&Value> {
        match &self.values[index] {
            shape @ Value::Shape(..) => Ok(shape),
            _ => Err(Failure::mismatch("needs a shape")),
        }
    }

    fn prim(&self, index: usize) -> Result<&Expr> {
        self.values[index].as_prim()
    }

    fn attr(&self, name: &str) -> AttrValue {
        self.call.attr(name).clone()
    }

    /// The attributes with these names, for an operator of the graph that calls them the same.
    fn attrs(&self, names: &'static str) -> Vec<(&'static str, AttrValue)> {
        names.split(' ').map(|name| (name, self.attr(name))).filter(|(_, value)| *value != AttrValue::None).collect()
    }

    fn int(&self, name: &str) -> i64 {
        self.call.attr(name).int().unwrap_or(0)
    }

    fn ints(&self, name: &str) -> Vec<i64> {
        self.call.attr(name).items().iter().filter_map(AttrValue::int).collect()
    }

    fn float(&self, name: &str) -> f64 {
        self.call.attr(name).float().unwrap_or(0.0)
    }

    fn flag(&self, name: &str) -> bool {
        *self.call.attr(name) == AttrValue::Bool(true)
    }

    fn text(&self, name: &str) -> Option<&str> {
        if let AttrValue::Str(text) = self.call.attr(name) { Some(text) } else { None }
    }

    fn dtype(&self, name: &str) -> Option<crate::base::DType> {
        crate::base::DType::parse(self.text(name)?)
    }
}

fn takes_numbers(call: &Call) -> bool {
    elementwise::ROWS.iter().any(|row| row.0 == call.name && row.1 == "x1 x2")
        && call.args.iter().any(|arg| matches!(arg.info, super::ir::Info::Tensor(_)))
}

/// One of `count` positions. A negative `axis` counts from the end.
fn position(axis: i64, count: usize) -> Result<usize> {
    let at = usize::try_from(if axis < 0 { axis + count as i64 } else { axis }).ok().filter(|at| *at < count);
    at.ok_or_else(|| {
        Failure::invalid(format!("has no axis {axis} among {}", crate::base::text::count(count, "dimension")))
    })
}

/// Whether two dimensions are certain to be equal.
fn is_same(a: &Dim, b: &Dim) -> bool {
    a.size().zip(b.size()).is_some_and(|(a, b)| a == b || (a - b) == 0)
}
