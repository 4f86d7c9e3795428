//! The server, from its start to its stop.

use std::fs::File;
use std::net::SocketAddr;
use std::path::PathBuf;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::sync::{Arc, Condvar, Mutex};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use arrow_flight::flight_service_server::FlightServiceServer;
use axum::Router;
use axum::middleware::from_fn_with_state;
use porthole_feed::api::control_server::ControlServer;
use porthole_feed::api::feed_server::FeedServer;
use porthole_feed::api::guests_server::GuestsServer;
use porthole_models::ModelFiles;
use porthole_runtime::traced::Traced;
use porthole_runtime::{Commons, Courier, caller};
use porthole_store::{Store, Tail};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use sd_notify::NotifyState;
use signal_hook::consts::{SIGHUP, SIGINT, SIGTERM};
use tokio::net::TcpListener;
use tonic_health::ServingStatus;
use tonic_health::server::HealthReporter;

use crate::access::Tokens;
use crate::console::{self, SignIns};
use crate::control::ControlRoutes;
use crate::feed::{FeedRoutes, Subscribers};
use crate::fleet::Door;
use crate::flight::FlightRoutes;
use crate::guests::{self, GuestRoutes, Guests};
use crate::monitoring::{self, Gauges};
use crate::pushers::Pushers;
use crate::settings::{Overrides, Settings};
use crate::worker::Workers;
use crate::{Error, gate, listener, otlp, reload, upkeep};

const REQUEST_BYTES: usize = 1 << 20;
/// A command can bring a folder of rules along.
const COMMAND_BYTES: usize = 64 << 20;
/// As the main thread has, on which a command plans and runs the same rules.
const STACK_BYTES: usize = 8 << 20;
const STEP: Duration = Duration::from_millis(100);
const UPKEEP_PATIENCE: Duration = Duration::from_secs(30);
const SUBSCRIBERS_PATIENCE: Duration = Duration::from_secs(3);

pub struct Serve {
    pub store: Store,
    /// If so it only uploads to its fleet, and serves its own store.
    pub is_collector: bool,
    pub overrides: Overrides,
    pub model: ModelFiles,
    /// Told of whatever an operator should know.
    pub note: fn(&str),
}

pub struct Server {
    /// What it records into.
    pub store: Store,
    /// What it serves: the same, or as a front door the whole fleet.
    pub record: Store,
    /// The store with its bucket, if it was given one.
    pub member: Store,
    pub door: Door,
    pub overrides: Overrides,
    pub model: ModelFiles,
    pub note: fn(&str),
    /// Beside the keys.
    pub private: PathBuf,
    pub tail: Arc<Tail>,
    pub tokens: Tokens,
    pub commons: Arc<Commons>,
    pub guests: Guests,
    pub subscribers: Subscribers,
    pub workers: Workers,
    pub sign_ins: SignIns,
    pub pushers: Pushers,
    pub traced: Traced,
    /// With the port that it was given.
    http: SocketAddr,
    pub gauges: Gauges,
    pub reloading: Mutex<()>,
    /// Its last row is committed.
    pub has_stopped: AtomicBool,
    settings: Mutex<Arc<Settings>>,
    stopping: (Mutex<bool>, Condvar),
}

impl Server {
    pub fn settings(&self) -> Arc<Settings> {
        self.settings.lock().expect("no holder panics").clone()
    }

    pub fn set_settings(&self, settings: Settings) {
        *self.settings.lock().expect("no holder panics") = settings.into();
    }

    pub fn is_stopping(&self) -> bool {
        !self.rest(Duration::ZERO)
    }

    /// Says whether to go on.
    pub fn rest(&self, time: Duration) -> bool {
        let (is_stopping, changed) = &self.stopping;
        let woken =
            changed
                .wait_timeout_while(is_stopping.lock().expect("no holder panics"), time, |it| !*it);
        !*woken.expect("no holder panics").0
    }

    pub fn tell_of_failure(&self, of: &'static str, words: &str) {
        self.gauges.failures.get_or_create(&[("of", of)]).inc();
        (self.note)(words);
    }

    pub fn console_url(&self) -> String {
        self.settings().console_at(self.http)
    }

    pub fn end_silent_traces(&self) {
        if let Err(why) = self.traced.end_silent(self.settings().trace_silence) {
            self.tell_of_failure("guest", &format!("cannot end a session of spans: {why}"));
        }
    }

