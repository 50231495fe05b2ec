//! The fields that hold an MCP server's credentials.

use super::field::Field;

/// Adds the credential fields and a submit button after `fields`.
pub fn append_credential_fields(mut fields: Vec<Field>, button_label: &str) -> Vec<Field> {
    let methods = ["", "client_secret_basic", "client_secret_post"];
    fields.extend([
        Field::paragraph("Headers and the client secret are never shown, so enter them again after an error. Any that you enter replace all stored credentials."),
        Field::text_area("Headers, one per line, such as Authorization: Bearer …", "headers[pairs]"),
        Field::paragraph("For OAuth, fill in the following. Without an authorization URL, the client-credentials grant is used."),
        Field::text("OAuth token URL", "oauth.token_url"),
        Field::text("OAuth authorization URL", "oauth.authorization_url"),
        Field::text("OAuth client id", "oauth.client_id"),
        Field::input("OAuth client secret", "oauth.client_secret", "password"),
        Field::text("OAuth scope", "oauth.scope"),
        Field::select("Client authentication, if not basic", "oauth.token_endpoint_auth_method", &methods),
        Field::submit_button(button_label),
    ]);
    fields
}
