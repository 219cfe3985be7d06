//! A function that takes tvm-ffi's array of tagged values gets its buffers and scalars back as parameters.
//!
//! Each read of that array, or of a tensor's header, is replaced with what a caller would have put there. The
//! function's own lets and assertions stay, so one that reads the wrong size still goes wrong.

use crate::base::names::identifier;
use crate::base::{DType, Span};
use crate::tir::abi::{self, Field, ffi};
use crate::tir::analysis::signature::{device_type, is_packed};
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::*;
use crate::tir::rewrite::{BufferVersions, Rewrite, rewrite_expr, rewrite_stmt};
use crate::tir::substitute::Substitution;
use crate::tir::visit::{any_part, for_each_var};
use crate::tir::{build, emit};
use rustc_hash::{FxHashMap, FxHashSet};
use std::collections::BTreeMap;

/// TVM 0.19's packed functions have six parameters.
pub fn has_ffi_arguments(function: &Function) -> bool {
    is_packed(function) && function.params.len() == 4
}

/// A function that does not read its arguments as MakePackedAPI writes it is left as it is.
pub fn unpack(function: &mut Function) {
    let [args, count, result] = [1, 2, 3].map(|position| function.params[position].var.clone());
    let mut survey = Survey {
        args,
        received: BTreeMap::new(),
        roles: FxHashMap::default(),
        buffers: Default::default(),
        codes: Default::default(),
    };
    function.body.for_each(|stmt| survey.note(stmt));
    if !survey.received.keys().copied().eq(0..survey.received.len() as i128) {
        return;
    }
    let params = survey.parameters(written_names(function, survey.received.len()));
    let (device, Survey { args, roles, .. }) = (device_type(function).unwrap_or(1), survey);
    let (returns, versions) = Default::default();
    let mut caller = Caller { args, count, result, params, roles, device, returns, versions };
    function.body = caller.body(&function.body);
    (function.params, function.returns) = (caller.params, caller.returns.map(Type::Prim));
    function.attrs.remove(key::CALLING_CONV);
    if let Some(symbol) = function.global_symbol().and_then(|symbol| symbol.strip_prefix(ffi::SYMBOL_PREFIX)) {
        function.set(key::GLOBAL_SYMBOL, Value::string(symbol));
    }
}

/// The parameters' names, from the signature that the first assertion's message quotes.
fn written_names(function: &Function, count: usize) -> Option<Vec<Name>> {
    let message = function.body.find_map(|stmt| match &stmt.kind {
        StmtKind::Assert { message, .. } => Some(message.clone()),
        _ => None,
    })?;
    let ExprKind::Str(text) = &message.kind else { return None };
    let mut before_colons: Vec<&str> = text.split_once('(')?.1.split(": ").collect();
    before_colons.pop();
    let name = |part: &str| Name::from(identifier(part.rsplit(", ").next().unwrap_or(part)));
    let names: Vec<Name> = before_colons.into_iter().map(name).collect();
    (names.len() == count && names.iter().collect::<FxHashSet<_>>().len() == count).then_some(names)
}

/// What a variable holds, of the argument at some position.
#[derive(Clone, Copy, PartialEq)]
enum Role {
    Header,
    Data,
    Shape,
    Strides,
}

/// The operands of a `T.tvm_struct_get`, which may be given another pointer type.
fn field_read(expr: &Expr) -> Option<(&Var, i128, i128)> {
    match expr.as_call_to(Intrinsic::Reinterpret).map_or(expr, |args| &args[0]).as_call_to(Intrinsic::StructGet)? {
        [of, index, field] => Some((of.as_var()?, index.as_int()?, field.as_int()?)),
        _ => None,
    }
}

struct Survey {
    args: Var,
    /// The variable that receives each argument.
    received: BTreeMap<i128, Var>,
    roles: FxHashMap<Var, (Role, usize)>,
    /// By its position, the first buffer that is declared over a tensor.
    buffers: FxHashMap<usize, Buffer>,
    /// The code of the element type that an assertion requires of each header.
    codes: FxHashMap<Var, i128>,
}

