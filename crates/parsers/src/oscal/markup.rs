//! Converts the prose markup of OSCAL's XML form to the Markdown of its JSON form.

use roxmltree::Node;

/// Renders the content of `element`, except the `title`, `prop`, `part` and `link` children of a part.
pub fn render_markdown(element: Node) -> String {
    let mut output = String::new();
    write_children(element, &mut output);
    output.trim().to_owned()
}

fn write_children(element: Node, output: &mut String) {
    for child in element.children() {
        if child.is_text() {
            write_text(child.text().unwrap_or_default(), output);
        } else if child.is_element() {
            write_element(child, output);
        }
    }
}

/// Collapses each run of whitespace in `text` to one space.
fn write_text(text: &str, output: &mut String) {
    for character in text.chars() {
        if !character.is_ascii_whitespace() {
            output.push(character);
        } else if !output.ends_with([' ', '\n']) {
            output.push(' ');
        }
    }
}

fn write_element(element: Node, output: &mut String) {
    let get_attribute = |name: &str| element.attribute(name).unwrap_or_default();
    let parent_name = element
        .parent()
        .map_or("", |parent| parent.tag_name().name());
    let is_first = element.prev_sibling_element().is_none();
    let name = element.tag_name().name();
    match name {
        "title" | "prop" | "part" | "link" => {}
        "insert" => output.extend([
            "{{ insert: ",
            get_attribute("type"),
            ", ",
            get_attribute("id-ref"),
            " }}",
        ]),
        "img" => output.extend(["![", get_attribute("alt"), "](", get_attribute("src"), ")"]),
        "a" => write_delimited(
            element,
            "[",
            &format!("]({})", get_attribute("href")),
            output,
        ),
        _ if let Some(delimiter) = get_delimiter(name) => {
            write_delimited(element, delimiter, delimiter, output)
        }
        "br" => write_separator("\n", output),
        "p" if is_first && matches!(parent_name, "li" | "blockquote") => {
            write_text(" ", output);
            write_children(element, output);
        }
        "p" => write_block(element, "\n\n", "", output),
        "blockquote" => write_block(element, "\n\n", "> ", output),
        "h1" | "h2" | "h3" | "h4" | "h5" | "h6" => {
            let level = name[1..].parse::<usize>().unwrap_or(1);
            write_block(element, "\n\n", &format!("{} ", "#".repeat(level)), output);
        }
        "pre" => {
            write_separator("\n\n", output);
            output.push_str("```\n");
            output.extend(
                element
                    .descendants()
                    .filter(Node::is_text)
                    .filter_map(|node| node.text()),
            );
            write_separator("\n```", output);
        }
        "li" => {
            let depth = element
                .ancestors()
                .skip(1)
                .filter(|node| node.has_tag_name("li"))
                .count();
            let separator = if is_first && depth == 0 { "\n\n" } else { "\n" };
            let marker = if parent_name == "ol" { "1. " } else { "* " };
            write_block(element, separator, &("  ".repeat(depth) + marker), output);
        }
        "tr" if is_first => {
            write_block(element, "\n\n", "| ", output);
            write_separator("\n|", output);
            output.extend(
                element
                    .children()
                    .filter(Node::is_element)
                    .map(|_| " --- |"),
            );
        }
        "tr" => write_block(element, "\n", "| ", output),
        "th" | "td" => {
            write_children(element, output);
            write_text(" | ", output);
        }
        _ => write_children(element, output),
    }
}

/// The text that Markdown has on both sides of an inline element's content.
fn get_delimiter(element_name: &str) -> Option<&'static str> {
    Some(match element_name {
        "em" | "i" => "*",
        "strong" | "b" => "**",
        "code" => "`",
        "q" => "\"",
        "sub" => "~",
        "sup" => "^",
        _ => return None,
    })
}

fn write_delimited(element: Node, prefix: &str, suffix: &str, output: &mut String) {
    output.push_str(prefix);
    write_children(element, output);
    output.push_str(suffix);
}

fn write_block(element: Node, separator: &str, prefix: &str, output: &mut String) {
    write_separator(separator, output);
    write_delimited(element, prefix, "", output);
}

/// Replaces the trailing whitespace of `output` with `separator`.
fn write_separator(separator: &str, output: &mut String) {
    output.truncate(output.trim_end().len());
    output.push_str(separator);
}
