//! The handler of each message.

use super::abilities::Abilities;
use super::capabilities::capabilities;
use super::commands::{self, Results, SHOW_PASSES};
use super::convert::{Lines, completion_kind, workspace_edit};
use super::documents::{OUT_OF_STEP, Shared, guarded};
use super::symbols;
use crate::ide::{self, Document};
use serde_json::{Value, json};
use tower_lsp::jsonrpc::{Error, ErrorCode, Result};
use tower_lsp::lsp_types::*;
use tower_lsp::{Client, LanguageServer};

pub struct Server {
    pub client: Client,
    pub shared: Shared,
    pub results: Results,
}

/// The error for a request that is well formed and cannot be done. Editors show its message.
pub fn refusal(message: String) -> Error {
    const REQUEST_FAILED: i64 = -32803;
    Error { code: ErrorCode::ServerError(REQUEST_FAILED), message: message.into(), data: None }
}

impl Server {
    pub fn new(client: Client) -> Server {
        Server { client, shared: Shared::default(), results: Results::default() }
    }

    /// Answers from the file as it is now. A file that is not open has no answers, nor has one whose text is not known.
    async fn ask<T: Send + 'static>(
        &self,
        id: TextDocumentIdentifier,
        answer: impl FnOnce(&Document, Lines, Url) -> Option<T> + Send + 'static,
    ) -> Result<Option<T>> {
        let (document, in_bytes) = {
            let state = self.shared.lock();
            (
                state.open.get(&id.uri).filter(|open| open.is_in_step).map(|open| open.document.clone()),
                state.abilities.in_bytes,
            )
        };
        let Some(document) = document else { return Ok(None) };
        guarded(move || answer(&document, Lines { file: &document.file, in_bytes }, id.uri)).await
    }

    async fn ask_at<T: Send + 'static>(
        &self,
        at: TextDocumentPositionParams,
        answer: impl FnOnce(&Document, Lines, Url, usize) -> Option<T> + Send + 'static,
    ) -> Result<Option<T>> {
        self.ask(at.text_document, move |document, lines, uri| {
            answer(document, lines, uri, Some(lines.offset(at.position)).filter(|&at| document.is_script(at))?)
        })
        .await
    }

    /// As [`Self::ask`], for what needs the whole of a file. In Python, that is left to Python's own server.
    async fn ask_own<T: Send + 'static>(
        &self,
        id: TextDocumentIdentifier,
        answer: impl FnOnce(&Document, Lines, Url) -> Option<T> + Send + 'static,
    ) -> Result<Option<T>> {
        self.ask(id, |document, lines, uri| if document.file.is_python { None } else { answer(document, lines, uri) })
            .await
    }

    async fn ask_own_at<T: Send + 'static>(
        &self,
        at: TextDocumentPositionParams,
        answer: impl FnOnce(&Document, Lines, Url, usize) -> Option<T> + Send + 'static,
    ) -> Result<Option<T>> {
        self.ask_own(at.text_document, move |document, lines, uri| {
            answer(document, lines, uri, lines.offset(at.position))
        })
        .await
    }

    /// For a request that the user made by hand, and so should hear why it has no answer.
    pub fn require_step(&self, uri: &Url) -> Result<()> {
        let is_lost = self.shared.lock().open.get(uri).is_some_and(|open| !open.is_in_step);
        if is_lost { Err(refusal(OUT_OF_STEP.to_owned())) } else { Ok(()) }
    }

    fn abilities(&self) -> Abilities {
        self.shared.lock().abilities
    }

    /// Takes the editor's settings, and says whether there were any.
    async fn configure(&self, settings: &Value) -> bool {
        let outcome = self.shared.lock().configure(settings);
        if let Err(message) = &outcome {
            self.client.show_message(MessageType::ERROR, message).await;
        }
        outcome.unwrap_or(true)
    }

    /// Applies the settings anew. If the editor's own have changed, all that it shows is sent again.
    async fn reload(&self, is_everything: bool) {
        let mut changed = self.shared.lock().reload();
        if is_everything {
            changed = self.shared.lock().open.keys().cloned().collect();
        }
        let (client, abilities, is_stale) = (self.client.clone(), self.abilities(), !changed.is_empty());
        changed.into_iter().for_each(|uri| self.shared.check(&self.client, uri));
        // Not awaited, since an editor need not answer soon.
        tokio::spawn(async move {
            let lenses = async { is_stale && abilities.refreshes_lenses && client.code_lens_refresh().await.is_ok() };
            let hints = async { is_stale && abilities.refreshes_hints && client.inlay_hint_refresh().await.is_ok() };
            futures::future::join(lenses, hints).await
        });
        self.publish_settings_files().await;
    }

    async fn publish_settings_files(&self) {
        let all = self.shared.lock().of_settings_files();
        for (uri, errors) in all {
            self.client.publish_diagnostics(uri, errors, None).await;
        }
    }

    /// Asks for the settings, as an editor expects that only says that they have changed.
    fn pull_settings(&self) {
        let server = Server { client: self.client.clone(), shared: self.shared.clone(), results: Results::default() };
        let section = ConfigurationItem { scope_uri: None, section: Some("irc".to_owned()) };
        tokio::spawn(async move {
            if let Ok([own]) = server.client.configuration(vec![section]).await.as_deref()
                && server.configure(&json!({"irc": own})).await
            {
                server.reload(true).await;
            }
        });
    }
}