impl Survey {
    fn note(&mut self, stmt: &Stmt) {
        match &stmt.kind {
            StmtKind::Let { var, value } => {
                any_part(value, |part| {
                    let read = field_read(part).filter(|&(of, _, field)| *of == self.args && field == ffi::VALUE);
                    read.map(|(_, index, _)| self.received.entry(index).or_insert_with(|| var.clone())).is_some()
                });
                let Some((header, 0, field)) = field_read(value) else { return };
                let roles = [(Field::Data, Role::Data), (Field::Shape, Role::Shape), (Field::Strides, Role::Strides)];
                let role = roles.into_iter().find(|(own, _)| *own as i128 == field).map(|(_, role)| role);
                if let Some((role, position)) = role.zip(self.received.values().position(|own| own == header)) {
                    self.roles.extend([(var.clone(), (role, position)), (header.clone(), (Role::Header, position))]);
                }
            }
            StmtKind::Assert { condition, .. } => {
                any_part(condition, |part| {
                    if let ExprKind::Binary(BinOp::Eq, read, code) = &part.kind
                        && let (Some((header, 0, field)), Some(code)) = (field_read(read), code.as_int())
                        && field == Field::TypeCode as i128
                    {
                        self.codes.insert(header.clone(), code);
                    }
                    false
                });
            }
            StmtKind::DeclBuffer(buffer) if let Some(&(Role::Data, position)) = self.roles.get(&buffer.data) => {
                self.buffers.entry(position).or_insert_with(|| buffer.clone());
            }
            _ => {}
        }
    }

    /// Their sizes are variables of their own, which the function's lets then read.
    fn parameters(&mut self, names: Option<Vec<Name>>) -> Vec<Param> {
        let name = |position: usize, own: &Name| names.as_ref().map_or(own, |names| &names[position]).clone();
        let mut copies: FxHashMap<Var, Var> = FxHashMap::default();
        for (position, var) in self.received.values().enumerate() {
            copies.insert(var.clone(), Var::new(name(position, &var.name), var.ty.clone(), var.span));
        }
        for size in self.buffers.values().flat_map(|buffer| &buffer.shape) {
            for_each_var(size, |var| _ = copies.entry(var.clone()).or_insert_with(|| var.fresh()));
        }
        let mut to_copies: Substitution =
            copies.iter().map(|(var, copy)| (var.clone(), Expr::var(copy, var.span))).collect();
        let param = |(position, var): (usize, &Var)| {
            let buffer = self.buffers.get(&position).map(|own| {
                let shape = own.shape.iter().map(|size| to_copies.expr(size)).collect();
                // A float that the target lacks is by now stored as its bits, but the caller still passes the float.
                let required = self.codes.get(var).map(|&code| (code, own.dtype.bits.into()));
                let mut floats = ["bfloat16", "float8_e4m3fn", "float8_e5m2"].into_iter().filter_map(DType::parse);
                let float = floats.find(|&float| Some(ffi::element_type(float)) == required);
                let dtype = float.map_or(own.dtype, |float| float.with_lanes(own.dtype.lanes));
                BufferData::new(name(position, &own.name), own.data.clone(), dtype, shape, own.span).into()
            });
            Param { var: copies[var].clone(), buffer }
        };
        let params = self.received.values().enumerate().map(param).collect();
        self.roles.retain(|_, (_, position)| self.buffers.contains_key(position));
        params
    }
}

/// Answers the function's reads as its caller would.
struct Caller {
    args: Var,
    count: Var,
    result: Var,
    params: Vec<Param>,
    roles: FxHashMap<Var, (Role, usize)>,
    device: i128,
    returns: Option<DType>,
    versions: BufferVersions,
}

impl Caller {
    fn tensor(&self, var: &Var) -> Option<(Role, &Buffer)> {
        let &(role, position) = self.roles.get(var)?;
        Some((role, self.params[position].buffer.as_ref()?))
    }

