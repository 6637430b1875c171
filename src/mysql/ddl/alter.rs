//! ALTER TABLE, clause by clause. A clause that isn't known may have changed anything.

use crate::model::{TableChange, same_name};
use crate::sql::parser::Parser;
use crate::sql::token::Token;

const INDEXES: &[&str] =
    &["INDEX", "KEY", "UNIQUE", "PRIMARY", "FULLTEXT", "SPATIAL", "VECTOR INDEX", "VECTOR KEY", "CHECK", "PERIOD FOR"];

/// Each of these table options takes one value, and several may follow each other with no comma.
const OPTIONS: &[&str] = &[
    "ALGORITHM",
    "LOCK",
    "COMMENT",
    "AUTO_INCREMENT",
    "AVG_ROW_LENGTH",
    "CHECKSUM",
    "COMPRESSION",
    "CHARACTER SET",
    "CHARSET",
    "COLLATE",
    "DELAY_KEY_WRITE",
    "ENCRYPTION",
    "ENCRYPTED",
    "ENCRYPTION_KEY_ID",
    "KEY_BLOCK_SIZE",
    "MAX_ROWS",
    "MIN_ROWS",
    "PACK_KEYS",
    "ROW_FORMAT",
    "STATS_AUTO_RECALC",
    "STATS_PERSISTENT",
    "STATS_SAMPLE_PAGES",
    "TABLESPACE",
    "PAGE_COMPRESSED",
    "PAGE_COMPRESSION_LEVEL",
    "PAGE_CHECKSUM",
    "TRANSACTIONAL",
    "AUTOEXTEND_SIZE",
    "ENGINE_ATTRIBUTE",
    "SECONDARY_ENGINE",
    "SECONDARY_ENGINE_ATTRIBUTE",
    "STORAGE",
    "DATA DIRECTORY",
    "INDEX DIRECTORY",
    "INSERT_METHOD",
    "PASSWORD",
    "TABLE_CHECKSUM",
    "CHAR SET",
    "SEQUENCE",
];

/// Words that stand between clauses, and whole clauses that leave every row as it is.
const FILLERS: &[&str] = &[
    ",",
    "DEFAULT",
    "FORCE",
    "ENABLE KEYS",
    "DISABLE KEYS",
    "WITH VALIDATION",
    "WITHOUT VALIDATION",
    "SECONDARY_LOAD",
    "SECONDARY_UNLOAD",
];

/// The engines that hold the rows which they are given. Others drop them, or show another table's.
const STORING_ENGINES: &[&str] =
    &["InnoDB", "MyISAM", "Aria", "MEMORY", "HEAP", "ARCHIVE", "CSV", "RocksDB", "TokuDB", "NDB", "NDBCLUSTER", "S3"];

/// These keep every row, and end the statement.
const REARRANGEMENTS: &[&str] = &[
    "ADD PARTITION",
    "COALESCE PARTITION",
    "REBUILD PARTITION",
    "ANALYZE PARTITION",
    "CHECK PARTITION",
    "OPTIMIZE PARTITION",
    "REMOVE PARTITIONING",
    "PARTITION BY",
    "UPGRADE PARTITIONING",
    "ORDER BY",
];

const ROW_REMOVALS: &[&str] = &["DROP PARTITION", "TRUNCATE PARTITION", "REPAIR PARTITION", "DISCARD", "IMPORT"];

/// Reads what follows ALTER TABLE. `ignore` stands for ALTER IGNORE, which deletes rows that a new key doesn't allow.
pub fn table(sql: &mut Parser<'_>, ignore: bool) -> Option<Vec<TableChange>> {
    sql.eat("IF EXISTS");
    let mut change = TableChange { values: ignore, ..TableChange::harmless(sql.table()?) };
    let mut others = Vec::new();
    sql.skip_wait();
    while !sql.at_end() && !sql.sees(REARRANGEMENTS) {
        if sql.eat_any(ROW_REMOVALS) {
            change.values = true;
            break;
        } else if sql.eat("REORGANIZE PARTITION") {
            change.values |= may_drop_listed_values(sql);
            break;
        } else if sql.eat_any(FILLERS) {
            continue;
        } else if sql.eat_any(&["ENGINE", "STORAGE ENGINE"]) {
            sql.eat("=");
            if !stores_rows(&sql.tokens.next()?) {
                change = TableChange::replaced(change.table);
            }
            continue;
        } else if eat_option(sql) {
            continue;
        } else if sql.eat_any(&["ADD SYSTEM VERSIONING", "WITH SYSTEM VERSIONING", "DROP SYSTEM VERSIONING"]) {
            // The current rows stay as they are, and only hidden columns come or go.
            change.layout = true;
            continue;
        } else if sql.sees(&["EXCHANGE PARTITION", "CONVERT PARTITION", "CONVERT TABLE"]) {
            sql.skip_past(&["TABLE"]);
            change.values = true;
            others.push(TableChange::replaced(sql.table()?));
            break;
        } else if !sql.sees(&["RENAME COLUMN", "RENAME INDEX", "RENAME KEY"]) && sql.eat("RENAME") {
            sql.eat_any(&["TO", "AS", "="]);
            change = TableChange::replaced(change.table);
            others.push(TableChange::replaced(sql.table()?));
        } else if clause(sql, &mut change).is_none() {
            change = TableChange::replaced(change.table);
        }
        sql.skip_past(&[","]);
    }
    others.insert(0, change);
    Some(others)
}

