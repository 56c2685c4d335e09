//! Type inference for the values at one path of all the rows.

use std::collections::HashMap;

use jiter::{Jiter, JiterError, Peek};

use crate::source::formats::text::file_line::FileLine;
use crate::source::formats::text::numbers::Numbers;
use crate::time_text::{Moment, Moments};

/// Objects with more keys than this must mostly share them, or nulls would take rows × keys of memory.
pub(super) const MAX_SPARSE_KEYS: u64 = 1000;

#[derive(Clone, Copy)]
pub(super) enum JsonKind {
    Bool,
    Number,
    Text,
    List,
    Object,
    /// A string such as `"NaN"`, which is a number unless there is other text.
    Special,
}

pub(super) const KINDS: [(JsonKind, &str); 6] = [
    (JsonKind::Bool, "true or false"),
    (JsonKind::Number, "a number"),
    (JsonKind::Text, "a string"),
    (JsonKind::List, "a list"),
    (JsonKind::Object, "an object"),
    (JsonKind::Special, "a string"),
];

#[derive(Clone, Default)]
pub struct JsonShape {
    /// Where each [`JsonKind`] was first seen.
    pub(super) first: [Option<FileLine>; KINDS.len()],
    pub(super) numbers: Numbers,
    pub(super) moments: Moments,
    pub(super) has_other_text: bool,
    pub(super) has_null: bool,
    /// Whether a number is written without a fraction or an exponent.
    pub(super) has_whole: bool,
    /// Whether some object has its keys in a different order from `members`.
    pub(super) keys_change_order: bool,
    pub(super) item: Option<Box<JsonShape>>,
    pub(super) members: Vec<(String, JsonShape)>,
    indices: HashMap<String, usize>,
    pub(super) objects: u64,
    /// The number of items, or of objects with this key, and the last such object.
    pub(super) uses: u64,
    last_object: u64,
    pub(super) repeated: Option<FileLine>,
}

impl JsonShape {
    /// The index of `key` among the members, which is usually the `expected` one.
    #[inline]
    pub(super) fn index_of(&self, key: &str, expected: usize) -> Option<usize> {
        // Keys are too short for a `memcmp` call to pay off.
        let is_key = |name: &str| name.len() == key.len() && name.bytes().zip(key.bytes()).all(|(a, b)| a == b);
        match self.members.get(expected) {
            Some((name, _)) if is_key(name) => Some(expected),
            _ => self.indices.get(key).copied(),
        }
    }

    #[inline]
    pub(super) fn index_or_add(&mut self, key: &str, expected: usize) -> usize {
        self.index_of(key, expected).unwrap_or_else(|| {
            self.indices.insert(key.to_owned(), self.members.len());
            self.members.push((key.to_owned(), Self::default()));
            self.members.len() - 1
        })
    }

    pub(super) fn add(&mut self, jiter: &mut Jiter, peek: Peek, file_line: FileLine) -> Parsed {
        let kind = match peek {
            Peek::Null => {
                self.has_null = true;
                return jiter.known_null();
            }
            Peek::True | Peek::False => jiter.known_bool(peek).map(|_| JsonKind::Bool)?,
            Peek::String => self.add_text(jiter.known_str()?),
            Peek::Array => {
                let item = self.item.get_or_insert_default();
                let mut next = jiter.known_array()?;
                while let Some(peek) = next {
                    item.uses += 1;
                    item.add(jiter, peek, file_line)?;
                    next = jiter.array_step()?;
                }
                JsonKind::List
            }
            Peek::Object => self.add_object(jiter, file_line).map(|()| JsonKind::Object)?,
            _ => self.add_number(jiter.known_number_bytes(peek)?),
        };
        self.first[kind as usize].get_or_insert(file_line);
        Ok(())
    }

    #[inline]
    pub(super) fn add_text(&mut self, text: &str) -> JsonKind {
        if special_float(text).is_some() {
            self.numbers.fraction = true;
            self.has_other_text = true;
            return JsonKind::Special;
        }
        match (!self.has_other_text).then(|| Moment::parse_iso(text)).flatten() {
            Some(moment) => self.moments.add(&moment),
            None => self.has_other_text = true,
        }
        JsonKind::Text
    }

    #[inline]
    pub(super) fn add_number(&mut self, number: &[u8]) -> JsonKind {
        self.has_whole = self.has_whole || number.iter().all(|&byte| byte.is_ascii_digit() || byte == b'-');
        self.numbers.add(number);
        JsonKind::Number
    }

    fn add_object(&mut self, jiter: &mut Jiter, file_line: FileLine) -> Parsed {
        self.objects += 1;
        let mut next = jiter.known_object()?.map(|key| self.index_or_add(key, 0));
        while let Some(index) = next {
            let member = &mut self.members[index].1;
            if std::mem::replace(&mut member.last_object, self.objects) == self.objects {
                member.repeated.get_or_insert(file_line);
            }
            member.uses += 1;
            let peek = jiter.peek()?;
            member.add(jiter, peek, file_line)?;
            next = jiter.next_key()?.map(|key| self.index_or_add(key, index + 1));
            self.keys_change_order |= next.is_some_and(|next| next < index);
        }
        Ok(())
    }

    pub(super) fn is_sparse(&self) -> bool {
        let keys = self.members.len() as u64;
        let uses = || self.members.iter().map(|(_, member)| member.uses).sum::<u64>();
        keys > MAX_SPARSE_KEYS && keys.saturating_mul(self.objects) > 100 * uses()
    }

    pub(super) fn merge(&mut self, later: Self) {
        self.first.iter_mut().zip(later.first).for_each(|(first, later)| *first = first.or(later));
        self.numbers.merge(later.numbers);
        self.moments.merge(later.moments);
        self.has_other_text |= later.has_other_text;
        self.has_null |= later.has_null;
        self.has_whole |= later.has_whole;
        self.keys_change_order |= later.keys_change_order;
        self.objects += later.objects;
        self.uses += later.uses;
        self.repeated = self.repeated.or(later.repeated);
        if let Some(item) = later.item {
            self.item.get_or_insert_default().merge(*item);
        }
        let mut previous = 0;
        for (expected, (key, member)) in later.members.into_iter().enumerate() {
            let index = self.index_or_add(&key, expected);
            self.keys_change_order |= index < std::mem::replace(&mut previous, index);
            self.members[index].1.merge(member);
        }
    }
}

pub(super) type Parsed<T = ()> = std::result::Result<T, JiterError>;

/// Parses the strings that GluonTS and DeepAR write for NaN and infinity, which JSON lacks.
#[inline]
pub(super) fn special_float(text: &str) -> Option<f64> {
    matches!(text, "NaN" | "Nan" | "nan" | "Infinity" | "-Infinity" | "inf" | "-inf").then(|| text.parse().ok())?
}
