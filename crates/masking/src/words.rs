//! Splits text into words, so that neither letter case, punctuation nor the escapes of JSON and URLs hide a value.

#[derive(Clone, Copy, Default)]
pub struct Word {
    pub hash: u64,
    pub length: u32,
    /// Its value, if it has only digits and could be part of a telephone number.
    pub number: Option<u64>,
    /// Whether only what is written within a telephone number lies between the last word and this one.
    pub is_joined: bool,
    /// The character before it.
    pub after: char,
}

pub const LONGEST_NUMBER: u32 = 15;

/// From here on lie the scripts that put no space between words.
const IDEOGRAPHS: char = '\u{2e80}';

pub fn mix(hash: u64, more: u64) -> u64 {
    let product = u128::from(hash ^ more ^ 0x243f_6a88_85a3_08d3) * 0x9e37_79b9_7f4a_7c15;
    product as u64 ^ (product >> 64) as u64
}

/// Whether `test` holds for one of the words, which it gets in their order.
pub fn any(text: &str, mut test: impl FnMut(Word) -> bool) -> bool {
    let (mut rest, mut word) = (text, Word::default());
    let mut end =
        |word: &mut Word| word.length > 0 && test(std::mem::replace(word, Word { is_joined: true, ..Word::default() }));
    while let Some((char, length)) = next(rest) {
        rest = &rest[length..];
        if (!char.is_alphanumeric() || char >= IDEOGRAPHS) && end(&mut word) {
            return true;
        }
        if !char.is_alphanumeric() {
            (word.is_joined, word.after) = (word.is_joined && " -./()".contains(char), char);
            continue;
        }
        let number = if word.length == 0 { Some(0) } else { word.number.filter(|_| word.length < LONGEST_NUMBER) };
        word.number = number.zip(char.to_digit(10)).map(|(number, digit)| number * 10 + u64::from(digit));
        word.length += 1;
        word.hash = match char {
            '\0'..='\x7f' => mix(word.hash, char.to_ascii_uppercase().into()),
            _ => char.to_lowercase().flat_map(char::to_uppercase).fold(word.hash, |hash, char| mix(hash, char.into())),
        };
        if char >= IDEOGRAPHS && end(&mut word) {
            return true;
        }
    }
    end(&mut word)
}

/// The first character, and how many bytes spell it.
fn next(text: &str) -> Option<(char, usize)> {
    let code = |digits| char::from_u32(u32::from_str_radix(text.get(digits)?, 16).ok()?);
    let escaped = match text.as_bytes() {
        [b'\\', b'n' | b'r' | b't', ..] => Some((' ', 2)),
        [b'\\', b'u', ..] => code(2..6).map(|char| (char, 6)),
        [b'%', b'2'..=b'4', ..] => code(1..3).filter(|char| !char.is_alphanumeric()).map(|char| (char, 3)),
        _ => None,
    };
    escaped.or_else(|| text.chars().next().map(|char| (char, char.len_utf8())))
}

/// Resolves the escapes, so that an address after `\n` does not seem to begin with an `n`.
pub fn unescape(mut text: &str) -> String {
    let step = || {
        let (char, length) = next(text)?;
        text = &text[length..];
        Some(char)
    };
    std::iter::from_fn(step).collect()
}
