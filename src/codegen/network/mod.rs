//! A graph as a list of steps on memory of known size, of which a back end makes one function.
#![cfg_attr(not(feature = "llvm"), expect(dead_code, reason = "only the back end for CPUs reads the steps"))]

mod record;
mod trace;

pub use trace::trace;

use crate::base::{Code, DType, Diagnostic, Span, Target, Tensor};
use crate::tir::builtins::Intrinsic;
use crate::tir::ir::{self, BodyBuilder, Expr, Function, Module, Stmt, StmtKind, key};
use crate::tir::passes::api::packed;
use crate::tir::rewrite::{Rewrite, rewrite_stmt};

type Result<T> = std::result::Result<T, Diagnostic>;

/// The error for what keeps a graph from being such a list.
fn obstacle(cause: impl Into<String>, span: Span) -> Diagnostic {
    Diagnostic::error(Code::Unsupported, span, cause)
}

pub struct Network {
    /// The C name of its function.
    pub symbol: String,
    /// A function with no body. It has a buffer for each tensor of the inputs, and then for each of the results.
    pub signature: Function,
    /// How many of those are inputs.
    pub inputs: usize,
    pub constants: Vec<Tensor>,
    /// Where each of the tensors that the steps compute is kept.
    pub homes: Vec<Home>,
    /// The size of the workspace, in bytes.
    pub workspace: usize,
    pub steps: Vec<Step>,
}

/// Where a tensor's elements start.
#[derive(Clone, Copy)]
pub enum Address {
    /// The position of a buffer in the signature.
    Argument(usize),
    Constant(usize),
    /// Some bytes into the memory at this position in [`Network::homes`].
    Computed {
        slot: usize,
        offset: usize,
    },
}

#[derive(Clone, Copy)]
pub enum Home {
    /// A result is computed straight into the caller's array.
    Argument(usize),
    /// At this offset.
    Workspace(usize),
}

/// A `condition` is the address of one `bool`.
#[rustfmt::skip]
pub enum Step {
    /// Calls the TIR function at this position.
    Call { kernel: usize, args: Vec<Address> },
    Copy { to: Address, from: Address, bytes: usize },
    FailIf { condition: Address, fault: Box<Diagnostic> },
    /// Each has its `Else` and then its `EndIf`.
    If { condition: Address },
    Else,
    EndIf,
}

impl Network {
    /// A function with the packed convention that calls the network's own. `target` has a host.
    pub fn packed(&self, target: &Target, diagnostics: &mut Vec<Diagnostic>) -> Vec<Function> {
        let (mut function, span) = (self.signature.clone(), self.signature.span);
        let pointers = function.buffers().map(|own| Expr::var(&own.data, span));
        let args = [Expr::string(&*self.symbol, span)].into_iter().chain(pointers).collect();
        let call = Expr::intrinsic(Intrinsic::CallExtern, args, DType::INT32, span);
        function.body = Stmt::new(StmtKind::Evaluate(call), span).into();
        function.set(key::GLOBAL_SYMBOL, ir::Value::string(function.name.clone()));
        function.set(key::TARGET, ir::Value::Target(target.clone()));
        function.set(key::IS_ENTRY_FUNC, ir::Value::int(1));
        let mut module = Module { functions: vec![function], ..Module::default() };
        packed::run(&mut module, diagnostics);
        module.functions.iter_mut().for_each(|function| function.body = ReturnStatus.body(&function.body));
        module.functions
    }
}

/// Returns the status of the call. Packing would have made such a `return` store it as a result.
struct ReturnStatus;

impl Rewrite for ReturnStatus {
    fn stmt(&mut self, stmt: &Stmt, out: &mut BodyBuilder) {
        out.push(match &stmt.kind {
            StmtKind::Evaluate(call) => Stmt::new(StmtKind::Return(call.clone()), stmt.span),
            _ => rewrite_stmt(self, stmt),
        });
    }
}
