//! irc's commands with two passes of your own in them: `cargo run --example own_tool -- test tests/own_tool`.

use irc::graph::{self, Graph, Node, NodeKind};
use irc::pass::{self, Context, Expr, ExprKind, Stmt, StmtKind};
use std::process::ExitCode;

struct RemoveUnitThreads;

impl pass::Pass for RemoveUnitThreads {
    fn name(&self) -> &str {
        "RemoveUnitThreads"
    }

    fn summary(&self) -> &str {
        "Leaves out the launch of a `y` or `z` axis that has one thread."
    }

    fn stmt(&mut self, stmt: Stmt, _: &mut Context) -> Vec<Stmt> {
        match stmt.kind() {
            Some(StmtKind::Launch { var, tag, extent, body })
                if !tag.ends_with(".x") && matches!(extent.kind(), Some(ExprKind::Int(1, _))) =>
            {
                let zero = Expr::new(ExprKind::Int(0, var.dtype()));
                vec![Stmt::new(StmtKind::Scope(body)).substitute(&var, &zero)]
            }
            _ => vec![stmt],
        }
    }
}

struct PoolBeforeRelu;

impl graph::Pass for PoolBeforeRelu {
    fn name(&self) -> &str {
        "PoolBeforeRelu"
    }

    fn summary(&self) -> &str {
        "Moves `nn.relu` after a max pool, where it has fewer elements."
    }

    fn node(&mut self, node: Node, graph: &mut Graph) -> Node {
        swap(node, graph).unwrap_or(node)
    }
}

fn swap(pool: Node, graph: &mut Graph) -> Option<Node> {
    let is = |node: Node, wanted: &str| matches!(graph.kind(node), NodeKind::Op(name, _) if name == wanted);
    // Let `nn.avg_pool2d` through here, and the test fails with the element that has changed.
    let relu = *graph.operands(pool).first().filter(|_| is(pool, "nn.max_pool2d"))?;
    if !is(relu, "nn.relu") || graph.uses(relu) > 1 {
        return None;
    }
    let pooled = graph.with_operands(pool, &graph.operands(relu)).ok()?;
    graph.call("nn.relu", &[pooled], &[]).ok()
}

fn main() -> ExitCode {
    tool().main()
}

/// irc with the two passes.
pub fn tool() -> irc::Tool {
    irc::Tool::default().pass(|| RemoveUnitThreads).graph_pass(|| PoolBeforeRelu)
}
