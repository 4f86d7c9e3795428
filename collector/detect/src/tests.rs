use std::io::Write;
use std::sync::Arc;

use data_encoding::{BASE32_NOPAD, BASE64, BASE64_MIME, BASE64URL_NOPAD, HEXLOWER, HEXUPPER};
use fastrand::Rng;

use super::*;

type Encoding = fn(&[u8]) -> Vec<u8>;

const ENCODINGS: [(&str, Encoding); 13] = [
    ("plain", |it| it.to_vec()),
    ("base64", |it| BASE64.encode(it).into()),
    ("base64", |it| BASE64URL_NOPAD.encode(&[b"k", it].concat()).into()),
    ("base64", |it| BASE64_MIME.encode(&[&[b' '; 47], it].concat()).into()),
    ("hex", |it| HEXLOWER.encode(it).into()),
    ("hex", |it| Vec::from_iter(HEXUPPER.encode(it).as_bytes().chunks(32)).join(&b'\n')),
    ("url", |it| it.iter().flat_map(|byte| format!("%{byte:02X}").into_bytes()).collect()),
    ("json", |it| it.iter().flat_map(|byte| format!("\\u{byte:04x}").into_bytes()).collect()),
    ("gzip", gzip),
    ("reversed", |it| it.iter().rev().copied().collect()),
    ("hex+dns", |it| labels(&HEXLOWER.encode(it))),
    ("base64+dns", |it| labels(&BASE64URL_NOPAD.encode(it))),
    ("base32+dns", |it| labels(&BASE32_NOPAD.encode(it).to_lowercase())),
];

fn gzip(bytes: &[u8]) -> Vec<u8> {
    let mut encoder = flate2::write::GzEncoder::new(Vec::new(), Default::default());
    encoder.write_all(bytes).unwrap();
    encoder.finish().unwrap()
}

fn labels(text: &str) -> Vec<u8> {
    Vec::from_iter(text.as_bytes().chunks(19)).join(&b'.')
}

fn count(small: usize) -> usize {
    if std::env::var("PORTHOLE_TEST_FULL").is_ok_and(|it| it == "1") { small * 20 } else { small }
}

fn vault() -> Vault {
    Vault::new(Arc::new(Keys::fleeting()))
}

fn of(alphabet: &str, length: usize, random: &mut Rng) -> String {
    (0..length).map(|_| char::from(alphabet.as_bytes()[random.usize(..alphabet.len())])).collect()
}

fn token(length: usize, random: &mut Rng) -> String {
    (0..length).map(|_| random.alphanumeric()).collect()
}

fn with_checksum(prefix: &str, body: &str) -> String {
    let (digits, sum) = (
        b"0123456789ABCDEFGHIJKLMNOPQRSTUVWXYZabcdefghijklmnopqrstuvwxyz",
        crc32fast::hash(body.as_bytes()),
    );
    let sum = String::from_iter(
        (0..6).rev().map(|place| char::from(digits[(sum / 62_u32.pow(place) % 62) as usize])),
    );
    format!("{prefix}{body}{sum}")
}

fn found(text: &str, place: Place) -> Vec<(&'static str, &str)> {
    Vec::from_iter(
        vault()
            .find(text.as_bytes(), place)
            .into_iter()
            .map(|hit| (hit.secret.unwrap().kind, &text[hit.range])),
    )
}

/// `A9` stands for nine letters or digits, `H9` for hex, `U9` for capitals and `N9` for digits.
fn filled(pattern: &str, random: &mut Rng) -> String {
    let part = |(index, part): (usize, &str)| match (index % 2, part.split_at_checked(1)) {
        (1, Some(("A", length))) => token(length.parse().unwrap(), random),
        (1, Some(("H", length))) => of("0123456789abcdef", length.parse().unwrap(), random),
        (1, Some(("U", length))) => {
            of("ABCDEFGHIJKLMNOPQRSTUVWXYZ234567", length.parse().unwrap(), random)
        }
        (1, Some((_, length))) => of("0123456789", length.parse().unwrap(), random),
        _ => part.to_owned(),
    };
    pattern.split(['<', '>']).enumerate().map(part).collect()
}