#[tower_lsp::async_trait]
impl LanguageServer for Server {
    async fn initialize(&self, params: InitializeParams) -> Result<InitializeResult> {
        self.configure(&params.initialization_options.unwrap_or_default()).await;
        let server_info =
            Some(ServerInfo { name: "irc-lsp".to_owned(), version: Some(env!("CARGO_PKG_VERSION").to_owned()) });
        Ok(InitializeResult { capabilities: capabilities(self.abilities()), server_info })
    }

    async fn initialized(&self, _: InitializedParams) {
        if self.abilities().watches_files {
            let watchers = crate::files::settings::NAMES.map(|name| json!({"globPattern": format!("**/{name}")}));
            let (id, method) = ("settings".to_owned(), "workspace/didChangeWatchedFiles".to_owned());
            let (client, register_options) = (self.client.clone(), Some(json!({"watchers": watchers})));
            tokio::spawn(async move {
                client.register_capability(vec![Registration { id, method, register_options }]).await
            });
        }
    }

    async fn did_change_watched_files(&self, _: DidChangeWatchedFilesParams) {
        self.reload(false).await;
    }

    async fn shutdown(&self) -> Result<()> {
        self.results.remove();
        Ok(())
    }

    async fn did_change_configuration(&self, params: DidChangeConfigurationParams) {
        if !self.configure(&params.settings).await && self.abilities().gives_settings {
            self.pull_settings();
        }
        self.reload(true).await;
    }

    async fn did_open(&self, params: DidOpenTextDocumentParams) {
        let uri = params.text_document.uri.clone();
        self.shared.lock().open(params.text_document);
        self.shared.check(&self.client, uri);
        self.publish_settings_files().await;
    }

    async fn did_change(&self, params: DidChangeTextDocumentParams) {
        self.shared.lock().change(&params.text_document, params.content_changes);
        self.shared.check(&self.client, params.text_document.uri);
    }

    async fn did_save(&self, params: DidSaveTextDocumentParams) {
        let uri = params.text_document.uri;
        if params.text.is_some_and(|text| self.shared.lock().save(&uri, text)) {
            self.shared.check(&self.client, uri);
        }
        // Not every editor watches files.
        self.reload(false).await;
    }

    async fn did_close(&self, params: DidCloseTextDocumentParams) {
        self.shared.lock().open.remove(&params.text_document.uri);
        self.shared.check(&self.client, params.text_document.uri.clone());
        self.client.publish_diagnostics(params.text_document.uri, Vec::new(), None).await;
    }

    async fn hover(&self, params: HoverParams) -> Result<Option<Hover>> {
        let format = self.abilities().hover_format;
        self.ask_at(params.text_document_position_params, move |document, lines, _, offset| {
            let (bytes, text) = document.hover(offset)?;
            Some(Hover { contents: HoverContents::Markup(format.of(text)), range: Some(lines.range(bytes)) })
        })
        .await
    }

