//! Compiles CUDA with NVRTC, which needs neither a GPU nor a driver.

#![allow(unsafe_code)]

use super::device::{Error, Result};
use super::dynamic::library;
use std::ffi::{CString, c_char, c_void};
use std::ptr;
use std::sync::OnceLock;

type Handle = *mut c_void;

library! {
    Nvrtc {
        nvrtcGetNumSupportedArchs(count: *mut i32);
        nvrtcGetSupportedArchs(all: *mut i32);
        nvrtcCreateProgram(
            program: *mut Handle, source: *const c_char, name: *const c_char,
            count: i32, headers: *const *const c_char, names: *const *const c_char
        );
        nvrtcDestroyProgram(program: *mut Handle);
        nvrtcCompileProgram(program: Handle, count: i32, options: *const *const c_char);
        nvrtcGetProgramLogSize(program: Handle, size: *mut usize);
        nvrtcGetProgramLog(program: Handle, log: *mut u8);
        nvrtcGetPTXSize(program: Handle, size: *mut usize);
        nvrtcGetPTX(program: Handle, ptx: *mut u8);
        nvrtcGetCUBINSize(program: Handle, size: *mut usize);
        nvrtcGetCUBIN(program: Handle, cubin: *mut u8);
    }
}

/// Every NVRTC from 11.2 to 11.8 has the file name of 11.2.
const FILES: &[&str] = match cfg!(windows) {
    true => &["nvrtc64_130_0.dll", "nvrtc64_120_0.dll", "nvrtc64_112_0.dll"],
    false => &["libnvrtc.so", "libnvrtc.so.13", "libnvrtc.so.12", "libnvrtc.so.11.2"],
};

const INVALID_OPTION: i32 = 5;
const BUILTIN_OPERATION_FAILURE: i32 = 7;

fn check(status: i32) -> Result<()> {
    if status == 0 { Ok(()) } else { Err(Error::Fault(format!("NVRTC answered with the status {status}"))) }
}

fn nvrtc() -> Result<&'static Nvrtc> {
    static LOADED: OnceLock<Option<Nvrtc>> = OnceLock::new();
    let loaded = LOADED.get_or_init(|| Nvrtc::open(FILES).filter(|found| found.nvrtcGetSupportedArchs.is_some()));
    let advice = "NVRTC 11.2 or later was not found: install the CUDA toolkit, or `pip install nvidia-cuda-nvrtc-cu12`, \
        and put the folder that holds libnvrtc on the library path";
    loaded.as_ref().ok_or_else(|| Error::Unavailable(advice.to_owned()))
}

/// The compute capabilities that NVRTC compiles for, such as 80, in ascending order.
pub fn capabilities() -> Result<Vec<i32>> {
    let (nvrtc, mut count) = (nvrtc()?, 0);
    // SAFETY: it writes one `int`.
    check(unsafe { nvrtc.nvrtcGetNumSupportedArchs(&mut count) })?;
    let mut known = vec![0; count.max(0) as usize];
    // SAFETY: it writes as many as it has just counted.
    check(unsafe { nvrtc.nvrtcGetSupportedArchs(known.as_mut_ptr()) })?;
    Ok(known)
}

/// The number and the suffix of an architecture such as `sm_80` or `sm_90a`.
pub fn parse_arch(arch: &str) -> Result<(i32, &str)> {
    let parsed = arch.strip_prefix("sm_").or(arch.strip_prefix("compute_")).and_then(|rest| {
        let digits = rest.strip_suffix(['a', 'f']).unwrap_or(rest);
        Some((digits.parse().ok()?, &rest[digits.len()..]))
    });
    parsed.ok_or_else(|| Error::Unavailable(format!("`-arch={arch}` is not a CUDA architecture: try `-arch=sm_80`")))
}