    fn read(&self, of: &Var, index: i128, field: i128, span: Span) -> Option<Expr> {
        let (index, int) = (usize::try_from(index).ok()?, |value: i128| Some(Expr::int(value, DType::INT64)));
        if *of == self.args {
            let Param { var, buffer } = self.params.get(index)?;
            return match field {
                ffi::TAG => int(if buffer.is_some() { ffi::Tag::Tensor } else { ffi::Tag::of(var.dtype()) } as i128),
                ffi::VALUE => Some(Expr::var(var, span)),
                _ => None,
            };
        }
        let (role, buffer) = self.tensor(of)?;
        let (code, bits) = ffi::element_type(buffer.dtype);
        let header = [
            (Field::Rank, buffer.shape.len() as i128),
            (Field::TypeCode, code),
            (Field::TypeBits, bits),
            (Field::TypeLanes, buffer.dtype.lanes.count.into()),
            (Field::ByteOffset, 0),
            (Field::DeviceId, 0),
            (Field::DeviceType, self.device),
        ];
        match role {
            Role::Header if field == Field::Data as i128 => Some(Expr::var(&buffer.data, span)),
            Role::Header => int(header.into_iter().find(|(own, _)| *own as i128 == field)?.1),
            Role::Shape if field == ffi::INT64_ELEMENT => buffer.shape.get(index).cloned(),
            Role::Strides if field == ffi::INT64_ELEMENT => buffer.shape.get(index + 1..).map(build::product),
            _ => None,
        }
    }

    /// Whether a pointer that the caller gives is null. A compact tensor needs no strides.
    fn is_null(&self, pointer: &Expr) -> Option<bool> {
        match (pointer.as_var(), field_read(pointer)) {
            (Some(var), _) if *var == self.args => Some(false),
            (Some(var), _) => self.tensor(var).map(|(role, _)| role == Role::Strides),
            (_, Some((header, _, field))) if field == Field::Data as i128 => self.tensor(header).map(|_| false),
            _ => None,
        }
    }
}

impl Rewrite for Caller {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        match &stmt.kind {
            StmtKind::Let { var, .. } if self.roles.contains_key(var) => {}
            // The status of success follows the result, or else ends the function.
            StmtKind::Return(status) if status.as_int() == Some(0) => {}
            StmtKind::Attr(attr) if [abi::DEVICE_ID, abi::DEVICE_TYPE, "storage_alignment"].contains(&&*attr.key) => {
                out.splice(&self.body(&attr.body))
            }
            StmtKind::Evaluate(call)
                if let Some([of, _, field, value]) = call.as_call_to(Intrinsic::StructSet)
                    && of.as_var() == Some(&self.result) =>
            {
                if field.as_int() == Some(ffi::VALUE) {
                    let value = self.expr(if let ExprKind::Cast(own) = &value.kind { own } else { value });
                    let value = build::cast(value.clone(), *self.returns.get_or_insert(value.dtype));
                    out.push(Stmt::new(StmtKind::Return(value), stmt.span));
                }
            }
            _ => out.push(rewrite_stmt(self, stmt)),
        }
    }

    fn expr(&mut self, expr: &Expr) -> Expr {
        if let Some(value) = field_read(expr).and_then(|(of, index, field)| self.read(of, index, field, expr.span)) {
            return if value.dtype.is_number() && expr.dtype.is_number() {
                build::cast(value, expr.dtype)
            } else {
                value
            };
        }
        match expr.as_call_to(Intrinsic::Isnullptr).and_then(|args| self.is_null(&args[0])) {
            Some(is_null) => Expr::bool(is_null),
            None if expr.as_var() == Some(&self.count) => build::cast(emit::int(self.params.len() as i128), expr.dtype),
            None => rewrite_expr(self, expr),
        }
    }

    fn buffer(&mut self, buffer: &Buffer) -> Buffer {
        BufferVersions::rewrite(self, |this| &mut this.versions, buffer)
    }
}
