//! DLPack, by which libraries lend one another their tensors. All of the extension's `unsafe` is here.
//!
//! A producer is trusted to describe memory that it really has, as it is by every consumer.
#![allow(unsafe_code)]

use crate::arguments::Given;
use pyo3::exceptions::{PyAttributeError, PyTypeError};
use pyo3::prelude::*;
use pyo3::sync::PyOnceLock;
use pyo3::types::{IntoPyDict, PyDict};
use pyo3::{ffi, intern};
use std::ffi::{CStr, c_int, c_void};
use std::ptr::{self, NonNull};
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

pub const CPU: i32 = 1;
/// The CPU's memory, pinned by CUDA.
const CUDA_HOST: i32 = 3;
const READ_ONLY: u64 = 1;
const IS_COPY: u64 = 2;
const VERSIONED: &CStr = c"dltensor_versioned";
const UNVERSIONED: &CStr = c"dltensor";

/// DLPack's code and bits for each type that a tensor can have.
#[rustfmt::skip]
const TYPES: [(u8, u8, &str); 13] = [
    (2, 32, "float32"), (2, 16, "float16"), (2, 64, "float64"), (4, 16, "bfloat16"), (6, 8, "bool"),
    (0, 8, "int8"), (0, 16, "int16"), (0, 32, "int32"), (0, 64, "int64"),
    (1, 8, "uint8"), (1, 16, "uint16"), (1, 32, "uint32"), (1, 64, "uint64"),
];

#[repr(C)]
#[derive(Clone, Copy)]
struct DlTensor {
    data: *mut u8,
    device: [i32; 2],
    rank: i32,
    code: u8,
    bits: u8,
    lanes: u16,
    shape: *const i64,
    strides: *const i64,
    byte_offset: u64,
}

#[repr(C)]
struct Unversioned {
    tensor: DlTensor,
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Unversioned)>,
}

#[repr(C)]
struct Versioned {
    version: [u32; 2],
    context: *mut c_void,
    deleter: Option<unsafe extern "C" fn(*mut Versioned)>,
    flags: u64,
    tensor: DlTensor,
}

/// The start of the table by which a type exports its tensors with no Python in between.
#[repr(C)]
struct ExchangeApi {
    version: [u32; 2],
    older: *const c_void,
    allocate: *const c_void,
    export: Option<unsafe extern "C" fn(*mut ffi::PyObject, *mut *mut Versioned) -> c_int>,
}

/// What keeps a producer's memory alive.
enum Owner<'py> {
    /// It is never marked as used, so it frees its tensor itself.
    Capsule(#[expect(dead_code, reason = "it is only held")] Bound<'py, PyAny>),
    Exchanged(NonNull<Versioned>),
}

impl Drop for Owner<'_> {
    fn drop(&mut self) {
        if let Owner::Exchanged(managed) = *self {
            // SAFETY: the tensor is ours to delete, once, and every version has its deleter at the same place.
            unsafe { managed.as_ref().deleter.into_iter().for_each(|delete| delete(managed.as_ptr())) }
        }
    }
}

/// Another library's tensor, which is compact and in the CPU's memory.
pub struct Imported<'py> {
    dtype: irc::DType,
    shape: Vec<usize>,
    start: NonNull<u8>,
    size: usize,
    /// A write to a copy that the producer has made would be lost, so that is not writable either.
    is_writable: bool,
    _owner: Owner<'py>,
}

pub enum Refusal {
    /// The object has no `__dlpack__`.
    NoTensor,
    Raised(PyErr),
    /// The end of a sentence that starts with a parameter's name.
    Unusable(String),
}

fn unusable<T>(what: impl std::fmt::Display) -> Result<T, Refusal> {
    Err(Refusal::Unusable(format!("is given {what}")))
}

/// What a capsule of this name points to.
fn contents<T>(capsule: &Bound<PyAny>, name: &CStr) -> Option<NonNull<T>> {
    let (capsule, name) = (capsule.as_ptr(), name.as_ptr());
    // SAFETY: any object may be asked whether it is such a capsule, and only one that is, is opened.
    unsafe { (ffi::PyCapsule_IsValid(capsule, name) != 0).then(|| ffi::PyCapsule_GetPointer(capsule, name)) }
        .and_then(|pointer| NonNull::new(pointer.cast()))
}

