//! OpenCL devices. The loader is opened on first use, with its symbols kept local, so the LLVM inside
//! a driver never meets irc's own.

#![allow(unsafe_code)]

use super::device::{Argument, Buffer, Description, Device, Error, Grid, Image, Limits, Memory, Result};
use opencl3::command_queue::CommandQueue;
use opencl3::context::Context;
use opencl3::device::{
    self as cl, CL_DEVICE_TYPE_ALL, CL_DEVICE_TYPE_CPU, CL_DEVICE_TYPE_GPU, CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT,
};
use opencl3::error_codes::{self as code, ClError};
use opencl3::kernel::{Kernel, set_kernel_arg};
use opencl3::memory::{self, CL_MEM_READ_WRITE, ClMem};
use opencl3::program::Program;
use opencl3::types::CL_BLOCKING;
use rustc_hash::FxHashMap;
use std::ptr;

impl From<ClError> for Error {
    fn from(error: ClError) -> Error {
        match error.0 {
            code::CL_MEM_OBJECT_ALLOCATION_FAILURE | code::CL_OUT_OF_HOST_MEMORY | code::CL_INVALID_BUFFER_SIZE => {
                Error::OutOfMemory
            }
            // These are how drivers report a bad access by an earlier kernel.
            code::CL_OUT_OF_RESOURCES
            | code::CL_INVALID_COMMAND_QUEUE
            | code::CL_EXEC_STATUS_ERROR_FOR_EVENTS_IN_WAIT_LIST => Error::Crashed(error.to_string()),
            _ => Error::Fault(format!("the OpenCL driver answered {error}")),
        }
    }
}

/// A wrapper such as `oclgrind` preloads its own OpenCL, and crashes if another driver is opened beside it.
#[cfg(unix)]
fn prefer_preloaded_driver() {
    const SETTING: &str = "OPENCL_DYLIB_PATH";
    static ONCE: std::sync::Once = std::sync::Once::new();
    // SAFETY: the symbol is only looked up. No driver has started a thread yet, and irc's own threads read the
    // environment only through the standard library, which locks it.
    ONCE.call_once(|| unsafe {
        let is_preloaded = libloading::os::unix::Library::this().get::<*const ()>("clGetPlatformIDs").is_ok();
        if is_preloaded && std::env::var_os(SETTING).is_none() {
            // An empty path opens the program itself, with all that was preloaded.
            std::env::set_var(SETTING, "");
        }
    });
}

/// A driver for a CPU keeps the arrays of a whole block on one thread's stack, and crashes if they do not fit.
const MAX_STACK_BYTES: u64 = 4 << 20;

/// The devices of all platforms, with GPUs first so that the default is a GPU where there is one.
fn devices() -> Result<Vec<cl::Device>> {
    let missing = |what: &str| {
        let advice = "install your GPU's OpenCL driver, or PoCL to run kernels on the CPU";
        Error::Unavailable(format!("{what}: {advice}"))
    };
    #[cfg(unix)]
    prefer_preloaded_driver();
    let platforms = match opencl3::platform::get_platforms() {
        Err(ClError(code::DLOPEN_RUNTIME_LOAD_FAILED)) => return Err(missing("the OpenCL library was not found")),
        found => found.unwrap_or_default(),
    };
    let ids = platforms.iter().flat_map(|platform| platform.get_devices(CL_DEVICE_TYPE_ALL).unwrap_or_default());
    let mut devices: Vec<_> = ids.map(cl::Device::new).collect();
    devices.sort_by_key(|device| !device.dev_type().is_ok_and(|kind| kind & CL_DEVICE_TYPE_GPU != 0));
    if devices.is_empty() { Err(missing("no OpenCL device was found")) } else { Ok(devices) }
}

fn limits(device: &cl::Device) -> Result<Limits> {
    let sizes = device.max_work_item_sizes()?;
    Ok(Limits {
        // OpenCL states no limit, but kernels hold the index of a block in an `int`.
        blocks: [i32::MAX as u64; 3],
        threads: [0, 1, 2].map(|axis| sizes.get(axis).map_or(1, |&size| size as u64)),
        threads_in_all: device.max_work_group_size()? as u64,
        shared: device.local_mem_size()?,
        allocation: device.max_mem_alloc_size()?,
    })
}

