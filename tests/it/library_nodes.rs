//! A pass of one's own can take apart and make every node.

use crate::support::{assert_has, files};
use irc::graph::{self, Graph, Node, NodeKind, Tensor};
use irc::pass::{Block, Buffer, Context, DType, Expr, ExprKind, Function, Param, Pass, Stmt, StmtKind, Var};
use irc::{Error, Program};
use std::collections::BTreeSet;

/// Makes each node again from its parts, and keeps the names of the kinds that it has seen.
#[derive(Default)]
struct Rebuild(BTreeSet<String>);

impl Rebuild {
    fn note<K: std::fmt::Debug>(&mut self, prefix: &str, kind: K) -> K {
        /// Takes the first word that is written to it, so that no subtree is formatted.
        struct Word(String);
        impl std::fmt::Write for Word {
            fn write_str(&mut self, text: &str) -> std::fmt::Result {
                self.0 += text;
                Err(std::fmt::Error)
            }
        }
        let mut word = Word(prefix.to_owned());
        _ = std::fmt::write(&mut word, format_args!("{kind:?}"));
        self.0.insert(word.0);
        kind
    }
}

impl Pass for Rebuild {
    fn name(&self) -> &str {
        "Rebuild"
    }

    fn expr(&mut self, expr: Expr, _: &mut Context) -> Expr {
        match self.note("expr ", expr.kind().unwrap()) {
            // A new one of these may be folded.
            ExprKind::Binary(..) | ExprKind::Cast(..) | ExprKind::Float(..) => expr,
            kind => Expr::new(kind),
        }
    }

    fn stmt(&mut self, stmt: Stmt, _: &mut Context) -> Vec<Stmt> {
        vec![Stmt::new(self.note("stmt ", stmt.kind().unwrap()))]
    }
}

impl graph::Pass for Rebuild {
    fn name(&self) -> &str {
        "Rebuild"
    }

    fn node(&mut self, node: Node, graph: &mut Graph) -> Node {
        self.note("graph ", graph.kind(node));
        graph.with_operands(node, &graph.operands(node)).unwrap_or(node)
    }
}

#[test]
fn every_node_is_the_same_when_it_is_made_from_its_parts() {
    let mut pass = Rebuild::default();
    for path in files("tests/snapshots", &["tir", "relay"]) {
        let text = std::fs::read_to_string(&path).unwrap();
        let Ok(before) = Program::parse(&path.to_string_lossy(), &text) else { continue };
        // A pass gets loops without their jumps.
        if text.contains("break") || text.contains("continue") {
            continue;
        }
        let mut after = before.clone();
        let outcome = if path.extension().unwrap() == "tir" {
            after.run_pass(&mut pass)
        } else {
            after.run_graph_pass(&mut pass)
        };
        assert!(outcome.is_ok() && before.is_equivalent(&after), "{path:?}: {outcome:?}\n{after}");
    }
    let count = |prefix: &str| pass.0.iter().filter(|kind| kind.starts_with(prefix)).count();
    assert_eq!([count("expr "), count("stmt "), count("graph ")], [16, 19, 16], "{:?}", pass.0);
}

/// Moves the value of each store into a helper function, and passes it through a new buffer of a new block.
#[derive(Default)]
struct Outline(Vec<Function>);

impl Pass for Outline {
    fn name(&self) -> &str {
        "Outline"
    }

    fn stmt(&mut self, stmt: Stmt, _: &mut Context) -> Vec<Stmt> {
        let Some(StmtKind::Store(buffer, indices, value)) = stmt.kind() else { return vec![stmt] };
        let int = |value| Expr::new(ExprKind::Int(value, DType::named("int32").unwrap()));
        let (x, staged) = (Var::new("x", value.dtype()), Buffer::new("staged", value.dtype(), vec![int(1)], "local"));
        let same = vec![Stmt::new(StmtKind::Return(Expr::new(ExprKind::Var(x.clone()))))];
        self.0.push(Function::new("same", vec![Param::scalar(x)], Some(value.dtype()), same));
        let call = Expr::new(ExprKind::CallFunction("same".to_owned(), vec![value], buffer.dtype()));
        let load = Expr::new(ExprKind::Load(staged.clone(), vec![int(0)]));
        let mut block = Block::default();
        block.body =
            [StmtKind::Store(staged.clone(), vec![int(0)], call), StmtKind::Store(buffer.clone(), indices, load)]
                .map(Stmt::new)
                .into();
        let whole = buffer.shape().into_iter().map(|extent| irc::pass::Range { min: int(0), extent }).collect();
        (block.name, block.allocs, block.writes) =
            ("staging".to_owned(), vec![staged], vec![irc::pass::Region::new(buffer, whole)]);
        vec![Stmt::new(StmtKind::Block(Box::new(block)))]
    }

    fn function(&mut self, function: Function, _: &mut Context) -> Vec<Function> {
        self.0.drain(..).chain([function]).collect()
    }
}

#[test]
fn a_pass_can_add_buffers_blocks_and_functions() {
    let mut program =
        Program::parse("f.tir", "@T.prim_func\ndef f(A: T.Buffer((2,), 'int32')):\n    A[1] = 7\n").unwrap();
    program.set_validation(true);
    program.run_pass(&mut Outline::default()).unwrap();
    assert_has(&program.to_string(), "staged[0] = Module.same(7)");
}

/// Writes `x / c` as `x * (1 / c)`, with this number in place of the 1.
struct Reciprocals(f64);

impl graph::Pass for Reciprocals {
    fn name(&self) -> &str {
        "Reciprocals"
    }

    fn changes_floats(&self) -> bool {
        true
    }

    fn node(&mut self, node: Node, graph: &mut Graph) -> Node {
        let (NodeKind::Op(name, _), &[x, divisor]) = (graph.kind(node), &graph.operands(node)[..]) else { return node };
        let (NodeKind::Constant(Some(old)), "divide") = (graph.kind(divisor), &*name) else { return node };
        let values = Vec::from_iter(old.floats().into_iter().map(|value| self.0 / value));
        let new = graph.constant(Tensor::from_floats(old.dtype(), old.shape(), &values).unwrap());
        assert_has(&graph.call("nn.dense", &[x, new], &[]).unwrap_err(), "nn.dense");
        graph.call("multiply", &[x, new], &[]).unwrap()
    }
}

#[test]
fn a_graph_pass_is_held_to_the_values() {
    let parse = |body: &str| {
        Program::parse("m.relay", &format!("def @main(%x: Tensor[(3), float32]) {{ tanh({body}) }}")).unwrap()
    };
    let mut program = parse("%x / 4f");
    program.set_validation(true);
    let Err(Error::Fault(what)) = program.run_graph_pass(&mut Reciprocals(2.0)) else { panic!("it is not caught") };
    assert_has(&what, "the pass Reciprocals changed a result of `main`");
    program.run_graph_pass(&mut Reciprocals(1.0)).unwrap();
    assert!(program.is_equivalent(&parse("%x * 0.25f")), "{program}");
}
