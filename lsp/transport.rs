//! Carries messages between standard input and output and the server.
//!
//! tower-lsp's own loop ends at the first malformed message, refuses `"params": null`, and waits for
//! more input after `exit`.

use super::abilities::{Abilities, folders};
use super::documents::Shared;
use super::server::Server;
use futures::{SinkExt, StreamExt};
use serde_json::{Value, json};
use std::collections::BTreeMap;
use std::io::{BufRead, Read, Write};
use std::sync::Mutex;
use tower_lsp::LspService;
use tower_lsp::jsonrpc::{Error, Id, Request, Response};
use tower_lsp::lsp_types::{DidChangeTextDocumentParams, DidOpenTextDocumentParams, Url};
use tower_service::Service;

/// Whether text that could not be read may have been a change to a file.
fn may_be_change(text: &str) -> bool {
    ["didChange\"", "contentChanges", "didOpen"].iter().any(|sign| text.contains(sign))
}

/// The body of the next message, or `None` at the end of the input. Stray lines are passed over, but one that may be a
/// change is handed to `stray`.
fn read_frame(input: &mut impl BufRead, stray: impl Fn(Vec<u8>)) -> Option<Vec<u8>> {
    const HEADER: &str = "content-length:";
    let mut length = None;
    loop {
        let mut line = Vec::new();
        input.by_ref().take(1 << 16).read_until(b'\n', &mut line).ok().filter(|&read| read > 0)?;
        let line = String::from_utf8_lossy(&line);
        if may_be_change(&line) {
            // Without its last character it is no JSON, so it is not taken for a message that came in order.
            stray(line.trim_end().trim_end_matches('}').into());
        }
        let line = line.to_ascii_lowercase();
        match (line.rsplit_once(HEADER), length) {
            (Some((_, number)), _) => length = number.trim().parse::<u64>().ok(),
            (None, Some(length)) if line.trim().is_empty() => {
                let mut body = Vec::new();
                return input
                    .by_ref()
                    .take(length)
                    .read_to_end(&mut body)
                    .ok()
                    .filter(|&read| read as u64 == length)
                    .map(|_| body);
            }
            _ => {}
        }
    }
}

/// For each URI that parsing changes, such as `file://localhost/a`, its JSON then and as it was sent. An editor knows
/// its files only by its own spelling.
static SPELLINGS: Mutex<BTreeMap<String, String>> = Mutex::new(BTreeMap::new());

fn note_spelling(request: &Request) -> Option<()> {
    let sent = request.params().filter(|_| request.method() == "textDocument/didOpen")?.pointer("/textDocument/uri")?;
    let (ours, mut all) = (Value::from(Url::parse(sent.as_str()?).ok()?.as_str()), SPELLINGS.lock().ok()?);
    if ours == *sent { all.remove(&ours.to_string()) } else { all.insert(ours.to_string(), sent.to_string()) }.map(drop)
}

/// Takes what the server needs from `initialize`, and leaves nothing in it that tower-lsp could refuse.
fn initialize(request: Request, shared: &Shared) -> Request {
    let (method, id, params) = request.into_parts();
    let (params, mut state) = (params.unwrap_or_default(), shared.lock());
    if !std::mem::replace(&mut state.is_initialized, true) {
        (state.abilities, state.folders) = (Abilities::of(&params["capabilities"]), folders(&params));
    }
    let request = Request::build(method)
        .params(json!({"capabilities": {}, "initializationOptions": params["initializationOptions"]}));
    id.into_iter().fold(request, |request, id| request.id(id)).finish()
}

/// If the editor has gone, its end of the input closes too, and that ends the server.
fn send(message: &impl serde::Serialize) {
    let body = serde_json::to_string(message).unwrap_or_default();
    let body = SPELLINGS
        .lock()
        .into_iter()
        .fold(body, |body, all| all.iter().fold(body, |body, (ours, theirs)| body.replace(ours, theirs)));
    let mut output = std::io::stdout().lock();
    _ = write!(output, "Content-Length: {}\r\n\r\n{body}", body.len()).and_then(|()| output.flush());
}

enum Message {
    Request(Request),
    Response(Response),
}

