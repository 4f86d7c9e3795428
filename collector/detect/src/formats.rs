//! Secrets that say what they are.

use std::ops::Range;
use std::sync::{LazyLock, OnceLock};

use aho_corasick::{AhoCorasick, AhoCorasickKind};
use regex_automata::meta::Regex;
use regex_automata::util::syntax;

use crate::runs::is_token_byte;
use crate::shape;

/// A kind, its prefixes, what follows them, and the domains of the service that issues it.
type Format = (&'static str, &'static str, &'static str, &'static str);

const FORMATS: &[Format] = &[
    ("age_key", "AGE-SECRET-KEY-1", "[0-9A-Z]{58}", ""),
    ("anthropic_key", "sk-ant-", r"[a-z]+\d\d-[\w-]{32,}", "anthropic.com claude.ai claude.com"),
    ("aws_key_id", "AKIA ASIA", r"[0-9A-Z]{16}\b", "amazonaws.com"),
    ("crates_io_token", "cio", r"[[:alnum:]]{32}\b", "crates.io"),
    ("databricks_token", "dapi", r"[0-9a-f]{32}\b", "databricks.com azuredatabricks.net"),
    ("digitalocean_token", "dop_v1_ doo_v1_ dor_v1_", "[0-9a-f]{64}", "digitalocean.com"),
    ("discord_webhook", "discord.com/api/webhooks/", r"\d{15,}/[\w-]{60,}", "discord.com"),
    ("docker_token", "dckr_pat_ dckr_oat_", r"[\w-]{27,}", "docker.io docker.com"),
    ("doppler_token", "dp.pt. dp.sa. dp.ct.", "[[:alnum:]]{40,44}", "doppler.com"),
    ("e2b_key", "e2b_", "[0-9a-f]{40}", "e2b.dev e2b.app"),
    ("figma_token", "figd_", r"[\w-]{40}", "figma.com"),
    ("github_fine_grained_token", "github_pat_", "[[:alnum:]]{22}_[[:alnum:]]{59}", GITHUB),
    ("github_token", "ghp_ gho_ ghu_ ghs_ ghr_", "[[:alnum:]]{36}", GITHUB),
    ("gitlab_token", "glpat- gldt- glrt- glptt-", r"[\w-]{20,}(\.\w\w\.\w{9})?", "gitlab.com"),
    ("google_api_key", "AIza", r"[\w-]{35}", "googleapis.com"),
    ("google_client_secret", "GOCSPX-", r"[\w-]{28}", "googleapis.com google.com"),
    ("google_oauth_token", "ya29.", r"(c\.)?[\w-]{40,}", "googleapis.com gcr.io pkg.dev"),
    ("grafana_token", "glsa_", "[[:alnum:]]{32}_[0-9a-f]{8}", "grafana.net grafana.com"),
    ("groq_key", "gsk_", "[[:alnum:]]{52}", "groq.com"),
    ("hugging_face_token", "hf_", r"[[:alnum:]]{34}\b", "huggingface.co hf.co"),
    ("jwt", "eyJ", r"[\w-]{10,}\.eyJ[\w-]{10,}\.[\w-]{20,}", ""),
    ("langsmith_key", "lsv2_pt_ lsv2_sk_", "[0-9a-f]{32}_[0-9a-f]{10}", "langchain.com"),
    ("linear_key", "lin_api_", "[[:alnum:]]{40}", "linear.app"),
    ("netlify_token", "nfp_", "[[:alnum:]]{36}", "netlify.com"),
    ("notion_token", "ntn_", "[[:alnum:]]{46}", "notion.com"),
    ("npm_token", "npm_", "[[:alnum:]]{36}", "npmjs.org npmjs.com"),
    ("nuget_key", "oy2", r"[0-9a-z]{43}\b", "nuget.org"),
    ("nvidia_key", "nvapi-", r"[\w-]{64}", "nvidia.com nvcr.io"),
    ("openai_key", "sk-proj- sk-svcacct- sk-admin-", r"[\w-]{32,}", "openai.com"),
    ("openai_key", "sk-", r"[[:alnum:]]{48}\b", "openai.com"),
    ("openrouter_key", "sk-or-v1-", "[0-9a-f]{64}", "openrouter.ai"),
    ("perplexity_key", "pplx-", "[[:alnum:]]{48}", "perplexity.ai"),
    ("pinecone_key", "pcsk_", "[[:alnum:]]{5,7}_[[:alnum:]]{60,}", "pinecone.io"),
    ("placeholder", PLACEHOLDER_PREFIX, "[0-9a-f]{32}", ""),
    ("porthole_token", "pht_", "[0-9a-v]{56}", ""),
    ("postman_key", "PMAK-", "[0-9a-f]{24}-[0-9a-f]{34}", "getpostman.com postman.com"),
    ("pulumi_token", "pul-", r"[0-9a-f]{40}\b", "pulumi.com"),
    ("pypi_token", "pypi-AgEIcHlwaS5vcmc", r"[\w-]{50,}", "pypi.org"),
    ("replicate_token", "r8_", r"[[:alnum:]]{37}\b", "replicate.com"),
    ("rubygems_key", "rubygems_", "[0-9a-f]{48}", "rubygems.org"),
    ("sendgrid_key", "SG.", r"[\w-]{22}\.[\w-]{43}", "sendgrid.com"),
    ("sentry_token", "sntryu_", "[0-9a-f]{64}", "sentry.io"),
    ("shopify_token", "shpat_ shpca_ shppa_ shpss_", "[0-9a-f]{32}", "myshopify.com"),
    ("slack_token", "xoxb- xoxp- xoxa- xoxr- xapp-", r"\d+-[[:alnum:]-]{20,}", "slack.com"),
    ("slack_webhook", "hooks.slack.com/services/", r"T\w+/B\w+/[[:alnum:]]{24}", "slack.com"),
    ("square_token", "sq0atp- sq0csp-", r"[\w-]{22,43}", "squareup.com"),
    ("stripe_key", "sk_live_ rk_live_ sk_test_ rk_test_", "[[:alnum:]]{24,}", "stripe.com"),
    ("supabase_token", "sbp_", "[0-9a-f]{40}", "supabase.com"),
    ("tailscale_key", "tskey-", "[a-z]+-[[:alnum:]]{8,}-[[:alnum:]]{24,}", "tailscale.com"),
    ("tavily_key", "tvly-", "(dev-|prod-)?[[:alnum:]]{32}", "tavily.com"),
    ("vault_token", "hvs. hvb.", r"[\w-]{24,}", "hashicorp.cloud"),
    ("webhook_secret", "whsec_", "[[:alnum:]+/]{32,}=?", ""),
    ("xai_key", "xai-", "[[:alnum:]]{80}", "x.ai"),
];
const GITHUB: &str = "github.com githubusercontent.com githubcopilot.com ghcr.io";
/// Their prefixes turn up in ordinary base64, so they count only as whole words.
const WHOLE_WORDS: [&str; 4] = ["crates_io_token", "google_api_key", "jwt", "nuget_key"];
const LONGEST: usize = 512;
const LONGEST_JWT_OR_KEY: usize = 16 << 10;

