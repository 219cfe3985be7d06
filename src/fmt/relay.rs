//! The layout of Relay. Line ends mean nothing to it, so they are added around statements.

use super::page::{MAX_INDENT, Margins, Page};
use crate::base::SourceFile;
use irc_grammar::Range;
use irc_grammar::relay::{self, Token};

const STEP: usize = 2;

type Word<'s> = super::Word<'s, Token>;

/// The words up to and with `#[metadata]`.
pub fn words(source: &str) -> Vec<Word<'_>> {
    super::words(source, relay::tokens(source, Range::new(0, source.len() as u32)))
}

/// Where `#[tir]` is, with the TVMScript that follows it.
pub fn script(source: &str) -> Option<std::ops::Range<usize>> {
    let word = words(source).into_iter().find(|word| word.token == Token::Script)?;
    Some(word.start as usize..word.start as usize + word.text.len())
}

/// What a token is for, as far as layout cares.
#[derive(Clone, Copy, PartialEq, Eq)]
enum Role {
    Open(Shape),
    Close(Shape),
    /// It can be called or subtracted from.
    Operand,
    Negation,
    /// The `=` of `axis=1`.
    KeywordAssign,
    /// The first word of a definition or a section.
    Heading,
    Comment,
    Other,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Shape {
    /// Items, broken where the user broke them.
    List,
    /// A body on one line, as in `{ %x }`.
    Inline,
    /// Statements, clauses or constructors, one a line.
    Block,
}

impl Role {
    fn ends_operand(self) -> bool {
        matches!(self, Role::Operand | Role::Close(_))
    }
}

/// A bracket whose shape is not known until it closes.
struct Undecided {
    index: usize,
    is_body: bool,
    has_lines: bool,
}

fn roles(words: &[Word]) -> Vec<Role> {
    use Token::*;
    let mut roles = Vec::with_capacity(words.len());
    let mut open: Vec<Undecided> = Vec::new();
    // The last two tokens that are not comments.
    let (mut earlier, mut previous, mut previous_role) = (Semicolon, Semicolon, Role::Other);
    for (index, word) in words.iter().enumerate() {
        let token = if word.token == Type && !open.is_empty() { Name } else { word.token };
        let is_keyword = token == Assign && previous == Name && matches!(earlier, LParen | LBrace | Comma);
        let opens_type_params = token == Lt && matches!((earlier, previous), (_, Fn) | (Def, Global) | (Type, Name));
        let in_type_params = open.last().is_some_and(|bracket| words[bracket.index].token == Lt);
        if let Some(bracket) = open.last_mut() {
            bracket.has_lines |= token == Semicolon || word.breaks() > 0;
            // Round brackets may hold statements, and braces a variable's attributes.
            bracket.is_body = token == Semicolon || bracket.is_body && !is_keyword;
        }
        let role = match token {
            Comment => Role::Comment,
            _ if matches!(token, LParen | LBracket | LBrace) || opens_type_params => {
                open.push(Undecided { index, is_body: token == LBrace, has_lines: false });
                Role::Open(Shape::List)
            }
            _ if matches!(token, RParen | RBracket | RBrace) || token == Gt && in_type_params => {
                open.pop().map_or(Role::Other, |bracket| {
                    let shape = match bracket {
                        Undecided { is_body: false, .. } => Shape::List,
                        _ if bracket.index + 1 == index => Shape::List,
                        Undecided { has_lines: false, .. } => Shape::Inline,
                        _ => Shape::Block,
                    };
                    if let Some(outer) = open.last_mut() {
                        outer.has_lines |= bracket.has_lines && bracket.index + 1 < index;
                    }
                    roles[bracket.index] = Role::Open(shape);
                    Role::Close(shape)
                })
            }
            Local | Global | Name | Number | Field | Str | Device | Question | Meta => Role::Operand,
            Minus if !previous_role.ends_operand() => Role::Negation,
            Assign if is_keyword => Role::KeywordAssign,
            Def | Type | Extern | Version | Metadata | Script | Primfn if previous != Extern => Role::Heading,
            _ => Role::Other,
        };
        roles.push(role);
        if token != Comment {
            (earlier, previous, previous_role) = (previous, token, role);
        }
    }
    roles
}

/// Whether it is a `//` comment or a Markdown fence.
fn ends_its_line(word: &Word) -> bool {
    word.token == Token::Comment && !word.text.starts_with("/*")
}

/// The space between two words on a line. `code` is the last word before `word` that is not a comment.
fn space(code: (&Word, Role), follows_comment: bool, word: &Word, role: Role) -> &'static str {
    let is_glued = matches!(code.1, Role::Open(Shape::List) | Role::Negation | Role::KeywordAssign);
    let has_space = match (word.token, role) {
        (Token::Comment, _) if ends_its_line(word) => return "  ",
        (Token::Comment, _) => follows_comment || !is_glued,
        (Token::Comma | Token::Semicolon | Token::Colon, _) | (_, Role::Close(Shape::List) | Role::KeywordAssign) => {
            false
        }
        _ if is_glued => follows_comment,
        // Joined, `%t .0` and `VirtualDevice (` would each be one token.
        (Token::Field, _) => {
            matches!(code.0.token, Token::Local | Token::Global | Token::Number)
                && !follows_comment
                && !word.gap.is_empty()
        }
        (Token::LParen, _) if code.0.text == "VirtualDevice" => true,
        (Token::LParen | Token::LBracket | Token::Lt, Role::Open(_)) => !code.1.ends_operand(),
        _ => true,
    };
    if has_space { " " } else { "" }
}

