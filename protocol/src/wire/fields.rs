//! Tagged fields, in the wire format of Protocol Buffers.
//!
//! The macros `record!` and `one_of!` give tags to the model's own types. A generated codec such as prost's would need
//! a second type for each, and the probe would copy thousands of names into them in every round.
//!
//! These rules keep every release able to read every other:
//! - A tag is never reused, and a reader skips the tags that it does not know.
//! - A field that is added later is an `Option` or a list, since earlier writers leave it out.
//! - An unknown variant makes the nearest `Option` around it `None`, or drops the nearest item of a list.

use std::collections::BTreeMap;

use crate::model::deltas::{unzigzag, zigzag};

/// Why a value could not be read.
#[derive(Clone, Copy, Debug)]
pub enum Problem {
    /// The value is a variant from a later release, so the reader may go on without it.
    Unknown,
    Malformed(&'static str),
}

pub type Result<T> = std::result::Result<T, Problem>;

pub const CUT_SHORT: Problem = Problem::Malformed("a field is cut short");
pub const MISSING: Problem = Problem::Malformed("a field is missing");
const WRONG_TYPE: Problem = Problem::Malformed("a field has the wrong type");
const OUT_OF_RANGE: Problem = Problem::Malformed("a number is out of range");

// The lowest three bits of a field's key say how its value is laid out.
const VARINT: u64 = 0;
const FIXED_64: u64 = 1;
const SECTION: u64 = 2;
const FIXED_32: u64 = 5;

#[inline(always)]
pub fn put_varint(out: &mut Vec<u8>, value: impl Into<u64>) {
    let mut value = value.into();
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}

#[inline(always)]
pub fn take_varint(bytes: &mut &[u8]) -> Option<u64> {
    let first = *bytes.split_off_first()?;
    if first < 0x80 {
        return Some(first.into());
    }
    let mut value = u64::from(first & 0x7f);
    let mut shift = 7;
    loop {
        let byte = *bytes.split_off_first()?;
        value |= u64::from(byte & 0x7f).checked_shl(shift)?;
        if byte < 0x80 {
            return Some(value);
        }
        shift += 7;
    }
}

/// Takes the next number of a packed section, which holds varints without tags.
#[inline(always)]
pub fn take_number<T: TryFrom<u64>>(bytes: &mut &[u8]) -> Result<T> {
    take_varint(bytes).ok_or(CUT_SHORT)?.try_into().map_err(|_| OUT_OF_RANGE)
}

#[inline(always)]
fn put_key(out: &mut Vec<u8>, tag: u32, layout: u64) {
    put_varint(out, u64::from(tag) << 3 | layout);
}

/// Appends what `put_content` appends, after its length.
#[inline(always)]
pub fn put_with_length(out: &mut Vec<u8>, put_content: impl FnOnce(&mut Vec<u8>)) {
    // Nearly all lengths fit this one byte.
    out.push(0);
    let start = out.len();
    put_content(out);
    match out.len() - start {
        length @ ..0x80 => out[start - 1] = length as u8,
        _ => insert_long_length(out, start),
    }
}

#[inline(never)]
fn insert_long_length(out: &mut Vec<u8>, start: usize) {
    let end = out.len();
    // The length is written behind the content first, which also makes the room that it needs.
    put_varint(out, (end - start) as u64);
    let mut length = [0; 10];
    let length = &mut length[..out.len() - end];
    length.copy_from_slice(&out[end..]);
    let new_start = start - 1 + length.len();
    out.copy_within(start..end, new_start);
    out[start - 1..new_start].copy_from_slice(length);
    out.pop();
}

#[inline(always)]
pub fn take_with_length<'a>(bytes: &mut &'a [u8]) -> Option<&'a [u8]> {
    let length = take_varint(bytes)?.try_into().ok()?;
    bytes.split_off(..length)
}

#[inline(always)]
pub fn put_section(out: &mut Vec<u8>, tag: u32, put_content: impl FnOnce(&mut Vec<u8>)) {
    put_key(out, tag, SECTION);
    put_with_length(out, put_content);
}

