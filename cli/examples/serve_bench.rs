//! What `serve` costs. `cargo xtask bench` runs it: `serve_bench PORTHOLE FOLDER SENSORS SECONDS`.
//! The sensors are simulated, and share the machine with the server and the subscriber.

#[path = "../tests/it/serve/sensor.rs"]
mod sensor;

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use nix::sys::resource::{Resource, getrlimit, setrlimit};
use nix::sys::signal::{SIGTERM, kill};
use nix::unistd::Pid;
use parquet::arrow::arrow_reader::ParquetRecordBatchReaderBuilder;
use porthole_daemon::Client;
use porthole_feed::api::subscribe_request::Start;
use porthole_feed::api::{Event, Format, Guest, Preset, SubscribeRequest};
use porthole_feed::nanoseconds;
use porthole_schema::now_ns;
use prost::Message;
use sensor::Sensor;

/// A sensor sends what it has this often, so an event is up to this old when it leaves.
const SENSOR_TICK: Duration = Duration::from_millis(40);
const EVENTS_PER_TICK: u64 = 4;

struct Server {
    process: Child,
    client: Client,
    folder: PathBuf,
}

/// What each event needs to be timed. The rest of it is passed over.
#[derive(Message)]
struct Timed {
    #[prost(message, tag = "5")]
    ts: Option<prost_types::Timestamp>,
}

impl Server {
    fn start(porthole: &str, folder: PathBuf) -> Result<Self> {
        std::fs::create_dir_all(&folder)?;
        let command = |words: &str| {
            let mut command = Command::new(porthole);
            command
                .env("XDG_CONFIG_HOME", &folder)
                .arg("--store")
                .arg(folder.join("store"))
                .args(words.split(' '));
            command
        };
        let token = String::from_utf8(command("token create --role admin").output()?.stdout)?;
        let mut process = command("serve --grpc 0 --http 0").stderr(Stdio::piped()).spawn()?;
        let mut said = BufReader::new(process.stderr.take().context("it is piped")?)
            .lines()
            .map_while(Result::ok);
        let ready =
            said.find(|line| line.starts_with("ready")).context("the server did not start")?;
        std::thread::spawn(move || {
            said.filter(|line| line.contains("NOT complete")).for_each(|line| eprintln!("{line}"))
        });
        let client =
            Client::new(ready.split(' ').nth(3).context("it names its address")?, &token, |_| {})?;
        Ok(Self { process, client, folder })
    }

    fn add(&self, name: impl ToString) -> Result<Sensor> {
        let (name, labels) = (name.to_string(), [("team".into(), "builds".into())].into());
        let vsock = self.folder.join(&name);
        self.client.add_guest(Guest {
            name,
            vsock: vsock.display().to_string(),
            labels,
            ..Guest::default()
        })?;
        let sensor = Sensor::new(&vsock);
        sensor.settle();
        Ok(sensor)
    }

