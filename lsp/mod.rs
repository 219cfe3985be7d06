//! The language server: the protocol, over what `ide` answers.

mod abilities;
mod capabilities;
mod commands;
mod convert;
mod documents;
mod server;
mod symbols;
mod transport;

use std::process::ExitCode;

/// Serves one editor on standard input and output.
#[derive(clap::Parser)]
#[command(name = "irc-lsp", version)]
struct Args {
    /// Accepted because some editors pass it. There is no other transport
    #[arg(long)]
    stdio: bool,
    /// Accepted because some editors pass it. The server ends when its input does
    #[arg(long = "clientProcessId", value_name = "ID")]
    client_process_id: Option<String>,
}

/// Runs `irc-lsp` with the arguments of this process.
pub fn main() -> ExitCode {
    <Args as clap::Parser>::parse();
    let runtime = match tokio::runtime::Builder::new_current_thread().max_blocking_threads(4).build() {
        Ok(runtime) => runtime,
        Err(error) => {
            eprintln!("irc-lsp cannot start: {error}");
            return ExitCode::from(2);
        }
    };
    let was_shut_down = runtime.block_on(transport::serve());
    // An analysis may still be running, and nobody wants its answer.
    runtime.shutdown_background();
    if was_shut_down { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}
