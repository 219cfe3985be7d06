//! What an editor can ask about a file. Answers are plain data, with places as byte offsets.

mod call;
mod completion;
mod costs;
mod describe;
mod format;
mod hints;
mod hover;
mod members;
mod navigation;
mod outline;
mod python;
mod recheck;
mod rename;
mod trace;
mod view;

pub use call::Signature;
pub use completion::Completion;
pub use outline::{Item, folds};
pub use view::View;

use crate::base::source::Project;
use crate::base::{Diagnostic, Index, SourceFile, Sources, Span, Target};
use crate::check::Config;
use crate::driver::traced::Traced;
use crate::driver::{Language, Module};
use crate::relay::placement::{Placements, Plan};
use crate::tir::analysis::traffic::Cost;
use crate::{relay, tir};
use recheck::Settled;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::{Arc, Mutex, OnceLock, PoisonError};

/// One version of a file. Each thing is worked out when it is first asked for.
pub struct Document {
    pub file: Arc<SourceFile>,
    pub language: Language,
    pub config: Config,
    /// The program, if this is a trace and has been given the one that it names.
    pub traced: Option<Traced>,
    sources: Sources,
    /// Shared with the file's other versions.
    settled: Arc<Mutex<Settled>>,
    diagnostics: OnceLock<Vec<Diagnostic>>,
    names: OnceLock<Names>,
    plan: OnceLock<Option<Plan>>,
    layout: OnceLock<python::Layout>,
    /// By the place of the function.
    costs: Mutex<BTreeMap<Span, Arc<BTreeMap<Span, Cost>>>>,
}

/// As much of the program as can be read, and what its names stand for.
enum Names {
    Tir(tir::ir::Module, Index<tir::parse::Meaning>),
    Relay(relay::ir::Module, Index<relay::parse::Meaning>),
}

/// What sort of thing a name is.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Sort {
    Variable,
    Parameter,
    Buffer,
    Function,
    Builtin,
    Type,
    Constructor,
    Namespace,
    /// A block, in an outline.
    Block,
    /// The name of a keyword argument.
    Keyword,
    /// A word of the language, such as `for`.
    Reserved,
    /// A string that is one of a few, such as a thread's tag.
    Choice,
}

impl Names {
    fn of(file: &SourceFile, language: Language, probe: Option<u32>) -> Names {
        match language {
            Language::Tir => {
                let (module, index) = tir::parse::index(file, &crate::relax::read::Relax, probe);
                Names::Tir(module, index)
            }
            Language::Relay => {
                let (module, index) = relay::parse::index(file, probe);
                Names::Relay(module, index)
            }
        }
    }

    fn occurrences(&self) -> &[(Span, usize)] {
        match self {
            Names::Tir(_, index) => &index.occurrences,
            Names::Relay(_, index) => &index.occurrences,
        }
    }

    fn definition(&self, symbol: usize) -> Span {
        match self {
            Names::Tir(_, index) => index.symbols[symbol].span,
            Names::Relay(_, index) => index.symbols[symbol].span,
        }
    }

    /// The name in each definition, with its symbol.
    fn definitions(&self) -> impl Iterator<Item = (Span, usize)> {
        let count = match self {
            Names::Tir(_, index) => index.symbols.len(),
            Names::Relay(_, index) => index.symbols.len(),
        };
        (0..count).map(|symbol| (self.definition(symbol), symbol)).filter(|(span, _)| !span.is_none())
    }

    /// The name at `offset`, or just before it, with its symbol.
    fn at(&self, offset: usize) -> Option<(Span, usize)> {
        let touching =
            self.occurrences().iter().filter(|(span, _)| (span.start as usize..=span.end as usize).contains(&offset));
        touching.copied().max_by_key(|(span, _)| span.start)
    }
}

impl Document {
    pub fn new(name: &str, text: String, language: Language, config: Config, project: Project) -> Document {
        let mut sources = Sources::default();
        sources.project = project;
        let file = sources.add(name, text);
        Document {
            file,
            language,
            config,
            traced: None,
            sources,
            settled: Arc::default(),
            diagnostics: OnceLock::new(),
            names: OnceLock::new(),
            plan: OnceLock::new(),
            layout: OnceLock::new(),
            costs: Mutex::default(),
        }
    }

    /// The next version of this document.
    pub fn revised(&self, text: String) -> Document {
        let next = Document::new(&self.file.name, text, self.language, self.config.clone(), self.file.project.clone());
        Document { settled: self.settled.clone(), ..next }
    }

    /// This document with `text` in place of each of `ranges`, which are in order.
    fn edited(&self, ranges: &[Range<usize>], text: &str) -> Document {
        let (old, mut new, mut copied) = (&self.file.text, String::new(), 0);
        for range in ranges {
            new.extend([&old[copied..range.start], text]);
            copied = range.end;
        }
        Document::new(
            &self.file.name,
            new + &old[copied..],
            self.language,
            self.config.clone(),
            self.file.project.clone(),
        )
    }

    /// The same as `irc check` gives.
    pub fn diagnostics(&self) -> &[Diagnostic] {
        self.diagnostics.get_or_init(|| {
            if let Some(traced) = &self.traced {
                return traced.diagnostics();
            }
            if self.language != Language::Tir || self.file.is_python {
                return Module::check(&self.file, self.language, &self.config);
            }
            // Taken out, so that no request waits for another, and a panic leaves nothing half done.
            let shared = || self.settled.lock().unwrap_or_else(PoisonError::into_inner);
            let mut settled = std::mem::take(&mut *shared());
            let diagnostics = settled.check(&self.file, &self.config);
            *shared() = settled;
            diagnostics
        })
    }

    fn names(&self) -> &Names {
        self.names.get_or_init(|| Names::of(&self.file, self.language, None))
    }

    /// Where PlanDevices would put each value, with the document's target or else the CPU as the default.
    fn plan(&self) -> Option<&Plan> {
        let Names::Relay(module, _) = self.names() else { return None };
        let plan = || {
            let placements = Some(Placements::of(module)).filter(|placements| placements.conflicts.is_empty())?;
            placements.guess(module, &self.config.target.clone().unwrap_or_else(Target::llvm)).ok()
        };
        self.plan.get_or_init(plan).as_ref()
    }
}

fn is_word(c: char) -> bool {
    unicode_ident::is_xid_continue(c)
}
