use domain::{
    frameworks::LIST_FRAMEWORKS,
    packages::{LIST_PACKAGES, PackageStatus},
};

use crate::{forms, prelude::*};

pub async fn list_packages(context: PageContext) -> PageResult {
    let (page, frameworks) = try_join!(
        context.fetch_list(&LIST_PACKAGES, Paging::default()),
        context.invoke(&LIST_FRAMEWORKS, Paging::first(200))
    )?;
    let table = render_table(
        ["Framework", "Period", "Includes", "Status", "File"],
        &page.items,
        |package| {
            [
                render_title_link("frameworks", &package.framework, &package.framework),
                html! { (render_date(package.from)) " to " (render_date(package.to - model::time::SECOND)) small { "Requested by " (context.render_actor(&package.requested_by)) } },
                html! { "Up to " (package.classification) @if let Some(count) = package.omitted_count { small { "Records left out: " (format_count(count)) } } },
                html! { (render_badge(package.status)) small { (render_text(&package.reason)) } },
                html! {
                    @if let Some(size) = package.size.filter(|_| package.status == PackageStatus::Completed) {
                        a href={ "/console/packages/" (package.id) "/download" } { "Download" } small { (format_count(size.div_ceil(1024))) " KB" }
                    }
                },
            ]
        },
    );
    let content = html! {
        (render_card("Build a package", context.render_form(&forms::CREATE_PACKAGE_FORM, &frameworks.frameworks)))
        (context.render_list(&page, table, html! { "There is no package yet. A package is a zip file of one framework's controls, evidence, findings and agents." }))
        p.hint { "Give the auditor the package, and the output of " code { "countersign audit export" } " and " code { "countersign audit key" } "." }
    };
    let refresh = page
        .items
        .iter()
        .any(|package| package.status == PackageStatus::Running)
        .then_some([(header::REFRESH, "3")]);
    Ok((refresh, context.render_page("Audit packages", content)).into_response())
}
