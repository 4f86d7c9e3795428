//! Queries over a fleet's bucket, on several machines. Whoever asks plans a query and names every
//! file, so all workers read the same snapshot, and none needs the index for that.

mod codec;
mod errand;
mod peers;
mod worker;

use std::sync::Arc;

use datafusion::error::Result as PlanResult;
use datafusion::execution::SessionStateBuilder;
use datafusion::logical_expr::LogicalPlan;
use datafusion::prelude::SessionContext;
use datafusion_distributed::{
    DesiredTaskCountEvent, DesiredTaskCountEventResponse, DistributedExt, DistributedLeafExec,
    ScaleUpLeafNodeEvent, ScaleUpLeafNodeEventResponse, SessionStateBuilderExt, WorkerResolver,
};
use datafusion_proto::bytes::physical_plan_to_bytes_with_extension_codec;
use porthole_store::Store;
use url::Url;

use codec::Codec;
pub use errand::{Errand, Runner};
pub use peers::Peers;
pub use worker::Worker;

use crate::chores::ChoresExec;
use crate::{Engine, Error, RUNTIME};

/// The workers that answered when it was made.
#[derive(Clone)]
pub struct Cluster {
    workers: Vec<Url>,
    peers: Peers,
    codec: Codec,
    note: fn(&str),
}

impl WorkerResolver for Cluster {
    fn get_urls(&self) -> PlanResult<Vec<Url>> {
        Ok(self.workers.clone())
    }
}

fn tasks(event: DesiredTaskCountEvent) -> Option<PlanResult<DesiredTaskCountEventResponse>> {
    let pieces = event.plan.downcast_ref::<ChoresExec>()?.chores.len();
    Some(Ok(DesiredTaskCountEventResponse::desired(pieces.max(1))))
}

fn share_out(event: ScaleUpLeafNodeEvent) -> Option<PlanResult<ScaleUpLeafNodeEventResponse>> {
    let whole = event.plan.downcast_ref::<ChoresExec>()?;
    let share = |task| {
        let own = whole.chores.iter().skip(task).step_by(event.task_count).cloned().collect();
        ChoresExec::of(own, whole.projection.clone(), event.plan.schema(), whole.partitions())
    };
    let shared = DistributedLeafExec::try_new(event.plan.clone(), (0..event.task_count).map(share));
    Some(shared.map(|it| ScaleUpLeafNodeEventResponse::new(Arc::new(it))))
}

impl Cluster {
    /// It goes on without a worker that is away, and says so. `runner` is for work that stays on this machine.
    pub fn reach(
        addresses: &[String],
        peers: Peers,
        store: Store,
        runner: Runner,
        note: fn(&str),
    ) -> Result<Self, Error> {
        let parse = |it: &String| {
            let url =
                Url::parse(&if it.contains("://") { it.clone() } else { format!("http://{it}") })
                    .ok();
            let url = url.filter(|it| ["http", "https"].contains(&it.scheme()));
            url.ok_or_else(|| {
                Error::Failed(format!(
                    "`{it}` is not a worker's address, such as http://10.0.0.5:7872"
                ))
            })
        };
        let all = addresses.iter().map(parse).collect::<Result<Vec<_>, _>>()?;
        let (mut workers, mut away) = (Vec::new(), Vec::new());
        for (url, greeting) in all.iter().zip(RUNTIME.block_on(peers.greet(&all))) {
            match greeting {
                Err(why) => away.push(why),
                Ok(identity) if identity == worker::identity(&store) => workers.push(url.clone()),
                Ok(other) => {
                    return Err(Error::Failed(format!(
                        "the worker {url} is {other}, and this is {}",
                        worker::identity(&store)
                    )));
                }
            }
        }
        if workers.is_empty() {
            return Err(Error::Cluster(format!("no worker can be used:\n{}", away.join("\n"))));
        }
        away.iter().for_each(|why| note(&format!("{why}; the others do its share")));
        Ok(Self { workers, peers, codec: Codec { store, runner }, note })
    }

    fn context(&self, local: &SessionContext) -> PlanResult<SessionContext> {
        let mut state = local.state();
        // A plan with one partition would stay on this machine.
        let partitions = &mut state.config_mut().options_mut().execution.target_partitions;
        *partitions = (*partitions).max(2);
        let state = SessionStateBuilder::new_from_existing(state)
            .with_distributed_worker_resolver(self.clone())
            .with_distributed_channel_resolver(self.peers.clone())
            .with_distributed_planner()
            .with_distributed_user_codec(self.codec.clone())
            .with_distributed_compression(Some(datafusion_distributed::CompressionType::ZSTD))?
            .with_distributed_desired_task_count_handler(tasks)
            .with_distributed_scale_up_leaf_node_handler(share_out);
        Ok(SessionContext::new_with_state(state.build()))
    }

    /// The context that a plan runs in. One that cannot be sent, such as a recursive one, stays here.
    pub(crate) async fn context_for(
        &self,
        plan: &LogicalPlan,
        local: &SessionContext,
    ) -> PlanResult<SessionContext> {
        if !matches!(plan, LogicalPlan::Explain(_) | LogicalPlan::Analyze(_)) {
            let whole = local.state().create_physical_plan(plan).await?;
            if physical_plan_to_bytes_with_extension_codec(whole, &self.codec).is_err() {
                (self.note)(
                    "this query has a step that cannot be sent to workers, so it runs on this machine",
                );
                return Ok(local.clone());
            }
        }
        self.context(local)
    }

    /// Names the workers that have gone, if that is why a query failed.
    pub(crate) fn blame(&self, error: Error) -> Error {
        let gone = Vec::from_iter(
            RUNTIME.block_on(self.peers.greet(&self.workers)).into_iter().filter_map(Result::err),
        );
        match (error, gone.is_empty()) {
            (Error::Failed(why), true) if why.contains("s3://") => {
                Error::Cluster(format!("a worker cannot read the bucket: {why}"))
            }
            (error, true) => error,
            (_, false) => Error::Cluster(format!(
                "the answer is not whole, since a worker has stopped; ask again:\n{}",
                gone.join("\n")
            )),
        }
    }
}

impl Engine {
    /// Its queries then run on the workers, unless it shows only a part of the record: their functions would see the rest.
    pub fn on(self, cluster: Cluster) -> Self {
        Self { cluster: (!self.snapshot().is_limited()).then_some(cluster), ..self }
    }
}
