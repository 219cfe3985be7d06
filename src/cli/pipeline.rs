//! `irc pipeline`.

use super::pass_args::Selection;
use super::{Console, Outcome};
use crate::base::Target;
use crate::driver::{Language, Planned};

#[derive(clap::Args)]
pub struct Args {
    /// The target, such as llvm or cuda. Without one, the passes for every target are listed
    #[arg(long, value_parser = Target::parse)]
    target: Option<Target>,
    #[command(flatten)]
    selection: Selection,
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    let choices = args.selection.checked()?;
    let language = if console.style.asks_for_relay() { Language::Relay } else { Language::Tir };
    let request = choices.request(language, args.target.as_ref());
    let mut steps = if language == Language::Relay { request.plan_relay()? } else { Vec::new() };
    steps.extend(request.plan()?);

    let width = steps.iter().map(|step| step.text.len()).max().unwrap_or(0);
    let (run, left): (Vec<&Planned>, Vec<&Planned>) = steps.iter().partition(|step| step.runs);
    let (mut text, mut current) = (String::new(), language);
    for (number, step) in run.iter().enumerate() {
        if std::mem::replace(&mut current, step.invocation.pass.language()) != current {
            text += "\nEach group becomes a TIR function, which goes through:\n";
        }
        text += &format!("{:2}  {:width$}  {}\n", number + 1, step.text, step.reason);
    }
    text += if left.is_empty() { "" } else { "\nNot run:\n" };
    left.iter().for_each(|step| text += &format!("    {:width$}  {}\n", step.text, step.reason));
    console.result(&text, None)
}
