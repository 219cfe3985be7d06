//! Source files and places in them.

use super::Dialect;
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};
use std::path::{Path, PathBuf};
use std::sync::{Arc, OnceLock};

/// A range of bytes in a source file.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(from = "[u32; 3]", into = "[u32; 3]")]
pub struct Span {
    pub file: FileId,
    pub start: u32,
    pub end: u32,
}

/// A file in [`Sources`]. The default is no file, which is where generated nodes are.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub struct FileId(u32);

/// Set in the file of a span that was read from a saved executable, since no such file is among the [`Sources`].
const ABSENT: u32 = 1 << 31;

impl From<[u32; 3]> for Span {
    fn from([file, start, end]: [u32; 3]) -> Span {
        Span { file: FileId(if file == 0 { 0 } else { file | ABSENT }), start, end }
    }
}

impl From<Span> for [u32; 3] {
    fn from(span: Span) -> [u32; 3] {
        [span.file.0 & !ABSENT, span.start, span.end]
    }
}

impl Span {
    /// The place of something that the user never wrote.
    pub const NONE: Span = Span { file: FileId(0), start: 0, end: 0 };

    pub fn new(file: FileId, range: irc_grammar::Range) -> Span {
        Span { file, start: range.start, end: range.end }
    }

    pub fn is_none(self) -> bool {
        self.file == FileId(0)
    }

    /// This span, or `other` if this is nowhere.
    pub fn or(self, other: Span) -> Span {
        if self.is_none() { other } else { self }
    }

    pub fn range(self) -> std::ops::Range<usize> {
        self.start as usize..self.end as usize
    }

    /// The first `length` bytes of this span.
    pub fn prefix(self, length: usize) -> Span {
        Span { end: self.end.min(self.start.saturating_add(length as u32)), ..self }
    }
}

/// A line and a column, both counted from 1. Columns count characters.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Position {
    pub line: usize,
    pub column: usize,
}

/// What the Python in a file may take from outside it.
#[derive(Clone, Debug, Default)]
pub struct Project {
    /// The name and the text of each value that the user has given.
    pub defines: Vec<(String, String)>,
    /// Where the file is, from the root, if it is on a disk.
    pub path: Option<PathBuf>,
    /// Gives the text of another file. Without it no import is followed.
    pub reader: Option<fn(&Path) -> Option<String>>,
}

impl Project {
    /// Reads `NAME=VALUE`.
    pub fn define(text: &str) -> Result<(String, String), String> {
        let parts = text.split_once('=').map(|(name, value)| (name.trim().to_owned(), value.trim().to_owned()));
        let is_valid = |(name, value): &(String, String)| super::names::identifier(name) == **name && !value.is_empty();
        parts.filter(is_valid).ok_or_else(|| "it must be a name, `=` and a value, such as n=128".to_owned())
    }

    pub fn read(&self, path: &Path) -> Option<String> {
        self.reader?(path)
    }
}

#[derive(Debug)]
pub struct SourceFile {
    pub id: FileId,
    pub name: String,
    pub text: String,
    /// Whether it is any Python, with TVMScript somewhere in it.
    pub is_python: bool,
    pub project: Project,
    /// The dialect that the user asked for, or else detected when first needed.
    dialect: OnceLock<Dialect>,
    /// Computed when first needed: a file without diagnostics never pays for it.
    line_starts: OnceLock<Vec<usize>>,
    /// How many characters start before each block of bytes, so that many errors on one long line stay cheap.
    block_starts: OnceLock<Vec<usize>>,
}

impl SourceFile {
    /// The largest file that is read.
    pub const MAX_BYTES: usize = 1 << 30;

    /// Text that irc made, which is not among the [`Sources`].
    pub fn generated(text: String) -> SourceFile {
        let (name, project, dialect, line_starts, block_starts) = Default::default();
        SourceFile { id: FileId(u32::MAX), name, text, is_python: false, project, dialect, line_starts, block_starts }
    }

    pub fn is_named_python(name: &str) -> bool {
        name.rsplit_once('.').is_some_and(|(_, extension)| extension.eq_ignore_ascii_case("py"))
    }

    /// The dialect in which TVMScript in this file is read.
    pub fn dialect(&self) -> Dialect {
        *self.dialect.get_or_init(|| Dialect::detect(&self.text))
    }

