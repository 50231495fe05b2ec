use domain::{
    identity::UserStatus,
    users::{LIST_USERS, User},
};

use crate::{forms, prelude::*};

fn render_actions(context: &PageContext, user: &User) -> Html {
    let (label, form) = match user.status {
        UserStatus::Active => ("Disable", &forms::DISABLE_USER_FORM),
        UserStatus::Disabled => ("Enable, or hand over agents", &forms::DISABLED_USER_FORM),
    };
    html! { @if context.is_admin() && user.sub != context.caller.actor().id { details { summary { (label) } (context.render_form(form, &user.sub)) } } }
}

pub async fn list_users(context: PageContext) -> PageResult {
    let page = context.fetch_list(&LIST_USERS, Paging::default()).await?;
    let table = render_table(
        ["User", "Role", "Status", "Last sign-in", "Agents"],
        &page.items,
        |user| {
            [
                html! {
                    (render_name(user.name.as_ref().or(user.email.as_ref()).unwrap_or(&user.sub)))
                    small { (render_excerpt(&user.email)) " " code { (render_excerpt(&user.sub)) } }
                },
                render_label(user.role),
                html! { (render_badge(user.status)) (render_actions(&context, user)) },
                context.render_time(user.signed_in_at),
                html! {
                    @for agent in user.agents.iter().take(10) {
                        div { (render_title_link("agents", agent.id, &agent.name)) @if agent.owner.as_ref() != Some(&user.sub) { span.hint { " (created)" } } }
                    }
                    @if user.agents.len() > 10 { span.hint { "and more" } }
                },
            ]
        },
    );
    context.render_page(
        "Users",
        context.render_list(&page, table, html! { "Nobody has signed in yet." }),
    )
}
