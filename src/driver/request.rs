//! Reads what the user asks for: `Pass(option=value)`, and `--config` settings.

use super::table::{OptionKind, Pass, PassOption};
use crate::base::Target;
use crate::base::text::{count, listed, nearest};
use irc_grammar::python::{self as py, ExprId, ExprKind, Tree, UnaryOp, literal};
use serde_json::Value as Json;

/// A pass with its options.
#[derive(Clone)]
pub struct Invocation {
    pub pass: &'static Pass,
    pub(super) options: Options,
}

/// The value of each of a pass's options.
#[derive(Clone, Default)]
pub struct Options {
    values: Vec<(&'static str, OptionValue)>,
    /// The `-O` level.
    pub(super) level: u8,
}

#[derive(Clone)]
pub(super) enum OptionValue {
    None,
    Bool(bool),
    Count(usize),
    Targets(Vec<Target>),
    Strings(Vec<String>),
    Table(Vec<(String, Vec<String>)>),
}

impl Options {
    fn get(&self, name: &str) -> Option<&OptionValue> {
        self.values.iter().rfind(|(known, _)| *known == name).map(|(_, value)| value)
    }

    pub(super) fn set(&mut self, name: &'static str, value: OptionValue) {
        self.values.push((name, value));
    }

    pub fn level(&self, name: &str) -> usize {
        if let Some(OptionValue::Count(level)) = self.get(name) { *level } else { self.level.into() }
    }

    pub fn table(&self, name: &str) -> &[(String, Vec<String>)] {
        if let Some(OptionValue::Table(table)) = self.get(name) { table } else { &[] }
    }

    pub fn flag(&self, name: &str) -> bool {
        matches!(self.get(name), Some(OptionValue::Bool(true)))
    }

    /// For an option that may be `None`.
    pub fn optional_flag(&self, name: &str) -> Option<bool> {
        if let Some(OptionValue::Bool(flag)) = self.get(name) { Some(*flag) } else { None }
    }

    pub fn count(&self, name: &str) -> usize {
        if let Some(OptionValue::Count(count)) = self.get(name) { *count } else { 0 }
    }

    pub fn choice(&self, name: &str) -> &str {
        self.strings(name).first().map_or("", String::as_str)
    }

    pub fn target(&self, name: &str) -> Option<&Target> {
        self.targets(name).first()
    }

    pub fn targets(&self, name: &str) -> &[Target] {
        if let Some(OptionValue::Targets(targets)) = self.get(name) { targets } else { &[] }
    }

    pub fn strings(&self, name: &str) -> &[String] {
        if let Some(OptionValue::Strings(strings)) = self.get(name) { strings } else { &[] }
    }
}

/// Options that hold for every run of their pass. TVM's key for one is `tir.Pass.option` or `relay.Pass.option`.
pub struct Settings {
    values: Vec<(&'static str, &'static str, OptionValue)>,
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

