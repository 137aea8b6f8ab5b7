//! A call's arguments and result, from the raw words that its caller passed. No pointer is followed.
//!
//! In `tables/`, a function's name is followed by the kind of its result, and by `name:kind` for each parameter:
//! `p` a pointer or handle; `b`, `w`, `u` and `z` unsigned of 1, 2, 4 and 8 bytes; `i` and `l` signed of 4 and 8;
//! `f` and `d` floating; `3` a `dim3`; `sN` another structure of N words; `v` nothing.

use std::fmt::Write;
use std::sync::OnceLock;

use rocmtop_protocol::{Detail, Id};

use super::functions::TABLE_IDS;

pub const INTEGER_REGISTERS: usize = 6;
pub const STACK_WORDS: usize = 12;
/// The words of a call are numbered: integer registers, the stack, and from here floating-point registers.
const FIRST_FLOAT: usize = INTEGER_REGISTERS + STACK_WORDS;

pub struct Signature {
    result: &'static str,
    parameters: Vec<(&'static str, &'static str)>,
    /// The words to keep, in the order of the parameters.
    pub words: Vec<usize>,
}

/// Set only for the functions whose arguments are wanted.
static SIGNATURES: [OnceLock<Signature>; TABLE_IDS as usize] =
    [const { OnceLock::new() }; TABLE_IDS as usize];

pub fn keep_for(function: Id, signature: &'static str) {
    if let Some(signature) = Signature::parse(signature) {
        _ = SIGNATURES[function as usize].set(signature);
    }
}

#[inline]
pub fn signature(function: Id) -> Option<&'static Signature> {
    SIGNATURES.get(function as usize)?.get()
}

fn words_in(kind: &str) -> usize {
    if kind == "3" { 2 } else { kind.strip_prefix('s').and_then(|words| words.parse().ok()).unwrap_or(1) }
}

impl Signature {
    /// Places the parameters as the x86-64 calling convention does.
    pub fn parse(text: &'static str) -> Option<Self> {
        let mut parts = text.split_whitespace();
        let (result, mut words) = (parts.next()?, Vec::new());
        let parameters: Vec<_> = parts.filter_map(|part| part.split_once(':')).collect();
        // A large result is written to an address that comes first.
        let (mut register, mut stack, mut float) =
            (usize::from(words_in(result) > 2), INTEGER_REGISTERS, FIRST_FLOAT);
        for &(_, kind) in &parameters {
            let next = match words_in(kind) {
                _ if kind == "f" || kind == "d" => &mut float,
                count @ ..=2 if register + count <= INTEGER_REGISTERS => &mut register,
                _ => &mut stack,
            };
            words.extend(*next..*next + words_in(kind));
            *next += words_in(kind);
        }
        Some(Self { result, parameters, words })
    }

    /// The place in [`Signature::words`] of the first parameter that has one of these names.
    pub fn place_of(&self, names: &[&str]) -> Option<usize> {
        let before = self.parameters.iter().position(|(name, _)| names.contains(name))?;
        Some(self.parameters[..before].iter().map(|(_, kind)| words_in(kind)).sum())
    }

    /// `words` are the result, and then those of [`Signature::words`].
    pub fn describe(&self, words: &[u64]) -> Option<Detail> {
        let (&returned, mut words) = words.split_first()?;
        let mut arguments = String::new();
        for &(name, kind) in &self.parameters {
            let own = words.split_off(..words_in(kind))?;
            let value = match (kind, own) {
                ("p", [word]) => format!("{word:#x}"),
                ("z", [word]) => word.to_string(),
                ("f", &[word]) => f32::from_bits(word as u32).to_string(),
                ("d", &[word]) => f64::from_bits(word).to_string(),
                ("3", &[xy, z]) => format!("{{{},{},{}}}", xy as u32, xy >> 32, z as u32),
                _ => integer(kind, own[0]).map_or_else(
                    || format!("{own:x?}").replace('[', "{").replace(']', "}"),
                    |value| value.to_string(),
                ),
            };
            _ = write!(arguments, "{}{name}={value}", if arguments.is_empty() { "" } else { ", " });
        }
        Some(Detail::Call { arguments, result: integer(self.result, returned) })
    }
}

/// The rest of a register holds anything.
fn integer(kind: &str, word: u64) -> Option<i64> {
    Some(match kind {
        "b" => (word as u8).into(),
        "w" => (word as u16).into(),
        "u" => (word as u32).into(),
        "i" => (word as i32).into(),
        "l" | "z" | "p" => word as i64,
        _ => return None,
    })
}