/// Exports through the type's table of C functions, if it has one. PyTorch's `__dlpack__` takes microseconds.
fn exchanged(object: &Bound<PyAny>) -> Result<Option<NonNull<Versioned>>, Refusal> {
    /// The last type that had no table, since a failed look-up is slow. If it is stale, only speed is lost.
    static WITHOUT: AtomicUsize = AtomicUsize::new(0);
    let (py, kind) = (object.py(), object.get_type());
    if WITHOUT.load(Relaxed) == kind.as_ptr().addr() {
        return Ok(None);
    }
    let table = kind.getattr(intern!(py, "__dlpack_c_exchange_api__")).ok();
    let Some(api) = table.as_ref().and_then(|table| contents::<ExchangeApi>(table, c"dlpack_exchange_api")) else {
        WITHOUT.store(kind.as_ptr().addr(), Relaxed);
        return Ok(None);
    };
    let holds = |flag: PyResult<Bound<PyAny>>| flag.and_then(|flag| flag.is_truthy());
    match holds(object.getattr(intern!(py, "requires_grad"))) {
        // The table would export a tensor whose gradient is tracked, which `__dlpack__` rightly refuses.
        Ok(true) => return Ok(None),
        // PyTorch exports such a view with the signs that its memory has.
        Ok(false) if holds(object.call_method0(intern!(py, "is_neg"))).unwrap_or(false) => {
            return unusable("a tensor whose negation is still pending; `.resolve_neg()` applies it");
        }
        _ => {}
    }
    // SAFETY: the table lasts as long as the process, and its layout is known once its version is.
    let export = unsafe { if (*api.as_ptr()).version[0] == 1 { api.as_ref().export } else { None } };
    let (Some(export), mut managed) = (export, ptr::null_mut()) else { return Ok(None) };
    // SAFETY: it takes an object of the type that it came from, under the GIL, and writes one pointer.
    let status = unsafe { export(object.as_ptr(), &mut managed) };
    if status != 0 {
        // `__dlpack__` will say why.
        drop(PyErr::take(py));
        return Ok(None);
    }
    Ok(NonNull::new(managed))
}

fn capsule_of<'py>(object: &Bound<'py, PyAny>) -> Result<Bound<'py, PyAny>, Refusal> {
    static OPTIONS: PyOnceLock<Py<PyDict>> = PyOnceLock::new();
    let py = object.py();
    let export = object.getattr(intern!(py, "__dlpack__")).map_err(|error| {
        if error.is_instance_of::<PyAttributeError>(py) { Refusal::NoTensor } else { Refusal::Raised(error) }
    })?;
    let options = || [(intern!(py, "max_version"), (1, 0))].into_py_dict(py).map(Bound::unbind);
    match OPTIONS.get_or_try_init(py, options).and_then(|options| export.call((), Some(options.bind(py)))) {
        // A producer from before DLPack 1.0 takes no version.
        Err(error) if error.is_instance_of::<PyTypeError>(py) => export.call0(),
        outcome => outcome,
    }
    .map_err(Refusal::Raised)
}

pub fn import<'py>(object: &Bound<'py, PyAny>) -> Result<Imported<'py>, Refusal> {
    let (managed, owner) = match exchanged(object)? {
        Some(managed) => (managed, Owner::Exchanged(managed)),
        None => {
            let capsule = capsule_of(object)?;
            match contents::<Versioned>(&capsule, VERSIONED) {
                Some(managed) => (managed, Owner::Capsule(capsule)),
                None if let Some(managed) = contents::<Unversioned>(&capsule, UNVERSIONED) => {
                    // SAFETY: the capsule's name says what it holds, and it keeps that alive.
                    return unsafe { describe(managed.as_ref().tensor, 0, Owner::Capsule(capsule)) };
                }
                None => return unusable("an object whose `__dlpack__` gives no unused DLPack capsule"),
            }
        }
    };
    // SAFETY: the owner keeps it alive. Every version starts with its number, and the rest is read only for version 1.
    unsafe {
        match (*managed.as_ptr()).version {
            [1, _] => describe(managed.as_ref().tensor, managed.as_ref().flags, owner),
            [major, _] => unusable(format_args!("a tensor of DLPack {major}, and irc knows version 1")),
        }
    }
}

