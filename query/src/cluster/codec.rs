//! A scan's pieces, as they are sent to a worker.

use std::fmt;
use std::sync::Arc;

use datafusion::arrow::ipc::convert::try_schema_from_ipc_buffer;
use datafusion::arrow::ipc::writer::StreamWriter;
use datafusion::common::internal_datafusion_err;
use datafusion::error::Result;
use datafusion::execution::TaskContext;
use datafusion::physical_plan::ExecutionPlan;
use datafusion_proto::physical_plan::{PhysicalExtensionCodec, PhysicalProtoConverterExtension};
use porthole_store::{Reading, Store};
use serde::{Deserialize, Serialize};

use super::{Errand, Runner};
use crate::chores::{Chore, ChoresExec};
use crate::scan::external;

#[derive(Clone)]
pub struct Codec {
    pub store: Store,
    pub runner: Runner,
}

#[derive(Serialize, Deserialize)]
enum Piece {
    Read(Vec<u8>),
    Run(Arc<Vec<u8>>, Vec<String>),
}

#[derive(Serialize, Deserialize)]
struct Scan {
    schema: Vec<u8>,
    projection: Vec<usize>,
    partitions: usize,
    pieces: Vec<Piece>,
}

impl fmt::Debug for Codec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("Codec")
    }
}

impl PhysicalExtensionCodec for Codec {
    fn try_decode(
        &self,
        bytes: &[u8],
        _: &[Arc<dyn ExecutionPlan>],
        _: &TaskContext,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<Arc<dyn ExecutionPlan>> {
        let Scan { schema, projection, partitions, pieces } =
            postcard::from_bytes(bytes).map_err(external)?;
        let chore = |piece| match piece {
            Piece::Read(bytes) => {
                Reading::from_bytes(&bytes, &self.store).map(Chore::Read).map_err(external)
            }
            Piece::Run(job, items) => Ok(Chore::Run(Errand { job, items, codec: self.clone() })),
        };
        let chores = pieces.into_iter().map(chore).collect::<Result<_>>()?;
        Ok(ChoresExec::of(
            chores,
            projection,
            try_schema_from_ipc_buffer(&schema)?.into(),
            partitions,
        ))
    }

    fn try_encode(
        &self,
        node: Arc<dyn ExecutionPlan>,
        bytes: &mut Vec<u8>,
        _: &dyn PhysicalProtoConverterExtension,
    ) -> Result<()> {
        let scan = node
            .downcast_ref::<ChoresExec>()
            .ok_or_else(|| internal_datafusion_err!("{} cannot be sent", node.name()))?;
        let piece = |chore: &Chore| match chore {
            Chore::Read(reading) => Piece::Read(reading.to_bytes()),
            Chore::Run(errand) => Piece::Run(errand.job.clone(), errand.items.clone()),
        };
        let scan = Scan {
            schema: StreamWriter::try_new(Vec::new(), &node.schema())?.into_inner()?,
            projection: scan.projection.clone(),
            partitions: scan.partitions(),
            pieces: scan.chores.iter().map(piece).collect(),
        };
        bytes.extend(postcard::to_stdvec(&scan).map_err(external)?);
        Ok(())
    }
}
