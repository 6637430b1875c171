//! The config works as editors save it and people type it.

use std::fs;

use crate::support::{
    Cache, Daemon, Database, PASSWORD, PRODUCT_RULE, Port, Shop, each, exited, expect_words, literal,
};

const CONFIG: &str = r#"# Café 商店
mysql:
  url: "${DATABASE_URL}"
redis:
  url: 'redis://127.0.0.1:${REDIS_PORT}/${REDIS_DB:-0}'
http:
  listen: 127.0.0.1:${HTTP_PORT}
guard: {window: "${WINDOW:-0s}"}
rules:
  - &base
    table: shop.product
    key: 商品:{id}  # a trailing note
    when: {category_id: [10, 20]}
  - <<: *base
    key: "$${{literal}}:{n}"
    lookup: |
      SELECT id AS n
      FROM shop.product WHERE id = :id
"#;

#[test]
fn it_runs_however_it_was_saved() {
    let shop = Shop::usual();
    let windows = format!("\u{feff}{}", CONFIG.replace('\n', "\r\n"));
    let files: [(&str, Vec<u8>); 6] = [
        ("plain", CONFIG.into()),
        ("no last line end", CONFIG.trim_end().into()),
        ("document marks", format!("---\n{CONFIG}...\n").into()),
        ("BOM and CRLF", windows.clone().into()),
        ("UTF-16LE", windows.encode_utf16().flat_map(u16::to_le_bytes).collect()),
        ("UTF-16BE", windows.encode_utf16().flat_map(u16::to_be_bytes).collect()),
    ];
    let mut daemon = Daemon::new("");
    let (redis, http) = (shop.cache.port().to_string(), daemon.port().to_string());
    let variables = [("DATABASE_URL", shop.db.url()), ("REDIS_PORT", redis), ("HTTP_PORT", http)];
    daemon.env = variables.map(|(name, value)| (name.into(), value)).into();
    each(files.iter().map(|(name, _)| name).enumerate(), |(nth, _)| {
        fs::write(daemon.dir().join("config.yaml"), &files[nth].1).unwrap();
        daemon.start();
        let keys = ["商品:1", "${literal}:1"];
        shop.cache.fill(&keys);
        shop.restock_and_sync(&daemon, 1);
        shop.cache.expect_gone(&keys);
        daemon.stop();
    });
}

#[test]
fn a_password_may_hold_any_character() {
    let shop = Shop::usual();
    // The password, and how it stands in the URL.
    let passwords = [
        ("p@ss#w/r?d:1", "p@ss#w/r?d:1"),
        ("p@ss#w/r?d:1", "p%40ss%23w%2Fr%3Fd%3A1"),
        ("100%sure", "100%sure"),
        ("a%40b@c#d 'e\" ${f}\\", "${SECRET}"),
    ];
    each(passwords.into_iter().enumerate(), |(n, (password, written))| {
        let user = format!("odd{}x{n}", shop.cache.port());
        shop.sql(&format!(
            "SET sql_log_bin = 0; SET @create = CONCAT('CREATE USER {user}@localhost IDENTIFIED BY ', QUOTE({}));
             PREPARE create_user FROM @create; EXECUTE create_user;
             GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO {user}@localhost",
            literal(password)
        ));
        shop.cache.call::<()>(&["ACL", "SETUSER", &user, "on", &format!(">{password}"), "~*", "&*", "+@all"]);
        let url = |scheme, port| format!("{scheme}://{user}:{written}@127.0.0.1:{port}");
        let (mysql, redis) = (url("mysql", shop.db.port()), url("redis", shop.cache.port()));
        let mut daemon = Daemon::between(&mysql, &redis, &[PRODUCT_RULE]);
        daemon.env.push(("SECRET".into(), password.into()));
        let said = exited(0, &daemon.cli(&["--log-level", "trace", "check"]));
        assert!(!said.contains(password) && !said.contains(written), "{said}");
    });
}

#[test]
fn a_broken_file_is_explained_without_its_password() {
    let closed = Port::reserve();
    let (mysql, redis) = (Database::url_at(closed.number), format!("redis://:{PASSWORD}@127.0.0.1:{}", closed.number));
    let good = format!("mysql:\n  url: {mysql}\nredis:\n  url: {redis}\nrules:\n  - table: a.b\n    key: b:{{id}}\n");
    let nest = |n: usize| format!("  - &n{} [{}]\n", n + 1, format!("*n{n}, ").repeat(9));
    let cases: [(&str, Vec<u8>); 12] = [
        ("line 2", good.replace("  url: mysql", "\turl: mysql").into()),
        ("line", good.replace("url: mysql", "url: \"mysql").into()),
        ("line", good.replace("url: mysql", "url mysql").into()),
        ("line", good.replace("url: redis:", "redis:").into()),
        ("duplicate", format!("{good}    key: c:{{id}}\n").into()),
        ("document", format!("{good}---\n{good}").into()),
        ("quotes", good.replace("b:{id}", "{id}:b").into()),
        ("UTF-8", [good.as_bytes(), b"    name: caf\xe9\n"].concat()),
        ("1 MiB", format!("{good}#{}", "x".repeat(1 << 20)).into()),
        ("alias", format!("{good}protect: [&a x{}]", ", *a".repeat(20_000)).into()),
        ("config.yaml", format!("{good}protect:\n  - &n0 x\n{}", (0..12).map(nest).collect::<String>()).into()),
        ("config.yaml", format!("{good}    when: {{a: {}", "[".repeat(100_000)).into()),
    ];
    let daemon = Daemon::new("");
    each(cases.iter().map(|(word, _)| word).enumerate(), |(nth, word)| {
        fs::write(daemon.dir().join("config.yaml"), &cases[nth].1).unwrap();
        let said = exited(1, &daemon.cli(&["check", "--offline"]));
        expect_words(&said, &[word]);
        assert!(!said.contains(PASSWORD) && said.len() < 2000, "{said:.2000}");
    });
}
