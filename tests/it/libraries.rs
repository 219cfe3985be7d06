//! A network's library, whose one function a C program calls through the header.
#![cfg(target_os = "linux")]

use crate::relay_results::{network, write_inputs};
use crate::support::{Folder, assert_has, example};
use safetensors::{Dtype, SafeTensors, tensor::TensorView};

/// A parameter of the function, as the header describes it.
struct Array {
    name: String,
    dtype: Dtype,
    shape: Vec<usize>,
    is_input: bool,
}

impl Array {
    fn width(&self) -> usize {
        self.dtype.bitsize() / 8
    }

    /// Small whole numbers, with which arithmetic is exact.
    fn made_up(&self, seed: usize) -> Vec<u8> {
        let element = |at: usize| {
            let value = (at * 7 + seed * 3) % 5;
            match self.dtype {
                Dtype::F32 => (value as f32 - 2.0).to_le_bytes().to_vec(),
                Dtype::BOOL => vec![((at + seed) % 2) as u8],
                _ => value.to_le_bytes()[..self.width()].to_vec(),
            }
        };
        (0..self.shape.iter().product()).flat_map(element).collect()
    }
}

fn arrays(header: &str) -> Vec<Array> {
    let (notes, rest) = header.split_once("at the same time.\n").unwrap().1.split_once(" */\n").unwrap();
    let array = |(note, declared): (&str, &str)| {
        let (name, ty) = note.trim_start_matches(" * ").split_once(": ").unwrap();
        let (dtype, shape) = ty.trim_end_matches(']').split_once(" [").unwrap();
        let dtypes = [("float32", Dtype::F32), ("int32", Dtype::I32), ("int64", Dtype::I64), ("bool", Dtype::BOOL)];
        Array {
            name: name.to_owned(),
            dtype: dtypes.into_iter().find(|(name, _)| *name == dtype).unwrap().1,
            shape: shape.split_terminator(", ").map(|size| size.parse().unwrap()).collect(),
            is_input: declared.contains("const "),
        }
    };
    notes.lines().zip(rest.split(", ")).map(array).collect()
}

#[track_caller]
fn output_of(folder: &Folder, script: &str) -> String {
    let ran = folder.shell(script);
    assert_eq!((ran.status, &*ran.err), (0, ""), "{script}\n{}", ran.out);
    ran.out
}

/// Checks that `main_run` gives the interpreter's bytes and leaves its inputs alone, on arrays that have only their
/// element's alignment. A parameter `%t` that is a tuple has its fields as inputs.
#[track_caller]
fn assert_agrees(folder: &Folder, flags: &str) {
    output_of(folder, &format!("$IRC build main.relay --emit so -o net.so {flags}"));
    let arrays = arrays(&folder.read("net.h"));
    let (mut before, mut args, mut after) = (String::new(), Vec::new(), String::new());
    for (number, array) in arrays.iter().enumerate() {
        let (width, bytes) = (array.width(), array.made_up(0).len());
        before += &format!("char *a{number} = (char *)malloc({bytes} + {width}) + {width};\n");
        if array.is_input {
            before += &format!("if (fread(a{number}, 1, {bytes}, stdin) != {bytes}) return 1;\n");
        }
        args.push(format!("(void *)a{number}"));
        after += &format!("fwrite(a{number}, 1, {bytes}, stdout);\n");
    }
    let call = format!("if (main_run({})) return 2;", args.join(", "));
    let includes = "#include \"net.h\"\n#include <stdio.h>\n#include <stdlib.h>";
    folder.write("caller.c", format!("{includes}\nint main(void) {{\n{before}{call}\n{after}}}\n"));
    output_of(folder, "cc -Wall -Werror caller.c ./net.so");
    for seed in 0..2 {
        let inputs = arrays.iter().filter(|array| array.is_input);
        let inputs: Vec<_> = inputs.zip(seed..).map(|(array, seed)| (array, array.made_up(seed))).collect();
        let views = inputs.iter().map(|(array, bytes)| {
            let name = array.name.strip_prefix("t_").map_or(array.name.clone(), |field| format!("t.{field}"));
            (name, TensorView::new(array.dtype, array.shape.clone(), bytes).unwrap())
        });
        folder.write("given.safetensors", safetensors::serialize(views, None).unwrap());
        let mut expected: Vec<u8> = inputs.into_iter().flat_map(|(_, bytes)| bytes).collect();
        folder.write("given.bin", &expected);
        let params = if flags.contains("--params") { "--params in.safetensors" } else { "" };
        let run = format!("$IRC run main.relay --inputs given.safetensors {params} -o out.safetensors");
        output_of(folder, &format!("{run} && ./a.out <given.bin >got.bin"));
        let saved = std::fs::read(folder.path("out.safetensors")).unwrap();
        let saved = SafeTensors::deserialize(&saved).unwrap();
        (0..saved.len()).for_each(|number| expected.extend(saved.tensor(&format!("output_{number}")).unwrap().data()));
        assert_eq!(std::fs::read(folder.path("got.bin")).unwrap(), expected, "{flags}");
    }
}

