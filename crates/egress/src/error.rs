//! Request errors. The messages are shown to the user who supplied the URL.

use std::{error::Error as StdError, io, iter};

use rustls::CertificateError;

#[derive(Clone, Debug, thiserror::Error)]
pub enum Error {
    /// The allowlist denied the address, and nothing was sent.
    #[error("{0}")]
    Denied(String),
    #[error("the request timed out")]
    Timeout,
    #[error("the certificate is not valid: {0}")]
    Certificate(CertificateError),
    /// No connection was made, so nothing was sent.
    #[error("{0}")]
    Unreachable(String),
    #[error("{0}")]
    Failed(String),
}

impl From<reqwest::Error> for Error {
    fn from(error: reqwest::Error) -> Self {
        let error = error.without_url();
        let mut root_message = String::new();
        for cause in iter::successors(Some(&error as &dyn StdError), |&error| get_source(error)) {
            if let Some(egress_error) = cause.downcast_ref::<Self>() {
                return egress_error.clone();
            }
            if let Some(rustls::Error::InvalidCertificate(certificate_error)) = cause.downcast_ref()
            {
                return Self::Certificate(certificate_error.clone());
            }
            root_message = cause.to_string();
        }
        if error.is_connect() {
            Self::Unreachable(root_message)
        } else {
            Self::Failed(root_message)
        }
    }
}

/// `io::Error::source` skips the error that it wraps.
fn get_source<'a>(error: &'a (dyn StdError + 'static)) -> Option<&'a (dyn StdError + 'static)> {
    match error.downcast_ref().and_then(io::Error::get_ref) {
        Some(wrapped) => Some(wrapped),
        None => error.source(),
    }
}
