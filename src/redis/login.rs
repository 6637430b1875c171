//! Opens connections to Redis.

use std::cell::OnceCell;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use redis::aio::MultiplexedConnection;
use redis::{AsyncConnectionConfig, ProtocolVersion, RedisConnectionInfo};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpStream;
use tokio::task::JoinHandle;
use tokio_native_tls::{TlsConnector, native_tls};

use super::Inbox;
use super::topology::Address;
use crate::config::RedisUrl;

const PATIENCE: Duration = Duration::from_secs(3);

/// It is closed when it is dropped, even if Redis still owes it replies.
pub struct Connection {
    pub commands: MultiplexedConnection,
    driver: JoinHandle<()>,
}

impl Drop for Connection {
    fn drop(&mut self) {
        self.driver.abort();
    }
}

/// All that a URL says but the address.
pub struct Login {
    url: RedisUrl,
    /// OpenSSL parses every system certificate for each new connector, which takes a tenth of a second.
    tls: OnceCell<TlsConnector>,
}

impl Login {
    pub fn new(url: &RedisUrl) -> Self {
        Self { url: url.clone(), tls: OnceCell::new() }
    }

    /// With an inbox, it speaks RESP3, and what Redis pushes goes there.
    pub async fn open(&self, (host, port): &Address, inbox: Option<Arc<Inbox>>) -> Result<Connection> {
        let opening = async {
            let socket = TcpStream::connect((&**host, *port)).await?;
            socket.set_nodelay(true)?;
            if self.url.tls {
                self.log_in(self.connector()?.connect(host, socket).await?, inbox).await
            } else {
                self.log_in(socket, inbox).await
            }
        };
        tokio::time::timeout(PATIENCE, opening).await.context("no answer to the login")?
    }

    fn connector(&self) -> Result<&TlsConnector> {
        if let Some(connector) = self.tls.get() {
            return Ok(connector);
        }
        let connector = native_tls::TlsConnector::builder()
            .danger_accept_invalid_certs(self.url.insecure)
            .danger_accept_invalid_hostnames(self.url.insecure)
            .build()?;
        Ok(self.tls.get_or_init(|| connector.into()))
    }

    async fn log_in(
        &self,
        socket: impl AsyncRead + AsyncWrite + Send + Unpin + 'static,
        inbox: Option<Arc<Inbox>>,
    ) -> Result<Connection> {
        let endpoint = &self.url.endpoint;
        let mut settings = RedisConnectionInfo::default().set_db(self.url.database.into()).set_skip_set_lib_name();
        let mut config = AsyncConnectionConfig::new().set_response_timeout(None);
        if !endpoint.user.is_empty() {
            settings = settings.set_username(&endpoint.user);
        }
        if !endpoint.password.is_empty() || !endpoint.user.is_empty() {
            settings = settings.set_password(&endpoint.password);
        }
        if let Some(inbox) = inbox {
            settings = settings.set_protocol(ProtocolVersion::RESP3);
            config = config.set_push_sender(move |push| inbox.deliver(push));
        }
        let (commands, driver) = MultiplexedConnection::new_with_config(&settings, socket, config).await?;
        Ok(Connection { commands, driver: tokio::spawn(driver) })
    }
}
