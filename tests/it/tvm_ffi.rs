//! A library that is built with MakePackedAPI, called as TVM calls it.

use crate::support::{Folder, assert_has};
use std::process::Command;

const SOURCE: &str = r#"
@I.ir_module
class Module:
    @T.prim_func
    def main(A: T.Buffer((4,), "float32"), by: T.float32, at: T.int32, negates: T.bool) -> T.float32:
        for i in range(4):
            A[i] = A[i] * T.Select(negates, T.float32(0) - by, by)
        return A[at]

    @T.prim_func
    def count(flags: T.handle) -> T.int64:
        n = T.int32()
        F = T.match_buffer(flags, (n,), "bool")
        assert n > 1, "two \"flags\" or more"
        return T.Cast("int64", F[0]) + T.Cast("int64", F[1])

    @T.prim_func
    def is_odd(n: T.int64) -> T.bool:
        return n % 2 == 1

    @T.prim_func
    def idle():
        T.evaluate(0)
"#;

const CALLER: &str = r#"
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>

typedef struct { int32_t type, padding; union { int64_t whole; double real; void *pointer; }; } Any;
typedef struct {
    void *data;
    int32_t device, device_id, rank;
    uint8_t code, bits;
    uint16_t lanes;
    int64_t *shape, *strides;
    uint64_t offset;
} Tensor;
typedef struct { uint64_t header[3]; Tensor tensor; } Object;
enum { NONE, INT, BOOL, FLOAT, POINTER, DL_TENSOR = 7, STRING = 8, TENSOR = 70 };

#ifdef HAS_TVM
void TVMFFIErrorSetRaisedFromCStr(const char *kind, const char *message) { printf("%s: %s; ", kind, message); }
#endif

static void *library;

static void call(const char *symbol, int32_t count, Any *args) {
    int (*function)(void *, Any *, int32_t, Any *) = dlsym(library, symbol);
    Any result = {NONE};
    int status = function(NULL, args, count, &result);
    printf("status %d, type %d, %g\n", status, result.type, result.type == FLOAT ? result.real : result.whole);
}

int main(void) {
    library = dlopen("./f.so", RTLD_NOW);
    if (!library || !dlsym(library, "main_") || !dlsym(library, "count")) return 1;
    float values[4] = {1, 2, 3, 4};
    uint8_t flags[2] = {1, 1};
    int64_t four = 4, two = 2, one = 1;
    Object object = {{0}, {values, 1, 0, 1, 2, 32, 1, &four, &one, 0}};
    Tensor bools = {flags, 1, 0, 1, 6, 8, 1, &two, NULL, 0};
    Any args[] = {{TENSOR, .pointer = &object}, {FLOAT, .real = 0.5}, {INT, .whole = 2}, {BOOL, .whole = 0}};
    call("__tvm_ffi_main", 4, args);
    args[0] = (Any){DL_TENSOR, .pointer = &object.tensor};
    args[1] = (Any){INT, .whole = 4};
    args[3].whole = 1;
    call("__tvm_ffi_main", 4, args);
    call("__tvm_ffi_count", 1, &(Any){DL_TENSOR, .pointer = &bools});
    call("__tvm_ffi_is_odd", 1, &(Any){INT, .whole = 7});
    call("__tvm_ffi_idle", 0, NULL);

    call("__tvm_ffi_main", 3, args);
    call("__tvm_ffi_count", 1, args);
    call("__tvm_ffi_count", 1, &(Any){STRING, .pointer = "text"});
    call("__tvm_ffi_count", 1, &(Any){POINTER, .pointer = flags});
    bools.shape = &one;
    call("__tvm_ffi_count", 1, &(Any){DL_TENSOR, .pointer = &bools});
    args[2].whole = 4;
    call("__tvm_ffi_main", 4, args);
}
"#;

#[test]
fn a_packed_library_is_called_by_the_tvm_ffi_abi_and_loads_without_tvm() {
    let folder = Folder::with(&[("f.tir", SOURCE), ("caller.c", CALLER)]);
    let built = folder.irc(&["build", "f.tir", "--emit", "so", "-o", "f.so", "--require-pass", "MakePackedAPI"]);
    assert_eq!((built.status, &*built.err), (0, ""));
    assert_has(&folder.read("f.h"), "__tvm_ffi_count");
    let printed = |flags: &[&str]| {
        let run = |command: &mut Command| command.current_dir(folder.path("")).output().unwrap();
        let linked = run(Command::new("cc").args(["caller.c", "-rdynamic", "-ldl"]).args(flags));
        assert!(linked.status.success(), "{}", String::from_utf8_lossy(&linked.stderr));
        let ran = run(&mut Command::new(folder.path("a.out")));
        assert!(ran.status.success(), "{ran:?}");
        String::from_utf8(ran.stdout).unwrap().lines().map(str::to_owned).collect::<Vec<_>>()
    };
    let results = ["type 3, 1.5", "type 3, -6", "type 1, 2", "type 2, 1", "type 0, 0"];
    let errors = [
        "num_args should be 4",
        "dtype is expected to be bool",
        "Expect arg[0] to be pointer",
        "is expected to have non-NULL DLTensor* pointer",
        "two \"flags\" or more",
        "`A[at]` is out of bounds",
    ];
    let (with_tvm, without_tvm) = (printed(&["-DHAS_TVM"]), printed(&[]));
    for lines in [&with_tvm, &without_tvm] {
        assert_eq!(lines[..results.len()], results.map(|result| format!("status 0, {result}")));
        assert_eq!(lines.len(), results.len() + errors.len());
    }
    for (line, error) in with_tvm[results.len()..].iter().zip(errors) {
        assert!(
            line.starts_with("RuntimeError: ") && line.ends_with(&format!("{error}; status -1, type 0, 0")),
            "{line}"
        );
    }
    assert!(without_tvm[results.len()..].iter().all(|line| line == "status -1, type 0, 0"), "{without_tvm:?}");
}
