//! The style and the scripts, which are in the binary.

/// A page runs these scripts and nothing else, and fetches nothing from elsewhere.
pub const POLICY: &str = "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self'; connect-src 'self'; \
    form-action 'self'; base-uri 'none'; frame-ancestors 'none'";

macro_rules! files {
    ($($name:literal),*) => { [$(($name, include_str!(concat!("../assets/", $name)))),*] };
}

const FILES: [(&str, &str); 12] = files![
    "base.css",
    "pages.css",
    "session.css",
    "icon.svg",
    "theme.js",
    "main.js",
    "loading.js",
    "times.js",
    "keys.js",
    "timeline.js",
    "player.js",
    "editor.js"
];

/// Its media type and its text.
pub fn asset(name: &str) -> Option<(&'static str, &'static str)> {
    let (name, text) = FILES.into_iter().find(|it| it.0 == name)?;
    let kind = match name.rsplit('.').next() {
        Some("css") => "text/css; charset=utf-8",
        Some("js") => "text/javascript; charset=utf-8",
        _ => "image/svg+xml",
    };
    Some((kind, text))
}