    /// Reads `key=value`.
    pub fn add(&mut self, setting: &str) -> Result<(), String> {
        let (key, value) =
            setting.split_once('=').ok_or_else(|| format!("`{setting}` has no value: write `key=value`"))?;
        let all = || {
            Pass::all().flat_map(|pass| pass.options.iter().map(move |option| (pass.config_key(option), pass, option)))
        };
        let newer = ["tirx.", "s_tir."].iter().find_map(|prefix| key.trim().strip_prefix(prefix));
        let wanted = newer.map_or(key.trim().to_owned(), |rest| format!("tir.{rest}"));
        let chosen: Vec<_> = all().filter(|(known, ..)| *known == wanted).collect();
        if chosen.is_empty() {
            let keys: Vec<String> = all().map(|(key, ..)| key).collect();
            return Err(unknown(
                "configuration key",
                key,
                keys.iter().map(String::as_str),
                "`irc passes NAME` lists the keys of a pass",
            ));
        }
        // A key that names no pass can belong to several.
        for (_, pass, option) in chosen {
            self.values.push((pass.name, option.name, option.convert(&read_value(value))?));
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
    /// The pass with this name, which may have a prefix such as `tir.transform.`.
    pub fn named(written: &str) -> Result<&'static Pass, String> {
        const PREFIXES: [&str; 6] = ["tvm", "tir", "tirx", "s_tir", "relay", "transform"];
        let mut name = written.trim();
        while let Some((_, rest)) = name.split_once('.').filter(|(prefix, _)| PREFIXES.contains(prefix)) {
            name = rest;
        }
        let found = Pass::all().find(|pass| pass.name == name || pass.aliases.contains(&name));
        found.ok_or_else(|| unknown("pass", name, Pass::all().map(|pass| pass.name), "`irc passes` lists them"))
    }

    pub fn config_key(&self, option: &PassOption) -> String {
        /// The options whose key in TVM does not name their pass.
        const FLAT: [&str; 2] = ["enable_buffer_level_predication", "merge_static_smem"];
        let language = self.language().extension();
        match option.name {
            name if FLAT.contains(&name) => format!("{language}.{name}"),
            name => format!("{language}.{}.{name}", self.name),
        }
    }
}

/// A list of strings, or one alone.
fn words(value: &Json) -> Option<Vec<String>> {
    let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
    items.iter().map(|item| item.as_str().map(str::to_owned)).collect()
}

impl PassOption {
    fn convert(&self, value: &Json) -> Result<OptionValue, String> {
        let wrong = |wanted: &str| Err(format!("`{}` must be {wanted}, not {value}", self.name));
        let items = value.as_array().map_or(std::slice::from_ref(value), Vec::as_slice);
        let target = |item: &Json| match item {
            Json::String(text) => Target::parse(text),
            Json::Object(dict) => Target::from_dict(dict.clone()),
            _ => Err(format!("`{}` must be a target, such as 'cuda', not {item}", self.name)),
        };
        match (self.kind, value) {
            (_, Json::Null) if self.default == Some("None") => Ok(OptionValue::None),
            (OptionKind::Bool, Json::Bool(flag)) => Ok(OptionValue::Bool(*flag)),
            (OptionKind::Bool, _) if matches!(value.as_i64(), Some(0 | 1)) => Ok(OptionValue::Bool(value == 1)),
            (OptionKind::Bool, _) => wrong("True or False"),
            (OptionKind::Level, _) if *value == -1 => Ok(OptionValue::None),
            (OptionKind::Count | OptionKind::Level, _) => {
                match value.as_u64().and_then(|count| usize::try_from(count).ok()) {
                    Some(count) => Ok(OptionValue::Count(count)),
                    None => wrong("a whole number that is not negative"),
                }
            }
            (OptionKind::Choice(words), _) => match value.as_str().filter(|word| words.contains(word)) {
                Some(word) => Ok(OptionValue::Strings(vec![word.to_owned()])),
                None => wrong(&listed(words.iter().copied(), "or")),
            },
            (OptionKind::Targets, _) => items.iter().map(target).collect::<Result<_, _>>().map(OptionValue::Targets),
            (OptionKind::Target, _) => Ok(OptionValue::Targets(vec![target(value)?])),
            (OptionKind::Strings, _) => {
                words(value).map_or(wrong("a list of names"), |words| Ok(OptionValue::Strings(words)))
            }
            (OptionKind::Table, _) => {
                let entry = |(name, value): (&String, &Json)| Some((name.clone(), words(value)?));
                match value.as_object().and_then(|entries| entries.iter().map(entry).collect()) {
                    Some(table) => Ok(OptionValue::Table(table)),
                    None => wrong("a dictionary of lists, such as {'nn.conv2d': ['NHWC', 'default']}"),
                }
            }
        }
    }
}

impl Invocation {
    pub(super) fn bind_target(target: Target) -> Result<Invocation, String> {
        let options = Options { values: vec![("target", OptionValue::Targets(vec![target]))], level: 0 };
        Ok(Invocation { pass: Pass::named("BindTarget")?, options })
    }

    /// The storage scope that this inserts barriers for.
    pub(super) fn synchronized_scope(&self) -> Option<&str> {
        (self.pass.name == "ThreadSync").then(|| self.options.choice("storage_scope"))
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
        let mut options = Options { values: Vec::new(), level: settings.level };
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
                    (option.ok_or_else(|| unknown(&format!("{} option", pass.name), name, names(), &others))?, value)
                }
                _ => (
                    pass.options
                        .get(position)
                        .ok_or_else(|| format!("{} has {}", pass.name, count(pass.options.len(), "option")))?,
                    arg,
                ),
            };
            if options.get(option.name).is_some() {
                return Err(format!("`{}` is given twice", option.name));
            }
            let value = constant(tree, value, 0)
                .ok_or_else(|| format!("`{}` is not a constant: put it in quotes", tree.text(value)))?;
            options.set(option.name, option.convert(&value)?);
        }
        for option in pass.options {
            let set = settings.values.iter().rfind(|(owner, name, _)| (*owner, *name) == (pass.name, option.name));
            let value = match (options.get(option.name), set, option.default) {
                (Some(_), ..) => continue,
                (_, Some((.., value)), _) => value.clone(),
                (.., Some(default)) => option.convert(&read_value(default))?,
                _ => return Err(format!("{0} needs the option `{1}`: write `{0}({1}=...)`", pass.name, option.name)),
            };
            options.set(option.name, value);
        }
        Ok(Invocation { pass, options })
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
