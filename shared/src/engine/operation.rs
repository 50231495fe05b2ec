//! An operation is defined once: its name, types, callers and handler. Every transport derives from that.

use std::{
    borrow::Cow,
    marker::PhantomData,
    ops::Deref,
    sync::{LazyLock, OnceLock},
};

use futures::{FutureExt, TryFutureExt, future::BoxFuture};
use http::{Method, StatusCode};
use model::{text::get_array_items, user::Role};

use super::{
    context::OperationContext,
    field_selection::{FIELDS_ARGUMENT, build_fields_schema, relax_output_schema, select_fields},
    schema::{generate_input_schema, generate_output_schema},
    validation::deserialize_input,
};
use crate::{
    auth::{AccessRule, Caller, RequiredCapability, authorize},
    prelude::*,
};

pub const MEGABYTE: usize = 1 << 20;
pub const IDEMPOTENCY_KEY_FIELD: &str = "idempotency_key";

type ErasedFn<O> =
    Box<dyn Fn(OperationContext, Value) -> BoxFuture<'static, Result<O>> + Send + Sync>;
type Execution = Box<dyn FnOnce(OperationContext) -> BoxFuture<'static, Result<Value>> + Send>;

pub enum Handler {
    /// Only reads and stages writes, because it runs again after a conflict.
    Transactional(ErasedFn<Value>),
    /// Stages an intent, like a transactional handler. The `Execution` runs at most once, after that
    /// commit, and writes its result in transactions of its own.
    External(ErasedFn<Execution>),
}

pub struct Operation {
    pub name: &'static str,
    pub description: &'static str,
    pub effect: Effect,
    pub access: AccessRule,
    pub is_tool: bool,
    /// Whether it contacts anything outside Countersign.
    pub is_open_world: bool,
    pub route: Option<Route>,
    pub success_status: StatusCode,
    pub max_body_bytes: usize,
    omitted_arguments: &'static [&'static str],
    /// A tool that does the same to one record. Its approval requirement covers this one too.
    pub single_record_tool: Option<&'static str>,
    has_field_selection: bool,
    /// Whether a request body may include the fields that only the response has.
    pub ignores_read_only_fields: bool,
    pub(super) records_each_change: bool,
    pub(super) handler: Handler,
    /// Deserializes arguments into the input type, and discards the result.
    pub(super) try_deserialize_input: fn(Value) -> Result<()>,
    pub(super) post_commit: Option<ErasedFn<Value>>,
    generate_input_schema: fn() -> Value,
    input_schema: OnceLock<Value>,
    generate_output_schema: fn() -> Value,
    output_schema: OnceLock<Value>,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Effect {
    Read,
    Create,
    Update,
}

#[derive(Clone, Debug)]
pub struct Route {
    pub method: Method,
    /// Relative to `/api/v1`. Each `{name}` is a field of the input.
    pub path: &'static str,
    pub accepts_api_keys: bool,
}

impl Route {
    pub fn has_parameter(&self, name: &str) -> bool {
        self.path
            .split(['{', '}'])
            .skip(1)
            .step_by(2)
            .any(|parameter| parameter == name)
    }
}

#[derive(Debug)]
pub enum Outcome {
    Completed(Value),
    PendingApproval(Value),
}

impl Outcome {
    pub fn response(&self) -> &Value {
        let (Self::Completed(response) | Self::PendingApproval(response)) = self;
        response
    }

    pub fn into_response(self) -> Value {
        let (Self::Completed(response) | Self::PendingApproval(response)) = self;
        response
    }
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub struct NoInput {}

pub trait Input: DeserializeOwned + JsonSchema + Send + 'static {}

impl<T: DeserializeOwned + JsonSchema + Send + 'static> Input for T {}

pub trait HandlerFuture<O>: Future<Output = Result<O>> + Send + 'static {}

impl<O, F: Future<Output = Result<O>> + Send + 'static> HandlerFuture<O> for F {}

impl Operation {
    /// Defines an operation that changes nothing. Its handler is transactional, as in `create` and `update`.
    pub fn read<I: Input, O: Serialize + JsonSchema, F: HandlerFuture<O>>(
        name: &'static str,
        handler: fn(OperationContext, I) -> F,
        description: &'static str,
    ) -> OperationBuilder<I, O> {
        OperationBuilder::transactional(name, Effect::Read, handler, description)
    }

    pub fn create<I: Input, O: Serialize + JsonSchema, F: HandlerFuture<O>>(
        name: &'static str,
        handler: fn(OperationContext, I) -> F,
        description: &'static str,
    ) -> OperationBuilder<I, O> {
        OperationBuilder::transactional(name, Effect::Create, handler, description).creates_record()
    }

    pub fn update<I: Input, O: Serialize + JsonSchema, F: HandlerFuture<O>>(
        name: &'static str,
        handler: fn(OperationContext, I) -> F,
        description: &'static str,
    ) -> OperationBuilder<I, O> {
        OperationBuilder::transactional(name, Effect::Update, handler, description)
    }

