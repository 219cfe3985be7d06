//! Functions, their interfaces, and calls between them.

use super::emitter::{Emitter, Frame, Value};
use super::{Outcome, refuse};
use crate::base::{DType, Span, callees_first};
use crate::codegen::symbols::Symbols;
use crate::tir::analysis::calls::{called, callees};
use crate::tir::analysis::signature::{device_type, is_packed, passed_values};
use crate::tir::analysis::writes::Writes;
use crate::tir::context::Fact;
use crate::tir::ir::{self, Expr, Function, Var, key};
use inkwell::attributes::AttributeLoc;
use inkwell::module::Linkage;
use inkwell::types::BasicMetadataTypeEnum;
use inkwell::values::FunctionValue;
use rustc_hash::FxHashMap;

/// How a function is called.
#[derive(Clone)]
pub struct Interface<'c> {
    pub native: FunctionValue<'c>,
    pub symbol: String,
    /// What each native parameter is the value of.
    pub params: Vec<Var>,
    /// The type of its result, for which one more parameter gives a place.
    pub result: Option<DType>,
    /// Whether an API pass has made `return` give the status.
    pub returns_status: bool,
}

/// The type in which a value is passed. C has no portable half, and its `bool` is a byte.
pub fn passed(dtype: DType) -> DType {
    match dtype {
        DType::BOOL => dtype.stored(),
        _ if dtype.class == crate::base::dtype::Class::Float && dtype.bits < 32 && dtype.is_scalar() => DType::FLOAT32,
        _ => dtype,
    }
}

impl<'c> Emitter<'c, '_> {
    pub fn functions(&mut self) -> Outcome<()> {
        let (source, mut symbols) = (self.source, Symbols::default());
        self.refuse_recursion()?;
        for function in &source.functions {
            let interface = self.declare(function, symbols.of_function(function))?;
            self.interfaces.push(interface);
        }
        let called = called(source);
        source.functions.iter().enumerate().try_for_each(|(index, function)| {
            self.define(function, self.interfaces[index].clone(), called.contains(&function.name))
        })
    }

    /// Nothing would stop a native recursion before it overflowed the stack.
    fn refuse_recursion(&self) -> Outcome<()> {
        let functions = &self.source.functions;
        let by_name: FxHashMap<&ir::Name, usize> =
            functions.iter().enumerate().map(|(index, function)| (&function.name, index)).collect();
        let called =
            |index: usize| callees(&functions[index]).iter().filter_map(|name| by_name.get(name).copied()).collect();
        match callees_first(functions.len(), called).into_iter().find(|(_, is_recursive)| *is_recursive) {
            Some((index, _)) => {
                refuse(&format!("`{}`, which is recursive", functions[index].name), functions[index].span)
            }
            None => Ok(()),
        }
    }

    fn declare(&self, function: &Function, symbol: String) -> Outcome<Interface<'c>> {
        let (params, returns) = (passed_values(function), function.returns.as_ref().map(ir::Type::dtype));
        let returns_status = returns == Some(DType::INT32) && (is_packed(function) || device_type(function).is_some());
        let result = returns.filter(|&dtype| !returns_status && dtype != DType::VOID);
        let types = params
            .iter()
            .map(|var| self.ty(passed(var.dtype()), var.span))
            .chain(result.map(|_| Ok(self.pointer_type())));
        let types = types.map(|ty| Ok(ty?.into())).collect::<Outcome<Vec<BasicMetadataTypeEnum>>>()?;
        let linkage = function.global_symbol().is_none().then_some(Linkage::Internal);
        let native = self.module.add_function(&symbol, self.context.i32_type().fn_type(&types, false), linkage);
        Ok(Interface { native, symbol, params, result, returns_status })
    }

    fn define(&mut self, function: &Function, interface: Interface<'c>, is_called: bool) -> Outcome<()> {
        let Interface { native, params, result, returns_status, .. } = interface;
        self.builder.position_at_end(self.context.append_basic_block(native, "entry"));
        self.frame = Frame { result: native.get_last_param().zip(result), returns_status, ..Frame::default() };
        // Another function of the module may pass one pointer twice, whatever the attribute says.
        let is_unaliased = function.flag(key::NO_ALIAS) && !is_packed(function) && !is_called;
        for (index, (var, given)) in params.iter().zip(native.get_params()).enumerate() {
            given.set_name(&var.name.replace('\0', ""));
            self.bind(var, self.cast(given, passed(var.dtype()), var.dtype(), var.span)?);
            let place = AttributeLoc::Param(index as u32);
            // No alignment is promised beyond an element's, since an array of C or NumPy may have no more.
            if var.dtype().is_handle() && is_unaliased {
                self.mark(native, place, "noalias", 0);
                self.frame.unaliased.insert(var.clone());
            }
        }
        if self.will_be_linked && self.has_checks && function.global_symbol().is_some() {
            let writes = Writes::of(function);
            self.refuse_overlap(function, |data| writes.has(data))?;
        }
        self.body(&function.body, Some(Fact::Arguments(&function.params)))?;
        self.builder.build_return(Some(&self.status(0)))?;
        Ok(())
    }

    pub fn call_function(&mut self, callee: usize, args: &[Expr], call: &Expr) -> Outcome<Value<'c>> {
        let (function, Interface { native, params, result, returns_status, .. }) =
            (&self.source.functions[callee], self.interfaces[callee].clone());
        if function.params.iter().any(|param| param.buffer.is_some()) || args.len() != params.len() {
            return refuse(
                &format!("a call to `{}`, which takes buffers or other arguments", function.name),
                call.span,
            );
        }
        let mut values = Vec::new();
        for (arg, param) in args.iter().zip(&params) {
            let value = self.expr_as(arg, param.dtype())?;
            values.push(self.cast(value, param.dtype(), passed(param.dtype()), arg.span)?);
        }
        let place = result.map(|dtype| self.reserve(self.ty(passed(dtype), call.span)?)).transpose()?;
        let status = self.call(native, &values.into_iter().chain(place).collect::<Vec<_>>())?;
        if !returns_status {
            self.check(status)?;
        }
        match place.zip(result).filter(|_| call.dtype != DType::VOID) {
            Some((place, dtype)) => self.cast(self.read(place, dtype, call.span)?, dtype, call.dtype, call.span),
            None if call.dtype == DType::VOID => Ok(status),
            None => self.cast(status, DType::INT32, call.dtype, call.span),
        }
    }

    pub fn call_symbol(&mut self, symbol: &str, args: &[Expr], call: &Expr) -> Outcome<Value<'c>> {
        let is_callee = |function: &Function| function.global_symbol().is_some_and(|own| **own == *symbol);
        if let Some(callee) = self.source.functions.iter().position(is_callee) {
            return self.call_function(callee, args, call);
        }
        let is_plain = |c: char| c.is_ascii_alphanumeric() || c == '_';
        if !self.will_be_linked || symbol.is_empty() || !symbol.chars().all(is_plain) || symbol.starts_with("irc_") {
            return refuse(&format!("a call to `{symbol}`, which is outside the module"), call.span);
        }
        let values = self.exprs(args)?;
        let returns = (call.dtype != DType::VOID).then(|| self.ty(call.dtype, Span::NONE)).transpose()?;
        let function = self.external(symbol, returns, &values);
        let is_same =
            function.get_params().iter().map(|param| param.get_type()).eq(values.iter().map(|value| value.get_type()));
        if !is_same || function.get_type().get_return_type() != returns {
            return refuse(&format!("calls to `{symbol}` with different types"), call.span);
        }
        self.call(function, &values)
    }
}
