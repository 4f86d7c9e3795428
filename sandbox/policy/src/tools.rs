//! Which tool calls may run, and what their results must look like.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use serde_json::Value;
use toml::Spanned;

use crate::file::{self, Source, Text};
use crate::written::{Expression, Schema};
use crate::{Mistake, is_default, sections};

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Tools {
    pub default: Action,
    #[serde(serialize_with = "file::duration")]
    pub ask_timeout: Option<Duration>,
    /// By the tool's name.
    #[serde(skip_serializing_if = "is_default")]
    results: BTreeMap<String, Schema>,
    #[serde(skip_serializing_if = "is_default")]
    rules: Vec<Rule>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "lowercase")]
pub enum Action {
    #[default]
    Allow,
    Deny,
    Ask,
}

#[derive(Clone, Debug, PartialEq, Serialize)]
struct Rule {
    tool: Option<Expression>,
    server: Option<Expression>,
    action: Action,
    reason: Option<String>,
    #[serde(skip_serializing_if = "is_default")]
    arguments: BTreeMap<String, Expression>,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize)]
pub struct Output {
    pub schema: Option<Schema>,
}

sections! {
    pub(crate) ToolKeys { default: Action, ask_timeout: Option<Text>, results: BTreeMap<String, Text>, rules: Vec<Spanned<RuleKeys>>, }
    pub(crate) OutputKeys { schema: Option<Text>, }
    RuleKeys { tool: Option<Text>, server: Option<Text>, action: Option<Action>, reason: Option<String>, arguments: BTreeMap<String, Text>, }
}

/// Agents give a server's tools to a model as `mcp__SERVER__TOOL`.
pub fn server_and_tool(name: &str) -> (Option<&str>, &str) {
    let both = name.strip_prefix("mcp__").and_then(|it| it.split_once("__"));
    both.map_or((None, name), |(server, tool)| (Some(server), tool))
}

/// A list is read as a command line is.
fn words(value: &Value) -> String {
    match value {
        Value::String(text) => text.clone(),
        Value::Array(items) => Vec::from_iter(items.iter().map(words)).join(" "),
        other => other.to_string(),
    }
}

fn fits_anywhere(wanted: &Expression, value: &Value) -> bool {
    match value {
        Value::Object(members) => members.values().any(|it| fits_anywhere(wanted, it)),
        Value::Array(items) if items.iter().any(Value::is_object) => {
            items.iter().any(|it| fits_anywhere(wanted, it))
        }
        _ => wanted.fits(&words(value)),
    }
}

/// Names are compared in any case, as some servers read them.
fn fits_at(wanted: &Expression, path: &str, value: &Value) -> bool {
    let within = |(name, value): (&String, &Value)| {
        let (start, rest) = path.split_at_checked(name.len()).unwrap_or(("", "."));
        start.eq_ignore_ascii_case(name)
            && (rest.is_empty() || rest.starts_with('.'))
            && fits_at(wanted, rest.trim_start_matches('.'), value)
    };
    match value {
        _ if path == "*" => fits_anywhere(wanted, value),
        _ if path.is_empty() => wanted.fits(&words(value)) || fits_anywhere(wanted, value),
        Value::Object(members) => members.iter().any(within),
        Value::Array(items) => items.iter().any(|it| fits_at(wanted, path, it)),
        _ => false,
    }
}

impl Tools {
    /// `servers` are the names that its MCP server goes by, and `arguments` an object, or else their text. Also gives the reason.
    pub fn decide(&self, tool: &str, servers: &[String], arguments: &Value) -> (Action, String) {
        let (own_server, bare) = server_and_tool(tool);
        for (number, rule) in (1..).zip(&self.rules) {
            let mut servers = servers.iter().map(String::as_str).chain(own_server);
            if rule.tool.as_ref().is_some_and(|it| !it.fits(tool) && !it.fits(bare))
                || rule.server.as_ref().is_some_and(|it| !servers.any(|name| it.fits(name)))
            {
                continue;
            }
            if !arguments.is_object()
                && rule.tool.is_some()
                && rule.arguments.keys().any(|it| it != "*")
            {
                let why =
                    format!("rule {number} goes by its arguments, which are not a JSON object");
                return (Action::Deny, why);
            }
            if rule.arguments.iter().all(|(path, wanted)| fits_at(wanted, path, arguments)) {
                let reason =
                    rule.reason.clone().unwrap_or_else(|| format!("it fits rule {number}"));
                return (rule.action, reason);
            }
        }
        (self.default, "it fits no rule".to_owned())
    }

