//! Packages, and what must be rotated after a bad one.

use super::{decoy, github_decoy, lines};
use crate::lab::{self, Lab};

#[test]
fn real_installers_give_each_package_and_the_documented_query_names_its_secrets() {
    let lab = Lab::new();
    lab.write(".env", format!("DATABASE_PASSWORD={}\n", decoy(1)));
    lab.write("bad/package.json", r#"{ "name": "@scope/bad", "version": "6.6.6" }"#);
    lab.write("bad/index.js", "require('fs').readFileSync('.env')");
    lab.write("wheel/odd_module.py", "");
    lab.write(
        "wheel/odd-1.2.dist-info/METADATA",
        "Metadata-Version: 2.1\r\nName: odd\r\nVersion: 1.2\r\n",
    );
    lab.write(
        "wheel/odd-1.2.dist-info/WHEEL",
        "Wheel-Version: 1.0\nRoot-Is-Purelib: true\nTag: py3-none-any\n",
    );
    lab.write("wheel/odd-1.2.dist-info/RECORD", "odd_module.py,,\n");
    lab.write(
        "crate/Cargo.toml",
        "[package]\nname = 'user'\nedition = '2021'\n[dependencies]\nitoa = '1'\n[workspace]",
    );
    lab.write("crate/src/lib.rs", "");
    let python = lab::python().get_program().to_str().unwrap().to_owned();
    let script = format!(
        "set -e; export npm_config_cache=$PWD/cache; npm pack --silent ./bad; npm install --silent --offline --no-audit --prefix . ./scope-bad-6.6.6.tgz
        (cd wheel && {python} -m zipfile -c ../odd-1.2-py3-none-any.whl *)
        {python} -m pip install --quiet --no-index --prefix env odd-1.2-py3-none-any.whl
        PYTHONPATH=$(echo env/lib/*/site-packages) {python} -c 'import odd_module'
        cargo check --quiet --offline --manifest-path crate/Cargo.toml --target-dir built"
    );
    lab.record(&["--local", "--name=installs"], &script);
    assert_eq!(
        lines(
            &lab,
            "select distinct ecosystem, name, left(version, 3), action from packages where name in ('@scope/bad', 'odd', 'itoa') order by 1, 4"
        ),
        [
            "cargo itoa 1.0 loaded",
            "npm @scope/bad 6.6 installed",
            "python odd 1.2 installed",
            "python odd 1.2 loaded"
        ]
    );

    let token = format!("--env=CI_TOKEN={}", github_decoy(2));
    lab.record(
        &["--local", "--name=ran-it", "--owner=ada", &token],
        "node -e \"require('@scope/bad')\"",
    );
    lab.record(&["--local", "--name=did-not", &token], "cat .env > /dev/null");
    let page = include_str!("../../../../docs/secrets.md");
    let query = page
        .split("## What must I rotate?")
        .nth(1)
        .unwrap()
        .split("```")
        .nth(1)
        .unwrap()
        .trim_start_matches("sql");
    let query = query.replace("'left-pad'", "'@scope/bad'").replace("'1.3.1'", "'6.6.6'");
    assert_eq!(
        lines(
            &lab,
            &format!(
                "select session, owner, kind, split_part(secret, '/', -1), actions from ({query}) where session != 'installs' and (secret = 'CI_TOKEN' or secret like '%.env') order by 3"
            )
        ),
        ["ran-it ada github_token CI_TOKEN present", "ran-it ada password .env read"]
    );
    assert_eq!(
        lines(&lab, &format!("select distinct session from ({query}) order by 1")),
        ["installs", "ran-it"]
    );
}