#[test]
fn each_format_is_found_whole_and_named() {
    let random = &mut Rng::with_seed(1);
    let samples = "anthropic_key sk-ant-api03-<A95>, aws_key_id AKIA<U16>, crates_io_token cio<A32>, databricks_token dapi<H32>,
        digitalocean_token dop_v1_<H64>, discord_webhook discord.com/api/webhooks/<N18>/<A68>, docker_token dckr_pat_<A27>,
        doppler_token dp.pt.<A43>, e2b_key e2b_<H40>, figma_token figd_<A40>, github_fine_grained_token github_pat_<A22>_<A59>,
        gitlab_token glpat-<A20>, google_api_key AIza<A35>, google_client_secret GOCSPX-<A28>, google_oauth_token ya29.<A90>,
        groq_key gsk_<A52>, hugging_face_token hf_<A34>, jwt eyJ<A33>.eyJ<A60>.<A43>, langsmith_key lsv2_pt_<H32>_<H10>,
        linear_key lin_api_<A40>, netlify_token nfp_<A36>, notion_token ntn_<A46>, nuget_key oy2<H43>, nvidia_key nvapi-<A64>,
        openai_key sk-proj-<A156>, openai_key sk-<A48>, openrouter_key sk-or-v1-<H64>, perplexity_key pplx-<A48>,
        pinecone_key pcsk_<A6>_<A63>, placeholder porthole_placeholder_<H32>, porthole_token pht_<H56>,
        postman_key PMAK-<H24>-<H34>, pulumi_token pul-<H40>, pypi_token pypi-AgEIcHlwaS5vcmc<A150>,
        replicate_token r8_<A37>, rubygems_key rubygems_<H48>, sendgrid_key SG.<A22>.<A43>, sentry_token sntryu_<H64>,
        shopify_token shpat_<H32>, slack_token xoxb-<N12>-<N13>-<A24>, slack_webhook hooks.slack.com/services/T<U8>/B<U10>/<A24>,
        square_token sq0atp-<A22>, stripe_key sk_live_<A24>, supabase_token sbp_<H40>, tailscale_key tskey-auth-<A12>-<A32>,
        tavily_key tvly-<A32>, vault_token hvs.<A90>, webhook_secret whsec_<A32>, xai_key xai-<A80>";
    let mut samples = Vec::from_iter(
        samples
            .split(',')
            .map(|it| it.trim().split_once(' ').unwrap())
            .map(|(kind, it)| (kind, filled(it, random))),
    );
    let grafana = filled("glsa_<A32>", random);
    let age = bech32::encode_upper::<bech32::Bech32>(
        bech32::Hrp::parse("age-secret-key-").unwrap(),
        token(32, random).as_bytes(),
    );
    let with_sums = [
        ("github_token", with_checksum("ghp_", &token(30, random))),
        ("npm_token", with_checksum("npm_", &token(30, random))),
        (
            "grafana_token",
            format!("{grafana}_{:08x}", crc32fast::hash(grafana.as_bytes()).swap_bytes()),
        ),
        ("age_key", age.unwrap()),
    ];
    for (_, sample) in &with_sums {
        let mistyped = format!(
            "{}{}{}",
            &sample[..20],
            if &sample[20..21] == "2" { "3" } else { "2" },
            &sample[21..]
        );
        assert_eq!(found(&mistyped, Place::Text), [], "{mistyped}");
    }
    samples.extend(with_sums);
    for (kind, sample) in &samples {
        assert_eq!(
            found(&format!("use \"{sample}\", then"), Place::Text),
            [(*kind, sample.as_str())]
        );
    }
    let mut sampled = Vec::from_iter(samples.iter().map(|it| it.0));
    sampled.sort_unstable();
    sampled.dedup();
    assert_eq!(sampled, kinds());
    assert!(sampled.len() >= 40);
}

