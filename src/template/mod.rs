//! Key templates: parsed once, then filled with a row's text and no allocation.

mod reverse;
pub mod shape;

use md5::Digest;

use crate::model::same_name;

/// Joins a hash's key and one of its fields into one name, which no text can hold.
pub const FIELD_MARK: &[u8] = b"\xff\0field\0\xff";
const MOST_PLACEHOLDERS: usize = 32;

#[derive(Clone, Debug)]
pub struct Template {
    pub text: String,
    pub parts: Vec<Part>,
    /// Each column once, in order of appearance.
    pub columns: Vec<String>,
}

#[derive(Clone, Debug)]
pub enum Part {
    Literal(Vec<u8>),
    Placeholder(Placeholder),
    /// The `*` of a pattern.
    Star,
}

#[derive(Clone, Debug)]
pub struct Placeholder {
    /// An index into the template's columns.
    pub column: usize,
    pub filters: Vec<Filter>,
    /// How NULL is spelt. Without it, NULL gives no key.
    pub or: Option<Vec<u8>>,
    /// The value may hold `:`.
    pub any: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Filter {
    Lower,
    Upper,
    Hex,
    Uuid,
    Md5,
    Sha1,
}

impl Template {
    pub fn parse(text: &str, field: Option<&str>, stars: bool) -> Result<Self, String> {
        let mut template = Self { text: text.into(), parts: Vec::new(), columns: Vec::new() };
        template.read(text, stars).map_err(|why| format!("the template `{text}` {why}"))?;
        if template.prefix().is_empty() {
            return Err(format!(
                "the template `{text}` must start with fixed text, like \"product:{{id}}\", or a sweep would take other keys"
            ));
        }
        if template.prefix().starts_with(b"unstale:") {
            return Err(format!(
                "the template `{text}` starts with `unstale:`, which is the daemon's own; choose another prefix"
            ));
        }
        if !stars && text.ends_with('*') {
            return Err(format!("the key `{text}` ends in `*`; write it under `pattern:` instead of `key:`"));
        }
        if let Some(field) = field {
            template.push(FIELD_MARK);
            template.read(field, false).map_err(|why| format!("the field `{field}` {why}"))?;
        }
        Ok(template)
    }

    fn push(&mut self, bytes: &[u8]) {
        match self.parts.last_mut() {
            Some(Part::Literal(literal)) => literal.extend_from_slice(bytes),
            _ => self.parts.push(Part::Literal(bytes.into())),
        }
    }

    fn read(&mut self, mut text: &str, stars: bool) -> Result<(), String> {
        while let Some(first) = text.chars().next() {
            let (this, rest) = text.split_at(first.len_utf8());
            text = rest;
            match first {
                '{' | '}' if rest.starts_with(first) => {
                    self.push(this.as_bytes());
                    text = &rest[1..];
                }
                '{' => {
                    let (inside, after) =
                        rest.split_once('}').ok_or("has a `{` with no `}`; write `{{` for a literal brace")?;
                    self.read_placeholder(inside)?;
                    text = after;
                }
                '}' => return Err("has a `}` with no `{`; write `}}` for a literal brace".into()),
                '*' if stars => self.parts.push(Part::Star),
                _ => self.push(this.as_bytes()),
            }
            if self.parts.len() > 2 * MOST_PLACEHOLDERS {
                return Err(format!("has over {MOST_PLACEHOLDERS} columns and stars"));
            }
        }
        Ok(())
    }

