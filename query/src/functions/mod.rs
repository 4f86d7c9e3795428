//! Porthole's own SQL functions.

mod ancestors;
mod credentials;
mod rarity;

use std::net::IpAddr;
use std::sync::Arc;

use datafusion::arrow::array::{ArrayRef, AsArray, BooleanArray, StringArray};
use datafusion::arrow::datatypes::DataType;
use datafusion::common::exec_datafusion_err;
use datafusion::error::Result;
use datafusion::logical_expr::{ColumnarValue, ScalarUDF, Volatility, create_udf};
use ipnet::IpNet;

pub use ancestors::Families;
pub use porthole_detect::credentials::marks as credential_marks;
pub use rarity::Rarities;

pub const ABOUT: &[(&str, &str)] = &[
    (
        "cidr_match(ip, cidr)",
        "Whether an address is in a network, such as `'10.0.0.0/8'`. NULL if `ip` is no address.",
    ),
    (
        "ancestors(process_id)",
        "The ids of a process's parent, that one's parent and so on, up to 1,024.",
    ),
    ("ancestor_exes(process_id)", "The program that each of those ran when it forked."),
    (
        "ancestor_cmdlines(process_id)",
        "The command line that each had then, up to 4,096 characters.",
    ),
    (
        "credential_kind(path)",
        "The kind of credential that is usually kept at a path, such as `SSH key`, or NULL.",
    ),
    (
        "owns_credential(exe, path)",
        "Whether a program is the system's own tool for the credential at a path, as `/usr/bin/ssh` is for an SSH key.",
    ),
    (
        "rarity(session_id, kind, exe, object)",
        "The share of the sessions in that session's baseline in which `exe` did not `start`, `read`, `write` or `connect` to `object`, or call that `syscall` or `tool`. NULL with too little history.",
    ),
];

/// Gives the rows that a function reads, when it first needs them.
pub type Source =
    Arc<dyn Fn() -> porthole_store::Result<Arc<porthole_store::Snapshot>> + Send + Sync>;

pub fn stored_in(source: &Source) -> Vec<ScalarUDF> {
    functions(
        &Arc::new(Families::stored_in(source.clone())),
        Arc::new(Rarities::stored_in(source.clone())),
    )
}

pub fn functions(families: &Arc<Families>, rarities: Arc<Rarities>) -> Vec<ScalarUDF> {
    let mut all = vec![
        of_texts("rarity", DataType::Float64, move |arguments| rarities.of(arguments)),
        of_texts("cidr_match", DataType::Boolean, cidr_match),
        of_texts("credential_kind", DataType::Utf8, credentials::kinds),
        of_texts("owns_credential", DataType::Boolean, credentials::owners),
    ];
    all.extend(ancestors::functions(families));
    all
}

/// A function whose arguments are all text.
fn of_texts<const N: usize>(
    name: &str,
    returns: DataType,
    function: impl Fn([&StringArray; N]) -> Result<ArrayRef> + Send + Sync + 'static,
) -> ScalarUDF {
    let call = move |values: &[ColumnarValue]| {
        let arrays = ColumnarValue::values_to_arrays(values)?;
        function(std::array::from_fn(|index| arrays[index].as_string())).map(ColumnarValue::Array)
    };
    create_udf(name, vec![DataType::Utf8; N], returns, Volatility::Immutable, Arc::new(call))
}

fn cidr_match([ips, networks]: [&StringArray; 2]) -> Result<ArrayRef> {
    let matches = |(ip, network): (Option<&str>, Option<&str>)| -> Result<Option<bool>> {
        let Some(text) = network else { return Ok(None) };
        let network = text.parse().or_else(|_| text.parse::<IpAddr>().map(IpNet::from));
        let network = network
            .map_err(|_| exec_datafusion_err!("`{text}` is not a network such as 10.0.0.0/8"))?;
        let ip = ip.and_then(|ip| ip.parse::<IpAddr>().ok());
        Ok(ip.map(|ip| network.contains(&ip) || network.contains(&ip.to_canonical())))
    };
    Ok(Arc::new(ips.iter().zip(networks).map(matches).collect::<Result<BooleanArray>>()?))
}
