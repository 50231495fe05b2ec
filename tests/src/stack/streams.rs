//! Emulates the template's event sources: DynamoDB streams and SNS subscriptions.

use std::{sync::Arc, time::Duration};

use serde_json::{Value, json};
use tokio::task::JoinSet;

use super::{aws::Aws, functions::Functions};
use crate::{
    json::{as_string, list_values},
    template::format_table_arn,
};

pub async fn start_event_sources(aws: &Aws, functions: &Arc<Functions>) -> JoinSet<()> {
    let mut tasks = JoinSet::new();
    for stream in list_values(&call_streams_api(aws, "ListStreams", json!({})).await["Streams"]) {
        let arn = &stream["StreamArn"];
        let shard =
            call_streams_api(aws, "DescribeStream", json!({ "StreamArn": arn })).await["StreamDescription"]
                ["Shards"][0]
                .take();
        let mut iterator_request = json!({
            "StreamArn": arn,
            "ShardId": shard["ShardId"],
            "ShardIteratorType": "TRIM_HORIZON",
        });
        let aws = aws.clone();
        let functions = functions.clone();
        let source = format_table_arn(&as_string(&stream["TableName"])) + "/stream/*";
        tasks.spawn(async move {
            loop {
                // A cancelled transaction invalidates moto's shard iterators, so each poll gets a new one.
                let iterator =
                    call_streams_api(&aws, "GetShardIterator", iterator_request.clone()).await;
                let batch = call_streams_api(&aws, "GetRecords", iterator).await;
                let records = batch["Records"].as_array().unwrap();
                if let Some(last) = records.last() {
                    iterator_request["ShardIteratorType"] = "AFTER_SEQUENCE_NUMBER".into();
                    iterator_request["SequenceNumber"] = last["dynamodb"]["SequenceNumber"].clone();
                }
                deliver_stream_records(&functions, &source, records).await;
                tokio::time::sleep(Duration::from_millis(150)).await;
            }
        });
    }
    tasks.spawn(deliver_messages(aws.clone(), functions.clone()));
    tasks
}

/// Invokes each topic's subscriber asynchronously, once for each message.
async fn deliver_messages(aws: Aws, functions: Arc<Functions>) {
    for index in 0..usize::MAX {
        let (topic_arn, message) = loop {
            if let Some(published) = aws.messages.lock().unwrap().get(index).cloned() {
                break published;
            }
            tokio::time::sleep(Duration::from_millis(20)).await;
        };
        for (name, _) in find_subscribers(&functions, "Topic", &topic_arn) {
            let event = build_sns_event(&topic_arn, &message);
            let functions = functions.clone();
            tokio::spawn(async move { functions.invoke(&name, &event).await });
        }
    }
}

/// Has every field of the event in Lambda's documentation.
fn build_sns_event(topic_arn: &str, message: &str) -> Value {
    json!({ "Records": [{
        "EventVersion": "1.0",
        "EventSubscriptionArn": format!("{topic_arn}:subscription"),
        "EventSource": "aws:sns",
        "Sns": {
            "Type": "Notification",
            "MessageId": uuid::Uuid::new_v4(),
            "TopicArn": topic_arn,
            "Subject": null,
            "Message": message,
            "Timestamp": "2027-01-31T09:00:00.000Z",
            "SignatureVersion": "1",
            "Signature": "unused",
            "SigningCertUrl": "https://sns.example/certificate.pem",
            "UnsubscribeUrl": "https://sns.example/unsubscribe",
            "MessageAttributes": {},
        },
    }] })
}

/// Each function with an event whose `property` is `source`, and that event's properties.
fn find_subscribers(functions: &Functions, property: &str, source: &str) -> Vec<(String, Value)> {
    let mut subscribers = Vec::new();
    for function in &functions.template.functions {
        let properties = functions.template.resolve_properties(&function.logical_id);
        let events = properties["Events"]
            .as_object()
            .unwrap()
            .values()
            .map(|event| &event["Properties"]);
        subscribers.extend(
            events
                .filter(|event| event[property] == source)
                .map(|event| (function.name.clone(), event.clone())),
        );
    }
    subscribers
}

async fn call_streams_api(aws: &Aws, operation: &str, request: Value) -> Value {
    aws.call_api(
        "dynamodb",
        &format!("DynamoDBStreams_20120810.{operation}"),
        request,
    )
    .await
}

async fn deliver_stream_records(functions: &Arc<Functions>, source: &str, records: &[Value]) {
    for (name, event) in find_subscribers(functions, "Stream", source) {
        let pattern = event["FilterCriteria"]["Filters"][0]["Pattern"]
            .as_str()
            .unwrap_or("{}");
        let pattern = serde_json::from_str(pattern).unwrap();
        let matching_records: Vec<_> = records
            .iter()
            .filter(|record| matches_filter(&pattern, record))
            .collect();
        if !matching_records.is_empty() {
            let _ = functions
                .invoke(&name, &json!({ "Records": matching_records }))
                .await;
        }
    }
}

fn matches_filter(pattern: &Value, record: &Value) -> bool {
    match pattern {
        Value::Object(fields) => fields
            .iter()
            .all(|(name, inner)| matches_filter(inner, &record[name])),
        allowed_values => list_values(allowed_values).contains(&record),
    }
}
