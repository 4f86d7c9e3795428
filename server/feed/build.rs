use prost::Message;

fn main() -> Result<(), Box<dyn std::error::Error>> {
    println!("cargo::rerun-if-changed=proto");
    let files =
        protox::compile(["porthole/v1/feed.proto", "porthole/v1/control.proto"], ["proto"])?;
    std::fs::write(std::env::var("OUT_DIR")? + "/descriptors.bin", files.encode_to_vec())?;
    Ok(tonic_prost_build::configure()
        .build_transport(false)
        .btree_map(".")
        .bytes(".")
        .disable_comments(["."])
        .extern_path(".porthole.v1.SubscribeResponse", "crate::Page")
        .type_attribute(".porthole.v1.Guest", "#[derive(serde::Serialize, serde::Deserialize)] #[serde(default, deny_unknown_fields)]")
        .compile_fds(files)?)
}
