//! `irc build`.

use super::pass_args::{NetworkArgs, PassArgs};
use super::watcher::Watch;
use super::{Console, Failure, Outcome, Verdict, files, guard};
use crate::base::{Sources, Target};
use crate::driver::emit::{Emit, Emitted};
use crate::driver::{Job, Purpose};
use crate::vm::native::HEADER_START;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct Args {
    /// The program, or - for standard input
    file: PathBuf,
    /// The function that an executable calls, as for run. In a Python file, the function or module to take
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
    let job = Job { first, target: args.target, ..args.options.job(&loaded, choices, console)? };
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
    let linked = (emit == Emit::So).then(|| link(&emitted)).transpose()?;
    console.save(path, linked.as_ref().unwrap_or(&emitted.bytes))?;
    console.save(&header, emitted.header.as_bytes()).map(|()| Verdict::Good)
}

/// Makes a shared library with the system's C compiler, which knows where its libraries are.
fn link(built: &Emitted) -> Result<Vec<u8>, Failure> {
    let failed = |error: std::io::Error| Failure::io("write to", &std::env::temp_dir(), &error);
    let folder = tempfile::tempdir().map_err(failed)?;
    let (object, library) = (folder.path().join("irc.o"), folder.path().join("irc.so"));
    std::fs::write(&object, &built.bytes).map_err(failed)?;
    // As for make, `CC` is a command with its flags.
    let words = std::env::var("CC").ok().and_then(|command| shlex::split(&command)).unwrap_or_default();
    let (compiler, flags) = words.split_first().map_or(("cc", &[][..]), |(first, rest)| (first, rest));
    let help = "set `CC` to a C compiler for the target, or use `--emit obj`";
    let mut command = std::process::Command::new(compiler);
    let linked = command.args(flags).args(["-shared", "-o"]).args([&library, &object]).args(&built.libraries).output();
    let linked = linked.map_err(|error| Failure::io("run", Path::new(compiler), &error).with_help(help))?;
    if !linked.status.success() {
        return Err(Failure::usage(format!("the linker failed: {}", String::from_utf8_lossy(&linked.stderr).trim()))
            .with_help(help));
    }
    std::fs::read(&library).map_err(failed)
}
