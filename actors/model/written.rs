//! Gives a JSON Schema to a type whose `Deserialize` is written by hand, so that none can be derived.

/// Implements `JsonSchema` for a type, with the given schema.
#[macro_export]
macro_rules! written_as {
    ($name:ty, $schema:tt) => {
        impl schemars::JsonSchema for $name {
            fn schema_name() -> std::borrow::Cow<'static, str> {
                stringify!($name).into()
            }

            fn json_schema(_: &mut schemars::SchemaGenerator) -> schemars::Schema {
                schemars::json_schema!($schema)
            }
        }
    };
}
