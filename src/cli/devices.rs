//! `irc devices`.

use super::{Console, Outcome};
use crate::runtime::device::{Description, Limits};
use crate::runtime::{cuda, opencl};

fn size(bytes: u64) -> String {
    match bytes {
        ..0x10_0000 => format!("{} KiB", bytes >> 10),
        0x10_0000..0x4000_0000 => format!("{} MiB", bytes >> 20),
        _ => format!("{:.1} GiB", bytes as f64 / f64::from(1 << 30)),
    }
}

fn describe(Description { name, memory, limits, .. }: &Description) -> String {
    let Limits { threads_in_all, shared, .. } = limits;
    format!(
        "{name}, {}; a block has up to {threads_in_all} threads and {} of shared memory",
        size(*memory),
        size(*shared)
    )
}

pub fn run(console: &mut Console) -> Outcome {
    let mut rows = vec![
        ("interp".to_owned(), "the interpreter".to_owned()),
        ("llvm".to_owned(), crate::vm::native::description()),
    ];
    for (kind, found) in [("opencl", opencl::list()), ("cuda", cuda::list())] {
        match found {
            Ok(devices) => rows.extend(
                devices.iter().enumerate().map(|(number, each)| (format!("{kind} --device {number}"), describe(each))),
            ),
            Err(why) => rows.push((kind.to_owned(), why.to_string())),
        }
    }
    let width = rows.iter().map(|(flags, _)| flags.len()).max().unwrap_or(0);
    let lines = rows.iter().map(|(flags, what)| format!("--target {flags:width$}  {what}\n"));
    console.result(&lines.collect::<String>(), None)
}

/// Whether this machine can run programs for a target. It gives nothing if there is no target with that name.
pub fn has(target: &str) -> Option<bool> {
    Some(match target {
        "interp" => true,
        "llvm" => cfg!(feature = "llvm"),
        "opencl" => opencl::list().is_ok_and(|devices| !devices.is_empty()),
        "cuda" => cuda::list().is_ok_and(|devices| !devices.is_empty()),
        _ => return None,
    })
}
