//! An AWS resource. Cloud Control returns the same properties that a CloudFormation template declares.

use serde_json::Value;

use super::property::Property;

pub struct Resource {
    /// Such as `AWS::S3::Bucket`.
    pub resource_type: String,
    /// The logical id in a template, or the primary identifier on AWS.
    pub name: String,
    pub properties: Value,
    pub is_live: bool,
}

impl Resource {
    pub fn get(&self, path: &str) -> Property<'_> {
        Property::from_root(&self.properties).get(path)
    }
}
