//! `unstale init`: a config from the keys in use. A wrong rule destroys data, so any doubt comments a rule out.

mod group;
mod learn;

use std::fmt::Write;

use anyhow::Result;

pub use self::group::skeleton;
use self::learn::Guess;
use super::say;
use crate::config::{List, MysqlConfig, MysqlUrl, RedisConfig, RedisUrl};
use crate::model::error::NeedsPerson;
use crate::mysql::{Connector, schema};
use crate::redis::{Locator, Redis};
use crate::telemetry::Telemetry;
use crate::template::printable;

const KEYS_SAMPLED: usize = 50_000;
const MOST_TABLES: usize = 5000;
const MOST_GROUPS: usize = 100;

#[derive(clap::Args)]
#[command(
    after_help = "Examples:\n  unstale init --mysql 'mysql://unstale:${MYSQL_PASSWORD}@db:3306' --redis redis://cache:6379 > config.yaml"
)]
pub struct Options {
    /// mysql://USER:PASSWORD@HOST:3306; add /DATABASE to look at its tables only
    #[arg(long, value_name = "URL")]
    mysql: String,
    /// redis://HOST:6379
    #[arg(long, value_name = "URL")]
    redis: String,
}

/// A YAML string in which nothing is a variable.
fn quoted(text: &str) -> String {
    serde_json::Value::from(text.replace("${", "$${")).to_string()
}

/// The URL as it was given, with a variable for its password.
fn without_password(written: &str, user: &str, password: &str, variable: &str) -> Result<String, NeedsPerson> {
    let written = crate::config::expand(written, str::to_owned).map_err(NeedsPerson)?;
    let (scheme, rest) = written.trim().split_once("://").unwrap_or_default();
    let user = percent_encoding::utf8_percent_encode(user, percent_encoding::NON_ALPHANUMERIC);
    let address = rest.rsplit('@').next().unwrap_or_default();
    let login = match (user.to_string().replace("%5F", "_").replace("%2D", "-"), password) {
        (user, "") if user.is_empty() => user,
        (user, "") => format!("{user}:@"),
        (user, _) => format!("{user}:${{{variable}}}@"),
    };
    Ok(serde_json::Value::from(format!("{scheme}://{login}{address}")).to_string())
}

fn refuse(option: &str, why: String) -> ! {
    clap::Error::raw(clap::error::ErrorKind::ValueValidation, format!("{option}: {why}\n")).exit()
}

pub async fn run(options: Options) -> Result<()> {
    // The URLs are parsed here, since clap would quote a faulty URL with its password.
    let mysql: MysqlUrl = options.mysql.parse().unwrap_or_else(|why| refuse("--mysql", why));
    let redis: RedisUrl = options.redis.parse().unwrap_or_else(|why| refuse("--redis", why));
    let source = MysqlConfig {
        url: List(vec![mysql.clone()]),
        replicas: List::default(),
        time_zone: None,
        ignore_statements: List::default(),
    };
    let db = Connector::new(&source, &Telemetry::new()).connect(&mysql).await?;
    let cache = Redis::connect(&Locator::new(&RedisConfig { url: List(vec![redis.clone()]), sentinel: None })).await?;
    let tables = schema::all_tables(&db, MOST_TABLES).await?;
    let families = learn::families(&tables);
    let mut guesses = Vec::new();
    for group in group::groups(cache.sample(KEYS_SAMPLED).await?).into_iter().take(MOST_GROUPS) {
        guesses.push(learn::guess(&db, &cache, &families, group).await?);
    }
    guesses.sort_by_key(|guess| (guess.doubt.is_some(), guess.rule.is_none()));

    let mut out =
        String::from("# Rules learnt from a sample of the keys in Redis. Read each one, then run `unstale check`.\n");
    writeln!(
        out,
        "mysql:\n  url: {}",
        without_password(&options.mysql, &mysql.endpoint.user, &mysql.endpoint.password, "MYSQL_PASSWORD")?
    )?;
    writeln!(
        out,
        "redis:\n  url: {}",
        without_password(&options.redis, &redis.endpoint.user, &redis.endpoint.password, "REDIS_PASSWORD")?
    )?;
    out += "rules:";
    for Guess { glob, count, rule, doubt } in &guesses {
        let reason =
            doubt.as_ref().map_or("Their values agree with their rows.".into(), |doubt| format!("Left out: {doubt}."));
        write!(out, "\n  # {}: {count} in the sample. {}", printable(glob.as_bytes()), printable(reason.as_bytes()))?;
        if let Some((table, key)) = rule {
            let mark = if doubt.is_some() { "# " } else { "" };
            write!(out, "\n  {mark}- table: {}\n  {mark}  key: {}", quoted(table), quoted(key))?;
        }
        out += "\n";
    }
    if guesses.iter().all(|guess| guess.doubt.is_some()) {
        out += "\n  # No rule is certain. Take the `# ` off those that are right, or write one like this:\n";
        out += "  # - table: DATABASE.TABLE\n  #   key: \"PREFIX:{COLUMN}\"\n";
    }
    say(out.trim_end())
}
