//! The benchmark's floor: a tool call's two reads and one write on Lambda's runtime and the AWS SDK, with nothing else.

use aws_sdk_dynamodb::{Client, types::AttributeValue};
use lambda_http::{Error, Request, service_fn};
use shared::store::{Tables, connection};
use uuid::Uuid;

async fn call(client: &Client, tables: &Tables, request: Request) -> Result<String, Error> {
    let text = |text: &str| AttributeValue::S(text.to_owned());
    let bearer = request
        .headers()
        .get("authorization")
        .ok_or("no key")?
        .to_str()?;
    let key = format!(
        "#key#{}",
        model::text::sha256_hex(bearer.trim_start_matches("Bearer "))
    );
    let get = client
        .get_item()
        .table_name(&tables.records)
        .key("pk", text(&key))
        .key("sk", text("-"));
    get.consistent_read(true)
        .send()
        .await?
        .item
        .ok_or("an unknown key")?;
    let query = client
        .query()
        .table_name(&tables.records)
        .consistent_read(true)
        .key_condition_expression("pk = :pk");
    let score = query
        .expression_attribute_values(":pk", text("default#score#0"))
        .send()
        .await?;
    let put = client
        .put_item()
        .table_name(&tables.interactions)
        .condition_expression("attribute_not_exists(pk)");
    put.item("pk", text("floor#0"))
        .item("sk", text(&Uuid::now_v7().to_string()))
        .send()
        .await?;
    Ok(score.count.to_string())
}

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), Error> {
    let client = Client::new(&connection::load_config("DYNAMODB")?);
    let tables = Tables::with_prefix(&connection::require_variable("TABLE_PREFIX")?);
    lambda_http::run(service_fn(|request| call(&client, &tables, request))).await
}