    fn read_placeholder(&mut self, inside: &str) -> Result<(), String> {
        let mut pieces = inside.split('|').map(str::trim);
        let name = pieces.next().filter(|name| !name.is_empty() && !name.contains('{'));
        let name = name.ok_or("has braces with no column in them; write `{{` and `}}` for literal ones")?;
        let column = self.columns.iter().position(|known| same_name(known, name)).unwrap_or_else(|| {
            self.columns.push(name.into());
            self.columns.len() - 1
        });
        let mut placeholder = Placeholder { column, filters: Vec::new(), or: None, any: false };
        for filter in pieces {
            match &*filter.to_ascii_lowercase() {
                "lower" => placeholder.filters.push(Filter::Lower),
                "upper" => placeholder.filters.push(Filter::Upper),
                "hex" if !placeholder.filters.contains(&Filter::Hex) => placeholder.filters.push(Filter::Hex),
                "uuid" => placeholder.filters.push(Filter::Uuid),
                "md5" => placeholder.filters.push(Filter::Md5),
                "sha1" => placeholder.filters.push(Filter::Sha1),
                "any" => placeholder.any = true,
                or if or.starts_with("or:") => placeholder.or = Some(filter[3..].into()),
                _ => {
                    return Err(format!(
                        "has the unknown or repeated filter `{filter}`; use lower, upper, hex, uuid, md5, sha1, any or or:TEXT"
                    ));
                }
            }
        }
        self.parts.push(Part::Placeholder(placeholder));
        Ok(())
    }

    /// The bytes that all its keys start with.
    pub fn prefix(&self) -> &[u8] {
        match self.parts.first() {
            Some(Part::Literal(literal)) => split_field(literal).0,
            _ => &[],
        }
    }

    pub fn is_constant(&self) -> bool {
        self.parts.len() == 1
    }

    pub fn placeholders(&self) -> impl Iterator<Item = &Placeholder> {
        self.parts
            .iter()
            .filter_map(|part| if let Part::Placeholder(placeholder) = part { Some(placeholder) } else { None })
    }

    /// The keys as a glob, for people and in-process caches.
    pub fn glob(&self) -> Vec<u8> {
        let pieces = self.parts.iter().map(|part| if let Part::Literal(literal) = part { &literal[..] } else { b"*" });
        pieces.flatten().copied().collect()
    }

    /// Appends the key. `write` appends a column's text, or says `false` for NULL, as this does where there is no key.
    #[inline]
    pub fn render<E>(
        &self,
        out: &mut Vec<u8>,
        mut write: impl FnMut(usize, &mut Vec<u8>) -> Result<bool, E>,
    ) -> Result<bool, E> {
        for part in &self.parts {
            match part {
                Part::Literal(literal) => out.extend_from_slice(literal),
                Part::Star => out.push(b'*'),
                Part::Placeholder(placeholder) => {
                    let start = out.len();
                    match (write(placeholder.column, out)?, &placeholder.or) {
                        (true, _) => placeholder.filters.iter().for_each(|filter| filter.apply(out, start)),
                        (false, Some(spelling)) => out.extend_from_slice(spelling),
                        (false, None) => return Ok(false),
                    }
                }
            }
        }
        Ok(true)
    }

    /// The key for values that are text already.
    pub fn fill<'a>(&self, value: impl Fn(usize) -> Option<&'a [u8]>) -> Option<Vec<u8>> {
        let mut key = Vec::new();
        (self.render(&mut key, copying(value)) == Ok(true)).then_some(key)
    }
}

/// A `write` for [`Template::render`], over values that are text already.
pub fn copying<'a>(
    value: impl Fn(usize) -> Option<&'a [u8]>,
) -> impl Fn(usize, &mut Vec<u8>) -> Result<bool, std::convert::Infallible> {
    move |column, out| Ok(value(column).inspect(|text| out.extend_from_slice(text)).is_some())
}

/// A name's key, and its field if it has one.
pub fn split_field(name: &[u8]) -> (&[u8], Option<&[u8]>) {
    match memchr::memmem::find(name, FIELD_MARK) {
        Some(at) => (&name[..at], Some(&name[at + FIELD_MARK.len()..])),
        None => (name, None),
    }
}

/// A name for people, on one line, whatever bytes the row put in it.
pub fn printable(name: &[u8]) -> String {
    let escape = |bytes: &[u8]| {
        let mut text = String::new();
        for chunk in bytes.utf8_chunks() {
            chunk
                .valid()
                .chars()
                .for_each(|c| if c.is_control() { text.extend(c.escape_default()) } else { text.push(c) });
            text.extend(chunk.invalid().escape_ascii().map(char::from));
        }
        text
    };
    match split_field(name) {
        (key, Some(field)) => format!("{} field {}", escape(key), escape(field)),
        (key, None) => escape(key),
    }
}

