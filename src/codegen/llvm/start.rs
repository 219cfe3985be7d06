//! Starts LLVM when it is first needed. Everything that calls it comes through here first.
#![allow(unsafe_code)]

use inkwell::context::Context;
use inkwell::targets::{InitializationConfig, Target};

pub fn start() {
    static START: std::sync::Once = std::sync::Once::new();
    START.call_once(|| {
        #[cfg(target_os = "linux")]
        construct();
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
