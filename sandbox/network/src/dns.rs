//! DNS messages.

use std::hash::{BuildHasher, RandomState};
use std::io;
use std::net::{IpAddr, SocketAddr, UdpSocket};
use std::os::fd::OwnedFd;
use std::time::Duration;

use porthole_schema::text;
use simple_dns::rdata::RData;
use simple_dns::{CLASS, OPCODE, Packet, PacketFlag, QCLASS, QTYPE, RCODE, ResourceRecord, TYPE};

pub const PORT: u16 = 53;
/// Besides its name, a question has a header, a type and a class. EDNS adds a record, perhaps with a cookie.
const PLAIN_BYTES: usize = 12 + 1 + 4;
const EDNS_BYTES: usize = 11 + 44;
const ANSWERS_KEPT: usize = 256;
const CHAIN_LIMIT: usize = 16;

#[derive(Clone, Hash, PartialEq, Eq)]
pub struct Question {
    pub id: u16,
    pub name: String,
    pub record_type: String,
}

pub struct Answer {
    pub question: Question,
    pub outcome: &'static str,
    /// Those of the name that was asked for, through its aliases.
    pub addresses: Vec<IpAddr>,
    pub records: Vec<String>,
}

/// In lower case. A dot or an odd byte inside a label is escaped, so that no name can pass for another.
pub fn spelled<'a>(labels: impl Iterator<Item = &'a [u8]>) -> String {
    let spell = |&byte: &u8| match byte {
        b'-' | b'_' | b'0'..=b'9' | b'a'..=b'z' | b'A'..=b'Z' => {
            char::from(byte.to_ascii_lowercase()).to_string()
        }
        _ => format!("\\{byte:03}"),
    };
    Vec::from_iter(labels.map(|label| String::from_iter(label.iter().map(spell)))).join(".")
}

fn only_question(packet: &Packet) -> Option<Question> {
    let [question] = &packet.questions[..] else { return None };
    let record_type = match question.qtype {
        QTYPE::TYPE(known) => format!("{known:?}"),
        other => format!("{other:?}"),
    };
    Some(Question { id: packet.id(), name: spelled(question.qname.as_bytes()), record_type })
}

/// A query with anything else in it would carry that out.
pub fn question(message: &[u8]) -> Option<Question> {
    let packet = Packet::parse(message).ok()?;
    let first = packet.questions.first()?;
    let name_bytes: usize = first.qname.as_bytes().map(|label| label.len() + 1).sum();
    let is_plain = !packet.has_flags(PacketFlag::RESPONSE)
        && packet.opcode() == OPCODE::StandardQuery
        && first.qclass == QCLASS::CLASS(CLASS::IN)
        && packet.answers.len() + packet.name_servers.len() + packet.additional_records.len() == 0
        && message.len() <= PLAIN_BYTES + name_bytes + packet.opt().map_or(0, |_| EDNS_BYTES);
    only_question(&packet).filter(|_| is_plain)
}

pub fn answer(message: &[u8]) -> Option<Answer> {
    let packet = Packet::parse(message).ok().filter(|it| it.has_flags(PacketFlag::RESPONSE))?;
    let question = only_question(&packet)?;
    let owned =
        Vec::from_iter(packet.answers.iter().map(|it| (spelled(it.name.as_bytes()), &it.rdata)));
    let alias_of = |name: &String| {
        owned.iter().find_map(|(owner, data)| match data {
            RData::CNAME(alias) if owner == name => Some(spelled(alias.as_bytes())),
            _ => None,
        })
    };
    let chain = Vec::from_iter(
        std::iter::successors(Some(question.name.clone()), alias_of).take(CHAIN_LIMIT),
    );
    let addresses = owned
        .iter()
        .filter(|(owner, _)| chain.contains(owner))
        .filter_map(|(_, data)| address(data));
    let outcome = match packet.rcode() {
        _ if packet.has_flags(PacketFlag::TRUNCATION) => "truncated",
        RCODE::NoError => "answered",
        RCODE::NameError => "no_such_name",
        _ => "failed",
    };
    let records = owned.iter().take(ANSWERS_KEPT).map(|(_, data)| in_words(data)).collect();
    Some(Answer { outcome, addresses: addresses.collect(), records, question })
}

