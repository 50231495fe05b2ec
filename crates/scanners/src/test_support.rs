use proptest::test_runner::{Config, RngSeed};

pub fn build_proptest_config() -> Config {
    Config {
        rng_seed: RngSeed::Fixed(1),
        cases: 128,
        failure_persistence: None,
        ..Config::default()
    }
}
