//! BERT's layers, on sentences that are laid end to end, so that no work goes into padding.

use candle_core::{DType, Device, Module, Result, Tensor};
use candle_nn::{Embedding, LayerNorm, Linear, VarBuilder};

use super::{Vector, WIDTH};

const LAYERS: usize = 6;
const HEADS: usize = 12;
const INNER_WIDTH: usize = 1536;
const VOCABULARY: usize = 30522;
const POSITIONS: usize = 512;
const EPSILON: f64 = 1e-12;

pub struct Encoder {
    tokens: Embedding,
    positions: Embedding,
    segment: Tensor,
    norm: LayerNorm,
    layers: Vec<Layer>,
}

struct Layer {
    query: Linear,
    key: Linear,
    value: Linear,
    attended: Linear,
    attended_norm: LayerNorm,
    widen: Linear,
    narrow: Linear,
    norm: LayerNorm,
}

impl Encoder {
    pub fn new(weights: Vec<u8>) -> Result<Self> {
        let weights = VarBuilder::from_buffered_safetensors(weights, DType::F32, &Device::Cpu)?;
        let table =
            |rows, name| candle_nn::embedding(rows, WIDTH, weights.pp("embeddings").pp(name));
        Ok(Self {
            tokens: table(VOCABULARY, "word_embeddings")?,
            positions: table(POSITIONS, "position_embeddings")?,
            segment: table(2, "token_type_embeddings")?.embeddings().get(0)?,
            norm: candle_nn::layer_norm(WIDTH, EPSILON, weights.pp("embeddings.LayerNorm"))?,
            layers: (0..LAYERS)
                .map(|it| Layer::new(&weights.pp("encoder.layer").pp(it)))
                .collect::<Result<_>>()?,
        })
    }

    /// Each sentence's vector is the mean of its tokens'.
    pub fn encode(&self, sentences: &[Vec<u32>]) -> Result<Vec<Vector>> {
        let span = |end: &mut usize, it: &Vec<u32>| {
            Some((std::mem::replace(end, *end + it.len()), it.len()))
        };
        let spans = Vec::from_iter(sentences.iter().scan(0, span));
        let tokens = Tensor::new(sentences.concat(), &Device::Cpu)?;
        let positions =
            Tensor::from_iter(sentences.iter().flat_map(|it| 0..it.len() as u32), &Device::Cpu)?;
        let sum = (self.tokens.forward(&tokens)? + self.positions.forward(&positions)?)?;
        let first = self.norm.forward(&sum.broadcast_add(&self.segment)?)?;
        let states =
            self.layers.iter().try_fold(first, |states, layer| layer.forward(&states, &spans))?;
        let pooled = |&(start, length): &(usize, usize)| {
            let sum: Vec<f32> = states.narrow(0, start, length)?.sum(0)?.to_vec1()?;
            let norm = sum.iter().map(|it| it * it).sum::<f32>().sqrt();
            Ok(std::array::from_fn(|index| sum[index] / norm))
        };
        spans.iter().map(pooled).collect()
    }
}

impl Layer {
    fn new(weights: &VarBuilder) -> Result<Self> {
        let linear = |from, to, name| candle_nn::linear(from, to, weights.pp(name));
        let norm = |name| candle_nn::layer_norm(WIDTH, EPSILON, weights.pp(name));
        Ok(Self {
            query: linear(WIDTH, WIDTH, "attention.self.query")?,
            key: linear(WIDTH, WIDTH, "attention.self.key")?,
            value: linear(WIDTH, WIDTH, "attention.self.value")?,
            attended: linear(WIDTH, WIDTH, "attention.output.dense")?,
            attended_norm: norm("attention.output.LayerNorm")?,
            widen: linear(WIDTH, INNER_WIDTH, "intermediate.dense")?,
            narrow: linear(INNER_WIDTH, WIDTH, "output.dense")?,
            norm: norm("output.LayerNorm")?,
        })
    }

    fn forward(&self, states: &Tensor, spans: &[(usize, usize)]) -> Result<Tensor> {
        let query = (self.query.forward(states)? / ((WIDTH / HEADS) as f64).sqrt())?;
        let (key, value) = (self.key.forward(states)?, self.value.forward(states)?);
        let attend = |&(start, length): &(usize, usize)| {
            let by_head = |all: &Tensor| {
                all.narrow(0, start, length)?
                    .reshape((length, HEADS, ()))?
                    .transpose(0, 1)?
                    .contiguous()
            };
            let weights =
                candle_nn::ops::softmax_last_dim(&by_head(&query)?.matmul(&by_head(&key)?.t()?)?)?;
            weights.matmul(&by_head(&value)?)?.transpose(0, 1)?.reshape((length, WIDTH))
        };
        let attended = Tensor::cat(&spans.iter().map(attend).collect::<Result<Vec<_>>>()?, 0)?;
        let states = self.attended_norm.forward(&(self.attended.forward(&attended)? + states)?)?;
        let change = self.narrow.forward(&self.widen.forward(&states)?.gelu_erf()?)?;
        self.norm.forward(&(change + states)?)
    }
}
