//! Queries to one server. Each has a deadline, and a connection that reaches another server is an error.

use std::cell::RefCell;
use std::rc::Rc;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use foldhash::HashMap;
use futures_util::future::join_all;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, OptsBuilder};
use tokio::time::timeout;

use super::Server;
use super::server::settings_query;
use super::tls::Tls;
use crate::config::{MysqlConfig, MysqlUrl, SslMode, Zone};
use crate::model::error::{NeedsPerson, Side, SourceChanged, needs_person};
use crate::model::{Charset, Value};
use crate::telemetry::unix_time;

pub const PATIENCE: Duration = Duration::from_secs(5);
const MOST_IDLE: usize = 6;

pub struct Db {
    pub url: MysqlUrl,
    pub server: Server,
    /// Whether `ssl-mode` came to TLS with this server.
    pub tls: bool,
    /// Seconds by which the server's clock is ahead of ours.
    pub skew: f64,
    pub(super) configured_zone: Option<Zone>,
    /// For each `SqlMode`.
    idle: RefCell<[Vec<Conn>; 2]>,
    pub(super) charsets: RefCell<HashMap<String, Charset>>,
}

pub fn text(value: &Value) -> &str {
    value.as_deref().and_then(|bytes| str::from_utf8(bytes).ok()).unwrap_or_default()
}

fn values(row: mysql_async::Row) -> Vec<Value> {
    let value = |value| match value {
        mysql_async::Value::NULL => None,
        mysql_async::Value::Bytes(bytes) => Some(bytes),
        mysql_async::Value::Int(number) => Some(itoa::Buffer::new().format(number).into()),
        mysql_async::Value::UInt(number) => Some(itoa::Buffer::new().format(number).into()),
        other => Some(other.as_sql(true).into_bytes()),
    };
    row.unwrap().into_iter().map(value).collect()
}

/// The `sql_mode` that a connection has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SqlMode {
    /// For the daemon's own statements, whose values must read as the log holds them.
    Plain,
    /// For SQL that a user wrote, which must mean what it means in their client.
    Servers,
}

async fn open(url: &MysqlUrl, zone: Option<&Zone>, tls: bool, mode: SqlMode) -> Result<(Conn, Server)> {
    let options = if tls { Tls::of(url)?.for_queries() } else { OptsBuilder::default() };
    let options = options
        .ip_or_hostname(&url.endpoint.host)
        .tcp_port(url.endpoint.port)
        .user(Some(&url.endpoint.user))
        .pass(Some(&url.endpoint.password))
        .db_name(url.database.as_ref())
        .prefer_socket(false)
        .tcp_keepalive(Some(Duration::from_secs(60)))
        .max_allowed_packet(Some(1 << 30))
        .wait_timeout(Some(3600));
    let opening = async {
        let mut conn = Conn::new(options).await?;
        let mut server = Server::new(conn.query::<(String, String), _>(settings_query()).await?.into_iter().collect());
        let mut setup = String::from(
            "SET NAMES utf8mb4, autocommit = 1, lock_wait_timeout = 1, sql_quote_show_create = 1, \
             sql_select_limit = 18446744073709551615, group_concat_max_len = 67108864",
        );
        if mode == SqlMode::Plain {
            setup += ", sql_mode = ''";
        }
        if let Some(zone) = zone {
            setup += &format!(", time_zone = {}", mysql_async::Value::from(&zone.name).as_sql(false));
        }
        if server.setting("show_gipk_in_create_table_and_information_schema") == "OFF" {
            setup += ", show_gipk_in_create_table_and_information_schema = ON";
        }
        conn.query_drop(setup + "; SET SESSION TRANSACTION ISOLATION LEVEL READ COMMITTED, READ ONLY").await?;
        if server.undo_time().is_some() {
            server.booted = Some(boot_time(&mut conn).await?);
        }
        Ok((conn, server))
    };
    timeout(PATIENCE, opening).await.context("no answer to the login")?
}

/// The clock and the uptime are read in one statement, so that the result is the same to the second each time.
async fn boot_time(conn: &mut Conn) -> Result<i64> {
    conn.query_drop("SHOW GLOBAL STATUS WHERE Variable_name = 'Uptime' AND (@booted := UNIX_TIMESTAMP() - Value)")
        .await?;
    let booted: Option<Option<i64>> = conn.query_first("SELECT CAST(@booted AS SIGNED)").await?;
    Ok(booted.flatten().unwrap_or_default())
}

impl Db {
    /// Without a `zone`, times are in the one that the server gives its clients.
    pub async fn connect(url: &MysqlUrl, zone: Option<&Zone>) -> Result<Rc<Self>> {
        let connecting = async {
            let mut tls = url.ssl_mode != SslMode::Disabled;
            let mut opened = open(url, zone, tls, SqlMode::Plain).await;
            let refusal = opened.as_ref().err().and_then(|error| error.downcast_ref());
            // A handshake that fails is tried again. Only a server that offers no TLS is spoken to without it.
            if let Some(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) = refusal {
                ensure!(
                    url.ssl_mode == SslMode::Preferred,
                    NeedsPerson(
                        "it offers no TLS, which ssl-mode requires; give it a certificate, or use ssl-mode=preferred"
                            .into()
                    )
                );
                tls = false;
                opened = open(url, zone, tls, SqlMode::Plain).await;
            }
            let as_user = |error: anyhow::Error| {
                if needs_person(&error) { error.context(format!("as user {}", url.endpoint.user)) } else { error }
            };
            let (mut conn, server) = opened.map_err(as_user)?;
            let clock: Option<f64> = timeout(PATIENCE, conn.query_first("SELECT @@timestamp")).await??;
            let skew = clock.map_or(0.0, |clock| clock - unix_time());
            Ok(Rc::new(Self {
                url: url.clone(),
                server,
                tls,
                // Less than this is the query's own travel time.
                skew: if skew.abs() < 0.05 { 0.0 } else { skew },
                configured_zone: zone.cloned(),
                idle: RefCell::new([vec![conn], Vec::new()]),
                charsets: RefCell::default(),
            }))
        };
        connecting.await.with_context(|| Side::Mysql(url.endpoint.to_string()))
    }

