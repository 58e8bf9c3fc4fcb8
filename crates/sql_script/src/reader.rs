//! Reads a script a piece at a time.

use crate::BYTE_ORDER_MARK;
use crate::annotation::Annotation;
use crate::lines::{line_ends, lines, split_line, words};
use crate::token::{self, Token};

#[derive(Debug, PartialEq, Eq)]
pub struct Piece<'a> {
    /// Where the text begins, from 1.
    pub line: usize,
    /// A statement's runs from its first token to its last, without the semicolon.
    pub text: &'a [u8],
    pub kind: Kind<'a>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Kind<'a> {
    Statement,
    /// `COPY … FROM stdin`. The rows have their line ends, and lack the closing `\.`.
    Copy {
        rows: &'a [u8],
    },
    /// The same, but more than a comment follows on its line.
    CopyInMidLine,
    /// A line for psql. If it interrupts a statement, that statement is not returned.
    Command {
        name: &'a [u8],
    },
    /// A migration's Down section, which lasts until the next Up section.
    Down,
}

pub struct Reader<'a> {
    script: &'a [u8],
    at: usize,
    /// The last piece's offset and line.
    counted: (usize, usize),
}

impl<'a> Reader<'a> {
    pub fn new(script: &'a [u8]) -> Self {
        Self { script, at: 0, counted: (0, 1) }
    }

    /// Takes the setting as the statements so far have left it.
    pub fn next_piece(&mut self, standard_conforming_strings: bool) -> Option<Piece<'a>> {
        let (mut span, mut grammar, mut last) = (None, Grammar::default(), Token::Other);
        while self.at < self.script.len() {
            let (start, rest) = (self.at, self.rest());
            // Files that were joined have one each.
            if span.is_none() && rest.starts_with(BYTE_ORDER_MARK) {
                self.at += BYTE_ORDER_MARK.len();
                continue;
            }
            let (token, length) = token::first(rest, !standard_conforming_strings || last == Token::EscapeString);
            let text = &rest[..length];
            self.at += length;
            match (token, text) {
                (Token::Space, _) => {}
                (Token::LineComment, _) => match Annotation::parse(text).filter(|_| self.begins_line(start)) {
                    None | Some(Annotation::NoTransaction) => {}
                    Some(_) if span.is_some() => {
                        self.at = start;
                        return span.map(|(start, end)| self.piece(start, end, Kind::Statement));
                    }
                    Some(Annotation::Down) => return Some(self.down_section(start)),
                    Some(_) => {}
                },
                (_, b"\\") => {
                    let command = split_line(rest).0.trim_ascii_end();
                    self.at = start + command.len();
                    if span.is_some() || !changes_nothing(command) {
                        let name = words(command).next().unwrap_or(command);
                        return Some(self.piece(start, self.at, Kind::Command { name }));
                    }
                }
                (_, b";") if span.is_none() => {}
                (_, b";") if !grammar.takes_semicolon() => break,
                _ => {
                    grammar.add(text);
                    (span, last) = (Some((span.map_or(start, |(start, _)| start), self.at)), token);
                }
            }
        }
        let (start, end) = span?;
        let kind = if grammar.reads_rows { self.rows() } else { Kind::Statement };
        Some(self.piece(start, end, kind))
    }

    fn rest(&self) -> &'a [u8] {
        &self.script[self.at..]
    }

    fn begins_line(&self, at: usize) -> bool {
        let indent = self.script[..at].iter().rev().take_while(|byte| b" \t".contains(byte)).count();
        let before = &self.script[..at - indent];
        matches!(before, [] | [.., b'\r' | b'\n']) || before.ends_with(BYTE_ORDER_MARK)
    }

    fn piece(&mut self, start: usize, end: usize, kind: Kind<'a>) -> Piece<'a> {
        let line = self.counted.1 + line_ends(&self.script[self.counted.0..start]);
        self.counted = (start, line);
        Piece { line, text: &self.script[start..end], kind }
    }

    /// The tools read it as lines, so it need not be SQL. In files that were joined, the next Up can lie in mid-line.
    fn down_section(&mut self, start: usize) -> Piece<'a> {
        let up = lines(self.rest()).find_map(|(offset, line)| {
            let comment = line.windows(2).rposition(|pair| pair == b"--")?;
            matches!(Annotation::parse(&line[comment..]), Some(Annotation::Up { .. })).then_some(offset + comment)
        });
        self.at += up.unwrap_or(self.rest().len());
        self.piece(start, start + self.script[start..self.at].trim_ascii_end().len(), Kind::Down)
    }

    /// They begin on the line after the semicolon, and end at `\.` or with the script.
    fn rows(&mut self) -> Kind<'a> {
        let (after_semicolon, rest) = split_line(self.rest());
        if !matches!(after_semicolon.trim_ascii(), [] | [b'-', b'-', ..]) {
            return Kind::CopyInMidLine;
        }
        let end = lines(rest).find(|(_, line)| line == b"\\.").map_or(rest.len(), |(offset, _)| offset);
        self.at = self.script.len() - split_line(&rest[end..]).1.len();
        Kind::Copy { rows: &rest[..end] }
    }
}

