//! How soon `irc-lsp` answers a keystroke, and whether it grows. docs/performance.md has the method.
//!
//! `cargo bench --bench editor -- 500` makes 500 edits in each file.

#[path = "../tests/it/lsp_client.rs"]
mod lsp_client;

use lsp_client::Editor;
use std::time::{Duration, Instant};

const LINES: usize = 5_000;

/// The server's resident memory in MB, where the system says.
fn memory(editor: &Editor) -> String {
    let status = std::fs::read_to_string(format!("/proc/{}/status", editor.server.id())).unwrap_or_default();
    let kilobytes =
        status.lines().find_map(|line| line.strip_prefix("VmRSS:")?.trim_end_matches("kB").trim().parse::<f64>().ok());
    kilobytes.map_or("unknown".to_owned(), |kilobytes| format!("{:.0} MB", kilobytes / 1e3))
}

/// Spoils the value that `line` assigns and mends it again, and waits for the diagnostics each time. The mended line has a
/// new comment, so no version of the text comes twice.
fn measure(name: &str, text: &str, line: usize, edits: usize) {
    let mut editor = Editor::start(serde_json::json!({"capabilities": {}})).0;
    editor.open(name, text);
    assert_eq!(editor.diagnostics(), serde_json::json!([]));
    let written = text.lines().nth(line).unwrap_or_default();
    let column = written.find("= ").map_or(0, |at| at + 2);
    let (mut times, mut sizes, comment) =
        (Vec::<Duration>::new(), Vec::new(), if name.ends_with("tir") { "#" } else { "//" });
    for edit in 1..=edits {
        let (start, breaks) = (Instant::now(), edit % 2 == 1);
        if breaks {
            editor.edit(line, column..column, "q")
        } else {
            editor.edit(line, column..usize::from(u16::MAX), &format!("{}  {comment} {edit}", &written[column..]))
        }
        assert_eq!(editor.diagnostics() != serde_json::json!([]), breaks);
        times.push(start.elapsed());
        if edit % (edits / 5) == 0 {
            sizes.push(memory(&editor));
        }
    }
    times.sort();
    let [median, slow] = [50, 95].map(|percent| times[edits * percent / 100].as_secs_f64() * 1e3);
    println!(
        "{name}: {} lines, {edits} edits: median {median:.1} ms, 95th percentile {slow:.1} ms",
        text.lines().count()
    );
    println!("{name}: memory after each fifth of them: {}", sizes.join(", "));
}

fn main() {
    let edits = std::env::args().skip(1).find_map(|arg| arg.parse::<usize>().ok()).map(|edits| edits.max(5));
    let copies = |kernel: &str, lines: usize| {
        let renamed = |number| kernel.replace("def kernel", &format!("def kernel_{number}"));
        String::from_iter((0..lines.div_ceil(kernel.lines().count())).map(renamed))
    };
    let small = copies(include_str!("small_kernel.tir"), 10 * LINES);
    measure("small.tir", &small, 5 * LINES + 7, edits.unwrap_or(10_000));
    let matmuls = copies(include_str!("kernel.tir"), LINES);
    measure("matmuls.tir", &matmuls, LINES / 2 + 9, edits.unwrap_or(1_000));
    // After an edit outside the functions, all of them are checked again.
    measure(
        "constant.tir",
        &format!("N = 4\nM = N\n{}", copies(include_str!("small_kernel.tir"), LINES)),
        1,
        edits.unwrap_or(200),
    );

    let layer = |n: usize| {
        format!(
            "  %{} = nn.conv2d(%{}, %w, padding=[1, 1], channels=8, kernel_size=[3, 3]);\n  %{} = nn.relu(%{0});\n",
            2 * n + 1,
            2 * n,
            2 * n + 2
        )
    };
    let layers: String = (0..LINES / 2).map(layer).collect();
    measure(
        "network.relay",
        &format!("def @main(%0: Tensor[(1, 8, 32, 32), float32], %w) {{\n{layers}  %{LINES}\n}}\n"),
        LINES / 2,
        edits.unwrap_or(1_000),
    );
}
