//! Binds a form to the operation that it invokes and the record type that it shows.

use std::ops::Deref;

use shared::engine::validation::validate_input;

use super::{field::Field, form::Form};
use crate::prelude::*;

/// Any `TypedOperation`. A static cannot dereference one, because it is initialized lazily.
type OperationRef = &'static (dyn Deref<Target = Operation> + Sync);

pub struct FormDefinition {
    /// Submitted as the `form` field, to distinguish the forms of one operation.
    pub title: &'static str,
    pub operation: OperationRef,
    /// Reads the form's record again after a submission. Its arguments are hidden fields of the form.
    pub source: Option<OperationRef>,
}

impl FormDefinition {
    /// Returns `source` and its validated arguments from `form_data`.
    pub fn build_source_call(&self, form_data: &FormData) -> Option<(&'static Operation, Value)> {
        let source = self.source?;
        let schema = source.input_schema();
        let arguments = schema["properties"]
            .as_object()?
            .keys()
            .map(|name| (name, form_data.get(name)))
            .collect();
        Some((source, validate_input(schema, arguments).ok()?))
    }
}

/// A form whose fields are built from a `Record`.
pub struct TypedForm<Record> {
    pub definition: FormDefinition,
    build_fields: fn(&Record) -> Vec<Field>,
}

impl<Record> TypedForm<Record> {
    pub const fn new(
        title: &'static str,
        operation: OperationRef,
        build_fields: fn(&Record) -> Vec<Field>,
    ) -> Self {
        let definition = FormDefinition {
            title,
            operation,
            source: None,
        };
        Self {
            definition,
            build_fields,
        }
    }

    pub const fn with_source<I>(
        title: &'static str,
        operation: OperationRef,
        source: &'static TypedOperation<I, Record>,
        build_fields: fn(&Record) -> Vec<Field>,
    ) -> Self {
        let mut form = Self::new(title, operation, build_fields);
        form.definition.source = Some(source);
        form
    }

    pub fn build(&self, record: &Record) -> Form {
        Form((self.build_fields)(record))
    }
}

/// A `TypedForm` with its record type erased, for the handler of `/console/do/{operation}`.
pub trait AnyForm: Sync {
    fn get_definition(&self) -> &FormDefinition;

    /// `record` is the output of the definition's `source`, or null.
    fn build_from_json(&self, record: Value) -> Result<Form>;
}

impl<Record: DeserializeOwned> AnyForm for TypedForm<Record> {
    fn get_definition(&self) -> &FormDefinition {
        &self.definition
    }

    fn build_from_json(&self, record: Value) -> Result<Form> {
        Ok(self.build(&serde_json::from_value(record)?))
    }
}

impl PageContext {
    /// Renders nothing for a viewer or an auditor.
    pub fn render_post_form(&self, action: &str, fields: Html) -> Html {
        html! { @if self.can_write() { form method="post" action=(action) { (self.render_form_tokens()) (fields) } } }
    }

    pub fn render_operation_form(
        &self,
        definition: &FormDefinition,
        return_path: &str,
        fields: Html,
    ) -> Html {
        let title = render_hidden_input("form", definition.title);
        let fields = html! { (title) (render_hidden_input("back", return_path)) (fields) };
        let action = format!("/console/do/{}", definition.operation.name);
        html! { @if self.can_invoke(definition.operation) { (self.render_post_form(&action, fields)) } }
    }

    /// Renders `form` for `record`. Its submission redirects to the current page.
    pub fn render_form<R>(&self, form: &TypedForm<R>, record: &R) -> Html {
        let fields = form.build(record).render(None);
        self.render_operation_form(&form.definition, &self.build_url(&[]), fields)
    }

    pub fn render_collapsed_form<R>(&self, form: &TypedForm<R>, record: &R) -> Html {
        render_collapsed_card(form.definition.title, self.render_form(form, record))
    }
}
