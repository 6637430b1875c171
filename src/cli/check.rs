//! `unstale check`: every problem at once, each with its cure. Warnings are things to know, and don't fail it.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::rc::Rc;

use anyhow::Result;

use super::init::skeleton;
use super::{ConfigFile, say};
use crate::config::Config;
use crate::daemon::checkpoint_file::CheckpointFile;
use crate::model::error::describe;
use crate::model::{Change, Kind, ReadCommits, Table, TableName};
use crate::mysql::{Connector, Db, fitness, log, rows};
use crate::pipeline::Database;
use crate::pipeline::actions::{Actions, Standing};
use crate::pipeline::ends::{BoundSelect, CacheKey, ChangeLog, KeyAccess, RowQueries, Tracking};
use crate::redis::lock::Lock;
use crate::redis::{Locator, Redis};
use crate::rules::catalog::facts::KnownKeys;
use crate::rules::catalog::follow::Route;
use crate::rules::changes::sweeping_cascades;
use crate::rules::{Item, Items, Origin, Plan, Rule, Scope, Work};
use crate::telemetry::Telemetry;
use crate::template::printable;

const KEYS_SAMPLED: usize = 20_000;
const KEYS_PER_TEMPLATE: usize = 200;
const SHORT_RETENTION_HOURS: f64 = 24.0;

#[derive(clap::Args)]
#[command(after_help = "Examples:\n  unstale check\n  unstale check --offline -c /etc/unstale/config.yaml")]
pub struct Options {
    #[command(flatten)]
    config: ConfigFile,
    /// Check the file alone, and connect to nothing
    #[arg(long)]
    offline: bool,
}

#[derive(Default)]
struct Report {
    lines: Vec<String>,
    problems: usize,
}

impl Report {
    fn note(&mut self, label: &str, text: impl std::fmt::Display) {
        let line = format!("{label:8} {text}");
        self.lines.extend((!self.lines.contains(&line)).then_some(line));
    }

    fn problem(&mut self, text: impl std::fmt::Display) {
        let before = self.lines.len();
        text.to_string().lines().for_each(|line| self.note("problem", line));
        self.problems += self.lines.len() - before;
    }

    fn attempt<T>(&mut self, result: Result<T>) -> Option<T> {
        result.map_err(|error| self.problem(describe(&error))).ok()
    }
}

pub async fn run(options: Options) -> Result<bool> {
    let mut report = Report::default();
    if let Some(config) = report.attempt(Config::load(&options.config.path)) {
        let (plan, problems) = Plan::of_sound_rules(&config, &[]);
        for problem in &problems {
            report.problem(problem);
        }
        report.note(
            "ok",
            format_args!(
                "{}: {} of {} rules are well formed",
                options.config.path.display(),
                plan.rules.len(),
                config.rules.len()
            ),
        );
        if !options.offline {
            check_servers(&mut report, Rc::new(config), Rc::new(plan)).await;
        }
    }
    report.lines.iter().try_for_each(say)?;
    say(format_args!("{} problem{}", report.problems, if report.problems == 1 { "" } else { "s" }))?;
    Ok(report.problems == 0)
}

async fn check_servers(report: &mut Report, config: Rc<Config>, plan: Rc<Plan>) {
    report.attempt(CheckpointFile::read(Path::new(&*config.checkpoint.file)));
    report.attempt(CheckpointFile::try_writing(Path::new(&*config.checkpoint.file)));
    let cache = check_cache(report, &config, &plan).await;
    let cache = report.attempt(cache);
    let telemetry = Telemetry::new();
    let connector = Connector::new(&config.mysql, &telemetry);
    let Some(db) = report.attempt(connector.connect_to_source(None).await) else { return };
    let database = Database::load(config, plan.clone(), db.clone(), telemetry, &KnownKeys::new()).await;
    let tables = database.as_ref().map_or_else(|_| plan.tables(), |database| database.catalog().followed_tables());
    check_log(report, &connector, &db, &tables).await;
    let Some(database) = report.attempt(database) else { return };
    for rule in &plan.rules {
        let checked = check_rule(report, &database, rule).await;
        report.attempt(checked);
    }
    check_cascades(report, &database);
    if let Some(cache) = cache {
        let checked = check_keys(report, &Actions::new(database, Rc::new(cache))).await;
        report.attempt(checked);
    }
}

