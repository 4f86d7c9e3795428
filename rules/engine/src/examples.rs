//! A rule's examples, made into rows and tried.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;

use datafusion::arrow::datatypes::DataType;
use datafusion::arrow::json::ReaderBuilder;
use porthole_schema::tables::{self, Lifecycle};
use porthole_schema::{Row, SessionId, Stamped, Table};
use serde_json::{Map, Value, json};

use crate::rule::{Example, Problem};
use crate::{Judge, Pack};

const SESSION: &str = "example";
const ROW_LIMIT: usize = 100_000;
const START_NS: i64 = 1_767_225_600_000_000_000;

impl Pack {
    /// For each example, why it does not pass.
    pub fn try_examples(self: &Arc<Self>) -> impl Iterator<Item = Option<Problem>> {
        self.rules.iter().enumerate().flat_map(move |(number, (rule, _))| {
            rule.examples.iter().map(move |example| {
                let problem = self.try_one(number, example).err();
                problem.map(|(line, why)| Problem {
                    rule: Some(rule.id.clone()),
                    ..Problem::at(&rule.file, line, why)
                })
            })
        })
    }

    fn try_one(self: &Arc<Self>, rule: usize, example: &Example) -> Result<(), (usize, String)> {
        let mut judge = Judge::new(self.clone(), SessionId::from(SESSION));
        judge.observe_for(&example.rows()?, Some(rule));
        judge.finish();
        let (judgement, name) = (judge.take(|| None), &example.name);
        let why = match (judgement.failures.first(), judgement.findings.first(), example.must_match)
        {
            (Some(failure), ..) => failure.reason.clone(),
            (_, None, true) => format!("`{name}` must match, and does not"),
            (_, Some(found), false) => {
                format!("`{name}` must not match, and does: {}", found.summary)
            }
            _ => return Ok(()),
        };
        Err((example.line, why))
    }
}

impl Example {
    /// As the rows of a session called `example`. An error has its line.
    pub fn rows(&self) -> Result<Stamped, (usize, String)> {
        if self.rows.is_empty() {
            return Err((
                self.line,
                format!(
                    r#"`{}` has no rows, such as `--   execs {{"exe": "/usr/bin/id"}}`"#,
                    self.name
                ),
            ));
        }
        let mut script = Script { now: START_NS, ..Script::default() };
        let mut stamped = Stamped::new();
        for (line, text) in &self.rows {
            script
                .add(text)
                .and_then(|()| script.flush(&mut stamped))
                .map_err(|why| (*line, why))?;
        }
        Ok(stamped)
    }
}

#[derive(Default)]
struct Script {
    rows: BTreeMap<&'static str, Vec<Value>>,
    count: usize,
    now: i64,
    /// Each process's program and parent.
    processes: HashMap<String, (Value, Value)>,
}

impl Script {
    fn add(&mut self, text: &str) -> Result<(), String> {
        let (head, json) = text.split_at(text.find('{').unwrap_or_default());
        let (times, name) = match Vec::from_iter(head.split_whitespace())[..] {
            [name] => (1, name),
            [times, "x", name] => {
                (times.parse().map_err(|_| format!("`{times}` is not a count"))?, name)
            }
            _ => return Err("a row is `TABLE {JSON}`, or `COUNT x TABLE {JSON}`".to_owned()),
        };
        let table = tables::named(name).ok_or_else(|| format!("there is no table `{name}`"))?;
        if times > ROW_LIMIT.saturating_sub(self.count) {
            return Err(format!("an example has at most {ROW_LIMIT} rows"));
        }
        for number in 1..=times {
            let row = serde_json::from_str(&json.replace("{n}", &number.to_string()));
            self.complete(
                table,
                row.map_err(|why| format!("the row is not a JSON object: {why}"))?,
            )?;
        }
        Ok(())
    }

    fn complete(
        &mut self,
        table: &'static Table,
        mut row: Map<String, Value>,
    ) -> Result<(), String> {
        let pause = row
            .remove("after")
            .map(|after| humantime::parse_duration(after.as_str().unwrap_or_default()));
        let pause = pause.transpose().map_err(|_| "`after` is a time, such as \"90s\"")?;
        self.now = self.now.saturating_add(
            pause.map_or(1_000_000, |it| it.as_nanos().try_into().unwrap_or(i64::MAX)),
        );
        if let Some(unknown) =
            row.keys().find(|key| !table.columns().any(|column| column.name == *key))
        {
            return Err(format!("`{}` has no column `{unknown}`", table.name));
        }
        let id = |name: &str| format!("{SESSION}-{}", name.replace('-', "_"));
        let process = id(row.get("process_id").and_then(Value::as_str).unwrap_or("p1"));
        let parent = row.remove("parent_id").and_then(|it| it.as_str().map(id));
        if !self.processes.contains_key(&process) {
            let inherited =
                parent.as_ref().and_then(|it| self.processes.get(it)).map(|it| it.0.clone());
            let exe = row.get("parent_exe").cloned().or(inherited).unwrap_or_default();
            if parent.is_some() && row.get("event") != Some(&json!("process_start")) {
                self.push(Lifecycle::TABLE, json!({"event": "process_start", "process_id": process, "parent_id": parent, "exe": exe}));
            }
            self.processes.insert(process.clone(), (exe, json!(parent)));
        }
        let known = self.processes.get_mut(&process).expect("just added");
        let words = |list: &Value| {
            Some(Vec::from_iter(list.as_array()?.iter().filter_map(Value::as_str)).join(" "))
        };
        let mut whole = json!({
            "exe": known.0,
            "parent_id": parent.map_or(known.1.clone(), Value::from),
            "errno": 0,
            "cmdline": row.get("argv").and_then(words),
            "argv": row.get("cmdline").and_then(Value::as_str).map(|it| Vec::from_iter(it.split(' '))),
        });
        for field in
            table.schema().fields().iter().filter(|it| *it.data_type() == DataType::Boolean)
        {
            whole[field.name()] = false.into();
        }
        row.into_iter().for_each(|(key, value)| whole[key] = value);
        whole["process_id"] = process.into();
        if table.name == "execs" && whole["errno"] == 0 {
            known.0 = whole["exe"].clone();
        }
        self.push(table, whole);
        Ok(())
    }

    fn push(&mut self, table: &'static Table, mut row: Value) {
        self.count += 1;
        let common = [
            ("session_id", json!(SESSION)),
            ("seq", json!(self.count)),
            ("ts", json!(self.now)),
            ("recorded_at", json!(self.now)),
        ];
        common.into_iter().for_each(|(key, value)| row[key] = value);
        if row["witness"].is_null() {
            row["witness"] = "guest".into();
        }
        self.rows.entry(table.name).or_default().push(row);
    }

    fn flush(&mut self, stamped: &mut Stamped) -> Result<(), String> {
        for (name, rows) in std::mem::take(&mut self.rows) {
            let table = tables::named(name).expect("`add` found it");
            let decode = || {
                let mut decoder = ReaderBuilder::new(table.schema())
                    .with_batch_size(rows.len())
                    .build_decoder()?;
                decoder.serialize(&rows).and_then(|()| decoder.flush())
            };
            stamped.extend(decode().map_err(|why| why.to_string())?.map(|batch| (table, batch)));
        }
        Ok(())
    }
}
