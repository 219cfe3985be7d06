//! The TIR in a file of any Python, which is never run.
//!
//! A script is read once for each set of values that the Python gives it. What irc cannot read of a function is left
//! out of it, and the function gets one note that says so.

use super::macros::Home;
use super::val::{Arg, Namespace, Object, Val};
use super::{Meaning, Reader, Tir};
use crate::base::{Code, Diagnostic, Dialect, Index, Severity, SourceFile, Span, diagnostic};
use crate::script::{self, Captured, Fate, Kind, Texts, Unit};
use crate::tir::builtins::{Builtin, Form};
use crate::tir::ir::{Module, StmtKind};
use irc_grammar::python::{self, Tree};

/// The script that is being read.
pub struct Current<'t> {
    pub script: &'t script::Script,
    /// The name of each function that has stand-ins, with why.
    pub open: Vec<(Span, String)>,
}

/// One reading of a script.
pub struct Program {
    pub module: Module,
    pub guests: Option<super::guest::Functions>,
    /// Each `unsupported` note is on the name of something that was not read whole.
    pub diagnostics: Vec<Diagnostic>,
    /// The name of each function that has stand-ins for values that are not known, with the first of those.
    pub open: Vec<(Span, String)>,
}

pub type Instance = script::Instance<Program>;

/// A function or a module in a Python file.
pub struct Script {
    /// The script's name after those of the definitions around it, such as `make.kernel`. A repeated title ends in
    /// `#2`, `#3` and so on.
    pub title: String,
    pub name: Span,
    pub whole: Span,
    /// The names of a module's definitions, those that were not read too.
    pub members: Vec<Span>,
    /// The names of its functions of TVMScript, in any language.
    pub functions: Vec<Span>,
    /// There is at least one.
    pub instances: Vec<Instance>,
    pub fate: Fate,
}

#[derive(Default)]
pub struct Scripts {
    pub all: Vec<Script>,
    /// The text that is TVMScript, macros included, in order.
    pub places: Vec<Span>,
    /// The syntax errors in macros, and what is not read at all.
    pub diagnostics: Vec<Diagnostic>,
}

/// How much of a function was read.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Extent {
    Nothing,
    Part,
    Whole,
}

/// Whether a diagnostic says that something was not read whole.
pub fn is_set_aside(diagnostic: &Diagnostic) -> bool {
    diagnostic.code == Code::Unsupported && diagnostic.severity == Severity::Note
}

impl Program {
    pub fn extent(&self, function: Span) -> Extent {
        let does_work =
            |kind: &StmtKind| matches!(kind, StmtKind::Store { .. } | StmtKind::Evaluate(_) | StmtKind::For(_));
        let own = self.module.functions.iter().find(|own| own.span == function);
        match (self.diagnostics.iter().any(|each| each.span == function && is_set_aside(each)), own) {
            (false, _) => Extent::Whole,
            (true, Some(own)) if own.body.contains(&mut |stmt| does_work(&stmt.kind)) => Extent::Part,
            (true, _) => Extent::Nothing,
        }
    }

    /// Whether a function is exactly what TVM would make of its text.
    pub fn is_exact(&self, function: Span) -> bool {
        self.extent(function) == Extent::Whole && self.open.iter().all(|(name, _)| *name != function)
    }
}

impl Script {
    /// The most that any instance has read of a function.
    pub fn extent(&self, function: Span) -> Extent {
        self.instances.iter().map(|instance| instance.program.extent(function)).max().unwrap_or(Extent::Nothing)
    }

    /// The instance that holds for all the values, or else the first.
    pub fn general(&self) -> &Instance {
        self.instances.iter().find(|instance| instance.origin.is_none()).unwrap_or(&self.instances[0])
    }
}

fn set_aside(source: &str, name: Span, how: &str, why: &str) -> Diagnostic {
    Diagnostic::error(Code::Unsupported, name, format!("`{}` is {how}: {why}", &source[name.range()])).into_note()
}

/// The syntax of the file, whose scripts are among its statements.
pub fn parse(text: &str) -> Option<Tree<'_>> {
    python::parse_python(text).ok().map(|(tree, _)| tree)
}

/// Most Python files are ruled out by this alone.
fn may_have_scripts(text: &str) -> bool {
    ["prim_func", "ir_module", "BeforeAfter", "tvm.script", "tvm import script"].iter().any(|word| text.contains(word))
}

