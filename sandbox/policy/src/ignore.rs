//! A pattern for paths in the workspace, as a line of `.gitignore` has it.

use std::path::Path;
use std::str::FromStr;

use globset::{GlobBuilder, GlobMatcher};
use serde::{Serialize, Serializer};

#[derive(Clone, Debug)]
pub struct Ignore {
    text: String,
    matcher: GlobMatcher,
}

impl Ignore {
    /// `path` is from the workspace's root.
    pub fn covers(&self, path: &Path, is_folder: bool) -> bool {
        (is_folder || !self.text.ends_with('/')) && self.matcher.is_match(path)
    }

    pub fn as_str(&self) -> &str {
        &self.text
    }
}

impl FromStr for Ignore {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        let pattern = text.trim_end_matches('/');
        if pattern.is_empty() || pattern.starts_with('!') {
            return Err(format!(
                "`{text}` is not a pattern such as target/ or *.log; `!` is not taken"
            ));
        }
        let anchored = match pattern.contains('/') {
            true => pattern.trim_start_matches("./").trim_start_matches('/').to_owned(),
            false => format!("**/{pattern}"),
        };
        let glob = GlobBuilder::new(&anchored).literal_separator(true).build();
        let glob = glob.map_err(|why| format!("`{text}` is not a pattern: {}", why.kind()))?;
        Ok(Self { text: text.to_owned(), matcher: glob.compile_matcher() })
    }
}

impl PartialEq for Ignore {
    fn eq(&self, other: &Self) -> bool {
        self.text == other.text
    }
}

impl Serialize for Ignore {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        self.text.serialize(to)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_slash_anchors_a_pattern_or_keeps_it_to_folders() {
        for (pattern, path, is_folder, is_covered) in [
            ("*.log", "a/b.log", false, true),
            ("target/", "a/target", true, true),
            ("target/", "target", false, false),
            ("/target", "a/target", true, false),
            ("./target", "target", true, true),
            ("a/*.o", "a/b/c.o", false, false),
        ] {
            let ignore: Ignore = pattern.parse().unwrap();
            assert_eq!(ignore.covers(path.as_ref(), is_folder), is_covered, "{pattern} {path}");
        }
    }
}