/// Appends a section that is usually kilobytes long. Its length is padded to four bytes, so that the content need not
/// be moved to make room. That holds 256 MiB, which is more than any frame may have.
#[inline(always)]
pub fn put_long_section(out: &mut Vec<u8>, tag: u32, put_content: impl FnOnce(&mut Vec<u8>)) {
    put_key(out, tag, SECTION);
    out.extend([0; 4]);
    let start = out.len();
    put_content(out);
    let length = out.len() - start;
    let padded = [length | 0x80, length >> 7 | 0x80, length >> 14 | 0x80, length >> 21 & 0x7f];
    out[start - 4..start].copy_from_slice(&padded.map(|byte| byte as u8));
}

/// A field's value, before its type is known.
#[derive(Clone, Copy)]
pub enum Raw<'a> {
    Varint(u64),
    Fixed64(u64),
    Fixed32,
    Section(&'a [u8]),
}

impl<'a> Raw<'a> {
    #[inline(always)]
    pub fn section(self) -> Result<&'a [u8]> {
        if let Self::Section(bytes) = self { Ok(bytes) } else { Err(WRONG_TYPE) }
    }
}

/// Takes the next field's tag and value off `bytes`, unless they are empty.
#[inline(always)]
pub fn take_field<'a>(bytes: &mut &'a [u8]) -> Result<Option<(u64, Raw<'a>)>> {
    if bytes.is_empty() {
        return Ok(None);
    }
    let key = take_varint(bytes).ok_or(CUT_SHORT)?;
    let raw = match key & 7 {
        VARINT => take_varint(bytes).map(Raw::Varint),
        SECTION => take_with_length(bytes).map(Raw::Section),
        FIXED_64 => take_fixed_64(bytes).map(Raw::Fixed64),
        FIXED_32 => bytes.split_off(..4).map(|_| Raw::Fixed32),
        _ => return Err(WRONG_TYPE),
    };
    Ok(Some((key >> 3, raw.ok_or(CUT_SHORT)?)))
}

#[inline(always)]
pub fn take_fixed_64(bytes: &mut &[u8]) -> Option<u64> {
    let (value, rest) = bytes.split_first_chunk()?;
    *bytes = rest;
    Some(u64::from_le_bytes(*value))
}

/// A type that takes exactly one tagged value.
pub trait Value: Sized {
    fn put(&self, tag: u32, out: &mut Vec<u8>);

    fn read(raw: Raw<'_>) -> Result<Self>;
}

/// A type whose value is a section: tagged fields, or packed numbers to which a later release may append more.
pub trait Section {
    fn put_content(&self, out: &mut Vec<u8>);

    fn read_content(bytes: &[u8]) -> Result<Self>
    where
        Self: Sized;
}

/// A type that can be a field of a section, where its tag occurs any number of times.
pub trait Field: Sized {
    fn put_field(&self, tag: u32, out: &mut Vec<u8>);

    /// Adds one occurrence of the tag to what has been read so far.
    fn read_field(so_far: &mut Option<Self>, raw: Raw<'_>) -> Result<()>;

    /// Gives the value of a field whose tag did not occur.
    fn absent() -> Result<Self>;
}

#[inline(always)]
pub fn or_absent<T: Field>(field: Option<T>) -> Result<T> {
    field.map_or_else(T::absent, Ok)
}

/// Reads a value, or `None` for a variant from a later release.
#[inline(always)]
pub fn if_known<T>(value: Result<T>) -> Result<Option<T>> {
    match value {
        Ok(value) => Ok(Some(value)),
        Err(Problem::Unknown) => Ok(None),
        Err(problem) => Err(problem),
    }
}

impl<T: Section> Value for T {
    #[inline(always)]
    fn put(&self, tag: u32, out: &mut Vec<u8>) {
        put_section(out, tag, |out| self.put_content(out));
    }

    #[inline(always)]
    fn read(raw: Raw<'_>) -> Result<Self> {
        Self::read_content(raw.section()?)
    }
}

impl<T: Section> Section for Box<T> {
    fn put_content(&self, out: &mut Vec<u8>) {
        T::put_content(self, out);
    }

