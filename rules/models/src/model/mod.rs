//! all-MiniLM-L6-v2, which gives sentences of like meaning vectors that point the same way.

mod encoder;
mod files;

use std::path::PathBuf;
use std::sync::Arc;

use tokenizers::Tokenizer;

use encoder::Encoder;
pub use files::ModelFiles;

/// It was trained on no more.
const TOKEN_LIMIT: usize = 128;
const TOKENS_AT_ONCE: usize = 1024;
const WIDTH: usize = 384;

/// Its length is 1.
pub type Vector = [f32; WIDTH];

#[derive(Debug, thiserror::Error)]
pub enum ModelError {
    #[error("cannot use the model's file {}: {why}", path.display())]
    Unusable { path: PathBuf, why: String },
    #[error("cannot fetch {url}: {why}")]
    Unfetched { url: String, why: String },
    #[error("the model failed: {0}")]
    Failed(Box<dyn std::error::Error + Send + Sync>),
}

pub struct Model {
    tokenizer: Tokenizer,
    encoder: Encoder,
}

impl From<candle_core::Error> for ModelError {
    fn from(error: candle_core::Error) -> Self {
        Self::Failed(error.into())
    }
}

impl Model {
    pub fn load(files: &ModelFiles) -> Result<Arc<Self>, ModelError> {
        let mut loaded = files.loaded.lock().expect("no holder panics");
        if let Some(model) = &*loaded {
            return Ok(model.clone());
        }
        let [weights, tokenizer] = files.read()?;
        let mut tokenizer = Tokenizer::from_bytes(tokenizer).map_err(ModelError::Failed)?;
        tokenizer.with_padding(None);
        Ok(loaded.insert(Arc::new(Self { tokenizer, encoder: Encoder::new(weights)? })).clone())
    }

    pub fn embed<'a>(
        &self,
        texts: impl IntoIterator<Item = &'a str>,
    ) -> Result<Vec<Vector>, ModelError> {
        let (mut vectors, mut waiting) = (Vec::new(), Vec::<Vec<u32>>::new());
        for text in texts {
            let encoding = self.tokenizer.encode_fast(text, true).map_err(ModelError::Failed)?;
            waiting.push(encoding.get_ids().iter().copied().take(TOKEN_LIMIT).collect());
            if waiting.iter().map(Vec::len).sum::<usize>() >= TOKENS_AT_ONCE {
                vectors.extend(self.encoder.encode(&std::mem::take(&mut waiting))?);
            }
        }
        if !waiting.is_empty() {
            vectors.extend(self.encoder.encode(&waiting)?);
        }
        Ok(vectors)
    }
}

/// The cosine of the angle between them.
pub fn likeness(a: &Vector, b: &Vector) -> f32 {
    // Eight sums can be kept side by side.
    let mut sums = [0.0; 8];
    for (a, b) in a.as_chunks::<8>().0.iter().zip(b.as_chunks::<8>().0) {
        sums = std::array::from_fn(|lane| sums[lane] + a[lane] * b[lane]);
    }
    sums.iter().sum()
}

/// The likeness of the nearest.
pub fn nearest(vector: &Vector, others: &[Vector]) -> f32 {
    others.iter().map(|other| likeness(vector, other)).fold(0.0, f32::max)
}
