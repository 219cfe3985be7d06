//! `device-conflict`, and the `device_copy` that mends one.

use crate::base::{Diagnostic, Edit, Fix, SourceFile, Span};
use crate::relay::device::Device;
use crate::relay::ir::{Kind, Module};
use crate::relay::placement::{Conflict, Needed, conflicts};
use irc_grammar::Range;

/// Checks a module as it was read from `file`.
pub fn relay(module: &Module, file: &SourceFile) -> Vec<Diagnostic> {
    let with_fix = |Conflict { diagnostic, copy }| {
        copy.and_then(|copy| fix(&copy, file)).into_iter().fold(diagnostic, Diagnostic::fix)
    };
    conflicts(module).into_iter().map(with_fix).collect()
}

/// Suggests a copy of the value. The fix is not marked safe, since the user may have meant to move the other value.
fn fix(copy: &Needed, file: &SourceFile) -> Option<Fix> {
    let span = match &copy.value.kind {
        Kind::Var { name, .. } => {
            let mut tokens = irc_grammar::relay::tokens(&file.text, Range::new(copy.user.start, copy.user.end));
            Span::new(file.id, tokens.find(|(_, range)| range.of(&file.text).strip_prefix('%') == Some(name))?.1)
        }
        // Their spans are only those of their keywords.
        Kind::If { .. } | Kind::Match { .. } | Kind::Function(_) => return None,
        _ => copy.value.span,
    };
    let written = |device: &Device| {
        let scope = if device.scope.is_empty() { String::new() } else { format!(", memory_scope='{}'", device.scope) };
        let device = (device.kind?, device.id.unwrap_or(0));
        Some(format!("VirtualDevice(device_type={}, virtual_device_id={}{scope})", device.0, device.1))
    };
    let (value, from, to) = (&file.text[span.range()], written(&copy.from)?, written(&copy.to)?);
    let text = format!("device_copy({value}, src_virtual_device={from}, dst_virtual_device={to})");
    Some(Fix {
        title: format!("Insert a device_copy from {} to {}", copy.from, copy.to),
        safe: false,
        edits: vec![Edit { span, text }],
    })
}
