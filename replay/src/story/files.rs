//! The files that were read and changed, with crowded folders folded into a line.

use std::collections::BTreeMap;
use std::hash::BuildHasher;

use foldhash::{HashMap, HashSet};
use porthole_query::{Engine, Error};
use porthole_schema::Cells;
use porthole_schema::text::shorten;

use crate::words::{Section, WIDTH, counted, number};

const LINES: usize = 24;
const EXAMPLES: usize = 4;

/// What one pass over `files` learns. A path that was read is only a number.
#[derive(Default)]
pub struct Usage {
    /// By a hash of the path.
    numbers: HashMap<u64, u32>,
    read_by_process: HashMap<String, Vec<u32>>,
    read_by_call: HashMap<String, Vec<u32>>,
    /// The first thing done to each path and the last, with their `seq`.
    changes: HashMap<String, [(i64, &'static str); 2]>,
    pub changed_by_call: HashMap<String, HashSet<String>>,
}

struct Change<'a> {
    path: &'a str,
    what: &'static str,
}

fn is_no_file(path: &str) -> bool {
    matches!(path, "/dev/null" | "/dev/zero" | "/dev/tty" | "/dev/ptmx")
        || ["/dev/pts/", "pipe:", "socket:", "anonymous:"].iter().any(|it| path.starts_with(it))
}

/// Without making a key for one that is there.
fn entry<'a, T: Default>(map: &'a mut HashMap<String, T>, key: &str) -> &'a mut T {
    if !map.contains_key(key) {
        map.insert(key.to_owned(), T::default());
    }
    map.get_mut(key).expect("it is there now")
}

impl Usage {
    pub fn read(engine: &Engine, is_host_only: bool) -> Result<Self, Error> {
        let (mut usage, hasher) = (Self::default(), foldhash::quality::RandomState::default());
        let sql = "select seq, process_id, call_id, op, path, new_path, access, created, errno from files";
        for batch in engine.query(sql)?.batches {
            let batch = batch?;
            let cells = Cells(&batch);
            let [processes, calls, ops, paths, new_paths, accesses] =
                ["process_id", "call_id", "op", "path", "new_path", "access"]
                    .map(|it| cells.texts(it));
            let (errnos, created) = (cells.ints("errno"), cells.flags("created"));
            // A process's rows come in runs.
            let (mut reader, mut read) = ((None, None), Vec::new());
            for (row, &seq) in cells.seqs().iter().enumerate().filter(|it| errnos(it.0) == Some(0))
            {
                let (path, access) = (paths(row).unwrap_or("?"), accesses(row));
                if matches!(access, Some("r" | "rw")) {
                    if reader != (processes(row), calls(row)) {
                        usage.add_reads(
                            std::mem::replace(&mut reader, (processes(row), calls(row))),
                            &mut read,
                        );
                    }
                    let next = usage.numbers.len() as u32;
                    read.push(*usage.numbers.entry(hasher.hash_one(path)).or_insert(next));
                }
                let what = match ops(row).unwrap_or_default() {
                    "open" if created(row) => Some("made"),
                    "open" => matches!(access, Some("w" | "rw")).then_some("changed"),
                    "unlink" | "rmdir" | "rename" => Some("removed"),
                    "mkdir" | "mknod" | "symlink" => Some("made"),
                    "chdir" | "chroot" | "mount" | "umount" | "link" => None,
                    _ => Some("changed"),
                };
                let changes = [paths(row).zip(what), new_paths(row).zip(Some("written"))];
                for (path, what) in changes.into_iter().flatten().filter(|it| !is_no_file(it.0)) {
                    usage.add_change(path, (seq, what), calls(row));
                }
            }
            usage.add_reads(reader, &mut read);
        }
        if is_host_only {
            for batch in engine
                .query("select seq, kind, path from versions where kind not in ('start', 'end')")?
                .batches
            {
                let batch = batch?;
                let [kinds, paths] = ["kind", "path"].map(|it| Cells(&batch).texts(it));
                for (row, &seq) in Cells(&batch).seqs().iter().enumerate() {
                    let what = if kinds(row) == Some("removed") { "removed" } else { "changed" };
                    usage.add_change(paths(row).unwrap_or("?"), (seq, what), None);
                }
            }
        }
        Ok(usage)
    }

    fn add_reads(&mut self, (process, call): (Option<&str>, Option<&str>), read: &mut Vec<u32>) {
        call.into_iter().for_each(|id| entry(&mut self.read_by_call, id).extend(&*read));
        if !read.is_empty() {
            entry(&mut self.read_by_process, process.unwrap_or_default()).append(read);
        }
    }

