//! A prefix of an S3 bucket, for callers that block. It knows nothing of what the objects hold.

mod connection;
mod error;

use std::ops::Range;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::sync::{Arc, LazyLock, OnceLock, mpsc};
use std::time::Duration;

use bytes::Bytes;
use futures::{StreamExt, TryStreamExt, stream};
use object_store::path::Path;
use object_store::{GetOptions, ObjectStore, PutMode, UpdateVersion};
use tokio::runtime::Runtime;

pub use connection::Address;
pub use error::{Cause, Error};

pub type Result<T> = std::result::Result<T, Error>;

/// How many requests are worth making at a time.
pub const AT_ONCE: usize = 16;
/// For an answer to begin, and for each later piece of it.
const PATIENCE: Duration = Duration::from_secs(15);
const SLOWEST_BYTES_PER_SECOND: u64 = 128 << 10;

static RUNTIME: LazyLock<Runtime> = LazyLock::new(|| {
    let runtime =
        tokio::runtime::Builder::new_multi_thread().worker_threads(2).enable_all().build();
    runtime.expect("threads can be started")
});

/// It connects when it is first used.
pub struct Bucket {
    pub address: Address,
    objects: OnceLock<Result<Arc<dyn ObjectStore>>>,
}

/// Stands for one state of an object.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tag(Option<String>);

pub struct Listed {
    pub name: String,
    pub bytes: u64,
}

/// A failure, or `None` for a time limit.
type Outcome<T> = std::result::Result<T, Option<object_store::Error>>;

async fn within<T>(
    limit: Duration,
    request: impl Future<Output = object_store::Result<T>>,
) -> Outcome<T> {
    tokio::time::timeout(limit, request).await.map_err(|_| None)?.map_err(Some)
}

impl Bucket {
    pub fn at(address: Address) -> Self {
        Self { address, objects: OnceLock::new() }
    }

    /// The caller may be a task of another runtime, so this waits on a channel.
    fn call<T: Send + 'static, F: Future<Output = Outcome<T>> + Send + 'static>(
        &self,
        name: &str,
        request: impl FnOnce(Arc<dyn ObjectStore>, Path) -> F,
    ) -> Result<T> {
        let objects = self.objects.get_or_init(|| self.address.connect()).clone()?;
        let (request, (tell, told)) = (request(objects, name.into()), mpsc::sync_channel(1));
        RUNTIME.spawn(async move { tell.send(request.await) });
        told.recv().unwrap_or(Err(None)).map_err(|why| Error::of(&self.address, name, why))
    }

    fn fetch(&self, name: &str, options: GetOptions) -> Result<Option<(Bytes, Tag)>> {
        self.call(name, async move |objects, path| {
            let answer = match within(PATIENCE, objects.get_opts(&path, options)).await {
                Err(Some(why)) if error::is_absence(&why) => return Ok(None),
                answer => answer?,
            };
            let tag = Tag(answer.meta.e_tag.clone());
            let (mut pieces, mut whole) = (answer.into_stream(), Vec::new());
            while let Some(piece) = within(PATIENCE, pieces.try_next()).await? {
                whole.extend_from_slice(&piece);
            }
            Ok(Some((Bytes::from(whole), tag)))
        })
    }

    pub fn get(&self, name: &str) -> Result<Option<Bytes>> {
        Ok(self.get_tagged(name)?.map(|it| it.0))
    }

    pub fn get_tagged(&self, name: &str) -> Result<Option<(Bytes, Tag)>> {
        self.fetch(name, GetOptions::default())
    }

    pub fn get_range(&self, name: &str, range: Range<u64>) -> Result<Option<Bytes>> {
        Ok(self.fetch(name, GetOptions::default().with_range(Some(range)))?.map(|it| it.0))
    }

    pub fn has(&self, name: &str) -> Result<bool> {
        Ok(self.fetch(name, GetOptions::default().with_head(true))?.is_some())
    }

    pub fn put(&self, name: &str, bytes: Bytes) -> Result<()> {
        self.store(name, bytes, PutMode::Overwrite).map(drop)
    }

    /// Writes only if the object is still as it `was`, or still absent. Says whether it did.
    /// After `false` it may have all the same, if an answer was lost and the request was repeated.
    pub fn put_if(&self, name: &str, was: Option<&Tag>, bytes: Bytes) -> Result<bool> {
        let unchanged =
            |it: &Tag| PutMode::Update(UpdateVersion { e_tag: it.0.clone(), version: None });
        self.store(name, bytes, was.map_or(PutMode::Create, unchanged))
    }

    fn store(&self, name: &str, bytes: Bytes, mode: PutMode) -> Result<bool> {
        use object_store::Error::{AlreadyExists, Precondition};
        let limit = PATIENCE + Duration::from_secs(bytes.len() as u64 / SLOWEST_BYTES_PER_SECOND);
        let is_conditional = mode != PutMode::Overwrite;
        self.call(name, async move |objects, path| {
            match within(limit, objects.put_opts(&path, bytes.into(), mode.into())).await {
                Err(Some(why @ (AlreadyExists { .. } | Precondition { .. })))
                    if is_conditional && !error::lacks_bucket(&why) =>
                {
                    Ok(false)
                }
                other => other.map(|_| true),
            }
        })
    }

    /// Every object below a folder, however many pages that takes.
    pub fn list(&self, folder: &str) -> Result<Vec<Listed>> {
        self.call(folder, async move |objects, path| {
            let (mut found, mut all) = (objects.list(Some(&path)), Vec::new());
            while let Some(it) = within(PATIENCE, found.try_next()).await? {
                all.push(Listed { name: it.location.to_string(), bytes: it.size });
            }
            Ok(all)
        })
    }

    /// One that is gone already is no error.
    pub fn remove(&self, names: impl IntoIterator<Item = String>) -> Result<()> {
        let names = Vec::from_iter(names);
        let Some(first) = names.first().cloned() else { return Ok(()) };
        self.call(&first, async move |objects, _| {
            let paths = stream::iter(names).map(|it| Ok(Path::from(it)));
            let mut removed = objects.delete_stream(paths.boxed());
            loop {
                match within(4 * PATIENCE, removed.try_next()).await {
                    Ok(None) => return Ok(()),
                    Err(why) if !why.as_ref().is_some_and(error::is_absence) => return Err(why),
                    _ => {}
                }
            }
        })
    }
}

/// Does `work` for several items at a time, and stops at the first failure. The results keep their order.
pub fn each<T: Sync, U: Send, E: Send>(
    items: &[T],
    work: impl Fn(&T) -> std::result::Result<U, E> + Sync,
) -> std::result::Result<Vec<U>, E> {
    let next = AtomicU64::new(0);
    let take = || {
        let mut done = Vec::new();
        loop {
            let place = next.fetch_add(1, Relaxed) as usize;
            let Some(item) = items.get(place) else { return Ok(done) };
            let result = work(item).inspect_err(|_| next.store(items.len() as u64, Relaxed));
            done.push((place, result?));
        }
    };
    let mut all = std::thread::scope(|scope| {
        let others = Vec::from_iter((1..AT_ONCE.min(items.len())).map(|_| scope.spawn(take)));
        let own = take();
        let joined = others.into_iter().map(|it| it.join().expect("the work does not panic"));
        joined.chain([own]).collect::<std::result::Result<Vec<_>, E>>()
    })?
    .into_iter()
    .flatten()
    .collect::<Vec<_>>();
    all.sort_by_key(|it| it.0);
    Ok(all.into_iter().map(|it| it.1).collect())
}