/// The devices in the order of their numbers.
pub fn list() -> Result<Vec<Description>> {
    let describe = |device: &cl::Device| {
        let name = device.name()?.trim().to_owned();
        Ok(Description { capability: None, name, memory: device.global_mem_size()?, limits: limits(device)? })
    };
    devices()?.iter().map(describe).collect()
}

pub fn open(number: usize) -> Result<Box<dyn Device>> {
    let devices = devices()?;
    let device = *devices.get(number).ok_or_else(|| Error::no_such_device("OpenCL", number, devices.len()))?;
    let busy = |error: ClError| {
        Error::Unavailable(format!("OpenCL device {number} cannot be opened ({error}): try another with `--device`"))
    };
    let context = Context::from_device(&device).map_err(busy)?;
    // Its successor needs OpenCL 2.0, which many drivers lack.
    #[allow(deprecated)]
    let queue = CommandQueue::create_default(&context, 0).map_err(busy)?;
    let (kernels, buffers, views) = Default::default();
    let (limits, alignment) = (limits(&device)?, (device.mem_base_addr_align()? as usize / 8).max(1));
    Ok(Box::new(OpenCl { kernels, buffers, views, allocated: 0, queue, context, limits, alignment, device }))
}

struct OpenCl {
    /// Each with the bytes of its static shared memory.
    kernels: Vec<(Kernel, u64)>,
    buffers: FxHashMap<Buffer, memory::Buffer<u8>>,
    /// For an allocation, the sub-buffer that has been made for each offset and size.
    views: FxHashMap<Buffer, FxHashMap<[usize; 2], Buffer>>,
    allocated: u64,
    alignment: usize,
    queue: CommandQueue,
    context: Context,
    device: cl::Device,
    limits: Limits,
}

fn freed() -> Error {
    Error::Fault("an OpenCL buffer was used after it was freed".to_owned())
}

impl OpenCl {
    fn add(&mut self, buffer: memory::Buffer<u8>) -> Buffer {
        self.allocated += 1;
        self.buffers.insert(Buffer(self.allocated), buffer);
        Buffer(self.allocated)
    }
}

impl Memory for OpenCl {
    fn largest(&self) -> u64 {
        self.limits.allocation
    }

    fn allocate(&mut self, size: usize) -> Result<Buffer> {
        // SAFETY: no host pointer is given, and the flags ask for none.
        let created = unsafe { memory::Buffer::create(&self.context, CL_MEM_READ_WRITE, size, ptr::null_mut()) };
        let created = created.map_err(|error| match error.0 {
            code::CL_OUT_OF_RESOURCES => Error::OutOfMemory,
            _ => error.into(),
        })?;
        Ok(self.add(created))
    }

    fn free(&mut self, buffer: Buffer) {
        let views = self.views.remove(&buffer).unwrap_or_default();
        views.values().chain([&buffer]).for_each(|each| _ = self.buffers.remove(each));
    }

    fn alignment(&self) -> usize {
        self.alignment
    }

    fn view(&mut self, whole: Buffer, offset: usize, size: usize) -> Result<Buffer> {
        if let Some(&known) = self.views.get(&whole).and_then(|views| views.get(&[offset, size])) {
            return Ok(known);
        }
        // SAFETY: the buffer is live, and the driver checks the region against its size.
        let part = unsafe { self.buffers.get(&whole).ok_or_else(freed)?.create_sub_buffer(0, offset, size) }?;
        let view = self.add(part);
        self.views.entry(whole).or_default().insert([offset, size], view);
        Ok(view)
    }

    fn copy_in(&mut self, to: Buffer, bytes: &[u8]) -> Result<()> {
        let buffer = self.buffers.get_mut(&to).ok_or_else(freed)?;
        // SAFETY: the copy blocks, so `bytes` outlives it, and the driver checks the size of the buffer.
        unsafe { self.queue.enqueue_write_buffer(buffer, CL_BLOCKING, 0, bytes, &[]) }?;
        Ok(())
    }

    fn copy_out(&mut self, from: Buffer, bytes: &mut [u8]) -> Result<()> {
        let buffer = self.buffers.get(&from).ok_or_else(freed)?;
        // SAFETY: the copy blocks, so `bytes` outlives it, and the driver checks the size of the buffer.
        unsafe { self.queue.enqueue_read_buffer(buffer, CL_BLOCKING, 0, bytes, &[]) }?;
        Ok(())
    }

