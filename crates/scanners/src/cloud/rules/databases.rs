//! Rules for RDS and DynamoDB.

use crate::cloud::resource::Resource;

const INSTANCE: &[&str] = &["RDS::DBInstance"];
const DATABASES: &[&str] = &["RDS::DBInstance", "RDS::DBCluster"];
const TABLE: &[&str] = &["DynamoDB::Table"];
const SOURCE_PROPERTIES: [&str; 6] = [
    "DBSnapshotIdentifier",
    "SnapshotIdentifier",
    "SourceDBInstanceIdentifier",
    "SourceDBClusterIdentifier",
    "SourceDbiResourceId",
    "GlobalClusterIdentifier",
];

super::rule::rules! {
    ("rds-public", Critical, 668, Network, "A database has a public address",
        "Set PubliclyAccessible to false.")
        for DATABASES, Forbid("PubliclyAccessible", &["true"]);
    ("rds-encryption", Medium, 311, Storage, "A database is not encrypted",
        "Set StorageEncrypted to true. An existing database has to be restored from an encrypted snapshot.")
        for DATABASES, Custom(|database| skip_inherited(database)?
            .get("StorageEncrypted").require_value("true"));
    ("rds-backups", Medium, 693, Backups, "A database keeps backups for less than a week",
        "Set BackupRetentionPeriod to 7 or more.")
        for DATABASES, Custom(|database| skip_inherited(database)?
            .get("BackupRetentionPeriod").require_at_least(7));
    ("rds-multi-az", Medium, 693, Resilience, "A database runs in one availability zone",
        "Set MultiAZ to true.")
        for INSTANCE, Custom(|database| skip_cluster_member(database)?.get("MultiAZ").require_value("true"));
    ("rds-deletion-protection", Low, 693, Resilience, "A database can be deleted by one call",
        "Set DeletionProtection to true.")
        for DATABASES, Custom(|database| skip_cluster_member(database)?.get("DeletionProtection").require_value("true"));
    ("rds-minor-upgrades", Medium, 1104, Patching, "A database takes no minor upgrades",
        "Set AutoMinorVersionUpgrade to true.")
        for DATABASES, Forbid("AutoMinorVersionUpgrade", &["false"]);
    ("rds-iam-authentication", Low, 308, Authentication, "A database does not accept IAM sign-in",
        "Set EnableIAMDatabaseAuthentication to true.")
        for DATABASES, Custom(|database| {
            let engine = skip_cluster_member(database)?.get("Engine").to_text()?.to_ascii_lowercase();
            let is_supported = ["mysql", "postgres", "mariadb", "aurora"].iter().any(|name| engine.starts_with(name));
            database.get("EnableIAMDatabaseAuthentication").require_value("true").filter(|_| is_supported)
        });
    ("rds-log-exports", Low, 778, Logging, "A database sends no logs to CloudWatch",
        "Set EnableCloudwatchLogsExports.")
        for DATABASES, Custom(|database| skip_cluster_member(database)?.get("EnableCloudwatchLogsExports").require_set());
    ("rds-monitoring", Info, 778, Logging, "A database has no enhanced monitoring",
        "Set MonitoringInterval and MonitoringRoleArn.")
        for INSTANCE, Custom(|database| database.get("MonitoringInterval").require_at_least(1));
    ("rds-default-admin", Low, 1392, Credentials, "A database's administrator has the default name",
        "Choose another MasterUsername.")
        for DATABASES, Forbid("MasterUsername", &["admin", "postgres"]);
    ("rds-literal-password", High, 798, Credentials, "A database's password is written in the template",
        "Change the password, and set ManageMasterUserPassword to true.")
        for DATABASES, Custom(|database| database.get("MasterUserPassword").forbid_literal());
    ("dynamodb-recovery", Medium, 693, Backups, "A table has no point-in-time recovery",
        "Set PointInTimeRecoverySpecification.PointInTimeRecoveryEnabled to true.")
        for TABLE, Require("PointInTimeRecoverySpecification.PointInTimeRecoveryEnabled", "true");
    ("dynamodb-deletion-protection", Low, 693, Resilience, "A table can be deleted by one call",
        "Set DeletionProtectionEnabled to true.")
        for TABLE, Require("DeletionProtectionEnabled", "true");
    ("dynamodb-kms", Info, 311, Storage, "A table is encrypted with AWS's own key, not with one in the account",
        "Set SSESpecification.SSEEnabled to true.")
        for TABLE, Require("SSESpecification.SSEEnabled", "true");
    ("dynamodb-public", Critical, 732, Access, "A table's policy allows anyone",
        "Name the principals, or limit the statement with a condition.")
        for TABLE, ForbidPublicPolicy("ResourcePolicy.PolicyDocument");
}

/// `None` for an instance in a cluster, because the cluster has the setting.
fn skip_cluster_member(database: &Resource) -> Option<&Resource> {
    Some(database).filter(|database| {
        database.resource_type == "AWS::RDS::DBCluster"
            || database.get("DBClusterIdentifier").is_absent()
    })
}

/// `None` for an instance in a cluster, and for a template's replica or restored database, which inherits settings
/// from a source that the template does not describe.
fn skip_inherited(database: &Resource) -> Option<&Resource> {
    skip_cluster_member(database).filter(|_| {
        database.is_live
            || SOURCE_PROPERTIES
                .iter()
                .all(|source| database.get(source).is_absent())
    })
}
