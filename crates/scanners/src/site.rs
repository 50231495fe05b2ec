//! A scan's HTTP client: limited to one origin, to `CONCURRENCY` requests at a time, and by the deadline.

use std::time::Duration;

use egress::{Client, Error};
use futures::{StreamExt, stream};
use model::{compile_once, scan_target::parse_web_url};
use tokio::{net::TcpStream, sync::Semaphore, time::sleep};
use url::{Position, Url};

use crate::{
    Request,
    collector::{Collector, sanitize_text},
    deadline::Deadline,
    page::Page,
    signatures::contains_any,
};

pub const CONCURRENCY: usize = 6;
const MAX_REQUEST_COUNT: u32 = 5000;
const MAX_REDIRECT_COUNT: usize = 8;
const MAX_BODY_BYTES: usize = 4 << 20;
const MAX_RETRY_COUNT: usize = 2;
const REQUEST_TIMEOUT: Duration = Duration::from_secs(15);

pub struct Site {
    pub target: Url,
    pub collector: Collector,
    pub deadline: Deadline,
    /// Set if certificate verification failed, in which case `client` does not verify.
    pub certificate_error: Option<rustls::CertificateError>,
    client: Client,
    permits: Semaphore,
}

impl Site {
    /// Fetches `request.target`. Fails if it is unreachable or unavailable.
    pub async fn open(request: &Request) -> Result<(Self, Page), String> {
        let mut site = Self::new(request)?;
        let first_request = egress::Request::get(site.target.clone());
        let mut result = site.fetch_page(first_request.clone()).await;
        if let Err(Error::Certificate(error)) = result {
            site.certificate_error = Some(error);
            site.client = Client::without_certificate_verification(request.allowlist.clone())
                .map_err(sanitize_text)?;
            result = site.fetch_page(first_request).await;
        }
        match result {
            Ok(page) if !is_unavailable(&page) => Ok((site, page)),
            Ok(page) => Err(format!(
                "{} is unavailable: it returned {}",
                sanitize_text(&site.target),
                page.response.status
            )),
            Err(error) => Err(format!(
                "{} could not be reached: {}",
                sanitize_text(&site.target),
                sanitize_text(error)
            )),
        }
    }

    fn new(request: &Request) -> Result<Self, String> {
        let deadline = Deadline::from_timeout(request.timeout);
        let mut target = parse_web_url(&request.target)
            .map_err(|error| format!("the target {}", sanitize_text(error)))?;
        target.set_fragment(None);

        Ok(Self {
            target,
            collector: Collector::default(),
            certificate_error: None,
            client: Client::new(request.allowlist.clone()).map_err(sanitize_text)?,
            deadline,
            permits: Semaphore::new(CONCURRENCY),
        })
    }

    pub fn is_in_scope(&self, url: &Url) -> bool {
        url.scheme() == self.target.scheme()
            && url.origin() == self.target.origin()
            && !has_userinfo(url)
    }

    /// Some sites change state on GET. Returns `false` and records a note if `url` names an action, such as `logout`.
    pub fn is_safe_to_request(&self, url: &Url) -> bool {
        const VERBS: &str = "(log|sign)[_-]?(out|off)|delete|remove|destroy|purge|revoke|unsubscribe|shutdown|restart";
        let action_pattern = compile_once!(&format!("[^a-zA-Z](?i:{VERBS})([^a-z]|$)"));
        let is_safe =
            *url == self.target || !action_pattern.is_match(url[Position::BeforePath..].as_bytes());
        if !is_safe {
            self.collector.record_note(format_args!(
                "{url} was not requested, since it looks like an action"
            ));
        }
        is_safe
    }

    /// If the target redirects to another origin, the scan has no page to inspect.
    pub fn record_cross_origin_redirect(&self, page: &Page) {
        if let Some(next_url) = page
            .get_redirect_url()
            .filter(|next_url| !self.is_in_scope(next_url))
        {
            self.collector.record_skipped(
                &page.url,
                format_args!("it redirects outside the target's origin, to {next_url}"),
            );
        }
    }

    pub async fn get(&self, url: &Url) -> Option<Page> {
        self.send(egress::Request::get(url.clone())).await
    }

    pub async fn get_with_redirects(&self, url: &Url) -> Option<Page> {
        self.follow_redirects(self.get(url).await?, |_| {}).await
    }

