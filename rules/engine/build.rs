//! Lists the built-in rules, so that adding one is adding its file.

use std::fmt::Write;
use std::path::Path;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=../pack");
    let files = std::fs::read_dir("../pack")?.map(|entry| entry.map(|it| it.file_name()));
    let mut names = files.collect::<Result<Vec<_>, _>>()?;
    names.sort();
    let mut list = String::new();
    for name in names.iter().filter_map(|name| name.to_str()).filter(|it| it.ends_with(".sql")) {
        let path = format!(r#"concat!(env!("CARGO_MANIFEST_DIR"), "/../pack/{name}")"#);
        writeln!(list, r#"("{name}", include_str!({path})),"#)?;
    }
    let out = std::env::var("OUT_DIR")?;
    Ok(std::fs::write(Path::new(&out).join("pack.rs"), format!("&[{list}]"))?)
}