pub fn lay_out(file: &SourceFile, words: &[Word]) -> String {
    let roles = roles(words);
    let mut page = Page::new(file, words);
    let mut open: Vec<(Shape, Margins)> = Vec::new();
    // The nearest words behind and ahead that are not comments.
    let (mut behind, mut ahead) = (0, 0);
    let (mut is_between_statements, mut owes_break, mut in_definition) = (true, false, false);
    for (index, (word, &role)) in words.iter().zip(&roles).enumerate() {
        while ahead < index || roles.get(ahead) == Some(&Role::Comment) {
            ahead += 1;
        }
        let previous = index.checked_sub(1).map(|previous| roles[previous]);
        let follows_comment = previous == Some(Role::Comment);
        let (shape, margins) = open.last().copied().unwrap_or((Shape::Block, Margins::default()));
        let joins = match (word.token, role) {
            _ if follows_comment => false,
            (Token::Semicolon | Token::Else, _) => true,
            (Token::Comma, _) => shape == Shape::Block,
            (Token::LBrace, _) => {
                !is_between_statements && (roles[behind].ends_operand() || shape == Shape::Block)
                    || words[behind].token == Token::Else
            }
            (Token::RBrace, _) => words[behind].token == Token::LBrace,
            _ => false,
        };
        let must_break =
            matches!(role, Role::Heading | Role::Close(Shape::Block)) || owes_break && role != Role::Comment;
        if index == 0 || !joins && (must_break || word.breaks() > 0) {
            let stands_alone = words.get(ahead).is_none_or(|next| {
                matches!(next.token, Token::Else | Token::LBrace)
                    || matches!(roles[ahead], Role::Heading | Role::Close(_))
            });
            let indent = match role {
                Role::Close(_) => margins.closer,
                _ if shape != Shape::Block || is_between_statements || stands_alone => margins.inside,
                _ => (margins.inside + STEP).min(MAX_INDENT),
            };
            let is_edge = matches!(role, Role::Close(_)) || matches!(previous, Some(Role::Open(_)));
            let most = if is_edge { 1 } else { 2 + usize::from(open.is_empty()) };
            page.line(word.breaks().clamp(1, most), indent);
            owes_break = false;
        } else {
            page.put(space((&words[behind], roles[behind]), follows_comment, word, role));
        }
        page.put(word.text);

        match role {
            Role::Comment => continue,
            Role::Open(shape) => {
                let ends_line = words.get(index + 1).is_some_and(|next| next.breaks() > 0 || ends_its_line(next));
                open.push((shape, page.open(shape != Shape::List || ends_line, STEP)));
            }
            Role::Close(_) => {
                open.pop();
                page.close(margins);
            }
            Role::Heading => in_definition = !matches!(word.token, Token::Version | Token::Primfn),
            _ => {}
        }
        is_between_statements = match word.token {
            Token::Semicolon | Token::Version | Token::Primfn => true,
            Token::Comma => shape == Shape::Block,
            Token::RBrace => open.is_empty() && std::mem::take(&mut in_definition),
            _ => role == Role::Open(Shape::Block),
        };
        (behind, owes_break) = (index, is_between_statements);
    }
    let metadata = words.last().filter(|word| word.token == Token::Metadata);
    page.finish(metadata.map(|word| &file.text[word.start as usize + word.text.len()..]))
}
