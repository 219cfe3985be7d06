//! Diagnostics as data. Drawing them is the job of [`super::render`].

use super::Span;
use super::text::shortened;

macro_rules! codes {
    ($($variant:ident $name:literal $summary:literal;)*) => {
        /// The kind of a diagnostic. Its name never changes once released.
        #[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
        pub enum Code { $($variant),* }

        impl Code {
            pub const ALL: &[Code] = &[$(Code::$variant),*];

            pub fn name(self) -> &'static str {
                match self { $(Code::$variant => $name),* }
            }

            pub fn summary(self) -> &'static str {
                match self { $(Code::$variant => $summary),* }
            }
        }
    };
}

codes! {
    SyntaxError "syntax-error" "The text does not follow the language's grammar.";
    UndefinedName "undefined-name" "A name is used where nothing defines it.";
    DuplicateName "duplicate-name" "Something that must be unique is given twice.";
    TypeMismatch "type-mismatch" "A value has the wrong type, rank or shape for its place.";
    BadArgument "bad-argument" "A call has too many, too few or invalid arguments.";
    Misplaced "misplaced" "A statement is outside the construct that it belongs to.";
    DivisionByZero "division-by-zero" "An integer is divided by zero.";
    OutOfBounds "out-of-bounds" "An access is outside its buffer.";
    AssertionFailed "assertion-failed" "An `assert` does not hold when the program runs.";
    DataRace "data-race" "Two threads touch one element, one of them writing, with no barrier between.";
    DivergentBarrier "divergent-barrier" "Only some threads of a block reach a barrier.";
    UninitializedRead "uninitialized-read" "A result depends on memory that was never written.";
    NotFinite "not-finite" "An operator makes a NaN or an infinity from values that have none.";
    InvalidBlock "invalid-block" "A block does something other than what its axes and regions declare.";
    InvalidSchedule "invalid-schedule" "A step of a schedule cannot be applied, or would change the results.";
    Unused "unused" "Nothing reads a buffer or a variable.";
    LostAssignment "lost-assignment" "A stored value is replaced before anything reads it.";
    Misspelling "misspelling" "A key or a scope is one letter or two from one that TVM knows.";
    UnboundHostAccess "unbound-host-access" "Code that runs on the host touches GPU memory.";
    GpuLimit "gpu-limit" "A kernel asks for more threads or shared memory than its device has.";
    InvalidLaunch "invalid-launch" "A kernel's launch sizes cannot be determined.";
    MissingTarget "missing-target" "A pass needs a function's target, and it has none.";
    MissingPass "missing-pass" "A pass did nothing, because one that must come first was left out.";
    DeviceConflict "device-conflict" "One Relay value is required to be on two devices.";
    MissingMetadata "missing-metadata" "A Relay program refers to a `#[metadata]` entry that it does not have.";
    NoMatch "no-match" "A Relay `match` has no clause for some value.";
    Unsupported "unsupported" "The program uses something that irc does not handle.";
    LimitExceeded "limit-exceeded" "The program is larger or deeper than one of irc's limits.";
    Difference "difference" "Two programs, or their results, are not the same.";
}

impl Code {
    pub fn from_name(name: &str) -> Option<Code> {
        Code::ALL.iter().copied().find(|code| code.name() == name)
    }
}

/// How sure a diagnostic is.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub enum Severity {
    /// The program is certainly wrong.
    Error,
    /// The program is likely to be wrong.
    Warning,
    /// Nothing is wrong, but irc did something that the user may not expect.
    Note,
}

impl Severity {
    pub(crate) fn name(self) -> &'static str {
        match self {
            Severity::Error => "error",
            Severity::Warning => "warning",
            Severity::Note => "note",
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Diagnostic(Box<DiagnosticData>);

/// The contents of a [`Diagnostic`], which is boxed to keep `Result`s small.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct DiagnosticData {
    pub code: Code,
    pub severity: Severity,
    pub message: String,
    pub span: Span,
    /// What to say under `span`. It may be empty.
    pub here: String,
    /// Other places that explain it.
    pub labels: Vec<(Span, String)>,
    pub notes: Vec<String>,
    pub help: Option<String>,
    pub fixes: Vec<Fix>,
}

/// A change to the source that would resolve a diagnostic.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Fix {
    pub title: String,
    /// Whether it certainly keeps the program's meaning. `--fix` applies only those that do.
    pub safe: bool,
    pub edits: Vec<Edit>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Edit {
    pub span: Span,
    pub text: String,
}

impl std::ops::Deref for Diagnostic {
    type Target = DiagnosticData;
    fn deref(&self) -> &DiagnosticData {
        &self.0
    }
}

impl std::ops::DerefMut for Diagnostic {
    fn deref_mut(&mut self) -> &mut DiagnosticData {
        &mut self.0
    }
}

impl Diagnostic {
    pub fn error(code: Code, span: Span, message: impl Into<String>) -> Self {
        Diagnostic(Box::new(DiagnosticData {
            code,
            severity: Severity::Error,
            message: shortened(message.into()),
            span,
            here: String::new(),
            labels: Vec::new(),
            notes: Vec::new(),
            help: None,
            fixes: Vec::new(),
        }))
    }

