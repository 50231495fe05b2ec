use domain::calls::*;

use crate::{forms, prelude::*};

fn list_actors(call: &CallView) -> [Actor; 2] {
    [call.caller.clone(), Actor::agent(call.target_agent_id)]
}

pub async fn list_calls(context: PageContext) -> PageResult {
    let page = context
        .fetch_list(&LIST_CALLS, CallQuery::default())
        .await?;
    let actors = page.items.iter().flat_map(list_actors);
    context.prefetch_agents(actors).await?;
    let content = html! {
        (context.render_filters([context.render_select_filter("Status", "status", CallStatus::ALL)]))
        @let table = render_table(["Method", "From", "To", "Status", "Created"], &page.items, |call| [
            render_title_link("calls", call.request_id, &call.method),
            context.render_actor(&call.caller),
            context.render_actor(&Actor::agent(call.target_agent_id)),
            render_badge(call.status),
            render_absolute_time(call.created_at),
        ]);
        (context.render_list(&page, table, html! {
            "No agent has called another yet. To allow that, grant it " code { (CALL_AGENT.name) }
            " on " a href="/console/agents" { "its page" } "."
        }))
    };
    context.render_page("Calls between agents", content)
}

pub async fn show_call(context: PageContext, RecordId(request_id): RecordId) -> PageResult {
    let call = context.invoke(&GET_CALL, CallId { request_id }).await?;
    context.prefetch_agents(list_actors(&call)).await?;
    let content = html! {
        section.card { (render_properties! {
            "Status" => render_badge(call.status),
            "From" => context.render_actor(&call.caller),
            "To" => context.render_actor(&Actor::agent(call.target_agent_id)),
            "Created" => context.render_time(call.created_at),
            "Finished" => context.render_time(call.finished_at),
            "Attempts" => call.attempts,
            "Classification" => render_text(call.classification),
            "Rating" => call.useful.map_or("", |is_useful| if is_useful { "Useful" } else { "Not useful" }),
            "Parent" => render_link("calls", call.parent_request_id, "The parent call"),
        }) }
        (render_text_card("Parameters", &call.params))
        (render_text_card("Result", &call.result))
        (render_text_card("Error", &call.error))
        (forms::render_redaction_form(&context, request_id, &["call", "answer"]))
    };
    context.render_page(&call.method, content)
}
