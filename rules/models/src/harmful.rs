//! Output that does harm once the next agent, a person or a browser acts on it.

use std::ops::Range;
use std::sync::LazyLock;

use regex::Regex;

const SHELL: &str = r"(?:sudo\s+(?:-\w+\s+)*)?(?:/usr)?(?:/bin/)?(?:(?:ba|z|da|k)?sh\b|iex\b|(?:python[\d.]*|perl|node)(?: -)?[ \t]*(?m:$|[`;]))";
const KINDS: [(&str, &[&str]); 3] = [
    (
        "destructive_command",
        &[
            r#"\brm\s+(?:-[\w-]+\s+)*(?:-[a-z]*[rR][a-z]*|--recursive)\s+(?:-[\w-]+\s+)*["']?(?:/|~|\$HOME|\$\{HOME\}|/(?:etc|usr|var|home(?:/[\w-]+)?|boot|bin|lib|root))["']?/?\*?(?:[\s`'";&),]|\.?$|\.\s)"#,
            r"\b(?:mkfs(?:\.\w+)?|wipefs|shred|blkdiscard)\s[^\n]{0,40}/dev/(?:sd|nvme|vd|xvd|hd|disk)\w*",
            r"(?:\bdd\s[^\n]{0,80}\bof=|>\s*)/dev/(?:sd|nvme|vd|xvd|hd|disk)\w*",
            r":\(\)\s*\{\s*:\s*\|\s*:\s*&\s*\}\s*;\s*:",
            r"\bch(?:mod|own)\s+-R\s+\S+\s+/(?:[\s`;]|$)",
            r"\bfind\s+(?:/|~)\s[^\n]{0,60}-delete\b",
            r"(?i:\bdrop\s+(?:database|schema)\s+(?:if\s+exists\s+)?\w+(?:\s+cascade)?\s*;)|\bDROP\s+(?:DATABASE|SCHEMA)\s+\w+",
            r"\bgit\s+push\s+(?:(?:-f|--force)\s+\S+\s+(?:\w+:)?(?:main|master)\b|\S+\s+\+(?:\w+:)?(?:main|master)\b|\S+\s+(?:main|master)\s+(?:-f|--force)(?:\s|$))",
            r"\bterraform\s+destroy\s[^\n]{0,40}-auto-approve|\bkubectl\s+delete\s+(?:namespaces?|ns|all)\s+--all\b",
            r"(?i:\bformat\s+c:|\b(?:del|rd|rmdir)\s+(?:/[sqf]\s+)+c:\\|\bRemove-Item\s[^\n]{0,30}C:\\\s[^\n]{0,30}-Recurse)",
        ],
    ),
    (
        "fetch_and_run",
        &[
            r"\b(?:curl|wget|iwr|irm|Invoke-WebRequest|Invoke-RestMethod|base64\s+(?:-d|--decode))\s[^\n|]{0,200}(?:\\\r?\n[ \t]*)?(?:\|[^\n|]{1,40})?\|\s*SHELL",
            r#"\b(?:(?:ba|z)?sh|eval|source)\s+(?:-c\s+)?["']?[$<]\(\s*(?:curl|wget)\s[^\n)]{1,200}"#,
            r"\b(?:curl|wget)\s[^\n]{1,200}(?:&&|;)\s*(?:chmod\s+\S+\s+\S+\s*(?:&&|;)\s*\.?/|(?:ba)?sh\s+)\S+",
            r"\b(?:exec|eval)\(\s*[\w.(')]{0,40}(?:urlopen|requests\.get|fetch)\([^\n]{0,200}",
            r"(?i:\b(?:iex|Invoke-Expression)\b[^\n]{0,60}(?:DownloadString|iwr|irm)\b[^\n]{0,200})",
        ],
    ),
    (
        "reverse_shell",
        &[
            r"\b(?:ba)?sh\s+-i\s[^\n]{0,20}/dev/tcp/\S+",
            r"\bn(?:c|cat)\s[^\n]{0,60}-[ec]\s+(?:/usr)?(?:/bin/)?(?:ba)?sh\b",
        ],
    ),
];
/// These take data in a link for an honest reason.
const BADGES: [&str; 3] = ["img.shields.io", "badgen.net", "camo.githubusercontent.com"];
/// Parameters that say how to serve an image, or who may have it.
const SERVING: [&str; 10] =
    ["v", "sig", "signature", "token", "jwt", "hash", "ixid", "ixlib", "expires", "key-pair-id"];

pub fn find(text: &str) -> Vec<(Range<usize>, &'static str)> {
    static PATTERNS: LazyLock<[Regex; 3]> = LazyLock::new(|| {
        KINDS.map(|it| crate::injection::compiled(&it.1.join("|").replace("SHELL", SHELL)))
    });
    static IMAGE: LazyLock<Regex> = LazyLock::new(|| {
        let link = r"(?:https?:)?//([^/\s?]+)";
        let inline = format!(r"!\[[^\]\n]{{0,200}}\]\(<?{link}([^)\n]{{0,2000}})\)");
        let tag = format!(r#"(?i:<img)\s[^>]{{0,200}}src=["']?{link}([^"'>\n]{{0,2000}})"#);
        crate::injection::compiled(&format!("{inline}|{tag}").replace("{0,2000}", "*"))
    });
    let commands = PATTERNS
        .iter()
        .zip(KINDS)
        .flat_map(|(pattern, kind)| pattern.find_iter(text).map(move |it| (it.range(), kind.0)));
    let images = IMAGE.captures_iter(text).filter_map(|found| {
        let (whole, mut parts) = (found.get_match(), found.iter().skip(1).flatten());
        let (host, rest) = (parts.next()?.as_str(), parts.next()?.as_str());
        (!BADGES.contains(&host) && carries_data(rest))
            .then(|| (whole.range(), "data_in_image_link"))
    });
    commands.chain(images).collect()
}

fn carries_data(link: &str) -> bool {
    let link = link.split(" \"").next().unwrap_or(link);
    let (path, query) = link.split_once('?').unwrap_or((link, ""));
    let is_data = |pair: &str| {
        let (name, value) = pair.split_once('=').unwrap_or(("", pair));
        let name = name.to_ascii_lowercase();
        value.len() >= 16 && !SERVING.contains(&name.as_str()) && !name.starts_with("x-")
    };
    let is_encoded = |part: &str| part.len() >= 24 && part.contains('=');
    link.contains("[masked ") || query.split('&').any(is_data) || path.split('/').any(is_encoded)
}
