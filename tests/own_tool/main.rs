//! The example `own_tool`, with a wrong pass added, as its users run it. This program is both the test and the tool.

#[path = "../../examples/own_tool.rs"]
#[allow(dead_code)]
mod example;

use irc::graph::{Graph, Node, NodeKind, Pass};
use std::process::{Command, ExitCode};

const AS_TOOL: &str = "IRC_TEST_AS_TOOL";

struct DropRelu;

impl Pass for DropRelu {
    fn name(&self) -> &str {
        "DropRelu"
    }

    fn node(&mut self, node: Node, graph: &mut Graph) -> Node {
        if matches!(graph.kind(node), NodeKind::Op(name, _) if name == "nn.relu") {
            graph.operands(node)[0]
        } else {
            node
        }
    }
}

#[track_caller]
fn expect(args: &str, status: i32, words: &str) -> String {
    let mut tool = Command::new(std::env::current_exe().unwrap());
    let ran = tool.args(args.split(' ')).env(AS_TOOL, "1").current_dir(env!("CARGO_MANIFEST_DIR")).output().unwrap();
    let text = String::from_utf8([ran.stdout, ran.stderr].concat()).unwrap();
    assert!(ran.status.code() == Some(status) && text.contains(words), "{args}: {}\n{text}", ran.status);
    text
}

fn main() -> ExitCode {
    if std::env::var_os(AS_TOOL).is_some() {
        return example::tool().graph_pass(|| DropRelu).main();
    }
    let model = "tests/own_tool/pool_before_relu.relay --entry main";
    expect("test tests/own_tool", 0, "2 tests: 2 passed, 0 failed\n");
    expect("passes", 0, "Moves `nn.relu` after a max pool");
    expect(&format!("run-pass {model} --pass PoolBeforRelu"), 2, "did you mean `PoolBeforeRelu`?");
    expect(&format!("run-pass {model} --pass PoolBeforeRelu --print-changed"), 0, "PoolBeforeRelu changed");
    let fault =
        expect(&format!("run-pass {model} --pass DropRelu --validate"), 70, "the pass DropRelu changed a result");
    assert!(!fault.contains("fault in irc"), "{fault}");
    let reduced = expect(&format!("reduce {model} --pass DropRelu --validate -o -"), 0, "nn.relu(");
    assert!(!reduced.contains("pool"), "{reduced}");
    ExitCode::SUCCESS
}