    pub fn spawn<T: Send + 'static>(
        self: &Arc<Self>,
        work: impl FnOnce(&Arc<Self>) -> T + Send + 'static,
    ) -> std::io::Result<JoinHandle<T>> {
        let server = self.clone();
        thread::Builder::new().stack_size(STACK_BYTES).spawn(move || work(&server))
    }

    /// Those of gRPC, and then those of HTTP, whose port takes gRPC too.
    fn routes(self: &Arc<Self>) -> ([Router; 2], HealthReporter) {
        let reflection = || {
            tonic_reflection::server::Builder::configure()
                .register_encoded_file_descriptor_set(porthole_feed::api::DESCRIPTORS)
                .register_encoded_file_descriptor_set(tonic_health::pb::FILE_DESCRIPTOR_SET)
        };
        let (reporter, health) = tonic_health::server::health_reporter();
        let grpc = tonic::service::Routes::new(health)
            .add_service(reflection().build_v1().expect("they were compiled"))
            .add_service(reflection().build_v1alpha().expect("they were compiled"))
            .add_service(
                FeedServer::new(FeedRoutes(self.clone())).max_decoding_message_size(REQUEST_BYTES),
            )
            .add_service(
                GuestsServer::new(GuestRoutes(self.clone()))
                    .max_decoding_message_size(REQUEST_BYTES),
            )
            .add_service(
                ControlServer::new(ControlRoutes(self.clone()))
                    .max_decoding_message_size(COMMAND_BYTES),
            )
            .add_service(
                FlightServiceServer::new(FlightRoutes(self.clone()))
                    .max_decoding_message_size(REQUEST_BYTES),
            )
            .into_axum_router()
            .merge(otlp::grpc_route(self.clone()));
        let both = [
            grpc.clone(),
            monitoring::routes(self.clone())
                .merge(otlp::http_route(self.clone()))
                .fallback_service(grpc),
        ];
        let [grpc, http] = both.map(|it| it.layer(from_fn_with_state(self.clone(), gate::guard)));
        ([grpc, http.layer(from_fn_with_state(self.clone(), console::intercept))], reporter)
    }
}

fn make_room_for_threads() {
    const PR_FUTEX_HASH: libc::c_int = 78;
    const SET_SLOTS: libc::c_ulong = 1;
    const SLOTS: libc::c_ulong = 16 << 10;
    let files = getrlimit(Resource::Nofile);
    let _ = setrlimit(Resource::Nofile, Rlimit { current: files.maximum, ..files });
    // Newer kernels size a process's table of sleepers by its processors, so each wake-up would walk past hundreds. Older ones refuse this.
    // SAFETY: it takes only numbers.
    unsafe { libc::prctl(PR_FUTEX_HASH, SET_SLOTS, SLOTS, 0 as libc::c_ulong, 0 as libc::c_ulong) };
}

fn wait_at_most(patience: Duration, is_done: impl Fn() -> bool) {
    let start = Instant::now();
    while !is_done() && start.elapsed() < patience {
        thread::sleep(Duration::from_millis(10));
    }
}