async fn check_cache(report: &mut Report, config: &Config, plan: &Plan) -> Result<Redis> {
    let cache = Redis::connect(&Locator::new(&config.redis)).await?;
    let token = format!("{:x}", fastrand::u64(..));
    let lock = Lock { cache: &cache, key: format!("unstale:check:{token}"), token: &token };
    lock.acquire(None).await?;
    lock.release().await?;
    cache.check_may_delete().await?;
    // An account may be limited to some keys.
    cache
        .read(&plan.targets.iter().map(|target| CacheKey::plain(target.template.prefix())).collect::<Vec<_>>())
        .await?;
    report.note(
        "ok",
        format_args!(
            "{} is writable{}",
            cache.primaries[0].name(),
            if cache.is_cluster() { ", and part of a cluster" } else { "" }
        ),
    );
    if plan.rules.iter().any(|rule| !rule.window.is_zero()) && !cache.track(&[b"unstale:check:"]).await? {
        report.note("warning", "Redis refuses CLIENT TRACKING, so a stale fill stays until its window closes; allow it with ACL SETUSER <user> +client|tracking");
    }
    if cache.primaries[0].process().is_none() {
        report.note(
            "warning",
            "Redis refuses INFO, so a lost marker always sweeps; allow it with ACL SETUSER <user> +info",
        );
    }
    if plan.rules.iter().any(|rule| rule.effect.writes_values()) {
        cache.primaries[0].call::<()>(redis::cmd("EVAL").arg("return 1").arg(0)).await?;
    }
    Ok(cache)
}

async fn check_log(report: &mut Report, connector: &Rc<Connector>, db: &Db, tables: &[TableName]) {
    let mut problems = report.attempt(fitness::problems(db, tables).await).unwrap_or_default();
    problems.extend(fitness::format_problem(db));
    if connector.config.url.len() > 1 {
        problems.extend(report.attempt(fitness::unrelated(&connector.connect_to_all().await).await).flatten());
    }
    for problem in &problems {
        report.problem(problem);
    }
    if let Ok(Some(warning)) = fitness::filter_warning(db).await {
        report.note("warning", warning);
    }
    let end = if db.server.setting("log_bin") == "ON" { report.attempt(log::anchored_end(db).await) } else { None };
    if let Some(end) = &end {
        let by = if end.gtids.is_some() { "GTID" } else { "file and offset, so a failover sweeps" };
        report.note(
            "ok",
            format_args!("{} ({}) sends its log; it is followed by {by}", db.name(), db.server.setting("version")),
        );
    }
    if let Some(hours) =
        db.server.retention_seconds().map(|seconds| seconds / 3600.0).filter(|hours| *hours < SHORT_RETENTION_HOURS)
    {
        let setting =
            if db.server.version[0] == 5 { "expire_logs_days = 3" } else { "binlog_expire_logs_seconds = 259200" };
        report.note(
            "warning",
            format_args!(
                "binlog retention is {hours:.1} h, and a longer stop sweeps every rule; run SET GLOBAL {setting}"
            ),
        );
    }
    if db.server.setting("binlog_row_image") == "MINIMAL" {
        report.note("warning", "under binlog_row_image = MINIMAL, a key on other columns than the primary key sweeps; run SET GLOBAL binlog_row_image = 'FULL'");
    }
    for (index, replica) in db.replicas().iter().enumerate() {
        // Without GTIDs the fence asks a harder question, so that is the one to try.
        let lacks_gtids = end.as_ref().is_some_and(|end| end.gtids.is_none());
        let read = ReadCommits { anonymous: lacks_gtids.into(), ..ReadCommits::default() };
        match db.visible_on_replica(index, Some(&read)).await {
            Ok(_) => report.note("ok", format_args!("the replica {replica} answers the fence")),
            Err(error) => report.problem(format_args!("the replica {replica}: {}", describe(&error))),
        }
    }
}

