//! Rules for SQS and SNS.

super::rule::rules! {
    ("sqs-encryption", Medium, 311, Storage, "A queue is not encrypted",
        "Set SqsManagedSseEnabled to true, or set KmsMasterKeyId.")
        for &["SQS::Queue"], Custom(|queue| queue.get("SqsManagedSseEnabled").forbid_value("false")
            .filter(|_| queue.get("KmsMasterKeyId").is_absent()));
    ("sqs-public", Critical, 732, Access, "A queue's policy allows anyone",
        "Name the principals, or limit the statement with aws:SourceArn.")
        for &["SQS::QueuePolicy", "SQS::QueueInlinePolicy"], ForbidPublicPolicy("PolicyDocument");
    ("sns-encryption", Medium, 311, Storage, "A topic is not encrypted with KMS",
        "Set KmsMasterKeyId.")
        for &["SNS::Topic"], RequireSet("KmsMasterKeyId");
    ("sns-public", Critical, 732, Access, "A topic's policy allows anyone",
        "Name the principals, or limit the statement with aws:SourceArn.")
        for &["SNS::TopicPolicy", "SNS::TopicInlinePolicy"], ForbidPublicPolicy("PolicyDocument");
    ("sns-plain-http", Medium, 319, Transit, "A topic delivers over plain HTTP",
        "Subscribe with the https protocol.")
        for &["SNS::Topic", "SNS::Subscription"], Custom(|resource| resource.get("Subscription").iter_items()
            .map(|subscription| subscription.get("Protocol")).chain([resource.get("Protocol")])
            .find_map(|protocol| protocol.forbid_value("http")));
}
