//! The functions of a module, and their signatures.

use super::body::{Open, Writer};
use super::*;
use crate::tir::parse::Binding;
use irc_grammar::python::ExprKind;

pub fn read<'t>(
    this: &mut Reader<'t>,
    definitions: &[Definition<'t>],
    module: &tir::Module,
    has_class: bool,
) -> Module {
    for kernel in &module.functions {
        let signature = Signature::of_kernel(kernel).filter(|_| module.is_whole(kernel));
        state(this).globals.insert(kernel.name.clone(), (Info::Function(signature), kernel.span, true));
    }
    let declare = |this: &mut Reader, name: Binding, signature: Option<Arc<Signature>>| {
        state(this).globals.insert(name.name.into(), (Info::Function(signature), name.span, false));
    };
    for definition in definitions {
        let (header, is_whole) = this.rehearse(|this| this.guest_function(definition, |this| header(this, definition)));
        state(this).symbols.clear();
        declare(this, definition.name, header.signature().filter(|_| is_whole));
    }
    let mut functions = Vec::new();
    // As in TVM, a call knows what the body of an earlier function returns, and only the signature of a later one.
    for definition in definitions {
        let (function, is_whole) = this.guest_function(definition, |this| function(this, definition, false));
        let function = Function { is_whole: function.is_whole && is_whole, ..function };
        if function.is_whole {
            declare(this, definition.name, Some(function.signature()));
        }
        this.note_def(definition.name, || meaning(&function));
        functions.push(Arc::new(function));
    }
    let is_lone_function = !has_class && functions.len() == 1 && module.functions.is_empty();
    Module { functions, devices: std::mem::take(&mut state(this).devices), is_lone_function, ..Module::default() }
}

/// What an editor is told of a function.
pub fn meaning(function: &Function) -> Meaning {
    let params = Vec::from_iter(function.params.iter().map(|param| format!("{}: {}", param.name, param.info)));
    let is_result_known = function.is_whole || !matches!(function.result, Info::Any);
    let result = if is_result_known { format!(" -> {}", function.result) } else { String::new() };
    Meaning::Def {
        header: format!("def {}({}){result}", function.name, params.join(", ")),
        params: function.params.iter().map(|param| param.span).collect(),
        is_local: function.own.is_some(),
    }
}

struct Header {
    params: Vec<Var>,
    symbols: Vec<Option<tir::Var>>,
    result: Option<(Info, Span)>,
    is_private: bool,
    is_pure: bool,
    is_whole: bool,
}

impl Header {
    fn signature(&self) -> Option<Arc<Signature>> {
        let (params, symbols) = (self.params.iter().map(|param| param.info.clone()).collect(), self.symbols.clone());
        let result = self.result.as_ref().map_or(Info::Any, |result| result.0.clone());
        self.is_whole.then(|| Arc::new(Signature { params, symbols, result, is_pure: self.is_pure }))
    }
}

fn param(this: &mut Reader, id: ExprId, earlier: &[Var]) -> Outcome<(Var, Option<tir::Var>)> {
    let ExprKind::Param { name, annotation, default: None } = this.tree[id].kind else {
        return Err(this.unsupported(this.span(id), "this kind of parameter"));
    };
    let binding = this.binding_at(name);
    let info = match annotation.map(|annotation| this.eval_annotation(annotation)) {
        _ if earlier.iter().any(|own| *own.name == *binding.name) => Err(this.repeated_param(binding)),
        Some(annotation) => values::info(this, &annotation),
        None => Err(this.untyped_param(binding, "`: R.Tensor((2, 3), \"float32\")`")),
    };
    let var = Var::new(binding.name, info.inspect_err(|_| this.bind(binding, Val::Poison))?, binding.span);
    let Info::Prim(dtype) = var.info else {
        this.bind(binding, var.at(binding.span).into());
        return Ok((var, None));
    };
    let ty = tir::Type::Prim(dtype);
    let symbol = this.quoted_earlier(binding, &ty)?.unwrap_or_else(|| tir::Var::new(binding.name, ty, binding.span));
    this.bind(binding, Expr::var(&symbol, binding.span).into());
    Ok((var, Some(symbol)))
}

fn header(this: &mut Reader, definition: &Definition) -> Header {
    let (is_private, is_pure) = match item(&definition.decorator) {
        Some(&Item::Decorator { is_private, is_pure }) => (is_private, is_pure),
        Some(Item::Path(path)) if path == "function" => (false, true),
        _ => {
            this.expected("`R.function`", &definition.decorator);
            (false, true)
        }
    };
    let mut header =
        Header { params: Vec::new(), symbols: Vec::new(), result: None, is_private, is_pure, is_whole: true };
    for &id in definition.params {
        match param(this, id, &header.params) {
            Ok((var, symbol)) => {
                body::define_symbols(this, &var.info);
                state(this).symbols.extend(symbol.clone());
                header.params.push(var);
                header.symbols.push(symbol);
            }
            Err(Reported) => header.is_whole = false,
        }
    }
    for param in header.params.iter().filter(|_| header.is_whole) {
        _ = body::require_symbols(this, param.info.sizes(), param.span);
    }
    if let Some(annotation) = definition.returns.map(|returns| this.eval(returns)) {
        header.result = values::info(this, &annotation).ok().map(|info| (info, annotation.span));
    }
    header
}

pub fn function<'t>(this: &mut Reader<'t>, definition: &Definition<'t>, is_local: bool) -> Function {
    let (outer, Binding { name, span }) = (state(this).symbols.len(), definition.name);
    let header = header(this, definition);
    let own = Var::new(name, Info::Function(header.signature()), span);
    if is_local && !header.params.iter().any(|param| *param.name == *name) {
        this.carry_out(definition.name, own.at(span).into());
    }
    let mut open =
        Open { attrs: tir::Attrs::new(), is_pure: header.is_pure, is_whole: header.is_whole, counts: [0; 2] };
    let (given, writer) = (state(this).symbols.clone(), Writer::new(this, &mut open));
    let body = writer.function_body(definition.body.clone(), span);
    let Open { attrs, is_whole, .. } = open;
    let visible = |info: &Info| info.within(&|var| given.contains(var), &|var| header.params.contains(var));
    let found = visible(&body.result.info);
    let result = match &header.result {
        Some((stated, place)) if is_whole && stated.conflicts(&body.result.info) => {
            let message = format!("`{name}` returns `{}`, but its signature says `{stated}`", body.result.info);
            this.report(
                Diagnostic::error(Code::TypeMismatch, body.result.span, message)
                    .label(*place, "the signature says so here"),
            );
            stated.clone()
        }
        Some((stated, _)) if !is_whole || !visible(stated).covers(&found) => visible(stated),
        _ => found,
    };
    state(this).symbols.truncate(outer);
    let Header { params, symbols, is_private, is_pure, .. } = header;
    Function {
        name: name.into(),
        own: is_local.then_some(own),
        params,
        symbols,
        result,
        attrs,
        body,
        is_private,
        is_pure,
        is_whole,
        span,
    }
}