    async fn inlay_hint(&self, params: InlayHintParams) -> Result<Option<Vec<InlayHint>>> {
        self.ask(params.text_document, move |document, lines, _| {
            let hint = |(offset, label): (usize, String)| InlayHint {
                position: lines.position(offset),
                kind: label.starts_with(':').then_some(InlayHintKind::TYPE),
                label: label.into(),
                text_edits: None,
                tooltip: None,
                padding_left: None,
                padding_right: None,
                data: None,
            };
            Some(document.hints(lines.bytes(params.range)).into_iter().map(hint).collect())
        })
        .await
    }

    async fn completion(&self, params: CompletionParams) -> Result<Option<CompletionResponse>> {
        let format = self.abilities().completion_format;
        self.ask_at(params.text_document_position, move |document, lines, _, offset| {
            let (replaced, found) = document.completions(offset);
            let range = lines.range(replaced);
            let item = |(position, ide::Completion { label, sort, detail, doc })| CompletionItem {
                text_edit: Some(TextEdit::new(range, String::clone(&label)).into()),
                sort_text: Some(format!("{position:06}")),
                kind: Some(completion_kind(sort)),
                detail: Some(detail).filter(|detail: &String| !detail.is_empty()),
                documentation: Some(doc)
                    .filter(|doc: &String| !doc.is_empty())
                    .map(|doc| Documentation::MarkupContent(format.of(doc))),
                label,
                ..Default::default()
            };
            Some(CompletionResponse::Array(found.into_iter().enumerate().map(item).collect()))
        })
        .await
    }

    async fn signature_help(&self, params: SignatureHelpParams) -> Result<Option<SignatureHelp>> {
        let Abilities { signature_format, has_label_offsets, .. } = self.abilities();
        self.ask_at(params.text_document_position_params, move |document, lines, _, offset| {
            let ide::Signature { label, doc, params, active } = document.signature(offset)?;
            let param = |bytes: &std::ops::Range<usize>| ParameterInformation {
                label: match has_label_offsets {
                    true => {
                        ParameterLabel::LabelOffsets([bytes.start, bytes.end].map(|end| lines.width(&label[..end])))
                    }
                    false => ParameterLabel::Simple(label[bytes.clone()].to_owned()),
                },
                documentation: None,
            };
            // The protocol takes an index that is out of range for the first, and an argument too many is nearer the last.
            let active_parameter = active.or(params.len().checked_sub(1)).map(|at| at as u32);
            let parameters = Some(params.iter().map(param).collect());
            let signature = SignatureInformation {
                label,
                documentation: Some(Documentation::MarkupContent(signature_format.of(doc))),
                parameters,
                active_parameter,
            };
            Some(SignatureHelp { signatures: vec![signature], active_signature: Some(0), active_parameter })
        })
        .await
    }

    async fn goto_definition(&self, params: GotoDefinitionParams) -> Result<Option<GotoDefinitionResponse>> {
        let at = params.text_document_position_params;
        self.ask_own_at(at, |document, lines, uri, offset| {
            Some(Location::new(uri, lines.range(document.definition(offset)?)).into())
        })
        .await
    }

    async fn references(&self, params: ReferenceParams) -> Result<Option<Vec<Location>>> {
        self.ask_own_at(params.text_document_position, move |document, lines, uri, offset| {
            let left_out = document.definition(offset).filter(|_| !params.context.include_declaration);
            let places = document.references(offset).into_iter().filter(|bytes| Some(bytes) != left_out.as_ref());
            Some(places.map(|bytes| Location::new(uri.clone(), lines.range(bytes))).collect())
        })
        .await
    }

    async fn document_highlight(&self, params: DocumentHighlightParams) -> Result<Option<Vec<DocumentHighlight>>> {
        self.ask_own_at(params.text_document_position_params, |document, lines, _, offset| {
            Some(
                document
                    .references(offset)
                    .into_iter()
                    .map(|bytes| DocumentHighlight { range: lines.range(bytes), kind: None })
                    .collect(),
            )
        })
        .await
    }

    async fn prepare_rename(&self, at: TextDocumentPositionParams) -> Result<Option<PrepareRenameResponse>> {
        self.ask_own_at(at, |document, lines, _, offset| {
            Some(PrepareRenameResponse::Range(lines.range(document.renamable(offset)?)))
        })
        .await
    }

