//! A submitted upload form. A page that asks for more input carries the file in a hidden field,
//! because a browser does not keep a selected file.

use axum::extract::{FromRequest, Multipart, Request};
use shared::{
    engine::MEGABYTE,
    store::{compress_bytes, decompress_bytes},
};

use crate::prelude::*;

const MAX_FILE_BYTES: usize = 4 * MEGABYTE;
/// Allows for the other fields and the multipart framing.
pub const MAX_BODY_BYTES: usize = MAX_FILE_BYTES + 65_536;
const ENCODED_FILE_FIELD: &str = "encoded_file";
/// The fields that are not parameters of the import, and are not carried to the next page.
const TRANSIENT_FIELDS: [&str; 2] = ["preview", "confirmed"];

pub fn build_too_large_error() -> Error {
    let message = "A file may have at most 4 MB here. `countersign import` accepts larger ones.";
    Error::TooLarge(message.to_owned())
}

pub struct UploadData {
    pub fields: FormData,
    pub file: Bytes,
}

impl FromRequest<App> for UploadData {
    type Rejection = PageError;

    async fn from_request(request: Request, app: &App) -> Result<Self, PageError> {
        fn build_error(_: impl std::error::Error) -> Error {
            Error::Malformed("The upload was interrupted.".to_owned())
        }
        let mut multipart = Multipart::from_request(request, app)
            .await
            .map_err(build_error)?;
        let mut fields = Vec::new();
        let mut file = Bytes::new();
        while let Some(field) = multipart.next_field().await.map_err(build_error)? {
            match field.name().unwrap_or_default() {
                "file" => file = field.bytes().await.map_err(build_error)?,
                ENCODED_FILE_FIELD => {
                    let encoded = field.text().await.map_err(build_error)?;
                    file = decompress_bytes(&encoded, MAX_FILE_BYTES + 1)
                        .map_err(build_error)?
                        .into();
                }
                name => fields.push((name.to_owned(), field.text().await.map_err(build_error)?)),
            }
        }
        Ok(Self {
            fields: FormData(fields),
            file,
        })
    }
}

impl UploadData {
    pub fn get_file(&self) -> Result<Bytes> {
        match self.file.len() {
            ..=MAX_FILE_BYTES => Ok(self.file.clone()),
            _ => Err(build_too_large_error()),
        }
    }

    pub fn get_confirmed_count(&self) -> u64 {
        self.fields
            .get("confirmed")
            .and_then(|count| count.parse().ok())
            .unwrap_or(0)
    }

    fn iter_parameters(&self) -> impl Iterator<Item = (&str, &str)> {
        self.fields
            .iter_arguments()
            .filter(|(name, value)| !value.is_empty() && !TRANSIENT_FIELDS.contains(name))
    }

    pub fn build_query(&self) -> Value {
        let mut query: Value = self.iter_parameters().collect();
        query["status_map"] = self.fields.get_all("status_map").collect();
        query
    }

    /// A form that submits this upload again, with `extra_fields`.
    pub fn render_resubmit_form(
        &self,
        context: &PageContext,
        extra_fields: Html,
        button_label: &str,
    ) -> Result<Html> {
        let encoded_file = compress_bytes(&self.file)?;
        Ok(html! {
            form method="post" action="/console/upload" enctype="multipart/form-data" {
                (context.render_form_tokens())
                @for (name, value) in self.iter_parameters() { (render_hidden_input(name, value)) }
                @if encoded_file.len() <= MAX_FILE_BYTES {
                    (render_hidden_input(ENCODED_FILE_FIELD, &encoded_file))
                } @else {
                    label.wide { "Choose the file again" input type="file" name="file" required; }
                }
                (extra_fields)
                div.buttons { button.primary { (button_label) } a href="/console" { "Cancel" } }
            }
        })
    }
}
