//! InferType: TVM's pipelines name it, and irc's runner has already done its work.

use crate::base::pass::{Pass, PassOver};
use crate::relay::ir::Module;

pub static INFER_TYPE: PassOver<Module> = Pass {
    details: "irc infers types when it reads a program and after every pass, so this changes nothing.",
    ..Pass::new("InferType", "Gives every expression its type.", |_, _, _| {})
};
