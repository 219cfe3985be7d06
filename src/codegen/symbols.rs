//! Makes the names in a user's program safe as identifiers in C and its dialects.

use crate::base::names::NameSupply;
use crate::tir::ir::Function;

/// The words of C, C++, CUDA and OpenCL C that have no capital letter, digit or leading underscore, and
/// the library functions that generated code calls.
const RESERVED: &str = "abs acos acosh alignas alignof all and and_eq any asin asinh asm assert atan atanh auto barrier \
    bitand bitor bool break case catch cbrt ceil char clamp class clz compl complex concept const const_cast constant \
    consteval constexpr constinit continue copysign cos cosh decltype default delete do dot double dynamic_cast else enum \
    erf errno exit exp explicit export extern fabs false float floor fma fmax fmin fmod for free friend generic global goto \
    half hypot if imaginary inline int isinf isnan kernel ldexp linux local log long mad main malloc max memcpy memmove \
    memset min mutable namespace nan nearbyint new nextafter noexcept not not_eq nullptr operator or or_eq pipe popcount pow \
    printf private protected public quad read_only read_write register reinterpret_cast requires restrict return rint round \
    rsqrt select short shuffle signed sin sinh sizeof sqrt static static_assert static_cast struct switch tan tanh template \
    this thread_local throw true trunc try typedef typeid typename typeof uchar uint ulong uniform union unix unsigned \
    ushort using vec_step virtual void volatile while write_only xor xor_eq";

/// How the names that belong to generated code, or to a dialect's library, begin.
const PREFIXES: &str = "irc_ IRC_ IMG_ cles_ co_ POCL_ LLVM_ as_ convert_ vload vstore get_ make_ atomic native_ half_ cl_ CL CUDA cuda aligned_ posix_ omp_ \
    GOMP_ M_ FLT_ DBL_ HALF_ INT_ UINT_ LONG_ ULONG_ CHAR_ SCHAR_ UCHAR_ SHRT_ USHRT_ FP_ HUGE_";

const NAMES: [&str; 12] = [
    "NULL",
    "EOF",
    "NDEBUG",
    "INTTYPE",
    "NAN",
    "INFINITY",
    "MAXFLOAT",
    "threadIdx",
    "blockIdx",
    "blockDim",
    "gridDim",
    "warpSize",
];

fn is_reserved(name: &str) -> bool {
    // `float4`, `exp2` and `logf` are taken because `float`, `exp` and `log` are.
    let stem = |name: &str| name.trim_end_matches(|c: char| c.is_ascii_digit()).to_owned();
    let stems = [name.to_owned(), stem(name), stem(name.strip_suffix('f').unwrap_or(name))];
    let is_word = |word: &str| {
        RESERVED.split_whitespace().chain(["dim", "log1p", "longlong", "ulonglong"]).any(|known| known == word)
    };
    stems.iter().any(|stem| is_word(stem)) || NAMES.contains(&name) || name.ends_with("_t")
}

/// Whether a header or a driver may have defined `name` as a macro. Each has its own, so the form decides.
fn may_be_macro(name: &str) -> bool {
    let capitals = name.chars().filter(char::is_ascii_uppercase).count();
    capitals >= 3 && !name.contains(|c: char| c.is_ascii_lowercase()) || LOWER_CASE_MACROS.contains(&name)
}

const LOWER_CASE_MACROS: [&str; 8] =
    ["stdin", "stdout", "stderr", "math_errhandling", "noreturn", "L_tmpnam", "P_tmpdir", "kernel_exec"];

fn is_in_c_library(name: &str) -> bool {
    const MACRO_PREFIXES: [&str; 12] =
        ["INT", "UINT", "SIZE_", "PTRDIFF_", "SIG", "WCHAR_", "WINT_", "EXIT_", "RAND_", "SEEK_", "ATOMIC_", "LDBL_"];
    let known =
        || include_str!("c_library.txt").lines().filter(|line| !line.starts_with('#')).flat_map(str::split_whitespace);
    // A maths function has a version for `float` and one for `long double`.
    known().any(|known| {
        name.strip_prefix(known.trim_end_matches('*'))
            .is_some_and(|rest| rest.is_empty() || known.ends_with('*') && ["f", "l"].contains(&rest))
    }) || may_be_macro(name) && name.contains('_') && MACRO_PREFIXES.iter().any(|prefix| name.starts_with(prefix))
}

/// Hands out identifiers that are ASCII, are not reserved, and differ from one another.
#[derive(Default)]
pub struct Symbols(NameSupply);

impl Symbols {
    /// Keeps a name that something else defines from being handed out.
    pub fn reserve(&mut self, name: &str) {
        self.0.reserve(name);
    }

    pub fn has(&self, name: &str) -> bool {
        self.0.has(name)
    }

    /// The nearest such identifier to `name`, for something that no other program names.
    pub fn fresh(&mut self, name: &str) -> String {
        self.nearest(name, may_be_macro)
    }

    /// The same for a function that is linked with others. It keeps its name unless the C library has that too.
    pub fn exported(&mut self, name: &str) -> String {
        self.nearest(name, is_in_c_library)
    }

    /// The name of a TIR function in an object file.
    pub fn of_function(&mut self, function: &Function) -> String {
        self.exported(function.global_symbol().unwrap_or(&function.name))
    }

    fn nearest(&mut self, name: &str, is_taken: fn(&str) -> bool) -> String {
        let parts = name.split(|c: char| !c.is_ascii_alphanumeric()).filter(|part| !part.is_empty());
        let mut stem = parts.collect::<Vec<_>>().join("_");
        stem.truncate(200);
        let has_prefix = PREFIXES.split_whitespace().any(|prefix| stem.starts_with(prefix));
        if has_prefix || !stem.starts_with(|c: char| c.is_ascii_alphabetic()) {
            stem.insert_str(0, "v_");
        }
        if is_reserved(&stem) || is_taken(&stem) {
            stem.push('_');
        }
        self.0.fresh(&stem)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn awkward_names_become_distinct_identifiers() {
        let mut symbols = Symbols::default();
        let names = ["A", "kernel", "float4", "größe", "grüße", "__x", "9", "", "irc_floor_div", "expf", "size_t", "A"];
        let expected = [
            "A",
            "kernel_",
            "float4_",
            "gr_e",
            "gr_e_1",
            "x",
            "v_9",
            "v_",
            "v_irc_floor_div",
            "expf_",
            "size_t_",
            "A_1",
        ];
        assert_eq!(names.map(|name| symbols.fresh(name)), expected);
    }

    #[test]
    fn a_name_of_the_c_library_is_changed_only_where_it_would_clash() {
        let local = ["div", "SIZE_MAX", "MAX_WORK_DIM", "GEMM", "A_1"].map(|name| Symbols::default().fresh(name));
        assert_eq!(local, ["div", "SIZE_MAX_", "MAX_WORK_DIM_", "GEMM_", "A_1"]);
        let names = ["div", "sincos", "sincosf", "SIZE_MAX", "GEMM", "divf", "matmul"];
        let expected = ["div_", "sincos_", "sincosf_", "SIZE_MAX_", "GEMM", "divf", "matmul"];
        assert_eq!(names.map(|name| Symbols::default().exported(name)), expected);
    }
}