impl Serve {
    /// Returns at SIGTERM, once every session has ended and every row is sealed. `ready` is told the two addresses.
    pub fn run(self, ready: impl FnOnce([String; 2])) -> Result<(), Error> {
        let Self { store: member, is_collector, overrides, model, note } = self;
        let store = member.local();
        let record = if is_collector { member.alone() } else { member.clone() };
        let mut signals = signal_hook::iterator::Signals::new([SIGTERM, SIGINT, SIGHUP])?;
        let settings = overrides.settings()?;
        make_room_for_threads();
        let private = store.private_folder()?;
        let only_one = File::create(private.join("serve.lock"))?;
        only_one.try_lock().map_err(|_| {
            Error::Request(format!("another `serve` has {} already", store.root().display()))
        })?;
        let runtime = tokio::runtime::Builder::new_multi_thread()
            .enable_all()
            .thread_stack_size(STACK_BYTES)
            .build()?;
        let bind = |address: SocketAddr| {
            runtime
                .block_on(TcpListener::bind(address))
                .map_err(|why| Error::Request(format!("cannot listen on {address}: {why}")))
        };
        let listeners = [bind(settings.grpc)?, bind(settings.http)?];
        let scheme = if settings.tls.is_some() { "https" } else { "http" };
        let [grpc, http] = listeners
            .each_ref()
            .map(|it| it.local_addr().map(|address| format!("{scheme}://{address}")));

        let (courier, door) =
            (member.remote().map(|_| Courier::start(&member, note)).transpose()?, Door::default());
        let (rule_files, sources) = (
            reload::first_look(&settings, &store),
            reload::sources(&settings.rules, &store, &record)?,
        );
        if reload::shares(&settings.rules, &record) {
            door.share_later(sources.texts.clone());
        }
        let pack = sources.plan();
        pack.problems.iter().for_each(|problem| note(&problem.to_string()));
        pack.use_baselines_of(&store);
        let (writer, scribe) = store.shared_writer()?;
        let commons = Arc::new(Commons::new(writer, pack));
        let server = Arc::new(Server {
            tail: record.tail()?.into(),
            tokens: Tokens::of(&store)?,
            traced: Traced::new(store.clone(), commons.clone()),
            commons,
            pushers: Pushers::default(),
            http: listeners[1].local_addr()?,
            guests: Guests::new(&private)?,
            workers: Workers::new(settings.queries_at_once),
            settings: Mutex::new(settings.into()),
            subscribers: Subscribers::default(),
            sign_ins: SignIns::default(),
            gauges: Gauges::default(),
            reloading: Mutex::default(),
            has_stopped: AtomicBool::default(),
            stopping: Default::default(),
            store,
            record,
            member,
            door,
            overrides,
            model,
            note,
            private,
        });
        server.log_rules(&server.commons.rules(), caller().name)?;
        let scribe = server.spawn(|server| {
            scribe.work(
                || server.settings().sign_every,
                || server.is_stopping() && server.guests.have_all_ended(),
            )
        })?;
        let upkeep = server.spawn(|server| upkeep::keep_up(server))?;
        if server.record.remote().is_some() {
            server.spawn(|server| upkeep::mind_the_fleet(server))?;
        }
        server.spawn(|server| server.watch_rules(rule_files))?;
        server.spawn(|server| {
            while server.rest(STEP * 5) {
                server.end_silent_traces();
            }
        })?;
        guests::take_up(&server)?;
        server.take_up_targets()?;
        let (routes, health) = server.routes();
        for (listener, routes) in listeners.into_iter().zip(routes) {
            runtime.spawn(listener::listen(server.clone(), listener, routes));
        }
        if server.tokens.all()?.is_empty() {
            note(
                "no token exists yet, so nobody can call; `porthole token create --role admin` makes one",
            );
        }
        ready([grpc?, http?]);
        let _ = sd_notify::notify(false, &[NotifyState::Ready]);

        while !scribe.is_finished() {
            server.commons.drop_old_snapshot();
            server.workers.idle.end_unused();
            match signals.pending().min_by_key(|signal| *signal == SIGHUP) {
                Some(SIGHUP) => drop(server.spawn(|server| server.reload(caller().name))),
                Some(_) => break,
                None => thread::sleep(STEP),
            }
        }
        let _ = sd_notify::notify(false, &[NotifyState::Stopping]);
        for signal in [SIGTERM, SIGINT] {
            signal_hook::flag::register_conditional_default(signal, Arc::new(true.into()))?;
        }
        note("stopping; a second signal leaves the rest to the next start");
        runtime.block_on(health.set_service_status("", ServingStatus::NotServing));
        server.guests.release_all();
        if let Err(why) = server.traced.end_all() {
            note(&format!("cannot end a session of spans: {why}"));
        }
        *server.stopping.0.lock().expect("no holder panics") = true;
        server.stopping.1.notify_all();
        let sealed = scribe.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic));
        wait_at_most(UPKEEP_PATIENCE, || upkeep.is_finished() && server.guests.have_all_ended());
        if let Some(Err(why)) = courier.map(Courier::finish) {
            note(&format!(
                "{why}; the rows are safe on this disk, and the next start uploads them"
            ));
        } else if server.record.remote().is_some() {
            let _ = server.tail.catch_up();
        }
        server.has_stopped.store(true, SeqCst);
        wait_at_most(SUBSCRIBERS_PATIENCE, || {
            server.pushers.finish() && server.subscribers.places().is_empty()
        });
        // For their last responses.
        thread::sleep(STEP);
        runtime.shutdown_timeout(STEP);
        Ok(sealed?)
    }
}
