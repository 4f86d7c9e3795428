//! `porthole inspect`.

use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use anyhow::Result;
use arrow::array::{ArrayRef, Float64Array, RecordBatch, StringArray, UInt64Array};
use clap::Args;
use porthole_policy::Policy;
use porthole_runtime::{Found, Inspection};
use porthole_schema::text;
use walkdir::WalkDir;

use super::model::ModelArgument;
use crate::output::{self, Format};
use crate::places::Places;
use crate::values::{self, Usage};
use crate::{CHECK_FAILED, say};

#[derive(Args)]
pub struct InspectArguments {
    /// Files, or folders of them; `-` is standard input
    #[arg(required = true, value_name = "FILE")]
    files: Vec<PathBuf>,
    /// A file or a folder whose secrets and text to look for too; repeat it for several
    #[arg(long = "protect", value_name = "PATH")]
    protected: Vec<PathBuf>,
    /// A policy, for what it protects, its topics and its `model_time`
    #[arg(long, value_name = "FILE", value_parser = values::policy)]
    policy: Option<Box<Policy>>,
    /// Run only this detector; repeat it for several
    #[arg(long = "detector", value_parser = values::DETECTORS)]
    detectors: Vec<String>,
    #[command(flatten)]
    model: ModelArgument,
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

pub fn inspect(
    places: &Places,
    InspectArguments { files, protected, policy, detectors, model, format }: &InspectArguments,
) -> Result<u8> {
    let Policy { content, topics, .. } = policy.as_deref().cloned().unwrap_or_default();
    let (files, protected) =
        (files_in(files)?, files_in(&[&protected[..], &content.protect].concat())?);
    let keys = places.fingerprint_keys().ok();
    let mut inspection =
        Inspection::new(keys, &protected, &topics, model.files(places), content.model_time, say)?;
    let (mut names, mut found) = (Vec::new(), Vec::new());
    for path in &files {
        found.extend(inspection.look(path, |detector| {
            detectors.is_empty() || detectors.iter().any(|it| it == detector)
        })?);
        names.resize(found.len(), text::from_bytes(path.as_os_str().as_bytes()));
    }
    let texts = |text: fn(&Found) -> Option<&str>| {
        Arc::new(StringArray::from_iter(found.iter().map(text))) as ArrayRef
    };
    let offsets = |offset: fn(&Found) -> usize| {
        Arc::new(UInt64Array::from_iter_values(found.iter().map(|it| offset(it) as u64)))
            as ArrayRef
    };
    let scores = found.iter().map(|it| (f64::from(it.score) * 100.0).round() / 100.0);
    let columns: [(&str, ArrayRef); 11] = [
        ("file", Arc::new(StringArray::from_iter_values(names))),
        ("detector", texts(|it| Some(it.detector))),
        ("kind", texts(|it| Some(it.kind))),
        ("start", offsets(|it| it.range.start)),
        ("end", offsets(|it| it.range.end)),
        ("score", Arc::new(Float64Array::from_iter_values(scores))),
        ("name", texts(|it| it.name.as_deref())),
        ("encoding", texts(|it| it.encoding.as_deref())),
        ("fingerprint", texts(|it| it.fingerprint.as_deref())),
        ("source_excerpt", texts(|it| it.source_excerpt.as_deref())),
        ("excerpt", texts(|it| it.excerpt.as_deref())),
    ];
    output::print(RecordBatch::try_from_iter(columns)?.into(), *format)?;
    Ok(if inspection.is_incomplete { CHECK_FAILED } else { 0 })
}
