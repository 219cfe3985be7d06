//! What a pass is: a name, documentation, typed options, and a function that changes a program.
//!
//! Each pass is a static in the file that implements it. Nothing here knows either IR.

use super::{Diagnostic, Target};
use serde_json::Value as Json;
use std::any::Any;

/// The description of a pass, and `run`, which does its work.
///
/// `run` is the last field, so that passes over different IRs can share one table as `&Pass<dyn Trait>`.
pub struct Pass<R: ?Sized> {
    pub name: &'static str,
    pub aliases: &'static [&'static str],
    /// The name of the pass that runs this one among others. Requiring or disabling that pass covers this one too.
    pub part_of: Option<&'static str>,
    /// The lowest `-O` level at which a pipeline runs it.
    pub level: u8,
    pub summary: &'static str,
    /// What the summary leaves out. It may be empty.
    pub details: &'static str,
    pub options: &'static [OptionSpec],
    /// What must be true of its input. It may be empty.
    pub needs: &'static str,
    pub changes_floats: bool,
    /// Builds the typed options that `run` takes.
    pub read_options: fn(&Written) -> Result<Box<dyn AnyOptions>, String>,
    pub run: R,
}

/// The work of a pass that changes a `T` and has the options `O`.
pub type Run<T, O> = fn(&mut T, &O, &mut Vec<Diagnostic>);

/// A pass that changes a `T` and has the options `O`.
pub type PassOver<T, O = NoOptions> = Pass<Run<T, O>>;

impl<T, O: Options> PassOver<T, O> {
    /// A pass at level 0, which needs nothing of its input and changes no result.
    pub const fn new(name: &'static str, summary: &'static str, run: Run<T, O>) -> Self {
        Pass {
            name,
            aliases: &[],
            part_of: None,
            level: 0,
            summary,
            details: "",
            options: O::SPECS,
            needs: "",
            changes_floats: false,
            read_options: |written| Ok(Box::new(O::read(written)?)),
            run,
        }
    }
}

impl<R: ?Sized> Pass<R> {
    pub fn is<Other: ?Sized>(&self, other: &Pass<Other>) -> bool {
        self.name == other.name
    }

    /// Whether `names` has this pass, or the one that it is a part of.
    pub fn is_among(&self, names: &[&str]) -> bool {
        names.iter().any(|&name| name == self.name || Some(name) == self.part_of)
    }
}

/// The description of one field of a pass's options.
pub struct OptionSpec {
    pub name: &'static str,
    /// The default as a user would write it. An option with no default is required.
    pub default: Option<&'static str>,
    /// The option's configuration key, where TVM's key is not made from the names of the pass and the option.
    pub key: Option<&'static str>,
    pub doc: &'static str,
    /// Says why a value is not of the option's type.
    pub check: fn(&Json) -> Result<(), String>,
}

/// The values of a pass's options, before they are given their types.
pub struct Written<'w> {
    /// One value for each option, in the order of their declarations.
    pub values: &'w [Json],
    /// The `-O` level, which a [`Level`] of -1 stands for.
    pub level: u8,
}

/// The options of a pass. Declare them with [`options!`].
pub trait Options: AnyOptions + Sized {
    const SPECS: &'static [OptionSpec];

    fn read(written: &Written) -> Result<Self, String>;
}

/// The options of some pass, for code that handles all passes alike.
pub trait AnyOptions: Any + Send + Sync {
    fn duplicate(&self) -> Box<dyn AnyOptions>;

    fn fields(&mut self) -> Vec<&mut dyn Any>;
}

impl Clone for Box<dyn AnyOptions> {
    fn clone(&self) -> Self {
        self.duplicate()
    }
}

