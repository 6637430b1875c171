//! The cures for Redis's refusals.

use anyhow::Error;
use redis::RedisError;

use super::topology::Address;
use crate::model::error::{ServerFailure, Service, cure_for_tls};

pub fn server_name((host, port): &Address) -> String {
    format!("Redis at {host}:{port}")
}

/// Marks an error as that of the server at this address.
pub fn failure(address: &Address, error: Error) -> Error {
    let refusal = error.chain().find_map(|cause| cause.downcast_ref::<RedisError>());
    let cure = refusal.and_then(cure).or_else(|| cure_for_tls(&error));
    error.context(ServerFailure { service: Service::Redis, server: server_name(address), cure })
}

fn cure(refusal: &RedisError) -> Option<&'static str> {
    let is_wrong_login = matches!(refusal.code(), Some("NOAUTH" | "WRONGPASS"))
        || refusal.kind() == redis::ErrorKind::AuthenticationFailed;
    if refusal.code() == Some("NOPERM") {
        Some("allow the Redis user this command, the rules' keys and channels, and ~unstale:*")
    } else if is_wrong_login {
        Some("check the user and password in redis.url")
    } else if refusal.to_string().contains("switch database") {
        Some("correct the database number in redis.url")
    } else {
        None
    }
}
