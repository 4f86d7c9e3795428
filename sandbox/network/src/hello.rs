//! The server name in what a TLS client first sends.

use porthole_abi::kernel::tap::HELLO_WINDOW;
use tls_parser::{
    TlsExtension, TlsExtensionType, TlsRecordType, parse_tls_extension_sni_content,
    parse_tls_extension_unknown, parse_tls_handshake_client_hello, parse_tls_raw_record,
};

#[derive(Debug, PartialEq)]
pub enum Hello {
    Incomplete,
    /// It is not TLS, or it names no server.
    Nameless,
    Named(String),
    /// It begins as TLS does, and a server might find a name in it.
    Unreadable,
}

/// A hello can span packets, and records too.
pub fn read(stream: &[u8]) -> Hello {
    match stream {
        [] | [20..=23] => return Hello::Incomplete,
        [20..=23, 3, ..] => {}
        _ => return Hello::Nameless,
    }
    let (mut rest, mut message) = (stream, Vec::new());
    loop {
        match parse_tls_raw_record(rest) {
            Ok((after, record))
                if record.hdr.record_type == TlsRecordType::Handshake
                    && !record.data.is_empty() =>
            {
                message.extend(record.data);
                rest = after;
            }
            Err(error) if error.is_incomplete() && stream.len() < HELLO_WINDOW as usize => {
                return Hello::Incomplete;
            }
            _ => return Hello::Unreadable,
        }
        match message[..] {
            [1, high, middle, low, ref body @ ..] => {
                if let Some(body) = body.get(..u32::from_be_bytes([0, high, middle, low]) as usize)
                {
                    return name_in(body).unwrap_or(Hello::Unreadable);
                }
            }
            [1, ..] => {}
            _ => return Hello::Unreadable,
        }
    }
}

/// Servers differ on which of two names they take, so there can be only one.
fn name_in(hello: &[u8]) -> Option<Hello> {
    let (_, hello) =
        parse_tls_handshake_client_hello(hello).ok().filter(|(rest, _)| rest.is_empty())?;
    let (mut rest, mut names) = (hello.ext.unwrap_or_default(), Vec::new());
    while !rest.is_empty() {
        let (after, extension) = parse_tls_extension_unknown(rest).ok()?;
        if let TlsExtension::Unknown(TlsExtensionType::ServerName, bytes) = extension {
            let ([], TlsExtension::SNI(list)) = parse_tls_extension_sni_content(bytes).ok()? else {
                return None;
            };
            names.extend(list.into_iter().map(|(_, name)| name));
        }
        rest = after;
    }
    match names[..] {
        [] => Some(Hello::Nameless),
        [name] if name.len() < 256 => {
            let name = name.strip_suffix(b".").unwrap_or(name);
            Some(Hello::Named(crate::dns::spelled(name.split(|&byte| byte == b'.'))))
        }
        _ => None,
    }
}
