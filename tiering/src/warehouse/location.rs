//! From a path or a URL to a store.

use std::collections::BTreeMap;
use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use lough_common::{Error, Result};
use object_store::aws::AmazonS3Builder;
use object_store::azure::MicrosoftAzureBuilder;
use object_store::gcp::GoogleCloudStorageBuilder;
use object_store::local::LocalFileSystem;
use object_store::path::Path;
use object_store::prefix::PrefixStore;
use object_store::{BackoffConfig, ObjectStore, RetryConfig};

use super::Warehouse;

/// Settings of an object store, under `object_store`'s names, such as `endpoint` and `access_key_id`.
pub type StoreOptions = BTreeMap<String, String>;

/// Rides out a store's hiccup, and still lets a query fail soon in an outage. Background work tries again by itself.
const RETRIES: RetryConfig = RetryConfig {
    backoff: BackoffConfig {
        init_backoff: Duration::from_millis(50),
        max_backoff: Duration::from_secs(2),
        base: 2.0,
    },
    max_retries: 10,
    retry_timeout: Duration::from_secs(45),
};

impl Warehouse {
    /// Opens a local folder, which is created if there is none, or a URL of S3, Google Cloud Storage or
    /// Azure. Those take their settings from the `AWS_`, `GOOGLE_` and `AZURE_` variables of the environment.
    pub fn open(location: &str) -> Result<Self> {
        Self::open_with(location, &StoreOptions::new())
    }

    /// The same, with settings that come before the environment's.
    pub fn open_with(location: &str, options: &StoreOptions) -> Result<Self> {
        let unusable = |error| Error::invalid(format!("cannot use {location:?} as the warehouse: {error}"));
        let opened = match location.split_once(":/").filter(|(scheme, _)| !scheme.contains('/')) {
            None | Some(("file", _)) if !options.is_empty() => {
                Err("a local folder takes no store settings".into())
            }
            None => local(location),
            // Hadoop's tools write `file:/path`.
            Some(("file", path)) if !path.starts_with('/') || path.starts_with("//") => {
                Path::from_url_path(path.trim_start_matches('/'))
                    .map_err(text)
                    .and_then(|path| local(&format!("/{path}")))
            }
            Some((scheme, rest)) => remote(scheme, rest.trim_matches('/'), options),
        };
        opened.map_err(unusable)
    }
}

fn local(folder: &str) -> Result<Warehouse, String> {
    if std::path::Path::new(folder).is_file() {
        return Err("it is a file; give a folder".into());
    }
    let folder =
        std::fs::create_dir_all(folder).and_then(|()| std::fs::canonicalize(folder)).map_err(text)?;
    let store = LocalFileSystem::new_with_prefix(&folder).map_err(text)?;
    let store = store.with_fsync(true).with_automatic_cleanup(true);
    Ok(Warehouse::with_store(Arc::new(store), &folder.to_string_lossy()))
}

fn remote(scheme: &str, rest: &str, options: &StoreOptions) -> Result<Warehouse, String> {
    let (bucket, prefix) = rest.split_once('/').unwrap_or((rest, ""));
    // The builders share no trait.
    macro_rules! build {
        ($builder:ty) => {{
            let mut builder =
                <$builder>::from_env().with_url(format!("{scheme}://{bucket}")).with_retry(RETRIES);
            for (key, value) in options {
                let key = key
                    .replace('-', "_")
                    .parse()
                    .map_err(|_| format!("this store has no setting '{key}'"))?;
                builder = builder.with_config(key, value);
            }
            Arc::new(builder.build().map_err(text)?)
        }};
    }
    // An error says only that it has been done before.
    _ = Arc::unwrap_or_clone(lough_client::transport::crypto_provider()).install_default();
    let store: Arc<dyn ObjectStore> = match scheme {
        "s3" | "s3a" => build!(AmazonS3Builder),
        "gs" => build!(GoogleCloudStorageBuilder),
        "az" | "abfs" | "abfss" => build!(MicrosoftAzureBuilder),
        _ => {
            return Err(
                "give a local path, or a URL that starts with file:///, s3://, gs://, az:// or abfss://"
                    .into(),
            );
        }
    };
    let store = PrefixStore::new(store, Path::parse(prefix).map_err(text)?);
    Ok(Warehouse { is_remote: true, ..Warehouse::with_store(Arc::new(store), &format!("{scheme}://{rest}")) })
}

fn text(error: impl fmt::Display) -> String {
    error.to_string()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_path_and_its_url_are_one_warehouse() {
        let parent = tempfile::tempdir().unwrap();
        let parent = parent.path().display();
        let by_url = Warehouse::open(&format!("file://{parent}/the%20lake/")).unwrap();
        assert_eq!(by_url.location(), Warehouse::open(&format!("{parent}/the lake")).unwrap().location());
    }

    #[test]
    fn other_urls_are_refused() {
        for url in ["hdfs://host/lake", "file://host/lake"] {
            assert!(Warehouse::open(url).unwrap_err().to_string().contains("give a local path"));
        }
    }
}
