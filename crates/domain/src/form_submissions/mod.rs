//! Runs a console form submission at most once, and replays its response to every duplicate.
//!
//! A response can hold an API key, so it is stored encrypted, with a key derived from the
//! submission's content.

use std::time::Instant;

use shared::cipher::Cipher;

use crate::prelude::*;

/// Encrypted and in base64, a response of this size fits an item.
const MAX_RESPONSE_BYTES: usize = 280_000;
/// Longer than an operation waits for its worker, and shorter than Lambda's timeout.
const DUPLICATE_TIMEOUT: Duration = Duration::from_secs(27);
const POLL_INTERVAL: Duration = Duration::from_millis(100);

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
enum SubmissionState {
    /// Holds a random id of the request that is running the submission.
    Running(Uuid),
    Completed,
    /// No response is stored, so a duplicate runs again.
    Released,
}

#[derive(Clone, Serialize, Deserialize)]
struct StoredSubmission {
    id: String,
    state: SubmissionState,
    expires_at: Time,
    #[serde(skip)]
    encrypted_response: String,
}

impl Record for StoredSubmission {
    const KIND: &str = "form_submission";
    const AUDIT: Option<AuditSpec> = None;

    fn id(&self) -> String {
        self.id.clone()
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        Ok(IndexSpec::expiring_at(self.expires_at))
    }

    fn long_text_mut(&mut self) -> Option<&mut String> {
        Some(&mut self.encrypted_response)
    }
}

impl_passive_kind!(StoredSubmission);

pub struct Submission<'a> {
    app: &'a App,
    caller: &'a Caller,
    id: String,
    cipher: Cipher,
}

impl<'a> Submission<'a> {
    /// `content` must be equal for duplicates, and must include a secret of the session.
    pub fn new(app: &'a App, caller: &'a Caller, content: &[u8]) -> Result<Self> {
        Ok(Self {
            app,
            caller,
            id: sha256_hex(Sha256::digest(content)),
            cipher: Cipher::new(content)?,
        })
    }

    /// Returns the response of an earlier duplicate, and waits for one that is running. With
    /// `None`, the caller must run the submission and then call `finish`.
    pub async fn begin(&self) -> Result<Option<Vec<u8>>> {
        let running = SubmissionState::Running(Uuid::new_v4());
        let acquire_submission = async |context: OperationContext| match context
            .find_unchecked::<StoredSubmission>(&self.id)
            .await?
        {
            Some(stored) if stored.state != SubmissionState::Released => Ok(stored),
            _ => self.stage_state(&context, running, String::new()),
        };
        let deadline = Instant::now() + DUPLICATE_TIMEOUT;
        while Instant::now() < deadline {
            let stored = self
                .app
                .run_transaction(
                    self.caller,
                    &AuditContext::new("form_submission"),
                    &acquire_submission,
                )
                .await?;
            match stored.state {
                SubmissionState::Completed => {
                    return self.cipher.decrypt(&stored.encrypted_response).map(Some);
                }
                state if state == running => return Ok(None),
                _ => tokio::time::sleep(POLL_INTERVAL).await,
            }
        }
        bail!(
            Validation,
            "This form was already submitted, and its result is not known. \
                       Check the record before you retry."
        )
    }

    /// Stores `response` for duplicates. With `None`, a duplicate runs again.
    pub async fn finish(&self, response: Option<Vec<u8>>) -> Result<()> {
        let (state, encrypted_response) = match response {
            // It stays `Running`, so a duplicate is told that the result is unknown.
            Some(response) if response.len() > MAX_RESPONSE_BYTES => return Ok(()),
            Some(response) => (SubmissionState::Completed, self.cipher.encrypt(response)?),
            None => (SubmissionState::Released, String::new()),
        };
        let stage_response = async |context: OperationContext| {
            context.find_unchecked::<StoredSubmission>(&self.id).await?;
            self.stage_state(&context, state, encrypted_response.clone())
                .map(drop)
        };
        self.app
            .run_transaction(
                self.caller,
                &AuditContext::new("form_submission"),
                &stage_response,
            )
            .await
    }

    fn stage_state(
        &self,
        context: &OperationContext,
        state: SubmissionState,
        encrypted_response: String,
    ) -> Result<StoredSubmission> {
        let stored = StoredSubmission {
            id: self.id.clone(),
            state,
            expires_at: context.now + DAY,
            encrypted_response,
        };
        context.put(&stored).map(|()| stored)
    }
}

pub fn build_feature() -> Feature {
    Feature::default().with_kind::<StoredSubmission>()
}
