//! The commands that run passes on a file's unsaved text.

use super::documents::guarded;
use super::server::{Server, refusal};
use crate::base::text::listed;
use crate::driver::Pass;
use crate::driver::emit::Emit;
use crate::ide::View;
use serde_json::{Value, json};
use std::sync::{Mutex, PoisonError};
use tower_lsp::jsonrpc::{Error, Result};
use tower_lsp::lsp_types::*;

pub const SHOW_PASSES: &str = "irc.showPasses";
pub const ALL: [&str; 3] = ["irc.listPasses", "irc.runPasses", SHOW_PASSES];

/// The kinds of generated code that a view can show, with the extension of each.
const CODE: [(&str, Emit, &str); 5] = [
    ("cuda", Emit::Cuda, "cu"),
    ("opencl", Emit::Opencl, "cl"),
    ("asm", Emit::Asm, "s"),
    ("llvm-ir", Emit::LlvmIr, "ll"),
    ("ptx", Emit::Ptx, "ptx"),
];

/// Where results go for an editor that can only open files. It is removed at shutdown.
#[derive(Default)]
pub struct Results(Mutex<Option<tempfile::TempDir>>);

impl Results {
    fn save(&self, name: &str, text: &str) -> std::io::Result<std::path::PathBuf> {
        let mut folder = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        let folder = match &mut *folder {
            Some(folder) => folder,
            none => none.insert(tempfile::Builder::new().prefix("irc-passes-").tempdir()?),
        };
        let path = folder.path().join(name.replace(|c: char| !c.is_alphanumeric() && !".-".contains(c), "_"));
        std::fs::write(&path, text).map(|()| path)
    }

    pub fn remove(&self) {
        self.0.lock().unwrap_or_else(PoisonError::into_inner).take();
    }
}

pub async fn execute(server: &Server, params: ExecuteCommandParams) -> Result<Value> {
    if cfg!(debug_assertions) && params.command == "irc.panic" {
        return guarded(|| panic!("as the tests asked")).await;
    }
    if !ALL.contains(&&*params.command) {
        return Err(Error::invalid_params(format!("there is no command `{}`", params.command)));
    }
    let argument = params.arguments.first().unwrap_or(&Value::Null);
    let uri = argument["uri"]
        .as_str()
        .and_then(|uri| Url::parse(uri).ok())
        .ok_or_else(|| Error::invalid_params("this command takes `{uri, passes}`"))?;
    server.require_step(&uri)?;
    let document = server.shared.lock().open.get(&uri).map(|open| open.document.clone());
    let document = document.ok_or_else(|| refusal("that file is not open".to_owned()))?;
    if params.command == "irc.listPasses" {
        let list = move || {
            let taken = Pass::all().filter(|pass| document.takes_passes(pass.language()));
            taken.map(|pass| json!({"name": pass.name, "summary": pass.summary})).collect()
        };
        return guarded(list).await;
    }
    let (name, shared, passes) =
        (document.file.name.clone(), server.shared.clone(), argument["passes"].as_str().map(str::to_owned));
    let (entry, line) = (
        argument["entry"].as_str().map(str::to_owned),
        argument["line"].as_u64().map(|line| line.min(u32::MAX.into()) as usize),
    );
    let is_trace = document.traced.is_some();
    let code = argument["emit"].as_str().map(|name| {
        let unknown = || Error::invalid_params(format!("`emit` takes {}", listed(CODE.map(|(name, ..)| name), "or")));
        CODE.into_iter().find(|(known, ..)| *known == name).ok_or_else(unknown)
    });
    let code = code.transpose()?;
    let emit = code.map(|(_, emit, _)| emit);
    let run = move || {
        let entry = entry.or_else(|| Some(document.entry_at(line?)?.to_owned()));
        let passes =
            passes.unwrap_or_else(|| if emit.is_some() { String::new() } else { shared.lens_passes(&document).0 });
        document.view(&passes, emit, entry.as_deref(), line).map(|view| (view, entry))
    };
    let (View { text, language, links }, entry) = guarded(run).await?.map_err(refusal)?;
    let extension = code.map_or(language.extension(), |(.., extension)| extension);
    if params.command == SHOW_PASSES {
        let stem = name.rsplit_once('.').map_or(&*name, |(stem, _)| stem);
        let path = server
            .results
            .save(&format!("{stem}.passes.{extension}"), &text)
            .map_err(|error| refusal(format!("cannot save the result: {error}")))?;
        let (client, can_show) = (server.client.clone(), server.shared.lock().abilities.shows_documents);
        // Not awaited, since the editor may not answer until this request has been.
        tokio::spawn(async move {
            let request = Url::from_file_path(&path).ok().filter(|_| can_show).map(|uri| ShowDocumentParams {
                uri,
                external: None,
                take_focus: Some(true),
                selection: None,
            });
            let is_shown =
                if let Some(request) = request { client.show_document(request).await == Ok(true) } else { false };
            if !is_shown {
                client.show_message(MessageType::INFO, format!("The result is in {}", path.display())).await;
            }
        });
    }
    let mut result = json!({"text": text, "language": extension, "links": links});
    if is_trace {
        result["followsCursor"] = true.into();
    }
    Ok(with_entry(result, entry.as_deref()))
}

pub fn with_entry(mut object: Value, entry: Option<&str>) -> Value {
    if let Some(entry) = entry {
        object["entry"] = entry.into();
    }
    object
}
