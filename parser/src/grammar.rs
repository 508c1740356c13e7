//! Small pieces that the grammars share.

use nom::{
    IResult, Parser,
    bytes::complete::{tag, take_while1},
    character::complete::u32,
    combinator::{opt, verify},
    sequence::preceded,
};

use wide::u8x16;

use crate::MAX_RANKS;

pub type Parsed<'a, T> = IResult<&'a str, T, ()>;

pub fn rank(input: &str) -> Parsed<'_, u32> {
    verify(u32, |n| *n <= MAX_RANKS).parse(input)
}

/// Each byte's value as a hexadecimal digit in lower case, or else 255.
pub const DIGITS: [u8; 256] = {
    let (mut values, mut value) = ([u8::MAX; 256], 0);
    while value < 16 {
        values[b"0123456789abcdef"[value] as usize] = value as u8;
        value += 1;
    }
    values
};

/// The library's way branches on letter or digit, which in an address is a toss of a coin.
pub fn hex(input: &str) -> Parsed<'_, u64> {
    let digits = input.strip_prefix("0x").unwrap_or(input);
    let (mut value, mut length) = (0_u64, 0);
    for byte in digits.bytes() {
        let digit = DIGITS[usize::from(byte.to_ascii_lowercase())];
        if digit == u8::MAX || value.leading_zeros() < 4 {
            break;
        }
        (value, length) = (value << 4 | u64::from(digit), length + 1);
    }
    let rest = &digits[length..];
    if length == 0 || rest.starts_with(|c: char| c.is_ascii_hexdigit()) {
        return Err(nom::Err::Error(()));
    }
    Ok((rest, value))
}

/// The bytes at the start that belong, if there are any, and the rest. No byte outside ASCII may belong.
#[inline]
fn split_while(input: &str, belongs: impl Fn(u8) -> bool) -> Result<(&str, &str), nom::Err<()>> {
    match input
        .bytes()
        .position(|byte| !belongs(byte))
        .unwrap_or(input.len())
    {
        0 => Err(nom::Err::Error(())),
        end => Ok(input.split_at(end)),
    }
}

pub fn word(input: &str) -> Parsed<'_, &str> {
    let (word, rest) = split_while(input, |byte| byte.is_ascii_alphanumeric() || byte == b'_')?;
    Ok((rest, word))
}

/// The spaces between columns. They are most of a table, and the library would decode each as a character.
pub fn padding(input: &str) -> Parsed<'_, &str> {
    let (spaces, rest) = split_while(input, |byte| matches!(byte, b' ' | b'\t'))?;
    Ok((rest, spaces))
}

pub fn host_name(input: &str) -> Parsed<'_, &str> {
    let (name, rest) = split_while(input, |byte| {
        byte.is_ascii_alphanumeric() || matches!(byte, b'-' | b'_' | b'.')
    })?;
    Ok((rest, name))
}

pub fn token(input: &str) -> Parsed<'_, &str> {
    take_while1(|c: char| !c.is_ascii_whitespace()).parse(input)
}

/// The value of `parser` at the start of `input`.
pub fn start<'a, T>(
    input: &'a str,
    mut parser: impl Parser<&'a str, Output = T, Error = ()>,
) -> Option<T> {
    parser.parse(input).ok().map(|(_, value)| value)
}

/// The value that follows `name`, wherever it stands: versions add and reorder fields.
pub fn field<'a, T>(
    text: &'a str,
    name: &str,
    parser: impl Parser<&'a str, Output = T, Error = ()>,
) -> Option<T> {
    start(after(text, name)?, parser)
}

/// Reads many [`field`]s of one text. One that follows the last is not searched for.
pub struct Fields<'a> {
    text: &'a str,
    rest: &'a str,
}

impl<'a> Fields<'a> {
    pub fn of(text: &'a str) -> Self {
        Self { text, rest: text }
    }

    #[inline(always)]
    pub fn get<T>(
        &mut self,
        name: &str,
        mut parser: impl Parser<&'a str, Output = T, Error = ()>,
    ) -> Option<T> {
        let next = self.rest.strip_prefix(name);
        let (rest, value) = parser
            .parse(next.or_else(|| after(self.text, name))?)
            .ok()?;
        self.rest = rest;
        Some(value)
    }
}

