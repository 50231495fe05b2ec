//! Converts between HTTP messages and API Gateway's payload format 2.0.

use axum::{
    body::Body,
    http::{Response, request::Parts},
};
use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Map, Value, json};

use crate::{json::as_string, template::ACCOUNT};

/// A request extension that holds the PEM of the client's TLS certificate.
#[derive(Clone)]
pub struct ClientCertificate(pub String);

pub fn build_event(request: &Parts, body: &[u8]) -> Value {
    let join_header_values = |name: &str, separator| {
        request
            .headers
            .get_all(name)
            .iter()
            .map(|value| value.to_str().unwrap())
            .collect::<Vec<_>>()
            .join(separator)
    };
    let names = request
        .headers
        .keys()
        .map(|name| name.as_str())
        .filter(|name| *name != "cookie");
    let mut headers: Map<_, _> = names
        .map(|name| (name.to_owned(), join_header_values(name, ",").into()))
        .collect();
    let host = headers
        .entry("host")
        .or_insert("abc123.execute-api.us-east-1.amazonaws.com".into())
        .clone();
    headers.extend([
        ("x-forwarded-proto".to_owned(), "https".into()),
        ("x-forwarded-for".to_owned(), "127.0.0.1".into()),
    ]);
    let path = percent_encoding::percent_decode_str(request.uri.path()).decode_utf8_lossy();
    let query = request.uri.query().unwrap_or_default();
    let mut event = json!({
        "version": "2.0", "routeKey": "$default", "rawPath": path, "rawQueryString": query, "headers": headers,
        "requestContext": {
            "accountId": ACCOUNT, "apiId": "abc123", "domainName": host, "domainPrefix": "abc123", "requestId": "JKJaXmPLvHcESHA=",
            "routeKey": "$default", "stage": "$default", "time": "31/Jan/2027:09:00:00 +0000", "timeEpoch": 1_801_386_000_000_u64,
            "http": { "method": request.method.as_str(), "path": path, "protocol": "HTTP/1.1", "sourceIp": "127.0.0.1", "userAgent": "test" },
        },
        "isBase64Encoded": false,
    });
    for (name, value) in url::form_urlencoded::parse(query.as_bytes()) {
        let parameter = &mut event["queryStringParameters"][&*name];
        *parameter = parameter
            .as_str()
            .map_or(value.to_string(), |previous| format!("{previous},{value}"))
            .into();
    }
    if request.headers.contains_key("cookie") {
        event["cookies"] = join_header_values("cookie", "; ").split("; ").collect();
    }
    // API Gateway encodes a body as base64 unless its content type is textual.
    if ["application/json", "text/"]
        .iter()
        .any(|prefix| join_header_values("content-type", ",").starts_with(prefix))
    {
        event["body"] = String::from_utf8_lossy(body).into();
    } else if !body.is_empty() {
        event["body"] = BASE64_STANDARD.encode(body).into();
        event["isBase64Encoded"] = true.into();
    }
    if let Some(ClientCertificate(pem)) = request.extensions.get() {
        event["requestContext"]["authentication"]["clientCert"] = json!({
            "clientCertPem": pem, "subjectDN": "CN=agent", "issuerDN": "CN=authority", "serialNumber": "a1",
            "validity": { "notBefore": "Jan  1 00:00:00 2027 GMT", "notAfter": "Jan  1 00:00:00 2037 GMT" },
        });
    }
    event
}

pub fn parse_response(payload: &Value) -> Response<Body> {
    let mut response = Response::builder().status(payload["statusCode"].as_u64().unwrap() as u16);
    for (name, value) in payload["headers"].as_object().into_iter().flatten() {
        response = response.header(name, as_string(value));
    }
    for cookie in payload["cookies"].as_array().into_iter().flatten() {
        response = response.header("set-cookie", as_string(cookie));
    }
    let body = payload["body"].as_str().unwrap_or_default();
    let body = if payload["isBase64Encoded"] == true {
        BASE64_STANDARD.decode(body).unwrap()
    } else {
        body.into()
    };
    response.body(body.into()).unwrap()
}