    fn read_content(bytes: &[u8]) -> Result<Self> {
        T::read_content(bytes).map(Box::new)
    }
}

macro_rules! unsigned_values {
    ($($type:ty),*) => {$(
        impl Value for $type {
            #[inline(always)]
            fn put(&self, tag: u32, out: &mut Vec<u8>) {
                put_key(out, tag, VARINT);
                put_varint(out, *self);
            }

            #[inline(always)]
            fn read(raw: Raw<'_>) -> Result<Self> {
                let Raw::Varint(number) = raw else { return Err(WRONG_TYPE) };
                number.try_into().map_err(|_| OUT_OF_RANGE)
            }
        }
    )*};
}

unsigned_values!(u16, u32, u64);

impl Value for bool {
    fn put(&self, tag: u32, out: &mut Vec<u8>) {
        u64::from(*self).put(tag, out);
    }

    fn read(raw: Raw<'_>) -> Result<Self> {
        Ok(u64::read(raw)? != 0)
    }
}

impl Value for i64 {
    fn put(&self, tag: u32, out: &mut Vec<u8>) {
        zigzag(*self).put(tag, out);
    }

    fn read(raw: Raw<'_>) -> Result<Self> {
        u64::read(raw).map(unzigzag)
    }
}

impl Value for f64 {
    fn put(&self, tag: u32, out: &mut Vec<u8>) {
        put_key(out, tag, FIXED_64);
        out.extend(self.to_le_bytes());
    }

    fn read(raw: Raw<'_>) -> Result<Self> {
        if let Raw::Fixed64(bits) = raw { Ok(Self::from_bits(bits)) } else { Err(WRONG_TYPE) }
    }
}

impl Section for u128 {
    fn put_content(&self, out: &mut Vec<u8>) {
        put_varint(out, *self as u64);
        put_varint(out, (self >> 64) as u64);
    }

    fn read_content(mut bytes: &[u8]) -> Result<Self> {
        let low: Self = take_number(&mut bytes)?;
        let high: Self = take_number(&mut bytes)?;
        Ok(high << 64 | low)
    }
}

impl Section for String {
    fn put_content(&self, out: &mut Vec<u8>) {
        out.extend_from_slice(self.as_bytes());
    }

    fn read_content(bytes: &[u8]) -> Result<Self> {
        str::from_utf8(bytes).map(Into::into).map_err(|_| Problem::Malformed("a text is not UTF-8"))
    }
}

impl<T: Value> Field for T {
    #[inline(always)]
    fn put_field(&self, tag: u32, out: &mut Vec<u8>) {
        self.put(tag, out);
    }

    #[inline(always)]
    fn read_field(so_far: &mut Option<Self>, raw: Raw<'_>) -> Result<()> {
        *so_far = Some(Self::read(raw)?);
        Ok(())
    }

    fn absent() -> Result<Self> {
        Err(MISSING)
    }
}

impl<T: Value> Field for Option<T> {
    fn put_field(&self, tag: u32, out: &mut Vec<u8>) {
        if let Some(value) = self {
            value.put(tag, out);
        }
    }

    fn read_field(so_far: &mut Option<Self>, raw: Raw<'_>) -> Result<()> {
        *so_far = Some(if_known(T::read(raw))?);
        Ok(())
    }

    fn absent() -> Result<Self> {
        Ok(None)
    }
}

impl<T: Value> Field for Vec<T> {
    fn put_field(&self, tag: u32, out: &mut Vec<u8>) {
        for item in self {
            item.put(tag, out);
        }
    }

    fn read_field(so_far: &mut Option<Self>, raw: Raw<'_>) -> Result<()> {
        so_far.get_or_insert_default().extend(if_known(T::read(raw))?);
        Ok(())
    }

    fn absent() -> Result<Self> {
        Ok(Self::new())
    }
}

/// A type that can be the value in a map.
pub trait MapValue: Value {
    /// Takes in a second value for the same key. Keys that a later release tells apart can read as one here.
    fn absorb(&mut self, other: Self) {
        *self = other;
    }
}

impl MapValue for String {}
impl MapValue for u32 {}

/// A map is a list of pairs.
impl<K: Field + Ord, V: MapValue> Field for BTreeMap<K, V> {
    fn put_field(&self, tag: u32, out: &mut Vec<u8>) {
        for (key, value) in self {
            put_section(out, tag, |out| put_fields!(out, { 1: key, 2: value }));
        }
    }

