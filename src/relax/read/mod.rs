//! Reads Relax. TIR's reader evaluates the Python and the sizes, and hands over whatever starts with `R`.
//!
//! An expression evaluates to a term with its type, however deeply its calls nest. The statement that it is in then
//! gives each inner call a binding of its own, as TVM does.

mod body;
mod calls;
mod forms;
mod functions;
mod operands;
mod values;

use super::ir::*;
use crate::base::text::nearest;
use crate::base::{Code, Diagnostic, Span, Tensor};
use crate::relay::ty::Name;
use crate::script::{Outcome, Reported};
use crate::tir::ir::{self as tir, Expr};
use crate::tir::parse::guest::{self, Definition, Functions, Guest};
use crate::tir::parse::{Arg, Given, Meaning, Namespace, Object, Reader, Val};
use irc_grammar::python::{BinaryOp, ExprId, List, UnaryOp};
use rustc_hash::FxHashMap;
use std::any::Any;
use std::rc::Rc;
use std::sync::Arc;

pub struct Relax;

/// The functions that [`Relax`] has read.
pub fn module(functions: Functions) -> Option<Arc<Module>> {
    functions.downcast().ok()
}

/// Whether a file may have Relax in it, so that its functions depend on each other.
pub fn is_mentioned(text: &str) -> bool {
    ["R.function", "relax", "module_global_infos"].iter().any(|word| text.contains(word))
}

#[derive(Clone)]
enum Item {
    /// What follows `R.`, or a name of `I` with its `I.`.
    Path(String),
    Decorator {
        is_private: bool,
        is_pure: bool,
    },
    Term(Term),
    Info(Info),
    /// An operator that has its first argument, as in `x.astype`.
    Method(&'static str, Term),
    Device(Device),
    /// `R.device(...)`: DLPack's number for a kind of device, and an index.
    Hardware([i64; 2]),
    /// `metadata`, and with `is_list` its list of constants.
    Metadata {
        constants: Option<Arc<[Tensor]>>,
        is_list: bool,
    },
    Dataflow,
    Attrs(Arg),
    Outputs(Vec<Arg>),
}

/// What may follow `outer`, such as `R.`, `R.nn.` or `I.`.
pub fn members(outer: &str) -> Vec<(String, Meaning)> {
    let outer = outer.replacen("R.op.", "R.", 1);
    let member = |path: &str| {
        let name = spelled(path).strip_prefix(&outer).filter(|name| !name.contains('.'))?.to_owned();
        Some((name, guest::Item::meaning(&Item::Path(path.to_owned()))))
    };
    names().filter_map(member).collect()
}

impl guest::Item for Item {
    fn meaning(&self) -> Meaning {
        match self {
            Item::Term(term) => Meaning::Value(term.info.to_string()),
            Item::Path(path) if let Some(operator) = super::ops::Operator::named(path) => {
                Meaning::Operator(operator.usage())
            }
            Item::Path(path) if let Some(form) = forms::FORMS.iter().find(|form| form.0 == path) => {
                Meaning::Operator(forms::usage(form))
            }
            Item::Path(_) => Meaning::Namespace(Namespace::Foreign),
            Item::Method(name, _) => Item::Path((*name).to_owned()).meaning(),
            _ => Meaning::Other(self.describe()),
        }
    }

    fn describe(&self) -> String {
        match self {
            Item::Path(path) => format!("`{}` itself, not a call to it", spelled(path)),
            Item::Term(term) => format!("a value of type `{}`", term.info),
            Item::Info(info) => format!("the type `{info}`"),
            Item::Decorator { .. } => "a decorator".to_owned(),
            Item::Method(..) => "a method that has not been called".to_owned(),
            Item::Device(_) | Item::Hardware(_) => "a device".to_owned(),
            Item::Metadata { .. } => "the metadata".to_owned(),
            Item::Dataflow | Item::Attrs(_) | Item::Outputs(_) => "a statement".to_owned(),
        }
    }
}

impl From<Item> for Val {
    fn from(item: Item) -> Val {
        Val::Object(Object::Guest(Rc::new(item)))
    }
}

impl From<Term> for Val {
    fn from(term: Term) -> Val {
        Item::Term(term).into()
    }
}

fn item(arg: &Arg) -> Option<&Item> {
    if let Val::Object(Object::Guest(item)) = &arg.val { (&**item as &dyn Any).downcast_ref() } else { None }
}

fn spelled(path: &str) -> String {
    if path.starts_with("I.") { path.to_owned() } else { format!("R.{path}") }
}

#[derive(Default)]
struct State {
    devices: Vec<Device>,
    /// The type of each function of the module, with its place and whether it is TIR's.
    globals: FxHashMap<Name, (Info, Span, bool)>,
    /// The variables that stand for a number or a shape which is written out.
    known: FxHashMap<Var, Term>,
    /// The symbols that have a value where the reader is.
    symbols: Vec<tir::Var>,
    /// How many branches, blocks and functions the reader is in.
    depth: usize,
}

fn state<'r>(this: &'r mut Reader) -> &'r mut State {
    let state = this.language.guest_state.get_or_insert_with(|| Box::<State>::default());
    state.downcast_mut().expect("there is one guest")
}

