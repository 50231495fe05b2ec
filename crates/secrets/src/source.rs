//! Reads and replaces a secret: in Secrets Manager on AWS, or in a file in local mode.

use std::{
    env, fs,
    io::{self, Write},
    path::{Path, PathBuf},
};

use aws_sdk_secretsmanager::Client;
use aws_types::SdkConfig;
use rand::distr::{Alphanumeric, SampleString};
use secrecy::{ExposeSecret, SecretString};
use tempfile::NamedTempFile;

const MIN_KEY_LENGTH: usize = 32;

pub enum Source {
    File(PathBuf),
    Manager { client: Client, id: String },
}

pub fn generate_secret() -> String {
    Alphanumeric.sample_string(&mut rand::rng(), 64)
}

impl Source {
    /// The file that the variable `<name>_FILE` names, or else the secret that `<name>_ID` names.
    pub fn from_env(name: &str, config: &SdkConfig) -> Result<Self, String> {
        match (
            env::var_os(format!("{name}_FILE")),
            env::var(format!("{name}_ID")),
        ) {
            (Some(path), _) => Ok(Self::File(path.into())),
            (None, Ok(id)) => Ok(Self::from_secret_id(config, id)),
            (None, Err(_)) => Err(format!("the environment variable {name}_ID is not set")),
        }
    }

    pub fn from_secret_id(config: &SdkConfig, id: String) -> Self {
        Self::Manager {
            client: Client::new(config),
            id,
        }
    }

    pub async fn read(&self) -> io::Result<SecretString> {
        let text = match self {
            Self::File(path) => fs::read_to_string(path).map_err(|error| add_path(path, error))?,
            Self::Manager { client, id } => client
                .get_secret_value()
                .secret_id(id)
                .send()
                .await
                .map_err(io::Error::other)?
                .secret_string
                .unwrap_or_default(),
        };
        Ok(text.trim().into())
    }

    /// Reads a signing key, which must have at least `MIN_KEY_LENGTH` characters.
    pub async fn read_key(&self) -> io::Result<SecretString> {
        Some(self.read().await?)
            .filter(|secret| secret.expose_secret().len() >= MIN_KEY_LENGTH)
            .ok_or_else(|| {
                io::Error::other(format!(
                    "a signing secret must be text of at least {MIN_KEY_LENGTH} characters"
                ))
            })
    }

    /// Replaces the value atomically.
    pub async fn replace(&self, secret: &SecretString) -> io::Result<()> {
        match self {
            Self::File(path) => replace_file(path, secret).map_err(|error| add_path(path, error)),
            Self::Manager { client, id } => client
                .put_secret_value()
                .secret_id(id)
                .secret_string(secret.expose_secret())
                .send()
                .await
                .map(drop)
                .map_err(io::Error::other),
        }
    }
}

fn replace_file(path: &Path, secret: &SecretString) -> io::Result<()> {
    let mut file = NamedTempFile::new_in(path.with_file_name(""))?;
    file.write_all(secret.expose_secret().as_bytes())?;
    file.as_file().sync_all()?;
    file.persist(path)?;
    Ok(())
}

fn add_path(path: &Path, error: io::Error) -> io::Error {
    io::Error::new(error.kind(), format!("{}: {error}", path.display()))
}
