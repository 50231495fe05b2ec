//! SARIF messages, which may refer to a template in the rule or the tool component.

use model::observation::MAX_DESCRIPTION_BYTES;

use crate::prelude::*;

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with a `text`")]
pub struct Text {
    #[serde(deserialize_with = "null_as_default")]
    pub text: String,
}

#[derive(Default, Deserialize)]
#[serde(default, expecting = "an object with a `text` or an `id`")]
pub struct Message {
    text: String,
    markdown: String,
    id: String,
    arguments: Vec<Value>,
}

impl Message {
    pub fn render<'a>(&'a self, find_template: impl FnOnce(&str) -> Option<&'a Text>) -> String {
        let inline_text = [&self.text, &self.markdown]
            .into_iter()
            .find(|text| !text.trim().is_empty());
        match inline_text {
            // Few tools escape braces in a message without arguments, and `${{ x }}` must be preserved.
            Some(text) if self.arguments.is_empty() => text.clone(),
            Some(template) => self.fill_template(template),
            None => match find_template(&self.id) {
                Some(template) => self.fill_template(&template.text),
                None => self.arguments.iter().map(format_argument).join(", "),
            },
        }
    }

    fn fill_template(&self, template: &str) -> String {
        let mut text = String::new();
        let mut rest = template;
        while let Some(start) = rest
            .find(['{', '}'])
            .filter(|_| text.len() <= MAX_DESCRIPTION_BYTES)
        {
            let brace = &rest[start..=start];
            let after = &rest[start + 1..];
            text.push_str(&rest[..start]);
            if let Some((argument, after)) = self.parse_placeholder(after).filter(|_| brace == "{")
            {
                text.push_str(&format_argument(argument));
                rest = after;
            } else {
                text.push_str(brace);
                rest = after.trim_prefix(brace);
            }
        }
        text + rest
    }

    /// Parses the remainder of a placeholder, as in `0} more`. Returns the argument and the text after `}`.
    fn parse_placeholder<'a>(&self, text: &'a str) -> Option<(&Value, &'a str)> {
        let (index, rest) =
            text.split_at(text.find(|character: char| !character.is_ascii_digit())?);
        Some((
            self.arguments.get(index.parse::<usize>().ok()?)?,
            rest.strip_prefix('}')?,
        ))
    }
}

fn format_argument(argument: &Value) -> String {
    argument
        .as_str()
        .map_or_else(|| argument.to_string(), str::to_owned)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_template_is_expanded_in_one_pass() {
        let message = Message {
            arguments: vec!["{1}".into(), 7.into()],
            ..Message::default()
        };
        assert_eq!(
            message.fill_template("{0} {{0}} {{{1}}} {2} {"),
            "{1} {0} {7} {2} {"
        );
    }
}
