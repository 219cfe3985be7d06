//! `irc._irc`, the extension behind the Python package. It only converts: the work is the library's.

mod arguments;
mod dlpack;
mod errors;
mod executable;
mod program;
mod tensor;
mod work;

use pyo3::prelude::*;

/// The IR is many small nodes, and kernels take their workspaces from here too.
#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[pymodule]
mod _irc {
    #[pymodule_export]
    use super::executable::{Executable, load};
    #[pymodule_export]
    use super::program::{Program, check, parse};
    #[pymodule_export]
    use super::tensor::Tensor;
    #[pymodule_export]
    use super::work::forget_threads;

    #[pymodule_export]
    const VERSION: &str = env!("CARGO_PKG_VERSION");
}
