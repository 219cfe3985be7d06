//! The part of NVIDIA's driver API that irc calls, with the numbers of `cuda.h`.

#![allow(unsafe_code)]

use super::device::{Error, Result};
use super::dynamic::library;
use std::ffi::{CStr, c_char, c_void};
use std::sync::OnceLock;

/// A context, a module, a function, a stream or a graph.
pub type Handle = *mut c_void;

library! {
    Driver {
        cuInit(flags: u32);
        cuGetErrorName(status: i32, name: *mut *const c_char);
        cuDeviceGetCount(count: *mut i32);
        cuDeviceGet(device: *mut i32, number: i32);
        cuDeviceGetName(name: *mut u8, size: i32, device: i32);
        cuDeviceGetAttribute(value: *mut i32, which: i32, device: i32);
        cuDeviceTotalMem_v2(bytes: *mut usize, device: i32);
        cuDevicePrimaryCtxRetain(context: *mut Handle, device: i32);
        cuDevicePrimaryCtxRelease_v2(device: i32);
        cuCtxSetCurrent(context: Handle);
        cuCtxSynchronize();
        cuMemAlloc_v2(address: *mut u64, size: usize);
        cuMemFree_v2(address: u64);
        cuMemcpyHtoD_v2(to: u64, from: *const u8, size: usize);
        cuMemcpyDtoH_v2(to: *mut u8, from: u64, size: usize);
        cuModuleLoadDataEx(module: *mut Handle, image: *const u8, count: u32, options: *mut i32, values: *mut Handle);
        cuModuleUnload(module: Handle);
        cuModuleGetFunction(function: *mut Handle, module: Handle, name: *const c_char);
        cuFuncGetAttribute(value: *mut i32, which: i32, function: Handle);
        cuFuncSetAttribute(function: Handle, which: i32, value: i32);
        cuLaunchKernel(
            function: Handle, a: u32, b: u32, c: u32, x: u32, y: u32, z: u32, shared: u32,
            stream: Handle, params: *mut Handle, extra: *mut Handle
        );
        cuStreamCreate(stream: *mut Handle, flags: u32);
        cuStreamDestroy_v2(stream: Handle);
        cuStreamBeginCapture_v2(stream: Handle, mode: i32);
        cuStreamEndCapture(stream: Handle, graph: *mut Handle);
        cuGraphInstantiateWithFlags(executable: *mut Handle, graph: Handle, flags: u64);
        cuGraphDestroy(graph: Handle);
        cuGraphLaunch(executable: Handle, stream: Handle);
        cuGraphExecDestroy(executable: Handle);
    }
}

pub mod status {
    pub const OUT_OF_MEMORY: i32 = 2;
    pub const NO_DEVICE: i32 = 100;
    pub const INVALID_IMAGE: i32 = 200;
    pub const JIT_COMPILER_NOT_FOUND: i32 = 221;
    pub const UNSUPPORTED_PTX_VERSION: i32 = 222;
    pub const LAUNCH_OUT_OF_RESOURCES: i32 = 701;
    /// A bad address, a timeout, an assertion, a bad stack or instruction, or a failure with no name.
    pub const KERNEL_STOPPED: [i32; 8] = [700, 702, 710, 714, 715, 716, 717, 719];
}

pub mod device_attribute {
    pub const MAX_THREADS_PER_BLOCK: i32 = 1;
    pub const MAX_BLOCK_DIM: [i32; 3] = [2, 3, 4];
    pub const MAX_GRID_DIM: [i32; 3] = [5, 6, 7];
    pub const MAX_SHARED_MEMORY_PER_BLOCK: i32 = 8;
    pub const COMPUTE_CAPABILITY_MAJOR: i32 = 75;
    pub const COMPUTE_CAPABILITY_MINOR: i32 = 76;
    pub const MAX_SHARED_MEMORY_PER_BLOCK_OPTIN: i32 = 97;
}

pub mod function_attribute {
    pub const MAX_THREADS_PER_BLOCK: i32 = 0;
    pub const SHARED_SIZE_BYTES: i32 = 1;
    pub const MAX_DYNAMIC_SHARED_SIZE_BYTES: i32 = 8;
}

pub mod jit_option {
    pub const ERROR_LOG_BUFFER: i32 = 5;
    pub const ERROR_LOG_BUFFER_SIZE_BYTES: i32 = 6;
}

const FILES: &[&str] = if cfg!(windows) { &["nvcuda.dll"] } else { &["libcuda.so", "libcuda.so.1"] };

impl Driver {
    pub fn get() -> Result<&'static Driver> {
        static LOADED: OnceLock<Option<Driver>> = OnceLock::new();
        let open = || Driver::open(FILES).filter(|found| found.cuDevicePrimaryCtxRelease_v2.is_some());
        let advice = "no driver for CUDA 11 or later was found: install NVIDIA's driver, or try `--target opencl`";
        LOADED.get_or_init(open).as_ref().ok_or_else(|| Error::Unavailable(advice.to_owned()))
    }

    /// The driver's name for a status, with its number.
    pub fn describe(&self, status: i32) -> String {
        let mut name = std::ptr::null();
        // SAFETY: it writes one pointer, to text that ends in zero and lasts as long as the driver does.
        match unsafe { self.cuGetErrorName(status, &mut name) } {
            0 => format!("{} ({status})", unsafe { CStr::from_ptr(name) }.to_string_lossy()),
            _ => format!("status {status}"),
        }
    }

    pub fn check(&self, status: i32) -> Result<()> {
        match status {
            0 => Ok(()),
            status::OUT_OF_MEMORY => Err(Error::OutOfMemory),
            _ if status::KERNEL_STOPPED.contains(&status) => Err(Error::Crashed(self.describe(status))),
            _ => Err(Error::Fault(format!("the CUDA driver answered {}", self.describe(status)))),
        }
    }
}
