//! Sends an introspection query to the conventional GraphQL paths.

use egress::Request;
use serde_json::json;

use super::openapi::Operation;
use crate::{
    prelude::*,
    web::{checks::INTROSPECTION, passive::inspect_response, urls::build_url},
};

const INTROSPECTION_QUERY: &str = "{__schema{queryType{name}types{name}}}";

static SCHEMA_RESPONSE: SignatureSet =
    SignatureSet::new(&[("schema", r#""data"\s*:\s*\{\s*"__schema"\s*:\s*\{\s*"\w+""#)]);

pub async fn probe_introspection(site: &Site, operations: &[Operation]) {
    let mut urls: BTreeSet<Url> = ["", "/api", "/v1", site.target.path()]
        .map(|directory| build_url(&site.target, directory, "graphql"))
        .into();
    urls.insert(site.target.clone());
    urls.extend(
        operations
            .iter()
            .map(|operation| &operation.url)
            .filter(|url| has_graphql_path(url))
            .cloned(),
    );
    run_concurrently(urls.iter().map(|url| probe_endpoint(site, url)).collect()).await;
}

async fn probe_endpoint(site: &Site, url: &Url) -> Option<()> {
    let mut get_url = url.clone();
    get_url
        .query_pairs_mut()
        .append_pair("query", INTROSPECTION_QUERY);
    let mut page = site.get_with_redirects(&get_url).await?;
    // The only POST that a scan sends: a read-only query, to a GraphQL path that has rejected it as a GET.
    if matches!(page.status(), 400 | 405) && has_graphql_path(&page.url) {
        page.url.set_query(None);
        let request = Request::post(
            page.url,
            json!({ "query": INTROSPECTION_QUERY }).to_string(),
        );
        page = site
            .send(request.header("content-type", "application/json"))
            .await?;
    }
    inspect_response(&site.collector, &page);
    let (_, text) = SCHEMA_RESPONSE.find(page.body())?;
    site.collector.record_finding(
        INTROSPECTION,
        "",
        url,
        format_args!("{INTROSPECTION_QUERY} returned {text}"),
    );
    Some(())
}

fn has_graphql_path(url: &Url) -> bool {
    url.path().trim_end_matches('/').ends_with("/graphql")
}
