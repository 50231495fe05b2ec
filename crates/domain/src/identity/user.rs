//! The users who have signed in, and whether each is disabled.

use model::{text::truncate_chars, user::UserClaims};

use crate::{alerts::raise_alert, prelude::*, settings::AlertKind};

string_enum!(UserStatus { Active, Disabled });

/// The id of the records of the user `sub`.
pub fn hash_sub(sub: &str) -> Uuid {
    let digest = Sha256::digest(sub);
    Uuid::from_bytes(std::array::from_fn(|index| digest[index]))
}

/// What a user's newest token said.
#[derive(Clone, Serialize, Deserialize)]
pub struct UserProfile {
    pub sub: String,
    pub name: Option<String>,
    pub email: Option<String>,
    pub role: Option<Role>,
    pub signed_in_at: Time,
}

impl Record for UserProfile {
    const KIND: &str = "user_profile";
    const AUDIT: Option<AuditSpec> = None;

    fn id(&self) -> String {
        hash_sub(&self.sub).to_string()
    }

    fn build_index_spec(&self) -> Result<IndexSpec> {
        Ok(IndexSpec::listed(Classification::Public, "all"))
    }
}

impl_passive_kind!(UserProfile);

/// Stored once an admin has set a user's status.
#[derive(Clone, Serialize, Deserialize)]
pub struct UserAccess {
    pub sub: String,
    pub status: UserStatus,
    /// Increases with each disabling, which revokes the earlier grants for good.
    pub epoch: u32,
}

impl Record for UserAccess {
    const KIND: &str = "user";
    const AUDIT: Option<AuditSpec> = Some(AuditSpec {
        is_plain: |_| true,
        omitted: &["epoch"],
        ..AuditSpec::DEFAULT
    });

    fn id(&self) -> String {
        hash_sub(&self.sub).to_string()
    }
}

impl RecordKind for UserAccess {
    const ON_DUE: OnDue = OnDue::Never;
    const ON_UNDO: OnUndo = OnUndo::Keep;

    fn title(&self) -> String {
        self.sub.clone()
    }
}

impl UserAccess {
    pub async fn load(context: &OperationContext, sub: &str) -> Result<Self> {
        Ok(context
            .find_unchecked(hash_sub(sub))
            .await?
            .unwrap_or_else(|| Self {
                sub: sub.to_owned(),
                status: UserStatus::Active,
                epoch: 0,
            }))
    }

    pub fn require_active(self) -> Result<Self> {
        (self.status == UserStatus::Active)
            .then_some(self)
            .ok_or_else(|| Error::Unauthorized("an admin has disabled this user".to_owned()))
    }
}

define_cache! {
    /// The organisation, `sub` and issue time of the tokens that this instance has recorded.
    RecordedTokens: (String, String, u64) => (), 4096
}

pub struct UserHooks;

#[async_trait]
impl Hooks for UserHooks {
    async fn after_user_authentication(
        &self,
        app: &App,
        caller: &Caller,
        claims: &UserClaims,
    ) -> Result<()> {
        UserAccess::load(&OperationContext::new(app, caller), &claims.sub)
            .await?
            .require_active()?;
        record_sign_in(app, caller, claims).await
    }
}

async fn record_sign_in(app: &App, caller: &Caller, claims: &UserClaims) -> Result<()> {
    let recorded = app.get_state::<RecordedTokens>();
    let key = (claims.org_id.clone(), claims.sub.clone(), claims.iat);
    if caller.role().is_none() || recorded.0.contains_key(&key) {
        return Ok(());
    }
    let signed_in_at = Time::from_millis((claims.iat as i64).saturating_mul(1000));
    let stage_profile = |context: OperationContext| async move {
        if context
            .find_unchecked::<UserProfile>(hash_sub(&claims.sub))
            .await?
            .is_some_and(|profile| profile.signed_in_at >= signed_in_at)
        {
            return Ok(());
        }
        if caller.is_break_glass() {
            raise_alert(&context, AlertKind::BreakGlassUsed, [], 1)?;
        }
        let [name, email] = [&claims.name, &claims.email]
            .map(|text| text.as_deref().map(|text| truncate_chars(text, 255)));
        context.put(&UserProfile {
            sub: claims.sub.clone(),
            name,
            email,
            role: caller.role(),
            signed_in_at,
        })
    };
    app.run_transaction(caller, &AuditContext::new("sign_in"), stage_profile)
        .await?;
    recorded.0.insert(key, ());
    Ok(())
}
