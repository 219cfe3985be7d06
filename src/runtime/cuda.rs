//! CUDA devices, through the driver's API. Everything goes on the default stream, so it runs in order.

#![allow(unsafe_code)]

use super::cuda_driver::{Driver, Handle, device_attribute, function_attribute, jit_option, status};
use super::cuda_graph::{Graph, Launch};
use super::device::{Argument, Buffer, Description, Device, Error, Grid, Image, Limits, Memory, Result};
use super::nvrtc::{self, c_string, text};
pub use super::nvrtc::{compile, parse_arch};
use std::collections::BTreeMap;
use std::ffi::c_void;
use std::ptr;

/// A kernel has to ask for more shared memory than this.
const DEFAULT_SHARED_BYTES: u64 = 48 << 10;

/// The most launches in a graph. A run with more is a loop, and its record would grow without end.
const MAX_RECORDED: usize = 1 << 14;

fn devices(driver: &Driver) -> Result<Vec<i32>> {
    let missing = |text: &str| Err(Error::Unavailable(text.to_owned()));
    let mut count = 0;
    // SAFETY: the flags must be zero.
    match unsafe { driver.cuInit(0) } {
        // SAFETY: it writes one `int`.
        0 => driver.check(unsafe { driver.cuDeviceGetCount(&mut count) })?,
        status::NO_DEVICE => {}
        status => {
            let why = driver.describe(status);
            return missing(&format!("the CUDA driver did not start, with {why}: check it with `nvidia-smi`"));
        }
    }
    if count <= 0 {
        return missing("no CUDA device was found: check `nvidia-smi` and `CUDA_VISIBLE_DEVICES`");
    }
    let get = |number| {
        let mut device = 0;
        // SAFETY: it writes one handle.
        driver.check(unsafe { driver.cuDeviceGet(&mut device, number) }).map(|()| device)
    };
    (0..count).map(get).collect()
}

fn attribute(driver: &Driver, device: i32, which: i32) -> Result<u64> {
    let mut value = 0;
    // SAFETY: it writes one `int`.
    driver.check(unsafe { driver.cuDeviceGetAttribute(&mut value, which, device) })?;
    Ok(value.max(0) as u64)
}

/// The compute capability, such as 86.
fn capability(driver: &Driver, device: i32) -> Result<i32> {
    let major = attribute(driver, device, device_attribute::COMPUTE_CAPABILITY_MAJOR)?;
    Ok((major * 10 + attribute(driver, device, device_attribute::COMPUTE_CAPABILITY_MINOR)?) as i32)
}

fn describe(driver: &Driver, device: i32) -> Result<Description> {
    use device_attribute::*;
    let (mut name, mut memory) = ([0u8; 256], 0);
    // SAFETY: it writes no more bytes than it is told there are.
    driver.check(unsafe { driver.cuDeviceGetName(name.as_mut_ptr(), name.len() as i32, device) })?;
    // SAFETY: it writes one size.
    driver.check(unsafe { driver.cuDeviceTotalMem_v2(&mut memory, device) })?;
    let get = |which| attribute(driver, device, which);
    let along = |[x, y, z]: [i32; 3]| Ok::<_, Error>([get(x)?, get(y)?, get(z)?]);
    let limits = Limits {
        blocks: along(MAX_GRID_DIM)?,
        threads: along(MAX_BLOCK_DIM)?,
        threads_in_all: get(MAX_THREADS_PER_BLOCK)?,
        shared: get(MAX_SHARED_MEMORY_PER_BLOCK)?.max(get(MAX_SHARED_MEMORY_PER_BLOCK_OPTIN)?),
        allocation: memory as u64,
    };
    let own = capability(driver, device)?;
    Ok(Description {
        name: format!("{} (sm_{own})", text(&name)),
        memory: memory as u64,
        capability: Some(own),
        limits,
    })
}

/// The devices in the order of their numbers.
pub fn list() -> Result<Vec<Description>> {
    let driver = Driver::get()?;
    devices(driver)?.into_iter().map(|device| describe(driver, device)).collect()
}

/// Whether a device of the capability `own` runs code for `arch`. Plain PTX runs on every later device, machine
/// code and PTX with `f` on later ones of its family, and anything with `a` on none.
fn runs(own: i32, arch: &str, is_machine_code: bool) -> Result<bool> {
    let (needed, suffix) = nvrtc::parse_arch(arch)?;
    let needs_family = is_machine_code || suffix == "f";
    Ok(own >= needed && (suffix != "a" || own == needed) && (!needs_family || own / 10 == needed / 10))
}

