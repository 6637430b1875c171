//! The one place that decides between trying again and stopping, and that knows the cure for a server's refusal.

use anyhow::Error;

/// A mistake in the config, the grants or a server's settings. Its text names the cause and the cure.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
pub struct NeedsPerson(pub String);

/// The binlog can't be read on from the position that was asked for.
#[derive(Debug, thiserror::Error)]
#[error("the binlog is purged, reset or incomplete: {0}")]
pub struct LogLost(pub String);

/// Another server answers at the source's address, or the same one with other settings.
#[derive(Debug, thiserror::Error)]
#[error("the source is another MySQL server now, or has other settings")]
pub struct SourceChanged;

/// Which of the two servers failed; given as an error's context.
#[derive(Debug, thiserror::Error)]
pub enum Side {
    #[error("MySQL at {0}")]
    Mysql(String),
    #[error("Redis at {0}")]
    Redis(String),
}

impl Side {
    pub fn label(&self) -> &'static str {
        match self {
            Self::Mysql(_) => "mysql",
            Self::Redis(_) => "redis",
        }
    }
}

/// The error code, if a MySQL server refused something.
pub fn mysql_code(error: &Error) -> Option<u16> {
    error.chain().find_map(|cause| match cause.downcast_ref() {
        Some(mysql_async::Error::Server(refusal)) => Some(refusal.code),
        _ => None,
    })
}

/// Whether the source failed in a way that asking it again may mend.
pub fn is_mysql(error: &Error) -> bool {
    matches!(error.downcast_ref(), Some(Side::Mysql(_))) && !error.is::<SourceChanged>()
}

/// What a person has to do, for the errors that waiting doesn't mend.
fn cure(error: &Error) -> Option<&'static str> {
    let by_mysql = || match mysql_code(error)? {
        1045 | 1698 | 1130 | 1820 | 1862 | 3118 | 4151 => Some(
            "check the user and password in the URL, that the account is unlocked and may log in from this host, \
             and that it has REPLICATION SLAVE",
        ),
        1044 | 1142 | 1143 | 1227 => {
            Some("run: GRANT SELECT, REPLICATION SLAVE, REPLICATION CLIENT ON *.* TO <the account>")
        }
        1049 => Some("take the database off the end of the URL, or correct it"),
        1298 => Some("load the server's time zone tables, or give mysql.time_zone as an offset like \"+08:00\""),
        3159 => Some("the server requires TLS, so take ssl-mode=disabled off the URL"),
        _ => None,
    };
    let by_redis = || {
        let refusal = error.chain().find_map(|cause| cause.downcast_ref::<redis::RedisError>())?;
        match refusal.code() {
            Some("NOPERM") => Some("allow the Redis user this command, the rules' keys and channels, and ~unstale:*"),
            Some("NOAUTH" | "WRONGPASS") => Some("check the user and password in redis.url"),
            _ if refusal.kind() == redis::ErrorKind::AuthenticationFailed => {
                Some("check the user and password in redis.url")
            }
            _ if refusal.to_string().contains("switch database") => Some("correct the database number in redis.url"),
            _ => None,
        }
    };
    // MySQL answers a user that it doesn't know with a plugin chosen at random.
    let by_plugin = || {
        use mysql_async::DriverError::{CleartextPluginDisabled, UnknownAuthPlugin};
        let is_unsupported = matches!(
            error.downcast_ref(),
            Some(mysql_async::Error::Driver(UnknownAuthPlugin { .. } | CleartextPluginDisabled))
        );
        (is_unsupported || mysql_code(error) == Some(1524)).then_some(
            "check the user in the URL; if it exists, run: ALTER USER <the account> IDENTIFIED WITH caching_sha2_password BY <its password>",
        )
    };
    // OpenSSL's verdict reaches us through three libraries, and only its text survives all of them.
    let by_tls = || {
        format!("{error:#}").contains("certificate verify failed").then_some(
            "name the CA that signed the server's certificate (ssl-ca= for MySQL, SSL_CERT_FILE for Redis), \
             and use a host name that the certificate lists",
        )
    };
    let by_tls_version = || {
        let text = format!("{error:#}");
        (text.contains("unsupported protocol") || text.contains("alert protocol version")).then_some(
            "the server's TLS is older than this host allows; upgrade the server, or add ssl-mode=disabled to the URL",
        )
    };
    by_mysql().or_else(by_plugin).or_else(by_redis).or_else(by_tls).or_else(by_tls_version)
}

/// Whether to stop rather than try again. A daemon that has once followed the log never stops by itself, since a
/// person can mend the server while it waits, and its lag raises the alarm.
pub fn needs_person(error: &Error) -> bool {
    error.is::<NeedsPerson>() || cure(error).is_some()
}

/// The cause and, where one is known, the cure.
pub fn describe(error: &Error) -> String {
    let mut text = String::new();
    for cause in error.chain().map(ToString::to_string) {
        if !text.contains(&cause) {
            text += if text.is_empty() { "" } else { ": " };
            text += &cause;
        }
    }
    cure(error).map_or_else(|| text.clone(), |cure| format!("{text}; {cure}"))
}

/// Bytes that can't be understood. The caller sweeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("{0}")]
pub struct Malformed(pub &'static str);

#[cfg(test)]
mod tests {
    use super::*;

    fn refusal(code: u16) -> Error {
        let refusal = mysql_async::ServerError { code, message: "refused".into(), state: String::new() };
        Error::from(mysql_async::Error::Server(refusal)).context(Side::Mysql("db:3306".into()))
    }

    #[test]
    fn a_missing_grant_stops_with_its_cure_and_a_busy_server_is_retried() {
        assert!(needs_person(&refusal(1227)) && describe(&refusal(1227)).contains("GRANT SELECT"));
        assert!(!needs_person(&refusal(1040)));
        assert!(!needs_person(&std::io::Error::from(std::io::ErrorKind::ConnectionRefused).into()));
    }
}
