//! `porthole model`, and the option that names a copy of it.

use std::io::{Write, stdout};
use std::path::PathBuf;

use anyhow::Result;
use clap::{Args, Subcommand};
use porthole_models::ModelFiles;

use crate::places::Places;
use crate::say;

#[derive(Subcommand)]
pub enum ModelCommand {
    /// Download it into the cache, unless it is there and whole, and print its path
    Fetch,
}

#[derive(Args)]
pub struct ModelArgument {
    /// all-MiniLM-L6-v2's model.safetensors, with its tokenizer.json beside it [default: fetched once, into the cache]
    #[arg(long, value_name = "FILE", env = "PORTHOLE_MODEL")]
    model: Option<PathBuf>,
}

impl ModelArgument {
    pub fn files(&self, places: &Places) -> ModelFiles {
        self.model
            .as_deref()
            .map_or_else(|| ModelFiles::cached_in(&places.cache), ModelFiles::given)
    }
}

pub fn model(places: &Places, ModelCommand::Fetch: &ModelCommand) -> Result<()> {
    let files = ModelFiles::cached_in(&places.cache);
    files.fetch(say)?;
    Ok(writeln!(stdout(), "{}", files.weights().display())?)
}
