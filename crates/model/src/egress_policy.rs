//! The non-public networks and AWS roles that the operator allows for user-supplied addresses.

use std::net::{IpAddr, Ipv4Addr};

use ipnet::IpNet;
use url::{Host, Url};

/// The allowlists of all organisations. Each entry is `ORG=VALUE`, where the organisation `*` is all of them.
#[derive(Clone, Debug, Default)]
pub struct EgressPolicy {
    networks: Vec<(String, IpNet)>,
    roles: Vec<(String, String)>,
}

/// What one organisation may reach beyond the public internet.
#[derive(Clone, Debug, Default, PartialEq, Eq, Hash)]
pub struct EgressAllowlist {
    pub networks: Vec<IpNet>,
    /// ARNs of read-only roles, one for each account that `cloud_config` may read.
    pub roles: Vec<String>,
}

impl EgressPolicy {
    pub fn from_env() -> Result<Self, String> {
        let read_list = |name| std::env::var(name).unwrap_or_default();
        Self::parse(&read_list("SCAN_NETWORKS"), &read_list("SCAN_ROLES"))
    }

    /// Parses two comma-separated lists of entries.
    pub fn parse(networks: &str, roles: &str) -> Result<Self, String> {
        let parse_network = |cidr: &str| {
            cidr.parse()
                .map_err(|_| format!("`{cidr}` is not a network such as 10.0.0.0/8"))
        };
        Ok(Self {
            networks: parse_pairs(networks, parse_network)?,
            roles: parse_pairs(roles, |arn| Ok(arn.to_owned()))?,
        })
    }

    pub fn get_allowlist(&self, org: &str) -> EgressAllowlist {
        fn select_values<T: Clone>(policy: &[(String, T)], org: &str) -> Vec<T> {
            policy
                .iter()
                .filter(|(entry_org, _)| entry_org == "*" || entry_org == org)
                .map(|(_, value)| value.clone())
                .collect()
        }
        EgressAllowlist {
            networks: select_values(&self.networks, org),
            roles: select_values(&self.roles, org),
        }
    }
}

fn parse_pairs<T>(
    list: &str,
    parse_value: fn(&str) -> Result<T, String>,
) -> Result<Vec<(String, T)>, String> {
    let parse_pair = |entry: &str| match entry.split_once('=') {
        Some((org, value)) => Ok((org.trim().to_owned(), parse_value(value.trim())?)),
        None => Err(format!("`{entry}` must be ORG=VALUE")),
    };
    list.split(',')
        .filter(|entry| !entry.trim().is_empty())
        .map(parse_pair)
        .collect()
}

impl EgressAllowlist {
    /// Checks a URL whose host is an address. A name is checked when it is resolved.
    pub fn check_literal(&self, url: &Url) -> Result<(), String> {
        match url.host() {
            Some(Host::Ipv4(address)) => self.check_address(address.into()),
            Some(Host::Ipv6(address)) => self.check_address(address.into()),
            _ => Ok(()),
        }
    }

    /// Rejects an `address` that is neither public nor in `networks`.
    pub fn check_address(&self, address: IpAddr) -> Result<(), String> {
        let canonical = to_canonical(address);
        if is_within(ALWAYS_BLOCKED, canonical) {
            Err(format!(
                "{address} is a link-local, metadata or reserved address, which is never contacted"
            ))
        } else if is_public(canonical)
            || self
                .networks
                .iter()
                .any(|network| network.contains(&canonical))
        {
            Ok(())
        } else {
            Err(format!(
                "{address} is not a public address; the operator can grant its network with `--scan-network` or the \
                 stack's ScanNetworks parameter"
            ))
        }
    }
}

/// The IPv4 address that a mapped or NAT64 address stands for.
fn to_canonical(address: IpAddr) -> IpAddr {
    match address {
        IpAddr::V6(address_v6) if is_within(&[NAT64], address) => {
            Ipv4Addr::from_bits(address_v6.to_bits() as u32).into()
        }
        other => other.to_canonical(),
    }
}

fn is_public(address: IpAddr) -> bool {
    (address.is_ipv4() || is_within(&[GLOBAL_UNICAST], address)) && !is_within(NOT_PUBLIC, address)
}

