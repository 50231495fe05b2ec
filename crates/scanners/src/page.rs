//! An HTTP response and its request URL.

use egress::Response;
use url::Url;

pub struct Page {
    pub url: Url,
    pub response: Response,
}

impl Page {
    pub fn status(&self) -> u16 {
        self.response.status.as_u16()
    }

    pub fn is_success(&self) -> bool {
        self.response.status.is_success()
    }

    pub fn body(&self) -> &[u8] {
        &self.response.body
    }

    pub fn headers(&self, name: &str) -> impl Iterator<Item = &str> {
        self.response
            .headers
            .get_all(name)
            .iter()
            .filter_map(|value| str::from_utf8(value.as_bytes()).ok())
    }

    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers(name).next()
    }

    /// Whether a browser would render it as HTML. Without `Content-Type`, browsers sniff the body.
    pub fn is_html(&self) -> bool {
        match self.header("content-type") {
            Some(media_type) => media_type.to_ascii_lowercase().contains("html"),
            None => self.body().trim_ascii_start().starts_with(b"<"),
        }
    }

    pub fn is_https(&self) -> bool {
        self.url.scheme() == "https"
    }

    pub fn get_redirect_url(&self) -> Option<Url> {
        self.url
            .join(
                self.header("location")
                    .filter(|_| self.response.status.is_redirection())?,
            )
            .ok()
    }
}
