//! Finds, reads and writes files.

use super::Failure;
use crate::base::text::nearest;
use crate::base::{Code, Diagnostic, SourceFile, Sources};
use crate::pipeline::Language;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn is_python(path: &Path) -> bool {
    SourceFile::is_named_python(&path.to_string_lossy())
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Encoding {
    Utf8,
    /// What a Windows shell's `>` writes.
    Utf16 {
        big_endian: bool,
    },
}

impl Encoding {
    /// The text, in which a byte-order mark is kept, or as much as there is before a bad byte.
    fn decode(bytes: Vec<u8>) -> (Encoding, Result<String, String>) {
        let big_endian = bytes.starts_with(&[0xFE, 0xFF]);
        if !big_endian && !bytes.starts_with(&[0xFF, 0xFE]) {
            let valid = |error: std::string::FromUtf8Error| {
                String::from_utf8_lossy(&error.as_bytes()[..error.utf8_error().valid_up_to()]).into_owned()
            };
            return (Encoding::Utf8, String::from_utf8(bytes).map_err(valid));
        }
        let (pairs, odd) = bytes.as_chunks();
        let units =
            pairs.iter().map(|&pair| if big_endian { u16::from_be_bytes(pair) } else { u16::from_le_bytes(pair) });
        let text: String = char::decode_utf16(units).map_while(Result::ok).collect();
        let is_whole = odd.is_empty() && text.encode_utf16().count() == pairs.len();
        (Encoding::Utf16 { big_endian }, if is_whole { Ok(text) } else { Err(text) })
    }

    pub fn encode(self, text: &str) -> Vec<u8> {
        match self {
            Encoding::Utf8 => text.into(),
            Encoding::Utf16 { big_endian } => {
                text.encode_utf16().flat_map(if big_endian { u16::to_be_bytes } else { u16::to_le_bytes }).collect()
            }
        }
    }
}

pub struct Input {
    pub file: Arc<SourceFile>,
    pub encoding: Encoding,
    /// Why the file is not text that can be read, if it is not.
    pub refusal: Option<Diagnostic>,
}

pub fn read(path: &Path, sources: &mut Sources) -> Result<Input, Failure> {
    let mut bytes = Vec::new();
    let most = SourceFile::MAX_BYTES as u64;
    let outcome = match is_stdin(path) {
        true => io::stdin().take(most + 1).read_to_end(&mut bytes).map(|length| length as u64),
        false => std::fs::File::open(path).and_then(|file| match file.metadata()?.len() {
            length if length > most => Ok(length),
            length => {
                bytes.reserve_exact(length as usize + 1);
                file.take(most + 1).read_to_end(&mut bytes).map(|length| length as u64)
            }
        }),
    };
    let length = outcome.map_err(|error| unreadable(path, &error))?;
    let name = if is_stdin(path) { "<stdin>".to_owned() } else { path.display().to_string() };
    if length > most {
        let file = sources.add(name, "");
        let refusal = Diagnostic::file_too_large(&file);
        return Ok(Input { file, encoding: Encoding::Utf8, refusal: Some(refusal) });
    }
    let (encoding, text) = Encoding::decode(bytes);
    let is_text = text.is_ok();
    let file = sources.add(name, text.unwrap_or_else(|start| start + "\u{FFFD}"));
    let refusal = (!is_text).then(|| {
        let bad = file.span(file.text.len() - '\u{FFFD}'.len_utf8()..file.text.len());
        Diagnostic::error(Code::SyntaxError, bad, "this file is not UTF-8 text")
            .here("the first byte that is not")
            .help("if it is a program, save it as UTF-8")
    });
    Ok(Input { file, encoding, refusal })
}

fn unreadable(path: &Path, error: &io::Error) -> Failure {
    let folder = path.parent().unwrap_or(Path::new(""));
    let siblings = std::fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten().take(10_000);
    let names: Vec<String> = siblings.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    let near = path.file_name().and_then(|name| nearest(&name.to_string_lossy(), names.iter().map(String::as_str)));
    match near.filter(|_| error.kind() == io::ErrorKind::NotFound) {
        Some(near) => {
            Failure::io("read", path, error).with_help(format!("did you mean `{}`?", folder.join(near).display()))
        }
        None => Failure::io("read", path, error),
    }
}

/// Writes a file whole or not at all. One that exists keeps its permissions, and a link its target.
pub fn write(path: &Path, bytes: &[u8]) -> Result<(), Failure> {
    let attempt = || -> io::Result<()> {
        let existing = std::fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            // A device or a pipe, which must not be replaced.
            return std::fs::write(path, bytes);
        }
        if existing.as_ref().is_some_and(|metadata| metadata.permissions().readonly()) {
            return Err(io::Error::other("the file is read-only"));
        }
        let real = path.canonicalize().unwrap_or_else(|_| path.to_owned());
        let folder = real.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut draft = tempfile::Builder::new()
            .prefix(".irc-")
            .make_in(folder, |draft| std::fs::File::create_new(draft))
            .map_err(|error| io::Error::from(error.kind()))?;
        existing.map(|metadata| draft.as_file().set_permissions(metadata.permissions())).transpose()?;
        draft.as_file_mut().write_all(bytes)?;
        draft.as_file().sync_data()?;
        draft.persist(&real).map(drop).map_err(|error| error.error)
    };
    attempt().map_err(|error| Failure::io("write", path, &error))
}

/// The files named, and the programs in the folders named, in a fixed order.
pub fn expand(paths: &[PathBuf], with_python: bool) -> Result<Vec<PathBuf>, Failure> {
    let mut files = Vec::new();
    for path in paths {
        if !path.is_dir() {
            files.push(path.clone());
            continue;
        }
        let visible = |entry: &walkdir::DirEntry| {
            let is_environment = || entry.file_type().is_dir() && entry.path().join("pyvenv.cfg").exists();
            entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".") && !is_environment()
        };
        for entry in walkdir::WalkDir::new(path).sort_by_file_name().into_iter().filter_entry(visible) {
            let entry = entry.map_err(|error| Failure::usage(format!("cannot list `{}`: {error}", path.display())))?;
            let is_program =
                entry.path().extension().and_then(|extension| Language::of_extension(extension.to_str()?)).is_some()
                    || with_python && is_python(entry.path());
            files.extend((is_program && entry.path().is_file()).then(|| entry.into_path()));
        }
    }
    let mut seen = rustc_hash::FxHashSet::default();
    files.retain(|file| seen.insert(file.canonicalize().unwrap_or_else(|_| file.clone())));
    if files.is_empty() {
        let kinds = if with_python { "`.tir`, `.relay` or `.py`" } else { "`.tir` or `.relay`" };
        return Err(Failure::usage(format!("there are no {kinds} files there")));
    }
    Ok(files)
}