struct Program(&'static Nvrtc, Handle);

impl Program {
    /// The log or the code, by the pair of functions that give its size and its bytes.
    fn bytes(
        &self,
        size_of: unsafe fn(&Nvrtc, Handle, *mut usize) -> i32,
        read: unsafe fn(&Nvrtc, Handle, *mut u8) -> i32,
    ) -> Result<Vec<u8>> {
        let mut size = 0;
        // SAFETY: the program is live, and it writes one size.
        check(unsafe { size_of(self.0, self.1, &mut size) })?;
        let mut bytes = vec![0u8; size.max(1)];
        // SAFETY: there is room for the size that it gave, which counts the final zero of a text.
        check(unsafe { read(self.0, self.1, bytes.as_mut_ptr()) })?;
        Ok(bytes)
    }
}

impl Drop for Program {
    fn drop(&mut self) {
        // SAFETY: the program is live, and is not used again.
        unsafe { self.0.nvrtcDestroyProgram(&mut self.1) };
    }
}

pub fn c_string(text: &str) -> Result<CString> {
    CString::new(text).map_err(|_| Error::Fault("the generated code has a zero byte".to_owned()))
}

/// Text that a C library has written, up to its zero.
pub fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes.split(|&byte| byte == 0).next().unwrap_or_default()).into_owned()
}

/// The PTX of `source`, for an architecture such as `sm_80` or else for NVRTC's default.
pub fn compile(source: &str, arch: Option<&str>) -> Result<String> {
    image(source, arch, false).map(|ptx| text(&ptx))
}

/// What a driver loads: machine code if `is_cubin`, and else PTX that ends in zero.
pub fn image(source: &str, arch: Option<&str>, is_cubin: bool) -> Result<Vec<u8>> {
    let (nvrtc, known) = (nvrtc()?, capabilities()?);
    let unknown = || {
        let known: Vec<_> = known.iter().map(|number| format!("sm_{number}")).collect();
        let (arch, known) = (arch.unwrap_or_default(), known.join(", "));
        Error::Unavailable(format!("this NVRTC cannot compile for `{arch}`: try `-arch` with one of {known}"))
    };
    let mut options = vec![c"--std=c++17".to_owned()];
    if let Some((number, suffix)) = arch.map(parse_arch).transpose()? {
        if !known.contains(&number) {
            return Err(unknown());
        }
        let kind = if is_cubin { "sm" } else { "compute" };
        options.push(c_string(&format!("--gpu-architecture={kind}_{number}{suffix}"))?);
    }
    let (source, mut handle) = (c_string(source)?, ptr::null_mut());
    // SAFETY: both strings end in zero, and there are no headers.
    check(unsafe {
        nvrtc.nvrtcCreateProgram(&mut handle, source.as_ptr(), c"kernels.cu".as_ptr(), 0, ptr::null(), ptr::null())
    })?;
    let program = Program(nvrtc, handle);
    let pointers: Vec<_> = options.iter().map(|option| option.as_ptr()).collect();
    // SAFETY: the program is live, and `options` keeps that many strings alive.
    match unsafe { nvrtc.nvrtcCompileProgram(handle, pointers.len() as i32, pointers.as_ptr()) } {
        0 if is_cubin => program.bytes(Nvrtc::nvrtcGetCUBINSize, Nvrtc::nvrtcGetCUBIN),
        0 => program.bytes(Nvrtc::nvrtcGetPTXSize, Nvrtc::nvrtcGetPTX),
        INVALID_OPTION if arch.is_some() => Err(unknown()),
        BUILTIN_OPERATION_FAILURE => Err(Error::Unavailable(
            "NVRTC cannot load libnvrtc-builtins: put the folder that holds it on the library path".to_owned(),
        )),
        status => {
            let log = text(&program.bytes(Nvrtc::nvrtcGetProgramLogSize, Nvrtc::nvrtcGetProgramLog)?);
            Err(Error::rejected("NVRTC", &format!("status {status}\n{log}")))
        }
    }
}