    /// Defines an operation with an external handler. `execute` is given the plan of `stage_intent`.
    pub fn external<
        I: Input,
        P: Send + 'static,
        O: Serialize + JsonSchema,
        F: HandlerFuture<P>,
        G: HandlerFuture<O>,
    >(
        name: &'static str,
        stage_intent: fn(OperationContext, I) -> F,
        execute: fn(OperationContext, P) -> G,
        description: &'static str,
    ) -> OperationBuilder<I, O> {
        let handler: ErasedFn<Execution> = Box::new(move |context, arguments| {
            Box::pin(async move {
                let plan = stage_intent(context, deserialize_input(arguments)?).await?;
                let execution: Execution = Box::new(move |context| {
                    async move { Ok(serde_json::to_value(execute(context, plan).await?)?) }.boxed()
                });
                Ok(execution)
            })
        });
        OperationBuilder::new(
            name,
            Effect::Update,
            Handler::External(handler),
            description,
        )
    }

    /// Returns the capability that allows the call, if one is needed.
    pub fn authorize(&self, caller: &Caller) -> Result<Option<&'static str>> {
        authorize(caller, self.name, self.access)
    }

    pub fn input_schema(&self) -> &Value {
        self.input_schema.get_or_init(|| {
            let mut schema = (self.generate_input_schema)();
            if self.is_tool && self.effect == Effect::Create {
                schema["properties"][IDEMPOTENCY_KEY_FIELD] = json!({
                    "description": "Any text that is unique to this request. For a day, a repeat with the same key and arguments \
                        returns the first response and creates nothing, so a retry is safe.",
                    "type": "string",
                    "maxLength": 200,
                    "x-token": true,
                    "x-or-number": true,
                });
            }
            if self.has_field_selection {
                schema["properties"][FIELDS_ARGUMENT] = build_fields_schema(self.output_schema());
            }
            schema
        })
    }

    pub(super) fn select_logged_arguments<'a>(&self, arguments: &'a Value) -> Cow<'a, Value> {
        let Some(fields) = arguments
            .as_object()
            .filter(|_| !self.omitted_arguments.is_empty())
        else {
            return Cow::Borrowed(arguments);
        };
        let select_field = |(name, value): (&'a String, &Value)| match self
            .omitted_arguments
            .contains(&name.as_str())
        {
            true => (name, "[omitted]".into()),
            false => (name, value.clone()),
        };
        Cow::Owned(fields.iter().map(select_field).collect())
    }

    pub fn output_schema(&self) -> &Value {
        self.output_schema.get_or_init(|| {
            let mut schema = (self.generate_output_schema)();
            if self.has_field_selection {
                relax_output_schema(&mut schema);
            }
            schema
        })
    }

    pub fn is_external(&self) -> bool {
        matches!(self.handler, Handler::External(_))
    }

    /// Runs a transactional handler within `context`. The caller has authorized the call and validated `arguments`.
    pub async fn run_handler(&self, context: OperationContext, arguments: Value) -> Result<Value> {
        match &self.handler {
            Handler::Transactional(handler) => handler(context, arguments).await,
            Handler::External(_) => Err(Error::internal(format!(
                "{} cannot run within a transaction",
                self.name
            ))),
        }
    }
}

fn erase_types<I: Input, O: Serialize, F: HandlerFuture<O>>(
    function: fn(OperationContext, I) -> F,
) -> ErasedFn<Value> {
    Box::new(move |context, arguments| {
        async move {
            Ok(serde_json::to_value(
                function(context, deserialize_input(arguments)?).await?,
            )?)
        }
        .boxed()
    })
}

pub struct OperationBuilder<I, O>(Operation, PhantomData<fn(I) -> O>);

impl<I: Input, O: Serialize + JsonSchema> OperationBuilder<I, O> {
    fn transactional<F: HandlerFuture<O>>(
        name: &'static str,
        effect: Effect,
        handler: fn(OperationContext, I) -> F,
        description: &'static str,
    ) -> Self {
        let handler = Handler::Transactional(erase_types(handler));
        Self::new(name, effect, handler, description)
    }

    fn new(
        name: &'static str,
        effect: Effect,
        handler: Handler,
        description: &'static str,
    ) -> Self {
        let operation = Operation {
            name,
            description,
            effect,
            access: AccessRule::default(),
            is_tool: false,
            is_open_world: false,
            route: None,
            success_status: StatusCode::OK,
            max_body_bytes: MEGABYTE,
            omitted_arguments: &[],
            ignores_read_only_fields: false,
            records_each_change: false,
            handler,
            try_deserialize_input: |arguments| deserialize_input::<I>(arguments).map(drop),
            post_commit: None,
            generate_input_schema: generate_input_schema::<I>,
            input_schema: OnceLock::new(),
            generate_output_schema: generate_output_schema::<O>,
            output_schema: OnceLock::new(),
            single_record_tool: None,
            has_field_selection: false,
        };
        Self(operation, PhantomData)
    }

    /// Offers it to agents, at the message endpoint and by MCP.
    pub fn tool(mut self, capability: RequiredCapability) -> Self {
        self.0.is_tool = true;
        self.0.access.capability = Some(capability);
        self
    }