#[expect(
    clippy::expect_used,
    reason = "every CIDR is a constant that the tests parse"
)]
fn is_within(cidrs: &[&str], address: IpAddr) -> bool {
    cidrs.iter().any(|cidr| {
        cidr.parse::<IpNet>()
            .expect("a valid CIDR")
            .contains(&address)
    })
}

const NAT64: &str = "64:ff9b::/96";
const GLOBAL_UNICAST: &str = "2000::/3";
/// No allowlist applies to these. `fd00:ec2::/32` holds AWS's metadata service on IPv6.
const ALWAYS_BLOCKED: &[&str] = &[
    "0.0.0.0/8",
    "169.254.0.0/16",
    "224.0.0.0/3",
    "::/128",
    "fe80::/10",
    "fd00:ec2::/32",
    "ff00::/8",
];
const NOT_PUBLIC: &[&str] = &[
    "10.0.0.0/8",
    "100.64.0.0/10",
    "127.0.0.0/8",
    "172.16.0.0/12",
    "192.0.0.0/24",
    "192.0.2.0/24",
    "192.88.99.0/24",
    "192.168.0.0/16",
    "198.18.0.0/15",
    "198.51.100.0/24",
    "203.0.113.0/24",
    "2001::/23",
    "2001:db8::/32",
    "2002::/16",
    "3fff::/20",
];

pub fn is_loopback(url: &Url) -> bool {
    match url.host() {
        Some(Host::Ipv4(address)) => address.is_loopback(),
        Some(Host::Ipv6(address)) => address.is_loopback(),
        other => other == Some(Host::Domain("localhost")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn check_host(allowlist: &EgressAllowlist, host: &str) -> Result<(), String> {
        allowlist.check_literal(&Url::parse(&format!("http://{host}/")).unwrap())
    }

    #[test]
    fn every_built_in_network_is_a_canonical_cidr() {
        for cidr in [ALWAYS_BLOCKED, NOT_PUBLIC, &[NAT64, GLOBAL_UNICAST]].concat() {
            assert_eq!(cidr.parse::<IpNet>().unwrap().trunc().to_string(), cidr);
        }
    }

    #[test]
    fn every_format_of_a_non_public_address_is_rejected() {
        let hosts = "127.0.0.1 127.1 2130706433 0177.0.0.1 0x7f000001 0x7f.1 0 0.1.2.3 10.1.2.3 100.64.0.1 \
            100.127.255.255 172.31.0.1 192.168.0.1 169.254.169.254 2852039166 255.255.255.255 224.0.0.1 [::] [::1] \
            [::ffff:127.0.0.1] [::ffff:a9fe:a9fe] [::10.0.0.1] [64:ff9b::a00:1] [64:ff9b:1::1] [2002:7f00:1::] \
            [2001::1] [fc00::1] [fe80::1] [fd00:ec2::254]";
        for host in hosts.split_whitespace() {
            assert!(
                check_host(&EgressAllowlist::default(), host).is_err(),
                "{host}"
            );
        }
        for host in [
            "1.1.1.1",
            "100.128.0.1",
            "172.32.0.1",
            "[2606:4700::1111]",
            "[64:ff9b::101:101]",
        ] {
            assert_eq!(
                check_host(&EgressAllowlist::default(), host),
                Ok(()),
                "{host}"
            );
        }
    }

    #[test]
    fn a_granted_network_applies_to_its_organisation_and_never_to_link_local() {
        let policy = EgressPolicy::parse("acme=10.0.0.0/8, wide=0.0.0.0/0, wide=::/0", "").unwrap();
        assert!(check_host(&policy.get_allowlist("acme"), "10.1.2.3").is_ok());
        assert!(check_host(&policy.get_allowlist("other"), "10.1.2.3").is_err());
        for host in [
            "169.254.169.254",
            "[::ffff:169.254.100.1]",
            "[64:ff9b::a9fe:a9fe]",
            "[fe80::1]",
            "[fd00:ec2::254]",
        ] {
            assert!(
                check_host(&policy.get_allowlist("wide"), host).is_err(),
                "{host}"
            );
        }
    }
}
