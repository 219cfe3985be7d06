//! The open files and the settings, and the publishing of diagnostics.

use super::abilities::Abilities;
use super::convert::Lines;
use crate::base::{SourceFile, Sources, Target};
use crate::check::Config;
use crate::driver::Language;
use crate::files::settings::Settings;
use crate::ide::Document;
use serde_json::Value;
use std::collections::HashMap;
use std::path::PathBuf;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};
use tower_lsp::Client;
use tower_lsp::jsonrpc::{Error, ErrorCode};
use tower_lsp::lsp_types::*;

/// More than this many would only slow the editor down. Errors are the last to be left out.
const MAX_DIAGNOSTICS: usize = 500;

pub const OUT_OF_STEP: &str = "irc could not read a change to this file: save it, or open it again";

#[derive(Default)]
pub struct State {
    pub open: HashMap<Url, Open>,
    pub is_initialized: bool,
    pub abilities: Abilities,
    pub folders: Vec<PathBuf>,
    /// The editor's own setting, which comes before a settings file's.
    target: Option<Target>,
    /// The settings files that cannot be used, each with why. One that has been mended stays until that is published.
    broken: HashMap<Url, Vec<Diagnostic>>,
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
    /// Whether the settings exclude it, so that it gets no diagnostics.
    is_excluded: bool,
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

/// The file that the trace at `uri` names by `path`.
fn program_of(uri: &Url, path: &str) -> Option<Url> {
    // Parsing it again takes out any `..`, so that it equals the address of an open file.
    Url::parse(Url::from_file_path(uri.to_file_path().ok()?.parent()?.join(path)).ok()?.as_str()).ok()
}

/// The diagnostic, with those of its labels too that are in a trace's program.
fn with_program_labels(lines: Lines, document: &Document, uri: &Url, found: &crate::base::Diagnostic) -> Diagnostic {
    let mut converted = lines.diagnostic(uri, found);
    if let Some(Ok(file)) = document.traced.as_ref().map(|traced| &traced.program)
        && let Some(uri) = program_of(uri, &file.name)
    {
        let labels = Lines { file, ..lines }.labels(&uri, found);
        converted.related_information.get_or_insert_default().extend(labels);
    }
    converted
}

impl State {
    /// Takes the editor's settings, with or without an `irc` section around them. One that is left out has its default.
    /// It says whether there were any.
    pub fn configure(&mut self, settings: &Value) -> Result<bool, String> {
        const NAMES: [&str; 3] = ["tirPasses", "relayPasses", "target"];
        let is_bare = NAMES.iter().any(|name| settings.get(name).is_some());
        let Some(own) = settings.get("irc").filter(|own| own.is_object()).or(is_bare.then_some(settings)) else {
            return Ok(false);
        };
        let [tir, relay, target] =
            NAMES.map(|name| own[name].as_str().map(str::trim).filter(|given| !given.is_empty()));
        self.passes = [tir, relay].map(|given| given.map(str::to_owned));
        self.target =
            target.map(Target::parse).transpose().map_err(|why| format!("The setting `irc.target` is wrong: {why}"))?;
        Ok(true)
    }

    /// The settings for a file, and whether they exclude it.
    fn settings(&mut self, uri: &Url) -> (Config, bool) {
        let path = uri.to_file_path().ok().or_else(|| Some(self.folders.first()?.join("untitled")));
        let settings = path.as_deref().map_or(Ok(Settings::default()), Settings::of).unwrap_or_else(|broken| {
            if let (Ok(uri), Some(file)) = (Url::from_file_path(&broken.path), broken.sources.first()) {
                let error = Lines { file, in_bytes: self.abilities.in_bytes }.diagnostic(&uri, &broken.error);
                self.broken.insert(uri, vec![error]);
            }
            Settings::default()
        });
        let is_excluded = path.is_some_and(|path| settings.excludes(&path));
        (Config { target: self.target.clone().or(settings.config.target), ..settings.config }, is_excluded)
    }

    /// Reads the settings of each open file again, and gives those for which they have changed.
    pub fn reload(&mut self) -> Vec<Url> {
        self.broken.values_mut().for_each(Vec::clear);
        let mut changed = Vec::from_iter(self.open.keys().cloned());
        changed.retain(|uri| {
            let (config, is_excluded) = self.settings(uri);
            let is_stale = |open: &&mut Open| (&open.document.config, open.is_excluded) != (&config, is_excluded);
            let Some(open) = self.open.get_mut(uri).filter(is_stale) else { return false };
            let Document { file, language, .. } = &*open.document;
            (open.document, open.is_excluded) = (
                Arc::new(Document::new(&file.name, file.text.clone(), *language, config, file.project.clone())),
                is_excluded,
            );
            true
        });
        changed
    }

    /// The diagnostics to publish for the settings files.
    pub fn of_settings_files(&mut self) -> HashMap<Url, Vec<Diagnostic>> {
        let all = self.broken.clone();
        self.broken.retain(|_, errors| !errors.is_empty());
        all
    }