    /// Offers it to the agents that hold one of `tools`, and under the approval requirement of the first.
    pub fn bulk_tool(mut self, tools: &'static [&'static str]) -> Self {
        self.0.single_record_tool = tools.first().copied();
        self.tool(RequiredCapability::AnyOf(tools))
    }

    /// Adds the argument `fields` to a list.
    pub fn allow_field_selection(mut self) -> Self {
        if let Handler::Transactional(handler) = self.0.handler {
            self.0.handler = Handler::Transactional(Box::new(move |context, arguments| {
                let names = get_array_items(&arguments[FIELDS_ARGUMENT]).to_vec();
                handler(context, arguments)
                    .map_ok(move |response| select_fields(response, &names))
                    .boxed()
            }));
        }
        self.0.has_field_selection = true;
        self
    }

    fn route(mut self, method: Method, path: &'static str) -> Self {
        self.0.access.min_role = Some(if self.0.effect == Effect::Read {
            Role::Viewer
        } else {
            Role::Admin
        });
        self.0.route = Some(Route {
            method,
            path,
            accepts_api_keys: false,
        });
        self
    }

    /// Offers it to users by REST, as `post`, `put` and `delete` do. A viewer may read, and only an admin may write.
    pub fn get(self, path: &'static str) -> Self {
        self.route(Method::GET, path)
    }

    pub fn post(self, path: &'static str) -> Self {
        self.route(Method::POST, path)
    }

    pub fn put(self, path: &'static str) -> Self {
        self.route(Method::PUT, path)
    }

    pub fn delete(self, path: &'static str) -> Self {
        self.route(Method::DELETE, path)
    }

    /// Follows the route, and offers it to the agents that hold `capability` too.
    pub fn allow_api_keys(mut self, capability: RequiredCapability) -> Self {
        self.0.access.capability = Some(capability);
        if let Some(route) = &mut self.0.route {
            route.accepts_api_keys = true;
        }
        self
    }

    /// Follows `allow_api_keys`, for a route that users may not call.
    pub fn agents_only(mut self) -> Self {
        self.0.access.min_role = None;
        self
    }

    /// Follows the route, and offers it to `roles` too.
    pub fn allow_roles(mut self, roles: &'static [Role]) -> Self {
        self.0.access.other_roles = roles;
        self
    }

    /// Follows the route, for a read that respects the caller's clearance.
    pub fn allow_all_roles(self) -> Self {
        self.allow_roles(Role::ALL)
    }

    /// Follows the route, for a read that viewers may not make.
    pub fn admins_only(mut self) -> Self {
        self.0.access.min_role = Some(Role::Admin);
        self
    }

    /// The REST response is 202, because a job does the work.
    pub fn starts_job(mut self) -> Self {
        self.0.success_status = StatusCode::ACCEPTED;
        self
    }

    /// The audit log neither stores nor hashes the arguments `names`.
    pub fn omit_arguments(mut self, names: &'static [&'static str]) -> Self {
        self.0.omitted_arguments = names;
        self
    }

    /// Lets any active agent call it, through a transport of its own.
    pub fn allow_agents(mut self) -> Self {
        self.0.access.capability = Some(RequiredCapability::None);
        self
    }

    /// The REST response is 201.
    pub fn creates_record(mut self) -> Self {
        self.0.success_status = StatusCode::CREATED;

        self
    }

    pub fn open_world(mut self) -> Self {
        self.0.is_open_world = true;
        self
    }

    pub fn allow_large_body(mut self) -> Self {
        self.0.max_body_bytes = 4 * MEGABYTE;
        self
    }

    pub fn ignore_read_only_fields(mut self) -> Self {
        self.0.ignores_read_only_fields = true;
        self
    }

    pub fn record_each_change(mut self) -> Self {
        self.0.records_each_change = true;
        self
    }

    /// After the commit, `function` is given the response, and returns the final one.
    pub fn post_commit<R: Input, F: HandlerFuture<O>>(
        mut self,
        function: fn(OperationContext, R) -> F,
    ) -> Self {
        self.0.post_commit = Some(erase_types(function));
        self
    }
}

/// An operation together with its input and output types, for the console and the command line.
pub struct TypedOperation<I, O>(LazyLock<OperationBuilder<I, O>>);

impl<I, O> TypedOperation<I, O> {
    pub const fn new(define: fn() -> OperationBuilder<I, O>) -> Self {
        Self(LazyLock::new(define))
    }
}

impl<I, O> Deref for TypedOperation<I, O> {
    type Target = Operation;

    fn deref(&self) -> &Operation {
        &self.0.0
    }
}

/// Declares a feature's operations as statics, and `list_operations`, which returns them.
#[macro_export]
macro_rules! define_operations {
    ($($name:ident: $input:ty => $output:ty = $definition:expr;)+) => {
        $(pub static $name: $crate::engine::TypedOperation<$input, $output> =
            $crate::engine::TypedOperation::new(|| $definition);)+

        fn list_operations() -> Vec<&'static $crate::engine::Operation> {
            vec![$(&$name),+]
        }
    };
}
