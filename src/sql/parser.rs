//! Steps through a statement's keywords and names, which is all that classifying it takes.

use super::token::{Dialect, Token, Tokens};
use crate::model::TableName;

#[derive(Clone)]
pub struct Parser<'a> {
    pub tokens: Tokens<'a>,
    database: &'a str,
}

impl<'a> Parser<'a> {
    pub fn new(sql: &'a str, database: &'a str, dialect: Dialect) -> Self {
        Self { tokens: Tokens::new(sql, dialect), database }
    }

    /// Takes these words, which are separated by spaces, if they all come next.
    pub fn eat(&mut self, phrase: &str) -> bool {
        let mut ahead = self.tokens.clone();
        let found = phrase.split(' ').all(|word| ahead.next().is_some_and(|token| token.is(word)));
        if found {
            self.tokens = ahead;
        }
        found
    }

    /// Takes a phrase that must come next, so that `?` gives up on a statement which lacks it.
    pub fn require(&mut self, phrase: &str) -> Option<()> {
        if self.eat(phrase) { Some(()) } else { None }
    }

    pub fn eat_any(&mut self, phrases: &[&str]) -> bool {
        phrases.iter().any(|phrase| self.eat(phrase))
    }

    pub fn eat_all(&mut self, phrases: &[&str]) {
        while self.eat_any(phrases) {}
    }

    pub fn sees(&self, phrases: &[&str]) -> bool {
        self.clone().eat_any(phrases)
    }

    pub fn at_end(&self) -> bool {
        self.tokens.clone().next().is_none_or(|token| token.is(";"))
    }

    pub fn name(&mut self) -> Option<String> {
        match self.tokens.next()? {
            Token::Word(name) => Some(name.into()),
            Token::Quoted(name) => Some(name.into()),
            _ => None,
        }
    }

    pub fn table(&mut self) -> Option<TableName> {
        self.eat(".");
        let first = self.name()?;
        Some(if self.eat(".") { TableName::new(&first, &self.name()?) } else { TableName::new(self.database, &first) })
    }

    /// Takes a column's name. Older servers accept it behind those of its table and database, which are dropped.
    pub fn column(&mut self) -> Option<String> {
        self.eat(".");
        let mut name = self.name()?;
        while self.eat(".") {
            name = self.name()?;
        }
        Some(name)
    }

    pub fn list<T>(&mut self, mut item: impl FnMut(&mut Self) -> Option<T>) -> Option<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.eat(",") {
            items.push(item(self)?);
        }
        Some(items)
    }

    /// Takes a token, or a whole group in parentheses.
    pub fn skip(&mut self) {
        let mut depth = 0;
        for token in self.tokens.by_ref() {
            depth += i64::from(token.is("(")) - i64::from(token.is(")"));
            if depth <= 0 {
                break;
            }
        }
    }

    /// Moves behind the next of these phrases outside parentheses.
    pub fn skip_past(&mut self, phrases: &[&str]) -> bool {
        while !self.at_end() {
            if self.eat_any(phrases) {
                return true;
            }
            self.skip();
        }
        false
    }

    /// Steps over MariaDB's `WAIT n` or `NOWAIT`, if there is one.
    pub fn skip_wait(&mut self) {
        if self.eat("WAIT") {
            self.skip();
        }
        self.eat("NOWAIT");
    }
}
