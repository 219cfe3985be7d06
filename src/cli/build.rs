//! `irc build`.

use super::pass_args::{NetworkArgs, PassArgs, Work};
use super::watcher::Watch;
use super::{Console, Failure, Outcome, Verdict};
use crate::base::{Sources, Target};
use crate::driver::emit::Emit;
use crate::driver::{Job, Purpose};
use crate::files::{self, guard};
use crate::vm::native::HEADER_START;
use std::path::PathBuf;

#[derive(clap::Args)]
pub struct Args {
    /// The program, or - for standard input
    file: PathBuf,
    /// The function that an executable or a network's library calls, as for run
    #[arg(long, value_name = "NAME")]
    entry: Option<String>,
    /// A pass to apply first, as for run-pass
    #[arg(short, long = "pass", value_name = "PASS")]
    passes: Vec<String>,
    /// The target, such as llvm, cuda or opencl. Without one, it follows from --emit or from the file
    #[arg(long, value_parser = Target::parse)]
    target: Option<Target>,
    /// What to write. Without it, the target's source: llvm-ir, cuda or opencl
    #[arg(long, value_name = "KIND")]
    emit: Option<Emit>,
    /// Write the result here instead of to standard output
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    #[command(flatten)]
    options: PassArgs,
    #[command(flatten)]
    network: NetworkArgs,
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    let (choices, mut sources) = (args.options.choices()?, Sources::default());
    let first = args.options.named(&args.passes, &choices, false, console)?;
    let loaded = console.load_to_call(&args.file, args.entry.as_deref(), Purpose::Transform, &mut sources)?;
    let job =
        Job { first, target: args.target, ..args.options.job(&loaded, (choices, Work::Lower), &mut sources, console)? };
    let mut job = args.network.added_to(job, &loaded.module, &mut sources, console)?;
    let (emit, watch) = (job.choose(args.emit, &loaded.module)?, Watch::new(&args.options));
    let path = args.output.as_deref().filter(|path| !files::is_stdin(path));
    let header = path.map(|path| path.with_extension("h"));
    match (args.emit, path) {
        (Some(Emit::Exe), None) => {
            return Err(Failure::usage("an executable needs `-o PATH`, such as `-o model.ircx`"));
        }
        (Some(Emit::Obj | Emit::So), None) => {
            return Err(Failure::usage("an object file or a library needs `-o PATH`"));
        }
        (Some(Emit::Obj | Emit::So), _) if header.as_deref() == path => {
            return Err(Failure::usage("`-o` names the library; its header is written beside it"));
        }
        _ => {}
    }
    if let (Emit::Exe, Some(path)) = (emit, path) {
        let bytes = watch.run(&sources, console, |runner| job.save(loaded.module, &sources, runner))?;
        return console.save(path, &bytes).map(|()| Verdict::Good);
    }
    let emitted = watch.run(&sources, console, |runner| job.emit(loaded.module, emit, runner))?;
    let (Emit::Obj | Emit::So, Some(path), Some(header)) = (emit, path, header) else {
        return console.result(&String::from_utf8_lossy(&emitted.bytes), path);
    };
    if std::fs::read(&header).is_ok_and(|text| !text.starts_with(HEADER_START.as_bytes())) {
        let message = format!("`{}` is not a header that irc wrote, so it is not replaced", header.display());
        return Err(Failure::usage(message).with_help("choose another name with `-o`"));
    }
    [path, &header].into_iter().try_for_each(guard::may_write)?;
    let linked = (emit == Emit::So).then(|| files::link(&emitted)).transpose()?;
    console.save(path, linked.as_ref().unwrap_or(&emitted.bytes))?;
    console.save(&header, emitted.header.as_bytes()).map(|()| Verdict::Good)
}
