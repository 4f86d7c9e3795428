//! `porthole inspect`.

use std::io::{self, Read};
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray, UInt64Array};
use clap::Args;
use porthole_abi::wire::KEYS_READ_LIMIT;
use porthole_detect::{Hit, Keys, Place, Stream, Vault, credentials};
use porthole_schema::text;
use walkdir::WalkDir;

use crate::output::{self, Format};
use crate::places::Places;
use crate::values::Usage;
use crate::{CHECK_FAILED, say};

const PIECE: u64 = 8 << 20;
/// A format says what a value is. A name and a shape only suggest it.
const SCORES: [f64; 2] = [0.7, 1.0];

#[derive(Args)]
pub struct InspectArguments {
    /// Files, or folders of them; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A file or a folder of secrets, to look for too; repeat it for several
    #[arg(long = "protect", value_name = "PATH")]
    protected: Vec<PathBuf>,
    #[arg(long, value_enum, default_value_t)]
    format: Format,
}

fn files_in(roots: &[PathBuf]) -> Result<Vec<PathBuf>, Usage> {
    let mut files = Vec::new();
    for root in
        roots.iter().map(|it| if it == Path::new("-") { Path::new("/dev/stdin") } else { it })
    {
        for entry in WalkDir::new(root).sort_by_file_name() {
            let entry = entry.map_err(|why| Usage(why.to_string()))?;
            let is_named = entry.depth() == 0 && !root.is_dir();
            files.extend((is_named || entry.file_type().is_file()).then(|| entry.into_path()));
        }
    }
    Ok(files)
}

fn hits_in(path: &Path, has_keys: bool, vault: &mut Vault) -> io::Result<Vec<Hit>> {
    let (file, mut piece) = (std::fs::File::open(path)?, Vec::new());
    let mut length = (&file).take(PIECE).read_to_end(&mut piece)?;
    if (length as u64) < PIECE {
        let has_keys = has_keys && length as u64 <= KEYS_READ_LIMIT;
        return Ok(vault.find(&piece, if has_keys { Place::Keys } else { Place::Text }));
    }
    let (mut stream, mut hits, mut offset) = (Stream::default(), Vec::new(), 0);
    loop {
        stream.push((), &std::mem::take(&mut piece), |()| true);
        for released in stream.release(vault, length == 0) {
            hits.extend(
                released.hits.into_iter().map(|hit| Hit {
                    range: offset + hit.range.start..offset + hit.range.end,
                    ..hit
                }),
            );
            offset += released.length;
        }
        if length == 0 {
            return Ok(hits);
        }
        length = (&file).take(PIECE).read_to_end(&mut piece)?;
    }
}

pub fn inspect(
    places: &Places,
    InspectArguments { files, protected, format }: &InspectArguments,
) -> Result<u8> {
    let (files, protected) = (files_in(files)?, files_in(protected)?);
    let keys = Keys::read(places.store.keys());
    let has_fingerprints = keys.is_ok();
    let mut vault = Vault::new(Arc::new(keys.unwrap_or_else(|_| Keys::fleeting())));
    let mut look = |path: &Path, has_keys| {
        hits_in(path, has_keys, &mut vault)
            .map_err(|why| Usage(format!("cannot read {}: {why}", path.display())))
    };
    protected.iter().try_for_each(|path| look(path, true).map(drop))?;
    let protected = Vec::from_iter(protected.iter().flat_map(|path| path.canonicalize()));
    let (mut found, mut code) = (Vec::new(), 0);
    for path in &files {
        let (name, whole) = (
            text::from_bytes(path.as_os_str().as_bytes()),
            path.canonicalize().unwrap_or_default(),
        );
        for hit in look(
            path,
            credentials::holds_keys(&whole.to_string_lossy()) || protected.contains(&whole),
        )? {
            match hit.secret.clone() {
                Some(secret) => found.push((name.clone(), secret, hit)),
                None => {
                    say(&format!(
                        "{name}: bytes {} to {} expand to too much to look through",
                        hit.range.start, hit.range.end
                    ));
                    code = CHECK_FAILED;
                }
            }
        }
    }
    let all = || found.iter().map(|(file, secret, hit)| (file, secret, hit));
    let columns: [(&str, ArrayRef); 9] = [
        ("file", Arc::new(StringArray::from_iter_values(all().map(|it| it.0)))),
        ("detector", Arc::new(StringArray::new_repeated("secret", found.len()))),
        ("kind", Arc::new(StringArray::from_iter_values(all().map(|it| it.1.kind)))),
        ("start", Arc::new(UInt64Array::from_iter_values(all().map(|it| it.2.range.start as u64)))),
        ("end", Arc::new(UInt64Array::from_iter_values(all().map(|it| it.2.range.end as u64)))),
        (
            "score",
            Arc::new(Float64Array::from_iter_values(
                all().map(|it| SCORES[usize::from(it.1.is_format)]),
            )),
        ),
        ("name", Arc::new(StringArray::from_iter(all().map(|it| it.2.name.as_ref())))),
        ("encoding", Arc::new(StringArray::from_iter_values(all().map(|it| &it.2.encoding)))),
        (
            "fingerprint",
            Arc::new(StringArray::from_iter(
                all().map(|it| has_fingerprints.then_some(&it.1.fingerprint)),
            )),
        ),
    ];
    output::print(RecordBatch::try_from_iter(columns)?.into(), *format)?;
    Ok(code)
}
