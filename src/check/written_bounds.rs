//! The bounds of loops as the file spells them. The IR has only the value of a named constant, and a fix that wrote
//! that would be wrong as soon as the constant was changed.

use irc_grammar::python::{self as py, ExprId, ExprKind, Token, Tree};

/// The text of one bound.
pub struct Bound {
    pub text: String,
    /// Whether it can be an operand with no brackets around it.
    pub is_atom: bool,
}

pub struct WrittenRange {
    pub start: Option<Bound>,
    pub stop: Bound,
}

impl Bound {
    fn of(tree: &Tree, id: ExprId) -> Option<Bound> {
        let is_atom =
            !matches!(tree[id].kind, ExprKind::Unary(..) | ExprKind::Binary(..) | ExprKind::Conditional { .. });
        let text = tree.text(id);
        (!text.contains(['#', '\\']))
            .then(|| Bound { text: text.lines().map(str::trim).collect::<Vec<_>>().join(" "), is_atom })
    }

    /// The names that it looks up.
    pub fn names(&self) -> impl Iterator<Item = &str> {
        let mut previous = Token::Newline;
        let is_name = move |&(token, _): &(Token, _)| {
            std::mem::replace(&mut previous, token) != Token::Dot && token == Token::Name
        };
        py::tokens(&self.text).filter(is_name).map(|(_, range)| range.of(&self.text))
    }
}

/// For each variable of `for target in iter`, where its name starts, and its bounds if they can be written elsewhere.
pub fn of_loops(tree: &Tree, mut target: ExprId, iter: ExprId) -> Vec<(u32, Option<WrittenRange>)> {
    while let ExprKind::Paren(inner) = tree[target].kind {
        target = inner;
    }
    let names = match tree[target].kind {
        ExprKind::Tuple(names) | ExprKind::List(names) => &tree[names],
        _ => std::slice::from_ref(&target),
    };
    let written = |position: usize| {
        let ExprKind::Call { callee, args } = tree[iter].kind else { return None };
        let keyword = |wanted: &str| {
            tree[args].iter().find_map(|&arg| match tree[arg].kind {
                ExprKind::Keyword { name, value } if name.of(tree.source) == wanted => Some(value),
                _ => None,
            })
        };
        let plain: Vec<ExprId> =
            tree[args].iter().copied().filter(|&arg| !matches!(tree[arg].kind, ExprKind::Keyword { .. })).collect();
        if tree.text(callee).ends_with("grid") {
            return Some(WrittenRange { start: None, stop: argument(tree, &plain, position, names.len())? });
        }
        if plain.iter().any(|&arg| matches!(tree[arg].kind, ExprKind::Starred(_))) {
            return None;
        }
        let is_bound = |id: &ExprId| !matches!(tree[*id].kind, ExprKind::None | ExprKind::Str);
        let first = Bound::of(tree, plain.first().copied().or(keyword("start"))?)?;
        Some(match plain.get(1).copied().or(keyword("stop")).filter(is_bound) {
            Some(stop) => WrittenRange { start: Some(first), stop: Bound::of(tree, stop)? },
            None => WrittenRange { start: None, stop: first },
        })
    };
    names.iter().enumerate().map(|(position, &name)| (tree[name].range.start, written(position))).collect()
}

/// One of the `count` values that `args` give. One of them may be starred, as in `T.grid(*A.shape)`.
fn argument(tree: &Tree, args: &[ExprId], position: usize, count: usize) -> Option<Bound> {
    let starred = |(at, &arg): (usize, &ExprId)| {
        if let ExprKind::Starred(list) = tree[arg].kind { Some((at, list)) } else { None }
    };
    match args.iter().enumerate().filter_map(starred).collect::<Vec<_>>()[..] {
        [] => Bound::of(tree, *args.get(position)?),
        [(at, _)] if position < at => Bound::of(tree, args[position]),
        [(at, _)] if count - position < args.len() - at => Bound::of(tree, args[args.len() - (count - position)]),
        [(at, list)] => {
            let Bound { text, is_atom } = Bound::of(tree, list)?;
            let list = if is_atom { text } else { format!("({text})") };
            Some(Bound { text: format!("{list}[{}]", position - at), is_atom: true })
        }
        _ => None,
    }
}