const LAYERS: &str = "
def @main(%x: Tensor[(1, 8, 6, 6), float32], %w: Tensor[(8, 8, 3, 3), float32], %b: Tensor[(8), float32]) {
  %0 = nn.relu(nn.bias_add(nn.conv2d(%x, %w, padding=[1, 1]), %b));
  %1 = nn.max_pool2d(%0, pool_size=[3, 3], padding=[1, 1]);
  %2 = nn.conv2d(%1, %w, padding=[1, 1]);
  (nn.conv2d(%2, %w, padding=[1, 1]) + %0, sum(%1, axis=[2, 3]))
}";

#[test]
fn one_call_runs_a_network_however_it_is_lowered() {
    for flags in [
        "-O0",
        "-O3",
        "--require-pass MakePackedAPI",
        "--require-pass MakeUnpackedAPI",
        "--require-pass ToANormalForm --require-pass ManifestAlloc --require-pass MemoryPlan",
    ] {
        assert_agrees(&network(LAYERS), flags);
    }
    let plain_names = example("small_network.relay").replace("%conv.", "%conv_").replace("%fc.", "%fc_");
    assert_agrees(&network(&plain_names), "");
}

#[test]
fn bound_parameters_are_in_the_library_and_the_kernels_are_still_exported() {
    let folder = network("def @main(%x: Tensor[(2, 3), float32], %w: Tensor[(3), float32]) { %x * %w }");
    write_inputs(&folder, &[("w", &[2.0, 3.0, 5.0])], &[]);
    assert_agrees(&folder, "--params in.safetensors");
    assert_has(&folder.read("net.h"), "int32_t main_run(const float *x, float *result);");
    assert_has(&output_of(&folder, "nm -D --defined-only net.so"), "T fused_multiply");
}

#[test]
fn results_that_are_inputs_constants_or_other_results_are_copied() {
    let folder = network(
        "def @main(%t: (Tensor[(2, 3), float32], Tensor[(), int64]), %none: Tensor[(0), int32]) {
           %0 = %t.0 + 1f;
           (%t.0, 7, (%0, reshape(%0, newshape=[6]), ()), %0, %t.1, %none + 1, less(%0, 1f))
         }",
    );
    ["-O0", "-O2"].into_iter().for_each(|level| assert_agrees(&folder, level));
    assert_agrees(&network("def @main() { 3f }"), "");
}

