//! The open files and the settings, and the publishing of diagnostics.

use super::convert::Lines;
use crate::base::{SourceFile, Sources, Target};
use crate::driver::Language;
use crate::ide::Document;
use serde_json::Value;
use std::collections::HashMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use tower_lsp::Client;
use tower_lsp::jsonrpc::{Error, ErrorCode};
use tower_lsp::lsp_types::*;

/// More than this many would only slow the editor down.
const MAX_DIAGNOSTICS: usize = 500;

pub const OUT_OF_STEP: &str = "irc could not read a change to this file: save it, or open it again";

#[derive(Default)]
pub struct State {
    pub open: HashMap<Url, Open>,
    pub in_bytes: bool,
    pub can_show_documents: bool,
    target: Option<Target>,
    /// The passes of the code lens, for TIR and for Relay.
    passes: [Option<String>; 2],
}

pub struct Open {
    pub document: Arc<Document>,
    pub version: i32,
    /// Whether every change has been read. If not, the editor has another text, until it sends the whole of it.
    pub is_in_step: bool,
    /// Whether a task is working on its diagnostics.
    is_being_checked: bool,
}

/// Handlers change this before their first `await`, and never hold it across one.
#[derive(Clone, Default)]
pub struct Shared(Arc<Mutex<State>>);

/// Runs `work` off the thread that reads messages. A panic in it is an error, and ends nothing.
pub async fn guarded<T: Send + 'static>(work: impl FnOnce() -> T + Send + 'static) -> Result<T, Error> {
    tokio::task::spawn_blocking(work).await.map_err(|failure| {
        let what = failure
            .try_into_panic()
            .map_or("it was stopped".to_owned(), |panic| crate::base::text::panic_message(&*panic).to_owned());
        Error { code: ErrorCode::InternalError, message: format!("a fault in irc: {what}").into(), data: None }
    })
}

impl State {
    /// Takes the settings that are given, with or without an `irc` section around them.
    pub fn configure(&mut self, settings: &Value) -> Result<(), String> {
        let setting = |name: &str| settings.get("irc").unwrap_or(settings)[name].as_str().map(str::trim);
        for (passes, name) in self.passes.iter_mut().zip(["tirPasses", "relayPasses"]) {
            if let Some(given) = setting(name) {
                *passes = (!given.is_empty()).then(|| given.to_owned());
            }
        }
        let Some(target) = setting("target") else { return Ok(()) };
        self.target = (!target.is_empty())
            .then(|| Target::parse(target))
            .transpose()
            .map_err(|why| format!("The setting `irc.target` is wrong: {why}"))?;
        for Open { document, .. } in self.open.values_mut() {
            *document = Arc::new(Document::new(
                &document.file.name,
                document.file.text.clone(),
                document.language,
                self.target.clone(),
            ));
        }
        Ok(())
    }

    pub fn passes(&self, language: Language) -> &str {
        match language {
            Language::Tir => {
                self.passes[0].as_deref().unwrap_or("AnnotateDeviceRegions,SplitHostDevice,LowerDeviceKernelLaunch")
            }
            Language::Relay => self.passes[1].as_deref().unwrap_or("FoldConstant"),
        }
    }

    pub fn open(&mut self, item: TextDocumentItem) {
        let name = item.uri.path().rsplit('/').next().unwrap_or_default();
        let by_extension = name.rsplit_once('.').and_then(|(_, extension)| Language::of_extension(extension));
        // A script or an unsaved buffer may be Python by its ID alone.
        let is_python = by_extension.is_none() && item.language_id == "python";
        let name =
            &*if is_python && !SourceFile::is_named_python(name) { format!("{name}.py") } else { name.to_owned() };
        let by_id = || Language::of_extension(item.language_id.trim_start_matches("tvm-"));
        let language =
            by_extension.or_else(by_id).unwrap_or_else(|| Language::of(&Sources::default().add(name, &*item.text)));
        let document = Arc::new(Document::new(name, item.text, language, self.target.clone()));
        self.open.insert(item.uri, Open { document, version: item.version, is_in_step: true, is_being_checked: false });
    }

