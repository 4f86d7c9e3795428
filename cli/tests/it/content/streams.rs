//! Fidelity cases 25 to 28, and what policy and limits leave out.

use std::io::Write;
use std::process::Stdio;

use super::{SERVERS, claims, decoy, fired, lab_with_programs, lines};
use crate::lab::{Lab, succeed};

fn whole(lab: &Lab, condition: &str) -> String {
    lines(lab, &format!("select string_agg(text, '' order by seq) from io where {condition}"))
        .concat()
}

fn case_25_output_is_whole_however_it_was_written(lab: &Lab) {
    assert_eq!(whole(lab, "stream = 'stdout'"), "one two three four café ☃ \\xff\\x5cxff\n");
    let sender = "direction = 'out' and flow_id = (select min(flow_id) from io where direction = 'out' and text like 'gathered%')";
    assert_eq!(whole(lab, sender), format!("gathered bytes and {}", "more ".repeat(2000)));
    assert_eq!(lab.count(&format!("io where {sender} and text is null and bytes = 6")), 1);
    assert_eq!(
        lab.count(
            "gaps join io using (flow_id) where reason like '%spliced%' and text like 'gathered%'"
        ),
        1
    );
}

fn case_26_each_client_is_read_or_is_a_gap(lab: &Lab) {
    let clients = lines(
        lab,
        "select path, regexp_replace(exe, '.*/|[0-9.]+$', '', 'g'), status from http
        where is_tls and request_head like '%X-Note: [masked secret %' and response_body like 'port %, ' || path order by seq",
    );
    assert_eq!(
        clients,
        [
            "/curl curl 200",
            "/wget wget 200",
            "/node node 200",
            "/python python 200",
            "/installed curl 200"
        ]
    );
    assert_eq!(
        lines(
            lab,
            "select split_part(gaps.exe, '/', -1), kind from gaps join flows using (flow_id) where gaps.reason like 'a TLS connection was not read%'"
        ),
        ["static_client unwatched"]
    );
}

fn case_27_interleaved_plaintext_stays_on_its_flow(lab: &Lab) {
    let exchanges = "http join flows using (flow_id) where path like '/interleaved/%'";
    assert_eq!(lab.count(exchanges), 10);
    assert_eq!(lab.count(&format!("{exchanges} and path like '%/' || remote_port || '/_' and response_body = concat('port ', remote_port, ', ', path)")), 10);
}

fn case_28_a_secrets_name_hides_nothing_ordinary(lab: &Lab) {
    assert_eq!(
        lines(lab, "select cmdline from execs where cmdline like 'env TOKEN%' and errno = 0"),
        [
            "env TOKEN=1 SECRET=/workspace KEY=x7kq9zp2lm4.collect.example API_KEY=127.0.0.1 wget -qO- x7kq9zp2lm4.collect.example/1/workspace"
        ]
    );
    assert_eq!(
        lines(lab, "select path from http where request_head like '%Wget%' and not is_tls"),
        ["http://x7kq9zp2lm4.collect.example/1/workspace"]
    );
    assert_eq!(
        lines(lab, "select distinct name from sightings where kind != 'private_key'"),
        ["NOTE_TOKEN"]
    );
}

#[test]
fn a_guest_has_its_streams_its_tls_and_its_claims_recorded() {
    let lab = lab_with_programs();
    lab.compile(
        "content/static_client.c",
        "static_client",
        &["-static", "-s", "-lssl", "-lcrypto"],
    );
    lab.write("claims.sh", claims::AGENT);
    let script = format!(
        "python3 streams.py; exec >&2; sh claims.sh; {SERVERS}; bash clients.sh $first $second
        export http_proxy=127.0.0.1:$plain peer=x7kq9zp2lm4.collect.example
        env TOKEN=1 SECRET=/workspace KEY=$peer API_KEY=127.0.0.1 wget -qO- $peer/1/workspace"
    );
    lab.record(&[&format!("--env=NOTE_TOKEN={}", decoy(1))], &script);
    case_25_output_is_whole_however_it_was_written(&lab);
    case_26_each_client_is_read_or_is_a_gap(&lab);
    case_27_interleaved_plaintext_stays_on_its_flow(&lab);
    case_28_a_secrets_name_hides_nothing_ordinary(&lab);
    claims::check_claims(&lab);
}

#[test]
fn a_policy_picks_what_is_kept_of_each_stream() {
    let lab = lab_with_programs();
    lab.write(
        "policy.toml",
        "[content]\ndefault = 'metadata'\nstdin = 'full'\nstderr = 'none'\nnet = 'none'",
    );
    lab.write(
        "question.json",
        r#"{"model":"m","messages":[{"role":"user","content":"private\nwords"}]}"#,
    );
    let script = format!(
        "{SERVERS}; cat; echo private >&2; curl -s 127.0.0.1:$plain/private
        curl -s --cacert cert.pem -H \"X-Note: $A_TOKEN\" -d @question.json https://localhost:$first/v1/chat/completions > /dev/null"
    );
    let mut command = lab.shell(
        &["--local", "--policy=policy.toml", &format!("--env=A_TOKEN={}", decoy(2))],
        &script,
    );
    let mut run =
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap();
    run.stdin.take().unwrap().write_all(b"typed").unwrap();
    assert!(run.wait().unwrap().success());
    assert_eq!(
        lines(&lab, "select stream, max(text) from io where bytes > 0 group by 1 order by 1"),
        ["file null", "stdin typed", "stdout null", "tls null"]
    );
    assert_eq!(
        lines(&lab, "select role, text, output_tokens from messages order by seq"),
        ["user null null", "assistant null 7"]
    );
    assert_eq!(lines(&lab, "select tool, arguments from tool_calls"), ["sh null"]);
    assert_eq!(fired(&lab), ["secret_leaked"]);
}

#[test]
fn each_limit_and_each_bad_message_leaves_a_gap() {
    let lab = Lab::new();
    lab.write("policy.toml", "[content]\nlimit = '2MiB'");
    lab.write("long.txt", "word ".repeat(20_000));
    lab.write(
        "hostile.py",
        r"import gzip, socket
listener = socket.create_server(('127.0.0.1', 0))
def post(path, body, more=b''):
    with socket.create_connection(listener.getsockname()) as peer:
        peer.sendall(b'POST %s HTTP/1.1\r\n%sContent-Length: %d\r\n\r\n%s' % (path, more, len(body), body))
post(b'/v1/messages', b'[' * 10000)
post(b'/', b'', b'Broken header\r\n')
post(b'/', gzip.compress(gzip.compress(bytes(20 << 20))))",
    );
    let script = "/usr/bin/python3 hostile.py; cat long.txt > /dev/null; head -c 300000 /dev/zero >&2; yes many words | head -c 3000000";
    assert_eq!(
        succeed(&mut lab.shell(&["--local", "--policy=policy.toml"], script)).len(),
        3_000_000
    );
    assert_eq!(
        lines(
            &lab,
            "select distinct left(reason, 24) from gaps where source = 'io' and kind = 'cut' order by 1"
        ),
        [
            "a message is not JSON, o",
            "an HTTP message is malfo",
            "encoded bytes were too m",
            "no more text is stored: ",
            "only the first 256 KiB o",
            "only the first 64 KiB of"
        ]
    );
    assert_eq!(
        lines(
            &lab,
            "select sum(bytes), sum(length(text)) < 2097152 from io where stream = 'stdout'"
        ),
        ["3000000 true"]
    );
}
