//! What has been seen at one path of all the rows.

use std::collections::HashMap;

use arrow_schema::{DataType, Field, Fields};
use jiter::{Jiter, Peek};

use super::{Parsed, number, special_float};
use crate::error::Result;
use crate::source::find::Found;
use crate::source::schema::unreadable;
use crate::source::text::Spot;
use crate::source::text::dates::{Moment, Moments};
use crate::source::text::numbers::Numbers;

/// Objects with more keys than this must mostly share them, or nulls would take rows × keys of memory.
const MAX_SPARSE_KEYS: u64 = 1000;

#[derive(Clone, Copy)]
enum Kind {
    Bool,
    Number,
    Text,
    List,
    Object,
    /// A string such as `"NaN"`, which is a number unless there is other text.
    Special,
}

const KINDS: [(Kind, &str); 6] = [
    (Kind::Bool, "true or false"),
    (Kind::Number, "a number"),
    (Kind::Text, "a string"),
    (Kind::List, "a list"),
    (Kind::Object, "an object"),
    (Kind::Special, "a string"),
];

#[derive(Default)]
pub(in crate::source::text) struct Shape {
    /// Where each [`Kind`] was first seen.
    first: [Option<Spot>; KINDS.len()],
    numbers: Numbers,
    moments: Moments,
    has_other_text: bool,
    pub(super) item: Option<Box<Shape>>,
    pub(super) members: Vec<(String, Shape)>,
    places: HashMap<String, usize>,
    objects: u64,
    /// How many objects had this key, and the last of them.
    uses: u64,
    last_object: u64,
    repeated: Option<Spot>,
}

impl Shape {
    /// The place of `key` among the members, which is often the `expected` one.
    pub(super) fn place(&self, key: &str, expected: usize) -> Option<usize> {
        match self.members.get(expected) {
            Some((name, _)) if name == key => Some(expected),
            _ => self.places.get(key).copied(),
        }
    }

    fn place_or_add(&mut self, key: &str, expected: usize) -> usize {
        self.place(key, expected).unwrap_or_else(|| {
            self.places.insert(key.to_owned(), self.members.len());
            self.members.push((key.to_owned(), Self::default()));
            self.members.len() - 1
        })
    }

    pub(super) fn add(&mut self, jiter: &mut Jiter, peek: Peek, spot: Spot) -> Parsed {
        let kind = match peek {
            Peek::Null => return jiter.known_null(),
            Peek::True | Peek::False => jiter.known_bool(peek).map(|_| Kind::Bool)?,
            Peek::String => self.add_text(jiter.known_str()?),
            Peek::Array => {
                let (item, mut next) = (self.item.get_or_insert_default(), jiter.known_array()?);
                while let Some(peek) = next {
                    item.add(jiter, peek, spot)?;
                    next = jiter.array_step()?;
                }
                Kind::List
            }
            Peek::Object => self.add_object(jiter, spot).map(|()| Kind::Object)?,
            _ => {
                self.numbers.add(number(jiter, peek)?);
                Kind::Number
            }
        };
        self.first[kind as usize].get_or_insert(spot);
        Ok(())
    }

    fn add_text(&mut self, text: &str) -> Kind {
        if special_float(text).is_some() {
            (self.numbers.fraction, self.has_other_text) = (true, true);
            return Kind::Special;
        }
        match Moment::parse_iso(text) {
            Some(moment) => self.moments.add(&moment),
            None => self.has_other_text = true,
        }
        Kind::Text
    }

    fn add_object(&mut self, jiter: &mut Jiter, spot: Spot) -> Parsed {
        self.objects += 1;
        let mut next = jiter.known_object()?.map(|key| self.place_or_add(key, 0));
        while let Some(place) = next {
            let member = &mut self.members[place].1;
            if std::mem::replace(&mut member.last_object, self.objects) == self.objects {
                member.repeated.get_or_insert(spot);
            }
            member.uses += 1;
            let peek = jiter.peek()?;
            member.add(jiter, peek, spot)?;
            next = jiter.next_key()?.map(|key| self.place_or_add(key, place + 1));
        }
        Ok(())
    }

    pub(super) fn merge(&mut self, later: Self) {
        self.first.iter_mut().zip(later.first).for_each(|(first, later)| *first = first.or(later));
        self.numbers.merge(later.numbers);
        self.moments.merge(later.moments);
        self.has_other_text |= later.has_other_text;
        (self.objects, self.uses) = (self.objects + later.objects, self.uses + later.uses);
        self.repeated = self.repeated.or(later.repeated);
        if let Some(item) = later.item {
            self.item.get_or_insert_default().merge(*item);
        }
        for (expected, (key, member)) in later.members.into_iter().enumerate() {
            let place = self.place_or_add(&key, expected);
            self.members[place].1.merge(member);
        }
    }

    pub(super) fn fields(&self, files: &[&Found]) -> Result<Fields> {
        let (keys, uses) = (self.members.len() as u64, self.members.iter().map(|(_, member)| member.uses).sum::<u64>());
        match self.first[Kind::Object as usize] {
            Some(spot) if keys > MAX_SPARSE_KEYS && keys.saturating_mul(self.objects) > 100 * uses => Err(spot.error(
                files,
                format_args!("these objects have {keys} keys and share few; write them as lists of keys and values"),
            )),
            _ => Ok(self.members.iter().map(|(key, member)| member.field(key, files)).collect()),
        }
    }

    fn field(&self, name: &str, files: &[&Found]) -> Field {
        self.data_type(files).map_or_else(|reason| unreadable(name, &reason), |found| Field::new(name, found, true))
    }

    fn data_type(&self, files: &[&Found]) -> Result<DataType> {
        if let Some(spot) = self.repeated {
            return Err(spot.error(files, "an object has this key twice"));
        }
        let is_scalar = self.first[Kind::Number as usize].or(self.first[Kind::Text as usize]).is_some();
        let seen = KINDS.iter().zip(self.first).filter_map(|(&(kind, name), spot)| Some((spot?, kind, name)));
        let mut seen: Vec<_> = seen.filter(|(_, kind, _)| !(is_scalar && matches!(kind, Kind::Special))).collect();
        seen.sort_by_key(|&(spot, ..)| spot);
        Ok(match seen[..] {
            [] => DataType::Null,
            [(_, Kind::Bool, _)] => DataType::Boolean,
            [(spot, Kind::Number | Kind::Special, _)] => self.numbers.data_type().ok_or_else(|| {
                spot.error(files, "from here on are numbers that neither int64 nor float64 holds exactly; quote them")
            })?,
            [(_, Kind::Text, _)] => self.moments.data_type().filter(|_| !self.has_other_text).unwrap_or(DataType::Utf8),
            [(_, Kind::List, _)] => {
                let item = self.item.as_ref().expect("a list has an item");
                DataType::List(item.field("item", files).into())
            }
            [(_, Kind::Object, _)] => DataType::Struct(self.fields(files)?),
            [(first, _, expected), (spot, _, found), ..] => {
                let of_file =
                    if first.file == spot.file { String::new() } else { format!(" of {}", files[first.file].name) };
                let message = format!("expected {expected} as on line {}{of_file}, found {found}", first.line);
                return Err(
                    spot.error(files, format_args!("{message}; mend it, or leave the column out with columns="))
                );
            }
        })
    }
}
