//! Reads programs, tensors and saved executables.

use super::encoding::{Encoding, uncoloured};
use super::{failed, guard, is_stdin};
use crate::base::ndarray::{self, Entry};
use crate::base::source::Project;
use crate::base::text::nearest;
use crate::base::{Code, Diagnostic, SourceFile, Sources};
use crate::driver::{Error, Result};
use crate::runtime::{mapping, tensor_file};
use crate::vm;
use std::io::{self, Read};
use std::path::Path;
use std::sync::Arc;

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

fn content_of(path: &Path, most: u64, may_do: fn(&[u8]) -> bool) -> Result<Content> {
    guard::reads(path)?;
    let outcome = match is_stdin(path) {
        true => content(io::stdin(), 0, most, may_do),
        false => std::fs::File::open(path).and_then(|file| content(&file, file.metadata()?.len(), most, may_do)),
    };
    outcome.map_err(|error| unreadable(path, &error))
}

/// The surroundings of the file at `path`, in which its imports are looked for.
pub fn project(path: Option<&Path>, defines: Vec<(String, String)>) -> Project {
    /// A module of the project that is larger than this is not followed.
    const MAX_BYTES: u64 = 4 << 20;
    let reader = |path: &Path| {
        path.metadata().ok().filter(|own| own.is_file() && own.len() <= MAX_BYTES)?;
        let bytes = std::fs::read(path).ok()?;
        Encoding::of(&bytes).decode(bytes).ok()
    };
    Project { defines, path: path.map(super::settings::absolute), reader: Some(reader) }
}

pub fn read(path: &Path, sources: &mut Sources) -> Result<Input> {
    let name = if is_stdin(path) { "<stdin>".to_owned() } else { path.display().to_string() };
    sources.project = project(
        Some(path)
            .filter(|path| SourceFile::is_named_python(&name) || sources.is_python == Some(true) && !is_stdin(path)),
        std::mem::take(&mut sources.project.defines),
    );
    let may_be_text = |head: &[u8]| Encoding::of(head) != Encoding::UTF_8 || !head.contains(&0);
    let (bytes, is_binary) = match content_of(path, SourceFile::MAX_BYTES as u64, may_be_text)? {
        Content::Whole(bytes) => (bytes, false),
        Content::Refused(head) if head.starts_with(&vm::file::MAGIC) => {
            return Err(Error::usage(format!("`{name}` is a saved executable, and has no source"))
                .with_help("`irc run` runs it and `irc print` disassembles it, from a file and not a pipe"));
        }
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
    let is_named = path.extension().is_some_and(|own| own.eq_ignore_ascii_case(vm::file::EXTENSION));
    !is_stdin(path) && path.is_file() && (is_named || has_magic())
}

pub fn map(path: &Path) -> Result<bytes::Bytes> {
    guard::reads(path)?;
    std::fs::File::open(path).and_then(|file| mapping::map(&file)).map_err(|error| unreadable(path, &error))
}

type Tensors = (tensor_file::Format, Vec<(String, Entry)>);

/// The tensors in a file of any format, or in the shards that a `.json` file lists.
pub fn read_tensors(path: &Path) -> Result<Tensors> {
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

fn read_tensor_file(path: &Path) -> Result<Tensors> {
    parsed(path, |head| tensor_file::Format::of_start(head).is_ok(), tensor_file::read)
}

fn parsed<T>(
    path: &Path,
    may_do: fn(&[u8]) -> bool,
    parse: fn(&[u8]) -> std::result::Result<T, ndarray::Error>,
) -> Result<T> {
    let outcome = match content_of(path, tensor_file::MAX_BYTES, may_do)? {
        Content::Whole(bytes) | Content::Refused(bytes) => parse(&bytes),
        Content::TooLarge => {
            Err(ndarray::Error::limit(format!("it is larger than {} GiB", tensor_file::MAX_BYTES >> 30)))
        }
    };
    outcome.map_err(|ndarray::Error { message, too_large }| {
        let message = format!("cannot read `{}`: {message}", path.display());
        if too_large { Error::Limit(message) } else { Error::usage(message) }
    })
}

fn unreadable(path: &Path, error: &io::Error) -> Error {
    let folder = path.parent().unwrap_or(Path::new(""));
    let siblings = std::fs::read_dir(Path::new(".").join(folder)).into_iter().flatten().flatten().take(10_000);
    let names: Vec<String> = siblings.map(|entry| entry.file_name().to_string_lossy().into_owned()).collect();
    let near = path.file_name().and_then(|name| nearest(&name.to_string_lossy(), names.iter().map(String::as_str)));
    match near.filter(|_| error.kind() == io::ErrorKind::NotFound) {
        Some(near) => failed("read", path, error).with_help(format!("did you mean `{}`?", folder.join(near).display())),
        None => failed("read", path, error),
    }
}

/// The file that a trace names as its program. The error says why it cannot be read.
pub fn read_program(path: &Path, sources: &mut Sources) -> std::result::Result<Arc<SourceFile>, String> {
    // Reading a pipe or a device could wait for ever.
    if !path.is_file() || is_stdin(path) {
        return Err(format!("there is no file `{}`", path.display()));
    }
    let input = read(path, sources).map_err(|error| error.to_string())?;
    input
        .refusal
        .map_or(Ok(input.file), |refusal| Err(format!("`{}` cannot be read: {}", path.display(), refusal.message)))
}

/// The records that `irc tune` has written.
pub fn read_records(path: &Path) -> Result<crate::driver::Records> {
    let Input { file, refusal, .. } = read(path, &mut Sources::default())?;
    refusal.map_or_else(|| crate::driver::Records::read(&file.text), |error| Err(error.message.clone())).map_err(
        |why| {
            let error = Error::usage(format!("cannot use the tuning records in `{}`: {why}", path.display()));
            error.with_help("without the file, each kernel gets the first guess")
        },
    )
}
