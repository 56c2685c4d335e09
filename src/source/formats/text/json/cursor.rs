//! Reads the tokens of well-formed JSON. Returns None for anything else, and leaves the error message to `jiter`.

use crate::source::formats::text::digits::{MAX_DIGITS, append_digits, exact_fraction};
use crate::source::formats::text::masks::{VECTOR_BYTES, bytes_at, vector_mask};

#[derive(Clone, Copy)]
pub(super) enum Number {
    Integer(i64),
    Float(f64),
}

pub(super) struct Cursor<'a> {
    pub text: &'a str,
    pub at: usize,
    /// How many distinct keys the text has had so far, at all depths together.
    pub keys: u64,
}

impl<'a> Cursor<'a> {
    /// Zero at the end.
    #[inline(always)]
    fn byte(&self) -> u8 {
        *self.text.as_bytes().get(self.at).unwrap_or(&0)
    }

    /// Skips whitespace, and returns the next byte without consuming it.
    #[inline(always)]
    pub fn peek(&mut self) -> u8 {
        loop {
            let byte = self.byte();
            if byte > b' ' || !matches!(byte, b' ' | b'\t' | b'\n' | b'\r') {
                return byte;
            }
            self.at += 1;
        }
    }

    /// Skips whitespace, then consumes and returns one byte.
    #[inline(always)]
    pub fn take(&mut self) -> u8 {
        let byte = self.peek();
        self.at += 1;
        byte
    }

    #[inline(always)]
    pub fn word(&mut self, word: &str) -> Option<()> {
        self.text.as_bytes().get(self.at..)?.starts_with(word.as_bytes()).then(|| self.at += word.len())
    }

    /// The bytes from `start` up to here.
    #[inline(always)]
    pub fn since(&self, start: usize) -> &'a [u8] {
        &self.text.as_bytes()[start..self.at]
    }

    /// Also None for an integer outside int64, and for `-0`, whose sign only a float keeps.
    #[inline(always)]
    pub fn number(&mut self) -> Option<Number> {
        let text = self.text.as_bytes();
        let start = self.at;
        let is_negative = self.byte() == b'-';
        let first = start + usize::from(is_negative);
        let mut digits = 0;
        self.at = append_digits(text, first, &mut digits);
        let whole = self.at - first;
        if whole == 0 {
            return (!is_negative).then(|| self.word("NaN"))?.map(|()| Number::Float(f64::NAN));
        }
        if (text[first] == b'0') & (whole > 1) {
            return None;
        }
        let mut decimals = 0;
        if self.byte() == b'.' {
            self.at = append_digits(text, self.at + 1, &mut digits);
            decimals = Some(self.at - first - whole - 1).filter(|&count| count > 0)?;
        }
        if self.byte() | 0x20 == b'e' {
            self.at += 1;
            self.at += usize::from(matches!(self.byte(), b'+' | b'-'));
            self.at = append_digits(text, self.at, &mut 0);
        } else if decimals == 0 {
            let size = i64::try_from(digits).ok().filter(|_| (whole <= MAX_DIGITS) & !(is_negative & (digits == 0)))?;
            return Some(Number::Integer(std::hint::select_unpredictable(is_negative, -size, size)));
        } else if let Some(size) = exact_fraction(digits, whole + decimals, decimals) {
            return Some(Number::Float(f64::from_bits(size.to_bits() | u64::from(is_negative) << 63)));
        }
        self.text[start..self.at].parse().ok().filter(|value: &f64| value.is_finite()).map(Number::Float)
    }

    /// Appends and returns the string whose opening quote is next. After a None, `out` may end within a character.
    #[inline(always)]
    pub fn string<'o>(&mut self, out: &'o mut Vec<u8>) -> Option<&'o str> {
        let start = out.len();
        self.at += 1;
        loop {
            let vector = bytes_at::<VECTOR_BYTES>(self.text.as_bytes(), self.at);
            out.extend_from_slice(&vector);
            let stops = vector_mask(&vector, |byte| (byte == b'"') | (byte == b'\\') | (byte < b' '));
            if stops == 0 {
                self.at += VECTOR_BYTES;
                continue;
            }
            let len = stops.trailing_zeros() as usize;
            out.truncate(out.len() - VECTOR_BYTES + len);
            self.at += len;
            let stop = self.byte();
            self.at += 1;
            match stop {
                // SAFETY: these are pieces of a `str` that were split at ASCII bytes, and whole characters.
                b'"' => return Some(unsafe { str::from_utf8_unchecked(&out[start..]) }),
                b'\\' => self.unescape(out)?,
                _ => return None,
            }
        }
    }

    /// Appends the character of the escape whose backslash was the last byte.
    #[inline(always)]
    fn unescape(&mut self, out: &mut Vec<u8>) -> Option<()> {
        let letter = self.byte();
        self.at += 1;
        match letter {
            b'"' | b'\\' | b'/' => out.push(letter),
            b'n' => out.push(b'\n'),
            b't' => out.push(b'\t'),
            b'r' => out.push(b'\r'),
            b'b' => out.push(8),
            b'f' => out.push(12),
            b'u' => out.extend_from_slice(self.code_point()?.encode_utf8(&mut [0; 4]).as_bytes()),
            _ => return None,
        }
        Some(())
    }

    /// Also None for a lone surrogate.
    fn code_point(&mut self) -> Option<char> {
        let first = self.code_unit()?;
        char::from_u32(first.into()).or_else(|| {
            self.word("\\u")?;
            char::decode_utf16([first, self.code_unit()?]).next()?.ok()
        })
    }

    fn code_unit(&mut self) -> Option<u16> {
        let digits = bytes_at::<4>(self.text.as_bytes(), self.at);
        self.at += digits.len();
        digits.iter().try_fold(0, |unit, &digit| Some(unit << 4 | char::from(digit).to_digit(16)? as u16))
    }
}