const FAMILIES: [&str; 6] = ["nn", "image", "memory", "vm", "builtin", "op"];

/// What Relay, NumPy or PyTorch call an operator, and its name in Relax.
const IN_OTHER_LIBRARIES: [(&str, &str); 8] = [
    ("transpose", "permute_dims"),
    ("concatenate", "concat"),
    ("cat", "concat"),
    ("cast", "astype"),
    ("dot", "matmul"),
    ("batch_matmul", "matmul"),
    ("leaky_relu", "nn.leakyrelu"),
    ("unsqueeze", "expand_dims"),
];

/// All that may follow `R.`.
fn names() -> impl Iterator<Item = &'static str> {
    let operators = super::ops::Operator::all().iter().map(|operator| operator.name);
    operators.chain(forms::FORMS.iter().map(|form| form.0)).chain(FAMILIES)
}

fn path(this: &mut Reader, outer: &str, name: &str, at: Span) -> Outcome<Val> {
    let path = if matches!(outer, "" | "op") { name.to_owned() } else { format!("{outer}.{name}") };
    if super::ops::Operator::named(&path).is_some() || names().any(|own| own == path) {
        return Ok(Item::Path(path).into());
    }
    if super::ops::is_lacking(&path) {
        return Err(this.unsupported(at, &format!("`R.{path}`")));
    }
    let error = Diagnostic::error(Code::UndefinedName, at, format!("`R.{path}` is not an operator or a form of Relax"));
    let last = |own: &'static str| own.rsplit('.').next().unwrap_or(own);
    let siblings =
        names().filter(|own| own.len() - last(own).len() == path.len() - name.len() && own.starts_with(outer));
    let renamed = IN_OTHER_LIBRARIES.iter().find(|pair| pair.0 == name).map(|pair| pair.1);
    Err(this.report_certain(match names().find(|own| last(own) == name).or(renamed) {
        Some(elsewhere) => error.help(format!("it is called `R.{elsewhere}`")),
        None => error.suggest(at, nearest(name, siblings.map(last))),
    }))
}

impl Guest for Relax {
    fn member(&self, this: &mut Reader, base: &Arg, name: &str, at: Span) -> Option<Outcome<Val>> {
        Some(match (&base.val, item(base)) {
            (Val::Object(Object::Namespace(Namespace::Relax)), _) => path(this, "", name, at),
            (Val::Object(Object::Namespace(Namespace::Ir)), _) => {
                let path = format!("I.{name}");
                Ok(Item::Path(forms::FORMS.iter().any(|form| form.0 == path).then_some(path)?).into())
            }
            (_, Some(Item::Path(outer))) => path(this, outer, name, at),
            (_, Some(Item::Term(term))) if name == "astype" => Ok(Item::Method("astype", term.clone()).into()),
            (_, Some(_)) => Err(this.unsupported(at, &format!("the member `{name}` of {}", base.val.describe()))),
            _ => return None,
        })
    }

