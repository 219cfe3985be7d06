//! Links object files into this process, with LLVM's ORC.
#![allow(unsafe_code)]

use super::{Error, Outcome};
use inkwell::llvm_sys::core::LLVMCreateMemoryBufferWithMemoryRangeCopy;
use inkwell::llvm_sys::error::{LLVMDisposeErrorMessage, LLVMErrorRef, LLVMGetErrorMessage};
use inkwell::llvm_sys::orc2::lljit::*;
use inkwell::llvm_sys::orc2::*;
use std::ffi::{CStr, CString};
use std::ptr;

/// The code stays in memory until this is dropped.
pub struct Loaded(LLVMOrcLLJITRef);

// SAFETY: an ORC session locks what it shares, and belongs to no thread.
unsafe impl Send for Loaded {}

fn check(error: LLVMErrorRef) -> Outcome<()> {
    if error.is_null() {
        return Ok(());
    }
    // SAFETY: taking the message consumes the error, and the message is copied before it is freed.
    unsafe {
        let message = LLVMGetErrorMessage(error);
        let text = CStr::from_ptr(message).to_string_lossy().into_owned();
        LLVMDisposeErrorMessage(message);
        Err(Error::Internal(text))
    }
}

impl Loaded {
    /// `support` gives the functions that the objects call, other than those of the C library.
    pub fn new<'o>(objects: impl Iterator<Item = &'o [u8]>, support: &[(&CStr, *const ())]) -> Outcome<Loaded> {
        let mut session = ptr::null_mut();
        // SAFETY: it writes one handle, and with no builder it takes the defaults for this process.
        check(unsafe { LLVMOrcCreateLLJIT(&mut session, ptr::null_mut()) })?;
        let loaded = Loaded(session);
        let symbol = |&(name, address): &(&CStr, *const ())| LLVMOrcCSymbolMapPair {
            // SAFETY: the session is live, and the name ends in zero.
            Name: unsafe { LLVMOrcLLJITMangleAndIntern(session, name.as_ptr()) },
            Sym: LLVMJITEvaluatedSymbol {
                Address: address as u64,
                Flags: LLVMJITSymbolFlags { GenericFlags: 0, TargetFlags: 0 },
            },
        };
        let mut symbols: Vec<_> = support.iter().map(symbol).collect();
        // SAFETY: the session takes over the names, the unit that defines them, and the copies of the objects.
        unsafe {
            let library = LLVMOrcLLJITGetMainJITDylib(session);
            check(LLVMOrcJITDylibDefine(library, LLVMOrcAbsoluteSymbols(symbols.as_mut_ptr(), symbols.len())))?;
            for object in objects {
                let copy =
                    LLVMCreateMemoryBufferWithMemoryRangeCopy(object.as_ptr().cast(), object.len(), c"irc".as_ptr());
                check(LLVMOrcLLJITAddObjectFile(session, library, copy))?;
            }
        }
        Ok(loaded)
    }

    pub fn address(&self, symbol: &str) -> Outcome<*const ()> {
        let (symbol, mut address) = (CString::new(symbol).map_err(|why| Error::Internal(why.to_string()))?, 0);
        // SAFETY: the session is live, the name ends in zero, and it writes one address.
        check(unsafe { LLVMOrcLLJITLookup(self.0, &mut address, symbol.as_ptr()) })?;
        Ok(address as *const ())
    }
}

impl Drop for Loaded {
    fn drop(&mut self) {
        // SAFETY: the session is live, and is not used again.
        _ = check(unsafe { LLVMOrcDisposeLLJIT(self.0) });
    }
}
