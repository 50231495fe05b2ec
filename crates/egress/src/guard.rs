//! Applies an [`EgressAllowlist`] to URLs and to the addresses that their hosts resolve to.

use std::net::SocketAddr;

use model::egress_policy::EgressAllowlist;
use reqwest::dns::{Addrs, Name, Resolve, Resolving};
use url::Url;

use crate::Error;

#[derive(Clone)]
pub struct Guard(pub EgressAllowlist);

impl Guard {
    /// An IP literal never reaches the resolver, so it is checked here.
    pub fn check_url(&self, url: &Url) -> Result<(), Error> {
        match url.scheme() {
            "http" | "https" => self.0.check_literal(url),
            _ => Err("only http and https URLs can be contacted".to_owned()),
        }
        .map_err(Error::Denied)
    }

    /// The caller connects to exactly these addresses, which prevents DNS rebinding after the check.
    pub async fn resolve_host(&self, host: &str, port: u16) -> Result<Vec<SocketAddr>, Error> {
        let resolved = tokio::net::lookup_host((host, port)).await;
        self.filter_allowed(
            resolved
                .map_err(|_| Error::Unreachable(format!("the name {host} does not resolve")))?
                .collect(),
        )
    }

    /// Fails only if every address is denied, so `localhost` works if just one of its two addresses is allowed.
    fn filter_allowed(&self, mut addresses: Vec<SocketAddr>) -> Result<Vec<SocketAddr>, Error> {
        let denial = addresses
            .iter()
            .find_map(|address| self.0.check_address(address.ip()).err());
        addresses.retain(|address| self.0.check_address(address.ip()).is_ok());
        match denial {
            Some(denial) if addresses.is_empty() => Err(Error::Denied(denial)),
            _ => Ok(addresses),
        }
    }
}

impl Resolve for Guard {
    fn resolve(&self, name: Name) -> Resolving {
        let guard = self.clone();
        Box::pin(async move {
            Ok(Box::new(guard.resolve_host(name.as_str(), 0).await?.into_iter()) as Addrs)
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn private_ip_literals_and_other_schemes_are_denied_without_a_lookup() {
        let check_url =
            |url: &str| Guard(EgressAllowlist::default()).check_url(&url.parse().unwrap());
        let denied_urls = "http://2130706433/ http://0x7f.1/ https://0177.0.0.1/ http://[::ffff:10.0.0.1]/ http://0/ \
            http://[64:ff9b::a00:1]/ http://100.64.0.1/ http://example.com@10.0.0.1/ ftp://example.com/ file:///a";
        for url in denied_urls.split_whitespace() {
            std::assert_matches!(check_url(url), Err(Error::Denied(_)), "{url}");
        }
        assert!(check_url("https://example.com/").is_ok() && check_url("http://1.1.1.1/").is_ok());
    }

    #[test]
    fn only_the_allowed_addresses_of_a_host_are_kept() {
        let public = "1.1.1.1:80".parse().unwrap();
        let private = "10.0.0.1:80".parse().unwrap();
        let guard = Guard(EgressAllowlist::default());
        assert_eq!(
            guard.filter_allowed(vec![private, public]).unwrap(),
            [public]
        );
        std::assert_matches!(guard.filter_allowed(vec![private]), Err(Error::Denied(_)));
    }
}
