//! Shows that work is going on, once it has taken a second.

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use std::io::IsTerminal;
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::time::Duration;

/// It draws nothing unless standard error is a terminal, and clears its line when dropped.
#[derive(Default)]
pub struct Progress(Option<(ProgressBar, Sender<()>)>);

impl Progress {
    pub fn start() -> Progress {
        if !std::io::stderr().is_terminal() {
            return Progress::default();
        }
        let style = ProgressStyle::with_template("{spinner} {wide_msg} {elapsed}")
            .unwrap_or_else(|_| ProgressStyle::default_spinner());
        let bar = ProgressBar::hidden().with_style(style);
        let (alive, dropped) = channel();
        let shown = bar.clone();
        std::thread::spawn(move || {
            if dropped.recv_timeout(Duration::from_secs(1)) == Err(RecvTimeoutError::Timeout) {
                shown.set_draw_target(ProgressDrawTarget::stderr());
                shown.enable_steady_tick(Duration::from_millis(100));
            }
        });
        Progress(Some((bar, alive)))
    }

    pub fn say(&self, message: impl FnOnce() -> String) {
        if let Some((bar, _)) = &self.0 {
            bar.set_message(message());
        }
    }

    /// Runs `write` with the progress line out of its way.
    pub fn suspend<T>(&self, write: impl FnOnce() -> T) -> T {
        match &self.0 {
            Some((bar, _)) => bar.suspend(write),
            None => write(),
        }
    }
}

impl Drop for Progress {
    fn drop(&mut self) {
        self.0.iter().for_each(|(bar, _)| bar.finish_and_clear());
    }
}