    pub fn open(&mut self, item: TextDocumentItem) {
        let decoded = item.uri.to_file_path().ok().and_then(|path| Some(path.file_name()?.to_str()?.to_owned()));
        let name = decoded.as_deref().or(item.uri.path().rsplit('/').next()).unwrap_or_default();
        let by_extension = name.rsplit_once('.').and_then(|(_, extension)| Language::of_extension(extension));
        // A script or an unsaved buffer may be Python by its ID alone.
        let is_python = by_extension.is_none() && item.language_id == "python";
        let name =
            &*if is_python && !SourceFile::is_named_python(name) { format!("{name}.py") } else { name.to_owned() };
        let by_id = || Language::of_extension(item.language_id.trim_start_matches("tvm-"));
        let language =
            by_extension.or_else(by_id).unwrap_or_else(|| Language::of(&Sources::default().add(name, &*item.text)));
        let ((config, is_excluded), version) = (self.settings(&item.uri), item.version);
        let project = crate::files::project(item.uri.to_file_path().ok().as_deref(), Vec::new());
        let document = Arc::new(Document::new(name, item.text, language, config, project));
        self.open.insert(item.uri, Open { document, version, is_in_step: true, is_being_checked: false, is_excluded });
    }

    pub fn change(&mut self, id: &VersionedTextDocumentIdentifier, changes: Vec<TextDocumentContentChangeEvent>) {
        let Some(Open { document, version, is_in_step, .. }) = self.open.get_mut(&id.uri) else { return };
        for change in changes {
            *is_in_step |= change.range.is_none();
            let old = &document.file.text;
            let replaced = change.range.map_or(0..old.len(), |range| {
                Lines { file: &document.file, in_bytes: self.abilities.in_bytes }.bytes(range)
            });
            let text = [&old[..replaced.start], &change.text, &old[replaced.end..]].concat();
            *document = Arc::new(document.revised(text));
        }
        *version = id.version;
    }

    /// Gives its program to the trace at `uri`, or to those that name the file at `uri`, and says which have changed.
    fn link(&mut self, uri: &Url) -> Vec<Url> {
        let link = |(own, open): (&Url, &Open)| {
            let path = open.document.program_path()?;
            let program = program_of(own, path);
            (own == uri || program.as_ref() == Some(uri)).then_some(())?;
            let unsaved =
                program.as_ref().and_then(|program| Some(Ok(self.open.get(program)?.document.file.text.clone())));
            let saved = || {
                let path = program
                    .as_ref()
                    .and_then(|uri| uri.to_file_path().ok())
                    .ok_or("save the trace, so that its program can be found")?;
                crate::files::read_program(&path, &mut Sources::default()).map(|file| file.text.clone())
            };
            Some((own.clone(), Arc::new(open.document.with_program(unsaved.unwrap_or_else(saved))?)))
        };
        let linked: Vec<(Url, Arc<Document>)> = self.open.iter().filter_map(link).collect();
        for (own, document) in &linked {
            self.open.entry(own.clone()).and_modify(|open| open.document = document.clone());
        }
        linked.into_iter().map(|(own, _)| own).collect()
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

    /// As [`Document::usual_passes`], unless the settings name others.
    pub fn lens_passes(&self, document: &Document) -> (String, bool) {
        let is_relay = document.lens_language() == Language::Relay;
        let given = self.lock().passes[usize::from(is_relay)].clone().filter(|_| document.traced.is_none());
        given.map_or_else(|| document.usual_passes(), |passes| (passes, false))
    }

    /// Publishes the diagnostics of the newest version. Versions that come and go meanwhile are
    /// never checked, and one that is replaced while it is being checked is never published.
    pub fn check(&self, client: &Client, uri: Url) {
        let traces = self.lock().link(&uri);
        traces.into_iter().filter(|trace| *trace != uri).for_each(|trace| self.publish(client, trace));
        self.publish(client, uri);
    }

    fn publish(&self, client: &Client, uri: Url) {
        if self.lock().open.get_mut(&uri).is_none_or(|open| std::mem::replace(&mut open.is_being_checked, true)) {
            return;
        }
        let (shared, client) = (self.clone(), client.clone());
        let newest = move |state: &State, uri: &Url| {
            state.open.get(uri).map(|open| {
                (open.document.clone(), open.version, [open.is_in_step, open.is_excluded, state.abilities.in_bytes])
            })
        };
        tokio::spawn(async move {
            loop {
                let Some((document, version, [is_in_step, is_excluded, in_bytes])) = newest(&shared.lock(), &uri)
                else {
                    return;
                };
                let (checked, own_uri) = (document.clone(), uri.clone());
                let found = guarded(move || {
                    if !is_in_step {
                        let warning = Diagnostic::new_simple(Range::default(), OUT_OF_STEP.to_owned());
                        return vec![Diagnostic { severity: Some(DiagnosticSeverity::WARNING), ..warning }];
                    }
                    let lines = Lines { file: &checked.file, in_bytes };
                    let mut shown = if is_excluded { Vec::new() } else { Vec::from_iter(checked.diagnostics()) };
                    if shown.len() > MAX_DIAGNOSTICS {
                        shown.sort_by_key(|found| found.severity as u8);
                    }
                    shown
                        .into_iter()
                        .take(MAX_DIAGNOSTICS)
                        .map(|found| with_program_labels(lines, &checked, &own_uri, found))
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