async fn check_rule(report: &mut Report, database: &Database<Db>, rule: &Rule) -> Result<()> {
    let (problems, tables): (Vec<_>, Vec<_>) = {
        let catalog = database.catalog();
        let mut problems = [catalog.problems(rule), catalog.typos(rule)].concat();
        problems.extend(catalog.hidden_view_in_lookup(rule));
        (problems, catalog.tables_of(rule).cloned().collect())
    };
    for problem in &problems {
        report.problem(format_args!("rule {}: {problem}", rule.name));
    }
    let Some(model) = tables.first().filter(|_| problems.is_empty()) else {
        problems.is_empty().then(|| {
            report.note("warning", format_args!("rule {}: no table matches {} yet", rule.name, rule.tables[0]))
        });
        return Ok(());
    };
    check_columns(report, database, rule, model);
    for followed in database.catalog().followed(rule).iter().filter(|followed| matches!(followed.route, Route::Unknown))
    {
        report.note("warning", format_args!(
            "rule {}: changes to {} sweep it, since nothing in its SQL ties that table to a key; join the table by `=`",
            rule.name, followed.table
        ));
    }
    let mut sample = Vec::new();
    for table in tables.iter().take(64) {
        sample = database.source.any_rows(table, &database.columns_for(rule, table), 100).await?;
        if !sample.is_empty() {
            break;
        }
    }
    let mut work = Work::default();
    database.work_for(rule, &sample, &mut work);
    let lookups: Items = work.lookups.iter().take(8).collect();
    let collect = async |found: Work| {
        work.append(&found);
        Ok(())
    };
    database.look_up(&lookups, collect).await?;
    for target in database.plan.targets_of(rule) {
        let example = work
            .deletes
            .iter()
            .chain(work.refreshes.iter())
            .chain(work.patterns.iter())
            .find(|item| item.origin.target == target.id);
        let example =
            example.map_or("no row gives a key yet".into(), |item| format!("for example {}", printable(item.name)));
        report.note("ok", format_args!("rule {}: {}, {example}", rule.name, target.template.text));
    }
    for select in rule.lookup.iter().chain(rule.effect.query().into_iter().filter(|_| rule.lookup.is_none())) {
        let columns = model.find_all(&select.parameters).unwrap_or_default();
        let values: Vec<_> = columns
            .iter()
            .map(|&column| Some(sample.first().and_then(|row| row.get(column)).unwrap_or(b"1").into()))
            .collect();
        let statement = BoundSelect {
            select,
            inputs: columns.iter().map(|&column| &model.columns[column]).collect(),
            limit: Default::default(),
        };
        for table in rows::full_scans(&database.source, &statement, &values).await.unwrap_or_default() {
            let what = if rule.lookup.is_some() { "lookup" } else { "query" };
            report.note("warning", format_args!("rule {}: its {what} has no index, and reads all of {table}; run CREATE INDEX on the columns of its WHERE", rule.name));
        }
    }
    Ok(())
}

fn check_columns(report: &mut Report, database: &Database<Db>, rule: &Rule, table: &Table) {
    for target in database.plan.targets_of(rule).iter().filter(|_| rule.lookup.is_none()) {
        for placeholder in target.template.placeholders().filter(|placeholder| placeholder.filters.is_empty()) {
            let column = table.find(&target.template.columns[placeholder.column]).map(|column| &table.columns[column]);
            if let Some(name) = column
                .filter(|column| column.ignores_case && matches!(column.kind, Kind::Text { .. }))
                .map(|column| &column.name)
            {
                report.note("warning", format_args!(
                    "rule {}: `{name}` is case-insensitive, so the application may cache one row under keys that differ in case; lower-case them there, and write {{{name}|lower}}",
                    rule.name
                ));
            }
        }
    }
}

