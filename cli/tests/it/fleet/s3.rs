//! A real S3 server on loopback, and a relay before it that counts requests and can lose answers. The benchmark uses them too.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::time::{Duration, Instant};

use futures::TryStreamExt;
use object_store::aws::{AmazonS3, AmazonS3Builder};
use object_store::{ObjectStore, ObjectStoreExt};

pub const BUCKET: &str = "records";
const IDENTITIES: &str = r#"{"identities": [
    {"name": "writer", "credentials": [{"accessKey": "writer", "secretKey": "writer-secret"}], "actions": ["Admin", "Read", "Write", "List"]},
    {"name": "reader", "credentials": [{"accessKey": "reader", "secretKey": "reader-secret"}], "actions": ["Read", "List"]}
]}"#;

pub struct S3 {
    folder: tempfile::TempDir,
    ports: [u16; 8],
    server: Option<Child>,
    runtime: tokio::runtime::Runtime,
}

/// Below those that the kernel hands out, so that none is taken while the server is down.
fn free_ports() -> [u16; 8] {
    let is_free = |port: &u16| TcpListener::bind(("127.0.0.1", *port)).is_ok();
    let blocks = std::iter::repeat_with(|| fastrand::u16(2000..4000) * 8);
    blocks
        .map(|first| std::array::from_fn(|it| first + it as u16))
        .find(|it: &[u16; 8]| it.iter().all(is_free))
        .unwrap()
}

pub fn credentials(command: &mut Command, endpoint: &str, who: &str) {
    command
        .env("AWS_ENDPOINT_URL", endpoint)
        .env("AWS_ACCESS_KEY_ID", who)
        .env("AWS_SECRET_ACCESS_KEY", format!("{who}-secret"));
    command.env("NO_PROXY", "*");
}

impl S3 {
    pub fn start() -> Self {
        let (folder, runtime) =
            (tempfile::tempdir().unwrap(), tokio::runtime::Runtime::new().unwrap());
        std::fs::write(folder.path().join("identities.json"), IDENTITIES).unwrap();
        let mut s3 = Self { folder, ports: free_ports(), server: None, runtime };
        s3.resume();
        s3
    }

    pub fn endpoint(&self) -> String {
        format!("http://127.0.0.1:{}", self.ports[0])
    }

    /// Returns once it takes writes.
    pub fn resume(&mut self) {
        let mut weed = Command::new(
            std::env::var_os("PORTHOLE_TEST_WEED").expect("`cargo xtask test` provides it"),
        );
        weed.args([
            "server",
            "-s3",
            "-ip=127.0.0.1",
            "-ip.bind=127.0.0.1",
            "-master.telemetry=false",
            "-dir=.",
            "-s3.config=identities.json",
        ]);
        weed.args([
            "-s3.port.iceberg=0",
            "-volume.max=100",
            "-master.volumeSizeLimitMB=1000",
            "-master.electionTimeout=1s",
        ]);
        let names = ["s3", "master", "volume", "filer"]
            .map(|it| [format!("-{it}.port"), format!("-{it}.port.grpc")]);
        weed.args(
            names
                .as_flattened()
                .iter()
                .zip(self.ports)
                .map(|(name, port)| format!("{name}={port}")),
        );
        weed.args(
            ["s3", "filer"]
                .map(|it| format!("-{it}.localSocket={}/{it}.sock", self.folder.path().display())),
        );
        let log = std::fs::File::create(self.folder.path().join("log")).unwrap();
        self.server =
            Some(weed.current_dir(&self.folder).stdout(Stdio::null()).stderr(log).spawn().unwrap());
        let put = |path: &str| {
            let mut curl = Command::new("curl");
            curl.args([
                "-sf",
                "-m10",
                "--noproxy",
                "*",
                "-XPUT",
                "--aws-sigv4",
                "aws:amz:us-east-1:s3",
                "-uwriter:writer-secret",
            ]);
            curl.args([
                "-Hx-amz-content-sha256: UNSIGNED-PAYLOAD",
                "--data-binary",
                if path.is_empty() { "" } else { "ready" },
            ]);
            curl.arg(format!("{}/{BUCKET}{path}", self.endpoint()))
                .output()
                .unwrap()
                .status
                .success()
        };
        let start = Instant::now();
        // An upload makes several at once.
        let takes_many = || {
            std::thread::scope(|scope| {
                let each = [0, 1, 2, 3, 4, 5, 6, 7]
                    .map(|it| scope.spawn(move || put(&format!("/ready/{it}/{it}"))));
                each.into_iter().all(|it| it.join().unwrap())
            })
        };
        // The bucket may be there already.
        while !((put(""), put("/ready/first")).1 && takes_many()) {
            assert!(
                start.elapsed().as_secs() < 300,
                "{}",
                std::fs::read_to_string(self.folder.path().join("log")).unwrap()
            );
            std::thread::sleep(Duration::from_millis(200));
        }
    }

