//! Tokenizes HTML as a browser does. No tree is built, so memory use does not grow with the page.

use html5gum::{
    Span, Tokenizer,
    emitters::callback::{CallbackEmitter, CallbackEvent},
};

const MAX_ATTRIBUTE_COUNT: usize = 64;

#[derive(Debug, Default)]
pub struct Tag {
    /// Starts with `/` for an end tag.
    pub name: String,
    attributes: Vec<(String, String)>,
}

impl Tag {
    pub fn get(&self, attribute: &str) -> Option<&str> {
        self.attributes
            .iter()
            .find(|(name, _)| name == attribute)
            .map(|(_, value)| value.trim())
    }

    pub fn has_attribute_value(&self, attribute: &str, expected: &str) -> bool {
        self.get(attribute)
            .is_some_and(|value| value.eq_ignore_ascii_case(expected))
    }
}

pub fn parse_tags(body: &[u8]) -> impl Iterator<Item = Tag> {
    let decode_text = |bytes: &[u8]| String::from_utf8_lossy(bytes).into_owned();
    let mut current_tag = Tag::default();
    let mut emitter = CallbackEmitter::new(move |event: CallbackEvent<'_>, _: Span<()>| {
        match event {
            CallbackEvent::OpenStartTag { name } => {
                current_tag = Tag {
                    name: decode_text(name),
                    attributes: Vec::new(),
                }
            }
            CallbackEvent::AttributeName { name } => {
                current_tag.attributes.truncate(MAX_ATTRIBUTE_COUNT);
                current_tag
                    .attributes
                    .push((decode_text(name), String::new()));
            }
            CallbackEvent::AttributeValue { value } => {
                current_tag.attributes.last_mut()?.1 = decode_text(value)
            }
            CallbackEvent::CloseStartTag { .. } => return Some(std::mem::take(&mut current_tag)),
            CallbackEvent::EndTag { name } => {
                return Some(Tag {
                    name: format!("/{}", decode_text(name)),
                    ..Tag::default()
                });
            }
            _ => {}
        }
        None
    });
    emitter.naively_switch_states(true);
    Tokenizer::new_with_emitter(body, emitter).flatten()
}

/// Extracts the URL from a `Refresh` header or `meta` tag, such as `0; url=/next`.
pub fn parse_refresh_url(content: &str) -> Option<&str> {
    Some(content.split_once('=')?.1.trim_matches([' ', '\'', '"']))
}
