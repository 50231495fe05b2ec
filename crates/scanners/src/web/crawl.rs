//! Crawls the origin breadth first, inspecting each page and collecting the URLs to probe.

use std::collections::{BTreeMap, HashMap, HashSet, VecDeque};

use futures::{StreamExt, stream::FuturesUnordered};

use super::{
    checks::CREDENTIAL_IN_URL,
    headers, markup,
    markup::MAX_URL_BYTES,
    passive::inspect_response,
    urls::{build_url, to_path_template},
};
use crate::{prelude::*, site::CONCURRENCY};

const MAX_PAGE_COUNT: usize = 500;
const MAX_PAGES_PER_TEMPLATE: usize = 100;
const MAX_PARAMETER_COUNT: usize = 300;
const INDEX_PATHS: [&str; 2] = ["/robots.txt", "/sitemap.xml"];

const LOGIN_PATTERN: &str = "(?i)(log|sign)[_-]?(in|on)|auth|sso|session";

#[derive(Default)]
pub struct SiteMap {
    /// A sample URL, by path template and parameter name.
    pub parameters: BTreeMap<(String, String), Url>,
    /// A sample URL for each section of the site that may have its own CORS policy.
    pub sections: BTreeMap<String, Url>,
    pub directories: BTreeSet<Url>,
    pub files: BTreeSet<Url>,
}

/// The data that is retained after a page's body is dropped.
struct CrawledPage {
    url: Url,
    is_html: bool,
    is_success: bool,
    links: Vec<Url>,
}

#[derive(Default)]
struct Frontier {
    queue: VecDeque<Url>,
    seen_urls: HashSet<Url>,
    counts_by_template: HashMap<String, usize>,
}

pub async fn crawl_site(site: &Site, first_page: Page, site_map: &mut SiteMap) {
    let mut frontier = Frontier {
        seen_urls: HashSet::from([site.target.clone()]),
        ..Frontier::default()
    };
    site_map.add_parameters(site, &site.target);
    site_map.sections.insert(String::new(), site.target.clone());
    let mut completed = crawl_page(site, first_page).await;
    for index_url in INDEX_PATHS.iter().flat_map(|path| site.target.join(path)) {
        frontier.enqueue(site, index_url);
    }
    let mut in_flight = FuturesUnordered::new();
    loop {
        if let Some(page) = completed {
            site_map.add_page(&page);
            // A redirect's destination may have parameters that no link has.
            site_map.add_parameters(site, &page.url);
            for link in page.links {
                if frontier.enqueue(site, link.clone()) {
                    site_map.add_parameters(site, &link);
                }
            }
        }
        // The second half of the timeout is reserved for the probes.
        while in_flight.len() < CONCURRENCY
            && !site.deadline.is_half_elapsed()
            && let Some(url) = frontier.queue.pop_front()
        {
            in_flight.push(async move { crawl_page(site, site.get(&url).await?).await });
        }
        let Some(next) = in_flight.next().await else {
            break;
        };
        completed = next;
    }
    for url in frontier.queue {
        site.collector.record_skipped(url, "the crawl timed out");
    }
}

async fn crawl_page(site: &Site, page: Page) -> Option<CrawledPage> {
    let is_target = page.url == site.target;
    let page = site
        .follow_redirects(page, |page| inspect_response(&site.collector, page))
        .await?;
    if page.status() >= 500 || (is_target && page.status() >= 400) {
        site.collector.record_obstacle(format_args!(
            "{} answered {}",
            to_path_template(&page.url),
            page.status()
        ));
    } else if is_target
        && page.url != site.target
        && compile_once!(LOGIN_PATTERN).is_match(page.url.path().as_bytes())
    {
        site.collector
            .record_obstacle("The target redirects to a sign-in page");
    }
    let is_index = !is_target && INDEX_PATHS.contains(&page.url.path());
    let markup = if page.is_html() {
        markup::inspect_markup(&site.collector, &page)
    } else {
        markup::Markup::default()
    };
    match page.get_redirect_url() {
        Some(_) if is_target => site.record_cross_origin_redirect(&page),
        Some(next_url) => site.collector.record_note(format_args!(
            "The redirect from {} to {next_url} was not followed",
            page.url
        )),
        None if is_target || (page.is_success() && !is_index) => {
            headers::inspect_security_headers(
                &site.collector,
                &page,
                markup.meta_policy.as_deref(),
            );
        }
        None => {}
    }
    let links = if is_index && !page.is_html() {
        parse_index_urls(&page)
    } else {
        markup.links
    };
    for link in links.iter().filter(|link| site.is_in_scope(link)) {
        // A one-time `token` or the visitor's own session id in a link is not reported.
        let is_secret = |name: &str| {
            secrets::is_credential_name(name)
                && name != "token"
                && !name.to_ascii_lowercase().contains("sess")
        };
        for (name, _) in link
            .query_pairs()
            .filter(|(name, value)| is_secret(name) && secrets::is_plausible_secret(value))
        {
            site.collector.record_finding(
                CREDENTIAL_IN_URL,
                &name,
                &page.url,
                format_args!("a link sends it to {}", link.path()),
            );
        }
    }
    Some(CrawledPage {
        is_html: page.is_html(),
        is_success: page.is_success() && !is_index,
        url: page.url,
        links,
    })
}