fn find(driver: &Driver, number: usize) -> Result<i32> {
    let devices = devices(driver)?;
    devices.get(number).copied().ok_or_else(|| Error::no_such_device("CUDA", number, devices.len()))
}

fn image(source: &str, arch: &str, is_machine_code: bool) -> Result<Image> {
    let bytes = nvrtc::image(source, Some(arch), is_machine_code)?.into();
    Ok(Image { arch: arch.to_owned(), is_machine_code, bytes })
}

/// Compiles for one device of this machine. A driver takes machine code from any NVRTC of its major version, but
/// refuses the PTX of a newer one. So PTX is left for a device that is newer than NVRTC. `least` is the capability
/// that the source's instructions need.
pub fn image_for_device(source: &str, least: i32, number: usize, asked: Option<&str>) -> Result<Image> {
    let driver = Driver::get()?;
    let own = capability(driver, find(driver, number)?)?;
    let (needed, suffix) = asked.map_or(Ok((0, "")), nvrtc::parse_arch)?;
    if let Some(asked) = asked.filter(|asked| runs(own, asked, false) == Ok(false)) {
        let message = format!("CUDA device {number} is sm_{own}, so it cannot run `-arch={asked}`: leave `-arch` out");
        return Err(Error::Unavailable(message));
    }
    if own < least {
        let message = format!("CUDA device {number} is sm_{own}, and the kernels need the tensor cores of sm_{least}");
        return Err(Error::Unavailable(message));
    }
    let newest = nvrtc::capabilities()?.into_iter().filter(|&known| known <= own).max();
    let too_old = || format!("CUDA device {number} is sm_{own}, which this NVRTC has dropped: install an older one");
    let chosen = if suffix.is_empty() { newest.ok_or_else(|| Error::Unavailable(too_old()))? } else { needed };
    image(source, &format!("sm_{chosen}{suffix}"), chosen / 10 == own / 10)
}

/// The oldest architecture that NVRTC knows, of those with at least this capability.
pub fn oldest_arch(least: i32) -> Result<String> {
    Ok(format!("sm_{}", nvrtc::capabilities()?.into_iter().find(|&known| known >= least).unwrap_or(least)))
}

/// Compiles for other machines too: machine code, and PTX for later GPUs. With no `-arch` it is for this machine's
/// device, or if there is none, PTX for the oldest GPU that will do.
pub fn images_to_save(source: &str, least: i32, number: usize, asked: Option<&str>) -> Result<Vec<Image>> {
    let first = match asked {
        Some(arch) => image(source, arch, !arch.starts_with("compute_"))?,
        None if list().is_ok() => image_for_device(source, least, number, None)?,
        None => image(source, &oldest_arch(least)?, false)?,
    };
    let ptx = first.is_machine_code.then(|| image(source, &first.arch, false)).transpose()?;
    Ok(std::iter::once(first).chain(ptx).collect())
}

pub fn open(number: usize) -> Result<Box<dyn Device>> {
    let driver = Driver::get()?;
    let device = find(driver, number)?;
    let (capability, limits) = (capability(driver, device)?, describe(driver, device)?.limits);
    let mut context = ptr::null_mut();
    // SAFETY: it writes one handle, which `drop` releases.
    let status = unsafe { driver.cuDevicePrimaryCtxRetain(&mut context, device) };
    if status != 0 {
        let why = driver.describe(status);
        let message = format!("CUDA device {number} cannot be opened, with {why}: try another with `--device`");
        return Err(Error::Unavailable(message));
    }
    let (modules, kernels, sizes, recording, graph) = Default::default();
    Ok(Box::new(Cuda { driver, device, context, capability, limits, modules, kernels, sizes, recording, graph }))
}

struct Kernel {
    function: Handle,
    static_shared: u64,
    /// The registers that it needs may allow fewer threads than the device does.
    max_threads: u64,
    /// The dynamic shared memory that it may be launched with, so far.
    allowed_shared: u64,
}

impl Kernel {
    fn find(driver: &Driver, module: Handle, symbol: &str) -> Result<Kernel> {
        let (symbol, mut function) = (c_string(symbol)?, ptr::null_mut());
        // SAFETY: the module is loaded, the name ends in zero, and it writes one handle.
        driver.check(unsafe { driver.cuModuleGetFunction(&mut function, module, symbol.as_ptr()) })?;
        let get = |which: i32| {
            let mut value = 0;
            // SAFETY: the function is loaded, and it writes one `int`.
            driver
                .check(unsafe { driver.cuFuncGetAttribute(&mut value, which, function) })
                .map(|()| value.max(0) as u64)
        };
        let static_shared = get(function_attribute::SHARED_SIZE_BYTES)?;
        let allowed_shared = DEFAULT_SHARED_BYTES.saturating_sub(static_shared);
        Ok(Kernel {
            function,
            static_shared,
            max_threads: get(function_attribute::MAX_THREADS_PER_BLOCK)?,
            allowed_shared,
        })
    }
}

