//! The operators that manage memory and shapes, and the builtins of TVM's virtual machine.
//!
//! That machine keeps sizes in a heap, which a TIR function fills. Here each slot holds an expression of symbols instead.

use super::*;
use crate::base::DType;
use crate::relax::ops::runtime::Runtime;
use crate::relay::ops::AttrValue;
use crate::tir::ir::{ExprKind, StmtKind};
use crate::tir::rewrite::{Rewrite, rewrite_expr};

/// Replaces each load with what the heap has there.
struct Slots<'h> {
    heap: &'h FxHashMap<i128, Expr>,
    is_whole: bool,
}

impl Rewrite for Slots<'_> {
    fn expr(&mut self, expr: &Expr) -> Expr {
        let ExprKind::Load(access) = &expr.kind else { return rewrite_expr(self, expr) };
        let value = access.indices.first().and_then(Expr::as_int).and_then(|slot| self.heap.get(&slot));
        self.is_whole &= value.is_some();
        value.unwrap_or(expr).clone()
    }
}

fn number(value: &Value) -> Result<i128> {
    value.as_prim()?.as_int().ok_or_else(|| Failure::mismatch("needs a constant"))
}

fn dtype(value: &Value) -> Result<DType> {
    if let Value::DType(dtype) = value { Ok(*dtype) } else { Err(Failure::mismatch("needs an `R.dtype`")) }
}

const UNIT: Value = Value::Tuple(Vec::new());

