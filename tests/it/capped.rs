//! Input that is past a limit, given to the real program with 2 GiB of address space and 20 s of processor time.
#![cfg(target_os = "linux")]

use crate::support::*;
use std::io::Write;

const TIR: &str = "@T.prim_func\ndef main(A: T.Buffer((4,), \"int32\"), x: T.int32):\n";
const RELAY: &str = "def @main(%x: Tensor[(4), float32]) {\n";
const MILLION: usize = 1_000_000;

const RUN: &str = "run --random-inputs";
const READERS: [&str; 5] = ["check", "print", "run-pass --pass $PASS", "lower --target llvm", RUN];

/// `$PASS` is one for the language of `file`. It also asserts that the terminal is not flooded.
#[track_caller]
fn capped(folder: &Folder, before: &str, command: &str, file: &str) -> Ran {
    let pass = if command.contains("relay") || file.ends_with("relay") { "FoldConstant" } else { "UnrollLoop" };
    // Threads take address space too, so their number must not be the machine's.
    let setup = format!("ulimit -v 2097152; ulimit -t 20; export RAYON_NUM_THREADS=4; PASS={pass}");
    let ran = folder.shell(&format!("{setup}; {before} \"$IRC\" {command} {file}"));
    assert!(ran.err.lines().count() < 2500 && ran.err.lines().all(|line| line.len() < 1000), "{command} {file}");
    ran
}

/// Each command must give one error that starts with `expected`, which is a place and a code.
#[track_caller]
fn assert_refused(folder: &Folder, commands: &[&str], file: &str, expected: &str) {
    for command in commands {
        let ran = capped(folder, "", &format!("{command} --format short"), file);
        assert!(ran.status == 1 && ran.err.lines().count() == 1, "{command} {file}: {ran:?}");
        assert!(ran.err.starts_with(&format!("{file}:{expected}")), "{command}: {}", ran.err);
    }
}

#[track_caller]
fn assert_limit(commands: &[&str], file: &str, text: &str, place: &str) {
    assert_refused(&Folder::with(&[(file, text)]), commands, file, &format!("{place}: error[limit-exceeded]"));
}

fn with_fmt() -> Vec<&'static str> {
    [&READERS[..], &["fmt"]].concat()
}

fn sparse(folder: &Folder, name: &str, start: &[u8], size: u64) {
    let mut file = std::fs::File::create(folder.path(name)).unwrap();
    file.write_all(start).unwrap();
    file.set_len(size).unwrap();
}

#[test]
fn a_million_open_brackets() {
    assert_limit(&with_fmt(), "a.tir", &format!("{TIR}    A[0] = {}", "(".repeat(MILLION)), "3:10012");
    assert_limit(&with_fmt(), "a.relay", &format!("{RELAY}{}", "(".repeat(MILLION)), "2:10000");
}

#[test]
fn a_sum_of_a_million_terms() {
    let tir = format!("{TIR}    A[0] = x{}\n", " + x".repeat(MILLION));
    let relay = format!("{RELAY}  %x{}\n}}\n", " + %x".repeat(MILLION));
    for (file, text, place) in [("a.tir", tir, "3:12"), ("a.relay", relay, "2:3")] {
        assert_limit(&READERS, file, &text, place);
        // The formatter builds no expressions.
        assert_eq!(capped(&Folder::with(&[(file, &text)]), "", "fmt --check", file).status, 0);
    }
}

#[test]
fn too_many_tokens() {
    let commas = ",".repeat(34 * MILLION);
    assert_limit(&["check"], "a.tir", &commas, "1:33554433");
    assert_limit(&["fmt"], "a.relay", &commas, "1:33554433");
    assert_limit(&["print"], "a.py", &format!("prim_func{commas}"), "1:33554441");
}

#[test]
fn huge_lists() {
    assert_limit(&READERS, "a.tir", &format!("{TIR}    s = [1] * 10**11\n"), "3:9");
    assert_limit(
        &READERS,
        "a.tir",
        &format!("{TIR}    c = T.allocate_const([1] * 10**10, 'float32', [10**10])\n"),
        "3:26",
    );
    let many = Folder::with(&[("a.tir", &format!("{TIR}{}", "    s = [1] * 3_000_000\n".repeat(100)))]);
    assert_has(&capped(&many, "", "check --format short", "a.tir").err, "a.tir:4:9: error[limit-exceeded]");
}

