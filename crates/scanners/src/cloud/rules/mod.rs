//! Rules based on AWS's Foundational Security Best Practices and the CIS AWS Foundations Benchmark.

mod compute;
mod databases;
mod identity;
mod messaging;
mod network;
mod rule;
mod s3;

use rule::Rule;

pub fn list_rules() -> impl Iterator<Item = &'static Rule> {
    [
        s3::RULES,
        compute::RULES,
        network::RULES,
        identity::RULES,
        databases::RULES,
        messaging::RULES,
    ]
    .into_iter()
    .flatten()
}

#[cfg(test)]
mod tests;