/// # Safety
///
/// `tensor` must be a producer's, and `owner` must keep it and its memory alive.
unsafe fn describe<'py>(tensor: DlTensor, flags: u64, owner: Owner<'py>) -> Result<Imported<'py>, Refusal> {
    let DlTensor { data, device: [device, _], rank, code, bits, lanes, shape, strides, byte_offset } = tensor;
    if device != CPU && device != CUDA_HOST {
        return unusable(format_args!("a tensor on DLPack's device type {device}; irc takes them in the CPU's memory"));
    }
    let known = TYPES.iter().find(|own| (own.0, own.1, 1) == (code, bits, lanes));
    let Some(dtype) = known.and_then(|own| irc::DType::named(own.2)) else {
        return unusable(format_args!("a type that irc lacks: DLPack's code {code}, with {lanes} x {bits} bits"));
    };
    let malformed = || unusable("a tensor that is not well formed");
    let Some(rank) = usize::try_from(rank).ok().filter(|&rank| rank == 0 || !shape.is_null()) else {
        return malformed();
    };
    // SAFETY: the shape, and the strides unless they are null, have a number for each axis.
    let along = |numbers: *const i64, axis: usize| unsafe { numbers.add(axis).read() };
    let (mut sizes, mut count, mut is_compact) = (vec![0; rank], 1i64, true);
    for axis in (0..rank).rev() {
        let size = along(shape, axis);
        is_compact &= strides.is_null() || size == 1 || along(strides, axis) == count;
        let Some((size, all)) = usize::try_from(size).ok().zip(count.checked_mul(size)) else { return malformed() };
        (sizes[axis], count) = (size, all);
    }
    if !is_compact && count > 0 {
        return unusable("a tensor that is not contiguous; `numpy.ascontiguousarray` or `.contiguous()` makes one");
    }
    let start = match count {
        0 => Some(NonNull::<u64>::dangling().cast()),
        _ => NonNull::new(data).and(NonNull::new(data.wrapping_add(byte_offset as usize))),
    };
    let size = count.checked_mul(i64::from(bits / 8)).and_then(|size| isize::try_from(size).ok());
    let Some((start, size)) = start.zip(size) else { return malformed() };
    let is_writable = flags & (READ_ONLY | IS_COPY) == 0;
    Ok(Imported { dtype, shape: sizes, start, size: size as usize, is_writable, _owner: owner })
}

impl Imported<'_> {
    fn bytes(&self) -> &[u8] {
        // SAFETY: the owner keeps this many bytes alive. As with any library that releases the GIL, the caller's other
        // threads must leave them alone meanwhile.
        unsafe { std::slice::from_raw_parts(self.start.as_ptr(), self.size) }
    }

    fn overlaps(&self, other: &Imported) -> bool {
        let [own, other] = [self, other].map(|each| (each.start.addr().get(), each.size));
        own.0.max(other.0) < own.0.saturating_add(own.1).min(other.0.saturating_add(other.1))
    }

    pub fn copy(&self) -> Result<irc::Tensor, irc::Error> {
        irc::Tensor::from_bytes(self.dtype, &self.shape, self.bytes())
    }
}

/// The arguments as the library takes them. The error has the positions of one that is written, and of another that
/// shares its memory.
pub fn lend<'a>(given: &'a mut [Given], parameters: &[irc::Parameter]) -> Result<Vec<irc::Argument<'a>>, [usize; 2]> {
    let given = &*given;
    let lend = |(position, (own, parameter)): (usize, (&'a Given, &irc::Parameter))| match own {
        Given::Int(value) => Ok(irc::Argument::Int(*value)),
        Given::Float(value) => Ok(irc::Argument::Float(*value)),
        Given::Tensor(own) if parameter.is_written && own.is_writable => {
            let shares =
                |&at: &usize| at != position && matches!(&given[at], Given::Tensor(other) if other.overlaps(own));
            if let Some(other) = (0..given.len()).find(shares) {
                return Err([position, other]);
            }
            // SAFETY: as for `Imported::bytes`. The producer allows writes, and no other argument has these bytes.
            let bytes = unsafe { std::slice::from_raw_parts_mut(own.start.as_ptr(), own.size) };
            Ok(irc::Argument::TensorMut(own.dtype, &own.shape, bytes))
        }
        Given::Tensor(own) => Ok(irc::Argument::Tensor(own.dtype, &own.shape, own.bytes())),
    };
    given.iter().zip(parameters).enumerate().map(lend).collect()
}

