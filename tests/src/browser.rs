//! Loads console pages and submits their forms as a browser would.

use axum::http::Request;
use html5gum::{DefaultEmitter, Token, Tokenizer};

use crate::{
    client::{Client, TestResponse},
    json::as_string,
};

#[derive(Clone, Debug, Default)]
pub struct HtmlForm {
    pub action: String,
    pub fields: Vec<(String, String)>,
}

impl HtmlForm {
    /// Parses the form in `html` that has `name` as its title, its action's path or a field, with its default values.
    pub fn parse(html: &str, name: &str) -> Self {
        let mut emitter = DefaultEmitter::default();
        emitter.naively_switch_states(true);
        let mut forms = Vec::<Self>::new();
        let mut open_element = String::new();
        for token in Tokenizer::new_with_emitter(html, emitter).flatten() {
            match (token, forms.last_mut()) {
                (Token::StartTag(tag), form) => {
                    let get_attribute = |name: &str| {
                        tag.attributes
                            .get(name.as_bytes())
                            .map(|value| String::from_utf8_lossy(value).into_owned())
                    };
                    open_element = String::from_utf8_lossy(&tag.name).into_owned();
                    let field = (
                        get_attribute("name").unwrap_or_default(),
                        get_attribute("value").unwrap_or_default(),
                    );
                    match (open_element.as_str(), form) {
                        ("form", _) => forms.push(Self {
                            action: get_attribute("action").unwrap(),
                            fields: Vec::new(),
                        }),
                        ("input", _)
                            if get_attribute("type").as_deref() == Some("checkbox")
                                && get_attribute("checked").is_none() => {}
                        ("input" | "textarea", Some(form)) => form.fields.push(field),
                        ("select", Some(form)) => form.fields.push((field.0, "\0".to_owned())),
                        ("option", Some(form)) => {
                            let selected = &mut form.fields.last_mut().unwrap().1;
                            if selected == "\0" || get_attribute("selected").is_some() {
                                *selected = field.1;
                            }
                        }
                        _ => {}
                    }
                }
                (Token::String(content), Some(form)) if open_element == "textarea" => {
                    form.fields.last_mut().unwrap().1 =
                        String::from_utf8_lossy(&content)[1..].replace('\n', "\r\n");
                }
                _ => open_element.clear(),
            }
        }
        let is_named = |form: &Self| {
            form.action.split('?').next() == Some(name)
                || form.get_values("form") == [name]
                || !form.get_values(name).is_empty()
        };
        forms
            .into_iter()
            .find(is_named)
            .unwrap_or_else(|| panic!("no form {name:?} in {html}"))
    }

    pub fn get_values(&self, name: &str) -> Vec<&str> {
        self.fields
            .iter()
            .filter(|(field, _)| field == name)
            .map(|(_, value)| value.as_str())
            .collect()
    }

    /// Replaces every value of the field `name`.
    pub fn set(mut self, name: &str, value: &str) -> Self {
        self.fields.retain(|(field, _)| field != name);
        self.add(name, value)
    }

    pub fn add(mut self, name: &str, value: &str) -> Self {
        self.fields.push((name.to_owned(), value.to_owned()));
        self
    }
}

impl Client {
    pub fn build_console_request(&self, method: &str, path: &str) -> axum::http::request::Builder {
        Request::builder()
            .method(method)
            .uri(path)
            .header("cookie", format!("countersign_session={}", self.credential))
    }

    pub async fn load_page(&self, path: &str) -> String {
        let response = self
            .send_request(self.build_console_request("GET", path), "")
            .await;
        assert_eq!(response.status, 200, "{path}: {}", response.body);
        as_string(&response.body)
    }

    pub async fn load_form(&self, path: &str, name: &str) -> HtmlForm {
        HtmlForm::parse(&self.load_page(path).await, name)
    }

    pub async fn submit_form(&self, form: &HtmlForm) -> TestResponse {
        let body = url::form_urlencoded::Serializer::new(String::new())
            .extend_pairs(&form.fields)
            .finish();
        self.send_request(self.build_console_request("POST", &form.action), body)
            .await
    }

    pub async fn submit_multipart(&self, form: &HtmlForm) -> TestResponse {
        let boundary = uuid::Uuid::new_v4();
        let parts = form.fields.iter().map(|(name, value)| {
            format!(
                "--{boundary}\r\ncontent-disposition: form-data; name=\"{name}\"\r\n\r\n{value}\r\n"
            )
        });
        let request = self.build_console_request("POST", &form.action).header(
            "content-type",
            format!("multipart/form-data; boundary={boundary}"),
        );
        self.send_request(
            request,
            format!("{}--{boundary}--\r\n", parts.collect::<String>()),
        )
        .await
    }

    /// Submits `form`, and returns the page that it redirects to.
    pub async fn submit_and_follow(&self, form: &HtmlForm) -> String {
        let response = self.submit_form(form).await;
        assert_eq!(response.status, 303, "{}", response.body);
        self.load_page(response.headers["location"].to_str().unwrap())
            .await
    }
}
