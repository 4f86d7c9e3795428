//! Every rule that a command runs: the built-in ones, and those in the user's folders.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::Read;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use porthole_query::{Families, Mistake, Rarities};
use porthole_store::{RuleFiles, Store};

use crate::plan::{Outline, Planned, Planner};
use crate::rule::{Problem, Rule};
use crate::screen::Screen;
use crate::{Error, lists, sigma, sql_file};

const BUILT_IN: &[(&str, &str)] = include!(concat!(env!("OUT_DIR"), "/pack.rs"));
const RULE_BYTES: u64 = 1 << 20;
const LIST_BYTES: u64 = 128 << 20;

/// Rules that are read, and not yet planned.
#[derive(Default)]
pub struct Sources {
    /// The files that are not built in, as they were read.
    pub texts: RuleFiles,
    rules: Vec<Rule>,
    lists: BTreeMap<String, RecordBatch>,
    list_versions: BTreeMap<String, String>,
    problems: Vec<Problem>,
}

pub struct Pack {
    /// By id.
    pub(crate) rules: Vec<(Arc<Rule>, Planned)>,
    pub(crate) screen: Screen,
    pub(crate) families: Arc<Families>,
    pub(crate) rarities: Arc<Rarities>,
    /// A digest of each list's file, by its name.
    pub list_versions: BTreeMap<String, String>,
    /// The other rules run all the same.
    pub problems: Vec<Problem>,
}

impl Sources {
    /// A rule in `folders` takes the place of a built-in one with its id.
    pub fn read(folders: &[PathBuf]) -> Result<Self, Error> {
        Self::read_with(folders, RuleFiles::new())
    }

    /// With the fleet's rules too, if the store has joined one.
    pub fn read_for(store: &Store, folders: &[PathBuf]) -> Result<Self, Error> {
        Self::read_with(folders, store.fleet_rules()?)
    }

    fn read_with(folders: &[PathBuf], mut shared: RuleFiles) -> Result<Self, Error> {
        let (mut texts, mut problems) = (RuleFiles::new(), Vec::new());
        for path in files_in(folders)? {
            let file = path.display().to_string();
            match read_text(&path, if kind(&path) == "csv" { LIST_BYTES } else { RULE_BYTES }) {
                Ok(text) => texts.push((file, text)),
                Err(why) => problems.push(Problem::at(&file, 1, why)),
            }
        }
        shared.retain(|(_, text)| texts.iter().all(|it| it.1 != *text));
        let shared = shared
            .into_iter()
            .map(|(file, text)| (format!("fleet/{}", file.trim_start_matches('/')), text));
        Ok(Self::of(shared.chain(texts).collect(), problems))
    }

    pub(crate) fn of(texts: RuleFiles, problems: Vec<Problem>) -> Self {
        let (mut sources, mut sigma_files) = (Self { problems, ..Self::default() }, Vec::new());
        for (file, text) in &texts {
            match kind(file.as_ref()).as_str() {
                "sql" => sources.add_sql(file, text),
                "csv" => sources.add_list(file.as_ref(), file, text),
                _ => sigma_files.push((file.clone(), text.clone())),
            }
        }
        sigma::compile(&sigma_files).into_iter().for_each(|rule| sources.add(rule));
        BUILT_IN.iter().for_each(|(name, text)| sources.add_sql(&format!("built-in/{name}"), text));
        Self { texts, ..sources }
    }

    /// Only the rule that such a file would have, with the lists that were read.
    pub fn only(mut self, file: &str, text: &str) -> Self {
        (self.rules, self.problems) = Default::default();
        self.add_sql(file, text);
        self
    }

    pub fn has(&self, id: &str) -> bool {
        [crate::anomalies::RULE, crate::authors::RULE].contains(&id)
            || self.rules.iter().any(|rule| rule.id == id)
    }

    fn add_sql(&mut self, file: &str, text: &str) {
        self.add(sql_file::parse(file, text));
    }

