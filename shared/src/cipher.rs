//! AES-256-GCM with a random nonce, for text that is stored.

use aws_lc_rs::aead::{AES_256_GCM, Aad, Nonce, RandomizedNonceKey};
use base64::{Engine, prelude::BASE64_STANDARD};
use sha2::{Digest, Sha256};

use crate::prelude::*;

pub struct Cipher(RandomizedNonceKey);

impl Cipher {
    /// The key is the SHA-256 of `key_material`, which must include a random secret.
    pub fn new(key_material: &[u8]) -> Result<Self> {
        RandomizedNonceKey::new(&AES_256_GCM, &Sha256::digest(key_material))
            .map(Self)
            .map_err(Error::internal)
    }

    /// Returns the nonce and the ciphertext, in base64.
    pub fn encrypt(&self, mut bytes: Vec<u8>) -> Result<String> {
        let nonce = self
            .0
            .seal_in_place_append_tag(Aad::empty(), &mut bytes)
            .map_err(Error::internal)?;
        Ok(BASE64_STANDARD.encode([&nonce.as_ref()[..], &bytes].concat()))
    }

    pub fn decrypt(&self, encoded: &str) -> Result<Vec<u8>> {
        let mut bytes = BASE64_STANDARD.decode(encoded).map_err(Error::internal)?;
        let (nonce, ciphertext) = bytes
            .split_first_chunk_mut::<12>()
            .ok_or_else(|| Error::internal("a ciphertext is too short"))?;
        let plaintext = self.0.open_in_place(
            Nonce::assume_unique_for_key(*nonce),
            Aad::empty(),
            ciphertext,
        );
        Ok(plaintext.map_err(Error::internal)?.to_vec())
    }
}
