//! Patterns and schemas, which are compiled once and written back as they were given.

use std::fmt;
use std::sync::Arc;

use boon::{Compiler, SchemaIndex, Schemas, SchemeUrlLoader, ValidationError};
use regex::Regex;
use serde::{Serialize, Serializer};
use serde_json::Value;

pub struct Written<T> {
    text: String,
    compiled: Arc<T>,
}

pub type Expression = Written<Regex>;
pub type Schema = Written<(Schemas, SchemaIndex)>;

/// Why a value does not fit a schema.
#[derive(Debug, PartialEq)]
pub struct Misfit {
    /// It quotes none of the value.
    pub reason: String,
    pub detail: String,
}

impl Expression {
    pub fn new(text: String) -> Result<Self, String> {
        Self::compile(&text.clone(), text)
    }

    /// For a whole name, in any case, where `*` is any text.
    pub fn of_name(text: String) -> Result<Self, String> {
        Self::compile(&format!("(?is)^{}$", regex::escape(&text).replace(r"\*", ".*")), text)
    }

    fn compile(pattern: &str, text: String) -> Result<Self, String> {
        let compiled = Regex::new(pattern).map_err(|why| {
            let why = why.to_string();
            let why = why.lines().last().unwrap_or_default().trim_start_matches("error: ");
            format!("`{text}` is not a regular expression: {why}")
        })?;
        Ok(Self { text, compiled: compiled.into() })
    }

    pub fn fits(&self, text: &str) -> bool {
        self.compiled.is_match(text)
    }
}

impl Schema {
    pub fn new(json: &str) -> Result<Self, String> {
        const PLACE: &str = "urn:porthole:schema";
        let value: Value =
            serde_json::from_str(json).map_err(|why| format!("the schema is not JSON: {why}"))?;
        let (text, mut schemas, mut compiler) =
            (value.to_string(), Schemas::new(), Compiler::new());
        // The record has the policy whole, so nothing may come from elsewhere.
        compiler.use_loader(Box::new(SchemeUrlLoader::new()));
        let unfit = |why| format!("it is not a JSON Schema that stands alone: {why:#}");
        compiler.add_resource(PLACE, value).map_err(unfit)?;
        let index = compiler.compile(PLACE, &mut schemas).map_err(unfit)?;
        Ok(Self { text, compiled: (schemas, index).into() })
    }

    /// `None` stands for a text that is not JSON.
    pub fn misfit(&self, value: Option<&Value>) -> Option<Misfit> {
        let Some(value) = value else {
            return Some(Misfit { reason: "it is not JSON".to_owned(), detail: String::new() });
        };
        let error = self.compiled.0.validate(value, self.compiled.1).err()?;
        let ValidationError { kind, schema_url, instance_location, .. } =
            std::iter::successors(Some(&error), |it| it.causes.first()).last()?;
        let (place, keyword) =
            (schema_url.split_once('#').map_or("", |it| it.1), kind.keyword_path());
        let keyword = keyword.map(|it| it.keyword).unwrap_or_default();
        Some(Misfit {
            reason: format!("it does not fit the schema's {place}/{keyword}"),
            detail: format!("at '{instance_location}': {kind}"),
        })
    }
}

impl<T> Clone for Written<T> {
    fn clone(&self) -> Self {
        Self { text: self.text.clone(), compiled: self.compiled.clone() }
    }
}

impl<T> PartialEq for Written<T> {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl<T> fmt::Debug for Written<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.text.fmt(f)
    }
}

impl<T> Serialize for Written<T> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.text.serialize(to)
    }
}
