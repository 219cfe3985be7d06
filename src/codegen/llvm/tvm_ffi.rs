//! Entry points through which today's TVM calls a library's packed functions, by the tvm-ffi ABI.
//!
//! MakePackedAPI gives a function the older convention, of an array of values and an array of tags. An entry point
//! converts its arguments to that, and turns a status into an error with the message of the check that failed.

use super::function::Interface;
use crate::base::{DType, Diagnostic};
use crate::tir::abi::Field;
use crate::tir::analysis::signature::is_packed;
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::{Expr, ExprKind, Function, StmtKind, Var, key};
use crate::tir::visit::for_each_expr;
use indexmap::{IndexMap, IndexSet};
use rustc_hash::FxHashSet;

/// TVM finds the function `f` of a library under this prefix and `f`.
const PREFIX: &str = "__tvm_ffi_";
/// After the prefix, names that start with one of these are data that TVM reads when it loads a library.
const RESERVED: [&str; 4] = ["_library_", "_metadata_", "_doc_", "_cubin_"];
/// The most arguments that an entry point converts, since it keeps them on the stack.
const MAX_PARAMS: usize = 4096;

/// The packed functions of a module, by the names under which TVM finds them.
pub struct EntryPoints<'m>(IndexMap<&'m str, EntryPoint<'m>>);

#[derive(Clone)]
struct EntryPoint<'m> {
    symbol: &'m str,
    /// A letter for each parameter: `t` for a tensor, `f` for a float, and `-` for any other.
    letters: String,
    /// Whether it only stands in for a `main` that the module lacks. Another object file may then define that too.
    is_stand_in: bool,
}

/// The variable that a call to `T.tvm_struct_get` reads `field` from, and the index that it reads at.
fn read_of(expr: &Expr, field: Field) -> Option<(&Var, usize)> {
    let [of, index, which] = expr.as_call_to(Intrinsic::StructGet)? else { return None };
    let index = usize::try_from(index.as_int()?).ok().filter(|&index| index < MAX_PARAMS)?;
    (which.as_int()? == field as i128).then_some((of.as_var()?, index))
}

/// The letters of [`EntryPoint`], from how the function takes its arrays `args` and `tags` apart.
fn letters(function: &Function, args: &Var, tags: &Var) -> String {
    let (mut letters, mut tensors) = (Vec::new(), FxHashSet::default());
    for_each_expr(&function.body, |expr| {
        tensors.extend(read_of(expr, Field::Rank).map(|(handle, _)| handle.clone()));
        // The function tests the tag of every parameter, even of one whose value it never reads.
        if let ExprKind::Load(access) = &expr.kind
            && access.buffer.data == *tags
            && let Some(count) = access.buffer.shape.first().and_then(Expr::as_int)
        {
            letters.resize(letters.len().max(count.clamp(0, MAX_PARAMS as i128) as usize), '-');
        }
        if let Some((_, index)) = read_of(expr, Field::Value).filter(|(array, _)| *array == args) {
            letters.resize(letters.len().max(index + 1), '-');
            letters[index] = if expr.dtype.is_float() { 'f' } else { '-' };
        }
    });
    for stmt in function.body.iter() {
        if let StmtKind::Let { var, value } = &stmt.kind
            && let Some((_, index)) = read_of(value, Field::Value).filter(|(array, _)| *array == args)
            && tensors.contains(var)
        {
            letters[index] = 't';
        }
    }
    letters.into_iter().collect()
}

/// Text as a C string in LLVM's assembly, with its type.
fn c_string(text: &str) -> String {
    let escaped: String = text.bytes().map(|byte| format!("\\{byte:02X}")).collect();
    format!("[{} x i8] c\"{escaped}\\00\"", text.len() + 1)
}

impl<'m> EntryPoints<'m> {
    pub fn of(functions: &'m [Function], interfaces: &'m [Interface]) -> EntryPoints<'m> {
        const PACKED_PARAMS: [DType; 6] =
            [DType::HANDLE, DType::HANDLE, DType::INT32, DType::HANDLE, DType::HANDLE, DType::HANDLE];
        let is_linkable = |name: &&str| {
            name.chars().all(|c| c.is_alphanumeric() || "_.".contains(c))
                && !RESERVED.iter().any(|reserved| name.starts_with(reserved))
        };
        let (mut points, mut stand_in) = (IndexMap::new(), None);
        for (function, interface) in functions.iter().zip(interfaces) {
            let has_convention = is_packed(function)
                && interface.returns_status
                && interface.params.iter().map(|param| param.dtype()).eq(PACKED_PARAMS);
            let name = function.global_symbol().map(|name| &**name).filter(is_linkable);
            let Some(name) = name.filter(|_| has_convention) else { continue };
            let letters = letters(function, &interface.params[0], &interface.params[1]);
            let point = EntryPoint { symbol: &interface.symbol, letters, is_stand_in: false };
            if function.flag(key::IS_ENTRY_FUNC) {
                stand_in = Some(EntryPoint { is_stand_in: true, ..point.clone() });
            }
            points.entry(name).or_insert(point);
        }
        // TVM calls `main` when the module itself is called.
        points.extend(stand_in.filter(|_| !points.contains_key("main")).map(|point| ("main", point)));
        EntryPoints(points)
    }

    /// A module in LLVM's assembly that defines them, if there are any. `faults` says what each status means.
    pub fn assembly(&self, faults: &[Diagnostic]) -> Option<String> {
        let messages = faults.iter().map(|fault| &*fault.message).chain(["a function that it calls has failed"]);
        let (mut text, mut rows) = (include_str!("tvm_ffi.ll").to_owned(), Vec::new());
        for (row, message) in messages.enumerate() {
            text += &format!("@irc_ffi_message.{row} = private constant {}\n", c_string(message));
            rows.push(format!("ptr @irc_ffi_message.{row}"));
        }
        text += &format!("@irc_ffi_messages = private constant [{} x ptr] [{}]\n", rows.len(), rows.join(", "));
        for symbol in self.0.values().map(|point| point.symbol).collect::<IndexSet<_>>() {
            text += &format!("declare i32 @{symbol}(ptr, ptr, i32, ptr, ptr, ptr)\n");
        }
        for (number, (name, EntryPoint { symbol, letters, is_stand_in })) in self.0.iter().enumerate() {
            let (linkage, params, faults) = (if *is_stand_in { "weak" } else { "" }, letters.len(), faults.len());
            text += &format!(
                "@irc_ffi_letters.{number} = private constant {}
                define {linkage} i32 @\"{PREFIX}{name}\"(ptr %handle, ptr %args, i32 %count, ptr %result) {{
                  %status = call i32 @irc_ffi_call(ptr @{symbol}, ptr @irc_ffi_letters.{number}, i32 {params},
                      ptr @irc_ffi_messages, i32 {faults}, ptr %args, i32 %count, ptr %result)
                  ret i32 %status
                }}\n",
                c_string(letters)
            );
        }
        (!self.0.is_empty()).then_some(text)
    }

    /// A comment that lists them, for the C header.
    pub fn remark(&self) -> String {
        let lines: String = self.0.keys().map(|name| format!(" *   {PREFIX}{name}\n")).collect();
        match self.0.is_empty() {
            true => String::new(),
            false => format!("\n/* These have the type `TVMFFISafeCallType` of <tvm/ffi/c_api.h>:\n{lines} */\n"),
        }
    }
}
