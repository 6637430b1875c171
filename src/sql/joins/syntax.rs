//! Gets a syntax tree from `sqlparser`, and picks names and subqueries out of it.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use sqlparser::ast::{Expr, ObjectName, Query, Visit, Visitor};
use sqlparser::dialect::MySqlDialect;

use crate::model::quote;
use crate::sql::token::{Dialect, Token, Tokens};

/// A chain such as `a + b + c` becomes a tree as deep as it is long, and a deep tree overflows the stack. The library
/// limits only the depth of parentheses.
const MOST_WORDS_AND_OPERATORS: usize = 2000;

/// Parses one query, and adds its names to `words` in lower case.
///
/// The library knows neither `sql_mode` nor version comments, so it is given the text in one plain spelling.
pub fn parse(sql: &str, dialect: Dialect, words: &mut BTreeSet<String>) -> Option<Query> {
    let may_chain = |token: &Token<'_>| match token {
        Token::Word(_) => true,
        Token::Symbol(symbol) => !matches!(symbol, ',' | '.' | '(' | ')'),
        Token::Quoted(_) | Token::Text(_) => false,
    };
    if Tokens::new(sql, dialect).filter(may_chain).count() > MOST_WORDS_AND_OPERATORS {
        return None;
    }
    let mut plain = String::new();
    let mut tokens = Tokens::new(sql, dialect);
    while let Some(token) = tokens.next() {
        match token {
            // A parameter passes for a column whose name begins with a colon.
            Token::Symbol(':') if !tokens.rest().starts_with('=') => match tokens.next()? {
                Token::Word(name) => plain += &quote(&format!(":{name}")),
                Token::Quoted(name) => plain += &quote(&format!(":{name}")),
                _ => return None,
            },
            // The library doesn't know LOCK IN SHARE MODE, which has no bearing on the rows that are read.
            Token::Word(_)
                if token.is("LOCK")
                    && tokens.clone().next().is_some_and(|next| next.is("IN"))
                    && tokens.clone().nth(1).is_some_and(|next| next.is("SHARE")) =>
            {
                tokens.nth(2);
            }
            Token::Word(word) => {
                words.insert(word.to_lowercase());
                if plain.ends_with(char::is_alphanumeric) {
                    plain.push(' ');
                }
                plain += word;
            }
            Token::Quoted(name) => {
                words.insert(name.to_lowercase());
                plain += &quote(&name);
            }
            Token::Text(_) => plain += "'text'",
            Token::Symbol(symbol) => plain.push(symbol),
        }
        if tokens.rest().starts_with(char::is_whitespace) {
            plain.push(' ');
        }
    }
    let mut parser = sqlparser::parser::Parser::new(&MySqlDialect {}).try_with_sql(&plain).ok()?;
    let query = parser.parse_query().ok()?;
    (parser.peek_token().token == sqlparser::tokenizer::Token::EOF).then_some(*query)
}

/// The parts of a column's name, and nothing for any other expression.
pub fn path(expr: &Expr) -> Vec<String> {
    match expr {
        Expr::Identifier(name) => vec![name.value.clone()],
        Expr::CompoundIdentifier(names) => names.iter().map(|name| name.value.clone()).collect(),
        Expr::Nested(inner) => path(inner),
        _ => Vec::new(),
    }
}

pub fn parts(name: &ObjectName) -> Vec<String> {
    name.0.iter().filter_map(|part| Some(part.as_ident()?.value.clone())).collect()
}

/// Returns the queries within a node that lie in no other of them.
pub fn outermost_queries(node: &impl Visit) -> Vec<Query> {
    let mut outermost = OutermostQueries::default();
    _ = node.visit(&mut outermost);
    outermost.found
}

#[derive(Default)]
struct OutermostQueries {
    depth: usize,
    found: Vec<Query>,
}

impl Visitor for OutermostQueries {
    type Break = ();

    fn pre_visit_query(&mut self, query: &Query) -> ControlFlow<()> {
        if self.depth == 0 {
            self.found.push(query.clone());
        }
        self.depth += 1;
        ControlFlow::Continue(())
    }

    fn post_visit_query(&mut self, _: &Query) -> ControlFlow<()> {
        self.depth -= 1;
        ControlFlow::Continue(())
    }
}
