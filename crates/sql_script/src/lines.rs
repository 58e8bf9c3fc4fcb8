//! Lines that end in LF, CRLF or CR.

/// The first line without its end, and what follows that end.
pub fn split_line(text: &[u8]) -> (&[u8], &[u8]) {
    let (line, rest) = text.split_at(text.iter().position(|byte| b"\r\n".contains(byte)).unwrap_or(text.len()));
    (line, rest.strip_prefix(b"\r\n").or(rest.get(1..)).unwrap_or(rest))
}

/// Each line, and its offset.
pub fn lines(text: &[u8]) -> impl Iterator<Item = (usize, &[u8])> {
    let mut rest = text;
    std::iter::from_fn(move || {
        let (offset, line) = (text.len() - rest.len(), split_line(rest));
        rest = line.1;
        (offset < text.len()).then_some((offset, line.0))
    })
}

pub fn line_ends(text: &[u8]) -> usize {
    lines(text).filter(|(offset, line)| offset + line.len() < text.len()).count()
}

pub fn words(line: &[u8]) -> impl Iterator<Item = &[u8]> {
    line.split(u8::is_ascii_whitespace).filter(|word| !word.is_empty())
}
