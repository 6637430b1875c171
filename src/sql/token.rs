//! Splits SQL into tokens, in one pass. Comments are dropped, and version comments are read as the code that they are.

use std::borrow::Cow;

/// The parts of `sql_mode` that change how quotes read.
#[derive(Clone, Copy, Debug, Default)]
pub struct Dialect {
    ansi_quotes: bool,
    no_backslash_escapes: bool,
}

impl Dialect {
    /// Reads `sql_mode` from the bits that the log gives with each statement.
    pub fn of(sql_mode: u64) -> Self {
        const ANSI_QUOTES: u64 = 1 << 2;
        const NO_BACKSLASH_ESCAPES: u64 = 1 << 20;
        Self { ansi_quotes: sql_mode & ANSI_QUOTES != 0, no_backslash_escapes: sql_mode & NO_BACKSLASH_ESCAPES != 0 }
    }

    /// Reads `sql_mode` from the text that the server shows for it.
    pub fn named(sql_mode: &str) -> Self {
        Self {
            ansi_quotes: sql_mode.contains("ANSI_QUOTES"),
            no_backslash_escapes: sql_mode.contains("NO_BACKSLASH_ESCAPES"),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Eq)]
pub enum Token<'a> {
    Word(&'a str),
    /// An identifier in quotes, which is never a keyword.
    Quoted(Cow<'a, str>),
    Text(Cow<'a, str>),
    Symbol(char),
}

impl Token<'_> {
    pub fn is(&self, keyword: &str) -> bool {
        match self {
            Self::Word(word) => word.eq_ignore_ascii_case(keyword),
            Self::Symbol(symbol) => keyword.chars().eq([*symbol]),
            _ => false,
        }
    }
}

#[derive(Clone)]
pub struct Tokens<'a> {
    rest: &'a str,
    dialect: Dialect,
    in_version_comment: bool,
}

fn is_word_character(character: char) -> bool {
    character.is_ascii_alphanumeric() || matches!(character, '_' | '$') || !character.is_ascii()
}

impl<'a> Tokens<'a> {
    pub fn new(sql: &'a str, dialect: Dialect) -> Self {
        Self { rest: sql, dialect, in_version_comment: false }
    }

    /// The text after the last token.
    pub fn rest(&self) -> &'a str {
        self.rest
    }

    fn skip_blanks(&mut self) {
        loop {
            let rest = self.rest.trim_start_matches(|blank: char| blank <= ' ');
            let after = |text: &'a str, end| text.split_once(end).map_or("", |(_, after)| after);
            self.rest = if let Some(code) = rest.strip_prefix("/*!").or_else(|| rest.strip_prefix("/*M!")) {
                self.in_version_comment = true;
                code.trim_start_matches(|digit: char| digit.is_ascii_digit())
            } else if let Some(comment) = rest.strip_prefix("/*") {
                after(comment, "*/")
            } else if self.in_version_comment && rest.starts_with("*/") {
                self.in_version_comment = false;
                &rest[2..]
            } else if rest.starts_with('#')
                || (rest.starts_with("--") && rest.as_bytes().get(2).is_none_or(|&next| next <= b' '))
            {
                after(rest, "\n")
            } else {
                self.rest = rest;
                return;
            };
        }
    }

    fn quoted(&mut self, quote: char, backslashes: bool) -> Cow<'a, str> {
        let mut text = Cow::Borrowed("");
        self.rest = &self.rest[1..];
        loop {
            let end = self.rest.find(|c| c == quote || (backslashes && c == '\\')).unwrap_or(self.rest.len());
            text += &self.rest[..end];
            let mut after = self.rest[end..].chars();
            let unescaped = match (after.next(), after.clone().next()) {
                (Some('\\'), Some('n')) => '\n',
                (Some('\\'), Some('r')) => '\r',
                (Some('\\'), Some('t')) => '\t',
                (Some('\\'), Some('0')) => '\0',
                (Some('\\'), Some('Z')) => '\x1a',
                (Some('\\'), Some(other)) => other,
                (Some(_), Some(next)) if next == quote => quote,
                _ => {
                    self.rest = after.as_str();
                    return text;
                }
            };
            text.to_mut().push(unescaped);
            after.next();
            self.rest = after.as_str();
        }
    }
}

impl<'a> Iterator for Tokens<'a> {
    type Item = Token<'a>;

    fn next(&mut self) -> Option<Token<'a>> {
        self.skip_blanks();
        Some(match self.rest.chars().next()? {
            '`' => Token::Quoted(self.quoted('`', false)),
            '"' if self.dialect.ansi_quotes => Token::Quoted(self.quoted('"', false)),
            quote @ ('"' | '\'') => Token::Text(self.quoted(quote, !self.dialect.no_backslash_escapes)),
            first if is_word_character(first) => {
                let (word, rest) =
                    self.rest.split_at(self.rest.find(|c| !is_word_character(c)).unwrap_or(self.rest.len()));
                self.rest = rest;
                Token::Word(word)
            }
            symbol => {
                self.rest = &self.rest[1..];
                Token::Symbol(symbol)
            }
        })
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    #[test]
    fn comments_go_and_version_comments_stay() {
        let tokens: Vec<_> = Tokens::new("a /* b */ /*!50100 c */ -- d\n# e\n--f", Dialect::default()).collect();
        assert_eq!(
            tokens,
            [Token::Word("a"), Token::Word("c"), Token::Symbol('-'), Token::Symbol('-'), Token::Word("f")]
        );
    }

    proptest! {
        #![proptest_config(crate::fixtures::seeded())]
        #[test]
        fn any_name_survives_quoting(name in ".{0,20}") {
            let quoted = crate::model::quote(&name);
            prop_assert_eq!(Tokens::new(&quoted, Dialect::default()).collect::<Vec<_>>(), [Token::Quoted(name.into())]);
        }

        #[test]
        fn every_token_takes_some_input(sql in r#"[a-cé'"`\\/*!#\- \n]{0,40}"#, mode in any::<u64>()) {
            prop_assert!(Tokens::new(&sql, Dialect::of(mode)).take(100).count() <= sql.len());
        }
    }
}