    fn line_starts(&self) -> &[usize] {
        self.line_starts.get_or_init(|| {
            let bytes = self.text.as_bytes();
            let ends_line = |&at: &usize| bytes[at] == b'\n' || bytes[at] == b'\r' && bytes.get(at + 1) != Some(&b'\n');
            let first = if self.text.starts_with('\u{FEFF}') { 3 } else { 0 };
            std::iter::once(first)
                .chain(memchr::memchr2_iter(b'\n', b'\r', bytes).filter(ends_line).map(|at| at + 1))
                .collect()
        })
    }

    /// The line, counted from 0, that holds the byte at `offset`.
    pub fn line_index(&self, offset: usize) -> usize {
        self.line_starts().partition_point(|&start| start <= offset).saturating_sub(1)
    }

    /// The bytes of a line, its line ending included.
    pub fn line_range(&self, index: usize) -> std::ops::Range<usize> {
        let start_of = |index: usize| self.line_starts().get(index).copied().unwrap_or(self.text.len());
        start_of(index)..start_of(index + 1)
    }

    pub fn position(&self, offset: u32) -> Position {
        let line = self.line_index(offset as usize);
        Position { line: line + 1, column: self.characters(self.line_range(line).start, offset as usize) + 1 }
    }

    /// How many characters start between two offsets.
    fn characters(&self, from: usize, to: usize) -> usize {
        const BLOCK: usize = 512;
        let count = |bytes: &[u8]| bytes.iter().filter(|&&byte| byte & 0xC0 != 0x80).count();
        let (bytes, to) = (self.text.as_bytes(), to.min(self.text.len()));
        if to <= from + BLOCK {
            return bytes.get(from..to).map_or(0, count);
        }
        let blocks = self.block_starts.get_or_init(|| {
            let mut all = vec![0];
            bytes.chunks(BLOCK).for_each(|block| all.push(all[all.len() - 1] + count(block)));
            all
        });
        let before = |offset: usize| blocks[offset / BLOCK] + count(&bytes[offset / BLOCK * BLOCK..offset]);
        before(to) - before(from)
    }

    /// The line ending that this file uses.
    pub fn newline(&self) -> &'static str {
        ["\r\n", "\r"].into_iter().find(|end| self.text[self.line_range(0)].ends_with(end)).unwrap_or("\n")
    }

    /// This file with blanks in place of all that is before `range`, and without what follows it. Spans into it hold
    /// for the whole file, so a reader for another language can be given one section.
    pub fn section(&self, range: std::ops::Range<usize>) -> SourceFile {
        let blank = |byte: u8| if matches!(byte, b'\n' | b'\r') { char::from(byte) } else { ' ' };
        let text = self.text[..range.start].bytes().map(blank).collect::<String>() + &self.text[range];
        let (project, dialect, line_starts, block_starts) = Default::default();
        SourceFile {
            id: self.id,
            name: self.name.clone(),
            text,
            is_python: false,
            project,
            dialect,
            line_starts,
            block_starts,
        }
    }

    /// The span of the given bytes of this file.
    pub fn span(&self, range: std::ops::Range<usize>) -> Span {
        Span { file: self.id, start: range.start as u32, end: range.end as u32 }
    }
}

/// The files that spans point into.
#[derive(Clone, Debug, Default)]
pub struct Sources {
    files: Vec<Arc<SourceFile>>,
    /// The file's name, the start and the end of each span whose text is not at hand.
    pub absent: FxHashMap<Span, (String, Position, Position)>,
    /// Whether the files that are added from now on are Python, if their names are not to say.
    pub is_python: Option<bool>,
    /// The dialect of the files that are added from now on, if it is not to be detected.
    pub dialect: Option<Dialect>,
    /// The surroundings of the files that are added from now on.
    pub project: Project,
}

impl Sources {
    pub fn add(&mut self, name: impl Into<String>, text: impl Into<String>) -> Arc<SourceFile> {
        let id = FileId(self.files.len() as u32 + 1);
        let name = name.into();
        let is_python = self.is_python.unwrap_or_else(|| SourceFile::is_named_python(&name));
        let dialect = self.dialect.map_or_else(OnceLock::new, OnceLock::from);
        let (text, (line_starts, block_starts)) = (text.into(), Default::default());
        let file =
            SourceFile { id, name, is_python, project: self.project.clone(), text, dialect, line_starts, block_starts };
        let file = Arc::new(file);
        self.files.push(file.clone());
        file
    }

    pub fn get(&self, id: FileId) -> Option<&SourceFile> {
        self.files.get(id.0.checked_sub(1)? as usize).map(|file| &**file)
    }

    /// The file that a diagnostic with no place of its own is about.
    pub fn first(&self) -> Option<&SourceFile> {
        self.get(FileId(1))
    }
}
