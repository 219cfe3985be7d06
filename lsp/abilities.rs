//! What the editor says that it can do. It is read from plain JSON, since a typed reader would refuse the values that
//! newer versions of the protocol add, and those are to be ignored.

use serde_json::Value;
use std::path::PathBuf;
use tower_lsp::lsp_types::{MarkupContent, MarkupKind, Url};

#[derive(Clone, Copy, Default)]
pub struct Abilities {
    /// Whether it counts columns in bytes of UTF-8.
    pub in_bytes: bool,
    pub shows_documents: bool,
    pub hover_format: Format,
    pub completion_format: Format,
    pub signature_format: Format,
    pub has_label_offsets: bool,
    pub has_nested_symbols: bool,
    pub prepares_renames: bool,
    pub gives_settings: bool,
    pub watches_files: bool,
    pub refreshes_lenses: bool,
    pub refreshes_hints: bool,
}

#[derive(Clone, Copy, Default)]
pub enum Format {
    #[default]
    Plain,
    Markdown,
}

impl Format {
    pub fn of(self, markdown: String) -> MarkupContent {
        let Format::Plain = self else { return MarkupContent { kind: MarkupKind::Markdown, value: markdown } };
        let lines = Vec::from_iter(markdown.lines().filter(|line| !line.starts_with("```")));
        MarkupContent { kind: MarkupKind::PlainText, value: lines.join("\n").replace("**", "") }
    }
}

impl Abilities {
    pub fn of(capabilities: &Value) -> Abilities {
        let has = |path: &str| capabilities.pointer(path) == Some(&Value::Bool(true));
        let lists = |path: &str, word: &str| {
            capabilities.pointer(path).and_then(Value::as_array).is_some_and(|all| all.contains(&word.into()))
        };
        let format = |path: &str| if lists(path, "markdown") { Format::Markdown } else { Format::Plain };
        Abilities {
            in_bytes: lists("/general/positionEncodings", "utf-8"),
            shows_documents: has("/window/showDocument/support"),
            hover_format: format("/textDocument/hover/contentFormat"),
            completion_format: format("/textDocument/completion/completionItem/documentationFormat"),
            signature_format: format("/textDocument/signatureHelp/signatureInformation/documentationFormat"),
            has_label_offsets: has(
                "/textDocument/signatureHelp/signatureInformation/parameterInformation/labelOffsetSupport",
            ),
            has_nested_symbols: has("/textDocument/documentSymbol/hierarchicalDocumentSymbolSupport"),
            prepares_renames: has("/textDocument/rename/prepareSupport"),
            gives_settings: has("/workspace/configuration"),
            watches_files: has("/workspace/didChangeWatchedFiles/dynamicRegistration"),
            refreshes_lenses: has("/workspace/codeLens/refreshSupport"),
            refreshes_hints: has("/workspace/inlayHint/refreshSupport"),
        }
    }
}

/// The folders of the workspace, from the parameters of `initialize`.
pub fn folders(params: &Value) -> Vec<PathBuf> {
    let named =
        params["workspaceFolders"].as_array().map(|all| Vec::from_iter(all.iter().map(|folder| &folder["uri"])));
    let path = |uri: &Value| Url::parse(uri.as_str()?).ok()?.to_file_path().ok();
    named.unwrap_or(vec![&params["rootUri"]]).into_iter().filter_map(path).collect()
}
