//! Opens containers of Azure Storage, through its Blob API.

use std::sync::Arc;

use async_trait::async_trait;
use boathouse_base::error::{Error, Result};
use object_store::azure::{AzureAccessKey, AzureAuthorizer, AzureCredential, MicrosoftAzure, MicrosoftAzureBuilder};
use object_store::client::{HttpClient, HttpConnector, HttpRequest, HttpRequestBody};
use object_store::path::Path;
use percent_encoding::percent_decode_str;
use url::Url;

use crate::StoreOptions;
use crate::bucket::{Bucket, Deleter, failure};
use crate::lease::Scope;
use crate::options::{Key, Kind};
use crate::transport::{Connector, client_options, endpoint_url, retries};

const ENDPOINT: &str = "adls.endpoint";
const CONNECTION_STRING: &str = "adls.connection-string";
const ACCOUNT_NAME: &str = "adls.account-name";
const ACCOUNT_KEY: &str = "adls.account-key";
const SAS_TOKEN: &str = "adls.sas-token";
const TOKEN: &str = "adls.token";
const TENANT_ID: &str = "adls.tenant-id";
const CLIENT_ID: &str = "adls.client-id";
const CLIENT_SECRET: &str = "adls.client-secret";

/// A `*` stands for an account, or for its host name.
pub(super) const KEYS: &[Key] = &[
    Key(ENDPOINT, Kind::Setting, &[]),
    Key(CONNECTION_STRING, Kind::Credential, &["adls.connection-string.*"]),
    Key(ACCOUNT_NAME, Kind::Setting, &["adls.auth.shared-key.account.name"]),
    Key(ACCOUNT_KEY, Kind::Credential, &["adls.auth.shared-key.account.key", "fs.azure.account.key.*"]),
    Key(SAS_TOKEN, Kind::Credential, &["adls.sas-token.*"]),
    Key("adls.sas-token-expires-at-ms", Kind::Expiry, &["adls.sas-token-expires-at-ms.*"]),
    Key(TOKEN, Kind::Credential, &[]),
    Key(TENANT_ID, Kind::Credential, &[]),
    Key(CLIENT_ID, Kind::Credential, &[]),
    Key(CLIENT_SECRET, Kind::Credential, &[]),
];

/// A location names its host, and no token may go to one that is not Azure's.
const DOMAINS: &[&str] =
    &["core.windows.net", "core.chinacloudapi.cn", "core.usgovcloudapi.net", "fabric.microsoft.com"];

/// The keys that a connection string stands for. Any other key stands for itself.
pub(super) fn unpack(name: String, value: String) -> Result<Vec<(String, String)>> {
    let Some(account) = name.strip_prefix(CONNECTION_STRING) else { return Ok(vec![(name, value)]) };
    let mut found: Vec<(&str, String)> = Vec::new();
    // For Java Iceberg it is the URL of the Data Lake API.
    if value.starts_with("http") {
        let (url, token) = value.split_once('?').unwrap_or((&value, ""));
        found.push((ENDPOINT, url.replacen(".dfs.", ".blob.", 1)));
        found.extend((!token.is_empty()).then(|| (SAS_TOKEN, token.into())));
    } else {
        for part in value.split(';').filter(|part| !part.is_empty()) {
            let (field, text) = part.split_once('=').ok_or_else(|| Error::invalid("it is no connection string"))?;
            let name = match field {
                "BlobEndpoint" => ENDPOINT,
                "AccountName" => ACCOUNT_NAME,
                "AccountKey" => ACCOUNT_KEY,
                "SharedAccessSignature" => SAS_TOKEN,
                // A location has the host name, and the other services are not used.
                "DefaultEndpointsProtocol" | "EndpointSuffix" | "QueueEndpoint" | "TableEndpoint" | "FileEndpoint" => {
                    continue;
                }
                _ => {
                    return Err(Error::unsupported(
                        "it takes AccountName, AccountKey, SharedAccessSignature and BlobEndpoint",
                    ));
                }
            };
            found.push((name, text.into()));
        }
    }
    Ok(found.into_iter().map(|(name, value)| (format!("{name}{account}"), value)).collect())
}

/// A key for this account, or else the one that names no other.
fn for_account<'a>(options: &'a StoreOptions, name: &str, account: &str) -> Option<&'a str> {
    let is_meant = options.get(ACCOUNT_NAME).is_none_or(|named| named.eq_ignore_ascii_case(account));
    options.get(&format!("{name}@{account}")).or(options.get(name).filter(|_| is_meant))
}

fn credential(options: &StoreOptions, account: &str) -> Result<Option<AzureCredential>> {
    if let Some(token) = for_account(options, SAS_TOKEN, account) {
        let decode = |text| percent_decode_str(text).decode_utf8_lossy().into_owned();
        let pairs = token.trim_start_matches('?').split('&').filter_map(|pair| pair.split_once('='));
        let pairs = Vec::from_iter(pairs.map(|(key, value)| (decode(key), decode(value))));
        if !pairs.iter().any(|(key, _)| key == "sig") {
            return Err(Error::invalid(format!("{SAS_TOKEN} must be the whole token, such as sv=…&sig=…")));
        }
        return Ok(Some(AzureCredential::SASToken(pairs)));
    }
    if let Some(key) = for_account(options, ACCOUNT_KEY, account) {
        let key = AzureAccessKey::try_new(key).map_err(|_| Error::invalid(format!("{ACCOUNT_KEY} is not Base64")))?;
        return Ok(Some(AzureCredential::AccessKey(key)));
    }
    Ok(options.get(TOKEN).map(|token| AzureCredential::BearerToken(token.into())))
}