#[test]
fn large_values_that_are_named_again_and_again() {
    let doubled = |step: &str, times| format!("    y = T.meta_var({step})\n").repeat(times);
    for (start, uses) in [
        (doubled("x", 1) + &doubled("y + y", 18), "    z = T.meta_var(y)\n"),
        (doubled("'a'", 1) + &doubled("y + y", 20), "    assert x > 0, y\n"),
        (doubled("[1] * 100_000", 1), "    z = y\n"),
    ] {
        let folder = Folder::with(&[("a.tir", &format!("{TIR}{start}{}", uses.repeat(1000)))]);
        assert_has(&capped(&folder, "", "print", "a.tir").err, "repeats by name");
    }
    let table =
        Folder::with(&[("a.tir", &format!("{TIR}    y = [1] * 100_000\n{}", "    A[0] = y[7]\n".repeat(1000)))]);
    assert_eq!(capped(&table, "", "check", "a.tir").status, 0);
}

#[test]
fn a_large_type_that_is_used_again_and_again() {
    let doubled: String = (1..15).map(|n| format!("%{n} = (%{0}, %{0});", n - 1)).collect();
    let text = format!("{RELAY}%0 = (%x, %x);{doubled}\n{}%a }}", "let %a = %14;".repeat(10_000));
    let ran = capped(&Folder::with(&[("a.relay", &text)]), "", "check --format short", "a.relay");
    assert!(ran.err.starts_with("a.relay:3:") && ran.err.lines().count() == 1, "{ran:?}");
    assert_has(&ran.err, "error[limit-exceeded]: the types up to here");

    // Taking one part is no use of the whole.
    let parts: String = (0..20_000).map(|n| format!("let %a = %0.{n};")).collect();
    let text =
        format!("def @main(%x: Tensor[(20000), int8]) {{ %0 = split(%x, indices_or_sections=20000); {parts} %a }}");
    assert_eq!(capped(&Folder::with(&[("a.relay", &text)]), "", "check", "a.relay").status, 0);
}

#[test]
fn more_variables_than_the_interpreter_holds() {
    assert_limit(&[RUN], "a.tir", &format!("{TIR}{}", "    y = T.Broadcast(x, 65535)\n".repeat(10_000)), "2:5");
}

#[test]
fn endless_unrolling() {
    let text = format!("{TIR}    for i in T.unroll(10**9):\n        A[0] = i\n");
    assert_limit(&["run-pass --pass UnrollLoop", "lower --target llvm"], "a.tir", &text, "3:5");
}

#[test]
fn forty_gigabytes() {
    let shape = "(100000, 100000)";
    assert_limit(
        &[RUN, "run"],
        "a.tir",
        &format!("@T.prim_func\ndef f(A: T.Buffer({shape})):\n    A[0, 0] = 1\n"),
        "2:7",
    );
    assert_limit(&[RUN], "a.tir", &format!("{TIR}    B = T.alloc_buffer({shape})\n    B[0, 0] = 1\n"), "3:5");
    assert_limit(&[RUN], "a.relay", &format!("def @main(%x: Tensor[{shape}, float32]) {{ %x }}"), "1:11");

    let full = "def @main() { full(1f, shape=[100000, 100000], dtype=\"float32\") }";
    assert_limit(&[RUN, "run --pass FoldConstant"], "a.relay", full, "1:15");
    let folded = capped(&Folder::with(&[("a.relay", full)]), "", "run-pass --pass FoldConstant", "a.relay");
    assert_has(&folded.out, "full(1f");
}

#[test]
fn endless_recursion() {
    let module = "@I.ir_module\nclass M:\n    @T.prim_func\n    def main(x: T.int32):\n        M.main(x)\n";
    assert_limit(&[RUN], "a.tir", module, "5:9");
    assert_limit(&READERS, "a.tir", &format!("@T.macro\ndef m():\n    m()\n{TIR}    m()\n"), "6:5");
    assert_limit(&[RUN], "a.relay", "def @main(%x: int32) -> int32 { @main(%x) }", "1:33");
    let hoarding =
        "def @main() -> Tensor[(9000000), int8] {\nlet %x = zeros(shape=[9000000], dtype=\"int8\");\n@main() + %x }";
    assert_limit(&[RUN], "a.relay", hoarding, "2:10");
}