    /// The first writable server of the list, starting at `current`, or else the first that answers.
    pub async fn connect_to_source(config: &MysqlConfig, current: Option<&MysqlUrl>) -> Result<Rc<Self>> {
        let mut urls: Vec<_> = config.url.iter().collect();
        urls.sort_by_key(|url| Some(*url) != current);
        let (mut read_only, mut errors) = (None, Vec::new());
        for url in urls {
            match Self::connect(url, config.time_zone.as_ref()).await {
                Ok(db) if db.server.is_writable() => return Ok(db),
                Ok(db) => read_only = read_only.or(Some(db)),
                Err(error) => errors.push(error),
            }
        }
        read_only
            .ok_or_else(|| errors.into_iter().rev().max_by_key(needs_person).unwrap_or(anyhow!("mysql.url is empty")))
    }

    /// Those of the listed servers that answer.
    pub async fn connect_to_all(config: &MysqlConfig) -> Vec<Rc<Self>> {
        let attempts = join_all(config.url.iter().map(|url| Self::connect(url, config.time_zone.as_ref()))).await;
        attempts.into_iter().flatten().collect()
    }

    pub fn side(&self) -> Side {
        Side::Mysql(self.url.endpoint.to_string())
    }

    /// For when one connection has failed: the others would each take their time to.
    pub fn drop_connections(&self) {
        self.idle.take();
    }

    async fn open(&self, mode: SqlMode) -> Result<Conn> {
        let (conn, server) = open(&self.url, self.configured_zone.as_ref(), self.tls, mode).await?;
        if server.is_same_as(&self.server) { Ok(conn) } else { Err(SourceChanged.into()) }
    }

    async fn run<T>(
        &self,
        mode: SqlMode,
        limit: Duration,
        job: impl AsyncFn(&mut Conn) -> mysql_async::Result<T>,
    ) -> Result<T> {
        let running = async {
            loop {
                let idle = self.idle.borrow_mut()[mode as usize].pop();
                let was_idle = idle.is_some();
                let mut conn = if let Some(conn) = idle { conn } else { self.open(mode).await? };
                let Ok(result) = timeout(limit, job(&mut conn)).await else {
                    self.drop_connections();
                    // Or the server would go on with a query that nobody waits for.
                    let stopping = async {
                        anyhow::Ok(self.open(mode).await?.query_drop(format!("KILL QUERY {}", conn.id())).await?)
                    };
                    drop(timeout(Duration::from_secs(1), stopping).await);
                    bail!("no answer within {}", humantime::format_duration(limit));
                };
                match result {
                    // The server may have closed a connection that sat idle.
                    Err(ref error) if was_idle && (error.is_fatal() || conn.is_disconnected()) => {
                        self.drop_connections()
                    }
                    Err(error) if error.is_fatal() => return Err(error.into()),
                    result => {
                        let idle = &mut self.idle.borrow_mut()[mode as usize];
                        if idle.len() < MOST_IDLE {
                            idle.push(conn);
                        }
                        return Ok(result?);
                    }
                }
            }
        };
        running.await.with_context(|| self.side())
    }

    /// For the daemon's own short statements.
    pub async fn query(&self, sql: &str) -> Result<Vec<Vec<Value>>> {
        self.run(SqlMode::Plain, PATIENCE, async |conn| conn.query_map(sql, values).await).await
    }

    pub async fn value(&self, sql: &str) -> Result<String> {
        Ok(self.query(sql).await?.first().and_then(|row| row.last()).map(text).unwrap_or_default().into())
    }

    /// Rows by column name, for statements whose columns differ between versions.
    pub async fn records(&self, mode: SqlMode, sql: &str) -> Result<Vec<HashMap<String, String>>> {
        let record = |row: mysql_async::Row| {
            let names: Vec<_> = row.columns_ref().iter().map(|column| column.name_str().to_lowercase()).collect();
            names.into_iter().zip(values(row).iter().map(|value| text(value).into())).collect()
        };
        self.run(mode, PATIENCE, async |conn| conn.query_map(sql, record).await).await
    }

    /// A prepared statement, whose columns must be integers or text.
    pub async fn execute(
        &self,
        mode: SqlMode,
        sql: &str,
        parameters: &[mysql_async::Value],
        limit: Duration,
    ) -> Result<Vec<Vec<Value>>> {
        self.run(mode, limit, async |conn| conn.exec_map(sql, parameters.to_vec(), values).await).await
    }

    /// The columns that a user's statement would give.
    pub async fn describe(&self, sql: &str) -> Result<Vec<mysql_async::Column>> {
        self.run(SqlMode::Servers, PATIENCE, async |conn| Ok(conn.prep(sql).await?.columns().to_vec())).await
    }
}
