//! Takes random steps on generated programs. Each step must be refused, or keep the values and pass the sanitizer.

use crate::random::Random;
use crate::support::{Folder, Ran};
use rayon::prelude::*;
use std::collections::BTreeSet;

/// A chain of blocks over integers, so that every order of a sum gives the same value.
struct Program {
    /// The name and the two sizes of each buffer that has been written, the inputs first.
    buffers: Vec<(String, [String; 2])>,
    text: String,
}

impl Program {
    fn block(&mut self, name: &str, extents: &[&str], kinds: &str, lines: &[String]) {
        let loops = ["i", "j", "k"][..kinds.len()].join(", ");
        let axes = ["vi", "vj", "vk"][..kinds.len()].join(", ");
        self.text +=
            &format!("    for {loops} in T.grid({}):\n        with T.block(\"{name}\"):\n", extents.join(", "));
        self.text += &format!("            {axes} = T.axis.remap(\"{kinds}\", [{loops}])\n");
        lines.iter().for_each(|line| self.text += &format!("            {line}\n"));
    }

    fn add_stage(&mut self, random: &mut Random, out: &str) {
        let recent = self.buffers.len().saturating_sub(1 + usize::from(random.below(4) == 0));
        let (x, [rows, columns]) = self.buffers[recent].clone();
        let peers: Vec<_> = self.buffers.iter().filter(|(_, shape)| shape[0] == rows && shape[1] == columns).collect();
        let (y, width) = (random.pick(&peers).0.clone(), columns.parse::<usize>().unwrap());
        let (at, height) = (format!("{out}[vi, vj]"), rows.parse::<usize>().ok());
        let reduce = |start: &str, step: String| {
            vec!["with T.init():".to_owned(), format!("    {at} = {start}"), format!("{at} = {step}")]
        };
        let set = |value: String| vec![format!("{at} = {value}")];
        let same = [rows.clone(), columns.clone()];
        let wide = |columns: usize| [rows.clone(), columns.to_string()];
        let (shape, depth, lines) = match random.below(16) {
            0 if height.is_some() => ([columns.clone(), rows.clone()], None, set(format!("{x}[vj, vi] + vi"))),
            1 if width > 2 => (wide(width - 2), None, set(format!("{x}[vi, vj] - {x}[vi, vj + 2] * 3"))),
            2 => (wide(width + 2), None, set(format!("T.if_then_else(1 <= vj and vj <= {width}, {x}[vi, vj - 1], 7)"))),
            3 if width % 2 == 0 && height.is_some() => {
                let (half, tall) = (width / 2, (height.unwrap() * 2).to_string());
                ([tall, half.to_string()], None, set(format!("{x}[vi // 2, vi % 2 * {half} + vj]")))
            }
            4 | 5 => (wide(8), Some(width), reduce("0", format!("{at} + {x}[vi, vk] * W[vk, vj]"))),
            6 => (wide(1), Some(width), reduce("-1000", format!("T.max({at}, {x}[vi, vk])"))),
            7 => (same, Some(width), reduce(&format!("{y}[vi, vj]"), format!("{at} + {x}[vi, vk]"))),
            8 => (wide(4), Some(width), reduce("vj", format!("{at} * 3 + {x}[vi, vk]"))),
            9 => (same, None, set(format!("{x}[vi, vj] + T.if_then_else(vj > 0, {out}[vi, vj - 1], 0)"))),
            10 => (same, None, set(format!("{x}[vi, {width} - 1 - vj] + {y}[vi, 0]"))),
            11 => {
                self.block(
                    &format!("{out}_update"),
                    &[&rows, &columns],
                    "SS",
                    &[format!("{y}[vi, vj] = {y}[vi, vj] * 2 + 1")],
                );
                (same, None, set(format!("{x}[vi, vj] - 1")))
            }
            12 if width > 3 => (wide(width - 2), Some(3), reduce("0", format!("{at} + {x}[vi, vj + vk] * W[vk, 0]"))),
            13 if width > 3 => (wide(width / 2), None, set(format!("{x}[vi, vj * 2] + 5"))),
            _ => (same, None, set(format!("{x}[vi, vj] * 2 + {y}[vi, vj]"))),
        };
        let depth = depth.map(|depth| depth.to_string());
        let extents: Vec<&str> = shape.iter().chain(&depth).map(|size| &**size).collect();
        self.block(out, &extents, if depth.is_some() { "SSR" } else { "SS" }, &lines);
        self.buffers.push((out.to_owned(), shape));
    }
}

