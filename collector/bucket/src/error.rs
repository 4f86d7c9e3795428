//! S3's answers, in words that name the cause.

use crate::{Address, PATIENCE};

#[derive(Clone, Debug, thiserror::Error)]
#[error("{message}")]
pub struct Error {
    pub cause: Cause,
    pub(crate) message: String,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Cause {
    /// The credentials, the bucket's name or the endpoint. Waiting does not help.
    Settings,
    Outage,
}

/// The client keeps a failure's body only in its text.
fn element(error: &object_store::Error, name: &str) -> Option<String> {
    let text = error.to_string();
    Some(text.split_once(&format!("<{name}>"))?.1.split_once('<')?.0.to_owned())
}

pub(crate) fn lacks_bucket(error: &object_store::Error) -> bool {
    element(error, "Code").is_some_and(|it| it == "NoSuchBucket")
}

pub(crate) fn is_absence(error: &object_store::Error) -> bool {
    matches!(error, object_store::Error::NotFound { .. }) && !lacks_bucket(error)
}

impl Error {
    pub(crate) fn of(address: &Address, name: &str, error: Option<object_store::Error>) -> Self {
        use object_store::Error::{PermissionDenied, Unauthenticated};
        let Some(error) = error else {
            let message =
                format!("cannot reach {address}: it gave no answer in {} s", PATIENCE.as_secs());
            return Self { cause: Cause::Outage, message };
        };
        let code = element(&error, "Code").unwrap_or_default();
        let said = element(&error, "Message").map(|it| format!("{code}: {it:.300}"));
        let root = std::iter::successors(Some(&error as &dyn std::error::Error), |it| it.source());
        let said = said.unwrap_or_else(|| {
            format!("{:.300}", root.last().expect("it has a first").to_string())
        });
        let is_denied = matches!(error, PermissionDenied { .. } | Unauthenticated { .. })
            || ["403 Forbidden", "401 Unauthorized"]
                .iter()
                .any(|it| error.to_string().contains(it));
        let message = match code.as_str() {
            "NoSuchBucket" => {
                format!("cannot use {address}: the bucket `{}` does not exist", address.bucket)
            }
            "InvalidAccessKeyId" | "SignatureDoesNotMatch" | "ExpiredToken" | "InvalidToken" => {
                format!(
                    "cannot use {address}: the credentials are wrong; check AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY ({said})"
                )
            }
            "AuthorizationHeaderMalformed" | "PermanentRedirect" => {
                format!("cannot use {address}: check AWS_REGION ({said})")
            }
            _ if is_denied => format!(
                "cannot use {address}: these credentials are denied access to `{name}`, and may be only for reading ({said})"
            ),
            _ => {
                return Self {
                    cause: Cause::Outage,
                    message: format!("cannot reach {address}: {said}"),
                };
            }
        };
        Self { cause: Cause::Settings, message }
    }
}
