//! Rules for security groups and subnets.

use std::ops::RangeInclusive;

use crate::cloud::{
    property::{Property, Violation},
    resource::Resource,
};

const SECURITY_GROUPS: &[&str] = &["EC2::SecurityGroup", "EC2::SecurityGroupIngress"];
const ALL_PORTS: RangeInclusive<i64> = 0..=65535;
const SSH_PORT: i64 = 22;
const RDP_PORT: i64 = 3389;
/// Databases, caches, file sharing and remote shells without encryption.
const RISKY_PORTS: [i64; 19] = [
    20, 21, 23, 135, 445, 1433, 1434, 1521, 2049, 2375, 3306, 5432, 5500, 5601, 6379, 9200, 9300,
    11211, 27017,
];

super::rule::rules! {
    ("sg-open-ssh", High, 284, Network, "SSH is open to the internet",
        "Limit port 22 to your own networks, or use Session Manager.")
        for SECURITY_GROUPS, Custom(|group| find_public_ingress(group, |ports| ports.contains(&SSH_PORT)));
    ("sg-open-rdp", High, 284, Network, "Remote desktop is open to the internet",
        "Limit port 3389 to your own networks, or use Session Manager.")
        for SECURITY_GROUPS, Custom(|group| find_public_ingress(group, |ports| ports.contains(&RDP_PORT)));
    ("sg-open-risky-port", Critical, 284, Network, "A database or file-sharing port is open to the internet",
        "Allow only the security groups that need the port.")
        for SECURITY_GROUPS, Custom(|group| find_public_ingress(group, |ports| {
            RISKY_PORTS.iter().any(|port| ports.contains(port))
        }));
    ("sg-open-other-port", Medium, 284, Network, "A port other than 80 and 443 is open to the internet",
        "Limit the rule to your own networks, or put the service behind a load balancer.")
        for SECURITY_GROUPS, Custom(|group| find_public_ingress(group, |ports| {
            let has_dedicated_rule = RISKY_PORTS.iter().chain(&[SSH_PORT, RDP_PORT]).any(|port| ports.contains(port));
            !has_dedicated_rule && ![80..=80, 443..=443].contains(ports)
        }));
    ("subnet-public-ip", Medium, 668, Network, "A subnet gives every instance a public address",
        "Set MapPublicIpOnLaunch to false.")
        for &["EC2::Subnet"], Forbid("MapPublicIpOnLaunch", &["true"]);
}

fn find_public_ingress(
    group: &Resource,
    is_relevant: impl Fn(&RangeInclusive<i64>) -> bool,
) -> Violation {
    let rules = match group.resource_type.as_str() {
        "AWS::EC2::SecurityGroup" => group.get("SecurityGroupIngress"),
        _ => Property::from_root(&group.properties),
    };
    rules.iter_items().find_map(|rule| {
        let check_cidr = |cidr: Property| cidr.report_if(cidr.to_text()?.ends_with("/0"));
        let source = check_cidr(rule.get("CidrIp")).or_else(|| check_cidr(rule.get("CidrIpv6")))?;
        let ports = parse_port_range(&rule).filter(&is_relevant)?;
        Some(format!(
            "{source}, for ports {} to {}",
            ports.start(),
            ports.end()
        ))
    })
}

/// With ICMP, `FromPort` and `ToPort` are not ports.
fn parse_port_range(rule: &Property) -> Option<RangeInclusive<i64>> {
    match rule
        .get("IpProtocol")
        .to_text()?
        .to_ascii_lowercase()
        .as_str()
    {
        "-1" | "all" => Some(ALL_PORTS),
        "tcp" | "6" | "udp" | "17" => {
            Some(rule.get("FromPort").to_integer()?..=rule.get("ToPort").to_integer()?)
        }
        _ => None,
    }
}