/// A script stops at its first error anyway, and can use none of the commands that `\restrict` forbids.
fn changes_nothing(command: &[u8]) -> bool {
    match Vec::from_iter(words(command))[..] {
        [b"\\restrict" | b"\\unrestrict", key] => key.iter().all(u8::is_ascii_alphanumeric),
        [b"\\set", b"ON_ERROR_STOP"] => true,
        [b"\\set", b"ON_ERROR_STOP", [b'\'', value @ .., b'\''] | value] => {
            matches!(&value.to_ascii_lowercase()[..], b"on" | b"1" | b"true" | b"t" | b"yes" | b"y")
        }
        _ => false,
    }
}

/// Follows a statement's tokens. PostgreSQL's grammar has semicolons in two places: in the parentheses around a rule's
/// actions, and in a routine's `BEGIN ATOMIC … END`.
#[derive(Default)]
struct Grammar<'a> {
    shape: Shape,
    previous: &'a [u8],
    parentheses: usize,
    reads_rows: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
enum Shape {
    #[default]
    Empty,
    Create,
    Rule,
    Routine,
    /// Where a statement of the body can begin. `END` closes the body only here, so `CASE` needs no counting.
    BodyGap,
    BodyStatement,
    Copy,
    Other,
}

impl<'a> Grammar<'a> {
    fn add(&mut self, token: &'a [u8]) {
        let is = |word: &str| token.eq_ignore_ascii_case(word.as_bytes());
        let follows = |word: &str| self.parentheses == 0 && self.previous.eq_ignore_ascii_case(word.as_bytes());
        self.shape = match self.shape {
            Shape::Empty if is("create") => Shape::Create,
            Shape::Empty if is("copy") => Shape::Copy,
            Shape::Create if is("or") || is("replace") => Shape::Create,
            Shape::Create if is("rule") => Shape::Rule,
            Shape::Create if is("function") || is("procedure") => Shape::Routine,
            Shape::Empty | Shape::Create => Shape::Other,
            Shape::Routine if follows("begin") && is("atomic") => Shape::BodyGap,
            Shape::BodyGap if is("end") => Shape::Other,
            Shape::BodyGap | Shape::BodyStatement if is(";") => Shape::BodyGap,
            Shape::BodyGap => Shape::BodyStatement,
            Shape::Copy if follows("from") => {
                self.reads_rows = is("stdin") || is("stdout");
                Shape::Other
            }
            shape => shape,
        };
        self.parentheses = (self.parentheses + usize::from(is("("))).saturating_sub(is(")").into());
        self.previous = token;
    }

    fn takes_semicolon(&self) -> bool {
        matches!(self.shape, Shape::BodyGap | Shape::BodyStatement) || self.shape == Shape::Rule && self.parentheses > 0
    }
}
