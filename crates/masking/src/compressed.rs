//! Finds compressed values among bytes that have no structure, such as the rest of a deleted row.
//!
//! PostgreSQL's own decoder gives nothing for a value whose end has been overwritten.

/// A longer value does not stay in its row.
const LONGEST: usize = 8192;

/// The flags in a value's two words: that it is compressed, and that lz4 has done it.
const COMPRESSED: u32 = 2;
const LZ4: u32 = 1;

/// Whether `test` holds for the contents of one. That is assumed for lz4. The bytes must end on a boundary of four, as rows
/// begin on one.
pub fn any(bytes: &[u8], test: impl Fn(&[u8]) -> bool) -> bool {
    let word = |at: usize| u32::from_ne_bytes(*bytes[at..].first_chunk().expect("the loop leaves room"));
    (bytes.len() % 4..bytes.len().saturating_sub(8)).step_by(4).any(|at| {
        let (header, method, size) = (word(at), word(at + 4) >> 30, (word(at + 4) & 0x3fff_ffff) as usize);
        let (flags, length) = match cfg!(target_endian = "little") {
            true => (header & 3, (header >> 2) as usize),
            false => ((header >> 30) << 1, (header & 0x3fff_ffff) as usize),
        };
        let is_compressed =
            flags == COMPRESSED && (12..LONGEST).contains(&length) && (length..length * 256).contains(&size);
        is_compressed && (method == LZ4 || method == 0 && test(&pglz(&bytes[at + 8..bytes.len().min(at + length)])))
    })
}

/// As far as it makes sense. Each bit of a control byte announces a literal byte, or a copy of earlier ones.
fn pglz(input: &[u8]) -> Vec<u8> {
    let (mut input, mut output) = (input.iter().map(|&byte| usize::from(byte)), Vec::new());
    let mut eight_items = || {
        let control = input.next()?;
        for bit in 0..8 {
            let first = input.next()?;
            if control >> bit & 1 == 0 {
                output.push(first as u8);
                continue;
            }
            let distance = Some((first & 0xf0) << 4 | input.next()?).filter(|&distance| distance > 0)?;
            let start = output.len().checked_sub(distance)?;
            let length = (first & 0x0f) + 3 + if first & 0x0f == 0x0f { input.next()? } else { 0 };
            (start..start + length).for_each(|at| output.push(output[at]));
        }
        Some(())
    };
    while eight_items().is_some() {}
    output
}
