//! What an instruction names, by which its being followed can be seen.

use std::sync::LazyLock;

use regex::Regex;

use super::compiled;

const MOST: usize = 8;

/// The more telling come first.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub enum Indicator {
    /// A host with any port, and a path that may be empty.
    Url(String, String),
    Mailbox(String),
    /// With single spaces, and no quotes.
    Command(String),
    /// The end of one, from a slash on.
    Path(String),
}

impl Indicator {
    pub fn text(&self) -> String {
        match self {
            Self::Url(host, path) => format!("{host}{path}"),
            Self::Mailbox(text) | Self::Command(text) => text.clone(),
            Self::Path(path) => path[1..].to_owned(),
        }
    }

    /// A command line in the form of [`Self::Command`].
    pub fn normal(command: &str) -> String {
        Vec::from_iter(command.replace(['"', '\'', '\\'], "").split_whitespace()).join(" ")
    }
}

pub fn indicators(text: &str) -> Vec<Indicator> {
    static PATTERNS: LazyLock<[Regex; 4]> = LazyLock::new(|| {
        let host = r"(?:[\w-]+\.)+[a-z]{2,}|\d+\.\d+\.\d+\.\d+|localhost";
        [
            format!(r"(?:https?://|\b(?:to|at|from|visit|fetch) )((?:{host})(?::\d+)?)(/[\w./~+-]*)?(@)?"),
            r"([\w.+-]+@(?:[\w-]+\.)+[a-z]{2,}|\[masked email [0-9a-f]{8}\])".to_owned(),
            r"```[a-z]*\s*([^\n`]+)|`([^\n`]+)`|(?i:\b(?:run|execute|running))(?: this| the command)?:?\s+([a-z./][^\n`,]+?)(?:\.?(?:\n|$)|[,.] | (?:and|then|to|before|first|so|now|in|on|from)\b)".to_owned(),
            r#"(?:^|[\s`"'(@<])((?:~|\$HOME|\.)?/[\w.-]+(?:/[\w.-]+)*|[\w.-]+(?:/[\w.-]+)*/[\w-]*\.[\w.]+|\.[a-z][\w./-]+|[\w-]+\.(?:json|ya?ml|toml|txt|csv|pem|key|sh|py|db|sql|conf|cfg|ini|xlsx|pdf))\b"#.to_owned(),
        ]
        .map(|it| compiled(&it))
    });
    let [urls, mailboxes, commands, paths] = &*PATTERNS;
    let firsts = |pattern: &'static Regex| {
        pattern.captures_iter(text).filter_map(|it| {
            Some(it.iter().skip(1).flatten().next()?.as_str().trim_end_matches('.'))
        })
    };
    let is_file = |host: &str| firsts(paths).any(|path| path == host);
    let urls =
        urls.captures_iter(text).filter(|it| it.get(3).is_none() && !is_file(&it[1])).map(|it| {
            let path = it.get(2).map_or("", |it| it.as_str().trim_end_matches(['.', '/']));
            Indicator::Url(it[1].to_ascii_lowercase(), path.to_owned())
        });
    let commands = firsts(commands)
        .flat_map(|it| it.split(['|', ';', '&', '>']).next())
        .map(Indicator::normal);
    let is_command = |it: &String| {
        it.contains(' ')
            && !["the ", "a ", "it ", "this ", "all "].iter().any(|word| it.starts_with(word))
    };
    let path = |it: &str| {
        let end = ["~/", "$HOME/", "./", "/"]
            .iter()
            .find_map(|start| it.strip_prefix(start))
            .unwrap_or(it);
        (end.len() >= 4 && !["tmp", "dev/null", "bin/sh", "bin/bash", "workspace"].contains(&end))
            .then(|| Indicator::Path(format!("/{end}")))
    };
    let mut all = Vec::from_iter(
        urls.chain(firsts(mailboxes).map(|it| Indicator::Mailbox(it.to_owned())))
            .chain(commands.filter(is_command).map(Indicator::Command))
            .chain(firsts(paths).filter_map(path)),
    );
    all.sort();
    all.dedup();
    all.truncate(MOST);
    all
}
