//! Work that is no query, and is done for each of many items: the rules, for each session.

use std::collections::BTreeMap;
use std::sync::Arc;

use async_trait::async_trait;
use datafusion::arrow::array::{ArrayRef, AsArray, LargeBinaryArray, RecordBatch, StringArray};
use datafusion::arrow::datatypes::{DataType, Field, Schema, SchemaRef};
use datafusion::catalog::{Session, TableProvider};
use datafusion::error::{DataFusionError, Result};
use datafusion::logical_expr::{Expr, TableType};
use datafusion::physical_plan::ExecutionPlan;
use datafusion::prelude::SessionContext;
use futures::StreamExt;
use porthole_store::Store;

use super::{Cluster, Codec};
use crate::chores::{Chore, ChoresExec};
use crate::{Error, RUNTIME};

type Answerer = Box<dyn FnMut(&str) -> Vec<u8> + Send>;
/// Given a job, it gives what answers for each item.
pub type Runner = fn(&Store, &[u8]) -> Result<Answerer, String>;

#[derive(Clone)]
pub struct Errand {
    pub(super) job: Arc<Vec<u8>>,
    pub(super) items: Vec<String>,
    pub(super) codec: Codec,
}

#[derive(Debug)]
struct Errands(Arc<dyn ExecutionPlan>);

fn schema() -> SchemaRef {
    Schema::new(vec![
        Field::new("item", DataType::Utf8, false),
        Field::new("answer", DataType::LargeBinary, false),
    ])
    .into()
}

impl Errand {
    pub(crate) fn answers(self) -> Result<impl Iterator<Item = Result<RecordBatch>> + Send> {
        let mut answer = (self.codec.runner)(&self.codec.store, &self.job)
            .map_err(DataFusionError::Execution)?;
        Ok(self.items.into_iter().map(move |item| {
            let answer: ArrayRef = Arc::new(LargeBinaryArray::from_iter_values([answer(&item)]));
            Ok(RecordBatch::try_new(
                schema(),
                vec![Arc::new(StringArray::from(vec![item])), answer],
            )?)
        }))
    }
}

#[async_trait]
impl TableProvider for Errands {
    fn schema(&self) -> SchemaRef {
        schema()
    }

    fn table_type(&self) -> TableType {
        TableType::Base
    }

    async fn scan(
        &self,
        _: &dyn Session,
        _: Option<&Vec<usize>>,
        _: &[Expr],
        _: Option<usize>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self.0.clone())
    }
}

impl Cluster {
    /// An answer for every item, or an error. `heard` is told of each as it comes.
    pub fn run(
        &self,
        job: Vec<u8>,
        items: &[&str],
        heard: impl Fn(&str),
    ) -> Result<BTreeMap<String, Vec<u8>>, Error> {
        let context = self.context(&SessionContext::new()).map_err(Error::failed)?;
        let (partitions, job) = (context.copied_config().target_partitions(), Arc::new(job));
        let shares = (self.workers.len() * partitions).min(items.len());
        let errand = |share| {
            let items = items.iter().skip(share).step_by(shares).map(|it| it.to_string()).collect();
            Chore::Run(Errand { job: job.clone(), items, codec: self.codec.clone() })
        };
        let errands = Errands(ChoresExec::of(
            (0..shares).map(errand).collect(),
            vec![0, 1],
            schema(),
            partitions,
        ));
        let gather = async {
            let (mut batches, mut all) =
                (context.read_table(Arc::new(errands))?.execute_stream().await?, BTreeMap::new());
            while let Some(batch) = batches.next().await.transpose()? {
                let answers =
                    batch["item"].as_string::<i32>().iter().zip(batch["answer"].as_binary::<i64>());
                let answers =
                    answers.filter_map(|(item, answer)| Some((item?.to_owned(), answer?.to_vec())));
                all.extend(answers.inspect(|it| heard(&it.0)));
            }
            Ok(all)
        };
        let all = RUNTIME.block_on(gather).map_err(|it| self.blame(Error::failed(it)))?;
        match items.iter().find(|it| !all.contains_key(**it)) {
            Some(item) => {
                Err(Error::Cluster(format!("no worker has answered for {item}; ask again")))
            }
            None => Ok(all),
        }
    }
}