fn program(random: &mut Random) -> String {
    let shape = [random.pick(&["4", "6", "7", "8", "n"]), random.pick(&["4", "6", "8", "9"])].map(str::to_owned);
    let mut program = Program { buffers: vec![("A".to_owned(), shape)], text: String::new() };
    (0..2 + random.below(3)).for_each(|number| program.add_stage(random, &format!("B{number}")));
    let last = program.buffers.len() - 1;
    let mut text = "@T.prim_func\ndef main(a: T.handle, W: T.Buffer((32, 8), \"int32\"), out: T.handle):\n".to_owned();
    text += if program.buffers[0].1[0] == "n" { "    n = T.int32()\n" } else { "" };
    for (at, (name, [rows, columns])) in program.buffers.iter().enumerate() {
        let start = if at == 0 {
            "match_buffer(a, "
        } else if at == last {
            "match_buffer(out, "
        } else {
            "alloc_buffer("
        };
        text += &format!("    {name} = T.{start}({rows}, {columns}), \"int32\")\n");
    }
    text + &program.text
}

const PRELUDE: &str = "def b(n):
    blocks = sch.get_child_blocks(sch.get_block('root'))
    return blocks[n % len(blocks)]
def l(n, m):
    loops = sch.get_loops(b(n))
    return loops[m % len(loops)]
";

fn step(random: &mut Random, has_threads: bool) -> String {
    let [n, m, other] = [random.below(60), random.below(60), random.below(60)];
    let (block, own, unit) = (format!("b({n})"), format!("l({n}, {m})"), random.pick(&["True", "False"]));
    let scope = if has_threads { random.pick(&["global", "shared", "local"]) } else { "global" };
    let factor = random.pick(&[1, 2, 2, 3, 4, 5]);
    let maps = [
        "i, j: (j, i)",
        "i, j: (i, j // 2, j % 2)",
        "i, j: (i * 16 + j,)",
        "i, j, k: (k, j, i)",
        "i, j, k: (i, j, k % 2, k // 2)",
        "i, j: (i, i + j)",
    ];
    match random.below(34) {
        0..4 => format!("sch.split({own}, [None, {factor}])"),
        4 => format!("sch.split({own}, [{factor}, None, 2])"),
        5 | 6 => format!("sch.fuse({own}, l({n}, {m} + 1))"),
        7..10 => format!("sch.reorder({own}, l({n}, {other}))"),
        10..14 => format!("sch.compute_at({block}, l({n} + 1, {m}), {unit})"),
        14..18 => format!("sch.reverse_compute_at(b({n} + 1), {own}, {unit})"),
        18 => format!("sch.compute_inline({block})"),
        19 => format!("sch.reverse_compute_inline({block})"),
        20 => format!("sch.cache_read({block}, {}, '{scope}')", m % 2),
        21 => format!("sch.cache_write({block}, 0, '{scope}')"),
        22 | 23 => format!("sch.decompose_reduction({block}, {own})"),
        24 => format!("sch.rfactor(l({n}, -1 - {m} % 2), {})", other % 3),
        25 | 26 if has_threads => {
            format!("sch.bind({own}, '{}')", random.pick(&["blockIdx.x", "threadIdx.x", "threadIdx.y"]))
        }
        25 | 26 => format!("sch.parallel({own})"),
        27 => format!("sch.{}(l({n}, -1))", random.pick(&["vectorize", "unroll", "add_unit_loop"])),
        28 => format!("sch.reindex({block}, ('{}', 0))", random.pick(&["read", "write"])),
        29 => format!("sch.pad_einsum({block}, [{factor}, 4{}])", random.pick(&["", ", 4"])),
        30 => format!("sch.transform_block_layout({block}, lambda {})", random.pick(&maps)),
        31 => format!("sch.transform_layout({block}, ('read', 0), lambda {})", random.pick(&maps)),
        32 => format!("sch.blockize({own})"),
        _ => format!("sch.set_scope({block}, 0, '{scope}')"),
    }
}

