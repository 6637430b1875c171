//! What `ssl-mode` means, for both kinds of connection.
//!
//! OpenSSL parses every system certificate for each new connector, which would stall the daemon for a tenth of a
//! second. So a connector is kept for as long as its CA file stays the same.

use std::cell::{OnceCell, RefCell};
use std::rc::Rc;

use anyhow::Result;
use mysql_async::{Opts, OptsBuilder, SslOpts};
use tokio_native_tls::native_tls::{Certificate, TlsConnector};

use crate::config::{MysqlUrl, SslMode};
use crate::model::error::NeedsPerson;

pub struct Tls {
    mode: SslMode,
    ca: Option<Vec<u8>>,
    /// Its clones share one connector.
    queries: Opts,
    stream: OnceCell<TlsConnector>,
}

#[derive(Default)]
pub struct TlsCache(RefCell<Vec<Rc<Tls>>>);

impl TlsCache {
    pub fn get(&self, url: &MysqlUrl) -> Result<Rc<Tls>> {
        let read = |file: &std::path::PathBuf| {
            let pem = std::fs::read(file)
                .ok()
                .filter(|pem| Certificate::stack_from_pem(pem).is_ok_and(|found| !found.is_empty()));
            pem.ok_or_else(|| {
                NeedsPerson(format!("can't read a PEM certificate from {}; correct ssl-ca= in the URL", file.display()))
            })
        };
        let mode = url.ssl_mode;
        let ca = url.ssl_ca.as_ref().map(read).transpose()?;
        if let Some(kept) = self.0.borrow().iter().find(|kept| (kept.mode, &kept.ca) == (mode, &ca)).cloned() {
            return Ok(kept);
        }
        let options = SslOpts::default()
            .with_root_certs(ca.iter().map(|pem| pem.clone().into()).collect())
            .with_disable_built_in_roots(ca.is_some() || mode < SslMode::VerifyCa)
            .with_danger_accept_invalid_certs(mode < SslMode::VerifyCa)
            .with_danger_skip_domain_validation(mode < SslMode::VerifyIdentity);
        let new = Rc::new(Tls {
            mode,
            ca,
            queries: OptsBuilder::default().ssl_opts(options).into(),
            stream: OnceCell::new(),
        });
        self.0.borrow_mut().push(new.clone());
        Ok(new)
    }
}

impl Tls {
    pub fn for_queries(&self) -> OptsBuilder {
        OptsBuilder::from_opts(self.queries.clone())
    }

    pub fn for_stream(&self) -> Result<tokio_native_tls::TlsConnector> {
        if let Some(connector) = self.stream.get() {
            return Ok(connector.clone().into());
        }
        let mut builder = TlsConnector::builder();
        for certificate in self.ca.as_deref().map(Certificate::stack_from_pem).transpose()?.unwrap_or_default() {
            builder.add_root_certificate(certificate);
        }
        let connector = builder
            .disable_built_in_roots(self.ca.is_some() || self.mode < SslMode::VerifyCa)
            .danger_accept_invalid_certs(self.mode < SslMode::VerifyCa)
            .danger_accept_invalid_hostnames(self.mode < SslMode::VerifyIdentity)
            .build()?;
        Ok(self.stream.get_or_init(|| connector).clone().into())
    }
}
