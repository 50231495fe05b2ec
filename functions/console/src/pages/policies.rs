use domain::{
    audit_log::AuditQuery,
    policies::{GET_POLICY, LIST_POLICIES, PolicyName},
};

use super::gateway_calls::{render_call_list, render_gateway_links};
use crate::{forms, prelude::*};

pub async fn list_policies(context: PageContext) -> PageResult {
    let page = context
        .fetch_list(&LIST_POLICIES, Paging::default())
        .await?;
    let table = render_table(["Policy", "Mode", "Changed"], &page.items, |policy| {
        [
            render_title_link("policies", &policy.name, &policy.name),
            render_badge(policy.mode),
            context.render_time(policy.updated.at),
        ]
    });
    let content = html! {
        (render_gateway_links())
        (context.render_collapsed_form(&forms::ADD_POLICY_FORM, &()))
        (context.render_list(&page, table, html! { "There are no policies. A policy forbids a call, or requires approval, by its arguments." }))
    };
    context.render_page("Policies", content)
}

pub async fn show_policy(context: PageContext, Path(name): Path<String>) -> PageResult {
    let policy = context
        .invoke(&GET_POLICY, PolicyName { name: name.clone() })
        .await?;
    let query = AuditQuery {
        policy: Some(name),
        ..AuditQuery::default()
    };
    let content = html! {
        (render_gateway_links())
        section.card {
            (render_properties! {
                "Mode" => render_badge(policy.mode),
                "Changed by" => context.render_actor(&policy.updated.by),
                "Changed" => context.render_time(policy.updated.at),
            })
            div.block.code { (policy.cedar) }
        }
        (context.render_collapsed_form(&forms::EDIT_POLICY_FORM, &policy))
        (context.render_collapsed_form(&forms::DELETE_POLICY_FORM, &policy))
        h2 { "Calls that it matched" }
        (render_call_list(&context, query, "It has matched no call.").await?)
    };
    context.render_page(&policy.name, content)
}
