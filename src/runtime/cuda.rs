//! CUDA devices, through the driver's API. Everything goes on the default stream, so it runs in order.

#![allow(unsafe_code)]

use super::device::{Argument, Buffer, Description, Device, Error, Grid, Limits, Memory, Result};
pub use super::nvrtc::compile;
use super::nvrtc::{self, c_string};
use cudarc::driver::sys::CUdevice_attribute::{self, *};
use cudarc::driver::sys::CUfunction_attribute::{self, *};
use cudarc::driver::sys::CUjit_option::{CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES};
use cudarc::driver::sys::CUresult::{self, *};
use cudarc::driver::sys::{self, CUdevice, CUfunction, CUmodule};
use rustc_hash::FxHashMap;
use std::ffi::c_void;
use std::ptr;
use std::sync::OnceLock;

/// A kernel has to ask for more shared memory than this.
const DEFAULT_SHARED_BYTES: u64 = 48 << 10;

fn check(status: CUresult) -> Result<()> {
    match status {
        CUDA_SUCCESS => Ok(()),
        CUDA_ERROR_OUT_OF_MEMORY => Err(Error::OutOfMemory),
        CUDA_ERROR_ILLEGAL_ADDRESS
        | CUDA_ERROR_MISALIGNED_ADDRESS
        | CUDA_ERROR_INVALID_ADDRESS_SPACE
        | CUDA_ERROR_ILLEGAL_INSTRUCTION
        | CUDA_ERROR_HARDWARE_STACK_ERROR
        | CUDA_ERROR_ASSERT
        | CUDA_ERROR_LAUNCH_TIMEOUT
        | CUDA_ERROR_LAUNCH_FAILED => Err(Error::Crashed(format!("{status:?}"))),
        _ => Err(Error::Fault(format!("the CUDA driver answered {status:?}"))),
    }
}

/// Text that the driver has written, up to its zero.
fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// cudarc panics on a library or a function that is missing, so this comes before any other call.
fn devices() -> Result<Vec<CUdevice>> {
    static IS_PRESENT: OnceLock<bool> = OnceLock::new();
    let missing = |text: &str| Err(Error::Unavailable(text.to_owned()));
    // SAFETY: opening the driver has no preconditions. The symbol, the newest that irc calls, is only looked up.
    let is_present =
        || unsafe { sys::is_culib_present() && sys::culib().get::<*const ()>(b"cuDevicePrimaryCtxRelease_v2").is_ok() };
    if !IS_PRESENT.get_or_init(is_present) {
        return missing("no driver for CUDA 11 or later was found: install NVIDIA's driver, or try `--target opencl`");
    }
    let mut count = 0;
    // SAFETY: the flags must be zero.
    match unsafe { sys::cuInit(0) } {
        // SAFETY: it writes one `int`.
        CUDA_SUCCESS => check(unsafe { sys::cuDeviceGetCount(&mut count) })?,
        CUDA_ERROR_NO_DEVICE => {}
        status => return missing(&format!("the CUDA driver did not start ({status:?}): check it with `nvidia-smi`")),
    }
    if count <= 0 {
        return missing("no CUDA device was found: check `nvidia-smi` and `CUDA_VISIBLE_DEVICES`");
    }
    let get = |number| {
        let mut device = 0;
        // SAFETY: it writes one handle.
        check(unsafe { sys::cuDeviceGet(&mut device, number) }).map(|()| device)
    };
    (0..count).map(get).collect()
}

fn attribute(device: CUdevice, which: CUdevice_attribute) -> Result<u64> {
    let mut value = 0;
    // SAFETY: it writes one `int`.
    check(unsafe { sys::cuDeviceGetAttribute(&mut value, which, device) })?;
    Ok(value.max(0) as u64)
}

/// The compute capability, such as 86.
fn capability(device: CUdevice) -> Result<i32> {
    let major = attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR)?;
    Ok((major * 10 + attribute(device, CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR)?) as i32)
}

fn describe(device: CUdevice) -> Result<Description> {
    let (mut name, mut memory) = ([0u8; 256], 0);
    // SAFETY: it writes no more bytes than it is told there are.
    check(unsafe { sys::cuDeviceGetName(name.as_mut_ptr().cast(), name.len() as i32, device) })?;
    // SAFETY: it writes one size.
    check(unsafe { sys::cuDeviceTotalMem_v2(&mut memory, device) })?;
    let get = |which| attribute(device, which);
    let limits = Limits {
        blocks: [
            get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_X)?,
            get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Y)?,
            get(CU_DEVICE_ATTRIBUTE_MAX_GRID_DIM_Z)?,
        ],
        threads: [
            get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_X)?,
            get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Y)?,
            get(CU_DEVICE_ATTRIBUTE_MAX_BLOCK_DIM_Z)?,
        ],
        threads_in_all: get(CU_DEVICE_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
        shared: get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK)?
            .max(get(CU_DEVICE_ATTRIBUTE_MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?),
        allocation: memory as u64,
    };
    Ok(Description { name: format!("{} (sm_{})", text(&name), capability(device)?), memory: memory as u64, limits })
}

