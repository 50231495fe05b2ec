//! An OAuth client, and an issuer of workloads' JWTs.

use std::collections::HashMap;

use axum::{
    Json, Router,
    http::{HeaderMap, Request},
    routing::get,
};
use base64::{Engine, prelude::BASE64_URL_SAFE_NO_PAD};
use jsonwebtoken::{Algorithm, EncodingKey, Header};
use serde_json::{Value, json};
use url::{Url, form_urlencoded::Serializer};

use crate::{
    client::{Client, TestResponse},
    json::{as_string, merge_json},
    network::serve_on_loopback,
};

pub const REDIRECT_URI: &str = "https://client.example/callback";
/// The example of RFC 7636, appendix B.
pub const CODE_VERIFIER: &str = "dBjftJeZ4CVP-mB92K27uhbUJU1p1r_wW1gFWFOEjXk";
const CODE_CHALLENGE: &str = "E9Melhoa2OwvFrEMTJguCHaoeK1t8URWbuGJSstw-cM";

fn encode_form(fields: &Value) -> String {
    let pairs = fields
        .as_object()
        .unwrap()
        .iter()
        .filter_map(|(name, value)| Some((name, value.as_str()?)));
    Serializer::new(String::new()).extend_pairs(pairs).finish()
}

/// `overrides` replaces parameters of a valid request.
pub fn build_authorization_path(client_id: &str, overrides: Value) -> String {
    let defaults = json!({
        "response_type": "code", "client_id": client_id, "redirect_uri": REDIRECT_URI, "state": "a b&c",
        "code_challenge": CODE_CHALLENGE, "code_challenge_method": "S256",
    });
    format!(
        "/console/authorize?{}",
        encode_form(&merge_json(defaults, overrides))
    )
}

impl Client {
    /// Returns the client's id.
    pub async fn register_client(&self, redirect_uris: Value) -> String {
        let metadata = json!({ "client_name": "Chat", "redirect_uris": redirect_uris });
        as_string(
            &self
                .send_request(Request::post("/oauth/register"), metadata.to_string())
                .await
                .expect_success()["client_id"],
        )
    }

    pub async fn request_tokens(&self, fields: Value) -> TestResponse {
        self.send_request(Request::post("/oauth/token"), encode_form(&fields))
            .await
    }

    pub async fn submit_consent(&self, path: &str, agent: &Client) -> TestResponse {
        let form = self.load_form(path, "/console/authorize").await;
        self.submit_form(&form.add("decision", "allow").set("agent_id", &agent.id))
            .await
    }

    /// Consents as this user, and returns the parameters that redeem the code. `path` is relative to `/api/v1`.
    pub async fn get_code(&self, agent: &Client, path: &str) -> Value {
        let client_id = self.register_client(json!([REDIRECT_URI])).await;
        let metadata_request = Request::get(format!(
            "/.well-known/oauth-protected-resource/api/v1{path}"
        ));
        let resource = self
            .send_request(metadata_request, "")
            .await
            .expect_success()["resource"]
            .take();
        let response = self
            .submit_consent(
                &build_authorization_path(&client_id, json!({ "resource": resource })),
                agent,
            )
            .await;
        let location = Url::parse(response.headers["location"].to_str().unwrap()).unwrap();
        let parameters: HashMap<_, _> = location.query_pairs().collect();
        assert_eq!(parameters["state"], "a b&c");
        json!({
            "grant_type": "authorization_code", "code": parameters["code"], "code_verifier": CODE_VERIFIER,
            "client_id": client_id, "redirect_uri": REDIRECT_URI, "resource": resource,
        })
    }

    /// Returns `agent` with an access token, and the parameters that refresh it.
    pub async fn connect_client(&self, agent: &Client, path: &str) -> (Client, Value) {
        let redemption = self.get_code(agent, path).await;
        let tokens = self
            .request_tokens(redemption.clone())
            .await
            .expect_success();
        let refresh = json!({ "grant_type": "refresh_token", "refresh_token": tokens["refresh_token"], "client_id": redemption["client_id"] });
        (
            agent.with_credential(&as_string(&tokens["access_token"])),
            refresh,
        )
    }

    /// The status of a standard MCP call of `grc.list_frameworks`.
    pub async fn get_mcp_status(&self) -> u16 {
        self.post("/mcp", json!({ "jsonrpc": "2.0", "id": 1, "method": "tools/call", "params": { "name": "grc_list_frameworks" } })).await.status
    }
}

pub struct MockIssuer {
    pub url: String,
    key: EncodingKey,
}

impl MockIssuer {
    pub async fn start() -> Self {
        let pair = rcgen::KeyPair::generate_for(&rcgen::PKCS_ECDSA_P256_SHA256).unwrap();
        let [x, y] = [1..33, 33..65]
            .map(|range| BASE64_URL_SAFE_NO_PAD.encode(&pair.public_key_raw()[range]));
        let jwks = json!({ "keys": [{ "kty": "EC", "crv": "P-256", "x": x, "y": y }] });
        let get_metadata = async |headers: HeaderMap| {
            let url = api::http::get_origin(&headers);
            Json(json!({ "issuer": url, "jwks_uri": format!("{url}/keys") }))
        };
        let routes = Router::new()
            .route("/.well-known/openid-configuration", get(get_metadata))
            .route("/keys", get(Json(jwks)));
        Self {
            url: serve_on_loopback(routes).await,
            key: EncodingKey::from_ec_der(&pair.serialize_der()),
        }
    }

    /// Signs a JWT as GitHub Actions would for `acme/api`, with `overrides`.
    pub fn sign_token(&self, audience: &str, overrides: Value) -> String {
        let claims = json!({
            "iss": self.url, "aud": audience, "sub": "repo:acme/api:ref:refs/heads/main", "repository": "acme/api", "ref": "refs/heads/main",
            "exp": jsonwebtoken::get_current_timestamp() + 300,
        });
        jsonwebtoken::encode(
            &Header::new(Algorithm::ES256),
            &merge_json(claims, overrides),
            &self.key,
        )
        .unwrap()
    }

    pub fn build_rule(&self) -> Value {
        json!({ "issuer": self.url, "claims": { "repository": "acme/api", "ref": "refs/heads/main" } })
    }
}

pub fn build_assertion_grant(assertion: &str) -> Value {
    json!({ "grant_type": "urn:ietf:params:oauth:grant-type:jwt-bearer", "assertion": assertion })
}