    fn call<'t>(&self, this: &mut Reader<'t>, callee: &Arg, mut given: Given<'t>) -> Outcome<Val> {
        if let Some(unknown) = given.all().find_map(|arg| arg.val.unknown()).cloned() {
            return Err(this.not_known(&unknown, given.span));
        }
        // TVM said struct info where it now says type.
        for keyword in &mut given.keywords {
            keyword.name = match &*keyword.name {
                "out_sinfo" => "out_ty".into(),
                "sinfo_args" => "ty_args".into(),
                "struct_info" => "ty".into(),
                _ => continue,
            };
        }
        match item(callee) {
            Some(Item::Path(path)) if let Some(form) = forms::FORMS.iter().find(|form| form.0 == path) => {
                forms::call(this, form, given)
            }
            Some(Item::Path(path)) if !FAMILIES.contains(&&**path) => {
                operands::operator(this, path, given).map(Val::from)
            }
            Some(Item::Method(name, receiver)) => {
                given.positional.insert(0, Val::from(receiver.clone()).at(receiver.span));
                operands::operator(this, name, given).map(Val::from)
            }
            _ => calls::function(this, callee, given).map(Val::from),
        }
    }

    fn subscript(&self, this: &mut Reader, base: &Arg, indices: List, span: Span) -> Outcome<Val> {
        let &[index] = &this.tree[indices] else { return Err(this.unsupported(span, "more than one index")) };
        let index = this.eval(index);
        match item(base) {
            Some(Item::Metadata { constants, is_list: false }) => match &*this.string(&index)? {
                super::metadata::KEY | super::metadata::OLDER_KEY => {
                    Ok(Item::Metadata { constants: constants.clone(), is_list: true }.into())
                }
                key => Err(this.unsupported(index.span, &format!("`{key}` in the metadata"))),
            },
            Some(Item::Metadata { constants, .. }) => {
                let number = usize::try_from(this.known_int(&index)?).unwrap_or(usize::MAX);
                match constants.as_ref().map(|constants| constants.get(number)) {
                    None => Ok(Term::new(Kind::Omitted(number), Info::Tensor(TensorInfo::default()), span).into()),
                    Some(Some(tensor)) => Ok(values::constant(tensor.clone(), span).into()),
                    Some(None) => Err(this.error(
                        Code::MissingMetadata,
                        index.span,
                        "the metadata has no constant with this number",
                    )),
                }
            }
            _ => {
                let (tuple, position) = (values::term(this, base)?, this.known_int(&index)?);
                calls::field(this, tuple, position, span).map(Val::from)
            }
        }
    }

    fn unary(&self, this: &mut Reader, op: UnaryOp, operand: &Arg, span: Span) -> Outcome<Val> {
        match op {
            UnaryOp::Minus => operands::positional(this, "negative", vec![operand.clone()], span).map(Val::from),
            _ => Err(this.unsupported(span, "this operator on a value of Relax")),
        }
    }

    fn binary(&self, this: &mut Reader, op: BinaryOp, operands: [&Arg; 2], span: Span) -> Outcome<Val> {
        let name = match op {
            BinaryOp::Add => "add",
            BinaryOp::Sub => "subtract",
            BinaryOp::Mul => "multiply",
            BinaryOp::Div => "divide",
            BinaryOp::FloorDiv => "floor_divide",
            BinaryOp::Mod => "mod",
            BinaryOp::Pow => "power",
            BinaryOp::Lt => "less",
            BinaryOp::Le => "less_equal",
            BinaryOp::Gt => "greater",
            BinaryOp::Ge => "greater_equal",
            _ => {
                let error =
                    Diagnostic::error(Code::TypeMismatch, span, "Relax has no meaning for this operator of Python");
                return Err(
                    this.report(error.help("call the operator by its name, such as `R.equal` or `R.logical_and`"))
                );
            }
        };
        operands::positional(this, name, operands.into_iter().cloned().collect(), span).map(Val::from)
    }

    fn metadata(&self, this: &mut Reader, written: Option<ExprId>) -> Outcome<Val> {
        let constants = written.map(|written| values::metadata(this, written)).transpose()?;
        Ok(Item::Metadata { constants, is_list: false }.into())
    }

    fn functions<'t>(
        &self,
        this: &mut Reader<'t>,
        definitions: &[Definition<'t>],
        module: &tir::Module,
        has_class: bool,
    ) -> Option<Functions> {
        let read = (!definitions.is_empty() || this.language.guest_state.is_some())
            .then(|| functions::read(this, definitions, module, has_class));
        this.language.guest_state = None;
        Some(Arc::new(read?))
    }
}
