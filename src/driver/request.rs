//! Reads what the user asks for: `Pass(option=value)`, and `--config` settings.

use super::apply::Apply;
use super::{Pass, lacking, table};
use crate::base::pass::{AnyOptions, OptionSpec, Options, PassOver, Run, Written};
use crate::base::text::{count, listed, nearest};
use irc_grammar::python::{self as py, ExprId, ExprKind, Tree, UnaryOp, literal};
use serde_json::Value as Json;
use std::any::Any;

/// A pass with its options.
#[derive(Clone)]
pub struct Invocation {
    pub pass: &'static Pass,
    pub(super) options: Box<dyn AnyOptions>,
}

/// Options that hold for every run of their pass. TVM's key for one is `tir.Pass.option` or `relay.Pass.option`.
#[derive(Clone)]
pub struct Settings {
    values: Vec<(&'static str, &'static str, Json)>,
    /// The `-O` level, for the passes that read it.
    level: u8,
}

impl Default for Settings {
    fn default() -> Settings {
        Settings::at_level(2)
    }
}

impl Settings {
    pub fn at_level(level: u8) -> Settings {
        Settings { values: Vec::new(), level }
    }

    /// The same settings at another `-O` level.
    pub(super) fn with_level(&self, level: u8) -> Settings {
        Settings { level, ..self.clone() }
    }

    pub(super) fn gives(&self, pass: &Pass, option: &str) -> bool {
        self.values.iter().any(|(owner, name, _)| (*owner, *name) == (pass.name, option))
    }

    /// Reads `key=value`.
    pub fn add(&mut self, setting: &str) -> Result<(), String> {
        let (key, value) =
            setting.split_once('=').ok_or_else(|| format!("`{setting}` has no value: write `key=value`"))?;
        self.set(key.trim(), read_value(value))
    }

    fn set(&mut self, key: &str, value: Json) -> Result<(), String> {
        let all = || {
            Pass::all().flat_map(|pass| pass.options.iter().map(move |option| (pass.config_key(option), pass, option)))
        };
        let mut words: Vec<&str> = key.split('.').collect();
        if let [prefix @ ("tir" | "tirx" | "s_tir"), pass, ..] = &mut words[..] {
            (*prefix, *pass) = ("tir", Pass::named(pass).map_or(*pass, |found| found.name));
        }
        let wanted = words.join(".");
        let chosen: Vec<_> = all().filter(|(known, ..)| *known == wanted).collect();
        // TVM takes the options of one pass as a dictionary.
        if let (Json::Object(options), []) = (&value, &chosen[..]) {
            return options.iter().try_for_each(|(name, value)| self.set(&format!("{key}.{name}"), value.clone()));
        }
        if chosen.is_empty() {
            let keys: Vec<String> = all().map(|(key, ..)| key).collect();
            let (keys, help) = (keys.iter().map(String::as_str), "`irc passes NAME` lists the keys of a pass");
            return Err(lacking::key(&wanted).unwrap_or_else(|| unknown("configuration key", key, keys, help)));
        }
        // A key that names no pass can belong to several.
        for (_, pass, option) in chosen {
            (option.check)(&value)?;
            self.values.push((pass.name, option.name, value.clone()));
        }
        Ok(())
    }
}

fn unknown<'a>(what: &str, name: &str, known: impl IntoIterator<Item = &'a str>, otherwise: &str) -> String {
    match nearest(name, known) {
        Some(near) => format!("there is no {what} `{name}`; did you mean `{near}`?"),
        None => format!("there is no {what} `{name}`; {otherwise}"),
    }
}

impl Pass {
    pub fn all() -> impl Iterator<Item = &'static Pass> {
        table::ALL.iter().copied().chain(super::custom::added())
    }

    /// The pass with this name, which may have a prefix such as `tir.transform.`.
    pub fn named(written: &str) -> Result<&'static Pass, String> {
        const PREFIXES: [&str; 6] = ["tvm", "tir", "tirx", "s_tir", "relay", "transform"];
        let mut name = written.trim();
        while let Some((_, rest)) = name.split_once('.').filter(|(prefix, _)| PREFIXES.contains(prefix)) {
            name = rest;
        }
        let found = Pass::all().find(|pass| pass.name == name || pass.aliases.contains(&name));
        let misspelt = || unknown("pass", name, Pass::all().map(|pass| pass.name), "`irc passes` lists them");
        found.ok_or_else(|| lacking::pass(name).unwrap_or_else(misspelt))
    }

    pub fn config_key(&self, option: &OptionSpec) -> String {
        let regular = || format!("{}.{}.{}", self.language().extension(), self.name, option.name);
        option.key.map_or_else(regular, str::to_owned)
    }
}

