//! Opens connections to the servers of one config, and picks the source among them.

use std::rc::Rc;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use futures_util::future::join_all;
use mysql_async::prelude::Queryable;
use mysql_async::{Conn, DriverError, OptsBuilder};
use tokio::time::timeout;

use super::db::PATIENCE;
use super::error::{cure, failure};
use super::server::settings_query;
use super::tls::TlsCache;
use super::{Db, Server};
use crate::config::{MysqlConfig, MysqlUrl, SslMode};
use crate::model::error::{NeedsPerson, NoAnswer, needs_person};
use crate::telemetry::{Telemetry, unix_time};

/// A clock that seems to be off by less than this many seconds may only show the query's own travel time.
const SMALLEST_SKEW: f64 = 0.05;
const TCP_KEEPALIVE: Duration = Duration::from_secs(60);
/// The driver asks the server for these two settings at each login unless it is given them.
const MAX_ALLOWED_PACKET: usize = 1 << 30;
const WAIT_TIMEOUT_SECONDS: usize = 3600;

pub struct Connector {
    pub config: MysqlConfig,
    pub(super) tls: TlsCache,
    pub(super) telemetry: Rc<Telemetry>,
}

/// The `sql_mode` that a connection has.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum SqlMode {
    /// For the daemon's own statements, whose values must read as the log holds them.
    Plain,
    /// For SQL that a user wrote, which must mean what it means in their client.
    Servers,
}

impl Connector {
    pub fn new(config: &MysqlConfig, telemetry: &Rc<Telemetry>) -> Rc<Self> {
        Rc::new(Self { config: config.clone(), tls: TlsCache::default(), telemetry: telemetry.clone() })
    }

    pub async fn connect(self: &Rc<Self>, url: &MysqlUrl) -> Result<Rc<Db>> {
        self.log_in(url).await.map(Rc::new).map_err(|error| failure(url, error))
    }

    async fn log_in(self: &Rc<Self>, url: &MysqlUrl) -> Result<Db> {
        let mut tls = url.ssl_mode != SslMode::Disabled;
        let mut opened = self.open(url, tls, SqlMode::Plain).await;
        let refusal = opened.as_ref().err().and_then(|error| error.downcast_ref());
        // Only a server that offers no TLS is spoken to without it. A failed handshake is an error, and is retried.
        if let Some(mysql_async::Error::Driver(DriverError::NoClientSslFlagFromServer)) = refusal {
            let cure = "it offers no TLS, which ssl-mode requires; give it a certificate, or use ssl-mode=preferred";
            ensure!(url.ssl_mode == SslMode::Preferred, NeedsPerson(cure.into()));
            tls = false;
            opened = self.open(url, tls, SqlMode::Plain).await;
        }
        let (mut conn, server) = match opened {
            Err(error) if needs_person(&error) || cure(&error).is_some() => {
                return Err(error.context(format!("as user {}", url.endpoint.user)));
            }
            opened => opened?,
        };
        let clock: Option<f64> = timeout(PATIENCE, conn.query_first("SELECT @@timestamp")).await??;
        let skew = clock.map_or(0.0, |clock| clock - unix_time());
        let skew = if skew.abs() < SMALLEST_SKEW { 0.0 } else { skew };
        Ok(Db::new(self.clone(), url.clone(), server, tls, skew, conn))
    }

    /// The first writable server of the list, starting at `current`, or else the first that answers.
    pub async fn connect_to_source(self: &Rc<Self>, current: Option<&MysqlUrl>) -> Result<Rc<Db>> {
        let mut urls: Vec<_> = self.config.url.iter().collect();
        urls.sort_by_key(|url| Some(*url) != current);
        let mut read_only = None;
        let mut errors = Vec::new();
        for url in urls {
            match self.connect(url).await {
                Ok(db) if db.server.is_writable() => return Ok(db),
                Ok(db) => read_only = read_only.or(Some(db)),
                Err(error) => errors.push(error),
            }
        }
        // An error that needs a person says more than one that may pass.
        let most_telling = errors.into_iter().rev().max_by_key(needs_person);
        read_only.ok_or_else(|| most_telling.unwrap_or(anyhow!("mysql.url is empty")))
    }

    /// Those of the listed servers that answer.
    pub async fn connect_to_all(self: &Rc<Self>) -> Vec<Rc<Db>> {
        join_all(self.config.url.iter().map(|url| self.connect(url))).await.into_iter().flatten().collect()
    }

    pub(super) async fn open(&self, url: &MysqlUrl, tls: bool, mode: SqlMode) -> Result<(Conn, Server)> {
        let options = if tls { self.tls.get(url)?.for_queries() } else { OptsBuilder::default() };
        let options = options
            .ip_or_hostname(&url.endpoint.host)
            .tcp_port(url.endpoint.port)
            .user(Some(&url.endpoint.user))
            .pass(Some(&url.endpoint.password))
            .db_name(url.database.as_ref())
            .prefer_socket(false)
            .tcp_keepalive(Some(TCP_KEEPALIVE))
            .max_allowed_packet(Some(MAX_ALLOWED_PACKET))
            .wait_timeout(Some(WAIT_TIMEOUT_SECONDS));
        let opening = async {
            let mut conn = Conn::new(options).await?;
            let mut server =
                Server::new(conn.query::<(String, String), _>(settings_query()).await?.into_iter().collect());
            let mut setup = String::from(
                "SET NAMES utf8mb4, autocommit = 1, lock_wait_timeout = 1, sql_quote_show_create = 1, \
             sql_select_limit = 18446744073709551615, group_concat_max_len = 67108864",
            );
            if mode == SqlMode::Plain {
                setup += ", sql_mode = ''";
            }
            if let Some(zone) = &self.config.time_zone {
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
        timeout(PATIENCE, opening).await.map_err(|_| NoAnswer("to the login".into()))?
    }
}

/// The clock and the uptime are read in one statement, so that the result is the same to the second each time.
async fn boot_time(conn: &mut Conn) -> Result<i64> {
    conn.query_drop("SHOW GLOBAL STATUS WHERE Variable_name = 'Uptime' AND (@booted := UNIX_TIMESTAMP() - Value)")
        .await?;
    let booted: Option<Option<i64>> = conn.query_first("SELECT CAST(@booted AS SIGNED)").await?;
    Ok(booted.flatten().unwrap_or_default())
}