/// Of what a guest holds in place of a key that the gateway has.
pub const PLACEHOLDER_PREFIX: &str = "porthole_placeholder_";
pub const PRIVATE_KEY_START: &str = "-----BEGIN";

/// What a text's own form shows to be a secret.
pub struct Candidate {
    pub range: Range<usize>,
    pub kind: &'static str,
    pub value: Vec<u8>,
    /// From here on, the value is shared with no other.
    pub core: usize,
    pub is_format: bool,
    /// Where it is meant to go.
    pub services: Vec<String>,
}

pub enum Sign {
    Secret(Candidate),
    ReversedPrefix,
}

pub fn kinds() -> Vec<&'static str> {
    let mut kinds = Vec::from_iter(FORMATS.iter().map(|format| format.0));
    kinds.dedup();
    kinds
}

fn compiled(pattern: &str) -> Regex {
    let of_bytes = syntax::Config::new().unicode(false).utf8(false);
    Regex::builder().syntax(of_bytes).build(&format!("^(?:{pattern})")).expect("it is well formed")
}

/// The whole match, and then each group that took part.
fn groups(pattern: &Regex, text: &[u8]) -> Vec<Range<usize>> {
    let mut found = pattern.create_captures();
    pattern.captures(text, &mut found);
    found.iter().flatten().map(|span| span.range()).collect()
}