/// Declares a pass's options as a struct whose fields have the names that users write.
///
/// A field's doc comment is its entry in the reference. `= "..."` gives its default as a user would write it, and
/// `as "..."` its configuration key if that is irregular.
macro_rules! options {
    (@optional) => { None };
    (@optional $text:literal) => { Some($text) };
    (
        $(#[$attribute:meta])*
        pub struct $name:ident {
            $($(#[doc = $doc:literal])+ $field:ident: $type:ty $(= $default:literal)? $(as $key:literal)?,)*
        }
    ) => {
        $(#[$attribute])*
        #[derive(Clone)]
        pub struct $name {
            $($(#[doc = $doc])+ pub $field: $type,)*
        }

        const _: () = {
            use $crate::base::pass::{AnyOptions, OptionSpec, Written};

            impl $crate::base::pass::Options for $name {
                const SPECS: &'static [OptionSpec] = &[$(OptionSpec {
                    name: stringify!($field),
                    default: $crate::base::pass::options!(@optional $($default)?),
                    key: $crate::base::pass::options!(@optional $($key)?),
                    doc: concat!($($doc),+).trim_ascii_start(),
                    check: |value| <$type as $crate::base::pass::OptionType>::read(stringify!($field), value, 0).map(drop),
                }),*];

                fn read(written: &Written) -> Result<Self, String> {
                    let [$($field),*] = written.values else {
                        return Err("there is not one value for each option".to_owned());
                    };
                    Ok($name {
                        $($field: $crate::base::pass::OptionType::read(stringify!($field), $field, written.level)?,)*
                    })
                }
            }

            impl AnyOptions for $name {
                fn duplicate(&self) -> Box<dyn AnyOptions> {
                    Box::new(self.clone())
                }

                fn fields(&mut self) -> Vec<&mut dyn std::any::Any> {
                    vec![$(&mut self.$field),*]
                }
            }
        };
    };
}
pub(crate) use options;

options! {
    pub struct NoOptions {}
}

/// A type that an option can have.
pub trait OptionType: Sized {
    /// Converts the value that was written for the option `name`. `level` is the `-O` level.
    fn read(name: &str, value: &Json, level: u8) -> Result<Self, String>;
}

/// The message for a value that the option `name` cannot have.
pub fn must_be(name: &str, wanted: &str, value: &Json) -> String {
    format!("`{name}` must be {wanted}, not {value}")
}

impl OptionType for bool {
    fn read(name: &str, value: &Json, _: u8) -> Result<bool, String> {
        let digit = || value.as_u64().filter(|&digit| digit <= 1).map(|digit| digit == 1);
        value.as_bool().or_else(digit).ok_or_else(|| must_be(name, "True or False", value))
    }
}

impl OptionType for usize {
    fn read(name: &str, value: &Json, _: u8) -> Result<usize, String> {
        let count = value.as_u64().and_then(|count| usize::try_from(count).ok());
        count.ok_or_else(|| must_be(name, "a whole number that is not negative", value))
    }
}

/// An optimisation level. A user writes -1 for the level of the command.
#[derive(Clone, Copy)]
pub struct Level(pub usize);

impl OptionType for Level {
    fn read(name: &str, value: &Json, level: u8) -> Result<Level, String> {
        if *value == -1 { Ok(Level(level.into())) } else { usize::read(name, value, level).map(Level) }
    }
}

impl<T: OptionType> OptionType for Option<T> {
    fn read(name: &str, value: &Json, level: u8) -> Result<Option<T>, String> {
        if value.is_null() { Ok(None) } else { T::read(name, value, level).map(Some) }
    }
}

impl OptionType for Target {
    fn read(name: &str, value: &Json, _: u8) -> Result<Target, String> {
        match value {
            Json::String(text) => Target::parse(text),
            Json::Object(dict) => Target::from_dict(dict.clone()),
            _ => Err(must_be(name, "a target, such as 'cuda'", value)),
        }
    }
}

impl OptionType for Vec<Target> {
    fn read(name: &str, value: &Json, level: u8) -> Result<Vec<Target>, String> {
        items(value).iter().map(|item| Target::read(name, item, level)).collect()
    }
}

impl OptionType for Vec<String> {
    fn read(name: &str, value: &Json, _: u8) -> Result<Vec<String>, String> {
        strings(value).ok_or_else(|| must_be(name, "a list of names", value))
    }
}

/// A list of strings for each of some names.
impl OptionType for Vec<(String, Vec<String>)> {
    fn read(name: &str, value: &Json, _: u8) -> Result<Self, String> {
        let entry = |(key, value): (&String, &Json)| Some((key.clone(), strings(value)?));
        let table = value.as_object().and_then(|entries| entries.iter().map(entry).collect());
        table.ok_or_else(|| must_be(name, "a dictionary of lists, such as {'nn.conv2d': ['NHWC', 'default']}", value))
    }
}

/// The items of a list. Any other value counts as a list of one.
fn items(value: &Json) -> &[Json] {
    value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice)
}

fn strings(value: &Json) -> Option<Vec<String>> {
    items(value).iter().map(|item| item.as_str().map(str::to_owned)).collect()
}
