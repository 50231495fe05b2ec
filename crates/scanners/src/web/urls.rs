//! Builds and normalises URLs on the target's origin.

use itertools::Itertools;
use url::Url;

/// Replaces the path of `origin` and drops its query. Unlike `Url::join`, cannot change the origin.
pub fn build_url(origin: &Url, directory: &str, path: &str) -> Url {
    let mut url = origin.clone();
    url.set_query(None);
    url.set_path(&format!(
        "{}/{}",
        directory.trim_end_matches('/'),
        path.trim_start_matches('/')
    ));
    url
}

/// Replaces id segments with `{id}`: `/items/1` and `/items/2` both become `/items/{id}`.
pub fn to_path_template(url: &Url) -> String {
    let is_id = |segment: &str| {
        let is_hex = segment.len() >= 16
            && segment
                .bytes()
                .all(|byte| byte.is_ascii_hexdigit() || byte == b'-');
        is_hex || segment.parse::<u64>().is_ok()
    };
    url.path()
        .split('/')
        .map(|segment| if is_id(segment) { "{id}" } else { segment })
        .join("/")
}