    async fn rename(&self, params: RenameParams) -> Result<Option<WorkspaceEdit>> {
        self.require_step(&params.text_document_position.text_document.uri)?;
        let renamed = self.ask_own_at(params.text_document_position, move |document, lines, uri, offset| {
            let edits = |(places, name): (Vec<_>, &str)| {
                places.into_iter().map(|bytes| TextEdit::new(lines.range(bytes), name.to_owned())).collect()
            };
            Some(document.rename(offset, &params.new_name).map(|found| workspace_edit(uri, edits(found))))
        });
        renamed.await?.transpose().map_err(refusal)
    }

    async fn document_symbol(&self, params: DocumentSymbolParams) -> Result<Option<DocumentSymbolResponse>> {
        let is_nested = self.abilities().has_nested_symbols;
        self.ask_own(params.text_document, move |document, lines, uri| {
            Some(match is_nested {
                true => Vec::from_iter(document.outline().into_iter().map(|item| lines.symbol(item))).into(),
                false => symbols::flat(document.outline(), None, lines, &uri).into(),
            })
        })
        .await
    }

    async fn symbol(&self, params: WorkspaceSymbolParams) -> Result<Option<Vec<SymbolInformation>>> {
        let (open, folders, in_bytes) = {
            let state = self.shared.lock();
            let open = state.open.iter().map(|(uri, open)| (uri.clone(), open.document.clone()));
            (open.collect(), state.folders.clone(), state.abilities.in_bytes)
        };
        guarded(move || Some(symbols::search(&params.query, open, &folders, in_bytes))).await
    }

    async fn folding_range(&self, params: FoldingRangeParams) -> Result<Option<Vec<FoldingRange>>> {
        let fold = |(first, last): (usize, usize)| FoldingRange {
            start_line: first as u32,
            end_line: last as u32,
            ..Default::default()
        };
        self.ask_own(params.text_document, move |document, _, _| {
            Some(ide::folds(&document.file).into_iter().map(fold).collect())
        })
        .await
    }

    async fn semantic_tokens_full(&self, params: SemanticTokensParams) -> Result<Option<SemanticTokensResult>> {
        self.ask_own(params.text_document, |document, lines, _| {
            Some(SemanticTokens { result_id: None, data: lines.tokens(document.highlights()) }.into())
        })
        .await
    }

    async fn code_action(&self, params: CodeActionParams) -> Result<Option<CodeActionResponse>> {
        if params.context.only.is_some_and(|kinds| !kinds.iter().any(|kind| ["", "quickfix"].contains(&kind.as_str())))
        {
            return Ok(None);
        }
        self.ask(params.text_document, move |document, lines, uri| {
            Some(lines.fixes(&uri, document.diagnostics(), params.range))
        })
        .await
    }

    async fn code_lens(&self, params: CodeLensParams) -> Result<Option<Vec<CodeLens>>> {
        let shared = self.shared.clone();
        self.ask(params.text_document, move |document, lines, uri| {
            let (passes, lowers) = shared.lens_passes(document);
            let title = if document.traced.is_some() {
                "Show the scheduled program".to_owned()
            } else if lowers {
                "Lower and split".to_owned()
            } else {
                format!("Run {}", passes.replace(",", ", ").replace(",  ", ", "))
            };
            let lens = |(bytes, entry)| {
                let command = Command::new(
                    title.clone(),
                    SHOW_PASSES.to_owned(),
                    Some(vec![commands::with_entry(json!({"uri": uri, "passes": passes}), entry)]),
                );
                CodeLens { range: lines.range(bytes), command: Some(command), data: None }
            };
            Some(document.lenses().into_iter().map(lens).collect())
        })
        .await
    }

    async fn formatting(&self, params: DocumentFormattingParams) -> Result<Option<Vec<TextEdit>>> {
        self.require_step(&params.text_document.uri)?;
        self.ask_own(params.text_document, |document, lines, _| {
            Some(document.format()?.into_iter().map(|(bytes, text)| TextEdit::new(lines.range(bytes), text)).collect())
        })
        .await
    }

    async fn execute_command(&self, params: ExecuteCommandParams) -> Result<Option<Value>> {
        commands::execute(self, params).await.map(Some)
    }
}