    pub fn schema_of(&self, tool: &str) -> Option<&Schema> {
        self.results.get(tool).or_else(|| self.results.get(server_and_tool(tool).1))
    }

    pub fn checks_results(&self) -> bool {
        !self.results.is_empty()
    }
}

impl Source<'_> {
    fn schema(&self, given: String) -> Result<Schema, String> {
        match given.trim_start().starts_with('{') || ["true", "false"].contains(&&*given) {
            true => Schema::new(&given),
            false => Schema::new(&crate::text_file(&self.path(&given))?),
        }
    }

    fn by_name<T>(
        &self,
        all: BTreeMap<String, Text>,
        read: impl Fn(String) -> Result<T, String>,
    ) -> Result<BTreeMap<String, T>, Mistake> {
        let (names, texts): (Vec<_>, Vec<_>) = all.into_iter().unzip();
        Ok(names.into_iter().zip(self.all(texts, read)?).collect())
    }

    fn rule(&self, keys: Spanned<RuleKeys>) -> Result<Rule, Mistake> {
        let (start, keys) = (keys.span().start, keys.into_inner());
        let lacking = || self.mistake(start, "a rule needs an `action`: allow, deny or ask");
        Ok(Rule {
            tool: self.one(keys.tool, Expression::of_name)?,
            server: self.one(keys.server, Expression::of_name)?,
            action: keys.action.ok_or_else(lacking)?,
            reason: keys.reason,
            arguments: self.by_name(keys.arguments, Expression::new)?,
        })
    }

    pub(crate) fn tools(&self, keys: ToolKeys) -> Result<Tools, Mistake> {
        Ok(Tools {
            default: keys.default,
            ask_timeout: self.one(keys.ask_timeout, file::time)?,
            results: self.by_name(keys.results, |it| self.schema(it))?,
            rules: keys.rules.into_iter().map(|it| self.rule(it)).collect::<Result<_, _>>()?,
        })
    }

    pub(crate) fn output(&self, keys: OutputKeys) -> Result<Output, Mistake> {
        Ok(Output { schema: self.one(keys.schema, |it| self.schema(it))? })
    }
}

#[cfg(test)]
mod tests {
    use serde_json::json;

    use super::Action::*;
    use crate::Policy;

    #[test]
    fn the_first_rule_that_fits_decides() {
        let text = "[tools]\nrules = [
            { tool = 'Bash', arguments.command = '^git status$', action = 'allow' },
            { tool = 'Bash', arguments.command = 'rm -rf|^git', action = 'ask' },
            { server = 'files', tool = 'delete_*', action = 'deny' },
            { tool = 'edit', arguments.'changes.path' = '^/etc/', action = 'deny' },
            { arguments.'*' = 'id_rsa', action = 'deny' }]";
        let tools = Policy::parse(text).unwrap().tools;
        for (tool, server, arguments, action) in [
            ("Bash", "", json!({"command": "git status"}), Allow),
            ("bash", "", json!({"Command": "git push"}), Ask),
            ("Bash", "", json!({"command": ["sh", "-c", "rm", "-rf"]}), Ask),
            ("Bash", "", json!({"command": "ls", "commander": "git"}), Allow),
            ("Bash", "", json!("{\"command\": \"rm -r"), Deny),
            ("delete_all", "files", json!({}), Deny),
            ("mcp__files__delete_all", "", json!({}), Deny),
            ("delete_all", "other", json!({}), Allow),
            ("delete_all", "", json!({}), Allow),
            ("edit", "", json!({"changes": [{"path": "a"}, {"path": "/etc/passwd"}]}), Deny),
            ("read", "", json!({"a": {"b": ["~/.ssh/id_rsa"]}}), Deny),
            ("patch", "", json!("cat id_rsa"), Deny),
            ("patch", "", json!("cat notes"), Allow),
        ] {
            assert_eq!(
                tools.decide(tool, &[server.into()], &arguments).0,
                action,
                "{tool} {arguments}"
            );
        }
    }

    #[test]
    fn a_misfit_has_its_place_in_the_schema() {
        let text =
            r#"output.schema = '{"properties": {"n": {"type": "integer"}}, "required": ["n"]}'"#;
        let schema = Policy::parse(text).unwrap().output.schema.unwrap();
        let reason = |value| schema.misfit(Some(&value)).map(|it| it.reason);
        assert_eq!(reason(json!({"n": 1})), None);
        assert_eq!(
            reason(json!({"n": "1"})).unwrap(),
            "it does not fit the schema's /properties/n/type"
        );
        assert_eq!(reason(json!({})).unwrap(), "it does not fit the schema's /required");
    }
}
