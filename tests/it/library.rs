//! The public library, as the author of a pass uses it.

use crate::support::{assert_has, example};
use irc::pass::{BinOp, Context, DType, Expr, ExprKind, Intrinsic, LoopKind, Pass, Stmt, StmtKind, Var};
use irc::{Error, Program};

const SOURCE: &str = r#"
@T.prim_func
def main(A: T.Buffer((8,), "int32"), B: T.Buffer((8,), "int32")):
    for i in range(8):
        B[i] = A[i] - i
"#;

struct OnExprs<F>(F);

impl<F: FnMut(&Expr, &mut Context) -> Option<Expr>> Pass for OnExprs<F> {
    fn name(&self) -> &str {
        "Mine"
    }

    fn expr(&mut self, expr: Expr, context: &mut Context) -> Expr {
        self.0(&expr, context).unwrap_or(expr)
    }
}

struct OnStmts<F>(F);

impl<F: FnMut(&Stmt, &mut Context) -> Option<Vec<Stmt>>> Pass for OnStmts<F> {
    fn name(&self) -> &str {
        "Mine"
    }

    fn stmt(&mut self, stmt: Stmt, context: &mut Context) -> Vec<Stmt> {
        self.0(&stmt, context).unwrap_or(vec![stmt])
    }
}

fn validated(source: &str) -> Program {
    let mut program = Program::parse("mine.tir", source).unwrap();
    program.set_validation(true);
    program
}

fn int(value: i128) -> Expr {
    Expr::new(ExprKind::Int(value, DType::named("int32").unwrap()))
}

fn binary(op: BinOp, a: Expr, b: Expr) -> Expr {
    Expr::new(ExprKind::Binary(op, a, b))
}

/// What the program's one subtraction gives as a fault, once `replace` has had its operands.
fn fault(replace: fn(Expr, Expr) -> Expr) -> String {
    let mut program = validated(SOURCE);
    let before = program.to_string();
    let outcome = program.run_pass(&mut OnExprs(|expr: &Expr, _: &mut Context| {
        if let ExprKind::Binary(BinOp::Sub, a, b) = expr.kind()? { Some(replace(a, b)) } else { None }
    }));
    assert_eq!(program.to_string(), before);
    let Err(Error::Fault(message)) = outcome else { panic!("{outcome:?} is no fault") };
    message
}

#[test]
fn every_node_can_be_taken_apart_and_made_again() {
    struct Rebuild(usize);
    impl Pass for Rebuild {
        fn name(&self) -> &str {
            "Rebuild"
        }

        fn expr(&mut self, expr: Expr, _: &mut Context) -> Expr {
            expr.kind().inspect(|_| self.0 += 1).map_or(expr, Expr::new)
        }

        fn stmt(&mut self, stmt: Stmt, _: &mut Context) -> Vec<Stmt> {
            vec![stmt.kind().inspect(|_| self.0 += 1).map_or(stmt, Stmt::new)]
        }
    }
    for name in ["tiled_matmul.tir", "row_sums.tir", "conv2d_relu.tir", "vector_add.tir"] {
        let (mut program, mut pass) = (Program::parse(name, &example(name)).unwrap(), Rebuild(0));
        let before = program.clone();
        assert!(program.run_pass(&mut pass).unwrap().is_empty());
        assert!(pass.0 > 10 && program.is_equivalent(&before), "{program}");
    }
}

