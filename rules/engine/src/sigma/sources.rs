//! Sigma's log sources and fields, as tables and columns.

use porthole_schema::tables::{Connection, Exec, FileOperation};
use porthole_schema::{Row, Table};
use rsigma_parser::LogSource;

use super::{Refusal, refuse};

pub struct Source {
    category: &'static str,
    pub table: &'static Table,
    /// Which of the table's rows are events of this category.
    pub rows: &'static str,
    /// Each is text.
    own: &'static [(&'static str, &'static str)],
}

/// The record has no names of accounts.
pub const USER: &str =
    "case when coalesce(euid, uid) = 0 then 'root' else cast(coalesce(euid, uid) as varchar) end";

const COMMON: &[(&str, &str)] = &[
    ("Image", "exe"),
    ("ProcessId", "cast(pid as varchar)"),
    ("ProcessGuid", "process_id"),
    ("ParentImage", "parent_exe"),
    ("ParentProcessGuid", "parent_id"),
    // A rule sees one session, and so one machine.
    ("Computer", "session_id"),
    ("ComputerName", "session_id"),
];

const fn on_files(
    category: &'static str,
    rows: &'static str,
    own: &'static [(&str, &str)],
) -> Source {
    Source { category, table: FileOperation::TABLE, rows, own }
}

const SOURCES: &[Source] = &[
    Source {
        category: "process_creation",
        table: Exec::TABLE,
        rows: "errno = 0",
        own: &[
            ("CommandLine", "cmdline"),
            ("CurrentDirectory", "cwd"),
            ("ParentCommandLine", "parent_cmdline"),
            ("User", USER),
            ("LogonId", "cast(uid as varchar)"),
            ("Hashes", "'SHA256=' || sha256"),
            ("sha256", "sha256"),
        ],
    },
    // A file is made or written over. Some imported logs say only that it was written to.
    on_files(
        "file_event",
        "coalesce(errno, 0) = 0 and (op in ('rename', 'link', 'symlink', 'mknod')
            or op = 'open' and (created or access in ('w', 'rw') and coalesce(flags & 512, 1) != 0))",
        &[("TargetFilename", "coalesce(new_path, path)")],
    ),
    on_files("file_delete", "errno = 0 and op = 'unlink'", &[("TargetFilename", "path")]),
    on_files("file_rename", "errno = 0 and op = 'rename'", &[("SourceFilename", "path"), ("TargetFilename", "new_path")]),
    on_files("file_access", "coalesce(errno, 0) = 0 and op = 'open'", &[("FileName", "path"), ("TargetFilename", "path")]),
    Source {
        category: "network_connection",
        table: Connection::TABLE,
        rows: "remote_ip is not null and witness != 'host'",
        own: &[
            ("Initiated", "cast(direction = 'out' as varchar)"),
            ("Protocol", "protocol"),
            ("DestinationHostname", "domain"),
            ("DestinationIp", "case when direction = 'in' then local_ip else remote_ip end"),
            ("DestinationPort", "cast(case when direction = 'in' then local_port else remote_port end as varchar)"),
            ("DestinationIsIpv6", "cast(contains(remote_ip, ':') as varchar)"),
            ("SourceIp", "case when direction = 'in' then remote_ip else local_ip end"),
            ("SourcePort", "cast(case when direction = 'in' then remote_port else local_port end as varchar)"),
            ("SourceIsIpv6", "cast(contains(remote_ip, ':') as varchar)"),
        ],
    },
];

impl Source {
    pub fn of(source: &LogSource) -> Result<&'static Self, Refusal> {
        if let Some(product) =
            source.product.as_ref().filter(|it| !it.eq_ignore_ascii_case("linux"))
        {
            return refuse("product:", format!("it is for {product}, and not Linux"));
        }
        let found = SOURCES.iter().find(|it| {
            source.category.as_ref().is_some_and(|own| own.eq_ignore_ascii_case(it.category))
        });
        found.map(Ok).unwrap_or_else(|| {
            let kind = match (&source.category, &source.service) {
                (Some(category), _) => format!("the category {category}"),
                (_, Some(service)) => format!("the log of {service}"),
                _ => "any text log".to_owned(),
            };
            let known = Vec::from_iter(SOURCES.iter().map(|it| it.category)).join(", ");
            refuse(
                "logsource:",
                format!("it is for {kind}; Porthole runs rules of the categories {known}"),
            )
        })
    }

    pub fn fields(&self) -> impl Iterator<Item = (&'static str, &'static str)> {
        self.own.iter().chain(COMMON).copied()
    }

    pub fn field(&self, name: &str) -> Result<&'static str, Refusal> {
        let found = self.fields().find(|(own, _)| own.eq_ignore_ascii_case(name));
        found.map(|(_, sql)| Ok(sql)).unwrap_or_else(|| {
            let known = Vec::from_iter(self.fields().map(|(name, _)| name)).join(", ");
            refuse(
                name,
                format!("Porthole's {} has no field {name}; it has {known}", self.category),
            )
        })
    }
}
