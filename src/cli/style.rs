//! The flags that every command takes.

use crate::base::source::Project;
use crate::base::{Dialect, Sources};
use crate::driver::Language;
use crate::files::Input;
use clap::{ColorChoice, ValueEnum};

#[derive(clap::Args, Clone, Default)]
#[command(next_help_heading = "Everywhere")]
pub struct Style {
    /// How diagnostics look
    #[arg(long, global = true, value_enum, default_value_t)]
    pub format: Format,
    /// Fail on these too, as on errors
    #[arg(long, global = true, value_enum, value_name = "WHAT")]
    pub deny: Option<Denied>,
    /// When to use colour
    #[arg(long, global = true, value_name = "WHEN", default_value_t)]
    pub color: ColorChoice,
    /// The language of the input, whatever its name
    #[arg(long, global = true, value_enum)]
    lang: Option<Lang>,
    /// The dialect of TVMScript that the input is in, 0.19 or 0.27, whatever it looks like
    #[arg(long, global = true, value_name = "VERSION", value_parser = Dialect::of_version)]
    pub dialect: Option<Dialect>,
    /// Give a name in the Python around a script this value, such as n=128 or dtype=float16
    #[arg(long, short = 'D', global = true, value_name = "NAME=VALUE", value_parser = Project::define)]
    define: Vec<(String, String)>,
    /// Print Relay's devices and small constants in place, which TVM cannot read
    #[arg(long, global = true)]
    pub inline_constants: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq, ValueEnum)]
pub enum Format {
    /// With the source lines
    #[default]
    Human,
    /// One line each
    Short,
    /// One JSON object a line
    Json,
    /// One SARIF 2.1.0 document, for code scanning
    Sarif,
    /// Annotations for GitHub Actions
    Github,
}

impl Format {
    /// Whether it is for programs, which get every diagnostic.
    pub fn is_for_tools(self) -> bool {
        !matches!(self, Format::Human | Format::Short)
    }
}

#[derive(Clone, Copy, ValueEnum)]
pub enum Denied {
    Warnings,
}

#[derive(Clone, Copy, ValueEnum)]
enum Lang {
    Tir,
    Relay,
    /// Any Python, with TVMScript in it
    Python,
}

impl Style {
    pub fn asks_for_relay(&self) -> bool {
        matches!(self.lang, Some(Lang::Relay))
    }

    pub fn asks_for_python(&self) -> bool {
        matches!(self.lang, Some(Lang::Python))
    }

    /// Has `sources` take the files that are added to it as the flags say.
    pub fn apply_to(&self, sources: &mut Sources) {
        (sources.dialect, sources.project.defines) = (self.dialect, self.define.clone());
        sources.is_python = self.lang.map(|_| self.asks_for_python());
    }

    pub fn language(&self, input: &Input) -> Language {
        match self.lang {
            Some(Lang::Tir | Lang::Python) => Language::Tir,
            Some(Lang::Relay) => Language::Relay,
            None => Language::of(&input.file),
        }
    }
}
