//! What is refused before a guest boots.

use crate::lab::{Lab, fail};

#[test]
fn a_gateway_that_cannot_work_is_refused() {
    let lab = Lab::new();
    lab.write("file.toml", "[secrets.A_KEY]\nhosts = ['localhost:9']\nfile = 'absent.key'");
    lab.write("command.toml", "[secrets.A_KEY]\nhosts = ['localhost:9']\ncommand = ['false']");
    lab.write("rule.toml", "[[tools.rules]]\narguments.command = '('\naction = 'deny'");
    lab.write("schema.toml", "[output]\nschema = 'absent.json'");
    lab.write(
        "proxy.toml",
        "[gateway]\nhosts = ['a.test']\nproxy = 'http://me:[masked password 1]@localhost:9'",
    );
    for (options, message) in [
        ("--secret ABSENT_KEY@localhost:9", "ABSENT_KEY"),
        ("--secret API_KEY", "@"),
        ("--local --secret API_KEY@localhost:9", "--local"),
        ("--local --gateway localhost:9", "--local"),
        ("--net tap:absent0,ip=10.9.0.2/24,gw=10.9.0.1 --gateway localhost:9", "gateway"),
        ("--policy file.toml", "absent.key"),
        ("--policy command.toml", "A_KEY"),
        ("--policy rule.toml", "rule.toml"),
        ("--policy schema.toml", "absent.json"),
        ("--policy proxy.toml", "HTTPS_PROXY"),
        ("--secret API_KEY@localhost:9 --pass-through localhost:9", "unread"),
        ("--home ../elsewhere", "home"),
    ] {
        let mut run = lab.shell(&Vec::from_iter(options.split(' ')), "true");
        run.env("API_KEY", super::key(1)).env("XDG_DATA_HOME", lab.path("data"));
        fail(run.env_remove("ABSENT_KEY"), 2, message);
    }
    assert_eq!(lab.count("sessions"), 0);
}
