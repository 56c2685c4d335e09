//! Lone UTF-16 surrogates, which are left where text was truncated in the middle of an emoji.

use std::borrow::Cow;

use memchr::{memchr, memmem};

/// Whether `text` may contain an escaped surrogate.
pub(super) fn may_be_in(text: &str) -> bool {
    memchr(b'\\', text.as_bytes()).is_some()
        && ["\\ud", "\\uD"].iter().any(|start| memmem::find(text.as_bytes(), start.as_bytes()).is_some())
}

/// `object` with each escaped lone surrogate replaced by an escaped U+FFFD. Borrowed if there is none.
pub(super) fn repaired(object: &str) -> Cow<'_, [u8]> {
    let mut repaired = Cow::Borrowed(object.as_bytes());
    let unit = |at: usize| u16::from_str_radix(object.get(at..at + 6)?.strip_prefix("\\u")?, 16).ok();
    let mut from = 0;
    while let Some(at) = object.as_bytes().get(from..).and_then(|rest| memchr(b'\\', rest)).map(|ahead| from + ahead) {
        from = match (unit(at), unit(at + 6)) {
            (Some(0xd800..=0xdbff), Some(0xdc00..=0xdfff)) => at + 12,
            (Some(0xd800..=0xdfff), _) => {
                repaired.to_mut()[at..at + 6].copy_from_slice(b"\\ufffd");
                at + 6
            }
            _ => at + 2,
        };
    }
    repaired
}