/// Reads all the TVMScript in a Python file. For `for_passes`, see [`super::read`].
pub fn read(
    file: &SourceFile,
    for_passes: bool,
    guest: &'static dyn super::guest::Guest,
    index: Option<&mut Index<Meaning>>,
) -> Scripts {
    if !may_have_scripts(&file.text) {
        return Scripts::default();
    }
    let unit = match Unit::new::<Tir>(&file.text, file.project.path.clone()) {
        Ok(unit) if unit.scripts.is_empty() => return Scripts::default(),
        Ok(unit) => unit,
        Err(error) => {
            return Scripts { diagnostics: vec![Diagnostic::from_syntax(file.id, error)], ..Scripts::default() };
        }
    };
    let texts = Texts::default();
    let (read, computed) = Reader::read_python(
        Tir::new(file, for_passes, Some(guest), index.map(|index| &mut *index)),
        file,
        &unit,
        &texts,
    );
    let why = "this string is not read, since it is not written out in one piece with no escapes";
    let diagnostics =
        computed.into_iter().map(|span| Diagnostic::error(Code::Unsupported, span, why).into_note()).collect();

    let (mut scripts, fates) = (Scripts { diagnostics, ..Scripts::default() }, unit.fates(file.id));
    for (script, script::Read { mut instances, is_cut_short }) in unit.scripts.iter().zip(read) {
        let span = |range| Span::new(file.id, range);
        let name = span(script.name);
        match script.kind {
            Kind::Text if instances.is_empty() => continue,
            Kind::Macro => {
                let errors = script.part.errors.iter().map(|error| Diagnostic::from_syntax(file.id, error.clone()));
                scripts.diagnostics.extend(errors.filter(|each| each.code != Code::Unsupported));
            }
            Kind::Refused(why) => {
                let diagnostics = vec![set_aside(&file.text, name, "not read", why)];
                let program = Program { module: Module::default(), guests: None, diagnostics, open: Vec::new() };
                instances.push(Instance { program, origin: None, values: Vec::new() });
            }
            _ => {}
        }
        scripts.places.extend(script.ranges.iter().copied().map(span));
        if is_cut_short {
            let message =
                format!("`{}` is checked with only its first {} sets of values", script.title, instances.len());
            scripts.diagnostics.push(Diagnostic::error(Code::LimitExceeded, name, message).into_note());
        }
        let Some(first) = instances.first() else { continue };
        let members = script.members.iter().filter(|member| member.kind != Kind::Macro);
        let is_script = |member: &&script::Script| member.kind == Kind::Function || !member.is_undecorated;
        let functions = match script.kind {
            Kind::Text => first.program.module.functions.iter().map(|function| function.span).collect(),
            Kind::Module => members.clone().filter(is_script).map(|member| span(member.name)).collect(),
            _ => vec![name],
        };
        let members = members.map(|member| span(member.name)).collect();
        let fate = fates.get(script.name.of(&file.text)).cloned().unwrap_or_default();
        let (title, whole) = (script.title.clone(), span(script.whole));
        scripts.all.push(Script { title, name, whole, members, functions, instances, fate });
    }
    scripts
}

impl<'t> Reader<'t> {
    /// Runs `read` with no names but those of the prelude and those in `captured`.
    fn with_names<T>(&mut self, captured: &Captured<'t, Object>, read: impl FnOnce(&mut Self) -> T) -> T {
        (self.names, self.language.function) = Default::default();
        self.add_prelude();
        self.scoped(|this| {
            captured.iter().for_each(|(name, val)| this.names.insert(name, val.clone()));
            read(this)
        })
    }