fn check_cascades(report: &mut Report, database: &Database<Db>) {
    // A replica logs what its primary sent, and an older primary leaves the cascades out.
    let server = &database.source.server;
    if server.logs_own_cascades() && server.is_writable() {
        return;
    }
    let catalog = database.catalog();
    let tables = catalog.names().iter().filter_map(|name| catalog.entry(name)?.relation.table());
    for table in tables {
        for (rule, trigger, scope) in sweeping_cascades(&catalog, table) {
            let change = if trigger == Change::Delete { "delete from" } else { "change of a key in" };
            let keys = if scope == Scope::All { "all its keys" } else { "it for keys whose row is gone" };
            report.note("warning", format_args!(
                "rule {}: each {change} {} cascades with no rows in the log, and sweeps {keys}; key it by the foreign key's columns, or change the children first",
                rule.name, table.name
            ));
        }
    }
}

/// Samples Redis for keys that no rule covers, and for keys that a rule would wrongly take.
async fn check_keys(report: &mut Report, actions: &Actions<Db, Redis>) -> Result<()> {
    let (mut uncovered, mut owned) = (BTreeMap::<_, usize>::new(), BTreeMap::<_, Vec<_>>::new());
    for key in actions.cache.store.sample(KEYS_SAMPLED).await?.into_iter().filter(|key| !actions.plan.is_protected(key))
    {
        match actions.database.best_owner(&key) {
            Some(target) => owned.entry(target).or_default().push(key),
            None => *uncovered.entry(skeleton(&key).0.join("*")).or_default() += 1,
        }
    }
    for (id, keys) in owned.iter().filter(|(id, _)| !actions.plan.target(**id).is_field()) {
        let (items, target): (Vec<_>, _) = (
            keys.iter().take(KEYS_PER_TEMPLATE).map(|key| Item::named(Origin::of(*id), key)).collect(),
            actions.plan.target(*id),
        );
        let values = actions.cache.read_present(&items).await?;
        let has_free_text = actions.database.catalog().facts(*id).has_free_text();
        let are_rowless: Vec<_> = if has_free_text {
            let values: Vec<_> = values.iter().map(|(item, value)| (*item, value)).collect();
            actions.database.are_rows(target, &values).await?.into_iter().map(|is_row| is_row == Some(false)).collect()
        } else {
            actions
                .database
                .judge(&values, true)
                .await?
                .into_iter()
                .map(|judged| judged.row == Standing::Gone)
                .collect()
        };
        let rowless: BTreeSet<_> = values
            .iter()
            .zip(are_rowless)
            .filter(|(_, is_rowless)| *is_rowless)
            .map(|((item, _), _)| printable(item.name))
            .collect();
        let examples = rowless.iter().take(5).cloned().collect::<Vec<_>>().join(", ");
        let (rule, count, sampled) = (&target.rule.name, rowless.len(), items.len());
        if count > 0 && has_free_text {
            report.note("note", format_args!(
                "rule {rule}: sweeps will spare {count} of {sampled} sampled keys, which have no row and don't read as one ({examples})"
            ));
        } else if count > 0 {
            report.note("warning", format_args!(
                "rule {rule}: a sweep would take {count} of {sampled} sampled keys that have no row ({examples}); if they aren't cached rows, list them under `protect`"
            ));
        }
    }
    let mut uncovered = Vec::from_iter(uncovered);
    uncovered.sort_by_key(|(_, count)| std::cmp::Reverse(*count));
    for (glob, count) in uncovered.into_iter().take(20) {
        report
            .note("note", format_args!("no rule covers {} ({count} of the sampled keys)", printable(glob.as_bytes())));
    }
    Ok(())
}
