//! Rules for IAM and KMS.

use crate::cloud::{
    policy,
    property::{Property, Violation},
    resource::Resource,
};

const POLICY_OWNERS: &[&str] = &[
    "IAM::Role",
    "IAM::User",
    "IAM::Group",
    "IAM::Policy",
    "IAM::ManagedPolicy",
    "IAM::RolePolicy",
    "IAM::UserPolicy",
    "IAM::GroupPolicy",
];
const KEY: &[&str] = &["KMS::Key"];

super::rule::rules! {
    ("iam-admin-policy", High, 269, Privilege, "A policy allows every action on every resource",
        "List the actions and resources that are needed.")
        for POLICY_OWNERS, Custom(|owner| find_in_policies(owner, policy::find_admin_grant));
    ("iam-service-wildcard", Low, 269, Privilege, "A policy allows every action of a service",
        "List the actions that are needed.")
        for POLICY_OWNERS, Custom(|owner| find_in_policies(owner, policy::find_service_wildcard));
    ("iam-decrypt-any-key", Medium, 269, Privilege, "A policy allows decrypting with any key",
        "Name the keys in Resource.")
        for POLICY_OWNERS, Custom(|owner| find_in_policies(owner, policy::find_unrestricted_decrypt));
    ("iam-administrator-access", High, 269, Privilege, "AdministratorAccess is attached",
        "Attach a policy with only what is needed.")
        for POLICY_OWNERS, Custom(|owner| owner.get("ManagedPolicyArns").iter_items().find_map(|arn| {
            let literal = arn.raw.get("Fn::Sub").unwrap_or(arn.raw).as_str()?;
            literal.ends_with(":iam::aws:policy/AdministratorAccess").then(|| format!("{} is {literal}", arn.path))
        }));
    ("iam-public-role", Critical, 732, Access, "Anyone can assume a role",
        "Name the principals in the trust policy, or limit it with a condition.")
        for &["IAM::Role"], ForbidPublicPolicy("AssumeRolePolicyDocument");
    ("iam-user-policy", Low, 269, Privilege, "A policy is attached to a user directly",
        "Attach it to a group or a role.")
        for &["IAM::User", "IAM::Policy", "IAM::ManagedPolicy"], Custom(|resource|
            ["Users", "Policies", "ManagedPolicyArns"].iter().flat_map(|list| resource.get(list).iter_items())
            // A `Ref` always resolves to a user or a policy, but an `Fn::If` may resolve to none.
            .find(|item| !item.is_unknown() || item.path.ends_with(']') && item.raw.get("Fn::If").is_none())
            .map(|item| format!("{} is set", item.path)));
    ("iam-literal-password", High, 798, Credentials, "A user's password is written in the template",
        "Change the password, and use a dynamic reference to Secrets Manager.")
        for &["IAM::User"], Custom(|user| user.get("LoginProfile.Password").forbid_literal());
    ("kms-rotation", Medium, 324, Keys, "A key is not rotated",
        "Set EnableKeyRotation to true.")
        for KEY, Custom(|key| {
            let is_default = |name, default| key.get(name).is_absent() || key.get(name).equals(default);
            let can_rotate = is_default("KeySpec", "SYMMETRIC_DEFAULT") && is_default("Origin", "AWS_KMS");
            key.get("EnableKeyRotation").require_value("true").filter(|_| can_rotate)
        });
    ("kms-public", Critical, 732, Access, "A key's policy allows anyone",
        "Name the principals, or limit the statement with kms:CallerAccount.")
        for KEY, ForbidPublicPolicy("KeyPolicy");
}

fn find_in_policies(owner: &Resource, find_violation: fn(&Property) -> Violation) -> Violation {
    let inline_policies = owner
        .get("Policies")
        .iter_items()
        .map(|policy| policy.get("PolicyDocument"));
    inline_policies
        .chain([owner.get("PolicyDocument")])
        .find_map(|document| find_violation(&document))
}