impl Placeholder {
    /// Whether the key shows the column's text, in one case or another.
    pub fn keeps_text(&self) -> bool {
        self.filters.iter().all(|filter| matches!(filter, Filter::Lower | Filter::Upper))
    }

    pub fn folds_case(&self) -> bool {
        self.filters.iter().any(|filter| matches!(filter, Filter::Lower | Filter::Upper))
    }
}

impl Filter {
    /// Rewrites the text from `start` on.
    pub fn apply(self, out: &mut Vec<u8>, start: usize) {
        let text = &mut out[start..];
        let new: Vec<u8> = match (self, str::from_utf8(text).ok().filter(|text| !text.is_ascii())) {
            (Self::Lower, Some(text)) => text.to_lowercase().into(),
            (Self::Upper, Some(text)) => text.to_uppercase().into(),
            (Self::Lower, None) => return text.make_ascii_lowercase(),
            (Self::Upper, None) => return text.make_ascii_uppercase(),
            (Self::Hex, _) => {
                let length = text.len();
                out.resize(start + 3 * length, 0);
                let (plain, digits) = out[start..].split_at_mut(length);
                hex::encode_to_slice(plain, digits).expect("two digits a byte");
                return drop(out.drain(start..start + length));
            }
            (Self::Uuid, _) => {
                let Ok(uuid) = uuid::Uuid::from_slice(text).or_else(|_| uuid::Uuid::try_parse_ascii(text)) else {
                    return;
                };
                out.truncate(start);
                return out.extend_from_slice(uuid.hyphenated().encode_lower(&mut [0; 36]).as_bytes());
            }
            (Self::Md5, _) => return digest::<md5::Md5>(out, start),
            (Self::Sha1, _) => return digest::<sha1::Sha1>(out, start),
        };
        out.splice(start.., new);
    }
}

fn digest<D: Digest>(out: &mut Vec<u8>, start: usize) {
    let sum = D::digest(&out[start..]);
    out.truncate(start);
    out.extend_from_slice(&sum);
    Filter::Hex.apply(out, start);
}

#[cfg(test)]
mod tests {
    use super::*;

    fn key(template: &str, value: Option<&[u8]>) -> Option<String> {
        Template::parse(template, None, false).unwrap().fill(|_| value).map(|key| printable(&key))
    }

    #[test]
    fn filters_and_braces() {
        for (template, value, expected) in [
            ("k:{{{ a }}}", &b"7"[..], "k:{7}"),
            ("k:{a|lower}:{A|UPPER}", "Éa".as_bytes(), "k:éa:ÉA"),
            ("k:{a|hex|upper}", b"\xab\0", "k:AB00"),
            ("k:{a|uuid}", &[0x11; 16], "k:11111111-1111-1111-1111-111111111111"),
            ("k:{a|md5}", b"a", "k:0cc175b9c0f1b6a831c399e269772661"),
            ("k:{a|sha1}", b"a", "k:86f7e437faa5a7fce15d1ddcb9eaeaea377667b8"),
            ("k:{a}", b"\n\xff", r"k:\n\xff"),
        ] {
            assert_eq!(key(template, Some(value)).unwrap(), expected);
        }
    }

    #[test]
    fn null_gives_no_key_unless_it_is_spelt() {
        assert_eq!((key("k:{a}", None), key("k:{a|or:None}", None)), (None, Some("k:None".into())));
    }

    #[test]
    fn a_broken_template_is_quoted_in_the_error() {
        for template in ["k:{a", "k:a}", "k:{}", "k:{a|nope}", "{a}", "", "unstale:{a}", "k:{a}:*", &"k{a}".repeat(40)]
        {
            assert!(Template::parse(template, None, false).unwrap_err().contains(template), "{template}");
        }
    }
}