/// The new partitions of a range must cover the old ones. Those of a list need not, and the rows left over are lost.
fn may_drop_listed_values(sql: &mut Parser<'_>) -> bool {
    while !sql.at_end() {
        if sql.sees(&["VALUES IN", "DEFAULT"]) {
            return true;
        }
        sql.tokens.next();
    }
    false
}

fn stores_rows(engine: &Token<'_>) -> bool {
    let name = match engine {
        Token::Word(name) => name,
        Token::Quoted(name) | Token::Text(name) => &**name,
        Token::Symbol(_) => "",
    };
    STORING_ENGINES.iter().any(|known| known.eq_ignore_ascii_case(name))
}

/// Takes a table option with its value. MariaDB prints the options that an engine defines with their names in quotes.
fn eat_option(sql: &mut Parser<'_>) -> bool {
    let mut ahead = sql.clone();
    let is_option = match ahead.tokens.clone().next() {
        Some(Token::Quoted(name)) => {
            ahead.tokens.next();
            OPTIONS.iter().any(|option| option.eq_ignore_ascii_case(&name))
        }
        _ => ahead.eat_any(OPTIONS),
    };
    if is_option {
        ahead.eat("=");
        ahead.tokens.next();
        *sql = ahead;
    }
    is_option
}

/// Notes what one clause does to the columns and keys, or returns `None` if the clause is not known.
fn clause(sql: &mut Parser<'_>, change: &mut TableChange) -> Option<()> {
    let column = |sql: &mut Parser<'_>| {
        sql.eat_all(&["COLUMN", "IF EXISTS"]);
        sql.column()
    };
    if sql.eat("ADD") {
        sql.eat_all(&["COLUMN", "IF NOT EXISTS"]);
        if sql.eat("(") {
            // A list in parentheses can hold keys as well as columns.
            sql.list(|sql| {
                addition(sql, change);
                skip_rest_of_item(sql);
                Some(())
            })?;
            sql.require(")")?;
        } else {
            addition(sql, change);
        }
    } else if sql.eat("DROP") {
        if sql.sees(&["FOREIGN KEY", "CONSTRAINT"]) {
            change.unlinked = true;
        } else if !sql.sees(INDEXES) {
            change.dropped.push(column(sql)?);
            change.layout = true;
        }
    } else if sql.eat("MODIFY") {
        change.modified.push(column(sql)?);
        change.layout = true;
    } else if sql.eat_any(&["CHANGE", "RENAME COLUMN"]) {
        let old = column(sql)?;
        sql.eat("TO");
        let new = sql.column()?;
        if same_name(&old, &new) {
            change.modified.push(old);
        } else {
            change.dropped.push(old);
        }
        change.layout = true;
    } else if sql.eat("CONVERT TO") {
        change.converted = true;
        change.layout = true;
    } else if !sql.eat_any(&["ALTER", "RENAME INDEX", "RENAME KEY"]) {
        return None;
    }
    Some(())
}

fn addition(sql: &mut Parser<'_>, change: &mut TableChange) {
    if sql.eat("CONSTRAINT") {
        // A constraint's name is optional.
        if !sql.sees(INDEXES) && !sql.sees(&["FOREIGN KEY"]) {
            sql.eat("IF NOT EXISTS");
            sql.name();
        }
    } else if !sql.sees(INDEXES) && !sql.sees(&["FOREIGN KEY"]) {
        change.layout = true;
    }
    // The columns of a primary key or a period become NOT NULL, which can turn their NULLs into zeros.
    if sql.sees(&["PRIMARY KEY", "PERIOD FOR"]) {
        change.modified.extend(key_columns(sql.clone()));
    }
}

/// The names in the next parentheses, without their lengths and directions.
fn key_columns(mut sql: Parser<'_>) -> Vec<String> {
    while !sql.at_end() && !sql.eat("(") {
        sql.tokens.next();
    }
    let column = |sql: &mut Parser<'_>| {
        let name = sql.name();
        skip_rest_of_item(sql);
        name
    };
    sql.list(column).unwrap_or_default()
}

/// Moves to the end of the current item of a list in parentheses.
fn skip_rest_of_item(sql: &mut Parser<'_>) {
    while !sql.at_end() && !sql.sees(&[",", ")"]) {
        sql.skip();
    }
}
