//! Starts LLVM when it is first needed. Everything that calls it comes through here first.
#![allow(unsafe_code)]

use inkwell::context::Context;
use inkwell::llvm_sys::support::LLVMParseCommandLineOptions;
use inkwell::targets::{InitializationConfig, Target};

pub fn start() {
    static START: std::sync::Once = std::sync::Once::new();
    START.call_once(|| {
        #[cfg(target_os = "linux")]
        construct();
        // LLVM 19's vectorizer of straight-line code loses lanes when it shuffles, as in a small matmul with AVX-512.
        // Only this option turns it off, since a named pipeline overrides the pass builder's.
        let args = [c"irc".as_ptr(), c"-vectorize-slp=false".as_ptr()];
        // SAFETY: these are C strings, and nothing else has used LLVM yet.
        unsafe { LLVMParseCommandLineOptions(2, args.as_ptr(), c"".as_ptr()) };
        Target::initialize_x86(&InitializationConfig::default());
        Target::initialize_aarch64(&InitializationConfig::default());
    });
}

pub fn context() -> Context {
    start();
    Context::create()
}

/// Runs the static constructors that `build.rs` has moved out of the way of the program's start. In a program
/// that is linked without its script, they have been run already, and the section has only `NOTHING`.
#[cfg(target_os = "linux")]
fn construct() {
    type Constructor = Option<unsafe extern "C" fn()>;

    #[used]
    #[unsafe(link_section = "llvm_constructors")]
    static mut NOTHING: Constructor = None;
    unsafe extern "C" {
        static __start_llvm_constructors: [Constructor; 0];
        static __stop_llvm_constructors: [Constructor; 0];
    }
    // This keeps the section in the program even if it is otherwise empty.
    std::hint::black_box(&raw const NOTHING);
    let mut next = (&raw const __start_llvm_constructors).cast::<Constructor>();
    while next < (&raw const __stop_llvm_constructors).cast() {
        // SAFETY: the linker puts only constructors between the two symbols, and this is their one call.
        unsafe { next.read_volatile().into_iter().for_each(|constructor| constructor()) };
        next = next.wrapping_add(1);
    }
}