    fn add(&mut self, rule: Result<Rule, Problem>) {
        match rule {
            Ok(rule) => self.rules.push(rule),
            Err(problem) => self.problems.push(problem),
        }
    }

    fn add_list(&mut self, path: &Path, file: &str, text: &str) {
        let name = path.file_stem().unwrap_or_default().to_string_lossy().to_lowercase();
        let name = name.replace(|it: char| !it.is_alphanumeric(), "_");
        match lists::parse(file, text) {
            Ok(_) if self.lists.contains_key(&name) => {
                self.problems.push(Problem::at(
                    file,
                    1,
                    format!("another file is `lists.{name}` already"),
                ));
            }
            Ok(list) => {
                self.list_versions.insert(name.clone(), crate::digest(&[text]));
                self.lists.insert(name, list);
            }
            Err(problem) => self.problems.push(problem),
        }
    }

    pub fn plan(self) -> Pack {
        self.plan_with(Arc::default(), Arc::default())
    }

    /// A pack that knows what `earlier` does of live sessions' processes.
    pub fn plan_after(self, earlier: &Pack) -> Pack {
        self.plan_with(earlier.families.clone(), earlier.rarities.clone())
    }

    fn plan_with(self, families: Arc<Families>, rarities: Arc<Rarities>) -> Pack {
        let Self { rules, lists, list_versions, mut problems, .. } = self;
        let planner = Planner::new(porthole_query::functions(&families, rarities.clone()), lists);
        let (mut planned, mut outlines) =
            (BTreeMap::<String, (Rule, _)>::new(), Outline::of_pack());
        let mut plan =
            |rule: &Rule| match outlines.remove(&rule.version).filter(|_| rule.is_built_in()) {
                Some(outline) => {
                    let (planner, sql, window) = (planner.clone(), rule.sql.clone(), rule.window);
                    let plan =
                        move || planner.plan(&sql, window).expect("it was planned for its outline");
                    Ok(Planned::later(outline, plan))
                }
                None => planner.plan(&rule.sql, rule.window).map(Planned::already),
            };
        for rule in rules {
            let problem = |line: Option<usize>, why| {
                let line =
                    rule.compiled_from.or(line).unwrap_or_else(|| first_line_of_sql(&rule.sql));
                Problem { rule: Some(rule.id.clone()), ..Problem::at(&rule.file, line, why) }
            };
            match planned.get(&rule.id) {
                Some((first, _)) if first.version == rule.version || rule.is_built_in() => {}
                Some((first, _)) => {
                    problems.push(problem(None, format!("{} has this id too", first.file)))
                }
                None => match plan(&rule) {
                    Ok(plan) => {
                        let rule = Rule { reads_content: plan.outline.reads_content, ..rule };
                        planned.insert(rule.id.clone(), (rule, plan));
                    }
                    Err(error) => {
                        let mistake = Mistake::in_query(&rule.sql, &error);
                        // A mistake that has no place of its own may quote the text at fault.
                        let quoted =
                            || Some(mistake.message.split('`').nth(1)?.trim_end_matches('…'));
                        let is_at = |line: &str| {
                            !line.trim_start().starts_with("--")
                                && quoted().is_some_and(|it| line.contains(it))
                        };
                        let line =
                            mistake.line().or_else(|| Some(rule.sql.lines().position(is_at)? + 1));
                        problems.push(problem(line, mistake.message));
                    }
                },
            }
        }
        problems.sort_by(|a, b| (&a.file, a.line).cmp(&(&b.file, b.line)));
        let rules =
            Vec::from_iter(planned.into_values().map(|(rule, plan)| (Arc::new(rule), plan)));
        Pack {
            screen: Screen::new(rules.iter().map(|(_, plan)| &plan.outline)),
            rules,
            families,
            rarities,
            list_versions,
            problems,
        }
    }
}