/// The devices in the order of their numbers.
pub fn list() -> Result<Vec<Description>> {
    devices()?.into_iter().map(describe).collect()
}

/// What to compile for: the architecture that is asked for, or the newest that the device and NVRTC share.
fn choose_arch(number: usize, own: i32, asked: Option<&str>) -> Result<String> {
    let Some(asked) = asked else {
        let newest = nvrtc::capabilities()?.into_iter().filter(|&known| known <= own).max();
        let too_old =
            || format!("CUDA device {number} is sm_{own}, which this NVRTC has dropped: install an older one");
        return newest.map(|newest| format!("sm_{newest}")).ok_or_else(|| Error::Unavailable(too_old()));
    };
    // Plain PTX runs on every later device, that with `f` on later ones of its family, and with `a` on none.
    let (needed, suffix) = nvrtc::parse_arch(asked)?;
    if own < needed || (suffix == "a" && own != needed) || (suffix == "f" && own / 10 != needed / 10) {
        let message = format!("CUDA device {number} is sm_{own}, so it cannot run `-arch={asked}`: leave `-arch` out");
        return Err(Error::Unavailable(message));
    }
    Ok(asked.to_owned())
}

pub fn open(number: usize, arch: Option<&str>) -> Result<Box<dyn Device>> {
    let devices = devices()?;
    let device = *devices.get(number).ok_or_else(|| Error::no_such_device("CUDA", number, devices.len()))?;
    let (arch, limits) = (choose_arch(number, capability(device)?, arch)?, describe(device)?.limits);
    let mut context = ptr::null_mut();
    // SAFETY: it writes one handle, which `drop` releases.
    let status = unsafe { sys::cuDevicePrimaryCtxRetain(&mut context, device) };
    if status != CUDA_SUCCESS {
        let message = format!("CUDA device {number} cannot be opened ({status:?}): try another with `--device`");
        return Err(Error::Unavailable(message));
    }
    let (modules, kernels, sizes) = Default::default();
    let cuda = Cuda { device, arch, limits, modules, kernels, sizes };
    // SAFETY: the context is live. A `dyn Device` is not `Send`, so all later calls are on this thread.
    check(unsafe { sys::cuCtxSetCurrent(context) })?;
    Ok(Box::new(cuda))
}

struct Kernel {
    function: CUfunction,
    static_shared: u64,
    /// The registers that it needs may allow fewer threads than the device does.
    max_threads: u64,
    /// The dynamic shared memory that it may be launched with, so far.
    allowed_shared: u64,
}

impl Kernel {
    fn find(module: CUmodule, symbol: &str) -> Result<Kernel> {
        let (symbol, mut function) = (c_string(symbol)?, ptr::null_mut());
        // SAFETY: the module is loaded, the name ends in zero, and it writes one handle.
        check(unsafe { sys::cuModuleGetFunction(&mut function, module, symbol.as_ptr()) })?;
        let get = |which: CUfunction_attribute| {
            let mut value = 0;
            // SAFETY: the function is loaded, and it writes one `int`.
            check(unsafe { sys::cuFuncGetAttribute(&mut value, which, function) }).map(|()| value.max(0) as u64)
        };
        let static_shared = get(CU_FUNC_ATTRIBUTE_SHARED_SIZE_BYTES)?;
        let allowed_shared = DEFAULT_SHARED_BYTES.saturating_sub(static_shared);
        Ok(Kernel {
            function,
            static_shared,
            max_threads: get(CU_FUNC_ATTRIBUTE_MAX_THREADS_PER_BLOCK)?,
            allowed_shared,
        })
    }
}

struct Cuda {
    device: CUdevice,
    arch: String,
    limits: Limits,
    modules: Vec<CUmodule>,
    kernels: Vec<Kernel>,
    /// The size of each live buffer. A buffer is its address on the device.
    sizes: FxHashMap<Buffer, usize>,
}

impl Cuda {
    /// The address of a buffer that is live and has at least `size` bytes.
    fn address(&self, buffer: Buffer, size: usize) -> Result<u64> {
        match self.sizes.get(&buffer) {
            Some(&own) if own >= size => Ok(buffer.0),
            _ => Err(Error::Fault("a CUDA buffer was used after it was freed, or past its end".to_owned())),
        }
    }

    fn load(&mut self, ptx: &str) -> Result<CUmodule> {
        let (ptx, mut module, mut log) = (c_string(ptx)?, ptr::null_mut(), vec![0u8; 1 << 16]);
        let mut options = [CU_JIT_ERROR_LOG_BUFFER, CU_JIT_ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values: [*mut c_void; 2] = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len())];
        // SAFETY: the PTX ends in zero, and the two options give the log's address and, in place of one, its size.
        let status = unsafe {
            sys::cuModuleLoadDataEx(&mut module, ptx.as_ptr().cast(), 2, options.as_mut_ptr(), values.as_mut_ptr())
        };
        let log = text(&log);
        match status {
            CUDA_SUCCESS => self.modules.push(module),
            CUDA_ERROR_OUT_OF_MEMORY => return Err(Error::OutOfMemory),
            CUDA_ERROR_UNSUPPORTED_PTX_VERSION => {
                let message = "NVRTC is newer than the CUDA driver: update the driver, or install the NVRTC of the \
                    CUDA version that `nvidia-smi` shows";
                return Err(Error::Unavailable(message.to_owned()));
            }
            CUDA_ERROR_JIT_COMPILER_NOT_FOUND => {
                let message = "the CUDA driver's PTX compiler was not found: install libnvidia-ptxjitcompiler";
                return Err(Error::Unavailable(message.to_owned()));
            }
            _ => return Err(Error::rejected("the CUDA driver", &format!("{status:?}\n{log}"))),
        }
        Ok(module)
    }
}

