//! Key templates: parsed once, then filled with a row's text and no allocation.

mod filter;
mod reverse;
pub mod shape;

pub use self::filter::Filter;
use crate::model::same_name;

/// Joins a hash's key and one of its fields into one name. It is invalid UTF-8, so no text can be mistaken for it.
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
        let column = match self.columns.iter().position(|known| same_name(known, name)) {
            Some(column) => column,
            None => {
                self.columns.push(name.into());
                self.columns.len() - 1
            }
        };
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

    /// Appends the key, and returns `false` if a NULL leaves the row without one. `write` appends the text of the
    /// template's nth column, or returns `false` for NULL.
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
                    if write(placeholder.column, out)? {
                        for filter in &placeholder.filters {
                            filter.apply(out, start);
                        }
                    } else if let Some(spelling) = &placeholder.or {
                        out.extend_from_slice(spelling);
                    } else {
                        return Ok(false);
                    }
                }
            }
        }
        Ok(true)
    }

    /// The key for values that are text already.
    pub fn fill<'a>(&self, value: impl Fn(usize) -> Option<&'a [u8]>) -> Option<Vec<u8>> {
        let mut key = Vec::new();
        let Ok(has_key) = self.render(&mut key, copying(value));
        has_key.then_some(key)
    }
}

/// A `write` for [`Template::render`], over values that are text already.
pub fn copying<'a>(
    value: impl Fn(usize) -> Option<&'a [u8]>,
) -> impl Fn(usize, &mut Vec<u8>) -> Result<bool, std::convert::Infallible> {
    move |column, out| {
        let Some(text) = value(column) else { return Ok(false) };
        out.extend_from_slice(text);
        Ok(true)
    }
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
            for character in chunk.valid().chars() {
                if character.is_control() {
                    text.extend(character.escape_default());
                } else {
                    text.push(character);
                }
            }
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
