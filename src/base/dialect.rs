//! The two dialects of TVMScript. Some text means one thing in each, so a file is in one of them.

use irc_grammar::python::{Token, tokens};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    /// That of TVM 0.19.
    #[default]
    Tir,
    /// That of TVM 0.24 to 0.27.
    Tirx,
}

fn is_blank(c: char) -> bool {
    c.is_whitespace() || c == '\\'
}

/// `text` without the space and the comments that it starts with. It looks only a short way.
fn next_code(text: &str) -> &str {
    let mut rest = &text[..text.floor_char_boundary(500)];
    loop {
        rest = rest.trim_start_matches(is_blank);
        let Some(comment) = rest.strip_prefix('#') else { return rest };
        rest = comment.trim_start_matches(|c| c != '\n');
    }
}

/// Whether `text` has a newer form outside its comments and its strings.
fn code_has_newer_form(text: &str) -> bool {
    let (mut code, mut from, mut next_look) = (String::new(), 0, 1 << 10);
    for (token, range) in tokens(text) {
        let instead = match token {
            Token::Comment => "",
            Token::Str | Token::OtherStr | Token::UnclosedStr => "''",
            _ => continue,
        };
        code += &text[from..range.start as usize];
        code += instead;
        from = range.end as usize;
        // The first function nearly always shows it, so a long file need not be read to its end.
        if code.len() > next_look {
            next_look = 2 * code.len();
            if has_newer_form(&code) {
                return true;
            }
        }
    }
    has_newer_form(&(code + &text[from..]))
}

/// Whether `word` is somewhere in `text`, with what `fits` before and after it.
fn has(text: &str, word: &str, fits: impl Fn(&str, &str) -> bool) -> bool {
    let in_word = |c: char| c.is_alphanumeric() || c == '_';
    let around = |(at, _): (usize, &str)| (&text[..at], &text[at + word.len()..]);
    // `contains` is several times quicker than `match_indices`, and most files have none of these words.
    text.contains(word)
        && (text.match_indices(word).map(around))
            .filter(|(before, after)| !before.ends_with(in_word) && !after.starts_with(in_word))
            .any(|(before, after)| fits(before.trim_end_matches(is_blank), next_code(after)))
}

fn has_newer_form(text: &str) -> bool {
    let is_flag = |_: &str, after: &str| {
        let value = after.strip_prefix('=').map(next_code);
        value.is_some_and(|value| value.starts_with("True") || value.starts_with("False"))
    };
    let is_call = |before: &str, after: &str| before.ends_with('.') && after.starts_with('(');
    has(text, "s_tir", is_flag)
        || text.contains("sblock") && ["sblock", "sblock_alloc_buffer"].iter().any(|name| has(text, name, is_call))
        || has(text, "let", |before, after| before.ends_with('.') && after.starts_with(['[', '=']))
}

impl Dialect {
    /// Of comments, those count that TVM's printer writes: its imports, and the root block.
    pub fn detect(text: &str) -> Dialect {
        let is_package = |before: &str, after: &str| {
            ["import", "tvm.", "script."].iter().any(|start| before.ends_with(start))
                || after.strip_prefix("as").is_some_and(|name| name.starts_with(is_blank))
                || after.starts_with('.') && before.ends_with(['"', '\'', '@'])
        };
        let is_newer = has(text, "tirx", is_package)
            || text.contains("R.function") && (!text.contains("prim_func") || text.contains("TypeVar("))
            || has_newer_form(text) && (text.contains("# with T.sblock(\"root\"):") || code_has_newer_form(text));
        if is_newer { Dialect::Tirx } else { Dialect::Tir }
    }

    /// The dialect of a version of TVM, such as `0.27`.
    pub fn of_version(version: &str) -> Result<Dialect, String> {
        match version {
            "0.19" => Ok(Dialect::Tir),
            "0.24" | "0.25" | "0.26" | "0.27" => Ok(Dialect::Tirx),
            _ => Err("the dialects are 0.19 and 0.27".to_owned()),
        }
    }

    pub fn version(self) -> &'static str {
        match self {
            Dialect::Tir => "0.19",
            Dialect::Tirx => "0.27",
        }
    }
}

#[cfg(test)]
mod tests {
    use super::Dialect;

    #[test]
    fn each_mark_is_enough_and_a_name_is_none() {
        let marks = [
            "# from tvm.script import tirx as T",
            "from tvm.script import ir as I, tirx as T",
            "@T.prim_func(private=True, s_tir = True)",
            "@T.prim_func(  # why\n  s_tir  # this\n  = True)",
            "with T.sblock('a'):",
            "    # with T.sblock(\"root\"):",
            "f('#', \"it's\", '\\\\'); T.sblock('a')",
            "f('still being typed\nT.sblock('a')",
            "# old line ends\rT.sblock('a')",
            "x: T.let[T.int32] = 1",
            "T.func_attr({'tirx.noalias': True})",
        ];
        marks.iter().for_each(|text| assert_eq!(Dialect::detect(text), Dialect::Tirx, "{text}"));
        for text in ["tirx = T.int32()", "tirx.data", "s_tir = 1", "f(is_tir=True)", "a.letter", "import tirxy"] {
            assert_eq!(Dialect::detect(text), Dialect::Tir, "{text}");
        }
    }

    #[test]
    fn a_form_in_a_string_or_a_comment_is_no_mark() {
        let texts = ["# later: T.sblock()", "f('a.sblock()')", r#"f("\" s_tir=True")"#, "'''it's\nx: T.let = 1\n'''"];
        texts.iter().for_each(|text| assert_eq!(Dialect::detect(text), Dialect::Tir, "{text}"));
    }
}
