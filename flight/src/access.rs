//! Who may call, and in which database.

use base64::Engine;
use base64::prelude::BASE64_STANDARD;
use tonic::{Request, Status};

/// Lets a call in before any of its messages is read.
pub(crate) fn check(request: Request<()>, accepts: impl Fn(&str) -> bool) -> Result<Request<()>, Status> {
    match token(&request) {
        Some(token) if accepts(&token) => Ok(request),
        _ => Err(Status::unauthenticated(
            "send the token from client.toml as `Authorization: Bearer`, or as the password of the user admin",
        )),
    }
}

pub(crate) fn token<T>(request: &Request<T>) -> Option<String> {
    match header(request, "authorization")?.split_once(' ')? {
        ("Bearer", token) => Some(token.into()),
        ("Basic", pair) => {
            // Go's client leaves the padding out.
            let padded = format!("{pair:=<width$}", width = pair.len().next_multiple_of(4));
            Some(String::from_utf8(BASE64_STANDARD.decode(padded).ok()?).ok()?.strip_prefix("admin:")?.into())
        }
        _ => None,
    }
}

/// The database of tables that are named without one.
pub(crate) fn database<T>(request: &Request<T>) -> Option<String> {
    header(request, "database").map(String::from)
}

fn header<'a, T>(request: &'a Request<T>, name: &str) -> Option<&'a str> {
    request.metadata().get(name)?.to_str().ok()
}