struct Cuda {
    driver: &'static Driver,
    device: i32,
    context: Handle,
    capability: i32,
    limits: Limits,
    modules: Vec<Handle>,
    kernels: Vec<Kernel>,
    /// The size of each live buffer. A buffer is its address on the device.
    sizes: BTreeMap<Buffer, usize>,
    /// The launches so far, while they are recorded. A copy ends that, since the host may act on what it reads.
    recording: Option<Vec<Launch>>,
    graph: Option<Graph>,
}

impl Cuda {
    /// The driver, with this device's context current. A program may use several devices from one thread.
    fn current(&self) -> Result<&'static Driver> {
        // SAFETY: the context is live until `drop`.
        self.driver.check(unsafe { self.driver.cuCtxSetCurrent(self.context) }).map(|()| self.driver)
    }

    /// The address of a buffer or a view that is live and has at least `size` bytes.
    fn address(&self, buffer: Buffer, size: usize) -> Result<u64> {
        match self.sizes.range(..=buffer).next_back() {
            Some((start, &own)) if (buffer.0 - start.0) as usize + size.max(1) <= own => Ok(buffer.0),
            _ => Err(Error::Fault("a CUDA buffer was used after it was freed, or past its end".to_owned())),
        }
    }

    fn load_module(&mut self, image: &[u8]) -> Result<Handle> {
        let (driver, mut module, mut log) = (self.current()?, ptr::null_mut(), vec![0u8; 1 << 16]);
        let mut options = [jit_option::ERROR_LOG_BUFFER, jit_option::ERROR_LOG_BUFFER_SIZE_BYTES];
        let mut values: [*mut c_void; 2] = [log.as_mut_ptr().cast(), ptr::without_provenance_mut(log.len())];
        // SAFETY: the image is whole, and the two options give the log's address and, in place of one, its size.
        let status = unsafe {
            driver.cuModuleLoadDataEx(&mut module, image.as_ptr(), 2, options.as_mut_ptr(), values.as_mut_ptr())
        };
        let log = text(&log);
        match status {
            0 => self.modules.push(module),
            status::OUT_OF_MEMORY => return Err(Error::OutOfMemory),
            status::INVALID_IMAGE | status::UNSUPPORTED_PTX_VERSION => {
                let message = "NVRTC is newer than the CUDA driver: update the driver, or install the NVRTC of the \
                    CUDA version that `nvidia-smi` shows";
                return Err(Error::Unavailable(message.to_owned()));
            }
            status::JIT_COMPILER_NOT_FOUND => {
                let message = "the CUDA driver's PTX compiler was not found: install libnvidia-ptxjitcompiler";
                return Err(Error::Unavailable(message.to_owned()));
            }
            _ => return Err(Error::rejected("the CUDA driver", &format!("{}\n{log}", driver.describe(status)))),
        }
        Ok(module)
    }
}

impl Memory for Cuda {
    fn largest(&self) -> u64 {
        self.limits.allocation
    }

    fn allocate(&mut self, size: usize) -> Result<Buffer> {
        let (driver, mut address) = (self.current()?, 0);
        // SAFETY: it writes one address.
        driver.check(unsafe { driver.cuMemAlloc_v2(&mut address, size) })?;
        self.sizes.insert(Buffer(address), size);
        Ok(Buffer(address))
    }

    fn free(&mut self, buffer: Buffer) {
        self.recording = None;
        if let (Some(_), Ok(driver)) = (self.sizes.remove(&buffer), self.current()) {
            // SAFETY: the buffer was live, and can no longer be named.
            unsafe { driver.cuMemFree_v2(buffer.0) };
        }
    }

    fn alignment(&self) -> usize {
        crate::runtime::resident::BUFFER_ALIGNMENT
    }

    fn view(&mut self, whole: Buffer, offset: usize, size: usize) -> Result<Buffer> {
        self.address(whole, offset + size).map(|address| Buffer(address + offset as u64))
    }

    fn copy_in(&mut self, to: Buffer, bytes: &[u8]) -> Result<()> {
        let (driver, address) = (self.current()?, self.address(to, bytes.len())?);
        self.recording = None;
        // SAFETY: both sides have that many bytes, and the driver has read them all when it returns.
        driver.check(unsafe { driver.cuMemcpyHtoD_v2(address, bytes.as_ptr(), bytes.len()) })
    }