    pub fn change(&mut self, id: &VersionedTextDocumentIdentifier, changes: Vec<TextDocumentContentChangeEvent>) {
        let Some(Open { document, version, is_in_step, .. }) = self.open.get_mut(&id.uri) else { return };
        for change in changes {
            *is_in_step |= change.range.is_none();
            let old = &document.file.text;
            let replaced = change
                .range
                .map_or(0..old.len(), |range| Lines { file: &document.file, in_bytes: self.in_bytes }.bytes(range));
            let text = [&old[..replaced.start], &change.text, &old[replaced.end..]].concat();
            *document = Arc::new(document.revised(text));
        }
        *version = id.version;
    }

    /// Takes the text of a file as it was saved, and says whether that is news.
    pub fn save(&mut self, uri: &Url, text: String) -> bool {
        let Some(open) = self.open.get_mut(uri).filter(|open| !open.is_in_step) else { return false };
        (open.document, open.is_in_step) = (Arc::new(open.document.revised(text)), true);
        true
    }

    /// Notes that a change could not be read. It gives the files that `message` names, or else all, which it may be for.
    pub fn lose_step(&mut self, message: &str) -> Vec<Url> {
        let is_named = |uri: &Url| message.contains(&format!("\"{uri}\""));
        let names_any = self.open.keys().any(is_named);
        let lost = self.open.iter_mut().filter(|(uri, _)| !names_any || is_named(uri));
        lost.map(|(uri, open)| {
            // A new document, so that diagnostics which are on their way for the old one are not published.
            (open.document, open.is_in_step) =
                (Arc::new(open.document.revised(open.document.file.text.clone())), false);
            uri.clone()
        })
        .collect()
    }
}

impl Shared {
    pub fn lock(&self) -> MutexGuard<'_, State> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Publishes the diagnostics of the newest version. Versions that come and go meanwhile are
    /// never checked, and one that is replaced while it is being checked is never published.
    pub fn check(&self, client: &Client, uri: Url) {
        if self.lock().open.get_mut(&uri).is_none_or(|open| std::mem::replace(&mut open.is_being_checked, true)) {
            return;
        }
        let (shared, client) = (self.clone(), client.clone());
        let newest = move |state: &State, uri: &Url| {
            state.open.get(uri).map(|open| (open.document.clone(), open.version, open.is_in_step, state.in_bytes))
        };
        tokio::spawn(async move {
            loop {
                let Some((document, version, is_in_step, in_bytes)) = newest(&shared.lock(), &uri) else { return };
                let (checked, own_uri) = (document.clone(), uri.clone());
                let found = guarded(move || {
                    if !is_in_step {
                        let warning = Diagnostic::new_simple(Range::default(), OUT_OF_STEP.to_owned());
                        return vec![Diagnostic { severity: Some(DiagnosticSeverity::WARNING), ..warning }];
                    }
                    let lines = Lines { file: &checked.file, in_bytes };
                    checked
                        .diagnostics()
                        .iter()
                        .take(MAX_DIAGNOSTICS)
                        .map(|found| lines.diagnostic(&own_uri, found))
                        .collect()
                });
                let found = found
                    .await
                    .unwrap_or_else(|fault| vec![Diagnostic::new_simple(Range::default(), fault.message.into())]);
                let is_current = |open: &&mut Open| Arc::ptr_eq(&open.document, &document) && open.version == version;
                if shared
                    .lock()
                    .open
                    .get_mut(&uri)
                    .filter(is_current)
                    .map(|open| open.is_being_checked = false)
                    .is_some()
                {
                    return client.publish_diagnostics(uri, found, Some(version)).await;
                }
            }
        });
    }
}
