//! Finds, reads and writes files.

use super::encoding::{Encoding, uncoloured};
use super::{Failure, guard};
use crate::base::ndarray::{Entry, Error};
use crate::base::text::nearest;
use crate::base::{Code, Diagnostic, SourceFile, Sources};
use crate::driver::Language;
use crate::runtime::{mapping, tensor_file};
use crate::vm;
use std::io::{self, Read, Write};
use std::path::{Path, PathBuf};
use std::sync::Arc;

pub fn is_stdin(path: &Path) -> bool {
    path.as_os_str() == "-"
}

pub fn is_python(path: &Path) -> bool {
    SourceFile::is_named_python(&path.to_string_lossy())
}

pub struct Input {
    pub file: Arc<SourceFile>,
    pub encoding: Encoding,
    /// Why the file is not text that can be read, if it is not.
    pub refusal: Option<Diagnostic>,
}

/// What a file has.
enum Content {
    Whole(Vec<u8>),
    /// Its first bytes, which are enough to refuse it.
    Refused(Vec<u8>),
    TooLarge,
}

/// Reads no more than `most` bytes, and only the first few unless those `may_do`. It may be a pipe that never ends.
fn content(mut file: impl Read, size: u64, most: u64, may_do: fn(&[u8]) -> bool) -> io::Result<Content> {
    const HEAD: u64 = 4 << 10;
    const PIECE: u64 = 4 << 20;
    if size > most {
        return Ok(Content::TooLarge);
    }
    let mut bytes = Vec::with_capacity(HEAD as usize);
    let mut total = file.by_ref().take(HEAD).read_to_end(&mut bytes)? as u64;
    if !may_do(&bytes) {
        return Ok(Content::Refused(bytes));
    }
    // One vector that doubled as it grew would need three times the memory before it reached the limit.
    let (mut pieces, mut wanted) = (Vec::new(), HEAD);
    while total == wanted {
        let length = if size >= total { size - total + 1 } else { total.min(PIECE) };
        bytes.reserve_exact(length as usize);
        wanted += length;
        total += file.by_ref().take(length).read_to_end(&mut bytes)? as u64;
        if total > most {
            return Ok(Content::TooLarge);
        }
        pieces.push(std::mem::take(&mut bytes));
    }
    Ok(Content::Whole(if pieces.len() > 1 { pieces.concat() } else { pieces.pop().unwrap_or(bytes) }))
}

fn content_of(path: &Path, most: u64, may_do: fn(&[u8]) -> bool) -> Result<Content, Failure> {
    guard::reads(path)?;
    let outcome = match is_stdin(path) {
        true => content(io::stdin(), 0, most, may_do),
        false => std::fs::File::open(path).and_then(|file| content(&file, file.metadata()?.len(), most, may_do)),
    };
    outcome.map_err(|error| unreadable(path, &error))
}

pub fn read(path: &Path, sources: &mut Sources) -> Result<Input, Failure> {
    let name = if is_stdin(path) { "<stdin>".to_owned() } else { path.display().to_string() };
    let may_be_text = |head: &[u8]| Encoding::of(head) != Encoding::UTF_8 || !head.contains(&0);
    let (bytes, is_binary) = match content_of(path, SourceFile::MAX_BYTES as u64, may_be_text)? {
        Content::Whole(bytes) => (bytes, false),
        Content::Refused(head) => (head.into_iter().take_while(|&byte| byte != 0).collect(), true),
        Content::TooLarge => {
            let file = sources.add(name, "");
            return Ok(Input { refusal: Some(Diagnostic::file_too_large(&file)), file, encoding: Encoding::UTF_8 });
        }
    };
    let encoding = Encoding::of(&bytes);
    match encoding.decode(bytes) {
        Ok(text) if !is_binary => Ok(Input { file: sources.add(name, uncoloured(text)), encoding, refusal: None }),
        decoded => {
            let (start, message, here) = match decoded {
                Ok(start) => (start, "this file is not text: it has a NUL byte", "the first one"),
                Err(start) => (start, "this file is not UTF-8 text", "the first byte that is not"),
            };
            let bad = start.len();
            let file = sources.add(name, start + "\u{FFFD}");
            let error = Diagnostic::error(Code::SyntaxError, file.span(bad..file.text.len()), message);
            let error = error.here(here).help("if it is a program, save it as UTF-8");
            Ok(Input { file, encoding, refusal: Some(error) })
        }
    }
}

/// Whether a file is a saved executable, by its name or else by how it starts.
pub fn is_executable(path: &Path) -> bool {
    let mut start = [0; vm::file::MAGIC.len()];
    let mut has_magic = || {
        std::fs::File::open(path).and_then(|mut file| file.read_exact(&mut start)).is_ok() && start == vm::file::MAGIC
    };
    path.extension().is_some_and(|own| own.eq_ignore_ascii_case(vm::file::EXTENSION))
        || !is_stdin(path) && path.is_file() && has_magic()
}

pub fn map(path: &Path) -> Result<bytes::Bytes, Failure> {
    guard::reads(path)?;
    std::fs::File::open(path).and_then(|file| mapping::map(&file)).map_err(|error| unreadable(path, &error))
}

type Tensors = (tensor_file::Format, Vec<(String, Entry)>);

