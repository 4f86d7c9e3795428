//! The feed's routes. Each subscriber has a thread, which reads only as fast as it is heard.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicI64, Ordering::SeqCst};
use std::sync::{Arc, Mutex, Weak};
use std::time::{Duration, Instant};

use porthole_feed::api::feed_server::Feed;
use porthole_feed::api::{EstimateRequest, EstimateResponse, SubscribeRequest};
use porthole_feed::{Page, Subscription};
use tokio::runtime::Handle;
use tokio::sync::Semaphore;
use tokio::sync::mpsc::{Sender, channel};
use tokio::time::timeout;
use tokio_stream::wrappers::ReceiverStream;
use tonic::{Request, Response, Status};

use crate::access::Token;
use crate::blocking;
use crate::gate::caller;
use crate::server::Server;

/// Each can hold a window of rows.
const SUBSCRIBERS_AT_ONCE: usize = 64;
const PAGES_WAITING: usize = 2;
const LOOK_EVERY: Duration = Duration::from_millis(15);
/// A cursor that has only moved past unwanted rows is sent no more often.
const MOVE_EVERY: Duration = Duration::from_secs(1);

const RECHECK_EVERY: Duration = Duration::from_secs(1);

pub struct FeedRoutes(pub Arc<Server>);

/// Each with its token's id, and the first commit that it has yet to be sent.
#[derive(Default)]
pub struct Subscribers(Mutex<Vec<(String, Weak<AtomicI64>)>>);

impl Subscribers {
    pub fn places(&self) -> Vec<(String, Arc<AtomicI64>)> {
        let all = self.0.lock().expect("no holder panics");
        all.iter().filter_map(|(token, place)| Some((token.clone(), place.upgrade()?))).collect()
    }

    /// By token, how many commits its slowest subscriber is short of `position`.
    pub fn backlogs(&self, position: i64) -> BTreeMap<String, i64> {
        let mut slowest = BTreeMap::new();
        for (token, next) in self.places() {
            let behind = slowest.entry(token).or_insert(0);
            *behind = (position + 1 - next.load(SeqCst)).max(*behind);
        }
        slowest
    }

    fn join(&self, token: &Token) -> Result<Arc<AtomicI64>, Status> {
        let (mut all, place) =
            (self.0.lock().expect("no holder panics"), Arc::new(AtomicI64::new(i64::MAX)));
        all.retain(|it| it.1.strong_count() > 0);
        if all.len() >= SUBSCRIBERS_AT_ONCE {
            return Err(Status::resource_exhausted(format!(
                "the feed has {SUBSCRIBERS_AT_ONCE} subscribers already"
            )));
        }
        all.push((token.id.clone(), Arc::downgrade(&place)));
        Ok(place)
    }
}

struct Subscriber {
    server: Arc<Server>,
    token: Token,
    subscription: Subscription,
    follows: bool,
    place: Arc<AtomicI64>,
    runtime: Handle,
}

impl Subscriber {
    /// It waits for as long as the token counts.
    fn send(&self, page: Page, pages: &Sender<Result<Page, Status>>) -> Result<(), Status> {
        loop {
            match self.runtime.block_on(async { timeout(RECHECK_EVERY, pages.reserve()).await }) {
                Ok(room) => {
                    self.server.gauges.feed_events.inc_by(page.events.len() as u64);
                    room.map_err(|_| Status::cancelled("the subscriber has gone"))?.send(Ok(page));
                    return Ok(());
                }
                Err(_) => self.server.tokens.recheck(&self.token)?,
            }
        }
    }

    fn serve(mut self, pages: &Sender<Result<Page, Status>>) -> Result<(), Status> {
        let (mut unsent, mut send_by, mut is_last) =
            (Some(self.subscription.empty_page()), Instant::now(), false);
        while !pages.is_closed() {
            let is_news = |it: &Page| !it.events.is_empty() || !it.skipped.is_empty();
            if let Some(page) =
                unsent.take_if(|it| is_news(it) || is_last || Instant::now() >= send_by)
            {
                self.send(page, pages)?;
                send_by = Instant::now() + MOVE_EVERY;
            }
            if is_last {
                return if self.follows {
                    Err(Status::unavailable("the server is stopping"))
                } else {
                    Ok(())
                };
            }
            self.place.store(self.subscription.next_commit(), SeqCst);
            self.server.tokens.recheck(&self.token)?;
            let has_stopped = self.server.has_stopped.load(SeqCst);
            match self.subscription.next_page()? {
                None if has_stopped || !self.follows => is_last = true,
                None => std::thread::sleep(LOOK_EVERY),
                page => unsent = page,
            }
        }
        Ok(())
    }
}

fn in_words(request: &SubscribeRequest) -> String {
    let what = match (request.preset(), &request.tables[..]) {
        (porthole_feed::api::Preset::Unspecified, []) => "all".to_owned(),
        (preset, []) => preset.as_str_name().trim_start_matches("PRESET_").to_lowercase(),
        (_, tables) => {
            Vec::from_iter(std::collections::BTreeSet::from_iter(tables.iter().map(String::as_str)))
                .join(", ")
        }
    };
    format!("{what}{}", if request.skip_expired { ", skipping what has expired" } else { "" })
}

#[tonic::async_trait]
impl Feed for FeedRoutes {
    type SubscribeStream = ReceiverStream<Result<Page, Status>>;

    async fn subscribe(
        &self,
        request: Request<SubscribeRequest>,
    ) -> Result<Response<Self::SubscribeStream>, Status> {
        let (server, token, request) = (self.0.clone(), caller(&request), request.into_inner());
        let (place, (pages, stream)) = (server.subscribers.join(&token)?, channel(PAGES_WAITING));
        blocking(move || {
            let subscription =
                Subscription::open(server.tail.clone(), &request, token.terms.view.clone())?;
            let detail =
                format!("{}, from position {}", in_words(&request), subscription.next_commit());
            token.log(&server.store, "subscribe", &detail)?;
            let runtime = Handle::current();
            let subscriber = Subscriber {
                server,
                token,
                subscription,
                follows: request.follow,
                place,
                runtime: runtime.clone(),
            };
            std::thread::Builder::new().spawn(move || {
                // A stream that merely ended would pass for a whole one.
                let served = std::panic::catch_unwind(std::panic::AssertUnwindSafe(|| {
                    subscriber.serve(&pages)
                }));
                if let Err(status) = served.unwrap_or_else(|_| {
                    Err(Status::internal("the feed failed; see the server's log"))
                }) {
                    runtime.spawn(async move { pages.send(Err(status)).await });
                }
            })?;
            Ok::<_, Status>(Response::new(stream.into()))
        })
        .await
    }

    async fn estimate(
        &self,
        request: Request<EstimateRequest>,
    ) -> Result<Response<EstimateResponse>, Status> {
        let (server, token) = (self.0.clone(), caller(&request));
        static ONE_AT_A_TIME: Semaphore = Semaphore::const_new(1);
        let turn = ONE_AT_A_TIME.acquire().await;
        blocking(move || {
            let _turn = turn;
            porthole_feed::estimate(&server.tail, request.get_ref(), &token.terms.view)
                .map(Response::new)
        })
        .await
    }
}