    fn add_change(&mut self, path: &str, change: (i64, &'static str), call: Option<&str>) {
        match self.changes.get_mut(path) {
            Some([first, last]) => (*first, *last) = (change.min(*first), change.max(*last)),
            None => drop(self.changes.insert(path.to_owned(), [change; 2])),
        }
        if let Some(changed) =
            call.map(|id| entry(&mut self.changed_by_call, id)).filter(|it| !it.contains(path))
        {
            changed.insert(path.to_owned());
        }
    }

    /// What became of a path that changed. `None` if it was made and removed again.
    pub fn outcome(&self, path: &str) -> Option<&'static str> {
        outcome(self.changes.get(path)?)
    }

    pub fn read_by_processes(&self, ids: &[&str]) -> usize {
        self.distinct(&self.read_by_process, ids)
    }

    pub fn read_by_calls(&self, ids: &[&str]) -> usize {
        self.distinct(&self.read_by_call, ids)
    }

    fn distinct(&self, reads: &HashMap<String, Vec<u32>>, ids: &[&str]) -> usize {
        let mut seen = vec![false; self.numbers.len()];
        ids.iter()
            .filter_map(|id| reads.get(*id))
            .flatten()
            .for_each(|&it| seen[it as usize] = true);
        seen.into_iter().filter(|&it| it).count()
    }
}

fn outcome([(_, first), (_, last)]: &[(i64, &'static str); 2]) -> Option<&'static str> {
    match (*first, *last) {
        ("made" | "written", "removed") => None,
        (_, "removed") => Some("removed"),
        ("made" | "written", _) => Some(first),
        _ => Some("changed"),
    }
}

pub fn changes(usage: &Usage) -> Section {
    let lasting =
        usage.changes.iter().filter_map(|(path, it)| Some(Change { path, what: outcome(it)? }));
    let mut lasting = Vec::from_iter(lasting);
    lasting.sort_by_cached_key(|change| change.path.replace('/', "\0"));
    let groups = fold(&lasting);
    let lines = groups.iter().take(LINES).map(|&(depth, group)| line(depth, group)).collect();
    let mut section = Section::of("Files changed", lines, groups.len(), "files");
    let [read, temporary] = [usage.numbers.len(), usage.changes.len() - lasting.len()].map(number);
    section.heading += &format!(" ({read} read, {temporary} made and removed again)");
    section
}

/// Splits sorted changes by folder, the smallest groups first, for as long as the lines last. Each
/// group comes with how many parts its paths share.
fn fold<'a>(changes: &'a [Change<'a>]) -> Vec<(usize, &'a [Change<'a>])> {
    let split =
        |(depth, group): (usize, &'a [Change<'a>])| -> usize { chunks(depth, group).count() };
    let mut groups: Vec<_> = chunks(1, changes).collect();
    loop {
        let fits = |index: &usize| {
            groups[*index].1.len() > 1 && groups.len() + split(groups[*index]) - 1 <= LINES
        };
        let Some(index) = (0..groups.len()).filter(fits).min_by_key(|&index| groups[index].1.len())
        else {
            return groups;
        };
        let (depth, group) = groups[index];
        groups.splice(index..=index, chunks(depth, group));
    }
}

fn chunks<'a>(
    depth: usize,
    group: &'a [Change<'a>],
) -> impl Iterator<Item = (usize, &'a [Change<'a>])> {
    let same_folder =
        move |a: &Change, b: &Change| a.path.split('/').nth(depth) == b.path.split('/').nth(depth);
    group.chunk_by(same_folder).map(|chunk| {
        let (first, last) = (&chunk[0].path, &chunk[chunk.len() - 1].path);
        (first.split('/').zip(last.split('/')).take_while(|(a, b)| a == b).count(), chunk)
    })
}

fn line<'a>(depth: usize, group: &'a [Change<'a>]) -> String {
    if let [Change { path, what }] = group {
        return format!("{what:<8} {}", shorten(path, WIDTH));
    }
    let mut counts = BTreeMap::<&str, usize>::new();
    group.iter().for_each(|change| *counts.entry(change.what).or_default() += 1);
    let counts: Vec<_> =
        counts.iter().map(|(what, count)| format!("{} {what}", number(*count))).collect();
    let folder = group[0].path.split('/').take(depth).collect::<Vec<_>>().join("/");
    let examples = group.iter().step_by(group.len().div_ceil(EXAMPLES));
    let examples = examples.filter_map(|it| it.path.get(folder.len() + 1..));
    format!(
        "{:<8} {}/: {} ({}), such as {}",
        "in",
        shorten(&folder, WIDTH),
        counted(group.len(), "path", "paths"),
        counts.join(", "),
        shorten(&Vec::from_iter(examples).join(", "), WIDTH / 2)
    )
}