fn parse(body: &[u8]) -> Result<Message, Box<(Id, Error)>> {
    let mut json: Value = serde_json::from_slice(body).map_err(|_| (Id::Null, Error::parse_error()))?;
    let id = json.get("id").and_then(|id| serde_json::from_value(id.clone()).ok()).unwrap_or(Id::Null);
    let is_bare = matches!(json["method"].as_str(), Some("shutdown" | "exit"));
    if let Some(fields) = json.as_object_mut() {
        fields.retain(|name, value| name != "params" || !(value.is_null() || is_bare));
    }
    let message = if json.get("method").is_some() {
        serde_json::from_value(json).map(Message::Request)
    } else {
        serde_json::from_value(json).map(Message::Response)
    };
    message.map_err(|_| Box::new((id, Error::invalid_request())))
}

/// Whether a message changes a file, and will be dropped because it cannot be read.
fn is_lost_change(body: &[u8], parsed: &Result<Message, Box<(Id, Error)>>) -> bool {
    fn misfits<'v, T: serde::Deserialize<'v>>(request: &'v Request) -> bool {
        request.id().is_some() || request.params().is_none_or(|params| T::deserialize(params).is_err())
    }
    match parsed {
        Ok(Message::Request(request)) if request.method() == "textDocument/didChange" => {
            misfits::<DidChangeTextDocumentParams>(request)
        }
        Ok(Message::Request(request)) if request.method() == "textDocument/didOpen" => {
            misfits::<DidOpenTextDocumentParams>(request)
        }
        Ok(_) => false,
        Err(_) => may_be_change(&String::from_utf8_lossy(body)),
    }
}

/// Serves until `exit` or the end of the input, and says whether `shutdown` came first.
pub async fn serve() -> bool {
    let (sender, mut frames) = tokio::sync::mpsc::unbounded_channel();
    std::thread::spawn(move || {
        let mut input = std::io::stdin().lock();
        while read_frame(&mut input, |line| _ = sender.send(line)).is_some_and(|body| sender.send(body).is_ok()) {}
    });
    let (mut service, socket) = LspService::new(Server::new);
    let (outgoing, mut answers) = socket.split();
    tokio::spawn(outgoing.for_each(async |message| {
        // JSON-RPC has no `"params": null`, which tower-lsp writes for a request that takes none.
        let mut json = json!(message);
        json.as_object_mut().into_iter().for_each(|fields| fields.retain(|_, value| !value.is_null()));
        send(&json)
    }));

    let (mut tasks, mut was_shut_down) = (tokio::task::JoinSet::new(), false);
    while let Some(body) = frames.recv().await {
        let parsed = parse(&body);
        if is_lost_change(&body, &parsed) {
            let (shared, client) = (service.inner().shared.clone(), service.inner().client.clone());
            // As a task, it keeps its place among the messages.
            tasks.spawn(async move {
                let lost = shared.lock().lose_step(&String::from_utf8_lossy(&body));
                lost.into_iter().for_each(|uri| shared.check(&client, uri));
            });
        }
        match parsed {
            Err(refusal) => send(&Response::from_error(refusal.0, refusal.1)),
            Ok(Message::Response(answer)) => _ = answers.send(answer).await,
            Ok(Message::Request(request)) if request.method() == "exit" => break,
            Ok(Message::Request(request)) if request.method().starts_with("$/") && request.id().is_some() => {
                send(&Response::from_error(request.id().cloned().unwrap_or(Id::Null), Error::method_not_found()))
            }
            Ok(Message::Request(mut request)) => {
                note_spelling(&request);
                if request.method() == "initialize" {
                    request = initialize(request, &service.inner().shared);
                }
                let is_shutdown = request.method() == "shutdown";
                if futures::future::poll_fn(|context| service.poll_ready(context)).await.is_err() {
                    break;
                }
                // Tasks start in the order that they are made, so handlers see messages in order.
                let handled = service.call(request);
                tasks.spawn(async { handled.await.into_iter().flatten().for_each(|response| send(&response)) });
                while tasks.try_join_next().is_some() || is_shutdown && tasks.join_next().await.is_some() {}
                was_shut_down |= is_shutdown;
            }
        }
    }
    was_shut_down
}