/// Where `name` starts. On one line, this is done before a library has set up its search.
#[inline]
pub fn find(text: &str, name: &str) -> Option<usize> {
    const LANES: usize = 16;
    let (bytes, name) = (text.as_bytes(), name.as_bytes());
    let is_there = |at: &usize| bytes[*at..].starts_with(name);
    let starts = (bytes.len() + 1).checked_sub(name.len())?;
    let Some(last_block) = starts.checked_sub(LANES) else {
        return (0..starts).find(|at| bytes[*at] == name[0] && is_there(at));
    };
    // Most names start and end with a space, and the bytes beside it are rarer.
    let (first, last) = (usize::from(name.len() > 3), name.len().saturating_sub(2));
    let (firsts, lasts) = (&bytes[first..][..starts], &bytes[last..][..starts]);
    let (first, last) = (u8x16::splat(name[first]), u8x16::splat(name[last]));
    let in_block = |block: usize, firsts: &[u8; LANES], lasts: &[u8; LANES]| {
        let fits = u8x16::from(*firsts).simd_eq(first) & u8x16::from(*lasts).simd_eq(last);
        let mut lanes = fits.to_bitmask();
        while lanes != 0 {
            let at = block + lanes.trailing_zeros() as usize;
            if is_there(&at) {
                return Some(at);
            }
            lanes &= lanes - 1;
        }
        None
    };
    let mut blocks = firsts
        .as_chunks()
        .0
        .iter()
        .zip(lasts.as_chunks().0)
        .enumerate();
    blocks
        .find_map(|(number, (firsts, lasts))| in_block(number * LANES, firsts, lasts))
        .or_else(|| in_block(last_block, firsts.last_chunk()?, lasts.last_chunk()?))
}

/// What stands before and after the first `name`.
#[inline]
pub fn around<'a>(text: &'a str, name: &str) -> Option<(&'a str, &'a str)> {
    find(text, name).map(|at| (&text[..at], &text[at + name.len()..]))
}

#[inline]
pub fn after<'a>(text: &'a str, name: &str) -> Option<&'a str> {
    Some(around(text, name)?.1)
}

/// The words that stay the same when a message is printed again with other numbers and addresses.
pub fn words_without_numbers(text: &str) -> impl Iterator<Item = &str> {
    let words = text.split(|c: char| !c.is_ascii_alphanumeric());
    words.filter(|word| !word.contains(|c: char| c.is_ascii_digit()))
}

/// The ranks in text such as `[0, 3]` or `1-3,7`.
pub fn rank_list(text: &str) -> Vec<u32> {
    let mut ranks = Vec::new();
    for item in text.split(|c: char| !c.is_ascii_digit() && c != '-') {
        if let Some((first, last)) = start(item, (rank, opt(preceded(tag("-"), rank)))) {
            ranks.extend((first..=last.unwrap_or(first)).take(MAX_RANKS as usize - ranks.len()));
        }
    }
    ranks
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_name_is_found_wherever_the_library_finds_it() {
        for name in ["#", "] ", "ab ", " rank ", "é one rather long name"] {
            for (before, after) in
                (0..40).flat_map(|before| (0..20).map(move |after| (before, after)))
            {
                for middle in [name, &name.replace(' ', "_")] {
                    let text = format!(
                        "{}{middle}{}",
                        &" ran".repeat(10)[..before],
                        "k".repeat(after)
                    );
                    assert_eq!(find(&text, name), text.find(name), "{text}");
                }
            }
        }
    }

    #[test]
    fn hexadecimal_numbers_are_those_of_the_library() {
        let (most, zeros) = ("f".repeat(16), "0".repeat(20));
        for digits in [
            "",
            "0",
            "7Fa0",
            &most,
            &format!("1{most}"),
            &format!("{zeros}1"),
        ] {
            let expected = u64::from_str_radix(digits, 16)
                .ok()
                .map(|value| (" x", value));
            assert_eq!(hex(&format!("0x{digits} x")).ok(), expected);
        }
    }

    #[test]
    fn rank_lists_expand_within_the_limit() {
        assert_eq!(rank_list("[0, 3]"), [0, 3]);
        assert_eq!(rank_list("1-3,7"), [1, 2, 3, 7]);
        assert!(rank_list("0-4000000000").len() <= 1);
    }
}
