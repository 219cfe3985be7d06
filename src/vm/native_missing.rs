//! What stands for the back end for CPUs in a build without LLVM. Everything is refused.

use super::executable::Cpu;
use super::{Error, Result};
use crate::base::{DType, Diagnostic, Target};
use crate::codegen::network::Network;
use crate::runtime::device;
use crate::tir::ir::Module;

pub struct Object {
    pub bytes: Vec<u8>,
    pub results: Vec<Option<DType>>,
    pub faults: Vec<Diagnostic>,
}

pub enum Format {
    Ir,
    Assembly,
    LinkedAssembly,
    Object,
}

pub struct Built {
    pub bytes: Vec<u8>,
    pub header: String,
    pub libraries: Vec<&'static str>,
}

/// No header is ever written.
pub const HEADER_START: &str = "";

pub enum Linked {}

#[derive(Clone, Copy)]
pub enum Entry {}

pub fn description() -> String {
    "this irc was built without LLVM: install LLVM 19, then run `cargo install --path . --features llvm`".to_owned()
}

fn refusal() -> Error {
    device::Error::Unavailable(description()).into()
}

pub fn compile(_: &Module, _: &[(usize, String)], _: &Target, _: bool, _: bool) -> Result<Object> {
    Err(refusal())
}

pub fn build(_: &Module, _: Option<&Network>, _: &Target, _: Format, _: bool) -> Result<Built> {
    Err(refusal())
}

pub(super) fn requirements(_: &Target) -> Result<Cpu> {
    Err(refusal())
}

pub(super) fn require(_: &Cpu) -> Result<()> {
    Err(refusal())
}

impl Linked {
    pub fn new<'o>(_: impl Iterator<Item = &'o [u8]>) -> Result<Linked> {
        Err(refusal())
    }

    pub fn entry(&self, _: &str) -> Result<Entry> {
        match *self {}
    }

    pub fn call(&self, entry: Entry, _: &[u64]) -> i32 {
        match entry {}
    }
}
