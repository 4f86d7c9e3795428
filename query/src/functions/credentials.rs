//! Where tools keep their credentials.

use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, BooleanArray, StringArray};
use datafusion::error::Result;
use porthole_detect::credentials;

pub fn kinds([paths]: [&StringArray; 1]) -> Result<ArrayRef> {
    Ok(Arc::new(paths.iter().map(|path| credentials::kind(path?)).collect::<StringArray>()))
}

pub fn owners([exes, paths]: [&StringArray; 2]) -> Result<ArrayRef> {
    let owns = |exe: Option<&str>, path: Option<&str>| {
        // Anywhere else, the workload could give any program that name.
        let (_, name) = exe?.strip_prefix("/usr/")?.rsplit_once('/')?;
        Some(credentials::is_owner(name, path?))
    };
    Ok(Arc::new(
        exes.iter()
            .zip(paths)
            .map(|(exe, path)| Some(owns(exe, path) == Some(true)))
            .collect::<BooleanArray>(),
    ))
}