    fn finish(&mut self) -> Result<()> {
        Ok(self.queue.finish()?)
    }
}

impl Device for OpenCl {
    fn load(&mut self, images: &[Image], symbols: &[&str]) -> Result<()> {
        let source = String::from_utf8_lossy(images.first().map_or(&[], |image| &image.bytes));
        if source.starts_with("#pragma OPENCL EXTENSION cl_khr_fp64")
            && !self.device.extensions()?.contains("cl_khr_fp64")
        {
            let message = "this OpenCL device has no `float64`: use `float32`, or try another with `--device`";
            return Err(Error::TooLarge(message.to_owned()));
        }
        // Some drivers print a count of warnings on standard error, and none is about the user's own text.
        let mut options = "-w".to_owned();
        if self.device.single_fp_config()? & CL_FP_CORRECTLY_ROUNDED_DIVIDE_SQRT != 0 {
            options += " -cl-fp32-correctly-rounded-divide-sqrt";
        }
        let (id, mut program) = (self.device.id(), Program::create_from_source(&self.context, &source)?);
        if let Err(error) = program.build(&[id], &options) {
            let log = program.get_build_log(id).unwrap_or_default();
            return Err(Error::rejected("the OpenCL driver", &format!("{error}\n{log}")));
        }
        let kernel = |symbol: &&str| {
            let kernel = Kernel::create(&program, symbol)?;
            let shared = kernel.get_local_mem_size(id)?;
            Ok((kernel, shared))
        };
        self.kernels = symbols.iter().map(kernel).collect::<Result<_>>()?;
        Ok(())
    }

    fn launch(&mut self, kernel: usize, arguments: &[Argument], grid: &Grid) -> Result<()> {
        let (kernel, static_shared) = &self.kernels[kernel];
        self.limits.check(grid, *static_shared)?;
        let private = grid.private.saturating_mul(grid.threads.iter().product());
        if private > MAX_STACK_BYTES && self.device.dev_type()? & CL_DEVICE_TYPE_CPU != 0 {
            let asked = format!("the threads of a block have {private} bytes of their own in all");
            return Err(Error::TooLarge(format!("{asked}, and this device allows {MAX_STACK_BYTES}")));
        }
        for (position, argument) in (0..).zip(arguments) {
            match argument {
                Argument::Buffer(buffer) => {
                    let handle = self.buffers.get(buffer).ok_or_else(freed)?.get();
                    // SAFETY: the handle is that of a live buffer in the kernel's context.
                    unsafe { kernel.set_arg(position, &handle) }?;
                }
                Argument::Scalar { bytes, size } => {
                    let bytes = &bytes[..*size];
                    // SAFETY: the driver copies the bytes at once, and checks their number against the parameter.
                    unsafe { set_kernel_arg(kernel.get(), position, bytes.len(), bytes.as_ptr().cast()) }
                        .map_err(ClError)?;
                }
            }
        }
        if let Some(bytes) = grid.shared {
            // SAFETY: only a size is given, which may not be zero.
            unsafe { kernel.set_arg_local_buffer(arguments.len() as u32, bytes.max(1) as usize) }?;
        }
        let local = grid.threads.map(|threads| threads as usize);
        let global = [0, 1, 2].map(|axis| local[axis].saturating_mul(grid.blocks[axis] as usize));
        // SAFETY: both arrays have three sizes, and every argument is set. The kernel checks each access that
        // is not proved in bounds, unless the user has turned that off.
        let started = unsafe {
            self.queue.enqueue_nd_range_kernel(kernel.get(), 3, ptr::null(), global.as_ptr(), local.as_ptr(), &[])
        };
        started.map(drop).map_err(|error| match error.0 {
            code::CL_INVALID_WORK_GROUP_SIZE | code::CL_INVALID_GLOBAL_WORK_SIZE | code::CL_OUT_OF_RESOURCES => {
                let threads: usize = local.iter().product();
                Error::TooLarge(format!(
                    "the device cannot run this kernel with {threads} threads in a block ({error})"
                ))
            }
            _ => error.into(),
        })
    }
}

impl Drop for OpenCl {
    fn drop(&mut self) {
        // After an error, a driver's threads could otherwise still be at work while the process ends.
        _ = self.queue.finish();
    }
}
