//! Evaluates Content-Security-Policy as a browser does: every policy applies, so one strict policy is enough.

const MAX_POLICY_COUNT: usize = 16;

pub struct Policies(Vec<Policy>);

struct Policy(String);

impl Policies {
    pub fn parse<'a>(values: impl Iterator<Item = &'a str>) -> Self {
        let policies = values
            .flat_map(|value| value.split(','))
            .filter(|policy| !policy.trim().is_empty());
        Self(
            policies
                .take(MAX_POLICY_COUNT)
                .map(|policy| Policy(policy.to_ascii_lowercase()))
                .collect(),
        )
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn find_weakness(&self) -> Option<String> {
        self.0
            .iter()
            .map(Policy::find_weakness)
            .collect::<Option<Vec<_>>>()?
            .into_iter()
            .next()
    }

    /// `None` if no policy has `frame-ancestors`.
    pub fn restricts_framing(&self) -> Option<bool> {
        self.0
            .iter()
            .filter_map(|policy| policy.get_sources("frame-ancestors"))
            .map(|sources| !sources.into_iter().any(is_any_host))
            .max()
    }
}

impl Policy {
    fn get_sources(&self, directive: &str) -> Option<Vec<&str>> {
        self.0
            .split(';')
            .map(str::split_ascii_whitespace)
            .find_map(|mut tokens| (tokens.next() == Some(directive)).then(|| tokens.collect()))
    }

    fn find_weakness(&self) -> Option<String> {
        let Some(sources) = self
            .get_sources("script-src")
            .or_else(|| self.get_sources("default-src"))
        else {
            return Some("the policy has neither script-src nor default-src".to_owned());
        };
        // A strict policy may list permissive sources as a fallback for old browsers. Current browsers ignore them.
        let is_strict_dynamic = sources.contains(&"'strict-dynamic'");
        let has_nonce_or_hash = sources
            .iter()
            .any(|source| source.starts_with("'nonce-") || source.starts_with("'sha"));
        let weak_source = sources.into_iter().find(|&source| match source {
            "'unsafe-eval'" => true,
            "'unsafe-inline'" => !has_nonce_or_hash && !is_strict_dynamic,
            _ => !is_strict_dynamic && (source == "data:" || is_any_host(source)),
        });
        weak_source.map(|source| format!("scripts are allowed from {source}"))
    }
}

fn is_any_host(source: &str) -> bool {
    matches!(source, "*" | "http:" | "https:" | "http://*" | "https://*")
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_policy_is_weak_only_if_a_browser_would_run_an_injected_script() {
        for (policy, is_weak) in [
            (
                "default-src 'self'; style-src 'unsafe-inline'; img-src *",
                false,
            ),
            ("default-src *; script-src 'self'", false),
            ("script-src 'nonce-a' 'unsafe-inline'", false),
            (
                "script-src 'nonce-a' 'strict-dynamic' https: 'unsafe-inline'",
                false,
            ),
            ("script-src *, default-src 'none'", false),
            ("script-src 'self'; script-src *", false),
            ("SCRIPT-SRC 'self' 'UNSAFE-INLINE'", true),
            ("script-src 'nonce-a' 'unsafe-eval'", true),
            ("default-src https:", true),
            ("script-src data:", true),
            ("frame-ancestors 'none'", true),
        ] {
            assert_eq!(
                Policies::parse([policy].into_iter())
                    .find_weakness()
                    .is_some(),
                is_weak,
                "{policy}"
            );
        }
    }
}
