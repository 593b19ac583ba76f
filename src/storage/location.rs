//! The spellings of a location, and the one form in which locations are compared.

use boathouse_base::error::{Error, Result};

pub(super) const AZURE_PREFIX: &str = "abfss://";

/// One spelling for every location: `/a/b`, `s3://bucket/a/b`, `gs://bucket/a/b` or
/// `abfss://container@account.dfs.domain/a/b`, with no trailing slash.
///
/// On S3 and GCS, `a//b` and `a/b` are two keys, so repeated slashes stay.
pub fn normalize(location: &str) -> Result<String> {
    let refuse = |cause: &str| Error::invalid(format!("bad location '{}': {cause}", location.escape_debug()));
    let (mut normal, path) = match location.split_once(':').filter(|_| !location.starts_with('/')) {
        None => (String::new(), location),
        Some((scheme, rest)) => match (scheme.to_ascii_lowercase().as_str(), rest.strip_prefix("//")) {
            ("file", None) => (String::new(), rest),
            ("file", Some(rest)) => (String::new(), rest.strip_prefix("localhost").unwrap_or(rest)),
            (scheme @ ("s3" | "s3a" | "s3n" | "gs" | "abfs" | "abfss" | "wasb" | "wasbs"), Some(rest)) => {
                let (authority, path) = rest.find('/').map_or((rest, "/"), |slash| rest.split_at(slash));
                match scheme {
                    "s3" | "s3a" | "s3n" => (bucket_root("s3", authority)?, path),
                    "gs" => (bucket_root("gs", authority)?, path),
                    _ => (container_root(authority)?, path),
                }
            }
            _ => {
                let scheme = scheme.escape_debug();
                return Err(Error::unsupported(format!(
                    "'{scheme}:' locations are not supported. Use a path, s3://, gs:// or abfss://."
                )));
            }
        },
    };
    if !normal.is_empty()
        && path.split_once('?').is_some_and(|(_, query)| query.split('&').any(|it| it.starts_with("sig=")))
    {
        return Err(Error::invalid("a location cannot hold a shared access signature. Give that as 'adls.sas-token'."));
    }
    if !path.starts_with('/') {
        return Err(refuse("it must be an absolute path, or an s3://, gs:// or abfss:// URL"));
    }
    if path.chars().any(|c| c.is_ascii_control()) {
        return Err(refuse("it holds a control character"));
    }
    let keeps_slashes = !normal.is_empty() && !normal.starts_with(AZURE_PREFIX);
    for segment in path.split('/').skip(1).filter(|segment| *segment != "." && (keeps_slashes || !segment.is_empty())) {
        if segment == ".." {
            return Err(refuse("'..' is not allowed"));
        }
        normal.push('/');
        normal.push_str(segment);
    }
    normal.truncate(normal.trim_end_matches('/').len());
    Ok(if normal.is_empty() { "/".into() } else { normal })
}

fn is_name(name: &str) -> bool {
    !name.is_empty() && name.chars().all(|c| c.is_ascii_alphanumeric() || "-._".contains(c))
}

/// The name becomes part of a host name. It is not echoed, since it may be `key:secret@bucket`.
fn bucket_root(scheme: &str, bucket: &str) -> Result<String> {
    if !is_name(bucket) {
        return Err(Error::invalid(format!("{scheme}:// needs a bucket name of letters, digits, '-' and '.'")));
    }
    Ok(format!("{scheme}://{bucket}"))
}

/// An account's `blob` and `dfs` hosts serve the same files.
fn container_root(authority: &str) -> Result<String> {
    let (container, host) = authority.split_once('@').unwrap_or_default();
    match host.to_ascii_lowercase().splitn(3, '.').collect::<Vec<_>>()[..] {
        [account, "dfs" | "blob", domain] if [container, account, domain].into_iter().all(is_name) => {
            Ok(format!("{AZURE_PREFIX}{container}@{account}.dfs.{domain}"))
        }
        _ => Err(Error::invalid("an Azure location must be abfss://CONTAINER@ACCOUNT.dfs.core.windows.net/PATH")),
    }
}

/// Like [`normalize`], but with no repeated slashes in any store, as Hadoop's paths and some stores have it.
pub fn collapse(location: &str) -> Result<String> {
    let normal = normalize(location)?;
    let Some((scheme, path)) = normal.split_once("://") else { return Ok(normal) };
    let segments: Vec<_> = path.split('/').filter(|segment| !segment.is_empty()).collect();
    Ok(format!("{scheme}://{}", segments.join("/")))
}

/// Whether `location` is `folder` or lies under it, however either is spelled.
pub fn is_within(location: &str, folder: &str) -> bool {
    matches!((collapse(location), collapse(folder)), (Ok(location), Ok(folder)) if below(&location, &folder).is_some())
}

/// What follows `folder` in `location`: nothing, or a path with a leading slash. Both are normalized.
pub(super) fn below<'a>(location: &'a str, folder: &str) -> Option<&'a str> {
    location.strip_prefix(folder.trim_end_matches('/')).filter(|rest| rest.is_empty() || rest.starts_with('/'))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn spellings_agree_and_nothing_is_decoded() {
        for local in ["/a/b %2F#1", "file:/a/b %2F#1/", "file:///a//./b %2F#1", "file://localhost/a/b %2F#1"] {
            assert_eq!(normalize(local).unwrap(), "/a/b %2F#1");
        }
        assert_eq!(normalize("s3a://b/ø/").unwrap(), "s3://b/ø");
        assert_eq!(normalize("s3://b").unwrap(), "s3://b");
        assert_eq!(normalize("GS://b/a/").unwrap(), "gs://b/a");
        assert_eq!(normalize("wasbs://c@A.blob.x.net/a//b").unwrap(), "abfss://c@a.dfs.x.net/a/b");
    }

    #[test]
    fn only_buckets_keep_repeated_slashes() {
        assert_eq!(normalize("s3a://b//a//c//").unwrap(), "s3://b//a//c");
        assert_eq!(collapse("s3a://b//a//c//").unwrap(), "s3://b/a/c");
        assert!(is_within("s3://b/a//c/d", "s3://b//a/c"));
    }

    #[test]
    fn bad_locations_are_refused() {
        for bad in [
            "a/b",
            "/a/../b",
            "file://host/a",
            "hdfs://n/a",
            "s3:///a",
            "s3://k:hidden@b/a",
            "abfss://c@a.dfs.x/../p?sv=1&sig=hidden",
            "gs://b/p?sig=hidden",
            "abfss://k:hidden@a.dfs.b/a",
            "abfs://c/a",
            "/a\n",
        ] {
            assert!(!normalize(bad).unwrap_err().to_string().contains("hidden"));
        }
    }

    #[test]
    fn a_folder_holds_whole_segments_only() {
        assert!(is_within("file:/a/b/c", "/a/b/") && is_within("/a/b", "file:///a/b") && is_within("/a", "/"));
        assert!(!is_within("/a/bc", "/a/b") && !is_within("/a/b/../c", "/a/b") && !is_within("s3://a/b", "/"));
    }
}