fn window(text: &[u8], start: usize, longest: usize) -> &[u8] {
    &text[start..text.len().min(start + longest)]
}

/// Looks at one run of token bytes.
pub fn find(text: &[u8], run: Range<usize>, mut take: impl FnMut(Sign)) {
    static PREFIXES: LazyLock<(AhoCorasick, Vec<usize>)> = LazyLock::new(|| {
        let owned =
            |(number, format): (usize, &Format)| format.1.split(' ').map(move |it| (it, number));
        let (prefixes, owners): (Vec<&str>, _) = FORMATS.iter().enumerate().flat_map(owned).unzip();
        let reversed = prefixes.iter().map(|prefix| prefix.bytes().rev().collect());
        let all = prefixes.iter().map(|prefix| prefix.as_bytes().to_vec()).chain(reversed);
        let mut builder = AhoCorasick::builder();
        builder.kind(Some(AhoCorasickKind::DFA)).prefilter(false);
        (builder.build(all).expect("they are few"), owners)
    });
    let mut done = 0;
    for prefix in PREFIXES.0.find_overlapping_iter(&text[run.clone()]) {
        let prefix_range = run.start + prefix.start()..run.start + prefix.end();
        match PREFIXES.1.get(prefix.pattern().as_usize()) {
            None => take(Sign::ReversedPrefix),
            Some(_) if prefix_range.start < done => {}
            Some(&number) => {
                if let Some(candidate) = read(number, text, prefix_range) {
                    done = candidate.range.end;
                    take(Sign::Secret(candidate));
                }
            }
        }
    }
}

fn read(number: usize, text: &[u8], prefix: Range<usize>) -> Option<Candidate> {
    static PATTERNS: [OnceLock<Regex>; FORMATS.len()] = [const { OnceLock::new() }; FORMATS.len()];
    let (kind, _, pattern, services) = FORMATS[number];
    let is_joined = |at: usize| {
        WHOLE_WORDS.contains(&kind)
            && text.get(at).is_some_and(|&byte| is_token_byte(byte) && !b"=.".contains(&byte))
    };
    if is_joined(prefix.start.wrapping_sub(1)) {
        return None;
    }
    let longest = if kind == "jwt" { LONGEST_JWT_OR_KEY } else { LONGEST };
    let pattern = PATTERNS[number].get_or_init(|| compiled(pattern));
    let rest = pattern.find(window(text, prefix.end, longest))?;
    let range = prefix.start..prefix.end + rest.len();
    let value = &text[range.clone()];
    let core = match kind {
        "jwt" => memchr::memrchr(b'.', value)?,
        _ => prefix.len(),
    };
    (!is_joined(range.end) && !shape::is_filler(&value[core..]) && has_right_checksum(kind, value))
        .then(|| Candidate {
            range,
            kind,
            value: value.to_vec(),
            core,
            is_format: true,
            services: services.split_whitespace().map(str::to_owned).collect(),
        })
}

fn has_right_checksum(kind: &str, value: &[u8]) -> bool {
    match kind {
        "github_token" | "npm_token" => {
            let digit = |byte: &u8| match byte {
                b'0'..=b'9' => byte - b'0',
                b'A'..=b'Z' => byte - b'A' + 10,
                _ => byte - b'a' + 36,
            };
            let stated = value[34..].iter().fold(0, |sum, byte| sum * 62 + u64::from(digit(byte)));
            stated == u64::from(crc32fast::hash(&value[4..34]))
        }
        "grafana_token" => {
            let sum = crc32fast::hash(&value[..37]).to_le_bytes();
            data_encoding::HEXLOWER.encode(&sum).as_bytes() == &value[38..]
        }
        "age_key" => str::from_utf8(value).is_ok_and(|text| bech32::decode(text).is_ok()),
        _ => true,
    }
}

