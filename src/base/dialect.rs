//! The two dialects of TVMScript. Some text means one thing in each, so a file is in one of them.

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub enum Dialect {
    /// That of TVM 0.19.
    #[default]
    Tir,
    /// That of TVM 0.24 to 0.27.
    Tirx,
}

impl Dialect {
    /// Comments count, since TVM's printer writes its imports as comments.
    pub fn detect(text: &str) -> Dialect {
        let in_word = |c: char| c.is_alphanumeric() || c == '_';
        // `contains` is several times quicker than `match_indices`, and most files have none of these.
        let has = |mark: &str, fits: &dyn Fn(&str, &str) -> bool| {
            text.contains(mark) && text.match_indices(mark).any(|(at, _)| fits(&text[..at], &text[at + mark.len()..]))
        };
        let is_package = |before: &str, after: &str| {
            let is_imported = ["import ", "tvm.", "script."].iter().any(|start| before.ends_with(start));
            let is_prefix = after.starts_with(" as ") || after.starts_with('.') && before.ends_with(['"', '\'', '@']);
            !before.ends_with(in_word) && !after.starts_with(in_word) && (is_imported || is_prefix)
        };
        let is_newer = has("tirx", &is_package)
            || has("s_tir", &|before, after| {
                before.trim_end().ends_with(['(', ',']) && after.trim_start_matches(' ').starts_with('=')
            })
            || has(".sblock", &|_, after| after.starts_with(['(', '_']))
            || has(".let", &|_, after| after.starts_with('[') || after.starts_with(" ="));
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
            "with T.sblock('a'):",
            "x: T.let[T.int32] = 1",
            "T.func_attr({'tirx.noalias': True})",
        ];
        marks.iter().for_each(|text| assert_eq!(Dialect::detect(text), Dialect::Tirx, "{text}"));
        for text in ["tirx = T.int32()", "tirx.data", "s_tir = 1", "f(is_tir=True)", "a.letter", "import tirxy"] {
            assert_eq!(Dialect::detect(text), Dialect::Tir, "{text}");
        }
    }
}
