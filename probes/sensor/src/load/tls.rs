//! Puts probes on the functions of a TLS library.

use std::fs::File;
use std::os::fd::AsRawFd;

use anyhow::{Context, Result};
use aya::programs::UProbe;
use aya::programs::uprobe::{UProbeAttachPoint, UProbeScope};
use object::elf::FileHeader64;
use object::read::elf::ElfFile;
use object::{Endianness, Object, ObjectSection, ObjectSymbol, ReadCache};
use porthole_abi::kernel::tls_call::{COUNTS_APART, WRITES};

use super::Probes;

/// None of these calls another.
const FUNCTIONS: [(&str, u64); 6] = [
    ("SSL_read", 0),
    ("SSL_read_ex", COUNTS_APART),
    ("SSL_write", WRITES),
    ("SSL_write_ex", WRITES | COUNTS_APART),
    ("gnutls_record_recv", 0),
    ("gnutls_record_send", WRITES),
];
/// Larger tables of symbols are not read.
const TABLE_LIMIT: u64 = 8 << 20;

/// An offset in a file, and its probe's cookie.
pub type Function = (u64, u64);

pub fn functions(file: &File) -> Option<Vec<Function>> {
    let cache = ReadCache::new(file);
    let elf = ElfFile::<FileHeader64<Endianness>, _>::parse(&cache).ok()?;
    let mut found = Vec::new();
    for (names, symbols) in [(".dynstr", elf.dynamic_symbols()), (".strtab", elf.symbols())] {
        let names =
            elf.section_by_name(names).filter(|it| it.size() <= TABLE_LIMIT && found.is_empty());
        let Some(names) = names.and_then(|it| it.data().ok()) else { continue };
        for symbol in symbols.filter(ObjectSymbol::is_definition) {
            let name = names.get(symbol.elf_symbol().st_name.get(elf.endian()) as usize..)?;
            let is_named = |wanted: &str| {
                name.strip_prefix(wanted.as_bytes()).is_some_and(|rest| rest.starts_with(&[0]))
            };
            if let Some((_, cookie)) = FUNCTIONS.iter().find(|it| is_named(it.0)) {
                let section = elf.section_by_index(symbol.section_index()?).ok()?;
                let offset = symbol
                    .address()
                    .checked_sub(section.address())?
                    .checked_add(section.file_range()?.0)?;
                found.push((offset, *cookie));
            }
        }
    }
    Some(found).filter(|found| (1..=FUNCTIONS.len()).contains(&found.len()))
}

impl Probes {
    /// The probes fire in every process that has the file, and pass over those that are not watched.
    pub fn watch_tls(&self, file: &File, functions: &[Function]) -> Result<()> {
        let (mut ebpf, path) = (
            self.ebpf.lock().expect("no holder panics"),
            format!("/proc/self/fd/{}", file.as_raw_fd()),
        );
        for name in ["on_tls_return", "on_tls_call"] {
            let program: &mut UProbe =
                ebpf.program_mut(name).context("the probes lack a program")?.try_into()?;
            if program.fd().is_err() {
                program.load()?;
            }
            for &(offset, cookie) in functions {
                let point = UProbeAttachPoint { location: offset.into(), cookie: Some(cookie) };
                program.attach(point, &path, UProbeScope::AllProcesses)?;
            }
        }
        Ok(())
    }
}
