//! As much of PostgreSQL's lexical rules as decides where a statement ends.

use crate::lines::split_line;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Token {
    /// White space, or a whole block comment.
    Space,
    LineComment,
    Word,
    /// `E'…'`. A string that follows continues it, and so has escapes too.
    EscapeString,
    /// Another string, a quoted name, one other byte, or a comment that is never closed.
    Other,
}

/// The token with which `text` begins, and its length. One that is never closed takes all of the text.
pub fn first(text: &[u8], strings_have_escapes: bool) -> (Token, usize) {
    let run =
        |from: usize, belongs: fn(u8) -> bool| from + text[from..].iter().take_while(|&&byte| belongs(byte)).count();
    let (token, length) = match text {
        [b' ' | b'\t'..=b'\r', ..] => (Token::Space, Some(1)),
        [b'-', b'-', ..] => (Token::LineComment, Some(split_line(text).0.len())),
        [b'/', b'*', ..] => comment_end(text).map_or((Token::Other, None), |end| (Token::Space, Some(end))),
        [b'e' | b'E', b'\'', ..] => (Token::EscapeString, quote_end(text, 1, true)),
        [b'\'', ..] if strings_have_escapes => (Token::EscapeString, quote_end(text, 0, true)),
        [b'\'' | b'"', ..] => (Token::Other, quote_end(text, 0, false)),
        [b'$', next, ..] if !next.is_ascii_digit() && text.get(run(1, is_in_tag)) == Some(&b'$') => {
            let (tag, body) = text.split_at(run(1, is_in_tag) + 1);
            (Token::Other, body.windows(tag.len()).position(|other| other == tag).map(|end| end + 2 * tag.len()))
        }
        &[byte, ..] if is_in_tag(byte) && !byte.is_ascii_digit() => {
            (Token::Word, Some(run(1, |byte| is_in_tag(byte) || byte == b'$')))
        }
        _ => (Token::Other, Some(1)),
    };
    (token, length.unwrap_or(text.len()))
}

fn is_in_tag(byte: u8) -> bool {
    byte.is_ascii_alphanumeric() || byte == b'_' || !byte.is_ascii()
}

/// A doubled quote counts as an end and a beginning.
fn quote_end(text: &[u8], opening: usize, has_escapes: bool) -> Option<usize> {
    let mut at = opening + 1;
    while *text.get(at)? != text[opening] {
        at += if has_escapes && text[at] == b'\\' { 2 } else { 1 };
    }
    Some(at + 1)
}

fn comment_end(text: &[u8]) -> Option<usize> {
    let (mut at, mut depth) = (2, 1usize);
    while depth > 0 {
        (at, depth) = match text.get(at..at + 2)? {
            b"/*" => (at + 2, depth + 1),
            b"*/" => (at + 2, depth - 1),
            _ => (at + 1, depth),
        };
    }
    Some(at)
}