fn address(data: &RData) -> Option<IpAddr> {
    match data {
        RData::A(it) => Some(IpAddr::V4(it.address.into())),
        RData::AAAA(it) => Some(IpAddr::V6(it.address.into())),
        _ => None,
    }
}

fn in_words(data: &RData) -> String {
    match data {
        RData::CNAME(name) => spelled(name.as_bytes()),
        RData::PTR(name) => spelled(name.as_bytes()),
        RData::NS(name) => spelled(name.as_bytes()),
        RData::MX(it) => spelled(it.exchange.as_bytes()),
        RData::SRV(it) => format!("{}:{}", spelled(it.target.as_bytes()), it.port),
        RData::TXT(it) => {
            let parts = it.iter_raw().flat_map(|(key, value)| {
                [key, value.map_or(b"", |_| b"="), value.unwrap_or_default()]
            });
            text::from_bytes(&Vec::from_iter(parts).concat()).into_owned()
        }
        other => {
            address(other).map_or_else(|| format!("{:?}", other.type_code()), |ip| ip.to_string())
        }
    }
}

/// With no `addresses`, it says that there is no such name.
pub fn reply(query: &[u8], addresses: Option<&[IpAddr]>) -> Option<Vec<u8>> {
    let query = Packet::parse(query).ok()?;
    let (mut reply, question) = (Packet::new_reply(query.id()), query.questions.first()?);
    reply.set_flags(PacketFlag::RECURSION_DESIRED | PacketFlag::RECURSION_AVAILABLE);
    *reply.rcode_mut() = addresses.map_or(RCODE::NameError, |_| RCODE::NoError);
    for ip in addresses.into_iter().flatten() {
        let data = match (*ip, question.qtype) {
            (IpAddr::V4(ip), QTYPE::TYPE(TYPE::A)) => RData::A(ip.into()),
            (IpAddr::V6(ip), QTYPE::TYPE(TYPE::AAAA)) => RData::AAAA(ip.into()),
            _ => continue,
        };
        reply.answers.push(ResourceRecord::new(question.qname.clone(), CLASS::IN, 60, data));
    }
    reply.questions.push(question.clone());
    reply.build_bytes_vec().ok()
}

/// Over TCP, a message has its length before it.
pub fn framed(message: &[u8]) -> Vec<u8> {
    [&(message.len() as u16).to_be_bytes(), message].concat()
}

/// The message at the start of a stream, once all of it is there.
pub fn unframed(stream: &[u8]) -> Option<&[u8]> {
    let (length, rest) = stream.split_first_chunk()?;
    rest.get(..u16::from_be_bytes(*length).into())
}

/// Asks a resolver for a name's addresses, IPv4 first.
pub fn resolve(name: &str, resolver: SocketAddr) -> io::Result<Vec<IpAddr>> {
    let socket = UdpSocket::from(OwnedFd::from(crate::nat::socket_to(resolver)?));
    socket.set_nonblocking(false)?;
    socket.set_read_timeout(Some(Duration::from_secs(3)))?;
    let ask = |kind: TYPE| {
        let mut query = Packet::new_query(RandomState::new().hash_one(name) as u16);
        query.set_flags(PacketFlag::RECURSION_DESIRED);
        let labels = simple_dns::Name::new_unchecked(name);
        query.questions.push(simple_dns::Question::new(
            labels,
            kind.into(),
            CLASS::IN.into(),
            false,
        ));
        socket.send(&query.build_bytes_vec().map_err(io::Error::other)?)?;
        let mut message = [0; 4096];
        let length = socket.recv(&mut message)?;
        let own = answer(&message[..length])
            .filter(|it| Some(&it.question) == only_question(&query).as_ref());
        own.map(|it| it.addresses)
            .ok_or_else(|| io::Error::other("the resolver answered another question"))
    };
    let found = ask(TYPE::A).or_else(|_| ask(TYPE::A))?;
    if found.is_empty() { ask(TYPE::AAAA) } else { Ok(found) }
}
