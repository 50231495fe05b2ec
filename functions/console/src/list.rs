//! Paginated lists. Their filters and cursor are query parameters, named as in the operation's input.

use shared::paging::Page;

use crate::prelude::*;

const PAGE_SIZE: usize = 25;
/// The `earlier` parameter has the cursors of this many pages. Before them comes the first page.
const MAX_EARLIER_CURSOR_COUNT: usize = 30;

pub struct ListPage<T> {
    pub items: Vec<T>,
    total: Option<u64>,
    next_cursor: Option<String>,
    /// Rendered instead of the table, so that the user can correct the filter above it.
    filter_error: Option<Error>,
}

impl PageContext {
    /// Invokes `operation` with `input` and the query parameters, which cannot override a string
    /// that `input` sets.
    pub async fn fetch_list<
        I: Serialize,
        O: DeserializeOwned + Into<Page<T, Total>>,
        T,
        Total: Into<Option<u64>>,
    >(
        &self,
        operation: &'static TypedOperation<I, O>,
        input: I,
    ) -> Result<ListPage<T>> {
        let mut arguments = serde_json::to_value(input)?;
        for (name, value) in &self.query {
            if let Some(argument) = arguments.get_mut(name)
                && !argument.is_string()
            {
                *argument = value.clone();
            }
        }
        arguments["limit"] = PAGE_SIZE.into();
        let mut list = ListPage {
            items: Vec::new(),
            total: None,
            next_cursor: None,
            filter_error: None,
        };
        match self.invoke_json(operation, arguments).await {
            Ok(output) => {
                let Page { items, info } = serde_json::from_value::<O>(output)?.into();
                list.items = items;
                list.total = info.total.into();
                list.next_cursor = info.next_cursor;
            }
            Err(error)
                if self.is_filtered() && error.status() == StatusCode::UNPROCESSABLE_ENTITY =>
            {
                list.filter_error = Some(error);
            }
            Err(error) => return Err(error),
        }
        Ok(list)
    }

    /// A link to a record's page, which links back to this list with its filters.
    pub fn render_row_link(&self, collection: &str, id: Uuid, title: &str) -> Html {
        let is_filtered_list = self.is_filtered() && self.path == format!("/console/{collection}");
        let url = self.build_url(&[]);
        let query = url
            .split_once('?')
            .filter(|_| is_filtered_list)
            .map_or_default(|(_, query)| format!("?list={}", percent_encode(query)));
        html! { a href={ "/console/" (collection) "/" (id) (query) } { (render_excerpt(title)) } }
    }

    pub fn render_back_link(&self, collection: &str) -> Html {
        html! { @if let Some(query) = self.get_query_parameter("list") { p { a href={ "/console/" (collection) "?" (query) } { "Back to the list" } } } }
    }

    /// Renders `table` with the total and the pagination links, or `empty_hint` if there are no items.
    pub fn render_list<T>(&self, page: &ListPage<T>, table: Html, empty_hint: Html) -> Html {
        html! {
            section.card {
                @if !page.items.is_empty() || page.next_cursor.is_some() {
                    @if page.items.is_empty() { (render_empty_state("Nothing has matched so far. The next page continues the search.")) }
                    (table)
                    p.pager {
                        span { @if let Some(total) = page.total { (format_count(total)) " in total" } }
                        (self.render_page_links("cursor", page.next_cursor.as_deref(), ""))
                    }
                } @else if let Some(error) = &page.filter_error {
                    (render_error(error))
                } @else if self.is_filtered() {
                    (render_empty_state(html! { "Nothing matches these filters. " a href=(self.path) { "Clear them" } "." }))
                } @else {
                    (render_empty_state(empty_hint))
                }
            }
        }
    }

    /// Links to the first, previous and next page. `parameter` holds the cursor, and `fragment` ends each URL.
    pub fn render_page_links(
        &self,
        parameter: &str,
        next_cursor: Option<&str>,
        fragment: &str,
    ) -> Html {
        let earlier_parameter = format!("earlier_{parameter}");
        let cursor = self.get_query_parameter(parameter);
        let earlier = self
            .get_query_parameter(&earlier_parameter)
            .map_or_default(|cursors| cursors.split(' ').collect_vec());
        let build_page_url = |cursor: &str, earlier: &[&str]| {
            let earlier =
                earlier[earlier.len().saturating_sub(MAX_EARLIER_CURSOR_COUNT)..].join(" ");
            self.build_url(&[(parameter, cursor), (&earlier_parameter, &earlier)]) + fragment
        };
        html! {
            @if let Some((previous, before_previous)) = earlier.split_last() {
                a href=(build_page_url("", &[])) { "First page" }
                a href=(build_page_url(previous, before_previous)) rel="prev" { "Previous page" }
            } @else if cursor.is_some() {
                a href=(build_page_url("", &[])) rel="prev" { "Previous page" }
            }
            @if let Some(next_cursor) = next_cursor {
                a href=(build_page_url(next_cursor, &[earlier, Vec::from_iter(cursor)].concat())) rel="next" { "Next page" }
            }
        }
    }
}
