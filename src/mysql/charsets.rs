//! Character sets, as this server converts them.

use std::collections::BTreeSet;
use std::rc::Rc;

use anyhow::Result;

use super::schema::PATIENCE;
use super::{Db, SqlMode, text};
use crate::model::{Charset, quote};

/// In EUC-JP, every character of three bytes begins with 0x8F.
const THREE_BYTE_LEAD: u32 = 0x8F_0000;

/// Builds a character set's table by having the server convert every short byte sequence. The table is then kept.
pub async fn charset(db: &Db, name: &str) -> Result<Charset> {
    if let Some(known) = Charset::unicode(name).or_else(|| db.charsets.borrow().get(name).cloned()) {
        return Ok(known);
    }
    let digit =
        format!("({})", (0..16).map(|digit| format!("SELECT {digit} n")).collect::<Vec<_>>().join(" UNION ALL "));
    let byte = format!("(SELECT a.n * 16 + b.n n FROM {digit} a, {digit} b)");
    let longest = db
        .execute(
            SqlMode::Plain,
            "SELECT MAXLEN FROM information_schema.CHARACTER_SETS WHERE CHARACTER_SET_NAME = ?",
            &[name.into()],
            PATIENCE,
        )
        .await?;
    let pairs = |lead: u32| {
        format!(" UNION ALL SELECT {lead} + a.n * 256 + b.n FROM {byte} a, {byte} b WHERE a.n > 128 AND b.n > 63")
    };
    let longer = match longest.first().map(|row| text(&row[0])) {
        Some("2" | "4") => pairs(0),
        Some("3") => pairs(0) + &pairs(THREE_BYTE_LEAD),
        _ => String::new(),
    };
    let native = format!("CONVERT(CHAR(n) USING {})", quote(name));
    let sql = format!(
        "SELECT n, CONVERT({native} USING utf8mb4) FROM (SELECT n FROM {byte} single{longer}) codes \
         WHERE CHAR_LENGTH({native}) = 1 AND HEX({native}) = HEX(CHAR(n))"
    );
    let rows = db.query(&sql).await?;
    let table = rows.iter().filter_map(|row| Some((text(&row[0]).parse().ok()?, text(&row[1]).chars().next()?)));
    let mut table: foldhash::HashMap<u32, char> = table.collect();
    // Some versions let a lone first byte pass for a character.
    let leads: BTreeSet<_> = table.keys().flat_map(|code| [code >> 8, code >> 16]).filter(|&lead| lead > 0).collect();
    table.retain(|code, _| !leads.contains(code));
    let charset = Charset::Mapped(name.into(), Rc::new(table));
    db.charsets.borrow_mut().insert(name.into(), charset.clone());
    Ok(charset)
}

/// The character set in which a statement was sent.
pub async fn charset_of_collation(db: &Db, id: u16) -> Result<Charset> {
    let name =
        db.value(&format!("SELECT CHARACTER_SET_NAME FROM information_schema.COLLATIONS WHERE ID = {id}")).await?;
    charset(db, &name).await
}
