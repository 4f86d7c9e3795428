//! Package managers, SDKs and installed agents, as people run them.

use std::path::Path;
use std::process::Command;

use super::{World, key, tool};
use crate::content::python_in_guest;
use crate::lab::{self, succeed};

#[test]
fn pip_npm_and_the_sdks_need_no_setting() {
    let (world, (mounts, python)) = (World::new(&["sdk"]), python_in_guest());
    world.set_policy("[[tools.rules]]\narguments.command = 'forbidden'\naction = 'deny'");
    let mut command = world.run(
        "--policy ../policy.toml --gateway localhost:$OTHER --gateway localhost:$SDK --secret API_KEY@localhost:$SOCKET
        --secret OPENAI_API_KEY@localhost:$MAIN --secret ANTHROPIC_API_KEY@localhost:$MAIN",
    );
    command.env("OPENAI_API_KEY", key(2)).env("ANTHROPIC_API_KEY", key(3)).args(mounts);
    // An emulated guest takes minutes to import the SDKs. `policy.py` speaks their APIs in any run.
    let has_sdks = lab::scaled(0, 1) == 1;
    let sdks = if has_sdks { format!("{python} sdks.py") } else { "true".into() };
    world.shell(&mut command, &format!("{python} everyday.py && {sdks}")).ends_with(0);

    for path in ["from-pip/my_agent.py", "from-npm/node_modules/my-agent/agent.js"] {
        assert!(world.lab.workspace().join(path).is_file(), "no {path}");
    }
    if has_sdks {
        the_sdks_have_their_keys_and_their_denials(&world);
    }
}

fn the_sdks_have_their_keys_and_their_denials(world: &World) {
    for path in ["/v1/chat/completions", "/v1/responses"] {
        assert_eq!(world.header(path, "authorization"), format!("Bearer {}", key(2)));
    }
    assert_eq!(world.header("/v1/messages", "authorization"), format!("Bearer {}", key(3)));
    assert!(world.requests_with("forbidden").iter().all(|it| it["path"] != "sdk"));
    assert_eq!(world.requests_with("echo allowed").len(), 2);
    world.assert_rows(
        "select distinct source, witness from calls where event = 'call' order by 1",
        &["anthropic host", "mcp host", "openai_chat host", "openai_responses host"],
    );
}

/// Runs `my-agent` as a caller with this home would, once `programs` is on their `PATH`.
fn run_installed(world: &World, programs: &Path, mounts: &[&Path], path: &str) {
    let own_cache = std::env::home_dir().unwrap().join(".cache");
    let mut command = world.run("--secret API_KEY@localhost:$MAIN");
    command
        .env("XDG_CACHE_HOME", std::env::var_os("XDG_CACHE_HOME").unwrap_or(own_cache.into()))
        .env("HOME", world.lab.path("home"))
        .env("PATH", format!("{}:{}", programs.display(), std::env::var("PATH").unwrap()));
    for mount in mounts {
        command.arg("--mount").arg(mount);
    }
    let said = world.start(command.args(["--", "my-agent"])).ends_with(0);
    assert!(said.contains(&format!("got {path}")));
    assert_eq!(world.header(path, "x-api-key"), key(1));
}

#[test]
fn agents_that_npm_and_pipx_installed_run_from_one_command() {
    let world = World::new(&[]);
    let (home, packages) = (world.lab.path("home"), world.lab.path("servers"));
    let at_home = |program: &Path| {
        let mut command = Command::new(program);
        command.env_clear().env("PATH", std::env::var("PATH").unwrap());
        command.env("HOME", &home).current_dir(&packages);
        command
    };
    let npm = |words: &str| succeed(at_home(Path::new("npm")).args(words.split(' ')));
    std::fs::create_dir(&home).unwrap();
    std::fs::write(home.join(".npmrc"), "prefix=~/.npm-global\n").unwrap();
    npm("install --global --offline --no-audit ./my-agent-1.0.0.tgz");
    let prefix = npm("prefix -g");
    let prefix = Path::new(prefix.trim());
    assert!(prefix.starts_with(&home));
    run_installed(&world, &prefix.join("bin"), &[prefix], "/npm");

    // Its other backend would download a newer pip.
    let (pipx, uv) = (tool("PORTHOLE_TEST_PIPX"), tool("PORTHOLE_TEST_UV"));
    let mut install = at_home(&pipx);
    install.env("PYTHONPATH", pipx.ancestors().nth(2).unwrap()).env("UV_OFFLINE", "1");
    install.env("PATH", format!("{}:/usr/bin", uv.parent().unwrap().display()));
    install.args(["install", "--backend=uv", "--python=/usr/bin/python3"]);
    succeed(install.arg("./my_agent-1.0-py3-none-any.whl"));
    let programs = home.join(".local/bin");
    run_installed(&world, &programs, &[&programs, &home.join(".local/share/pipx")], "/pipx");
}