/// The tensors in a file of any format, or in the shards that a `.json` file lists.
pub fn read_tensors(path: &Path) -> Result<Tensors, Failure> {
    if !path.extension().is_some_and(|extension| extension.eq_ignore_ascii_case("json")) {
        return read_tensor_file(path);
    }
    let mut all = Vec::new();
    for (file, names) in parsed(path, |_| true, |bytes| Ok(tensor_file::shards(bytes)?))? {
        let shard = path.with_file_name(file);
        let mut held: rustc_hash::FxHashMap<_, _> = read_tensor_file(&shard)?.1.into_iter().collect();
        for name in names {
            let missing =
                || format!("`{}` says that `{name}` is in `{}`, and it is not", path.display(), shard.display());
            all.push(held.remove_entry(&name).ok_or_else(missing)?);
        }
    }
    Ok((tensor_file::Format::Safetensors, all))
}

fn read_tensor_file(path: &Path) -> Result<Tensors, Failure> {
    parsed(path, |head| tensor_file::Format::of_start(head).is_ok(), tensor_file::read)
}

fn parsed<T>(path: &Path, may_do: fn(&[u8]) -> bool, parse: fn(&[u8]) -> Result<T, Error>) -> Result<T, Failure> {
    let outcome = match content_of(path, tensor_file::MAX_BYTES, may_do)? {
        Content::Whole(bytes) | Content::Refused(bytes) => parse(&bytes),
        Content::TooLarge => Err(Error::limit(format!("it is larger than {} GiB", tensor_file::MAX_BYTES >> 30))),
    };
    outcome.map_err(|Error { message, too_large }| {
        let message = format!("cannot read `{}`: {message}", path.display());
        if too_large { Failure::limit(message) } else { Failure::usage(message) }
    })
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

/// Where a chain of symbolic links ends, even if there is no file there yet.
fn followed(path: &Path) -> io::Result<PathBuf> {
    let next = |link: &PathBuf| Some(link.parent()?.join(link.read_link().ok()?));
    let end = std::iter::successors(Some(path.to_owned()), next).take(40).find(|path| !path.is_symlink());
    end.ok_or_else(|| io::Error::other("there are too many levels of symbolic links"))
}

/// Writes an output, as [`replace`] does, unless it is also an input.
pub fn write(path: &Path, bytes: &[u8]) -> Result<(), Failure> {
    guard::may_write(path).and_then(|()| replace(path, bytes))
}

/// Writes a file whole or not at all. One that exists keeps its permissions and owner, and a link its target.
pub fn replace(path: &Path, bytes: &[u8]) -> Result<(), Failure> {
    let attempt = || -> io::Result<()> {
        let existing = std::fs::metadata(path).ok();
        if existing.as_ref().is_some_and(|metadata| !metadata.is_file()) {
            // A device or a pipe, which must not be replaced.
            return std::fs::write(path, bytes);
        }
        if existing.as_ref().is_some_and(|metadata| metadata.permissions().readonly()) {
            return Err(io::Error::other("the file is read-only"));
        }
        let real = followed(path)?;
        let folder = real.parent().filter(|folder| !folder.as_os_str().is_empty()).unwrap_or(Path::new("."));
        let mut draft = tempfile::Builder::new()
            .prefix(".irc-")
            .make_in(folder, |draft| std::fs::File::create_new(draft))
            .map_err(|error| io::Error::from(error.kind()))?;
        if let Some(metadata) = existing {
            #[cfg(unix)]
            {
                use std::os::unix::fs::{MetadataExt, fchown};
                // Only root may give a file away, and others may choose among their own groups.
                _ = fchown(draft.as_file(), None, Some(metadata.gid()));
                _ = fchown(draft.as_file(), Some(metadata.uid()), None);
            }
            draft.as_file().set_permissions(metadata.permissions())?;
        }
        draft.as_file_mut().write_all(bytes)?;
        draft.as_file().sync_data()?;
        draft.persist(&real).map(drop).map_err(|error| error.error)
    };
    attempt().map_err(|error| Failure::io("write", path, &error))
}

/// Whether a file with this name is taken for a program when it is found in a folder.
pub fn is_program(path: &Path, with_python: bool) -> bool {
    path.extension().and_then(|extension| Language::of_extension(extension.to_str()?)).is_some()
        || with_python && is_python(path)
}

/// The wanted files in a folder, in a fixed order. Hidden ones and virtual environments are left out.
pub fn under(folder: &Path, is_wanted: impl Fn(&Path) -> bool) -> Result<Vec<PathBuf>, Failure> {
    let visible = |entry: &walkdir::DirEntry| {
        let is_environment = || entry.file_type().is_dir() && entry.path().join("pyvenv.cfg").exists();
        entry.depth() == 0 || !entry.file_name().as_encoded_bytes().starts_with(b".") && !is_environment()
    };
    let mut files = Vec::new();
    for entry in walkdir::WalkDir::new(folder).sort_by_file_name().into_iter().filter_entry(visible) {
        let entry = entry.map_err(|error| Failure::usage(format!("cannot list `{}`: {error}", folder.display())))?;
        files.extend((is_wanted(entry.path()) && entry.path().is_file()).then(|| entry.into_path()));
    }
    Ok(files)
}

/// The files named, and the programs in the folders named, in a fixed order.
pub fn expand(paths: &[PathBuf], with_python: bool) -> Result<Vec<PathBuf>, Failure> {
    let mut files = Vec::new();
    for path in paths {
        match path.is_dir() {
            true => files.extend(under(path, |path| is_program(path, with_python))?),
            false => files.push(path.clone()),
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