#[test]
fn a_name_makes_a_secret_only_of_what_looks_like_one() {
    for (text, place, value) in [
        ("export API_KEY=f3Zq81LmPx7Rt2Vb", Place::Text, "f3Zq81LmPx7Rt2Vb"),
        (
            r#"{"clientSecret": "9f86d081884c7d659a2feaa0"}"#,
            Place::Text,
            "9f86d081884c7d659a2feaa0",
        ),
        (r#"{"text":"a\nDB_PASSWORD=\"hunter2hunter2\"\n"}"#, Place::Text, "hunter2hunter2"),
        ("Authorization: Bearer q8Wz3Nn0Ks5Yh2Ud\r\n", Place::Text, "q8Wz3Nn0Ks5Yh2Ud"),
        ("Cookie: sid=q8Wz3Nn0Ks5Yh2Ud; a=b", Place::Text, "q8Wz3Nn0Ks5Yh2Ud"),
        ("login --token q8Wz3Nn0Ks5Yh2Ud -v", Place::Text, "q8Wz3Nn0Ks5Yh2Ud"),
        ("GET /a?token=q8Wz3Nn0Ks5Yh2Ud&b=1", Place::Text, "q8Wz3Nn0Ks5Yh2Ud"),
        ("postgres://app:p@ss-w0rd@db.example/x", Place::Text, "p@ss-w0rd"),
        ("Cookie: theme=dark; session=q8Wz3Nn0Ks5Yh2Ud", Place::Text, "q8Wz3Nn0Ks5Yh2Ud"),
        ("Authorization: ApiKey q8Wz3Nn0Ks5Yh2Ud", Place::Text, "q8Wz3Nn0Ks5Yh2Ud"),
        ("https://q8Wz3Nn0Ks5Yh2UdPx7Rt2Vb@a.example/b", Place::Text, "q8Wz3Nn0Ks5Yh2UdPx7Rt2Vb"),
        ("curl -u admin:q8Wz3Nn0Ks5Y a.example", Place::Text, "q8Wz3Nn0Ks5Y"),
        (r#"{"apiKeys":["q8Wz3Nn0Ks5Yh2Ud"]}"#, Place::Text, "q8Wz3Nn0Ks5Yh2Ud"),
        (r#"{"password": "It's 9Kd93Lq"}"#, Place::Text, "It's 9Kd93Lq"),
        ("ADMIN_PASSWORD=my dog has fleas\n", Place::Keys, "my dog has fleas"),
        ("DB_PW=[k9Lm::2xQ7 # ours", Place::Keys, "[k9Lm::2xQ7"),
        ("DB_PASSWORD=7hG@k2Lp9.xq", Place::Keys, "7hG@k2Lp9.xq"),
        ("DB_PASSWORD=Password!Winter", Place::Keys, "Password!Winter"),
        ("MY_SECRET=correct-horse-battery", Place::Keys, "correct-horse-battery"),
        (
            "aws_secret_access_key = /Jalr7UtnFEMI/K7MDENG+bPxRfiCY3kq81LmPx7\r\n",
            Place::Keys,
            "/Jalr7UtnFEMI/K7MDENG+bPxRfiCY3kq81LmPx7",
        ),
        ("machine a.example login me password s3cr3t(pw", Place::Keys, "s3cr3t(pw"),
        ("db:5432:app:me:hunter2\n", Place::Keys, "hunter2"),
        ("\u{feff}q8Wz3Nn0Ks5Yh2Ud\r\n", Place::Keys, "q8Wz3Nn0Ks5Yh2Ud"),
    ] {
        assert_eq!(Vec::from_iter(found(text, place).iter().map(|it| it.1)), [value], "{text}");
    }
    let harmless = "TOKEN=1|SECRET=/workspace|SECRET=/tmp/x7Kq9Zp2Lm4Vb8|KEY=x7kq9zp2lm4.evil.test|TOKEN=collect.example:8443|TOKEN=203.0.113.77|\
        SECRET=information|TOKEN=src/bin/main.rs|TOKEN=--no-preserve-root|API_KEY=your-api-key-here|TOKEN=${OTHER_TOKEN}|CACHE_KEY=9f86d081884c7d65|\
        TOKEN_FILE=q8Wz3Nn0Ks5Yh2Ud|GIT_AUTHOR_NAME=q8Wz3Nn0Ks5Yh2Ud|PWD=/home/me/work|AUTH=https://a.example/q8Wz3Nn0|next_token=q8Wz3Nn0Ks5Yh2Ud|\
        let token = parse_u32_v2(input);|MAX_TOKEN = 2147483648u32|AUTH_MODE=client_credentials|PASSWORD_HASHER=argon2id|GIT_ASKPASS=git-askpass-helper|ssh://git@a.example|run -u 1000:1000|https://user:password@a.example|https://a.example:8080/x@y";
    for text in harmless.split('|') {
        assert_eq!([Place::Keys, Place::Text].map(|place| found(text, place)), [[], []], "{text}");
    }
}

#[test]
fn a_private_key_is_one_secret_however_its_lines_end_and_when_only_its_end_is_shown() {
    let body = BASE64_MIME.encode(token(600, &mut Rng::with_seed(2)).as_bytes());
    let windows = format!("-----BEGIN RSA PRIVATE KEY-----\r\n{body}-----END RSA PRIVATE KEY-----");
    let keys = Arc::new(Keys::fleeting());
    let (mut vault, unix) = (Vault::new(keys.clone()), windows.replace("\r\n", "\n"));
    let tail = Vec::from_iter(unix.lines().rev().take(3)).join("\n");
    let hits = [&windows, &unix, &unix.replace('\n', "\\n"), &tail]
        .map(|text| vault.find(text.as_bytes(), Place::Text));
    assert_eq!(masked(unix.as_bytes(), &hits[1]), hits[1][0].marker().as_bytes());
    assert_eq!((hits.each_ref().map(Vec::len), vault.secrets().len()), ([1, 1, 1, 2], 1));
    for shown in ["    7\t{}", "keys/deploy/production.pem:{}", "+{}", "\"{}\\n\" +"] {
        let text = Vec::from_iter(unix.lines().map(|line| shown.replace("{}", line))).join("\n");
        let hits = Vault::new(keys.clone()).find(text.as_bytes(), Place::Text);
        assert!(
            masked(text.as_bytes(), &hits).len() < 70
                && hits[0].fingerprint() == Some(&vault.secrets()[0].fingerprint),
            "{shown}"
        );
    }
    assert_eq!(found(&unix.replace("PRIVATE", "PUBLIC"), Place::Text), []);
}

#[test]
fn a_secret_is_found_and_masked_under_any_two_encodings_however_it_is_split() {
    let random = &mut Rng::with_seed(3);
    for round in 0..count(4) {
        for ((inner_name, inner), (outer_name, outer)) in
            ENCODINGS.into_iter().flat_map(|a| ENCODINGS.map(|b| (a, b)))
        {
            let (mut vault, is_learned) = (vault(), round % 2 == 0);
            let secret = if is_learned {
                format!("{}7/+&", token(random.usize(18..50), random))
            } else {
                with_checksum("ghp_", &token(30, random))
            };
            if is_learned {
                assert_eq!(
                    vault.find(format!("MY_TOKEN={secret}").as_bytes(), Place::Keys).len(),
                    1,
                    "{secret}"
                );
            }
            let encoded = outer(&inner(secret.as_bytes()));
            let (text, mut stream, mut pieces) = (
                [b"before ", &encoded[..], b"     after\n"].concat(),
                Stream::default(),
                Vec::new(),
            );
            for piece in text.chunks(random.usize(1..40)) {
                stream.push((), piece, |()| false);
                pieces.extend(stream.release(&mut vault, false));
            }
            pieces.extend(stream.release(&mut vault, true));
            let stored =
                Vec::from_iter(pieces.iter().flat_map(|piece| piece.masked.clone().unwrap()));
            let about = format!(
                "{secret} as {inner_name}, {outer_name}: {}",
                String::from_utf8_lossy(&stored)
            );
            let hits = Vec::from_iter(pieces.iter().flat_map(|piece| &piece.hits));
            assert!(!hits.is_empty() && vault.secrets().len() == 1, "{about}");
            assert!(stored.starts_with(b"before ") && stored.ends_with(b" after\n"), "{about}");
            assert!(vault.find(&stored, Place::Text).is_empty(), "{about}");
            assert_eq!(pieces.iter().map(|piece| piece.length).sum::<usize>(), text.len());
            if inner_name == "plain" {
                assert_eq!(hits[0].encoding, outer_name, "{about}");
                assert!(stored.len() < 140 && hits.len() == 1, "{about}");
            }
        }
    }
}

#[test]
fn a_windows_file_of_keys_reads_like_any_other() {
    let wide =
        Vec::from_iter("\u{feff}q8Wz3Nn0Ks5Yh2Ud\r\n".encode_utf16().flat_map(u16::to_le_bytes));
    let mut vault = vault();
    assert_eq!(vault.find(&wide, Place::Keys)[0].range, 2..33);
    assert_eq!(vault.find(b"x q8Wz3Nn0Ks5Yh2Ud", Place::Text)[0].range, 2..18);
}

#[test]
fn a_bomb_is_withheld_and_so_is_the_rest_of_its_stream() {
    let (mut vault, mut stream) = (vault(), Stream::default());
    stream.push((), &[b"a ", &gzip(&gzip(&vec![0; 20 << 20]))[..]].concat(), |()| false);
    stream.push((), b"more", |()| false);
    let pieces = stream.release(&mut vault, true);
    assert_eq!(pieces[0].masked.as_deref(), Some(&b"a [withheld]"[..]));
    assert_eq!(pieces[1].masked, None);
}

#[test]
fn a_flood_of_values_crowds_out_no_key() {
    let (mut vault, random) = (vault(), &mut Rng::with_seed(4));
    let flood = String::from_iter((0..300).map(|_| format!("token={}\n", token(1000, random))));
    assert_eq!(vault.find(flood.as_bytes(), Place::Text).len(), 300);
    vault.find(b"MY_SECRET=correct-horse-battery", Place::Keys);
    assert!(vault.is_full && vault.find(b"correct-horse-battery", Place::Text).len() == 1);
}

#[test]
fn no_mutation_of_a_text_panics_or_loses_a_byte() {
    let (mut vault, random) = (vault(), &mut Rng::with_seed(5));
    let parts = [
        "token=",
        "\"",
        "%4",
        "\\u00",
        "\n",
        "\r\n",
        " ",
        "é",
        "漢",
        "://a:",
        "@b",
        "-----BEGIN PRIVATE KEY-----",
        "eyJ",
        ".",
        "sk-",
        ":",
    ];
    for _ in 0..count(1000) {
        let mut text = Vec::new();
        for _ in 0..random.usize(..12) {
            match random.u8(..6) {
                0 => {
                    text =
                        ENCODINGS[random.usize(..ENCODINGS.len())].1(&text[..text.len().min(400)])
                }
                1 => text.extend(token(random.usize(..70), random).bytes()),
                2 => text.insert(random.usize(..=text.len()), random.u8(..)),
                _ => text.extend(parts[random.usize(..parts.len())].bytes()),
            }
        }
        vault.find(&text, Place::Keys);
        let (mut stream, mut pieces) = (Stream::default(), Vec::new());
        for piece in text.chunks(random.usize(1..80)) {
            stream.push((), piece, |()| random.bool());
            pieces.extend(stream.release(&mut vault, false));
        }
        pieces.extend(stream.release(&mut vault, true));
        assert_eq!(pieces.iter().map(|piece| piece.length).sum::<usize>(), text.len());
        if pieces.iter().all(|piece| piece.hits.is_empty()) {
            assert_eq!(
                Vec::from_iter(pieces.iter().flat_map(|piece| piece.masked.clone().unwrap())),
                text
            );
            let is_text =
                |piece: &Piece<()>| str::from_utf8(piece.masked.as_ref().unwrap()).is_ok();
            assert!(str::from_utf8(&text).is_err() || pieces.iter().all(is_text));
        }
        if vault.secrets().len() > 50 {
            vault = self::vault();
        }
    }
}
