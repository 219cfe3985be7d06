//! The view beside the source: the program after some passes, or the code that is generated for it.

use super::{Document, Names};
use crate::base::{Diagnostic, Target, links, render};
use crate::driver::emit::Emit;
use crate::driver::table::BIND_TARGET;
use crate::driver::{Choices, Error, Invocation, Job, Language, Module, Purpose, Runner, Settings, python};
use crate::tir::analysis::device::threads;
use crate::tir::ir::{ForKind, StmtKind};
use crate::tir::parse::Meaning;
use crate::tir::passes::retarget::{hosted, own_target};

const SPLIT: &str = "AnnotateDeviceRegions,SplitHostDevice,LowerDeviceKernelLaunch";

pub struct View {
    pub text: String,
    /// The one that the program is printed in. A graph pass turns Relax into Relay.
    pub language: Language,
    /// Pairs of a line of `text` and the line of the source that it comes from, both counted from 0.
    pub links: Vec<(usize, usize)>,
}

impl Document {
    /// Whether the passes of `language` have anything to work on. Relax takes those of both.
    pub fn takes_passes(&self, language: Language) -> bool {
        let has_relax = || match self.names() {
            Names::Tir(_, index) => index.symbols.iter().any(|symbol| matches!(symbol.meaning, Meaning::Def { .. })),
            Names::Relay(..) => false,
        };
        language == self.language || self.traced.is_none() && has_relax()
    }

    /// The language whose passes the code lens runs. A Python file may have programs of TIR alone beside its Relax.
    pub fn lens_language(&self) -> Language {
        let has_tir = || matches!(self.names(), Names::Tir(module, _) if !module.functions.is_empty());
        if self.takes_passes(Language::Relay) && !(self.file.is_python && has_tir()) {
            Language::Relay
        } else {
            Language::Tir
        }
    }

    /// The passes that the code lens runs if the settings name none, and whether they lower blocks before they split.
    pub fn usual_passes(&self) -> (String, bool) {
        if self.traced.is_some() {
            return (String::new(), false);
        }
        let (Names::Tir(module, _), Language::Tir) = (self.names(), self.lens_language()) else {
            return ("FoldConstant".to_owned(), false);
        };
        let any = |test: fn(&crate::tir::ir::Stmt) -> bool| {
            module.functions.iter().any(|own| own.body.contains(&mut { test }))
        };
        let is_scheduled = any(|stmt| match &stmt.kind {
            StmtKind::For(node) => matches!(node.kind, ForKind::Thread(_)),
            kind => matches!(kind, StmtKind::Block(_)),
        });
        let lowering = || {
            let default = || self.config.target.clone().or_else(|| Target::parse("cuda").ok()).map(|own| hosted(&own));
            let (choices, target) = (Choices::at_level(0), own_target(module).or_else(default)?);
            let steps = choices.request(Language::Tir, Some(&target)).plan().ok()?;
            // The plan gives the first steps their target as a value, which has no place in a list of names.
            let rest = steps.into_iter().skip_while(|step| !step.invocation.pass.is(&BIND_TARGET)).skip(1);
            let first = format!("BindTarget(target={}, host=llvm)", target.kind());
            Some(rest.filter(|step| step.runs).fold(first, |all, step| all + "," + &step.text))
        };
        let lowering = (is_scheduled && any(|stmt| threads(stmt).is_some())).then(lowering).flatten();
        lowering.map_or((SPLIT.to_owned(), false), |passes| (passes, true))
    }

    /// The text with its marks, and the language of the program.
    fn transformed(
        &self,
        mut module: Module,
        passes: &str,
        emit: Option<Emit>,
        runner: &mut Runner,
    ) -> Result<(String, Language), Error> {
        let file = self.traced.as_ref().and_then(|traced| traced.program.clone().ok()).unwrap_or(self.file.clone());
        let mut job = Job { config: self.config.clone(), is_linked: true, ..Job::new(file, Choices::at_level(2)) };
        if emit.is_none() && self.traced.is_none() || !passes.trim().is_empty() {
            job.first = Invocation::parse_list(passes, &Settings::default())?;
        }
        if emit.is_some() {
            let emit = job.choose(emit, &module)?;
            return Ok((String::from_utf8_lossy(&job.emit(module, emit, runner)?.bytes).into_owned(), self.language));
        }
        job.bind_default_target(&mut module, runner)?;
        job.transform(&mut module, runner).map(|()| (module.print_linked(), module.spelling()))
    }

    /// The program after `passes`, which are written as for `--pass`, or else the code that `emit` names. `entry` is
    /// for a Python file. A trace is taken as far as `line`, which counts from 0. The error says why there is nothing
    /// to show.
    pub fn view(
        &self,
        passes: &str,
        emit: Option<Emit>,
        entry: Option<&str>,
        line: Option<usize>,
    ) -> Result<View, String> {
        let (module, mut diagnostics) = if let Some(traced) = &self.traced {
            let (schedule, errors) =
                self.schedule_at(traced, line.map_or(usize::MAX, |line| self.file.line_range(line).end));
            (
                schedule.filter(|_| errors.is_empty()).map(|schedule| schedule.module()).unwrap_or_default().into(),
                errors,
            )
        } else if self.file.is_python {
            let picked = python::pick(&self.file, entry, Purpose::Transform);
            picked.map(|picked| (picked.module, picked.diagnostics)).map_err(|failure| failure.message)?
        } else {
            Module::read(&self.file, self.language, Purpose::Transform)
        };
        let outcome = match diagnostics.iter().any(Diagnostic::is_error) {
            true => Err(Error::Rejected),
            false => self.transformed(module, passes, emit, &mut Runner::new(&mut diagnostics)),
        };
        let shown = |diagnostic: &Diagnostic| render::short(&self.sources, diagnostic);
        let (marked, language) = outcome.map_err(|error| match error {
            Error::Rejected => String::from_iter(diagnostics.iter().filter(|each| each.is_error()).take(5).map(shown))
                .trim_end()
                .to_owned(),
            other => other.to_string(),
        })?;
        let comment = match emit {
            Some(Emit::LlvmIr) => ";",
            Some(Emit::Asm) => "#",
            None if language == Language::Tir => "#",
            _ => "//",
        };
        // A pass that only warns would otherwise seem to have done nothing for no reason.
        let warnings = diagnostics.iter().take(20).map(|warning| format!("{comment} {}", shown(warning)));
        let (text, links) = links::extract(&String::from_iter(warnings.chain([marked])));
        // The links of a scheduled program lead to the program's file, which is not the one beside the view.
        let links = links.into_iter().filter(|_| self.traced.is_none());
        Ok(View { text, language, links: links.map(|(line, offset)| (line, self.file.line_index(offset))).collect() })
    }
}
