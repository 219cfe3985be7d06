//! Links the programs so that LLVM adds next to nothing to the time that they take to start.

use std::env;
use std::path::PathBuf;
use std::process::Command;

/// The libraries that LLVM needs and Rust does not. Loading them would cost every command.
const ARCHIVES: [&str; 3] = ["libstdc++.a", "libz.a", "libzstd.a"];

/// Takes the constructors of LLVM, which is the only C++ here, off the list that is run when a program starts.
/// `src/codegen/llvm/start.rs` runs them.
const SCRIPT: &str =
    "SECTIONS { llvm_constructors : { KEEP(*(llvm_constructors)) KEEP(*.cpp.o(.init_array)) } } INSERT AFTER .data;";

fn main() {
    println!("cargo::rerun-if-changed=build.rs");
    if env::var_os("CARGO_FEATURE_LLVM").is_none() || variable("CARGO_CFG_TARGET_OS") != "linux" {
        return;
    }
    // At a fixed address, LLVM's tables need none of their 150,000 relocations.
    let mut wanted = vec!["-no-pie".to_owned()];
    // The shared libraries come earlier on the command line, and only a whole archive overrides one. An OpenCL
    // driver loads its own, so nothing is exported.
    wanted.extend(ARCHIVES.map(|name| format!("-Wl,--whole-archive,-l:{name},--no-whole-archive,--exclude-libs,ALL")));
    let script = PathBuf::from(variable("OUT_DIR")).join("constructors.ld");
    wanted.extend(std::fs::write(&script, SCRIPT).map(|()| format!("-T{}", script.display())));
    let mut accepted = Vec::new();
    for arg in wanted {
        if links(accepted.iter().chain([&arg])) {
            println!("cargo::rustc-link-arg-bins={arg}");
            accepted.push(arg);
        }
    }
}

fn variable(name: &str) -> String {
    env::var(name).unwrap_or_default()
}

/// Whether an empty program links with `args`. Not every system has the archives, or a linker that takes them all.
fn links<'a>(args: impl Iterator<Item = &'a String>) -> bool {
    let source = PathBuf::from(variable("OUT_DIR")).join("probe.rs");
    let mut rustc = Command::new(variable("RUSTC"));
    rustc.arg(&source).args(["--target", &variable("TARGET"), "--out-dir", &variable("OUT_DIR")]);
    rustc.args(env::var("RUSTC_LINKER").map(|linker| format!("-Clinker={linker}")));
    rustc.args(variable("CARGO_ENCODED_RUSTFLAGS").split('\x1f').filter(|flag| !flag.is_empty()));
    rustc.args(args.map(|arg| format!("-Clink-arg={arg}")));
    std::fs::write(&source, "fn main() {}").is_ok() && rustc.output().is_ok_and(|output| output.status.success())
}