impl Pack {
    /// Each rule, and how it runs: `filter`, `window`, `slow window` or `at end`.
    pub fn rules(&self) -> impl Iterator<Item = (&Rule, &str)> {
        self.rules.iter().map(|(rule, plan)| (&**rule, plan.outline.mode.as_str()))
    }

    /// The text of `rules/outlines.jsonl`, from each rule's real plan.
    pub fn outlines(&self) -> String {
        self.rules
            .iter()
            .map(|(rule, plan)| Outline::of(plan).line(&rule.id, &rule.version))
            .collect()
    }

    /// Gives `rarity` the baselines of the store whose sessions are judged.
    pub fn use_baselines_of(&self, store: &Store) {
        self.rarities.store.get_or_init(|| store.clone());
    }
}

impl Rule {
    pub fn is_built_in(&self) -> bool {
        BUILT_IN.iter().any(|(name, text)| {
            self.file.strip_prefix("built-in/") == Some(name) && self.sql == *text
        })
    }
}

fn first_line_of_sql(sql: &str) -> usize {
    let is_sql = |line: &str| !line.trim().is_empty() && !line.trim_start().starts_with("--");
    sql.lines().position(is_sql).unwrap_or(0) + 1
}

fn kind(path: &Path) -> String {
    path.extension().unwrap_or_default().to_string_lossy().to_lowercase()
}

fn unusable(folder: &Path, why: &dyn std::fmt::Display) -> Error {
    Error::Request(format!("cannot take rules from {}: {why}", folder.display()))
}

fn files_in(folders: &[PathBuf]) -> Result<Vec<PathBuf>, Error> {
    let some = |folder: &PathBuf| match files_of(folder)? {
        none if none.is_empty() => {
            Err(unusable(folder, &"it has no .sql, .yml, .yaml or .csv file"))
        }
        files => Ok(files),
    };
    Ok(folders.iter().map(some).collect::<Result<Vec<_>, _>>()?.concat())
}

/// Those that rules and lists are read from.
pub fn files_of(folder: &Path) -> Result<Vec<PathBuf>, Error> {
    let (mut files, wrong) = (Vec::new(), |why: &dyn std::fmt::Display| unusable(folder, why));
    let is_shown = |it: &walkdir::DirEntry| {
        it.depth() == 0 || !it.file_name().as_encoded_bytes().starts_with(b".")
    };
    for entry in walkdir::WalkDir::new(folder)
        .follow_links(true)
        .sort_by_file_name()
        .into_iter()
        .filter_entry(is_shown)
    {
        let path = match entry {
            Ok(entry) if entry.file_type().is_dir() => continue,
            Ok(entry) => entry.into_path(),
            // Reading it says what is wrong, and the other rules run.
            Err(error) if error.depth() > 0 && error.path().is_some_and(|path| !path.is_dir()) => {
                error.path().expect("just seen").to_owned()
            }
            Err(error) => {
                return Err(error.io_error().map_or_else(|| wrong(&error), |it| wrong(it)));
            }
        };
        files.extend(["sql", "yml", "yaml", "csv"].contains(&kind(&path).as_str()).then_some(path));
    }
    Ok(files)
}

fn read_text(path: &Path, limit: u64) -> Result<String, String> {
    if !path.metadata().map_err(|why| why.to_string())?.is_file() {
        return Err("it is not a regular file".to_owned());
    }
    let mut bytes = Vec::new();
    File::open(path)
        .and_then(|file| file.take(limit + 1).read_to_end(&mut bytes))
        .map_err(|why| why.to_string())?;
    match encoding_rs::UTF_8.decode(&bytes) {
        _ if bytes.len() as u64 > limit => Err(format!("it is larger than {} MiB", limit >> 20)),
        (text, _, false) if !text.contains('\0') => {
            Ok(text.replace("\r\n", "\n").replace('\r', "\n"))
        }
        _ => Err("it is not UTF-8 text; save it as UTF-8".to_owned()),
    }
}