/// Extracts the URLs from `robots.txt` or a sitemap.
fn parse_index_urls(page: &Page) -> Vec<Url> {
    let entry_pattern =
        compile_once!(r"(?im)(?:^(?:dis)?allow:|^sitemap:|<loc>)[ \t]*([^\s<*$]+)(?:[\s<]|$)");
    entry_pattern
        .captures_iter(page.body())
        .take(2 * MAX_PAGE_COUNT)
        .flat_map(|entry| {
            page.url
                .join(&String::from_utf8_lossy(&entry[1]).replace("&amp;", "&"))
        })
        .collect()
}

impl Frontier {
    fn enqueue(&mut self, site: &Site, mut url: Url) -> bool {
        url.set_fragment(None);
        let is_new = site.is_in_scope(&url)
            && url.as_str().len() <= MAX_URL_BYTES
            && !self.seen_urls.contains(&url);
        if !is_new || !site.is_safe_to_request(&url) {
            return false;
        }
        // Media files are not inspected, but their directory may have a listing.
        if is_media(&url) {
            return url
                .join(".")
                .is_ok_and(|directory| self.enqueue(site, directory));
        }
        if self.seen_urls.len() >= MAX_PAGE_COUNT {
            site.collector.record_skipped(
                "Further pages",
                format_args!("a crawl visits at most {MAX_PAGE_COUNT}"),
            );
            return false;
        }
        let page_count = self
            .counts_by_template
            .entry(to_path_template(&url))
            .or_default();
        if *page_count >= MAX_PAGES_PER_TEMPLATE {
            site.collector.record_skipped(
                to_path_template(&url),
                format_args!(
                    "a crawl visits at most {MAX_PAGES_PER_TEMPLATE} pages with this path template"
                ),
            );
            return false;
        }
        *page_count += 1;
        self.seen_urls.insert(url.clone());
        self.queue.push_back(url);
        true
    }
}

impl SiteMap {
    fn add_page(
        &mut self,
        CrawledPage {
            url,
            is_html,
            is_success,
            ..
        }: &CrawledPage,
    ) {
        if !is_success {
            return;
        }
        let template = to_path_template(url);
        let top_directory = template
            .rsplit_once('/')
            .and_then(|(directory, _)| directory.split('/').nth(1))
            .unwrap_or_default();
        if !url.path().ends_with(".js") {
            self.sections
                .entry(if *is_html { top_directory } else { &template }.to_owned())
                .or_insert_with(|| url.clone());
        }
        let mut file = url.clone();
        file.set_query(None);
        if !template.contains("{id}") {
            let separators = url.path().match_indices('/').take(4);
            self.directories
                .extend(separators.map(|(end, _)| build_url(url, &url.path()[..end], "")));
            self.files.extend(get_extension(url).map(|_| file));
        }
    }

    fn add_parameters(&mut self, site: &Site, url: &Url) {
        for (name, _) in url.query_pairs().filter(|_| !is_media(url)) {
            let key = (to_path_template(url), name.into_owned());
            if self.parameters.len() >= MAX_PARAMETER_COUNT && !self.parameters.contains_key(&key) {
                return site.collector.record_skipped(
                    "Further parameters",
                    format_args!("at most {MAX_PARAMETER_COUNT} are probed"),
                );
            }
            self.parameters.entry(key).or_insert_with(|| url.clone());
        }
    }
}

fn get_extension(url: &Url) -> Option<&str> {
    Some(url.path().rsplit('/').next()?.rsplit_once('.')?.1)
}

fn is_media(url: &Url) -> bool {
    const MEDIA_EXTENSIONS: &str =
        "avif css eot gif ico jpeg jpg mp3 mp4 otf pdf png svg ttf webm webp woff woff2";
    get_extension(url).is_some_and(|extension| {
        MEDIA_EXTENSIONS
            .split(' ')
            .any(|media| media.eq_ignore_ascii_case(extension))
    })
}
