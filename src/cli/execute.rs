//! The flags that say where a program runs and on what, for `irc run`, `irc diff --values` and `irc bisect`.

use super::pass_args::{NetworkArgs, PassArgs, Work};
use super::{Console, Failure, Outcome};
use crate::base::scalar::Scalar;
use crate::base::{Sources, Target};
use crate::driver::{Inputs, Job, Purpose, Subject};
use crate::files;
use crate::vm::STACK_BYTES;
use std::path::{Path, PathBuf};

#[derive(clap::Args)]
pub struct ExecuteArgs {
    /// What runs it: interp, or a target such as llvm, opencl or "cuda -arch=sm_80". Without it, interp, or llvm if
    /// --impl or --map-device is given
    #[arg(long, value_parser = Executor::parse)]
    pub target: Option<Executor>,
    /// The number of the GPU to use, as `irc devices` lists it
    #[arg(long, value_name = "N")]
    pub device: Option<usize>,
    /// The function to call. It is main, or the only one, if left out. In a Python file it may be a module, or dotted
    #[arg(long, value_name = "NAME")]
    pub entry: Option<String>,
    /// A file of named tensors: .npz, .safetensors or TVM's .params
    #[arg(long, value_name = "FILE")]
    inputs: Vec<PathBuf>,
    /// One input, as NAME=FILE.npy or NAME=NUMBER
    #[arg(long, value_name = "NAME=VALUE")]
    input: Vec<String>,
    /// The seed for the inputs that are made up
    #[arg(long, value_name = "N", default_value_t = 0)]
    pub seed: u64,
    #[command(flatten)]
    pub network: NetworkArgs,
}

#[derive(Clone)]
pub enum Executor {
    Interpreter,
    Native(Target),
}

impl Executor {
    fn parse(text: &str) -> Result<Executor, String> {
        if text == "interp" {
            return Ok(Executor::Interpreter);
        }
        let target = Target::parse(text)?;
        match target.kind() {
            "llvm" | "opencl" | "cuda" => Ok(Executor::Native(target)),
            kind => Err(format!("irc cannot run `{kind}` code: it has interp, llvm, opencl and cuda")),
        }
    }
}

/// Does all of a command. From inside the pool, its thread helps with a parallel loop instead of sleeping.
pub fn in_pool(command: impl FnOnce() -> Outcome + Send) -> Outcome {
    rayon::scope(|_| stacker::grow(STACK_BYTES, command))
}

impl ExecuteArgs {
    /// The interpreter has none.
    pub fn target(&self) -> Option<Target> {
        match &self.target {
            Some(Executor::Native(target)) => Some(target.clone()),
            Some(Executor::Interpreter) => None,
            None => self.network.is_given().then(Target::llvm),
        }
    }

    pub fn on_its_thread(&self, command: impl FnOnce() -> Outcome + Send) -> Outcome {
        let uses_cpu = self.target().is_some_and(|target| !target.device().is_gpu()) || self.network.maps_devices();
        if uses_cpu { in_pool(command) } else { command() }
    }

    /// Whether a target or an input is named.
    pub fn is_for_a_run(&self) -> bool {
        self.target().is_some() || !self.inputs.is_empty() || !self.input.is_empty()
    }

    pub fn refuse_for_dump(&self) -> Result<(), Failure> {
        if self.is_for_a_run() || self.entry.is_some() {
            let message = "each function of a dump is run in the interpreter, on inputs that are made up";
            return Err(Failure::usage(message).with_help("leave out `--target`, `--entry` and the inputs"));
        }
        Ok(())
    }

    pub fn inputs(&self, console: &Console) -> Result<Inputs, Failure> {
        let mut inputs = console.tensors(&self.inputs)?;
        for flag in &self.input {
            let (name, value) = flag
                .split_once('=')
                .ok_or_else(|| format!("`{flag}` has no name: write `NAME=FILE.npy` or `NAME=NUMBER`"))?;
            let (name, truth) = (name.trim_start_matches('%').to_owned(), value.to_lowercase().parse::<bool>().ok());
            let number = truth
                .map(Scalar::from)
                .or(value.parse().ok().map(Scalar::Int))
                .or(value.parse().ok().map(Scalar::Float));
            match number {
                Some(number) => inputs.add_number(name, number),
                None => match <[_; 1]>::try_from(files::read_tensors(&console.resolve(value.as_ref()))?.1) {
                    Ok([(_, entry)]) => inputs.add_tensors([(name, entry)]),
                    Err(_) => {
                        return Err(Failure::usage(format!("`{value}` does not hold exactly one tensor"))
                            .with_help("`--inputs` takes a file of named tensors"));
                    }
                },
            }
        }
        Ok(inputs)
    }

    /// Checks the flags against one another, and reads the program and its inputs. `first` are `--pass` flags.
    pub fn load(
        &self,
        path: &Path,
        (options, first): (&PassArgs, &[String]),
        sources: &mut Sources,
        console: &mut Console,
    ) -> Result<(Job, Subject), Failure> {
        self.load_like((path, self.entry.as_deref()), None, (options, first), sources, console)
    }

    /// As [`Self::load`], for one function of a file. It gets the names of `model`, so that it takes the same inputs.
    pub fn load_like(
        &self,
        (path, entry): (&Path, Option<&str>),
        model: Option<&Subject>,
        (options, first): (&PassArgs, &[String]),
        sources: &mut Sources,
        console: &mut Console,
    ) -> Result<(Job, Subject), Failure> {
        let (target, choices) = (self.target(), options.choices()?);
        let first = options.named(first, &choices, target.is_none(), console)?;
        if target.is_none() && self.network.is_given() {
            return Err(Failure::usage("`--impl` and `--map-device` need `--target llvm`, `opencl` or `cuda`"));
        }
        if self.device.is_some()
            && !target.as_ref().is_some_and(|own| own.device().is_gpu())
            && !self.network.maps_devices()
        {
            return Err(Failure::usage("`--device` needs `--target opencl` or `--target cuda`"));
        }
        let inputs = self.inputs(console)?;
        let mut loaded = console.load_to_call(path, entry, Purpose::Transform, sources)?;
        model.into_iter().try_for_each(|model| model.lend_names(&mut loaded.module, loaded.entry.as_deref()))?;
        let work = if target.is_some() { Work::Lower } else { Work::Transform };
        let job = options.job(&loaded, (choices, work), sources, console)?;
        let job = Job { first, target, device: self.device.unwrap_or(0), ..job };
        let mut job = self.network.added_to(job, &loaded.module, sources, console)?;
        job.settle_parameters(&mut loaded.module);
        let bound = job.params.as_ref().filter(|_| options.validate);
        let subject = Subject::new(loaded.module, job.entry.as_deref(), inputs, bound, self.seed)?;
        Ok((job, subject))
    }
}
