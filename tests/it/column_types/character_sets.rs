//! Every character of every character set, since a library's tables and the server's differ in places.

use super::{Actions, Keys, some_of};
use crate::support::{Flavor, ONE_OF_EACH, Shop};

/// These must give exact keys. Any other set may sweep instead.
const IN_REAL_USE: &[&str] = &[
    "ascii", "big5", "cp1250", "cp1251", "cp932", "euckr", "gb18030", "gb2312", "gbk", "latin1", "latin2", "sjis",
    "ucs2", "ujis", "utf16", "utf16le", "utf32", "utf8mb3", "utf8mb4",
];

/// Fills `letter` with the code points from the space to the end of the first plane, and a few beyond it.
fn add_letters(shop: &Shop) {
    let letters = (' '..='\u{ffff}').chain(['😀', '𠀀', '\u{10ffff}']);
    let rows: Vec<_> = letters.map(|letter| format!("({0}, CHAR({0} USING utf32))", u32::from(letter))).collect();
    shop.sql("CREATE TABLE letter (id INT PRIMARY KEY, k VARCHAR(1) COLLATE utf8mb4_bin)");
    shop.sql(&format!("INSERT INTO letter VALUES {}", rows.join(",")));
}

/// Stores each letter that `charset` can hold, and says how the keys differ from what the server prints.
fn compare(shop: &Shop, charset: &str) -> Option<String> {
    // Unicode encodings follow a formula, so a sample covers them.
    let step = if charset.starts_with("utf") || charset == "ucs2" { 64 } else { 1 };
    shop.sql(&format!("CREATE TABLE in_{charset} (id INT, k VARCHAR(1) CHARACTER SET {charset})"));
    let from = shop.db.position();
    let rows = shop.sql(&format!(
        "SET sql_mode = '';
         INSERT INTO in_{charset} SELECT id, CONVERT(k USING {charset}) FROM letter
         WHERE (id % {step} = 0 OR id > 65000)
             AND CONVERT(CONVERT(k USING {charset}) USING utf8mb4) <> '?' COLLATE utf8mb4_bin;
         SELECT id, k FROM in_{charset}"
    ));
    let expected: Keys = rows.iter().map(|row| format!("letter:{}:{}", row[0], row[1])).collect();
    let daemon = shop.daemon(&[&format!("rules: [{{table: shop.in_{charset}, key: 'letter:{{id}}:{{k}}'}}]")]);
    let Actions { deleted, swept_rules } = Actions::between(&daemon, &from, &shop.db.position());

    let excused = !swept_rules.is_empty() && !IN_REAL_USE.contains(&charset);
    let (missed, wrong) = (some_of(&expected, &deleted), some_of(&deleted, &expected));
    let count = expected.difference(&deleted).count();
    (!wrong.is_empty() || count > 0 && !excused)
        .then(|| format!("{charset}: {count} missed {missed:?}, wrong {wrong:?}"))
}

#[test]
fn each_character_gives_the_right_key_or_a_sweep() {
    for flavor in Flavor::covered_among(ONE_OF_EACH) {
        let shop = Shop::shared(flavor, &[]);
        add_letters(&shop);
        let charsets = shop.sql("SHOW CHARACTER SET WHERE Charset <> 'binary'");
        let faults: Vec<_> = charsets.iter().filter_map(|row| compare(&shop, &row[0])).collect();
        assert!(faults.is_empty(), "on {flavor}:\n{}", faults.join("\n"));
    }
}