impl Memory for Cuda {
    fn largest(&self) -> u64 {
        self.limits.allocation
    }

    fn allocate(&mut self, size: usize) -> Result<Buffer> {
        let mut address = 0;
        // SAFETY: it writes one address.
        check(unsafe { sys::cuMemAlloc_v2(&mut address, size) })?;
        self.sizes.insert(Buffer(address), size);
        Ok(Buffer(address))
    }

    fn free(&mut self, buffer: Buffer) {
        if self.sizes.remove(&buffer).is_some() {
            // SAFETY: the buffer was live, and can no longer be named.
            unsafe { sys::cuMemFree_v2(buffer.0) };
        }
    }

    fn copy_in(&mut self, to: Buffer, bytes: &[u8]) -> Result<()> {
        let address = self.address(to, bytes.len())?;
        // SAFETY: both sides have that many bytes, and the driver has read them all when it returns.
        check(unsafe { sys::cuMemcpyHtoD_v2(address, bytes.as_ptr().cast(), bytes.len()) })
    }

    fn copy_out(&mut self, from: Buffer, bytes: &mut [u8]) -> Result<()> {
        let address = self.address(from, bytes.len())?;
        // SAFETY: both sides have that many bytes, and the copy is complete when it returns.
        check(unsafe { sys::cuMemcpyDtoH_v2(bytes.as_mut_ptr().cast(), address, bytes.len()) })
    }

    fn finish(&mut self) -> Result<()> {
        // SAFETY: it takes nothing, and the context is current.
        check(unsafe { sys::cuCtxSynchronize() })
    }
}

impl Device for Cuda {
    fn build(&mut self, source: &str, symbols: &[&str]) -> Result<usize> {
        let module = self.load(&compile(source, Some(&self.arch))?)?;
        self.kernels.extend(symbols.iter().map(|symbol| Kernel::find(module, symbol)).collect::<Result<Vec<_>>>()?);
        Ok(self.kernels.len() - symbols.len())
    }

    fn launch(&mut self, kernel: usize, arguments: &[Argument], grid: &Grid) -> Result<()> {
        let word = |argument: &Argument| match argument {
            Argument::Buffer(buffer) => self.address(*buffer, 0),
            Argument::Scalar { bytes, .. } => Ok(u64::from_ne_bytes(*bytes)),
        };
        let mut words = arguments.iter().map(word).collect::<Result<Vec<u64>>>()?;
        let mut pointers: Vec<*mut c_void> = words.iter_mut().map(|word| ptr::from_mut(word).cast()).collect();
        let Kernel { function, static_shared, max_threads, allowed_shared } = &mut self.kernels[kernel];
        self.limits.check(grid, *static_shared)?;
        let (threads, shared) = (grid.threads.iter().product::<u64>(), grid.shared.unwrap_or(0));
        let too_many = format_args!("this launch has {threads} threads in a block");
        if threads > *max_threads {
            return Err(Error::TooLarge(format!("{too_many}, and the device has registers for {max_threads}")));
        }
        if shared > *allowed_shared {
            let which = CU_FUNC_ATTRIBUTE_MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the function is loaded.
            check(unsafe { sys::cuFuncSetAttribute(*function, which, shared as i32) })?;
            *allowed_shared = shared;
        }
        let [[a, b, c], [x, y, z]] = [grid.blocks, grid.threads].map(|sizes| sizes.map(|size| size as u32));
        let (stream, params, extra) = (ptr::null_mut(), pointers.as_mut_ptr(), ptr::null_mut());
        // SAFETY: each parameter has a pointer to eight bytes, which none is larger than, and the driver copies
        // them before it returns. A bad access by the kernel stays on the device, and comes back as an error.
        match unsafe { sys::cuLaunchKernel(*function, a, b, c, x, y, z, shared as u32, stream, params, extra) } {
            CUDA_ERROR_LAUNCH_OUT_OF_RESOURCES => {
                Err(Error::TooLarge(format!("{too_many}, which need more registers than the device has")))
            }
            status => check(status),
        }
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        _ = self.finish();
        // SAFETY: all of these are live, no kernel is running, and nothing uses them afterwards.
        unsafe {
            self.sizes.keys().for_each(|buffer| _ = sys::cuMemFree_v2(buffer.0));
            self.modules.iter().for_each(|&module| _ = sys::cuModuleUnload(module));
            sys::cuDevicePrimaryCtxRelease_v2(self.device);
        }
    }
}