/// Drops the steps that are refused, and gives the primitives of those that are left.
fn try_seed(seed: u64) -> Result<Vec<String>, String> {
    let random = &mut Random(seed);
    let (text, has_threads) = (program(random), seed % 4 == 3);
    let mut steps: Vec<String> = (0..30).map(|_| step(random, has_threads)).collect();
    let folder = Folder::with(&[("p.tir", &text)]);
    let irc = |command: &str| {
        folder.irc(&format!("{command} p.tir --trace t.py --format short").split(' ').collect::<Vec<_>>())
    };
    let failure = |ran: Ran| format!("seed {seed}: {}\n{text}\n{}", ran.err, folder.read("t.py"));
    for at in 0..steps.len() {
        folder.write("t.py", PRELUDE.to_owned() + &steps[..=at].join("\n"));
        let ran = irc("schedule");
        // A later step may still put a buffer where it belongs.
        if ran.err.contains("from this step on") && at + 1 < steps.len() && at % 3 != 0 {
            continue;
        }
        let is_refusal = ["invalid-schedule", "unsupported", "division-by-zero"]
            .iter()
            .any(|code| ran.err.contains(&format!("error[{code}]")));
        match ran.status {
            0 => {}
            1 if is_refusal && ran.err.starts_with("t.py:") => steps[at].clear(),
            _ => return Err(failure(ran)),
        }
    }
    steps.retain(|step| !step.is_empty());
    folder.write("t.py", PRELUDE.to_owned() + &steps.join("\n"));
    while irc("schedule").err.contains("from this step on") {
        steps.pop();
        folder.write("t.py", PRELUDE.to_owned() + &steps.join("\n"));
    }
    // The first compares each step with the last under the sanitizer. The second also allocates as lowering does.
    let native = cfg!(feature = "llvm") && !has_threads;
    for command in
        ["schedule --validate"].into_iter().chain(native.then_some("run --target llvm --random-inputs --validate"))
    {
        let ran = irc(command);
        if !steps.is_empty() && (ran.status != 0 || ran.err.contains("validated")) {
            return Err(failure(ran));
        }
    }
    Ok(steps.iter().map(|step| step["sch.".len()..step.find('(').unwrap()].to_owned()).collect())
}

/// `IRC_SEEDS=1000..3000` tries other programs.
#[test]
fn random_steps_are_refused_or_keep_the_values() {
    let seeds = std::env::var("IRC_SEEDS").unwrap_or("0..150".to_owned());
    let (first, end) = seeds.split_once("..").map(|(a, b)| (a.parse::<u64>().unwrap(), b.parse().unwrap())).unwrap();
    let (taken, failures): (Vec<_>, Vec<_>) = (first..end).into_par_iter().map(try_seed).partition(Result::is_ok);
    let failures: Vec<String> = failures.into_iter().filter_map(Result::err).collect();
    assert!(failures.is_empty(), "{} failed:\n{}", failures.len(), failures.join("\n\n"));
    let taken: Vec<String> = taken.into_iter().flatten().flatten().collect();
    println!("{} of {} steps were taken", taken.len(), (end - first) * 30);
    assert_eq!(BTreeSet::from_iter(&taken).len(), 22, "{:?}", BTreeSet::from_iter(&taken));
}