#[test]
fn calls_closures_and_branches_are_followed() {
    let folder = network(
        "def @step(%v: Tensor[(5), float32], %up: bool) {
           if (%up) { (%v + 1f, %v) } else { if (greater(sum(%v), 0f)) { (%v, %v * %v) } else { (-%v, %v * 3f) } }
         }
         def @main(%x: Tensor[(5), float32], %up: bool) {
           let %kept = %x * 2f;
           let %shift = fn (%v: Tensor[(5), float32]) { %v - %kept };
           let %a = @step(%shift(%x + 4f), %up);
           let %b = @step(%shift(%a.0), logical_not(%up));
           (%b.0 + %a.1, %b.1, if (False) { %x } else { %kept })
         }",
    );
    ["-O0", "-O3"].into_iter().for_each(|level| assert_agrees(&folder, level));
}

#[test]
fn a_kernel_that_is_written_in_tir_is_called() {
    let folder = network(
        r#"def @main(%x: Tensor[(), float32]) { (call_lowered(@bump, (%x,)), call_lowered(@bump, (2f,))) }
#[tir]
@T.prim_func
def bump(A: T.Buffer((), "float32"), B: T.Buffer((), "float32")):
    B[()] = A[()] + T.float32(1)
"#,
    );
    ["", "--require-pass MakePackedAPI"].into_iter().for_each(|flags| assert_agrees(&folder, flags));
}

/// The header's explanation of each of the statuses that `printed` starts with.
fn explained(folder: &Folder, printed: &str) -> Vec<String> {
    let header = folder.read("net.h");
    let line = |status: &str| header.split_once(&format!(" {status}: ")).unwrap().1.lines().next().unwrap().to_owned();
    printed.split(' ').take_while(|word| word.starts_with('-')).map(line).collect()
}

#[test]
fn each_failure_has_its_status_and_leaks_nothing() {
    let folder = network(
        r#"def @main(%x: Tensor[(4), int32], %at: Tensor[(2), int32], %by: int32) {
             (sum(take(%x, %at, mode="fast")) / %by, %x)
           }"#,
    );
    let caller = r#"
#include "net.h"
#include <stdio.h>
#include <stdlib.h>
static int live, is_full;
void *__real_aligned_alloc(size_t, size_t), __real_free(void *);
void *__wrap_aligned_alloc(size_t to, size_t size) { return is_full ? NULL : (live++, __real_aligned_alloc(to, size)); }
void __wrap_free(void *memory) { live--, __real_free(memory); }
int main(void) {
    int32_t x[4] = {10, 20, 30, 40}, at[2] = {1, 3}, far[2] = {1, 4}, two = 2, zero = 0, sum, copy[4];
    printf("%d ", main_run(x, far, &two, &sum, copy));
    printf("%d ", main_run(x, at, &zero, &sum, copy));
    printf("%d ", main_run(x, at, &two, x + 3, copy));
    printf("%d ", main_run(x, at, &two, copy + 3, copy));
    is_full = 1;
    printf("%d ", main_run(x, at, &two, &sum, copy));
    is_full = 0;
    printf("%d ", main_run(x, at, at, &sum, copy));
    printf("%d %d", sum, live);
}"#;
    folder.write("caller.c", caller);
    let link = "cc caller.c net.o -lm -lgomp -Wl,--wrap=aligned_alloc,--wrap=free";
    let printed = output_of(&folder, &format!("$IRC build main.relay --emit obj -o net.o && {link} && ./a.out"));
    let (said, expected) =
        (explained(&folder, &printed), ["index", "zero", "`result_0` overlaps", "`result_1` overlaps", "workspace"]);
    assert_eq!(said.len(), expected.len(), "{printed}");
    said.iter().zip(expected).for_each(|(said, expected)| assert_has(said, expected));
    assert!(printed.ends_with(" 0 60 0"), "{printed}");
}