#[test]
fn a_pass_splits_a_loop_and_the_built_in_passes_go_on_from_there() {
    let mut program = validated(SOURCE);
    let mut split = OnStmts(|stmt: &Stmt, context: &mut Context| {
        let StmtKind::For { var, extent, body, .. } = stmt.kind()? else { return None };
        assert!(context.proves(&binary(BinOp::Eq, binary(BinOp::FloorMod, extent.clone(), int(4)), int(0))));
        let [outer, lane] = ["outer", "lane"].map(|name| Var::new(name, var.dtype()));
        let [high, low] = [&outer, &lane].map(|var| Expr::new(ExprKind::Var(var.clone())));
        let index = Stmt::new(StmtKind::Let(var, binary(BinOp::Add, binary(BinOp::Mul, high, int(4)), low)));
        let around = |var, extent, kind, body| vec![Stmt::new(StmtKind::For { var, min: int(0), extent, kind, body })];
        let inner = around(lane, int(4), LoopKind::Vectorized, [vec![index], body].concat());
        Some(around(outer, binary(BinOp::FloorDiv, extent, int(4)), LoopKind::Parallel, inner))
    });
    assert!(program.run_pass(&mut split).unwrap().is_empty());
    assert!(program.run_passes("Simplify, VectorizeLoop").unwrap().is_empty());
    assert_has(&program.to_string(), "for outer in T.parallel(2):\n            B[outer * 4:outer * 4 + 4] = ");
}

#[test]
fn a_pass_knows_the_loops_around_a_node_and_reports_at_its_line() {
    let mut program = validated(SOURCE);
    let outcome = program.run_pass(&mut OnStmts(|stmt: &Stmt, context: &mut Context| {
        let StmtKind::Store(buffer, indices, value) = stmt.kind()? else { return None };
        let (bounds, function) = (context.bounds(&indices[0]), context.function());
        context.reject(&format!("{function} puts {value} in {} at {bounds:?}", buffer.name()));
        Some(Vec::new())
    }));
    let Err(Error::Program(found)) = outcome else { panic!("{outcome:?}") };
    assert_eq!((found[0].message(), found[0].line()), ("main puts A[i] - i in B at 0..=7", 5));
    assert_has(&program.to_string(), "B[i] = ");
}

#[test]
fn a_pass_that_changes_a_result_is_named_with_the_element() {
    assert_has(&fault(|a, b| binary(BinOp::Add, a, b)), "the pass Mine changed a result of `main`: `B[1]` was ");
}

#[test]
fn a_pass_that_breaks_the_program_is_named_with_the_line_that_it_replaced() {
    let message = fault(|a, _| Expr::new(ExprKind::Var(Var::new("stray", a.dtype()))));
    for part in
        ["the pass Mine made a program that is not well formed", "nothing gives `stray` a value", "mine.tir:5:16"]
    {
        assert_has(&message, part);
    }
    let too_few = fault(|a, b| Expr::new(ExprKind::Call(Intrinsic::named("shift_left").unwrap(), vec![a], b.dtype())));
    assert_has(&too_few, "the pass Mine made a program that cannot be written: ");
}

#[test]
fn a_pass_of_your_own_is_not_for_relay() {
    let mut program = Program::parse("mine.relay", "def @main(%x: int32) { %x }").unwrap();
    let outcome = program.run_pass(&mut OnExprs(|_: &Expr, _: &mut Context| None));
    assert!(matches!(outcome, Err(Error::Usage(message)) if message.contains("Mine is a TIR pass")));
}

#[cfg(feature = "llvm")]
#[test]
fn an_executable_writes_borrowed_bytes_and_refuses_those_that_do_not_fit() {
    use irc::Argument::{Int, Tensor, TensorMut};
    let source = "@T.prim_func\ndef put(A: T.Buffer((4,), \"uint8\"), n: T.uint8):\n    A[3] = n\n";
    let put = Program::parse("put.tir", source).unwrap().compile(&irc::Options::default()).unwrap();
    let (dtype, mut bytes) = (put.parameters()[0].dtype, [0; 4]);
    assert_eq!(put.run([TensorMut(dtype, &[4], &mut bytes), Int(7)]).unwrap(), irc::Output::Nothing);
    assert_eq!(bytes, [0, 0, 0, 7]);
    let refusal = |args: Vec<irc::Argument>| put.run(args).unwrap_err().to_string();
    assert_has(&refusal(vec![TensorMut(dtype, &[4], &mut bytes[..3]), Int(1)]), "needs 4 bytes");
    assert_has(&refusal(vec![Tensor(dtype, &[4], &bytes), Int(1)]), "read-only");
    assert_has(&refusal(vec![Int(1)]), "`put` takes 2 arguments, but is given 1");
}