impl Translator<'_> {
    pub(super) fn runtime(&mut self, member: Runtime, operands: Operands, info: &Info) -> Result<Value> {
        let (call, args) = (operands.call, &operands.values[..]);
        Ok(match member {
            Runtime::CallTir | Runtime::CallTirInplace => self.call_tir(operands, info)?,
            Runtime::CallWithOutputs if matches!(&args[0], Value::Named(name) if self.kernels.get(name).is_some()) => {
                self.call_tir(
                    Operands { call: &Call { name: "call_tir", ..call.clone() }, values: operands.values },
                    info,
                )?
            }
            Runtime::CallPacked | Runtime::CallWithOutputs | Runtime::CallBuiltin => match args {
                [Value::Named(name), Value::Tuple(args)] if member != Runtime::CallPacked => {
                    self.builtin(name, args)?
                }
                [Value::Named(name), args @ ..] => self.builtin(name, args)?,
                _ => return Err(Failure::mismatch("needs the name of a function")),
            },
            Runtime::ShapeOf => Value::Shape(self.builder.shape_of(args[0].as_node()?)?, None),
            Runtime::ShapeToTensor => Value::Node(self.builder.vector(&args[0], false)?),
            Runtime::TensorToShape => self.builder.shape_in(args[0].as_node()?)?,
            Runtime::ToDevice | Runtime::Hint => args[0].clone(),
            Runtime::NewTensor => Value::Node(self.new_tensor(&args[0], dtype(&args[1])?)?),
            Runtime::NewStorage => {
                let element = args
                    .iter()
                    .find_map(|arg| dtype(arg).ok())
                    .ok_or_else(|| Failure::mismatch("needs an `R.dtype`"))?;
                Value::Node(self.bytes(&args[0], element).and_then(|bytes| self.storage(bytes))?)
            }
            Runtime::TensorInStorage => {
                Value::Node(self.tensor_in(args[0].as_node()?, args[1].as_prim()?, &args[2], dtype(&args[3])?)?)
            }
            Runtime::Kill => {
                // The graph frees memory by itself. To forget the variable is enough to find a later use of it.
                if let Kind::Var(var) = &call.args[0].kind {
                    self.values.remove(var);
                }
                UNIT
            }
            Runtime::Null => UNIT,
            Runtime::Print => return Err(Failure::unsupported("in a program that irc runs")),
            Runtime::Assert => {
                let holds = self.builder.node(&args[0]).and_then(|holds| self.builder.cast(holds, DType::BOOL))?;
                let failed = self.builder.op("logical_not", &[holds], &[])?;
                let message = if let AttrValue::Str(text) = call.attr("format") { text } else { "" };
                let message = format!("an assertion failed{}{message}", if message.is_empty() { "" } else { ": " });
                let attrs = [
                    ("code", AttrValue::Str(Code::AssertionFailed.name().into())),
                    ("message", AttrValue::Str(message.into())),
                ];
                let check = self.builder.op("vm.check", &[holds, failed], &attrs)?;
                self.bind("checked", check);
                UNIT
            }
        })
    }

    fn slot(&self, slot: &Value) -> Result<Expr> {
        self.heap
            .get(&number(slot)?)
            .cloned()
            .ok_or_else(|| Failure::invalid("reads a slot of the shape heap that nothing has written"))
    }

    /// A code and an operand: with 0 that is the size itself, and with 1 its slot.
    fn coded(&self, pair: &[Value]) -> Result<Expr> {
        match pair {
            [code, operand] if number(code)? == 0 => operand.as_prim().cloned(),
            [_, slot] => self.slot(slot),
            _ => Err(Failure::invalid("needs two numbers for each size")),
        }
    }

    /// Each size comes with a code and an operand. It equals the operand (0), goes into that slot (1), is ignored (2), or
    /// equals what is in that slot (3).
    fn match_sizes(&mut self, sizes: Vec<Expr>, pairs: &[Value], context: &str) -> Result<Value> {
        if pairs.len() != 2 * sizes.len() {
            return Err(Failure::mismatch("is given a shape of another rank"));
        }
        let mut checks = Vec::new();
        for (size, pair) in sizes.into_iter().zip(pairs.chunks(2)) {
            match number(&pair[0])? {
                1 => _ = self.heap.insert(number(&pair[1])?, size),
                2 => {}
                _ => checks
                    .push(self.check([size, self.coded(pair)?], format!("a size does not match: {}", context.trim()))),
            }
        }
        self.require(checks).map(|()| UNIT)
    }

    pub(super) fn builtin(&mut self, name: &str, args: &[Value]) -> Result<Value> {
        Ok(match (name.strip_prefix("vm.builtin.").unwrap_or_default(), args) {
            ("alloc_shape_heap", _) => Value::Heap,
            ("check_tensor_info", [Value::Node(x), rank, rest @ ..]) => {
                let (own, rank) = (self.builder.tensor(*x)?, number(rank)?);
                let stated = rest.first().and_then(|stated| dtype(stated).ok()).filter(|stated| *stated != DType::VOID);
                if rank >= 0 && rank != own.shape.len() as i128 || stated.is_some_and(|stated| stated != own.dtype) {
                    return Err(Failure::mismatch(format!(
                        "is given `{}`, which is not what it checks for",
                        Info::of_graph(&own)
                    )));
                }
                UNIT
            }
            ("check_shape_info" | "check_tuple_info" | "check_prim_value_info" | "check_func_info", _) => UNIT,
            ("match_shape", [value, _, _, pairs @ .., Value::Text(context)]) => {
                self.sizes(value).and_then(|sizes| self.match_sizes(sizes, pairs, context))?
            }
            ("match_prim_value", [Value::Prim(value), _, pair @ .., Value::Text(context)]) => {
                self.match_sizes(vec![value.clone()], pair, context)?
            }
            ("make_shape", [_, _, pairs @ ..]) => {
                Value::Shape(pairs.chunks(2).map(|pair| Ok(dim_of(&self.coded(pair)?))).collect::<Result<_>>()?, None)
            }
            ("make_prim_value", [_, pair @ ..]) => Value::Prim(self.coded(pair)?),
            ("reshape", [Value::Node(x), shape]) => Value::Node(self.builder.view(*x, shape)?),
            ("shape_of", [Value::Node(x)]) => Value::Shape(self.builder.shape_of(*x)?, None),
            ("tensor_to_shape", [Value::Node(x)]) => self.builder.shape_in(*x)?,
            ("copy" | "to_device" | "ensure_zero_offset", [value, ..]) => value.clone(),
            (_, [shape]) if name == "relax.run.shape_to_tensor" => Value::Node(self.builder.vector(shape, false)?),
            _ => return Err(Failure::unsupported(&format!("with `{name}`, a function of TVM's runtime,"))),
        })
    }

    /// Carries out a TIR function that only stores to the heap.
    pub(super) fn compute_sizes(&mut self, function: &tir::Function) -> Result<Value> {
        let refused = || Failure::unsupported("with a shape function that does more than store sizes");
        for stmt in function.implicit_root().map_or(&function.body, |root| &root.body).iter() {
            match &stmt.kind {
                StmtKind::Store { access, value, .. } => {
                    let mut slots = Slots { heap: &self.heap, is_whole: true };
                    let (value, slot) = (slots.expr(value), access.indices.first().and_then(Expr::as_int));
                    let slot = slot.filter(|_| slots.is_whole).ok_or_else(refused)?;
                    self.heap.insert(slot, value);
                }
                StmtKind::Evaluate(value) if value.as_int().is_some() => {}
                _ => return Err(refused()),
            }
        }
        Ok(UNIT)
    }
}
