//! Between irc's byte offsets and plain data, and the protocol's positions and types.

use crate::base::{self, Severity, SourceFile};
use crate::ide::{Item, Sort};
use tower_lsp::lsp_types::*;

/// The types of semantic token. A token gives its type as a position in this list.
pub const TOKEN_TYPES: [SemanticTokenType; 6] = [
    SemanticTokenType::VARIABLE,
    SemanticTokenType::PARAMETER,
    SemanticTokenType::FUNCTION,
    SemanticTokenType::TYPE,
    SemanticTokenType::ENUM_MEMBER,
    SemanticTokenType::NAMESPACE,
];

/// A selection may cover any number of diagnostics.
const MAX_FIXES: usize = 100;

/// A file, with the unit in which the editor counts its columns.
#[derive(Clone, Copy)]
pub struct Lines<'f> {
    pub file: &'f SourceFile,
    /// Bytes of UTF-8, as opposed to units of UTF-16.
    pub in_bytes: bool,
}

impl Lines<'_> {
    pub fn width(self, text: &str) -> u32 {
        (if self.in_bytes || text.is_ascii() { text.len() } else { text.encode_utf16().count() }) as u32
    }

    /// To an editor, a byte-order mark that it sends is a character like any other.
    fn line(self, index: usize) -> std::ops::Range<usize> {
        let range = self.file.line_range(index);
        if index == 0 { 0..range.end } else { range }
    }

    pub fn position(self, offset: usize) -> Position {
        let line = self.file.line_index(offset);
        Position::new(line as u32, self.width(self.file.text.get(self.line(line).start..offset).unwrap_or_default()))
    }

    pub fn range(self, bytes: std::ops::Range<usize>) -> Range {
        Range::new(self.position(bytes.start), self.position(bytes.end))
    }

    /// A position past the end of its line is the end of the line.
    pub fn offset(self, position: Position) -> usize {
        let line = self.line(position.line as usize);
        let text = self.file.text[line.clone()].trim_end_matches(['\r', '\n']);
        let mut column = 0;
        let beyond = text.char_indices().find(|(_, c)| {
            column += if self.in_bytes { c.len_utf8() } else { c.len_utf16() };
            column > position.character as usize
        });
        line.start + beyond.map_or(text.len(), |(at, _)| at)
    }

    pub fn bytes(self, range: Range) -> std::ops::Range<usize> {
        let (start, end) = (self.offset(range.start), self.offset(range.end));
        start.min(end)..start.max(end)
    }

    /// Those labels of the diagnostic that are in this file.
    pub fn labels(self, uri: &Url, found: &base::Diagnostic) -> Vec<DiagnosticRelatedInformation> {
        let related = |(span, message): &(base::Span, String)| DiagnosticRelatedInformation {
            location: Location::new(uri.clone(), self.range(span.range())),
            message: message.clone(),
        };
        found.labels.iter().filter(|(span, _)| span.file == self.file.id).map(related).collect()
    }

    pub fn diagnostic(self, uri: &Url, found: &base::Diagnostic) -> Diagnostic {
        Diagnostic {
            range: self.range(found.span.range()),
            severity: Some(match found.severity {
                Severity::Error => DiagnosticSeverity::ERROR,
                Severity::Warning => DiagnosticSeverity::WARNING,
                Severity::Note => DiagnosticSeverity::INFORMATION,
            }),
            code: Some(NumberOrString::String(found.code.name().to_owned())),
            source: Some("irc".to_owned()),
            message: base::annotations::full_message(found),
            related_information: Some(self.labels(uri, found)),
            ..Diagnostic::default()
        }
    }

    /// The quick fixes for the diagnostics on the lines of `range`.
    pub fn fixes(self, uri: &Url, diagnostics: &[base::Diagnostic], range: Range) -> CodeActionResponse {
        let line_of = |offset: u32| self.file.line_index(offset as usize) as u32;
        let is_near = |found: &&base::Diagnostic| {
            line_of(found.span.start) <= range.end.line && line_of(found.span.end) >= range.start.line
        };
        let offered =
            diagnostics.iter().filter(is_near).flat_map(|found| found.fixes.iter().map(move |fix| (found, fix)));
        // Each buffer of an unbound nest has its own diagnostic, and all have the same fix.
        let mut fixes: Vec<(&base::Fix, Vec<Diagnostic>)> = Vec::new();
        for (found, fix) in offered.take(MAX_FIXES) {
            match fixes.iter_mut().find(|(known, _)| *known == fix) {
                Some((_, mended)) => mended.push(self.diagnostic(uri, found)),
                None => fixes.push((fix, vec![self.diagnostic(uri, found)])),
            }
        }
        let action = |(fix, mended): (&base::Fix, _)| {
            let edits = fix.edits.iter().map(|edit| TextEdit::new(self.range(edit.span.range()), edit.text.clone()));
            CodeAction {
                title: fix.title.clone(),
                kind: Some(CodeActionKind::QUICKFIX),
                diagnostics: Some(mended),
                edit: Some(workspace_edit(uri.clone(), edits.collect())),
                is_preferred: Some(fix.safe),
                ..Default::default()
            }
        };
        fixes.into_iter().map(action).map(Into::into).collect()
    }

    pub fn symbol(self, item: Item) -> DocumentSymbol {
        let kind = symbol_kind(item.sort);
        let (range, selection_range) = (self.range(item.whole), self.range(item.selection));
        let children = Some(item.children.into_iter().map(|child| self.symbol(child)).collect());
        #[allow(deprecated, reason = "the field must be given")]
        DocumentSymbol {
            name: item.name,
            detail: None,
            kind,
            tags: None,
            deprecated: None,
            range,
            selection_range,
            children,
        }
    }

    /// `names` are in order, and each is on one line.
    pub fn tokens(self, names: Vec<(std::ops::Range<usize>, Sort)>) -> Vec<SemanticToken> {
        let (mut last_offset, mut last_line) = (0, 0);
        let token = |(bytes, sort): (std::ops::Range<usize>, Sort)| {
            let line = self.file.line_index(bytes.start);
            // From the token before, so that a very long line is measured only once.
            let from = if line == last_line { last_offset } else { self.line(line).start };
            let token_type = match sort {
                Sort::Parameter => 1,
                Sort::Function | Sort::Builtin => 2,
                Sort::Type => 3,
                Sort::Constructor => 4,
                Sort::Namespace => 5,
                _ => 0,
            };
            let (delta_line, delta_start) = ((line - last_line) as u32, self.width(&self.file.text[from..bytes.start]));
            (last_offset, last_line) = (bytes.start, line);
            SemanticToken {
                delta_line,
                delta_start,
                length: self.width(&self.file.text[bytes]),
                token_type,
                token_modifiers_bitset: u32::from(sort == Sort::Builtin),
            }
        };
        names.into_iter().map(token).collect()
    }
}

pub fn symbol_kind(sort: Sort) -> SymbolKind {
    match sort {
        Sort::Function => SymbolKind::FUNCTION,
        Sort::Type => SymbolKind::ENUM,
        Sort::Constructor => SymbolKind::ENUM_MEMBER,
        _ => SymbolKind::NAMESPACE,
    }
}

pub fn completion_kind(sort: Sort) -> CompletionItemKind {
    match sort {
        Sort::Variable | Sort::Parameter | Sort::Buffer => CompletionItemKind::VARIABLE,
        Sort::Function | Sort::Builtin => CompletionItemKind::FUNCTION,
        Sort::Type => CompletionItemKind::CLASS,
        Sort::Constructor => CompletionItemKind::CONSTRUCTOR,
        Sort::Namespace | Sort::Block => CompletionItemKind::MODULE,
        Sort::Keyword => CompletionItemKind::PROPERTY,
        Sort::Reserved => CompletionItemKind::KEYWORD,
        Sort::Choice => CompletionItemKind::ENUM_MEMBER,
    }
}

pub fn workspace_edit(uri: Url, edits: Vec<TextEdit>) -> WorkspaceEdit {
    WorkspaceEdit::new([(uri, edits)].into())
}
