//! What only `SHOW CREATE TABLE` tells an account with nothing but SELECT.

use crate::model::{ForeignKey, Reaction};
use crate::sql::parser::Parser;
use crate::sql::token::Dialect;

#[derive(Debug, Default, PartialEq, Eq)]
pub struct Definition {
    /// Keys that only restrict are left out, since they never change this table's rows.
    pub foreign_keys: Vec<ForeignKey>,
    pub json_columns: Vec<String>,
}

pub fn read(create_table: &str, database: &str) -> Option<Definition> {
    let mut sql = Parser::new(create_table, database, Dialect::default());
    let mut definition = Definition::default();
    while !sql.at_end() {
        if sql.eat("FOREIGN KEY") {
            let key = foreign_key(&mut sql)?;
            if key.on_delete != Reaction::Nothing || key.on_update != Reaction::Nothing {
                definition.foreign_keys.push(key);
            }
        } else if sql.eat("CHECK ( json_valid (") {
            definition.json_columns.extend(sql.name());
        } else {
            sql.tokens.next();
        }
    }
    Some(definition)
}

fn foreign_key(sql: &mut Parser<'_>) -> Option<ForeignKey> {
    let columns = column_list(sql)?;
    sql.require("REFERENCES")?;
    let parent = sql.table()?;
    let parent_columns = column_list(sql)?;
    let on_delete = reaction(sql, "ON DELETE")?;
    let on_update = reaction(sql, "ON UPDATE")?;
    Some(ForeignKey { columns, parent, parent_columns, on_delete, on_update })
}

fn column_list(sql: &mut Parser<'_>) -> Option<Vec<String>> {
    sql.require("(")?;
    let names = sql.list(Parser::name)?;
    sql.require(")")?;
    Some(names)
}

fn reaction(sql: &mut Parser<'_>, event: &str) -> Option<Reaction> {
    if !sql.eat(event) || sql.eat_any(&["RESTRICT", "NO ACTION"]) {
        Some(Reaction::Nothing)
    } else if sql.eat("CASCADE") {
        Some(Reaction::Cascade)
    } else if sql.eat_any(&["SET NULL", "SET DEFAULT"]) {
        Some(Reaction::SetNull)
    } else {
        None
    }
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