#[test]
fn threads_call_two_libraries_whose_kernels_have_the_same_names() {
    let folder = network(
        "def @up(%x: Tensor[(4096), float32]) { sum(%x + max(%x) + 1f) }
         def @down(%x: Tensor[(2048), float32]) { sum(%x + max(%x) + -1f) }",
    );
    let caller = r#"
#include "up.h"
#include "down.h"
#include <stdio.h>
int main(void) {
    int wrong = 0;
    #pragma omp parallel for num_threads(4) reduction(+ : wrong)
    for (int i = 0; i < 2000; i++) {
        float x[4096] = {i}, up, down;
        wrong += up_run(x, &up) || down_run(x, &down) || up != 4096 * (i + 1) + i || down != 2048 * (i - 1) + i;
    }
    printf("%d", wrong);
}"#;
    folder.write("caller.c", caller);
    let build = "for f in up down; do $IRC build main.relay --entry $f --emit so -o $f.so; done";
    assert_eq!(output_of(&folder, &format!("{build} && cc -fopenmp caller.c ./up.so ./down.so && ./a.out")), "0");
}

#[test]
fn tvm_ffi_calls_the_whole_network() {
    let folder = network("def @main(%x: Tensor[(2), int32]) { 60 / (%x + max(%x)) }");
    let caller = r#"
#include <stdint.h>
#include <stdio.h>
typedef struct { void *data; int32_t device, id, rank; uint8_t code, bits; uint16_t lanes; int64_t *shape, rest[2]; } Tensor;
typedef struct { int64_t type; void *pointer; } Any;
int __tvm_ffi_main(void *, Any *, int32_t, Any *);
void TVMFFIErrorSetRaisedFromCStr(const char *kind, const char *message) { printf("%s", message); }
int main(void) {
    int32_t x[2] = {1, 2}, y[2];
    int64_t two = 2;
    Any args[] = {{7, &(Tensor){x, 1, 0, 1, 0, 32, 1, &two}}, {7, &(Tensor){y, 1, 0, 1, 0, 32, 1, &two}}}, result;
    if (__tvm_ffi_main(NULL, args, 2, &result) || result.type) return 1;
    printf("%d %d ", y[0], y[1]);
    x[0] = -2;
    return __tvm_ffi_main(NULL, args, 2, &result) != -1;
}"#;
    folder.write("caller.c", caller);
    let build = "$IRC build main.relay --require-pass MakePackedAPI";
    let printed = output_of(&folder, &format!("{build} --emit so -o net.so && cc caller.c ./net.so && ./a.out"));
    assert!(printed.starts_with("20 15 ") && printed.contains("zero"), "{printed}");
}

#[test]
fn a_network_that_is_no_list_of_steps_gets_its_kernels_and_a_warning() {
    let doubling = (1..40).map(|n| format!("def @f{n}(%x: float32) {{ @f{0}(@f{0}(%x)) }}\n", n - 1));
    let doubling = doubling.collect::<String>() + "def @f0(%x: float32) { -%x } def @main(%x: float32) { @f39(%x) }";
    for (source, cause) in [
        ("def @main(%x: Tensor[(?), float32]) { -%x }", "whose size is open"),
        ("def @main(%x: int32) -> int32 { if (%x < 1) { %x } else { @main(%x - 1) } }", "this call is recursive"),
        ("def @main(%x: float32) { let %r = ref(-%x); ref_read(%r) }", "this uses a reference"),
        ("type Box { Box(float32) } def @main(%x: float32) { Box(-%x) }", "this uses a data type"),
        ("def @main(%x: float32) { fn (%y: float32) { %x + %y } }", "something other than tensors"),
        (&doubling, "once its calls are inlined"),
    ] {
        let folder = network(source);
        let ran = folder.irc(&["build", "main.relay", "-O0", "--emit", "obj", "-o", "net.o"]);
        assert_eq!(ran.status, 0, "{}", ran.err);
        ["warning", "no function for `@main`", cause, "--emit exe"].iter().for_each(|part| assert_has(&ran.err, part));
        assert!(folder.read("net.h").contains("int32_t fused_") && !folder.read("net.h").contains("main_run"));
    }
}