    fn peak_mib(&self) -> Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.process.id()))?;
        Ok(status
            .split("VmHWM:")
            .nth(1)
            .and_then(|it| it.split_whitespace().next())
            .context("the kernel has it")?
            .parse::<u64>()?
            >> 10)
    }

    fn processor_seconds(&self) -> Result<f64> {
        let status = std::fs::read_to_string(format!("/proc/{}/stat", self.process.id()))?;
        let ticks = status.rsplit(") ").next().unwrap_or_default().split(' ').skip(11).take(2);
        Ok(ticks.map(str::parse::<f64>).sum::<Result<f64, _>>()? / 100.0)
    }

    /// The median and the 99th percentile, in milliseconds, from each event of a table until a subscriber has it.
    fn delays(&self, table: &str, work: impl FnOnce() -> Result<()>) -> Result<[f64; 2]> {
        let (tables, start) = (vec![table.into(), "actions".into()], Some(Start::FromNow(true)));
        let (request, is_done) = (
            SubscribeRequest { follow: true, tables, start, ..Default::default() },
            AtomicBool::new(false),
        );
        let (mut delays, pages) = (Vec::new(), self.client.subscribe(request.clone())?);
        std::thread::scope(|scope| {
            let reader = scope.spawn(|| {
                for page in pages.take_while(|_| !is_done.load(SeqCst)) {
                    let (events, now) = (page?.events, now_ns());
                    delays.extend(
                        events
                            .into_iter()
                            .filter_map(|it| Some(now - nanoseconds(Timed::decode(it).ok()?.ts?))),
                    );
                }
                anyhow::Ok(())
            });
            let worked = work();
            std::thread::sleep(Duration::from_secs(1));
            is_done.store(true, SeqCst);
            // Its row in the access log wakes the reader.
            drop(self.client.subscribe(request)?);
            worked.and(reader.join().expect("it does not panic"))
        })?;
        delays.sort();
        ensure!(!delays.is_empty(), "no event came");
        Ok([50, 99].map(|percent| delays[(delays.len() - 1) * percent / 100] as f64 / 1e6))
    }

    fn stop(&mut self) -> Result<()> {
        kill(Pid::from_raw(self.process.id() as i32), SIGTERM)?;
        ensure!(self.process.wait()?.success(), "the server failed");
        Ok(())
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        let _ = self.process.kill();
    }
}

/// Each sends 100 events a second.
fn keep_busy(sensors: &mut [Sensor], time: Duration) -> Result<()> {
    let (start, ticks) = (Instant::now(), time.div_duration_f64(SENSOR_TICK) as u32);
    for tick in 0..ticks {
        std::thread::sleep((start + SENSOR_TICK * tick).saturating_duration_since(Instant::now()));
        sensors.iter_mut().for_each(|sensor| sensor.work_since(EVENTS_PER_TICK, SENSOR_TICK));
    }
    sensors.iter().for_each(Sensor::settle);
    Ok(())
}

/// The least that a durable hand-over can take: a synced write, and a trip over loopback.
fn floor_ms(folder: &Path) -> Result<f64> {
    let (mut file, listener) =
        (std::fs::File::create(folder.join("floor"))?, TcpListener::bind("127.0.0.1:0")?);
    let (mut near, mut times) = (TcpStream::connect(listener.local_addr()?)?, Vec::new());
    let mut far = listener.accept()?.0;
    for _ in 0..100 {
        let start = Instant::now();
        file.write_all(&[0; 1024]).and_then(|()| file.sync_data())?;
        near.write_all(&[0; 1024]).and_then(|()| far.read_exact(&mut [0; 1024]))?;
        times.push(start.elapsed());
    }
    times.sort();
    Ok(times[98].as_secs_f64() * 1e3)
}

fn latency(server: &Server, time: Duration) -> Result<()> {
    let mut sensors = (0..10).map(|it| server.add(it)).collect::<Result<Vec<_>>>()?;
    let ([median, p99], floor) =
        (server.delays("files", || keep_busy(&mut sensors, time))?, floor_ms(&server.folder)?);
    println!(
        "\nFrom an event to a subscriber, with 10 sensors: median {median:.0} ms, p99 {p99:.0} ms"
    );
    println!(
        "  a synced write and a trip over loopback: p99 {floor:.1} ms, which is {:.3} of that",
        floor / p99
    );

    let (quiet, mut flooder, mut found) = (&sensors[0], server.add("flooder")?, 0);
    let mut findings = || {
        server.delays("findings", || {
            for _ in 0..time.as_millis() / 200 {
                found += 1;
                quiet.run(&format!("/memfd:{found}"), true);
                std::thread::sleep(Duration::from_millis(200));
            }
            Ok(())
        })
    };
    let (alone, is_done) = (findings()?, AtomicBool::new(false));
    let flooded = std::thread::scope(|scope| {
        scope.spawn(|| {
            while !is_done.load(SeqCst) {
                if flooder.unreceipted() < 64 {
                    flooder.work(2000)
                } else {
                    std::thread::sleep(Duration::from_millis(1))
                }
            }
        });
        let flooded = findings();
        is_done.store(true, SeqCst);
        flooded
    })?;
    println!(
        "From an event to its finding at a subscriber: median {:.0} ms, p99 {:.0} ms",
        alone[0], alone[1]
    );
    let rate = flooder.made as f64 / (time.as_secs_f64() + 1.0);
    println!(
        "  beside a guest that sends {rate:.0} events a second: median {:.0} ms, p99 {:.0} ms, {:.2} times",
        flooded[0],
        flooded[1],
        flooded[1] / alone[1]
    );
    Ok(())
}