impl Invocation {
    pub fn new<T, O: Options>(pass: &'static PassOver<T, O>, options: O) -> Invocation
    where
        Run<T, O>: Apply,
    {
        Invocation { pass, options: Box::new(options) }
    }

    /// The options, if this is an invocation of `pass`.
    pub fn options_of<T, O: Options>(&self, pass: &PassOver<T, O>) -> Option<&O> {
        (&*self.options as &dyn Any).downcast_ref().filter(|_| self.pass.is(pass))
    }

    /// The options to change, if this is an invocation of `pass`.
    pub fn options_of_mut<T, O: Options>(&mut self, pass: &PassOver<T, O>) -> Option<&mut O> {
        (&mut *self.options as &mut dyn Any).downcast_mut().filter(|_| self.pass.is(pass))
    }

    /// Reads `A, B(option=value)`.
    pub fn parse_list(text: &str, settings: &Settings) -> Result<Vec<Invocation>, String> {
        with_expression(text, |tree, id| {
            let items = if let ExprKind::Tuple(items) = tree[id].kind { &tree[items] } else { std::slice::from_ref(&id) };
            items.iter().map(|&item| Invocation::read(tree, item, settings)).collect()
        })
        .unwrap_or_else(|| Err(format!("`{text}` is not a pass: write `Name` or `Name(option=value)`, with quotes around a value that has spaces")))
    }

    fn read(tree: &Tree, id: ExprId, settings: &Settings) -> Result<Invocation, String> {
        let (callee, args) = match tree[id].kind {
            ExprKind::Call { callee, args } => (callee, &tree[args]),
            _ => (id, &[][..]),
        };
        let pass = Pass::named(tree.text(callee))?;
        let mut given: Vec<(&str, Json)> = Vec::new();
        for (position, &arg) in args.iter().enumerate() {
            let names = || pass.options.iter().map(|option| option.name);
            let (option, value) = match tree[arg].kind {
                ExprKind::Keyword { name, value } => {
                    let name = name.of(tree.source);
                    let others = if pass.options.is_empty() {
                        "it has none".to_owned()
                    } else {
                        format!("it has {}", listed(names(), "and"))
                    };
                    let option = pass.options.iter().find(|option| option.name == name);
                    let misspelt = || unknown(&format!("{} option", pass.name), name, names(), &others);
                    let refusal = || lacking::key(&format!("tir.{}.{name}", pass.name)).unwrap_or_else(misspelt);
                    (option.ok_or_else(refusal)?, value)
                }
                _ => (
                    pass.options
                        .get(position)
                        .ok_or_else(|| format!("{} has {}", pass.name, count(pass.options.len(), "option")))?,
                    arg,
                ),
            };
            if given.iter().any(|(name, _)| *name == option.name) {
                return Err(format!("`{}` is given twice", option.name));
            }
            let value = constant(tree, value, 0)
                .ok_or_else(|| format!("`{}` is not a constant: put it in quotes", tree.text(value)))?;
            (option.check)(&value)?;
            given.push((option.name, value));
        }
        let value_of = |option: &OptionSpec| {
            let given = given.iter().find(|(name, _)| *name == option.name);
            let set = settings.values.iter().rfind(|(owner, name, _)| (*owner, *name) == (pass.name, option.name));
            match (given, set, option.default) {
                (Some((_, value)), ..) | (_, Some((.., value)), _) => Ok(value.clone()),
                (.., Some(default)) => Ok(read_value(default)),
                _ => Err(format!("{0} needs the option `{1}`: write `{0}({1}=...)`", pass.name, option.name)),
            }
        };
        let values: Vec<Json> = pass.options.iter().map(value_of).collect::<Result<_, _>>()?;
        Ok(Invocation { pass, options: (pass.read_options)(&Written { values: &values, level: settings.level })? })
    }
}

fn with_expression<T>(text: &str, read: impl FnOnce(&Tree, ExprId) -> T) -> Option<T> {
    let (tree, errors) = py::parse(text.trim());
    match (tree.top_level().flattened(), errors.is_empty()) {
        ([py::Stmt { kind: py::StmtKind::Expr(id), .. }], true) => Some(read(&tree, *id)),
        _ => None,
    }
}

/// A Python constant, or else the text itself as a string.
fn read_value(text: &str) -> Json {
    with_expression(text, |tree, id| constant(tree, id, 0)).flatten().unwrap_or_else(|| text.into())
}

fn constant(tree: &Tree, id: ExprId, depth: usize) -> Option<Json> {
    let inner = |id: ExprId| constant(tree, id, Some(depth + 1).filter(|&depth| depth < 20)?);
    let text = tree.text(id);
    Some(match tree[id].kind {
        ExprKind::None => Json::Null,
        ExprKind::Bool(value) => value.into(),
        ExprKind::Name if matches!(text, "true" | "false") => (text == "true").into(),
        ExprKind::Name | ExprKind::Attribute { .. } => text.into(),
        ExprKind::Int => i64::try_from(literal::int(text)?).ok()?.into(),
        ExprKind::Float => literal::float(text)?.into(),
        ExprKind::Str => literal::string(text).ok()?.into(),
        ExprKind::Paren(value) => inner(value)?,
        ExprKind::Unary(UnaryOp::Minus, value) => (-inner(value)?.as_i64()?).into(),
        ExprKind::List(items) | ExprKind::Tuple(items) => {
            tree[items].iter().map(|&item| inner(item)).collect::<Option<Json>>()?
        }
        ExprKind::Dict(entries) => {
            let entry = |&entry: &ExprId| match tree[entry].kind {
                ExprKind::Pair(key, value) => Some((inner(key)?.as_str()?.to_owned(), inner(value)?)),
                _ => None,
            };
            Json::Object(tree[entries].iter().map(entry).collect::<Option<_>>()?)
        }
        _ => return None,
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_default_has_the_type_of_its_option() {
        for option in Pass::all().flat_map(|pass| pass.options) {
            let checked = option.default.map_or(Ok(()), |default| (option.check)(&read_value(default)));
            assert_eq!(checked, Ok(()));
        }
    }

    #[test]
    fn an_argument_outranks_a_setting_which_outranks_the_default() {
        let mut settings = Settings::default();
        settings.add("tir.UnrollLoop.auto_max_step=5").unwrap();
        settings.add("tir.UnrollLoop.auto_max_extent=6").unwrap();
        let invocation = Invocation::parse_list("UnrollLoop(7)", &settings).unwrap().remove(0);
        let options = invocation.options_of(&table::UNROLL_LOOP).unwrap();
        assert_eq!((options.auto_max_step, options.auto_max_extent, options.auto_max_depth), (7, 6, 8));
        assert!(invocation.options_of(&table::SIMPLIFY).is_none());
    }
}