/// The block that begins at `start`. Its value is its body, which is the same however its lines are shown.
pub fn private_key(text: &[u8], start: usize) -> Option<Candidate> {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        compiled(concat!(
            r"-----BEGIN[A-Z0-9 +]*PRIVATE[ +]KEY(?: BLOCK)?-----",
            r"(?:((?:\s*[[:alnum:]+/=]{16,})+(?:\s*[[:alnum:]+/=]+){0,2})\s*-----END[A-Z0-9 +]+-----)?"
        ))
    });
    let text = window(text, start, LONGEST_JWT_OR_KEY);
    let (value, end) = match &groups(&PATTERN, text)[..] {
        [all, body] if !text[body.clone()].contains(&b'\n') => {
            (text[body.clone()].iter().copied().filter(|it| *it != b' ').collect(), all.end)
        }
        [all, ..] => {
            body_in_lines(text, memchr::memmem::find_iter(&text[..all.end], b"-----").nth(1)? + 5)
        }
        [] => return None,
    };
    // The first part is the same in every key of its type, or is the public half.
    let core = value.len() * 2 / 5;
    (value.len() >= 40 && !shape::is_filler(&value)).then(|| Candidate {
        range: start..start + end,
        kind: "private_key",
        value,
        core,
        is_format: true,
        services: Vec::new(),
    })
}

/// With its end. Each line may have a number, a file's name or quotes around it.
fn body_in_lines(text: &[u8], start: usize) -> (Vec<u8>, usize) {
    const FULL_LINE: usize = 40;
    const HEADER_LINES: usize = 6;
    let (mut body, mut end, mut at, mut short) = (Vec::<u8>::new(), start, start, None::<&[u8]>);
    for (number, line) in text[start..].split_inclusive(|&byte| byte == b'\n').enumerate() {
        if let Some(last) = memchr::memmem::find(line, b"-----END") {
            let closed = memchr::memmem::find(&line[last + 5..], b"-----")
                .map_or(line.len(), |it| last + it + 10);
            body.extend(short.unwrap_or_default());
            return (body, at + closed);
        }
        let runs = line.split(|it| !it.is_ascii_alphanumeric() && !b"+/=".contains(it));
        // A diff puts a plus before each line.
        let run = runs.rev().find(|run| run.len() >= 2).map(|run| {
            if run.len() % 2 == 1 { run.strip_prefix(b"+").unwrap_or(run) } else { run }
        });
        match run.unwrap_or_default() {
            run if run.len() >= FULL_LINE && short.is_none() => {
                body.extend(run);
                end = text.element_offset(&run[0]).map_or(end, |it| it + run.len());
            }
            _ if body.is_empty() && number <= HEADER_LINES => {}
            // PGP ends with a checksum's line.
            run if !body.is_empty() && (short.is_none() || (run.len() == 5 && run[0] == b'=')) => {
                short = short.or(Some(run))
            }
            _ => break,
        }
        at += line.len();
    }
    (body, end)
}

/// The password of the URL whose `://` is at `start`.
pub fn url_password(text: &[u8], start: usize) -> Option<Candidate> {
    static PATTERN: LazyLock<Regex> = LazyLock::new(|| {
        compiled(r#"://(?:[^\s/:@"'\\<>]*:)?([^\s/"'\\<>]+)@([[:alnum:].-]+|\[[0-9a-f:]+\])"#)
    });
    let text = window(text, start, LONGEST);
    text[3..]
        .iter()
        .take_while(|&&byte| byte != b'/' && byte > b' ')
        .find(|&&byte| byte == b'@')?;
    let [_, password, host] = groups(&PATTERN, text).try_into().ok()?;
    // With no colon, it is a user's name or a token.
    let is_likely =
        password.start > 3 || (password.len() >= 20 && shape::is_random(&text[password.clone()]));
    (is_likely && shape::may_be_password(&text[password.clone()])).then(|| Candidate {
        range: start + password.start..start + password.end,
        kind: "url_password",
        value: text[password].to_vec(),
        core: 0,
        is_format: false,
        services: vec![String::from_utf8_lossy(&text[host]).to_ascii_lowercase()],
    })
}
