//! Where a bucket is, and who calls it.

use std::fmt;
use std::str::FromStr;
use std::sync::Arc;
use std::time::Duration;

use object_store::aws::{AmazonS3Builder, AmazonS3ConfigKey as Key, Checksum};
use object_store::prefix::PrefixStore;
use object_store::{BackoffConfig, ClientConfigKey, ObjectStore, RetryConfig};

use crate::{Cause, Error, PATIENCE, Result};

#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Address {
    pub(crate) bucket: String,
    prefix: String,
}

impl FromStr for Address {
    type Err = &'static str;

    fn from_str(text: &str) -> std::result::Result<Self, Self::Err> {
        let rest = text.trim().strip_prefix("s3://").ok_or("expected s3://BUCKET/PREFIX")?;
        let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
        let prefix = prefix.trim_end_matches('/');
        if bucket.is_empty()
            || !bucket.bytes().all(|it| it.is_ascii_alphanumeric() || b"-._".contains(&it))
        {
            return Err(
                "a bucket's name has only letters, digits, dots and dashes; a server's address goes in AWS_ENDPOINT_URL",
            );
        }
        let path = object_store::path::Path::parse(prefix);
        let path =
            path.map_err(|_| "the prefix has an empty step, `.`, `..` or a control character")?;
        Ok(Self { bucket: bucket.to_owned(), prefix: path.into() })
    }
}

impl fmt::Display for Address {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let slash = if self.prefix.is_empty() { "" } else { "/" };
        write!(f, "s3://{}{slash}{}", self.bucket, self.prefix)
    }
}

impl Address {
    pub(crate) fn connect(&self) -> Result<Arc<dyn ObjectStore>> {
        let wrong = |why: String| Error {
            cause: Cause::Settings,
            message: format!("cannot use {self}: {why}"),
        };
        let settings = AmazonS3Builder::from_env().with_bucket_name(&self.bucket);
        let sources = [
            Key::AccessKeyId,
            Key::WebIdentityTokenFile,
            Key::ContainerCredentialsRelativeUri,
            Key::ContainerCredentialsFullUri,
        ];
        let is_given = |key| settings.get_config_value(key).is_some_and(|it| !it.is_empty());
        let is_unsigned =
            settings.get_config_value(&Key::SkipSignature).is_some_and(|it| it == "true");
        // A recorder that flags calls to the metadata service makes none unasked.
        let uses_role = std::env::var("AWS_EC2_METADATA_DISABLED").is_ok_and(|it| it == "false");
        if !sources.iter().any(is_given) && !is_unsigned && !uses_role {
            return Err(wrong(
                "there are no credentials; set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, \
                 or AWS_EC2_METADATA_DISABLED=false for this machine's role"
                    .into(),
            ));
        }
        let endpoint =
            [Key::S3Endpoint, Key::Endpoint].iter().find_map(|it| settings.get_config_value(it));
        if let Some(endpoint) = &endpoint {
            let url = url::Url::parse(endpoint)
                .ok()
                .filter(|it| ["http", "https"].contains(&it.scheme()));
            if url.is_none() || endpoint.contains(char::is_whitespace) {
                return Err(wrong(
                    "AWS_ENDPOINT_URL is not a URL such as https://s3.example.org".into(),
                ));
            }
        }
        // These go into headers, where the client would panic on them.
        for key in [Key::AccessKeyId, Key::Token, Key::Region] {
            if settings
                .get_config_value(&key)
                .is_some_and(|it| !it.bytes().all(|it| it.is_ascii_graphic()))
            {
                return Err(wrong(format!(
                    "{} has a space or a line break",
                    key.as_ref().to_uppercase()
                )));
            }
        }
        let backoff =
            BackoffConfig { max_backoff: Duration::from_secs(2), ..BackoffConfig::default() };
        let is_plain = endpoint.is_some_and(|it| it.starts_with("http://"));
        let objects = settings
            .with_allow_http(is_plain)
            .with_retry(RetryConfig { backoff, max_retries: 5, retry_timeout: PATIENCE })
            // A large object takes long, so each call has its own limit.
            .with_config(Key::Client(ClientConfigKey::Timeout), "6h")
            // Object Lock takes no write without one.
            .with_checksum_algorithm(Checksum::SHA256)
            .build()
            .map_err(|why| wrong(why.to_string()))?;
        let prefix = object_store::path::Path::parse(&self.prefix).expect("it was parsed before");
        Ok(Arc::new(PrefixStore::new(objects, prefix)))
    }
}
