//! Prints a list with the columns that the user picks.

use model::text::to_plain_text;

use super::prelude::*;
use crate::table::format_rows;

#[derive(Args)]
pub struct ListOptions {
    /// The columns besides the id, such as title,due_at
    #[arg(long, value_delimiter = ',')]
    fields: Vec<String>,
    /// The most rows to print; 0 prints all
    #[arg(long, default_value_t = 50)]
    limit: usize,
}

impl ListOptions {
    /// `operation` takes `fields`, and the items are the first field of its response. JSON has all fields by default.
    pub async fn print_list(
        self,
        client: &Client,
        operation: &Operation,
        mut arguments: Value,
        default_fields: &[&str],
        is_json: bool,
    ) -> Result<()> {
        let max_count = if self.limit == 0 {
            usize::MAX
        } else {
            self.limit
        };
        let mut fields = self.fields.iter().map(String::as_str).collect::<Vec<_>>();
        if fields.is_empty() && !is_json {
            fields = default_fields.to_vec();
        }
        arguments["fields"] = json!(fields);
        let mut items = Vec::new();
        let mut page = loop {
            arguments["limit"] = MAX_PAGE_ITEMS.min(max_count - items.len()).into();
            let mut page = client.call_untyped(operation, arguments.clone()).await?;
            items.append(get_items_mut(&mut page)?);
            if page["next_cursor"].is_null() || items.len() >= max_count {
                break page;
            }
            arguments["cursor"] = page["next_cursor"].take();
        };
        if is_json {
            *get_items_mut(&mut page)? = items;
            return print_line(page);
        }
        if items.is_empty() {
            return print_line("Nothing matches.");
        }
        if !page["next_cursor"].is_null() {
            eprintln!(
                "These are the first {} of {}; --limit 0 prints all.",
                items.len(),
                page["total"]
                    .as_u64()
                    .map_or("many".to_owned(), |total| total.to_string())
            );
        }
        fields.retain(|name| *name != "id");
        fields.insert(0, "id");
        print_line(format_rows(
            &fields,
            items.iter().map(|item| {
                fields
                    .iter()
                    .map(|name| to_plain_text(&item[name]))
                    .collect()
            }),
        ))
    }
}

fn get_items_mut(page: &mut Value) -> Result<&mut Vec<Value>> {
    page.as_object_mut()
        .and_then(|fields| fields.values_mut().next()?.as_array_mut())
        .context("the response is not a list")
}