#[test]
fn binary_and_huge_files() {
    let folder = Folder::with(&[]);
    for file in ["a.tir", "a.relay"] {
        folder.write(file, b"\n\nab\xC0\x00");
        assert_refused(&folder, &with_fmt(), file, "3:3: error[syntax-error]: this file is not UTF-8 text");
        sparse(&folder, file, b"\x7fELF", 1000 << 20);
        assert_refused(&folder, &with_fmt(), file, "1:5: error[syntax-error]: this file is not text");
        sparse(&folder, file, b"", 40 << 30);
        assert_refused(&folder, &with_fmt(), file, "1:1: error[limit-exceeded]");
    }
    assert_refused(&folder, &["check"], "/dev/zero", "1:1: error[syntax-error]");
}

#[test]
fn endless_standard_input() {
    for command in ["check --lang tir", "fmt --lang relay"] {
        let ran = capped(&Folder::with(&[]), "yes |", &format!("{command} --format short"), "-");
        assert_eq!(
            (ran.status, &*ran.err),
            (1, "<stdin>:1:1: error[limit-exceeded]: this file is larger than 1 GiB\n")
        );
    }
}

#[test]
fn memory_that_runs_out_within_the_limits() {
    let folder = Folder::with(&[("a.tir", &format!("{TIR}    s = [{}]\n", "1,".repeat(10 * MILLION)))]);
    let ran = capped(&folder, "ulimit -v 500000;", "check", "a.tir");
    assert_eq!((ran.status, &*ran.err), (2, "error[limit-exceeded]: there is not enough memory to go on\n"));
}

fn npy(shape: &str) -> Vec<u8> {
    let header = format!("{{'descr': '<f4', 'fortran_order': False, 'shape': {shape}}}\n");
    [b"\x93NUMPY\x01\x00", &(header.len() as u16).to_le_bytes()[..], header.as_bytes()].concat()
}

/// TVM's form of a `float32` vector, up to its elements.
fn ndarray(length: u64) -> Vec<u8> {
    [0xDD5E_40F0_96B4_A13F, 0, 1, 0x0001_2002_0000_0001, length, 4 * length].map(u64::to_le_bytes).concat()
}