    fn read_field(so_far: &mut Option<Self>, raw: Raw<'_>) -> Result<()> {
        use std::collections::btree_map::Entry;
        if let Some((key, value)) = if_known(<(K, V)>::read(raw))? {
            match so_far.get_or_insert_default().entry(key) {
                Entry::Vacant(entry) => {
                    entry.insert(value);
                }
                Entry::Occupied(entry) => entry.into_mut().absorb(value),
            }
        }
        Ok(())
    }

    fn absent() -> Result<Self> {
        Ok(Self::new())
    }
}

impl<A: Field, B: Field> Section for (A, B) {
    #[inline(always)]
    fn put_content(&self, out: &mut Vec<u8>) {
        let (first, second) = self;
        put_fields!(out, { 1: first, 2: second });
    }

    #[inline(always)]
    fn read_content(bytes: &[u8]) -> Result<Self> {
        read_fields!(bytes, [(first, second)], { 1: first, 2: second })
    }
}

/// Appends the fields to which the names refer, as `{ tag: name, … }`. `{ ..name }` stands for the fields of a section.
macro_rules! put_fields {
    ($out:ident, { ..$section:ident }) => {
        $crate::wire::fields::Section::put_content($section, $out)
    };
    ($out:ident, {}) => {{
        _ = $out;
    }};
    ($out:ident, { $($tag:literal: $name:ident),* }) => {{
        $($crate::wire::fields::Field::put_field($name, $tag, $out);)*
    }};
}

/// Reads what `put_fields!` appends, and then builds the value in brackets from the names.
macro_rules! read_fields {
    ($bytes:ident, [$($value:tt)*], { ..$section:ident }) => {{
        let $section = $crate::wire::fields::Section::read_content($bytes)?;
        Ok($($value)*)
    }};
    ($bytes:ident, [$($value:tt)*], {}) => {{
        _ = $bytes;
        Ok($($value)*)
    }};
    ($bytes:ident, [$($value:tt)*], { $($tag:literal: $name:ident),* }) => {{
        let mut rest = $bytes;
        $(let mut $name = None;)*
        while let Some((tag, raw)) = $crate::wire::fields::take_field(&mut rest)? {
            match tag {
                $($tag => $crate::wire::fields::Field::read_field(&mut $name, raw)?,)*
                _ => {}
            }
        }
        $(let $name = $crate::wire::fields::or_absent($name)?;)*
        Ok($($value)*)
    }};
}

/// Gives each field of a struct its tag, and does not compile while one is left out. The fields after `without` travel
/// in another way, and are read as their defaults.
macro_rules! record {
    ($type:ty, { $($tag:literal: $name:ident),* $(,)? } $(without $($other:ident),*)?) => {
        impl $crate::wire::fields::Section for $type {
            fn put_content(&self, out: &mut Vec<u8>) {
                let Self { $($name,)* $($($other: _,)*)? } = self;
                $crate::wire::fields::put_fields!(out, { $($tag: $name),* });
            }

            fn read_content(bytes: &[u8]) -> $crate::wire::fields::Result<Self> {
                $crate::wire::fields::read_fields!(
                    bytes,
                    [Self { $($name,)* $($($other: Default::default(),)*)? }],
                    { $($tag: $name),* }
                )
            }
        }
    };
}

/// Gives each variant of an enum its tag, and does not compile while one is left out. A value is one section under its
/// variant's tag, so every variant can gain fields. A variant from a later release is read as the `else` value.
macro_rules! one_of {
    ($type:ty, { $($tag:literal => [$($variant:tt)*] $fields:tt,)* } else $unknown:expr) => {
        impl $crate::wire::fields::Section for $type {
            fn put_content(&self, out: &mut Vec<u8>) {
                match self {
                    $($($variant)* => $crate::wire::fields::put_section(out, $tag, |out| {
                        $crate::wire::fields::put_fields!(out, $fields)
                    }),)*
                }
            }

            fn read_content(mut bytes: &[u8]) -> $crate::wire::fields::Result<Self> {
                while let Some((tag, raw)) = $crate::wire::fields::take_field(&mut bytes)? {
                    match tag {
                        $($tag => {
                            let content = raw.section()?;
                            return $crate::wire::fields::read_fields!(content, [$($variant)*], $fields);
                        })*
                        _ => {}
                    }
                }
                $unknown
            }
        }
    };
}

pub(crate) use {one_of, put_fields, read_fields, record};
