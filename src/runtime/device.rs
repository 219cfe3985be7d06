//! What a device that runs kernels does, whichever driver is behind it.

use crate::base::Code;
use crate::base::text::count;
use bytes::Bytes;

#[derive(Debug, Clone, PartialEq, Eq)]
pub enum Error {
    /// The machine lacks a driver, a library or a device. It is a sentence that says what to try.
    Unavailable(String),
    /// The program asks for more threads or memory than the device has, or for a type that it lacks.
    TooLarge(String),
    OutOfMemory,
    /// The program uses memory wrongly.
    Misuse(Code, String),
    /// A kernel stopped while it ran. This is the driver's name for why.
    Crashed(String),
    /// The driver refused what irc gave it, which is a fault in irc.
    Fault(String),
}

pub type Result<T> = std::result::Result<T, Error>;

impl std::fmt::Display for Error {
    fn fmt(&self, out: &mut std::fmt::Formatter) -> std::fmt::Result {
        match self {
            Error::Unavailable(text) | Error::TooLarge(text) | Error::Fault(text) | Error::Misuse(_, text) => {
                out.write_str(text)
            }
            Error::OutOfMemory => out.write_str("the device is out of memory"),
            Error::Crashed(why) => write!(out, "a kernel stopped with {why}"),
        }
    }
}

impl Error {
    pub(super) fn no_such_device(kind: &str, number: usize, known: usize) -> Error {
        let known = count(known, &format!("{kind} device"));
        Error::Unavailable(format!("there is no {kind} device {number}: `irc devices` lists the {known} here, from 0"))
    }

    pub(super) fn rejected(compiler: &str, log: &str) -> Error {
        // NVIDIA's drivers find this while compiling, and say it only in the log.
        if log.contains("too much shared data") {
            let message = "a kernel has more static shared memory than the device allows: `shared.dyn` may be larger";
            return Error::TooLarge(message.to_owned());
        }
        Error::Fault(format!("{compiler} rejected the generated code:\n{}", log.trim_end_matches(['\0', '\n', ' '])))
    }
}

/// An allocation, which only the device that made it can use.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct Buffer(pub(super) u64);

pub enum Argument {
    Buffer(Buffer),
    /// A number, in the first `size` of these bytes.
    Scalar {
        bytes: [u8; 8],
        size: usize,
    },
}

/// The sizes of a launch.
#[derive(Debug, Clone, Copy)]
pub struct Grid {
    pub blocks: [u64; 3],
    pub threads: [u64; 3],
    /// The bytes of dynamic shared memory, if the kernel has any.
    pub shared: Option<u64>,
    /// The bytes of each thread's own arrays.
    pub private: u64,
}

#[derive(Debug, Clone, Copy)]
pub struct Limits {
    pub blocks: [u64; 3],
    pub threads: [u64; 3],
    pub threads_in_all: u64,
    /// The bytes of shared memory that a block may have, static and dynamic together.
    pub shared: u64,
    /// The bytes of the largest allocation.
    pub allocation: u64,
}

impl Limits {
    /// Refuses a launch that is too large, for a kernel that has `static_shared` bytes of its own.
    pub(super) fn check(&self, grid: &Grid, static_shared: u64) -> Result<()> {
        let within = |asked: u64, most: u64, what: &str| match asked <= most {
            true => Ok(()),
            false => Err(Error::TooLarge(format!("this launch has {asked} {what}, and the device allows {most}"))),
        };
        let threads = grid.threads.into_iter().fold(1, u64::saturating_mul);
        within(threads, self.threads_in_all, "threads in a block")?;
        for (axis, name) in ["x", "y", "z"].into_iter().enumerate() {
            within(grid.threads[axis], self.threads[axis], &format!("threads along threadIdx.{name}"))?;
            within(grid.blocks[axis], self.blocks[axis], &format!("blocks along blockIdx.{name}"))?;
        }
        within(grid.shared.unwrap_or(0).saturating_add(static_shared), self.shared, "bytes of shared memory")
    }
}

/// A device as `irc devices` shows it.
pub struct Description {
    pub name: String,
    pub memory: u64,
    /// For a CUDA device, its compute capability, such as 86.
    pub capability: Option<i32>,
    pub limits: Limits,
}

/// Memory that is written and read in the order asked, after the kernels that were started before.
pub trait Memory {
    /// The bytes of the largest allocation.
    fn largest(&self) -> u64;

    /// `size` is above zero. The contents are undefined.
    fn allocate(&mut self, size: usize) -> Result<Buffer>;

    /// No kernel that uses the buffer may still be running.
    fn free(&mut self, buffer: Buffer);

    /// What the offset of a view must be a multiple of.
    fn alignment(&self) -> usize;

    /// A buffer for `size` bytes of an allocation, from `offset` on. Neither is zero. It lasts as long as `whole`.
    fn view(&mut self, whole: Buffer, offset: usize, size: usize) -> Result<Buffer>;

    /// A buffer that is `bytes` themselves, if this memory needs no copy of them.
    fn borrow(&mut self, _bytes: &Bytes) -> Option<Buffer> {
        None
    }

    /// Lets copies be made out of a caller's `bytes`, by their address, until [`Memory::end_loans`].
    fn lend(&mut self, _bytes: &'static [u8]) {}

    fn end_loans(&mut self) {}

    fn copy_in(&mut self, to: Buffer, bytes: &[u8]) -> Result<()>;

    fn copy_out(&mut self, from: Buffer, bytes: &mut [u8]) -> Result<()>;

    /// Waits for every kernel.
    fn finish(&mut self) -> Result<()>;
}

/// Kernels in a form that a driver takes.
#[derive(Clone, serde::Serialize, serde::Deserialize)]
pub struct Image<B = Bytes> {
    /// For CUDA, such as `sm_80`.
    pub arch: String,
    /// Otherwise it is PTX, or OpenCL C.
    pub is_machine_code: bool,
    pub bytes: B,
}

/// A device does what it is asked in order. Only a launch returns before its work is done.
pub trait Device: Memory {
    /// Loads the first of `images` that suits the device. Its kernels are then numbered as `symbols` lists them.
    fn load(&mut self, images: &[Image], symbols: &[&str]) -> Result<()>;

    /// Starts a kernel. `arguments` are those that its source declares, and no extent of `grid` is zero.
    fn launch(&mut self, kernel: usize, arguments: &[Argument], grid: &Grid) -> Result<()>;

    /// Starts to note the launches, as well as making them. It forgets the ones that it noted before.
    fn start_recording(&mut self) {}

    /// Says whether the device has done nothing but launch since then, and can now repeat those launches as one.
    fn end_recording(&mut self) -> bool {
        false
    }

    /// Repeats the launches that were recorded. Each buffer that they use must still be allocated.
    fn replay(&mut self) -> Result<()> {
        Err(Error::Fault("this device has recorded nothing".to_owned()))
    }
}
