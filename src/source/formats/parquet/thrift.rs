//! Just enough of Thrift's compact protocol for page headers, offset indexes and a first scan of the footer.

/// Why bytes could not be read as Thrift.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum ThriftError {
    /// The bytes end before the value does.
    Short,
    Malformed,
}

pub(super) type Parsed<T> = Result<T, ThriftError>;

/// The type of a value on the wire.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) struct Wire(u8);

const TRUE: Wire = Wire(1);
const FALSE: Wire = Wire(2);
const BYTE: Wire = Wire(3);
const I16: Wire = Wire(4);
const I32: Wire = Wire(5);
const I64: Wire = Wire(6);
const DOUBLE: Wire = Wire(7);
const BINARY: Wire = Wire(8);
const LIST: Wire = Wire(9);
const SET: Wire = Wire(10);
const MAP: Wire = Wire(11);
pub(super) const STRUCT: Wire = Wire(12);
const UUID: Wire = Wire(13);

impl Wire {
    /// Whether the type is a boolean or an integer.
    pub fn is_scalar(self) -> bool {
        matches!(self, TRUE | FALSE | I16 | I32 | I64)
    }
}

const MAX_NESTING: u8 = 32;

/// A cursor over encoded values.
pub(super) struct Thrift<'a> {
    rest: &'a [u8],
    nesting: u8,
}

impl<'a> Thrift<'a> {
    pub fn new(bytes: &'a [u8]) -> Self {
        Self { rest: bytes, nesting: 0 }
    }

    pub fn unread(&self) -> usize {
        self.rest.len()
    }

    /// Reads a struct. `visit` gets each field's id, and must read or skip its value.
    pub fn fields(&mut self, wire: Wire, mut visit: impl FnMut(&mut Self, i16, Wire) -> Parsed<()>) -> Parsed<()> {
        require(wire == STRUCT)?;
        let mut id = 0i16;
        loop {
            let head = self.take(1)?[0];
            if head & 15 == 0 {
                return Ok(());
            }
            id = match head >> 4 {
                0 => self.integer(I16)? as i16,
                step => id.wrapping_add(step.into()),
            };
            visit(self, id, Wire(head & 15))?;
        }
    }

    /// Reads a list's header, and returns its length and the type of its items.
    pub fn list(&mut self, wire: Wire) -> Parsed<(usize, Wire)> {
        require(wire == LIST || wire == SET)?;
        let head = self.take(1)?[0];
        let len = if head >> 4 == 15 { self.length()? } else { usize::from(head >> 4) };
        Ok((len, item_wire(head & 15)))
    }

    pub fn integer(&mut self, wire: Wire) -> Parsed<i64> {
        require(matches!(wire, I16 | I32 | I64))?;
        let zigzag = self.varint()?;
        Ok((zigzag >> 1) as i64 ^ -((zigzag & 1) as i64))
    }

    /// An integer that is not negative.
    pub fn count(&mut self, wire: Wire) -> Parsed<usize> {
        self.integer(wire)?.try_into().map_err(|_| ThriftError::Malformed)
    }

    pub fn flag(&mut self, wire: Wire) -> Parsed<bool> {
        require(wire == TRUE || wire == FALSE).map(|()| wire == TRUE)
    }

    pub fn skip(&mut self, wire: Wire) -> Parsed<()> {
        require(self.nesting < MAX_NESTING)?;
        self.nesting += 1;
        match wire {
            TRUE | FALSE => {}
            BYTE => _ = self.take(1)?,
            I16 | I32 | I64 => _ = self.varint()?,
            DOUBLE => _ = self.take(8)?,
            UUID => _ = self.take(16)?,
            BINARY => _ = self.length().and_then(|len| self.take(len))?,
            LIST | SET => {
                let (len, item) = self.list(wire)?;
                (0..len).try_for_each(|_| self.skip(item))?;
            }
            MAP => {
                let len = self.length()?;
                let both = if len == 0 { 0 } else { self.take(1)?[0] };
                (0..len).try_for_each(|_| self.skip(item_wire(both >> 4)).and(self.skip(item_wire(both & 15))))?;
            }
            _ => self.fields(wire, |thrift, _, wire| thrift.skip(wire))?,
        }
        self.nesting -= 1;
        Ok(())
    }

    /// Reads the length of a collection whose items each take at least one byte.
    fn length(&mut self) -> Parsed<usize> {
        let len = self.varint()?;
        if len <= self.rest.len() as u64 { Ok(len as usize) } else { Err(ThriftError::Short) }
    }

    fn varint(&mut self) -> Parsed<u64> {
        let (value, len) =
            varint(self.rest).ok_or(if self.rest.len() < 10 { ThriftError::Short } else { ThriftError::Malformed })?;
        self.rest = &self.rest[len..];
        Ok(value)
    }

    fn take(&mut self, len: usize) -> Parsed<&'a [u8]> {
        self.rest.split_off(..len).ok_or(ThriftError::Short)
    }
}

/// A boolean field is stored in its header, but a boolean item takes a byte.
fn item_wire(code: u8) -> Wire {
    if matches!(Wire(code), TRUE | FALSE) { BYTE } else { Wire(code) }
}

pub(super) fn require(condition: bool) -> Parsed<()> {
    if condition { Ok(()) } else { Err(ThriftError::Malformed) }
}

/// The LEB128 number that `bytes` start with, and its length.
#[inline(always)]
pub(super) fn varint(bytes: &[u8]) -> Option<(u64, usize)> {
    let mut value = 0;
    for (index, &byte) in bytes.iter().take(10).enumerate() {
        value |= u64::from(byte & 127) << (7 * index);
        if byte < 128 {
            return Some((value, index + 1));
        }
    }
    None
}
