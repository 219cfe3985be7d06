//! Symbols as a flat list: those of a workspace, and a file's for an editor that shows no tree.

use super::convert::{Lines, symbol_kind};
use crate::base::Sources;
use crate::check::Config;
use crate::driver::Language;
use crate::files::{self, settings::Settings};
use crate::ide::{Document, Item};
use std::collections::HashMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use tower_lsp::lsp_types::*;

const MAX_SYMBOLS: usize = 1000;
/// A larger file is a dump or a model with its weights, and is searched only while it is open.
const MAX_BYTES: u64 = 1 << 20;

pub fn flat(items: Vec<Item>, container: Option<&str>, lines: Lines, uri: &Url) -> Vec<SymbolInformation> {
    let with_children = |item: Item| {
        let children = flat(item.children, Some(&item.name), lines, uri);
        let (kind, location) = (symbol_kind(item.sort), Location::new(uri.clone(), lines.range(item.whole)));
        let container_name = container.map(str::to_owned);
        #[allow(deprecated, reason = "the field must be given")]
        let own = SymbolInformation { name: item.name, kind, tags: None, deprecated: None, location, container_name };
        [own].into_iter().chain(children)
    };
    items.into_iter().flat_map(with_children).collect()
}

fn saved(path: &Path) -> Option<Arc<Document>> {
    let is_wanted = path.metadata().ok()?.len() <= MAX_BYTES && !Settings::of(path).is_ok_and(|own| own.excludes(path));
    let file = files::read(is_wanted.then_some(path)?, &mut Sources::default()).ok()?.file;
    Some(Arc::new(Document::new(
        &file.name,
        file.text.clone(),
        Language::of(&file),
        Config::default(),
        file.project.clone(),
    )))
}

/// The symbols of the open files and of those in `folders` that have the letters of `query`, in order.
pub fn search(
    query: &str,
    open: HashMap<Url, Arc<Document>>,
    folders: &[PathBuf],
    in_bytes: bool,
) -> Vec<SymbolInformation> {
    let paths = folders.iter().flat_map(|folder| files::under(folder, |path| files::is_program(path, false))).flatten();
    let open_paths = Vec::from_iter(open.keys().flat_map(Url::to_file_path));
    let closed = paths
        .filter(|path| !open_paths.contains(path))
        .filter_map(|path| Url::from_file_path(&path).ok().zip(saved(&path)));
    let documents = open.into_iter().filter(|(_, document)| !document.file.is_python).chain(closed);
    let all = documents
        .flat_map(|(uri, document)| flat(document.outline(), None, Lines { file: &document.file, in_bytes }, &uri));
    let fits = |symbol: &SymbolInformation| {
        let mut letters = symbol.name.chars().flat_map(char::to_lowercase);
        query.chars().flat_map(char::to_lowercase).all(|wanted| letters.any(|letter| letter == wanted))
    };
    all.filter(fits).take(MAX_SYMBOLS).collect()
}