#[test]
fn tensor_files_that_are_cut_short_or_lie() {
    let safetensors = |length: u64| {
        let header = format!(r#"{{"x":{{"dtype":"F32","shape":[{length}],"data_offsets":[0,{}]}}}}"#, 4 * length);
        [&(header.len() as u64).to_le_bytes(), header.as_bytes()].concat()
    };
    let params = |names: u64, length| {
        let start = [0xF7E5_8D4F_0504_9CB7, 0, names, 1].map(u64::to_le_bytes).concat();
        [&start[..], b"x", &1u64.to_le_bytes(), &ndarray(length)].concat()
    };
    let npz = |shape, padding: usize, claim: Option<u32>| {
        let mut archive = zip::ZipWriter::new(std::io::Cursor::new(Vec::new()));
        archive.start_file("x.npy", zip::write::SimpleFileOptions::default()).unwrap();
        archive.write_all(&[npy(shape), vec![0; padding]].concat()).unwrap();
        let mut file = archive.finish().unwrap().into_inner();
        let size = file.windows(4).rposition(|bytes| bytes == b"PK\x01\x02").unwrap() + 24;
        claim.iter().for_each(|claim| file[size..][..4].copy_from_slice(&claim.to_le_bytes()));
        file
    };
    let (limit, short) = ("error[limit-exceeded]", "cut short");
    let folder = Folder::with(&[("a.tir", &format!("{TIR}    A[0] = x\n")), ("a.relay", &format!("{RELAY}%x }}"))]);
    let cases = [
        (npy("(4,)"), short),
        (npy("(250000000,)"), short),
        (npy("(100000, 100000)"), limit),
        (b"\x93NUMPY\x02\x00\xff\xff\xff\xff".to_vec(), limit),
        (safetensors(4), short),
        (safetensors(10_000_000_000), short),
        (params(1, 4), short),
        (params(1, 10_000_000_000), short),
        (params(u64::MAX, 4), short),
        (npz("(4,)", 16, None)[..90].to_vec(), short),
        (npz("(100000, 100000)", 0, None), limit),
        // Bombs: one that admits its size, and one that goes on past the size that it claims.
        (npz("(4,)", 1 << 24, Some(u32::MAX - 1)), limit),
        (npz("(4,)", 1 << 24, Some(npy("(4,)").len() as u32 + 16)), "in `x`"),
    ];
    let assert_fails = |file: &str, wanted: &str| {
        for command in ["run a.tir --inputs", "run a.relay --inputs", "lower a.relay --target llvm --params"] {
            let ran = capped(&folder, "", command, file);
            assert_eq!(ran.status, 2, "{ran:?}");
            [wanted, &format!("cannot read `{file}`")].iter().for_each(|part| assert_has(&ran.err, part));
        }
    };
    for (bytes, wanted) in cases {
        folder.write("x", bytes);
        assert_fails("x", wanted);
    }
    sparse(&folder, "x", &npy("(100000, 100000)"), 40 << 30);
    assert_fails("x", limit);
    assert_fails("/dev/zero", "does not start as");
}

#[test]
fn metadata_that_is_cut_short_or_lies() {
    use base64::prelude::{BASE64_STANDARD, Engine};
    let file = |length| {
        let nodes = r#"{},{"type_key":"Map","keys":["relay.Constant"],"data":[2]},{"type_key":"Array","data":[3]},
            {"type_key":"relay.Constant","attrs":{"data":"0"}}"#;
        let tensor = BASE64_STANDARD.encode(ndarray(length));
        format!(
            "meta[relay.Constant][0]\n#[metadata]\n{{\"root\":1,\"nodes\":[{nodes}],\"b64ndarrays\":[\n\"{tensor}\"]}}"
        )
    };
    for text in [&file(4), &file(10_000_000_000), file(0).trim_end_matches(['"', ']', '}'])] {
        let folder = Folder::with(&[("a.relay", text)]);
        assert_refused(&folder, &READERS, "a.relay", "5:");
        assert_has(&capped(&folder, "", "check", "a.relay").err, "cut short");
    }
    let nodes = format!("1\n#[metadata]\n{{\"root\":1,\"nodes\":[\n{}", "{},".repeat(20 * MILLION));
    assert_limit(&["check"], "a.relay", &nodes, "4:6291459");
}

#[test]
fn long_lines_names_and_types_are_clipped() {
    let (name, fields) = ("y".repeat(MILLION), "%x, ".repeat(50_000));
    for (file, text, wanted) in [
        ("a.tir", format!("{TIR}    A[0] = {name}\n"), "yy` is not defined"),
        ("a.tir", format!("{TIR}    T.func_attr({{'target': T.target('{name}')}})\n"), "error["),
        ("a.relay", format!("{RELAY}%{name} }}"), "yy` is not defined"),
        ("a.relay", format!("{RELAY}let %y: int32 = ({fields}); %y }}"), "error[type-mismatch]"),
    ] {
        let folder = Folder::with(&[(file, &text)]);
        assert_has(&capped(&folder, "", "check", file).err, wanted);
        assert!(capped(&folder, "", "check --format json", file).out.len() < 3000);
    }
    let folder = Folder::with(&[("a.tir", &format!("@T.prim_func\ndef {name}():\n    pass\n"))]);
    assert_has(&capped(&folder, "", "run --entry f", "a.tir").err, "has no function `f`");
}

#[test]
fn thousands_of_diagnostics_are_counted() {
    let stores: String = (0..20_000).map(|index| format!("A[0] = y{index};")).collect();
    let lets: String = (0..20_000).map(|index| format!("let %a = %y{index};")).collect();
    for (file, text) in [("a.tir", format!("{TIR}    {stores}\n")), ("a.relay", format!("{RELAY}{lets}%x }}"))] {
        let folder = Folder::with(&[(file, &text)]);
        assert_has(&capped(&folder, "", "print", file).err, "... and 19900 diagnostics not shown");
        assert_eq!(capped(&folder, "", "check --format json", file).out.lines().count(), 20_000);
    }
    let loops = "    for i in T.vectorized(3):\n        A[i + 1] = A[i]\n".repeat(1000);
    let warned =
        capped(&Folder::with(&[("a.tir", &format!("{TIR}{loops}"))]), "", "run-pass --pass VectorizeLoop", "a.tir");
    assert_has(&warned.err, "... and 900 diagnostics not shown");

    let buried = format!("{TIR}{}    A[0] = y\n", "    A[0] = T.float32(x)\n".repeat(500));
    assert_has(&capped(&Folder::with(&[("a.tir", &buried)]), "", "check", "a.tir").err, "`y` is not defined");
}

#[test]
fn thousands_of_bad_files_are_counted() {
    let folder = Folder::with(&[]);
    (0..2000).for_each(|index| folder.write(&format!("{index}.{}", ["tir", "relay"][index % 2]), "$"));
    for command in ["check", "fmt"] {
        assert_has(&capped(&folder, "", command, ".").err, "... and 1700 diagnostics not shown");
        assert_has(&capped(&Folder::with(&[]), "", command, "$(seq 2000)").err, "... and 1980 failures not shown");
    }
}
