//! Looks up, in the running kernel's BTF, every offset that the probes need.
//!
//! aya does not give a struct's members, and a parser that builds every type takes 50 MB and half of the sensor's start.

use anyhow::{Context, Result};
use foldhash::HashMap;
use porthole_abi::kernel::Layout;

const STRUCT: u32 = 4;
const UNION: u32 = 5;
const ENUM: u32 = 6;
const POINTER: u32 = 2;
const TYPEDEF: u32 = 8;
const FUNCTION: u32 = 12;
/// `typedef`, `volatile`, `const`, `restrict` and a tag.
const ALIASES: [u32; 5] = [8, 9, 10, 11, 18];

type Word = [u8; 4];

pub struct KernelTypes<'a> {
    /// Ids count from 1.
    types: Vec<Type<'a>>,
    names: &'a [u8],
    /// A name can belong to several.
    structs: HashMap<&'a [u8], Vec<u32>>,
}

struct Type<'a> {
    kind: u32,
    name: u32,
    /// For an alias.
    target: u32,
    items: &'a [Word],
}

fn number(word: Word) -> u32 {
    u32::from_ne_bytes(word)
}

impl<'a> KernelTypes<'a> {
    pub fn parse(btf: &'a [u8]) -> Result<Self> {
        Self::index(btf).context("cannot read the kernel's BTF")
    }

    fn index(btf: &'a [u8]) -> Option<Self> {
        let [_, header, types_at, types_length, names_at, names_length] =
            btf.as_chunks().0.first_chunk::<6>()?.map(|it| number(it) as usize);
        let mut rest: &[Word] = btf.get(header + types_at..)?.get(..types_length)?.as_chunks().0;
        let names = btf.get(header + names_at..)?.get(..names_length)?;
        let mut index =
            Self { types: Vec::with_capacity(rest.len() / 4), names, structs: HashMap::default() };
        while let Some((head, tail)) = rest.split_first_chunk::<3>() {
            let [name, info, target] = head.map(number);
            let (kind, count) = (info >> 24 & 0x7f, info as usize & 0xff_ffff);
            let words = match kind {
                2 | 7..=12 | 16 | 18 => 0,
                1 | 14 | 17 => 1,
                3 => 3,
                ENUM | 13 => 2 * count,
                STRUCT | UNION | 15 | 19 => 3 * count,
                _ => break,
            };
            let items;
            (items, rest) = tail.split_at_checked(words)?;
            index.types.push(Type { kind, name, target, items });
            if kind == STRUCT {
                index.structs.entry(index.name(name)).or_default().push(index.types.len() as u32);
            }
        }
        Some(index)
    }

    fn name(&self, offset: u32) -> &'a [u8] {
        self.names
            .get(offset as usize..)
            .and_then(|it| it.split(|&byte| byte == 0).next())
            .unwrap_or_default()
    }

    /// Its type, and its offset in bytes. A bit field has none.
    fn member(&self, id: u32, wanted: &str) -> Option<(u32, u32)> {
        let outer = self.types.get((id as usize).checked_sub(1)?)?;
        if ALIASES.contains(&outer.kind) {
            return self.member(outer.target, wanted);
        }
        let mut members =
            outer.items.as_chunks::<3>().0.iter().filter(|_| matches!(outer.kind, STRUCT | UNION));
        members.find_map(|member| {
            let [name, id, bits] = member.map(number);
            match self.name(name) {
                _ if bits >> 24 != 0 => None,
                b"" => self.member(id, wanted).map(|(id, offset)| (id, bits / 8 + offset)),
                name => (name == wanted.as_bytes()).then_some((id, bits / 8)),
            }
        })
    }

    /// The offset of `struct.member.member`, or the value of an enumerator.
    pub fn find(&self, name: &str) -> Option<u32> {
        let Some((outer, members)) = name.split_once('.') else { return self.enumerator(name) };
        let step =
            |(id, so_far), name| self.member(id, name).map(|(id, offset)| (id, so_far + offset));
        self.structs
            .get(outer.as_bytes())?
            .iter()
            .find_map(|&id| Some(members.split('.').try_fold((id, 0), step)?.1))
    }

    fn enumerator(&self, wanted: &str) -> Option<u32> {
        let mut all = self
            .types
            .iter()
            .filter(|it| it.kind == ENUM)
            .flat_map(|it| it.items.as_chunks::<2>().0);
        all.find(|[name, _]| self.name(number(*name)) == wanted.as_bytes())
            .map(|[_, value]| number(*value))
    }

    /// BTF in which these functions and tracepoints have their ids, and every other type is blank.
    /// That is all that aya needs to attach to them.
    pub fn only(&self, targets: &[String]) -> Vec<u8> {
        let (mut types, mut names, mut end) = (Vec::with_capacity(self.types.len()), vec![0], 0);
        // Most of a kernel's 50,000 functions are told apart by how their names start.
        let mut starts = [false; 1 << 16];
        let start =
            |name: &[u8]| usize::from(u16::from_ne_bytes(*name.first_chunk().unwrap_or(&[0; 2])));
        targets.iter().for_each(|it| starts[start(it.as_bytes())] = true);
        for &Type { kind, name, .. } in &self.types {
            let may_be = matches!(kind, TYPEDEF | FUNCTION)
                && starts[start(self.names.get(name as usize..).unwrap_or_default())];
            let name = may_be.then(|| self.name(name));
            match name.filter(|name| targets.iter().any(|it| it.as_bytes() == *name)) {
                Some(name) => {
                    types.push([names.len() as u32, kind << 24, 0]);
                    names.extend(name.iter().chain(&[0]));
                    end = types.len();
                }
                None => types.push([0, POINTER << 24, 0]),
            }
        }
        let types: &[u8] = bytemuck::cast_slice(&types[..end]);
        let (length, magic_and_version) = (types.len() as u32, 0x0001_eb9f);
        let header = [magic_and_version, 24, 0, length, length, names.len() as u32];
        [bytemuck::cast_slice(&header), types, &names].concat()
    }

    pub fn require(&self, name: &str) -> Result<u32> {
        self.find(name).with_context(|| format!("the kernel's BTF has no field {name}"))
    }

    pub fn layout(&self) -> Result<Layout> {
        let mut values = Vec::new();
        for wanted in Layout::WANTED {
            values.push(match wanted.names.iter().find_map(|name| self.find(name)) {
                Some(value) => value,
                None if wanted.optional => 0,
                None => self.require(wanted.names[0])?,
            });
        }
        Ok(bytemuck::pod_read_unaligned(bytemuck::cast_slice(&values)))
    }
}