    pub fn kill(&mut self) {
        if let Some(mut server) = self.server.take() {
            let _ = (server.kill(), server.wait());
        }
    }

    fn client(&self) -> AmazonS3 {
        let settings = AmazonS3Builder::new()
            .with_endpoint(self.endpoint())
            .with_allow_http(true)
            .with_bucket_name(BUCKET);
        settings
            .with_access_key_id("writer")
            .with_secret_access_key("writer-secret")
            .build()
            .unwrap()
    }

    /// Each object below a prefix, with its size.
    pub fn list(&self, prefix: &str) -> BTreeMap<String, u64> {
        let all = self
            .client()
            .list(Some(&prefix.into()))
            .map_ok(|it| (it.location.to_string(), it.size));
        self.runtime.block_on(all.try_collect()).unwrap()
    }

    pub fn get(&self, name: &str) -> Vec<u8> {
        self.runtime
            .block_on(async { self.client().get(&name.into()).await?.bytes().await })
            .unwrap()
            .into()
    }

    /// With `None` it is removed.
    pub fn set(&self, name: &str, bytes: Option<&[u8]>) {
        let (client, name) = (self.client(), name.into());
        match bytes {
            Some(bytes) => {
                self.runtime.block_on(client.put(&name, bytes.to_vec().into())).map(drop).unwrap()
            }
            None => self.runtime.block_on(client.delete(&name)).unwrap(),
        }
    }
}

impl Drop for S3 {
    fn drop(&mut self) {
        self.kill();
    }
}

#[derive(Default)]
pub struct Relay {
    pub endpoint: String,
    pub requests: AtomicU64,
    pub bytes_down: AtomicU64,
    /// So many more writes of the manifest reach the server, and are answered with 503.
    pub answers_to_lose: AtomicU64,
    /// The condition of each such write. Its repeats get through, or it would be an outage.
    lost_over: Mutex<BTreeSet<String>>,
    /// While it is set, requests are counted and go no further.
    pub is_hanging: AtomicBool,
}

impl Relay {
    pub fn before(s3: &S3) -> Arc<Self> {
        let (listener, port) = (TcpListener::bind("127.0.0.1:0").unwrap(), s3.ports[0]);
        let relay = Arc::new(Self {
            endpoint: format!("http://{}", listener.local_addr().unwrap()),
            ..Self::default()
        });
        let shared = relay.clone();
        std::thread::spawn(move || {
            for client in listener.incoming().flatten() {
                let (relay, server) =
                    (shared.clone(), TcpStream::connect(("127.0.0.1", port)).unwrap());
                std::thread::spawn(move || relay.carry(&client, &server));
            }
        });
        relay
    }

    fn carry(&self, client: &TcpStream, server: &TcpStream) {
        let is_to_be_lost = AtomicBool::new(false);
        let pump = |mut from: &TcpStream, mut to: &TcpStream, passes: &dyn Fn(&[u8]) -> bool| {
            let mut piece = vec![0; 1 << 16];
            while let Ok(length @ 1..) = from.read(&mut piece) {
                if !passes(&piece[..length]) || to.write_all(&piece[..length]).is_err() {
                    break;
                }
            }
            let _ = to.shutdown(Shutdown::Both);
        };
        let ask = |piece: &[u8]| {
            let line = piece.split(|it| *it == b'\r').next().unwrap();
            self.requests.fetch_add(line.ends_with(b" HTTP/1.1").into(), SeqCst);
            while self.is_hanging.load(SeqCst) {
                std::thread::sleep(Duration::from_millis(20));
            }
            if line.starts_with(b"PUT") && line.ends_with(b"/manifest HTTP/1.1") {
                let request = String::from_utf8_lossy(piece).to_lowercase();
                let condition =
                    request.lines().find(|it| it.starts_with("if-")).unwrap_or_default();
                let is_first = self.lost_over.lock().unwrap().insert(condition.to_owned());
                let take =
                    || self.answers_to_lose.fetch_update(SeqCst, SeqCst, |it| it.checked_sub(1));
                is_to_be_lost.store(is_first && take().is_ok(), SeqCst);
            }
            true
        };
        let answer = |piece: &[u8]| {
            self.bytes_down.fetch_add(piece.len() as u64, SeqCst);
            let is_lost = is_to_be_lost.load(SeqCst);
            if is_lost {
                let _ = { client }.write_all(
                    b"HTTP/1.1 503 Slow Down\r\nconnection: close\r\ncontent-length: 0\r\n\r\n",
                );
            }
            !is_lost
        };
        std::thread::scope(|scope| {
            scope.spawn(|| pump(client, server, &ask));
            pump(server, client, &answer);
        });
    }
}