/// A tensor that shares its elements with no other, so that consumers may write them.
pub struct Exportable {
    tensor: irc::Tensor,
    address: usize,
    /// The sizes, and then the strides.
    layout: Vec<i64>,
}

/// One of the two structures in which a tensor is handed over. Its context is an `Arc<Exportable>`.
trait Managed: Sized {
    const NAME: &CStr;

    fn context(&self) -> *mut c_void;
}

impl Managed for Versioned {
    const NAME: &CStr = VERSIONED;

    fn context(&self) -> *mut c_void {
        self.context
    }
}

impl Managed for Unversioned {
    const NAME: &CStr = UNVERSIONED;

    fn context(&self) -> *mut c_void {
        self.context
    }
}

/// It touches no Python object, so a consumer may call it from any thread.
unsafe extern "C" fn delete<M: Managed>(managed: *mut M) {
    // SAFETY: `encapsulated` made the box and `export` the `Arc`, and DLPack has the deleter called once.
    unsafe { drop(Arc::from_raw(Box::from_raw(managed).context().cast::<Exportable>())) }
}

unsafe extern "C" fn delete_unless_used<M: Managed>(capsule: *mut ffi::PyObject) {
    // SAFETY: a consumer renames the capsule when it takes the tensor over, so under this name it is still ours.
    unsafe {
        if ffi::PyCapsule_IsValid(capsule, M::NAME.as_ptr()) != 0 {
            delete::<M>(ffi::PyCapsule_GetPointer(capsule, M::NAME.as_ptr()).cast());
        }
    }
}

fn encapsulated<M: Managed>(py: Python<'_>, managed: M) -> PyResult<Bound<'_, PyAny>> {
    let managed = Box::into_raw(Box::new(managed));
    // SAFETY: the name is static, and the new capsule owns the box. If there is no capsule, the box is still ours.
    unsafe {
        let capsule = ffi::PyCapsule_New(managed.cast(), M::NAME.as_ptr(), Some(delete_unless_used::<M>));
        Bound::from_owned_ptr_or_err(py, capsule).inspect_err(|_| delete(managed))
    }
}

impl Exportable {
    pub fn new(mut tensor: irc::Tensor) -> Exportable {
        let (address, shape) = (tensor.bytes_mut().as_mut_ptr().expose_provenance(), tensor.shape());
        let strides = (0..shape.len()).map(|axis| shape[axis + 1..].iter().product());
        let layout = shape.iter().copied().chain(strides).map(|number: usize| number as i64).collect();
        Exportable { tensor, address, layout }
    }

    pub fn tensor(&self) -> &irc::Tensor {
        &self.tensor
    }

    /// A capsule that keeps the tensor alive.
    pub fn export(self: Arc<Self>, py: Python<'_>, is_versioned: bool, is_copy: bool) -> PyResult<Bound<'_, PyAny>> {
        let dtype = self.tensor.dtype();
        let Some(&(code, bits, _)) = TYPES.iter().find(|own| irc::DType::named(own.2) == Some(dtype)) else {
            return Err(PyTypeError::new_err(format!("DLPack has no `{dtype}`")));
        };
        let (shape, strides) = self.layout.split_at(self.layout.len() / 2);
        let tensor = DlTensor {
            data: ptr::with_exposed_provenance_mut(self.address),
            device: [CPU, 0],
            rank: shape.len() as i32,
            code,
            bits,
            lanes: 1,
            shape: shape.as_ptr(),
            strides: strides.as_ptr(),
            byte_offset: 0,
        };
        let (context, flags) = (Arc::into_raw(self).cast_mut().cast(), if is_copy { IS_COPY } else { 0 });
        match is_versioned {
            true => encapsulated(py, Versioned { version: [1, 0], context, deleter: Some(delete), flags, tensor }),
            false => encapsulated(py, Unversioned { tensor, context, deleter: Some(delete) }),
        }
    }
}
