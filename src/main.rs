//! The `irc` program.

#[global_allocator]
static ALLOCATOR: irc::cli::Allocator = irc::cli::ALLOCATOR;

fn main() -> std::process::ExitCode {
    irc::cli::main()
}