    /// Records an error, an unavailable page or a truncated body in `ScanReport::not_reached`.
    pub async fn send(&self, request: egress::Request) -> Option<Page> {
        let url = request.url.clone();
        let page = self
            .fetch_page(request)
            .await
            .map_err(|error| self.collector.record_skipped(&url, error))
            .ok()?;
        if is_unavailable(&page) {
            self.collector
                .record_skipped(url, format_args!("it returned {}", page.response.status));
            return None;
        }
        Some(page)
    }

    /// Follows same-origin redirects, calling `inspect` on each response. Returns the last response.
    pub async fn follow_redirects(&self, mut page: Page, inspect: impl Fn(&Page)) -> Option<Page> {
        let start_url = page.url.clone();
        for _ in 0..=MAX_REDIRECT_COUNT {
            inspect(&page);
            let Some(next_url) = page
                .get_redirect_url()
                .filter(|next_url| self.is_in_scope(next_url) && self.is_safe_to_request(next_url))
            else {
                return Some(page);
            };
            drop(page);
            page = self.get(&next_url).await?;
        }
        self.collector.record_skipped(
            start_url,
            format_args!("it redirects in a loop, or more than {MAX_REDIRECT_COUNT} times"),
        );
        None
    }

    pub async fn connect(&self) -> Result<TcpStream, Error> {
        self.client.connect(&self.target).await
    }

    /// Runs one phase of a scan until the deadline. On timeout, the findings recorded so far are kept.
    pub async fn run_phase<T>(&self, phase: &str, future: impl Future<Output = T>) -> Option<T> {
        let result = self.deadline.run_bounded(future).await;
        if result.is_none() {
            self.collector.record_skipped(phase, "the scan timed out");
        }
        result
    }

    async fn fetch_page(&self, request: egress::Request) -> Result<Page, Error> {
        if !self.is_in_scope(&request.url) {
            return Err(Error::Denied(
                "it is outside the target's origin".to_owned(),
            ));
        }
        let request = egress::Request {
            timeout: REQUEST_TIMEOUT,
            max_body_bytes: MAX_BODY_BYTES,
            ..request
        };
        let page = self
            .deadline
            .run_bounded(self.send_with_retries(request))
            .await
            .unwrap_or(Err(Error::Timeout))?;
        if page.response.is_truncated && is_text(&page) {
            self.collector.record_skipped(
                &page.url,
                format_args!("only its first {} MB were read", MAX_BODY_BYTES >> 20),
            );
        }
        Ok(page)
    }

    /// A throttled request holds its permit during the `Retry-After` delay, which slows the entire scan.
    async fn send_with_retries(&self, request: egress::Request) -> Result<Page, Error> {
        let _permit = self.permits.acquire().await;
        let mut retries = 0..MAX_RETRY_COUNT;
        loop {
            if !self.collector.try_count_request(MAX_REQUEST_COUNT) {
                return Err(Error::Failed(format!(
                    "a scan makes at most {MAX_REQUEST_COUNT} requests"
                )));
            }
            let page = match self.client.send(request.clone()).await {
                // A server may close a keep-alive connection just as it is reused.
                Err(Error::Failed(_) | Error::Unreachable(_)) if retries.next().is_some() => {
                    continue;
                }
                result => Page {
                    url: request.url.clone(),
                    response: result?,
                },
            };
            let retry_after_seconds = page
                .header("retry-after")
                .and_then(|seconds| seconds.parse().ok());
            match (page.status(), retry_after_seconds) {
                (429, _) | (503, Some(_)) if retries.next().is_some() => {
                    sleep(Duration::from_secs(retry_after_seconds.unwrap_or(1))).await
                }
                _ => return Ok(page),
            }
        }
    }
}

/// Runs `CONCURRENCY` futures at a time, which bounds the number of bodies in memory.
pub async fn run_concurrently(futures: Vec<impl Future>) {
    stream::iter(futures)
        .buffer_unordered(CONCURRENCY)
        .count()
        .await;
}

fn has_userinfo(url: &Url) -> bool {
    !url.username().is_empty() || url.password().is_some()
}

/// These statuses are transient, and say nothing about the requested page.
fn is_unavailable(page: &Page) -> bool {
    matches!(page.status(), 408 | 429 | 502..=504)
}

fn is_text(page: &Page) -> bool {
    contains_any(
        page.header("content-type").unwrap_or("text"),
        &["text", "json", "xml", "script", "yaml"],
    )
}
