//! A pass of your own, which turns divisions by a power of two into shifts: `cargo run --example custom_pass`.

use irc::Program;
use irc::pass::{BinOp, Context, Expr, ExprKind, Intrinsic, Pass};

struct DivisionsToShifts;

impl Pass for DivisionsToShifts {
    fn name(&self) -> &str {
        "DivisionsToShifts"
    }

    fn expr(&mut self, expr: Expr, context: &mut Context) -> Expr {
        shift(&expr, context).unwrap_or(expr)
    }
}

fn shift(expr: &Expr, context: &mut Context) -> Option<Expr> {
    let ExprKind::Binary(op @ (BinOp::FloorDiv | BinOp::Div), dividend, divisor) = expr.kind()? else { return None };
    let ExprKind::Int(divisor @ 1.., dtype) = divisor.kind()? else { return None };
    if divisor.count_ones() != 1 {
        return None;
    }
    // A shift rounds down. Take this test out, and validation says which element has changed.
    if op == BinOp::Div && *context.bounds(&dividend).start() < 0 {
        context.warn("this stays a division, since it rounds towards zero and its dividend may be negative");
        return None;
    }
    let bits = Expr::new(ExprKind::Int(divisor.ilog2().into(), dtype));
    Some(Expr::new(ExprKind::Call(Intrinsic::named("shift_right")?, vec![dividend, bits], dtype)))
}

const SOURCE: &str = r#"
@T.prim_func
def main(A: T.Buffer((16,), "int32"), B: T.Buffer((64,), "int32")):
    for i in range(64):
        B[i] = A[T.truncdiv(i, 4)] + T.truncdiv(i - 9, 8)
"#;

fn main() -> Result<(), irc::Error> {
    let mut program = Program::parse("repeat.tir", SOURCE)?;
    program.set_validation(true);
    program.run_passes("Simplify")?;
    for warning in program.run_pass(&mut DivisionsToShifts)? {
        eprint!("{warning}");
    }
    println!("{program}");
    assert!(program.to_string().contains("A[T.shift_right(i, 2)]"));
    Ok(())
}
