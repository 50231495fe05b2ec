//! Validates JWTs against cached keys.

use std::time::Duration;

use jsonwebtoken::{Algorithm, Validation, errors::ErrorKind};
use model::user::TokenError;
use secrets::Cached;

/// A replaced key stops working within this time.
pub const KEY_CACHE_TTL: Duration = Duration::from_secs(300);
/// The cache TTL after a signature failure: the key may be new, but invalid tokens must not each cause a reload.
pub const MIN_KEY_CACHE_TTL: Duration = Duration::from_secs(5);

pub fn build_validation(algorithm: Algorithm, issuer: &str, audience: &str) -> Validation {
    let mut validation = Validation::new(algorithm);
    validation.set_required_spec_claims(&["exp", "iss", "aud", "sub"]);
    validation.set_issuer(&[issuer]);
    validation.set_audience(&[audience]);
    validation.leeway = 0;
    validation.validate_nbf = true;
    validation
}

/// Calls `decode`, and retries once with reloaded keys on `InvalidSignature`. `hint` is appended to the error message.
pub async fn verify_with_cached_keys<
    T: Clone,
    Claims,
    F: Future<Output = Result<T, TokenError>>,
>(
    keys: &Cached<T>,
    load_keys: impl Fn() -> F,
    decode: impl Fn(T) -> jsonwebtoken::errors::Result<Claims>,
    hint: &str,
) -> Result<Claims, TokenError> {
    let mut decoded = decode(keys.get_or_load(KEY_CACHE_TTL, &load_keys).await?);
    if decoded
        .as_ref()
        .is_err_and(|error| *error.kind() == ErrorKind::InvalidSignature)
    {
        decoded = decode(keys.get_or_load(MIN_KEY_CACHE_TTL, &load_keys).await?);
    }
    decoded.map_err(|error| {
        let problem = match error.kind() {
            ErrorKind::ExpiredSignature => "has expired",
            ErrorKind::InvalidSignature | ErrorKind::InvalidAlgorithm => {
                "was not signed for this deployment"
            }
            ErrorKind::ImmatureSignature => "is not valid yet",
            _ => "is not a JWT with the required claims, and this deployment's `iss` and `aud`",
        };
        TokenError::Rejected(format!("the token {problem}; {hint}"))
    })
}
