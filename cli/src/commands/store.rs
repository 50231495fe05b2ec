//! `countersign store`: serves the embedded store on a socket, for functions in other processes.

use std::net::SocketAddr;

use api::http::{Service, get_header};
use axum::{
    Router,
    body::Bytes,
    extract::DefaultBodyLimit,
    http::{HeaderMap, StatusCode, header::CONTENT_TYPE},
    response::IntoResponse,
    routing::post,
};
use model::text::sha256_hex;

use super::{local_options::LocalOptions, prelude::*};
use crate::local::{EmbeddedStore, TABLE_PREFIX, server};

const MAX_BODY_BYTES: usize = 16 << 20;

#[derive(Args)]
pub struct StoreCommand {
    /// The address to listen on
    #[arg(long, default_value = "127.0.0.1:8000")]
    listen: SocketAddr,
    #[command(flatten)]
    pub local_options: LocalOptions,
}

impl StoreCommand {
    pub async fn run(self) -> Result<()> {
        let options = self.local_options;
        let directory = DataDirectory::open(&options.data)?;
        let _lock = directory.lock()?;
        let (listener, url) = server::bind_listener(self.listen).await?;
        let (store, streams) = EmbeddedStore::open(&directory.database_path())?;
        let config = store.sdk_config();
        let workers = options.build_workers(&config, &directory, None).await?;
        let transfer_routes = crate::local::build_transfer_routes().with_state(workers.app.clone());
        let _worker_tasks = workers.start(Some((store.clone(), streams)));

        let key_id = generate_secret();
        let [networks, roles] = options.format_egress_variables();
        let jwt_secret_path = directory.jwt_secret_path();
        let mut variables = String::new();
        for (name, value) in [
            ("AWS_ENDPOINT_URL_DYNAMODB", url.as_str()),
            ("AWS_REGION", "us-east-1"),
            ("AWS_ACCESS_KEY_ID", &key_id),
            ("AWS_SECRET_ACCESS_KEY", "unused"),
            ("AWS_EC2_METADATA_DISABLED", "true"),
            ("TABLE_PREFIX", TABLE_PREFIX),
            ("JWT_SECRET_FILE", &jwt_secret_path.to_string_lossy()),
            (
                "GATEWAY_KEY_FILE",
                &directory.gateway_key_path().to_string_lossy(),
            ),
            ("FILES_DIRECTORY", &directory.files_path().to_string_lossy()),
            ("FILES_ORIGIN", &url),
            ("PUBLIC_URL", "http://127.0.0.1:9000"),
            ("SCAN_NETWORKS", &networks),
            ("SCAN_ROLES", &roles),
        ] {
            // Parsers of env files split an unquoted value at a space or an equals sign.
            variables += &format!("{name}={}\n", shlex::try_quote(value)?);
        }
        let env_path = directory.replace_file("lambda.env", &variables)?;
        println!(
            "The store is serving at {url}. In another terminal, from the repository's root:\n\n  \
             cargo lambda watch -A 127.0.0.1 --disable-cors --env-file {}",
            shlex::try_quote(&env_path.to_string_lossy())?
        );

        let key_hash = sha256_hex(key_id);
        let handler = move |headers, body| handle_request(store, key_hash, headers, body);
        let routes = Router::new()
            .route("/", post(handler))
            .layer(DefaultBodyLimit::max(MAX_BODY_BYTES));
        server::serve_until_interrupted(listener, Service::new(routes.merge(transfer_routes))).await
    }
}

/// Authenticates by the random access key id, because any local program or web page can connect.
async fn handle_request(
    store: EmbeddedStore,
    key_hash: String,
    headers: HeaderMap,
    body: Bytes,
) -> impl IntoResponse {
    let key_id = get_header(&headers, "authorization")
        .and_then(|value| value.split_once("Credential="))
        .and_then(|(_, scope)| scope.split('/').next());
    let (status, json) = if key_id.is_some_and(|key_id| sha256_hex(key_id) == key_hash) {
        let target = get_header(&headers, "x-amz-target").unwrap_or_default();
        store.handle_request(target, body).await
    } else {
        let error = r#"{"__type":"UnrecognizedClientException","message":"use the AWS_ACCESS_KEY_ID of lambda.env"}"#;
        (StatusCode::FORBIDDEN, error.to_owned())
    };
    (status, [(CONTENT_TYPE, "application/x-amz-json-1.0")], json)
}