    fn copy_out(&mut self, from: Buffer, bytes: &mut [u8]) -> Result<()> {
        let (driver, address) = (self.current()?, self.address(from, bytes.len())?);
        self.recording = None;
        // SAFETY: both sides have that many bytes, and the copy is complete when it returns.
        driver.check(unsafe { driver.cuMemcpyDtoH_v2(bytes.as_mut_ptr(), address, bytes.len()) })
    }

    fn finish(&mut self) -> Result<()> {
        let driver = self.current()?;
        // SAFETY: it takes nothing, and the context is current.
        driver.check(unsafe { driver.cuCtxSynchronize() })
    }
}

impl Device for Cuda {
    fn load(&mut self, images: &[Image], symbols: &[&str]) -> Result<()> {
        let own = self.capability;
        let Some(image) = images.iter().find(|image| runs(own, &image.arch, image.is_machine_code) == Ok(true)) else {
            let arch = images.first().map_or("", |image| &image.arch);
            return Err(Error::Unavailable(format!(
                "the kernels are for a GPU of {arch}, and this one is sm_{own}: build them with `-arch=sm_{own}`"
            )));
        };
        // The driver reads PTX up to a zero, which a damaged file may lack.
        let (driver, module) = (self.driver, self.load_module(&[&image.bytes[..], &[0]].concat())?);
        self.kernels = symbols.iter().map(|symbol| Kernel::find(driver, module, symbol)).collect::<Result<_>>()?;
        Ok(())
    }

    fn launch(&mut self, kernel: usize, arguments: &[Argument], grid: &Grid) -> Result<()> {
        let word = |argument: &Argument| match argument {
            Argument::Buffer(buffer) => self.address(*buffer, 0),
            Argument::Scalar { bytes, .. } => Ok(u64::from_ne_bytes(*bytes)),
        };
        let words = arguments.iter().map(word).collect::<Result<Vec<u64>>>()?;
        let driver = self.current()?;
        let Kernel { function, static_shared, max_threads, allowed_shared } = &mut self.kernels[kernel];
        self.limits.check(grid, *static_shared)?;
        let (threads, shared) = (grid.threads.iter().product::<u64>(), grid.shared.unwrap_or(0));
        let too_many = format_args!("this launch has {threads} threads in a block");
        if threads > *max_threads {
            return Err(Error::TooLarge(format!("{too_many}, and the device has registers for {max_threads}")));
        }
        if shared > *allowed_shared {
            let which = function_attribute::MAX_DYNAMIC_SHARED_SIZE_BYTES;
            // SAFETY: the function is loaded.
            driver.check(unsafe { driver.cuFuncSetAttribute(*function, which, shared as i32) })?;
            *allowed_shared = shared;
        }
        let mut launch = Launch { function: *function, grid: *grid, words };
        // SAFETY: the function is loaded, and the arguments are those that its source declares.
        let status = unsafe { launch.start(driver, ptr::null_mut()) };
        self.recording.take_if(|launches| launches.len() == MAX_RECORDED);
        if let Some(launches) = &mut self.recording {
            launches.push(launch);
        }
        match status {
            status::LAUNCH_OUT_OF_RESOURCES => {
                Err(Error::TooLarge(format!("{too_many}, which need more registers than the device has")))
            }
            status => driver.check(status),
        }
    }

    fn start_recording(&mut self) {
        if self.current().is_ok() {
            (self.recording, self.graph) = (Some(Vec::new()), None);
        }
    }

    fn end_recording(&mut self) -> bool {
        let launches = self.recording.take().filter(|launches| launches.len() > 1);
        self.graph =
            launches.zip(self.current().ok()).and_then(|(mut launches, driver)| Graph::of(driver, &mut launches));
        self.graph.is_some()
    }

    fn replay(&mut self) -> Result<()> {
        self.current()?;
        self.graph.as_ref().ok_or_else(|| Error::Fault("no CUDA graph has been recorded".to_owned()))?.launch()
    }
}

impl Drop for Cuda {
    fn drop(&mut self) {
        _ = self.finish();
        self.graph = None;
        let driver = self.driver;
        // SAFETY: all of these are live, no kernel is running, and nothing uses them afterwards.
        unsafe {
            self.sizes.keys().for_each(|buffer| _ = driver.cuMemFree_v2(buffer.0));
            self.modules.iter().for_each(|&module| _ = driver.cuModuleUnload(module));
            driver.cuDevicePrimaryCtxRelease_v2(self.device);
        }
    }
}