fn crowd(server: &mut Server, count: usize, time: Duration) -> Result<()> {
    let mut sensors = (0..count).map(|it| server.add(it)).collect::<Result<Vec<_>>>()?;
    let (idle, used, start) = (server.peak_mib()?, server.processor_seconds()?, Instant::now());
    let [median, p99] = server.delays("execs", || keep_busy(&mut sensors, time))?;
    let (seconds, made) =
        (start.elapsed().as_secs_f64() - 1.0, sensors.iter().map(|it| it.made).sum::<u64>());
    let (peak, cores) = (server.peak_mib()?, (server.processor_seconds()? - used) / seconds);
    println!(
        "\n{count} sensors at 100 events a second, with the rules: {made} events committed in {seconds:.1} s, of {} planned",
        time.as_secs()
    );
    println!(
        "  the server: {idle} MiB before the first event, {peak} MiB at most, {cores:.2} cores; to a subscriber: median {median:.0} ms, p99 {p99:.0} ms"
    );
    server.stop()
}

fn throughput(server: &Server) -> Result<()> {
    let (start, mut rows) = (Instant::now(), 0);
    for file in walkdir::WalkDir::new(server.folder.join("store/tables"))
        .into_iter()
        .flatten()
        .filter(|it| it.file_type().is_file())
    {
        for batch in ParquetRecordBatchReaderBuilder::try_new(std::fs::File::open(file.path())?)?
            .with_batch_size(8192)
            .build()?
        {
            rows += batch?.num_rows();
        }
    }
    let peer = rows as f64 / start.elapsed().as_secs_f64();
    println!(
        "\nThose {rows} events to one subscriber\n  {:<34} {peer:>9.0} a second",
        "the parquet crate, only reading"
    );
    for (name, format, decodes) in [
        ("protobuf", Format::Protobuf, false),
        ("protobuf, each decoded by prost", Format::Protobuf, true),
        ("JSON", Format::Json, false),
        ("OCSF", Format::Ocsf, false),
    ] {
        let (start, mut events, mut bytes) = (Instant::now(), 0, 0);
        let pages = server.client.subscribe(SubscribeRequest {
            format: format.into(),
            preset: Preset::All.into(),
            ..Default::default()
        })?;
        for page in
            pages.take_while(|_| format == Format::Protobuf || start.elapsed().as_secs() < 3)
        {
            for event in page?.events {
                (events, bytes) = (events + 1, bytes + event.len());
                std::hint::black_box(decodes.then(|| Event::decode(event)).transpose()?);
            }
        }
        let rate = events as f64 / start.elapsed().as_secs_f64();
        println!(
            "  {name:<34} {rate:>9.0} a second  {:>5.2} of the first  {} bytes each",
            rate / peer,
            bytes / events
        );
    }
    Ok(())
}

fn main() -> Result<()> {
    let arguments = Vec::from_iter(std::env::args().skip(1));
    let [porthole, folder, sensors, seconds] = &arguments[..] else {
        anyhow::bail!("usage: serve_bench PORTHOLE FOLDER SENSORS SECONDS");
    };
    let (start, time) = (
        |name| Server::start(porthole, Path::new(folder).join(name)),
        Duration::from_secs(seconds.parse()?),
    );
    let (_, most) = getrlimit(Resource::RLIMIT_NOFILE)?;
    setrlimit(Resource::RLIMIT_NOFILE, most, most)?;
    latency(&start("few")?, time / 3)?;
    crowd(&mut start("many")?, sensors.parse()?, time)?;
    throughput(&start("many")?)
}
