//! `irc reduce`.

use super::load::{Entry, Loaded};
use super::{Console, Failure, Outcome, Verdict};
use crate::base::Sources;
use crate::base::text::count;
use crate::check::Config;
use crate::driver::Purpose;
use crate::files::{self, guard};
use crate::harness::judge::Judge;
use crate::reduce::{Reducer, lines};
use std::path::PathBuf;
use std::time::Duration;

#[derive(clap::Args)]
pub struct Args {
    /// The program, or - for standard input. It is never changed
    file: PathBuf,
    #[command(flatten)]
    entry: Entry,
    /// Save the best result here as it is found. Without it, beside the program as NAME.reduced.tir or .relay
    #[arg(short, long, value_name = "PATH")]
    output: Option<PathBuf>,
    /// Keep what this irc command finds, such as "run --sanitize --random-inputs". Without it, check
    #[arg(long, value_name = "COMMAND", allow_hyphen_values = true, conflicts_with_all = ["command", "passes"])]
    irc: Option<String>,
    /// Keep what goes wrong in these passes
    #[arg(short, long = "pass", value_name = "PASS", conflicts_with = "command")]
    passes: Vec<String>,
    /// Keep the failure that --validate finds in those passes, or else in `irc lower`
    #[arg(long, conflicts_with = "command")]
    validate: bool,
    /// The target for the irc command
    #[arg(long, conflicts_with = "command")]
    target: Option<String>,
    /// Keep the first diagnostic that has this in its code or message; or, with your own command, this in its output
    #[arg(long = "match", value_name = "TEXT")]
    wanted: Option<String>,
    /// Stop a run of the command after this many seconds
    #[arg(long, value_name = "SECONDS", default_value_t = 60)]
    timeout: u32,
    /// Your own command, whose exit status must stay the same. The file goes in place of {}, or else at the end
    #[arg(last = true)]
    command: Vec<String>,
}

impl Args {
    /// The words of the irc command, with `{}` for the file.
    fn own_command(&self, config: &Config) -> Result<Vec<String>, Failure> {
        let usual = match self.validate {
            _ if !self.passes.is_empty() => "run-pass",
            true => "lower",
            false => "check",
        };
        let text = self.irc.as_deref().unwrap_or(usual);
        let mut words =
            shlex::split(text).filter(|words| !words.is_empty()).ok_or_else(|| format!("`{text}` is not a command"))?;
        words.insert(1, "{}".to_owned());
        words.extend(self.passes.iter().map(|pass| format!("--pass={pass}")));
        words.extend(self.target.iter().map(|target| format!("--target={target}")));
        // The candidates are in a temporary folder, where no settings file reaches them.
        if text == "check" {
            let target = config.target.iter().filter(|_| self.target.is_none());
            words.extend(target.map(|target| format!("--target={}", target.to_json())));
            words.extend(config.as_written.then(|| "--as-written".to_owned()));
        }
        words.extend(self.validate.then(|| "--validate".to_owned()));
        Ok(words)
    }
}

pub fn run(args: Args, console: &mut Console) -> Outcome {
    let loaded = console.load(&args.file, &args.entry, Purpose::Inspect, &mut Sources::default());
    if let Err(Failure::Rejected) = loaded {
        console.remark("note: `irc reduce` works on the IR, so it needs a program that can be read");
    }
    let Loaded { module: program, config, .. } = loaded?;
    let extension = program.spelling().extension();
    let beside = (!files::is_stdin(&args.file)).then(|| args.file.with_extension(format!("reduced.{extension}")));
    let output = args.output.clone().or(beside).filter(|path| !files::is_stdin(path));
    let is_irc = args.command.is_empty();
    let words = if is_irc { args.own_command(&config)? } else { args.command.clone() };
    // The command runs in another process, and may read any file that it names, as in `--input x=FILE`.
    let named = words.iter().flat_map(|word| [word, word.rsplit('=').next().unwrap_or(word)]);
    named.filter(|word| *word != "-").try_for_each(|word| guard::reads(word.as_ref()))?;
    let mut judge = Judge::new(words, is_irc, extension, Duration::from_secs(args.timeout.into()))?;
    let text = program.print(false);
    let kept = judge.learn(&text, args.wanted.as_deref())?;
    if !judge.repeats(&text)? {
        return Err(Failure::usage(format!(
            "the command is not deterministic: one run gave {kept}, and another did not"
        ))
        .with_help("a command of your own can run it several times, and fail if any run does"));
    }
    console.remark(&format!("keeping {kept}"));

    let save =
        |text: &str| output.iter().try_for_each(|path| console.save(path, format!("{}\n", text.trim_end()).as_bytes()));
    save(&text)?;
    let (before, mut runs, mut now) = (lines(&text), 0, lines(&text));
    let mut test = |text: &str| {
        runs += 1;
        console.progress.say(|| format!("{}, after {}", count(now, "line"), count(runs, "run")));
        let is_kept = judge.agrees(text)?;
        if is_kept {
            now = lines(text);
            save(text)?;
        }
        Ok::<_, Failure>(is_kept)
    };
    let mut reducer = Reducer { best: program, text, test: &mut test };
    reducer.run()?;
    let text = reducer.text;
    if judge.crashes > 0 {
        console.remark(&format!("note: the command crashed on {}", count(judge.crashes, "candidate")));
    }
    if !judge.repeats(&text)? {
        console.log("warning: the command is not deterministic on the result, and does not always do what was kept\n");
    }
    let place = output.as_ref().map_or(String::new(), |path| format!(", saved in {}", path.display()));
    console.remark(&format!("{} became {} in {}{place}", count(before, "line"), lines(&text), count(runs, "run")));
    if args.output.is_some() && output.is_some() { Ok(Verdict::Good) } else { console.result(&text, None) }
}