fn endpoint(options: &StoreOptions, account: &str, domain: &str) -> Result<Url> {
    match for_account(options, ENDPOINT, account) {
        Some(endpoint) => endpoint_url(ENDPOINT, endpoint.trim_end_matches('/')),
        None if DOMAINS.contains(&domain) => endpoint_url(ENDPOINT, &format!("{account}.blob.{domain}")),
        None => Err(Error::invalid(format!("{domain} is not one of Azure's domains. To use it, set {ENDPOINT}."))),
    }
}

/// `authority` is `container@account.dfs.domain`.
pub(super) fn open(authority: &str, options: &StoreOptions, scope: &Scope, connector: &Connector) -> Result<Bucket> {
    let (container, host) = authority.split_once('@').unwrap_or_default();
    let (account, domain) = host.split_once(".dfs.").unwrap_or_default();
    let endpoint = endpoint(options, account, domain)?;
    let builder = MicrosoftAzureBuilder::new()
        .with_account(account)
        .with_container_name(container)
        .with_endpoint(endpoint.to_string())
        .with_client_options(client_options(Some(&endpoint)))
        .with_http_connector(connector.clone())
        .with_retry(retries());
    let builder = match [CLIENT_ID, CLIENT_SECRET, TENANT_ID].map(|key| options.get(key)) {
        _ if credential(options, account)?.is_some() => {
            let account = account.to_owned();
            builder.with_credentials(scope.provider(move |options| credential(options, &account).ok().flatten()))
        }
        [Some(id), Some(secret), Some(tenant)] => builder.with_client_secret_authorization(id, secret, tenant),
        // The library would ask the instance metadata service.
        _ => {
            return Err(Error::invalid(format!(
                "no keys for the Azure account {account}. Give the catalog {ACCOUNT_KEY}, {SAS_TOKEN} or {TOKEN}, or \
                 {TENANT_ID}, {CLIENT_ID} and {CLIENT_SECRET}."
            )));
        }
    };
    let refuse = |error| Error::invalid(options.redact(format!("cannot open the container {container}: {error}")));
    let store = Arc::new(builder.build().map_err(refuse)?);
    let client = connector.connect(&client_options(Some(&endpoint))).map_err(refuse)?;
    let (account, container) = (account.into(), container.into());
    let deleter = Box::new(BlobDeleter { store: store.clone(), client, endpoint, account, container });
    Ok(Bucket { prefix: format!("abfss://{authority}/"), store: store.clone(), lister: store, deleter: Some(deleter) })
}

/// The library's batches are requests to the whole container, which a token for one folder does not allow.
struct BlobDeleter {
    store: Arc<MicrosoftAzure>,
    client: HttpClient,
    endpoint: Url,
    account: String,
    container: String,
}

#[async_trait]
impl Deleter for BlobDeleter {
    fn client(&self) -> &HttpClient {
        &self.client
    }

    async fn signed_request(&self, path: &Path) -> object_store::Result<HttpRequest> {
        let mut url = self.endpoint.clone();
        let key = path.as_ref().split('/');
        url.path_segments_mut().map_err(|()| failure("bad endpoint"))?.push(&self.container).extend(key);
        let mut request = http::Request::delete(url.as_str()).body(HttpRequestBody::empty()).map_err(failure)?;
        let credential = self.store.credentials().get_credential().await?;
        AzureAuthorizer::new(&credential, &self.account).authorize(&mut request);
        Ok(request)
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::options::tests::options;

    #[test]
    fn both_kinds_of_connection_string_are_read() {
        let java = options(&[("adls.connection-string.a.dfs.core.windows.net", "https://a.dfs.invalid?sig=x")]);
        assert_eq!(endpoint(&java, "a", "core.windows.net").unwrap().as_str(), "https://a.blob.invalid/");
        assert_eq!(for_account(&java, SAS_TOKEN, "a"), Some("sig=x"));
        let python = options(&[(CONNECTION_STRING, "DefaultEndpointsProtocol=https;AccountName=a;AccountKey=aw==;")]);
        assert_eq!(for_account(&python, ACCOUNT_KEY, "a"), Some("aw=="));
        assert!([java, python].iter().all(|options| credential(options, "other").unwrap().is_none()));
    }

    #[test]
    fn a_location_cannot_send_a_token_to_any_host() {
        let endpoint = |domain| endpoint(&StoreOptions::default(), "a", domain);
        assert_eq!(endpoint("core.windows.net").unwrap().as_str(), "https://a.blob.core.windows.net/");
        assert!(endpoint("core.windows.net.invalid").unwrap_err().to_string().contains("not one of Azure's"));
    }
}