    pub(super) fn read_script(
        &mut self,
        script: &'t script::Script,
        captured: &Captured<'t, Object>,
        is_general: bool,
    ) -> Program {
        // An editor is told only what holds for all the values.
        let (index, dialect) = (self.language.index.take_if(|_| !is_general), self.language.dialect);
        if script.kind == Kind::Text && dialect == Dialect::Tir {
            self.language.dialect = Dialect::detect(script.whole.of(self.source));
        }
        self.language.script = Some(Current { script, open: Vec::new() });
        self.language.functions.clear();
        let (module, guests) = match script.ranges.is_empty() {
            true => Default::default(),
            false => self.with_names(captured, |this| this.module(this.tree.suite(&script.part))),
        };
        let open = self.language.script.take().map(|current| current.open).unwrap_or_default();
        (self.language.index, self.language.dialect) = (self.language.index.take().or(index), dialect);

        let errors = script.part.errors.iter().map(|error| Diagnostic::from_syntax(self.file, error.clone()));
        let mut program = Program { module, guests, diagnostics: Vec::new(), open };
        for found in Vec::from_iter(errors.chain(std::mem::take(&mut self.diagnostics))) {
            self.settle(script, found, &mut program);
        }
        for member in &script.members {
            if let Kind::Refused(why) = member.kind {
                program.diagnostics.push(set_aside(self.source, self.at(member.name), "not read", why));
            }
        }
        diagnostic::sort(&mut program.diagnostics);
        program
    }

    /// Adds a diagnostic to `program`. The `unsupported` ones of a definition become one note on its name.
    fn settle(&self, script: &script::Script, mut found: Diagnostic, program: &mut Program) {
        if found.code != Code::Unsupported {
            return program.diagnostics.push(found);
        }
        let has_it = |member: &&script::Script| (member.whole.start..=member.whole.end).contains(&found.span.start);
        let name = match script.members.iter().find(has_it) {
            // Its callers have the notes.
            Some(member) if member.kind == Kind::Macro => return,
            _ if program.module.functions.iter().any(|function| function.span == found.span) => found.span,
            member => self.at(member.unwrap_or(script).name),
        };
        if program.diagnostics.iter().any(|each| each.span == name && is_set_aside(each)) {
            return;
        }
        program.diagnostics.push(set_aside(self.source, name, "not read", &found.message));
        if let Err(at) = program.module.incomplete.binary_search(&name) {
            program.module.incomplete.insert(at, name);
        }
        let how =
            if program.extent(name) == Extent::Part || script.kind == Kind::Module && name.start == script.name.start {
                "read in part"
            } else {
                "not read"
            };
        let mut note = set_aside(self.source, name, how, &found.message);
        note.labels.extend(
            (found.span != name).then(|| (found.span, "here".to_owned())).into_iter().chain(found.labels.drain(..)),
        );
        note.help = found.help.take();
        program.diagnostics.pop();
        program.diagnostics.push(note);
    }

    pub(super) fn read_macro(&mut self, script: &'t script::Script, captured: Captured<'t, Object>) -> Val {
        let outer =
            (std::mem::take(&mut self.names), std::mem::take(&mut self.language.function), self.language.index.take());
        let (mut suite, home) = (self.tree.suite(&script.part), Home::Python(captured.clone()));
        let taken = self.with_names(&captured, |this| match suite.next()?.0.kind {
            python::StmtKind::Decorator(id) if script.part.errors.is_empty() => this.take_macro(id, &mut suite, home),
            _ => None,
        });
        (self.names, self.language.function, self.language.index) = outer;
        let name = script.name.of(self.tree.source);
        match taken {
            Some((_, val @ Val::Object(_))) => val,
            _ => Val::Unknown(script::Unknown::new(name, "is a macro that cannot be read", script::Term::Leaf, true)),
        }
    }

    /// The decorator that the base class of one of TVM's tests gives to a definition.
    pub(super) fn implied_decorator(&self, stmt: &python::Stmt, span: Span) -> Option<Arg> {
        let val: Val = match stmt.kind {
            python::StmtKind::Def { .. } => Builtin::Form(Form::PrimFunc).into(),
            python::StmtKind::Class { .. } => Namespace::IrModule.into(),
            _ => return None,
        };
        self.language.script.as_ref().filter(|current| current.script.is_undecorated).map(|_| val.at(span))
    }

    /// Whether something was left out of the function called `name`, whose diagnostics start at `first`. If so, the first
    /// cause is put on its name, since one inside a macro could not be told from another caller's.
    pub(super) fn is_partial(&mut self, first: usize, name: Span) -> bool {
        let is_python = self.is_python();
        let causes = self.diagnostics.extract_if(first.., |each| is_python && each.code == Code::Unsupported);
        let Some(mut cause) = Vec::from_iter(causes).into_iter().next() else { return false };
        let place = std::mem::replace(&mut cause.span, name);
        cause.labels.insert(0, (place, "here".to_owned()));
        self.diagnostics.push(cause);
        true
    }
}
