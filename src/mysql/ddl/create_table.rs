//! What only `SHOW CREATE TABLE` tells an account with nothing but SELECT.

use crate::model::{ForeignKey, Reaction};
use crate::sql::parser::Parser;
use crate::sql::token::Dialect;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Definition {
    /// Only those that change this table's rows.
    pub foreign_keys: Vec<ForeignKey>,
    pub json_columns: Vec<String>,
}

pub fn read(create_table: &str, database: &str) -> Option<Definition> {
    let (mut sql, mut definition) = (Parser::new(create_table, database, Dialect::default()), Definition::default());
    while !sql.at_end() {
        if sql.eat("FOREIGN KEY") {
            let key = foreign_key(&mut sql)?;
            definition
                .foreign_keys
                .extend((key.on_delete != Reaction::Nothing || key.on_update != Reaction::Nothing).then_some(key));
        } else if sql.eat("CHECK ( json_valid (") {
            definition.json_columns.extend(sql.name());
        } else {
            sql.tokens.next();
        }
    }
    Some(definition)
}

fn foreign_key(sql: &mut Parser<'_>) -> Option<ForeignKey> {
    let names = |sql: &mut Parser<'_>| sql.eat("(").then(|| sql.list(Parser::name))?.filter(|_| sql.eat(")"));
    let reaction = |sql: &mut Parser<'_>, event| match sql.eat(event) {
        true if sql.eat("CASCADE") => Some(Reaction::Cascade),
        true if sql.eat_any(&["SET NULL", "SET DEFAULT"]) => Some(Reaction::SetNull),
        true => sql.eat_any(&["RESTRICT", "NO ACTION"]).then_some(Reaction::Nothing),
        false => Some(Reaction::Nothing),
    };
    let columns = names(sql)?;
    sql.eat("REFERENCES").then_some(())?;
    let (parent, parent_columns) = (sql.table()?, names(sql)?);
    Some(ForeignKey {
        columns,
        parent,
        parent_columns,
        on_delete: reaction(sql, "ON DELETE")?,
        on_update: reaction(sql, "ON UPDATE")?,
    })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::model::TableName;

    #[test]
    fn finds_actions_and_json() {
        let sql = "CREATE TABLE `t` (`d` longtext COMMENT 'FOREIGN KEY' CHECK (json_valid(`d`)),
            CONSTRAINT `f` FOREIGN KEY (`a`, `b`) REFERENCES `e`.`p` (`x`, `y`) ON DELETE NO ACTION ON UPDATE SET NULL,
            CONSTRAINT `g` FOREIGN KEY (`c`) REFERENCES `q` (`x`))";
        let key = ForeignKey {
            columns: vec!["a".into(), "b".into()],
            parent: TableName::new("e", "p"),
            parent_columns: vec!["x".into(), "y".into()],
            on_delete: Reaction::Nothing,
            on_update: Reaction::SetNull,
        };
        assert_eq!(read(sql, "d"), Some(Definition { foreign_keys: vec![key], json_columns: vec!["d".into()] }));
    }
}
