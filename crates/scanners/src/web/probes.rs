//! Probes one query parameter with non-destructive payloads: an inert tag, an unresolvable URL and two quotes.

use super::{checks::*, html, passive::inspect_response, urls::to_path_template};
use crate::prelude::*;

const MARKER: &str = "csprobe";
/// Closes an attribute value, a comment and each raw-text element, since the value may be reflected in any of them.
const MARKUP_PAYLOAD: &str =
    r#"1" csprobe=1 ' csprobe=1 ></title></textarea></script></style>--><csprobe>"#;
const REDIRECT_HOST: &str = "countersign.invalid";
pub const SQL_QUOTES: &str = "'\"";

static SQL_ERRORS: SignatureSet = SignatureSet::new(&[
    ("MySQL", r"You have an error in your SQL syntax"),
    (
        "PostgreSQL",
        r"(unterminated quoted (string|identifier)|syntax error) at or near|invalid input syntax for ",
    ),
    (
        "SQLite",
        r"unrecognized token: |near \S{2,80}: syntax error|SQLITE_ERROR|sqlite3\.OperationalError",
    ),
    (
        "SQL Server",
        r"Unclosed quotation mark|Incorrect syntax near",
    ),
    ("Oracle", r"\bORA-0[0-9]{4}:"),
    (
        "the database driver",
        r"SQLSTATE\[42[0-9A-Z]{3}\]|java\.sql\.SQLSyntaxErrorException",
    ),
]);

const SCRIPTED_REDIRECT_PATTERN: &str = r#"<script[^<]*\blocation(\.href)?(\s*=\s*|\.(replace|assign)\()["'](https:)?//countersign\.invalid"#;

pub async fn probe_parameter(site: &Site, url: &Url, name: &str) -> Option<()> {
    let subject = format!("{name} at {}", to_path_template(url));
    let markup_url = replace_parameter(url, name, |_| MARKUP_PAYLOAD.to_owned());
    if let Some(tag) = fetch_and_extract(site, &markup_url, |page| {
        page.is_html().then(|| find_injected_tag(page.body()))?
    })
    .await
    {
        site.collector.record_finding(
            REFLECTED_MARKUP,
            &subject,
            &markup_url,
            format_args!("the value made or changed a <{tag}> tag"),
        );
    }
    for destination in [
        format!("https://{REDIRECT_HOST}/"),
        format!("//{REDIRECT_HOST}/"),
    ] {
        let probe_url = replace_parameter(url, name, |_| destination.clone());
        if let Some(mechanism) = fetch_and_extract(site, &probe_url, find_open_redirect).await {
            site.collector.record_finding(
                OPEN_REDIRECT,
                &subject,
                &probe_url,
                format_args!("{mechanism} leads to {destination}"),
            );
            break;
        }
    }
    probe_sql_injection(
        site,
        &subject,
        url,
        &replace_parameter(url, name, |value| format!("{value}{SQL_QUOTES}")),
    )
    .await
}

/// Reports an SQL error only if `probe_url` causes one and `baseline_url` does not.
pub async fn probe_sql_injection(
    site: &Site,
    subject: &str,
    baseline_url: &Url,
    probe_url: &Url,
) -> Option<()> {
    let find_error = |page: &Page| SQL_ERRORS.find(page.body());
    let (database, text) = fetch_and_extract(site, probe_url, find_error).await?;
    if fetch_and_extract(site, baseline_url, |page| Some(find_error(page).is_none())).await? {
        site.collector.record_finding(
            SQL_ERROR,
            subject,
            probe_url,
            format_args!("{database} said: {text}"),
        );
    }
    Some(())
}

async fn fetch_and_extract<T>(
    site: &Site,
    url: &Url,
    extract: impl Fn(&Page) -> Option<T>,
) -> Option<T> {
    let page = site.get(url).await?;
    inspect_response(&site.collector, &page);
    extract(&page)
}

fn replace_parameter(url: &Url, name: &str, transform: impl Fn(&str) -> String) -> Url {
    let mut new_url = url.clone();
    let pairs = url.query_pairs().map(|(key, value)| {
        if key == name {
            (key, transform(&value).into())
        } else {
            (key, value)
        }
    });
    new_url.query_pairs_mut().clear().extend_pairs(pairs);
    new_url
}

/// Uses the tokenizer, because a text search cannot distinguish markup from an escaped value.
fn find_injected_tag(body: &[u8]) -> Option<String> {
    html::parse_tags(body)
        .find(|tag| tag.name == MARKER || tag.get(MARKER).is_some())
        .map(|tag| tag.name)
}

fn find_open_redirect(page: &Page) -> Option<&'static str> {
    let is_redirect_host = |url: Url| url.host_str() == Some(REDIRECT_HOST);
    let is_open_refresh = |content: Option<&str>| {
        content
            .and_then(html::parse_refresh_url)
            .is_some_and(|link| page.url.join(link).is_ok_and(is_redirect_host))
    };
    if page.get_redirect_url().is_some_and(is_redirect_host)
        || is_open_refresh(page.header("refresh"))
    {
        Some("a header")
    } else if !page.is_html() {
        None
    } else if html::parse_tags(page.body()).any(|tag| {
        tag.has_attribute_value("http-equiv", "refresh") && is_open_refresh(tag.get("content"))
    }) {
        Some("a meta tag")
    } else {
        compile_once!(SCRIPTED_REDIRECT_PATTERN)
            .find(page.body())
            .map(|_| "a script")
    }
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    const HTML_CONTEXTS: [&str; 7] = [
        "<p>@</p>",
        r#"<input value="@">"#,
        "<a title='@'>",
        "<title>@</title>",
        "<textarea>@</textarea>",
        "<script>let q = '@'</script>",
        "<!-- @ -->",
    ];

    proptest! {
        #![proptest_config(crate::test_support::build_proptest_config())]

        #[test]
        fn the_payload_is_markup_in_every_context_unless_escaped(
            before in "(<b>|</b>|<br/>|[a-z é&]){0,20}",
            context in prop::sample::select(&HTML_CONTEXTS),
        ) {
            let build_page = |value: &str| format!("{before}{}", context.replace('@', value));
            let escaped = MARKUP_PAYLOAD.replace('<', "&lt;").replace('>', "&gt;");
            let escaped = escaped.replace('"', "&quot;").replace('\'', "&#39;");
            prop_assert!(find_injected_tag(build_page(MARKUP_PAYLOAD).as_bytes()).is_some());
            prop_assert_eq!(find_injected_tag(build_page(&escaped).as_bytes()), None);
        }
    }

    #[test]
    fn escaping_only_angle_brackets_allows_attribute_injection() {
        let value = MARKUP_PAYLOAD.replace('<', "&lt;").replace('>', "&gt;");
        assert_eq!(
            find_injected_tag(format!(r#"<input value="{value}">"#).as_bytes()).as_deref(),
            Some("input")
        );
        assert_eq!(
            find_injected_tag(format!("<p>{value}</p>").as_bytes()),
            None
        );
    }
}
