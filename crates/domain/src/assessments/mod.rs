//! Assessments: the scan, import or review that findings came from.

mod record;

pub use record::{Assessment, AssessmentStatus, AssessmentType, ImportCounts, PART_TIMEOUT};

use crate::prelude::*;

define_operations! {
    CREATE_ASSESSMENT: NewAssessment => Assessment =
        Operation::create("create_assessment", create_assessment,
            "Create an assessment, such as a penetration test, to link findings to.")
            .post("/assessments");
    LIST_ASSESSMENTS: AssessmentQuery => AssessmentList =
        Operation::read("list_assessments", list_assessments,
            "List assessments, newest first.")
            .get("/assessments")
        .allow_all_roles();
    GET_ASSESSMENT: AssessmentId => Assessment =
        Operation::read("get_assessment", get_assessment,
            "Get an assessment. An agent can get only its own imports.")
            .get("/assessments/{assessment_id}")
            .allow_api_keys(RequiredCapability::None)
        .allow_all_roles();
}

pub fn build_feature() -> Feature {
    Feature::new(list_operations())
}

define_list!(AssessmentList {
    assessments: Assessment
});

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NewAssessment {
    #[schemars(length(min = 1, max = 200))]
    pub name: String,
    #[serde(default)]
    #[schemars(extend("x-max-bytes" = 65_536))]
    pub description: String,
    pub classification: Option<Classification>,
}

async fn create_assessment(context: OperationContext, input: NewAssessment) -> Result<Assessment> {
    let classification = context.caller.classify_write(input.classification);
    let assessment = Assessment {
        description: input.description,
        status: AssessmentStatus::Completed,
        ..Assessment::new(&context, AssessmentType::Manual, input.name, classification)
    };
    context.put(&assessment)?;
    Ok(assessment)
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AssessmentQuery {
    #[serde(rename = "type")]
    pub kind: Option<AssessmentType>,
    #[serde(flatten)]
    pub paging: Paging,
}

async fn list_assessments(
    context: OperationContext,
    input: AssessmentQuery,
) -> Result<AssessmentList> {
    Ok(context
        .list_by_status(input.kind, &input.paging)
        .await?
        .into())
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct AssessmentId {
    pub assessment_id: Uuid,
}

async fn get_assessment(context: OperationContext, input: AssessmentId) -> Result<Assessment> {
    if !context.caller.is_agent() {
        return context
            .fetch_for_response("assessment_id", input.assessment_id)
            .await;
    }
    // It holds only what the agent sent and was told, so reading it does not raise `highest_shown`.
    let assessment = context
        .find_unchecked::<Assessment>(input.assessment_id)
        .await?;
    assessment
        .filter(|assessment| assessment.created_by == context.caller.actor())
        .ok_or(Error::record_not_found("assessment_id", Assessment::KIND))
}
