//! Presigned S3 URLs and POST forms.

use std::{
    collections::BTreeMap,
    io,
    time::{Duration, SystemTime},
};

use aws_credential_types::{
    Credentials,
    provider::{ProvideCredentials, SharedCredentialsProvider},
};
use aws_sigv4::{
    http_request::{
        PercentEncodingMode, SignableBody, SignableRequest, SignatureLocation, SigningSettings,
        UriPathNormalizationMode, sign,
    },
    sign::v4,
};
use aws_types::SdkConfig;
use base64::{Engine, prelude::BASE64_STANDARD};
use jiff::Timestamp;
use model::objects::UploadForm;
use percent_encoding::{AsciiSet, NON_ALPHANUMERIC, utf8_percent_encode};
use serde_json::json;
use url::Url;

pub const FILE_NAME_HEADER: &str = "x-amz-meta-name";
const RESERVED: &AsciiSet = &NON_ALPHANUMERIC
    .remove(b'-')
    .remove(b'_')
    .remove(b'.')
    .remove(b'~');

pub struct Signer {
    bucket: String,
    /// Ends with a slash.
    pub bucket_url: Url,
    region: String,
    credentials: SharedCredentialsProvider,
}

fn format_query<'a>(parameters: impl Iterator<Item = (&'a str, &'a str)>) -> String {
    Vec::from_iter(
        parameters.map(|(name, value)| format!("{name}={}", utf8_percent_encode(value, RESERVED))),
    )
    .join("&")
}

impl Signer {
    pub fn new(config: &SdkConfig, bucket: &str) -> io::Result<Self> {
        let region = config
            .region()
            .ok_or_else(|| io::Error::other("no AWS region is set"))?
            .to_string();
        let bucket_url = match config.endpoint_url() {
            Some(endpoint) => format!("{}/{bucket}/", endpoint.trim_end_matches('/')),
            None => format!(
                "https://{bucket}.s3.{region}.amazonaws.com{}/",
                if region.starts_with("cn-") { ".cn" } else { "" }
            ),
        };
        Ok(Self {
            bucket: bucket.to_owned(),
            bucket_url: bucket_url.parse().map_err(io::Error::other)?,
            region,
            credentials: config
                .credentials_provider()
                .ok_or_else(|| io::Error::other("no AWS credentials are set"))?,
        })
    }

    async fn load_credentials(&self) -> io::Result<Credentials> {
        self.credentials
            .provide_credentials()
            .await
            .map_err(io::Error::other)
    }

    /// An empty `key` addresses the bucket.
    pub async fn sign_url(
        &self,
        method: &str,
        key: &str,
        query: &[(&str, &str)],
        ttl: Duration,
    ) -> io::Result<String> {
        let identity = self.load_credentials().await?.into();
        let mut settings = SigningSettings::default();
        settings.signature_location = SignatureLocation::QueryParams;
        settings.expires_in = Some(ttl);
        settings.percent_encoding_mode = PercentEncodingMode::Single;
        settings.uri_path_normalization_mode = UriPathNormalizationMode::Disabled;
        let parameters = v4::SigningParams::builder()
            .identity(&identity)
            .region(&self.region)
            .name("s3")
            .time(SystemTime::now())
            .settings(settings)
            .build()
            .map_err(io::Error::other)?;
        let format_url = |query| format!("{}{key}?{query}", self.bucket_url);
        let unsigned_url = format_url(format_query(query.iter().copied()));
        let request = SignableRequest::new(
            method,
            &unsigned_url,
            std::iter::empty(),
            SignableBody::UnsignedPayload,
        )
        .map_err(io::Error::other)?;
        let (instructions, _) = sign(request, &parameters.into())
            .map_err(io::Error::other)?
            .into_parts();
        let signature = instructions
            .params()
            .iter()
            .map(|(name, value)| (*name, value.as_ref()));
        Ok(format_url(format_query(
            query.iter().copied().chain(signature),
        )))
    }

    pub async fn sign_form(
        &self,
        key: &str,
        max_bytes: u64,
        redirect_url: Option<&str>,
        ttl: Duration,
    ) -> io::Result<UploadForm> {
        let credentials = self.load_credentials().await?;
        let system_time = SystemTime::now();
        let now = Timestamp::try_from(system_time).map_err(io::Error::other)?;
        let scope = format!(
            "{}/{}/{}/s3/aws4_request",
            credentials.access_key_id(),
            now.strftime("%Y%m%d"),
            self.region
        );
        let date = now.strftime("%Y%m%dT%H%M%SZ").to_string();
        let exact_fields = [
            ("key", Some(key)),
            ("x-amz-algorithm", Some("AWS4-HMAC-SHA256")),
            ("x-amz-credential", Some(&scope)),
            ("x-amz-date", Some(&date)),
            ("x-amz-security-token", credentials.session_token()),
            ("success_action_redirect", redirect_url),
        ];
        let mut fields: BTreeMap<_, _> = exact_fields
            .into_iter()
            .filter_map(|(name, value)| Some((name.to_owned(), value?.to_owned())))
            .collect();
        let mut conditions = vec![
            json!({ "bucket": self.bucket }),
            json!(["content-length-range", 0, max_bytes]),
            json!(["starts-with", format!("${FILE_NAME_HEADER}"), ""]),
        ];
        conditions.extend(fields.iter().map(|(name, value)| json!({ name: value })));
        let expiration = Timestamp::from_second(now.as_second() + ttl.as_secs() as i64)
            .map_err(io::Error::other)?;
        let policy = BASE64_STANDARD.encode(
            json!({ "expiration": format!("{expiration:.3}"), "conditions": conditions })
                .to_string(),
        );
        let signing_key = v4::generate_signing_key(
            credentials.secret_access_key(),
            system_time,
            &self.region,
            "s3",
        );
        fields.insert(
            "x-amz-signature".to_owned(),
            v4::calculate_signature(signing_key, policy.as_bytes()),
        );
        fields.insert("policy".to_owned(), policy);
        // S3 substitutes the name of the uploaded file.
        fields.insert(FILE_NAME_HEADER.to_owned(), "${filename}".to_owned());
        Ok(UploadForm {
            url: self.bucket_url.to_string(),
            fields,
        })
    }
}
