//! Text in a column's character set to UTF-8, as the server itself converts it.

use std::fmt;
use std::rc::Rc;

use encoding_rs::Encoding;
use foldhash::HashMap;

#[derive(Clone)]
pub enum Charset {
    Utf8,
    Utf16(&'static Encoding),
    Utf32,
    /// Any other set, by the server's own table from byte sequences (as big-endian numbers) to characters. The web's
    /// tables of the same names differ from MySQL's in gb2312, big5, sjis and ujis, and lack a dozen more.
    Mapped(Rc<str>, Rc<HashMap<u32, char>>),
}

impl Charset {
    /// Returns the set of this name if it is a form of Unicode, and so needs no table from the server.
    pub fn unicode(name: &str) -> Option<Self> {
        Some(match name {
            "" | "binary" | "utf8" | "utf8mb3" | "utf8mb4" => Self::Utf8,
            "ucs2" | "utf16" => Self::Utf16(encoding_rs::UTF_16BE),
            "utf16le" => Self::Utf16(encoding_rs::UTF_16LE),
            "utf32" => Self::Utf32,
            _ => return None,
        })
    }

    #[inline]
    pub fn decode(&self, bytes: &[u8], out: &mut Vec<u8>) {
        let mut push = |character: char| out.extend_from_slice(character.encode_utf8(&mut [0; 4]).as_bytes());
        match self {
            Self::Utf8 => out.extend_from_slice(bytes),
            Self::Utf16(encoding) => out.extend_from_slice(encoding.decode_without_bom_handling(bytes).0.as_bytes()),
            Self::Utf32 => {
                for unit in bytes.as_chunks().0 {
                    push(char::from_u32(u32::from_be_bytes(*unit)).unwrap_or('?'));
                }
            }
            Self::Mapped(name, table) => {
                let mut rest = bytes;
                while !rest.is_empty() {
                    let (character, length) = first_character(name, table, rest);
                    push(character);
                    rest = &rest[length..];
                }
            }
        }
    }
}

fn first_character(name: &str, table: &HashMap<u32, char>, bytes: &[u8]) -> (char, usize) {
    let mut sequence = 0;
    for (byte, length) in bytes.iter().zip(1..=3) {
        sequence = sequence << 8 | u32::from(*byte);
        if let Some(&character) = table.get(&sequence) {
            return (character, length);
        }
    }
    // There are a million four-byte sequences, too many to ask for, and all tables agree on them.
    if name == "gb18030"
        && let Some(four) = bytes.get(..4)
    {
        return (encoding_rs::GB18030.decode_without_bom_handling(four).0.chars().next().unwrap_or('?'), 4);
    }
    ('?', 1)
}

impl fmt::Debug for Charset {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Utf8 => "utf8",
            Self::Utf16(encoding) => encoding.name(),
            Self::Utf32 => "utf32",
            Self::Mapped(name, _) => name,
        })
    }
}

impl PartialEq for Charset {
    fn eq(&self, other: &Self) -> bool {
        format!("{self:?}") == format!("{other:?}")
    }
}
