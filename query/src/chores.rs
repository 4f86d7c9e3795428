//! A scan whose pieces are read apart from each other, here or on a cluster's workers.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::array::RecordBatch;
use datafusion::arrow::datatypes::SchemaRef;
use datafusion::common::tree_node::TreeNodeRecursion;
use datafusion::error::Result;
use datafusion::execution::{SendableRecordBatchStream, TaskContext};
use datafusion::physical_expr::{EquivalenceProperties, Partitioning, PhysicalExpr};
use datafusion::physical_plan::execution_plan::{Boundedness, EmissionType};
use datafusion::physical_plan::stream::RecordBatchStreamAdapter;
use datafusion::physical_plan::{DisplayAs, DisplayFormatType, ExecutionPlan, PlanProperties};
use futures::{StreamExt, TryStreamExt, stream};
use porthole_store::Reading;
use tokio::task::spawn_blocking;

use crate::scan::external;

/// A bucket is slow to answer, so each partition fetches this many files ahead.
const AHEAD: usize = 8;

type Batches = Box<dyn Iterator<Item = Result<RecordBatch>> + Send>;

#[derive(Clone)]
pub enum Chore {
    Read(Reading),
    #[cfg(feature = "cluster")]
    Run(crate::cluster::Errand),
}

pub struct ChoresExec {
    pub chores: Vec<Chore>,
    /// Of what a chore gives, the columns that are wanted.
    pub projection: Vec<usize>,
    properties: Arc<PlanProperties>,
}

impl Chore {
    fn begin(self) -> Result<Batches> {
        match self {
            Self::Read(reading) => {
                Ok(Box::new(reading.rows().map_err(external)?.map(|it| it.map_err(external))))
            }
            #[cfg(feature = "cluster")]
            Self::Run(errand) => Ok(Box::new(errand.answers()?)),
        }
    }
}

impl ChoresExec {
    /// `schema` is that of the projection.
    pub fn of(
        chores: Vec<Chore>,
        projection: Vec<usize>,
        schema: SchemaRef,
        partitions: usize,
    ) -> Arc<dyn ExecutionPlan> {
        let (equalities, partitions) = (
            EquivalenceProperties::new(schema),
            Partitioning::UnknownPartitioning(partitions.max(1)),
        );
        let properties = PlanProperties::new(
            equalities,
            partitions,
            EmissionType::Incremental,
            Boundedness::Bounded,
        )
        .into();
        Arc::new(Self { chores, projection, properties })
    }

    pub fn partitions(&self) -> usize {
        self.properties.partitioning.partition_count()
    }
}

impl fmt::Debug for ChoresExec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "ChoresExec: {} pieces", self.chores.len())
    }
}

impl DisplayAs for ChoresExec {
    fn fmt_as(&self, _: DisplayFormatType, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Debug::fmt(self, f)
    }
}

impl ExecutionPlan for ChoresExec {
    fn name(&self) -> &str {
        "ChoresExec"
    }

    fn properties(&self) -> &Arc<PlanProperties> {
        &self.properties
    }

    fn children(&self) -> Vec<&Arc<dyn ExecutionPlan>> {
        Vec::new()
    }

    fn apply_expressions(
        &self,
        _: &mut dyn FnMut(&Arc<dyn PhysicalExpr>) -> Result<TreeNodeRecursion>,
    ) -> Result<TreeNodeRecursion> {
        Ok(TreeNodeRecursion::Continue)
    }

    fn with_new_children(
        self: Arc<Self>,
        _: Vec<Arc<dyn ExecutionPlan>>,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        Ok(self)
    }

    fn execute(&self, partition: usize, _: Arc<TaskContext>) -> Result<SendableRecordBatchStream> {
        let own =
            Vec::from_iter(self.chores.iter().skip(partition).step_by(self.partitions()).cloned());
        let begun = stream::iter(own)
            .map(async |it| spawn_blocking(|| it.begin()).await.map_err(external)?)
            .buffered(AHEAD);
        let next = async |mut batches: Batches| {
            let step =
                move || batches.next().transpose().map(|batch| batch.map(|it| (it, batches)));
            spawn_blocking(step).await.map_err(external)?
        };
        let projection = self.projection.clone();
        let batches = begun.map_ok(move |it| stream::try_unfold(it, next)).try_flatten();
        let batches = batches.map(move |it: Result<RecordBatch>| Ok(it?.project(&projection)?));
        Ok(Box::pin(RecordBatchStreamAdapter::new(self.schema(), batches)))
    }
}