    pub fn into_warning(mut self) -> Self {
        self.severity = Severity::Warning;
        self
    }

    pub fn into_note(mut self) -> Self {
        self.severity = Severity::Note;
        self
    }

    pub fn is_error(&self) -> bool {
        self.severity == Severity::Error
    }

    pub fn here(mut self, text: impl Into<String>) -> Self {
        self.here = shortened(text.into());
        self
    }

    /// Adds a label, unless its place is nowhere.
    pub fn label(mut self, span: Span, text: impl Into<String>) -> Self {
        if !span.is_none() {
            self.labels.push((span, shortened(text.into())));
        }
        self
    }

    pub fn note(mut self, text: impl Into<String>) -> Self {
        self.notes.push(text.into());
        self
    }

    pub fn help(mut self, text: impl Into<String>) -> Self {
        self.help = Some(shortened(text.into()));
        self
    }

    pub fn fix(mut self, fix: Fix) -> Self {
        self.fixes.push(fix);
        self
    }

    /// Offers `spelling`, if there is one, in place of the text at `span`.
    pub fn suggest(self, span: Span, spelling: Option<&str>) -> Self {
        let Some(spelling) = spelling else { return self };
        let edits = vec![Edit { span, text: spelling.to_owned() }];
        let fix = Fix { title: format!("Change to `{spelling}`"), safe: false, edits };
        self.help(format!("did you mean `{spelling}`?")).fix(fix)
    }

    pub fn file_too_large(file: &super::SourceFile) -> Self {
        Diagnostic::error(Code::LimitExceeded, file.span(0..0), "this file is larger than 1 GiB")
    }

    pub fn from_syntax(file: super::source::FileId, error: irc_grammar::SyntaxError) -> Self {
        let code = match error.kind {
            irc_grammar::ErrorKind::Malformed => Code::SyntaxError,
            irc_grammar::ErrorKind::Unsupported => Code::Unsupported,
            irc_grammar::ErrorKind::Limit => Code::LimitExceeded,
        };
        let mut diagnostic = Diagnostic::error(code, Span::new(file, error.range), error.message);
        diagnostic.help = error.help;
        diagnostic
    }
}

/// The first place where two programs differ.
#[derive(Debug)]
pub struct Difference {
    /// A sentence, such as "the operators differ".
    pub what: String,
    pub left: Span,
    pub right: Span,
}

/// After this many diagnostics nothing is suggested, or searching all names for each would be quadratic.
pub const MAX_SUGGESTIONS: usize = 100;

/// The one of `names` to suggest for `word`.
pub fn suggestion<'a>(earlier: &[Diagnostic], word: &str, names: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    if earlier.len() < MAX_SUGGESTIONS { super::text::nearest(word, names) } else { None }
}

pub fn has_errors(diagnostics: &[Diagnostic]) -> bool {
    diagnostics.iter().any(Diagnostic::is_error)
}

/// Puts diagnostics in source order, and drops those that repeat another.
pub fn sort(diagnostics: &mut Vec<Diagnostic>) {
    diagnostics.sort_by_key(|diagnostic| (diagnostic.span.file, diagnostic.span.start));
    diagnostics.dedup_by(|a, b| a.span == b.span && a.message == b.message);
}

/// Applies the safe fixes among `diagnostics` to `text`, and counts their edits. A fix that repeats or
/// overlaps an earlier one is left out.
pub fn apply_safe_fixes(text: &str, diagnostics: &[Diagnostic]) -> (String, usize) {
    let mut accepted = std::collections::BTreeMap::<u32, &Edit>::new();
    let mut count = 0;
    for fix in diagnostics.iter().flat_map(|diagnostic| &diagnostic.fixes).filter(|fix| fix.safe) {
        let clashes = |edit: &Edit| {
            let Span { start, end, .. } = edit.span;
            let nearest = accepted.range(..end.max(start + 1)).next_back();
            nearest.is_some_and(|(&other_start, other)| other_start == start || other.span.end > start)
        };
        if !fix.edits.iter().any(clashes) {
            accepted.extend(fix.edits.iter().map(|edit| (edit.span.start, edit)));
            count += fix.edits.len();
        }
    }
    let mut result = String::with_capacity(text.len());
    let mut copied = 0;
    for edit in accepted.values() {
        result.push_str(&text[copied..edit.span.start as usize]);
        result.push_str(&edit.text);
        copied = edit.span.end as usize;
    }
    result.push_str(&text[copied..]);
    (result, count)
}
