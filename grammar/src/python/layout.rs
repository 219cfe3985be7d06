//! Nests logical lines by their indentation.

use super::lines::LineStart;
use super::tree::{Stmt, StmtKind};
use crate::SyntaxError;

/// A body that is still being read.
struct Level {
    indent: u32,
    /// A wrong indentation that has been reported. More lines like it join this body silently.
    tolerated: Option<u32>,
    /// The statement whose body this is.
    owner: Option<usize>,
}

#[derive(Default)]
pub struct Layout {
    levels: Vec<Level>,
    /// The statement on the previous line, if it needs a body or, being broken, may have one.
    opener: Option<usize>,
    previous_indent: u32,
}

impl Layout {
    /// Places the line whose statements are `stmts[first..]`.
    pub fn place(&mut self, stmts: &mut [Stmt], first: usize, line: LineStart, errors: &mut Vec<SyntaxError>) {
        let indent = line.indent;
        let opener = self.opener.take();
        let deeper = indent > std::mem::replace(&mut self.previous_indent, indent);
        // The first line sets the margin, so a snippet may be indented as a whole.
        if self.levels.is_empty() || deeper && opener.is_some() {
            // A line that is rightly indented so ends the run of those that were not.
            self.levels.last_mut().into_iter().for_each(|outer| _ = outer.tolerated.take_if(|wrong| *wrong == indent));
            self.levels.push(Level { indent, tolerated: None, owner: opener });
        } else {
            report_missing_body(stmts, opener, errors);
            while let [.., outer, _] = &self.levels[..]
                && (indent <= outer.indent || outer.tolerated == Some(indent))
            {
                self.close(stmts, first);
            }
            if let Some(level) = self.levels.last_mut()
                && level.indent != indent
                && level.tolerated.replace(indent) != Some(indent)
            {
                let message = if deeper {
                    "this line is indented, but the line before it opens no body"
                } else {
                    "this line's indentation matches no line above it"
                };
                errors.push(SyntaxError::malformed(line.first, message));
            }
        }

        let on_this_line = (stmts.len() - first - 1) as u32;
        let stmt = &mut stmts[first];
        if stmt.kind.is_header() && on_this_line > 0 {
            stmt.nested = on_this_line;
        } else if stmt.kind.is_header() || matches!(stmt.kind, StmtKind::Broken { .. }) {
            self.opener = Some(first);
        }
    }

    pub fn finish(mut self, stmts: &mut [Stmt], errors: &mut Vec<SyntaxError>) {
        report_missing_body(stmts, self.opener, errors);
        while !self.levels.is_empty() {
            self.close(stmts, stmts.len());
        }
    }

    /// Ends the innermost body before statement `end`.
    fn close(&mut self, stmts: &mut [Stmt], end: usize) {
        if let Some(owner) = self.levels.pop().and_then(|level| level.owner) {
            stmts[owner].nested = (end - owner - 1) as u32;
        }
    }
}

fn report_missing_body(stmts: &[Stmt], opener: Option<usize>, errors: &mut Vec<SyntaxError>) {
    if let Some(stmt) = opener.map(|index| &stmts[index]).filter(|stmt| stmt.kind.is_header()) {
        let error = SyntaxError::malformed(stmt.range, "expected an indented body after this line");
        errors.push(error.with_help("indent the lines that belong to it, or write `pass`"));
    }
}
