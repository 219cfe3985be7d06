//! Finds and reads what a command is about: programs, their settings, executables and tensors.

use super::{Console, Failure};
use crate::base::{SourceFile, Sources};
use crate::check::Config;
use crate::driver::entry::{self, Picked};
use crate::driver::execute::Saved;
use crate::driver::{Inputs, Module, Purpose};
use crate::files::{self, settings::Settings};
use rustc_hash::{FxHashMap, FxHashSet};
use std::path::{Path, PathBuf};
use std::sync::Arc;

/// Which program of a file a command is about.
#[derive(clap::Args, Default)]
pub struct Entry {
    /// The function or module to take, with those that it calls, such as kernel, Module.main or make.kernel
    #[arg(long, value_name = "NAME")]
    pub entry: Option<String>,
}

pub struct Loaded {
    pub module: Module,
    pub file: Arc<SourceFile>,
    /// The file as it was named, unless it is standard input.
    pub path: Option<PathBuf>,
    /// The function to call, if one was named.
    pub entry: Option<String>,
    /// From the settings file.
    pub config: Config,
}

impl Console {
    /// The settings for the program at `path`. A settings file with a mistake is shown, and ends the command.
    pub fn settings(&mut self, path: &Path) -> Result<Settings, Failure> {
        Settings::of(path).map_err(|broken| {
            self.report(&broken.sources, std::slice::from_ref(&broken.error));
            Failure::usage(format!("the settings in `{}` cannot be used", broken.path.display()))
        })
    }

    /// The programs at `paths`, each with its settings. What those exclude is left out of folders, and with `is_forced`
    /// out of the files that are named too.
    pub fn programs(
        &mut self,
        paths: &[PathBuf],
        with_python: bool,
        is_forced: bool,
    ) -> Result<Vec<(PathBuf, Arc<Settings>)>, Failure> {
        let named = Vec::from_iter(paths.iter().map(|path| self.resolve(path)));
        let (mut programs, mut of_folders) = (Vec::new(), FxHashMap::default());
        let is_named: FxHashSet<&PathBuf> = named.iter().filter(|_| !is_forced).collect();
        for path in files::expand(&named, with_python)? {
            let folder = path.parent().map(Path::to_owned);
            if !of_folders.contains_key(&folder) {
                of_folders.insert(folder.clone(), Arc::new(self.settings(&path)?));
            }
            let settings = of_folders[&folder].clone();
            programs.extend((is_named.contains(&path) || !settings.excludes(&path)).then_some((path, settings)));
        }
        if programs.is_empty() {
            self.remark("note: the settings exclude every file, so none was read");
        }
        Ok(programs)
    }

    /// Reads a program and reports its problems. It fails if that is not well formed.
    pub fn load(
        &mut self,
        path: &Path,
        Entry { entry }: &Entry,
        purpose: Purpose,
        sources: &mut Sources,
    ) -> Result<Loaded, Failure> {
        self.read(path, entry.as_deref(), true, purpose, sources)
    }

    /// As [`Self::load`], but the other functions of a module stay, and `entry` only says which to call.
    pub fn load_to_call(
        &mut self,
        path: &Path,
        entry: Option<&str>,
        purpose: Purpose,
        sources: &mut Sources,
    ) -> Result<Loaded, Failure> {
        let loaded = self.read(path, entry, false, purpose, sources)?;
        self.require(sources, entry::refusal(&loaded.module, loaded.entry.as_deref()).as_slice()).map(|()| loaded)
    }

    fn read(
        &mut self,
        path: &Path,
        entry: Option<&str>,
        is_alone: bool,
        purpose: Purpose,
        sources: &mut Sources,
    ) -> Result<Loaded, Failure> {
        self.progress.say(|| format!("reading {}", path.display()));
        self.style.apply_to(sources);
        let input = files::read(&self.resolve(path), sources)?;
        // `--lang` is not about the files that are read after this one.
        sources.is_python = None;
        self.require(sources, input.refusal.as_slice())?;
        let (language, expected) =
            (self.style.language(&input), self.capture.as_ref().and_then(|own| own.expected.as_deref()));
        let picked = entry.filter(|_| is_alone || entry::has_scripts(&input.file, language, entry));
        let Picked { module, function, diagnostics } =
            entry::read(&input.file, language, purpose, picked, expected.filter(|_| entry.is_none()))
                .map_err(|failure| Failure::usage(failure.message).with_help(failure.help))?;
        let entry = if picked.is_some() { function.as_deref() } else { entry }.map(str::to_owned);
        let config = self.settings(&self.resolve(path))?.config;
        self.require(sources, &config.gather(&input.file, diagnostics, Vec::new()))?;
        Ok(Loaded { module, file: input.file, path: (!files::is_stdin(path)).then(|| path.into()), entry, config })
    }

    /// The executable at `path`, unless that is a program's text.
    pub fn load_saved(&self, path: &Path, sources: &mut Sources) -> Result<Option<Saved>, Failure> {
        let resolved = self.resolve(path);
        let read = || Ok(Saved::read(&path.display().to_string(), &files::map(&resolved)?, sources)?);
        files::is_executable(&resolved).then(read).transpose()
    }

    /// The named tensors of some files.
    pub fn tensors(&self, paths: &[PathBuf]) -> Result<Inputs, Failure> {
        let mut inputs = Inputs::default();
        for path in paths {
            let (format, tensors) = files::read_tensors(&self.resolve(path))?;
            if format == crate::runtime::tensor_file::Format::Npy {
                return Err(Failure::usage(format!("`{}` holds one tensor with no name", path.display()))
                    .with_help(format!("write `--input NAME={}`", path.display())));
            }
            inputs.add_tensors(tensors);
        }
        Ok(inputs)
    }
}
