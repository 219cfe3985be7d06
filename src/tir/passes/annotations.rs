//! The passes that only add an attribute: BindTarget, AnnotateEntryFunc and DecorateDeviceScope.

use crate::base::pass::{Pass, PassOver, options};
use crate::base::{DType, Target};
use crate::tir::ir::*;

options! {
    pub struct BindTargetOptions {
        /// The target.
        target: Target,
        /// Its host.
        host: Option<Target> = "None",
    }
}

pub static BIND_TARGET: PassOver<Module, BindTargetOptions> = Pass {
    details: "A public function gets the target with its host, and a private one gets it without. A function that has \
        a target keeps it, and if it is public gains the host that it lacks. One marked `tir.is_host_func` gets the \
        host.",
    ..Pass::new("BindTarget", "Gives every function a target.", |module, BindTargetOptions { target, host }, _| {
        match host {
            Some(host) => bind_target(module, &target.with_host(Some(host.clone()))),
            None => bind_target(module, target),
        }
    })
};

pub static ANNOTATE_ENTRY_FUNC: PassOver<Module> =
    Pass::new("AnnotateEntryFunc", "Marks the only function, or the only public one, as the entry.", |module, _, _| {
        annotate_entry_func(module)
    });

pub static DECORATE_DEVICE_SCOPE: PassOver<Function> =
    Pass::new("DecorateDeviceScope", "Marks the whole of every function as device code.", |function, _, _| {
        decorate_device_scope(function)
    });

pub fn bind_target(module: &mut Module, target: &Target) {
    for function in &mut module.functions {
        // Only a function that is called from outside has a part that runs on the host.
        let host = target.host().filter(|_| function.global_symbol().is_some());
        let is_for_host = function.flag(key::IS_HOST_FUNC);
        function.attrs.remove(key::IS_HOST_FUNC);
        let bound = match function.target() {
            // One with a calling convention has been divided between host and device already.
            Some(own) if own.host().is_none() && host.is_some() && !function.flag(key::CALLING_CONV) => {
                own.with_host(host)
            }
            Some(_) => continue,
            None if is_for_host => {
                let host = target.host().unwrap_or_else(Target::llvm);
                host.with_host(Some(host.clone()))
            }
            None if host.is_some() => target.clone(),
            None => target.without_host(),
        };
        function.set(key::TARGET, Value::Target(bound));
    }
}

pub fn annotate_entry_func(module: &mut Module) {
    let is_alone = module.functions.len() == 1;
    let mut candidates = module.functions.iter_mut().filter(|function| is_alone || function.global_symbol().is_some());
    if let (Some(entry), None) = (candidates.next(), candidates.next()) {
        entry.set(key::IS_ENTRY_FUNC, Value::bool(true));
    }
}

pub fn decorate_device_scope(function: &mut Function) {
    function.map_inside_root(|body, span| {
        let attr = Attr { node: Value::int(0), key: key::DEVICE_SCOPE.into(), value: Expr::int(0, DType::INT32), body };
        Stmt::new(StmtKind::Attr(attr), span).into()
    });
}
