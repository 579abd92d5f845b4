//! Decodes the messages of `pgoutput`, version 1. It does no I/O.

use std::collections::HashMap;

use bytes::{Buf, TryGetError};

use crate::follow::inbox::{Cell, Change, Gathering, Row};
use crate::follow::plan::Format;
use crate::follow::source::Commit;

/// A message that ends early, or has a part that is unknown.
pub(super) struct Malformed;

impl From<TryGetError> for Malformed {
    fn from(_: TryGetError) -> Self {
        Self
    }
}

#[derive(Default)]
pub(super) struct Decoder {
    /// By oid. The server describes a table before its first change, and again when it is altered.
    relations: HashMap<u32, Relation>,
}

struct Relation {
    /// The oid as text, which is a plan's name for it.
    table: String,
    columns: Vec<RelationColumn>,
}

struct RelationColumn {
    name: String,
    /// Whether it is in the replica identity, and so in an old row.
    is_identity: bool,
}

#[derive(Clone, Copy)]
enum Value<'a> {
    Null,
    Omitted,
    Text(&'a [u8]),
}

#[derive(Clone)]
struct Tuple<'a> {
    relation: &'a Relation,
    values: Vec<Value<'a>>,
}

impl Decoder {
    /// At the end of a transaction, gives the position after it.
    pub fn decode(
        &mut self,
        mut message: &[u8],
        gathering: &mut Gathering,
    ) -> Result<Option<u64>, Malformed> {
        let input = &mut message;
        match input.try_get_u8()? {
            b'B' => {
                let (_position, _time) = (input.try_get_u64()?, input.try_get_u64()?);
                gathering.begin(Commit::Xid(input.try_get_u32()?));
            }
            b'C' => {
                let (_flags, _position) = (input.try_get_u8()?, input.try_get_u64()?);
                return Ok(Some(input.try_get_u64()?));
            }
            b'R' => {
                let oid = input.try_get_u32()?;
                self.relations.insert(oid, Relation::read(oid, input)?);
            }
            kind @ (b'I' | b'U' | b'D') => {
                let relation = self.relations.get(&input.try_get_u32()?).ok_or(Malformed)?;
                if gathering.wants(&relation.table) {
                    gathering.change(&relation.table, &relation.change(kind, message)?);
                }
            }
            b'T' => {
                let (count, _options) = (input.try_get_u32()?, input.try_get_u8()?);
                for _ in 0..count {
                    gathering.clear_table(&input.try_get_u32()?.to_string());
                }
            }
            // A transaction's origin, and a type's name.
            b'O' | b'Y' => {}
            _ => return Err(Malformed),
        }
        Ok(None)
    }
}

impl Relation {
    fn read(oid: u32, input: &mut &[u8]) -> Result<Self, Malformed> {
        let (_schema, _name, _identity) = (string(input)?, string(input)?, input.try_get_u8()?);
        let mut columns = Vec::new();
        for _ in 0..input.try_get_u16()? {
            let (flags, name, _type) = (input.try_get_u8()?, string(input)?, input.try_get_u64()?);
            columns.push(RelationColumn { name, is_identity: flags & 1 == 1 });
        }
        Ok(Self { table: oid.to_string(), columns })
    }

    fn change<'a>(&'a self, kind: u8, mut body: &'a [u8]) -> Result<Change<Tuple<'a>>, Malformed> {
        let input = &mut body;
        let (version, first) = (input.try_get_u8()?, self.tuple(input)?);
        Ok(match (kind, version) {
            (b'I', _) => Change::Insert(first),
            (b'D', _) => Change::Delete(first.only_identity()),
            // No old row is sent if the identity is unchanged.
            (_, b'N') => Change::Update { old: first.clone().only_identity(), new: first },
            _ => {
                let (_version, new) = (input.try_get_u8()?, self.tuple(input)?);
                Change::Update { old: first.only_identity(), new }
            }
        })
    }

    fn tuple<'a>(&'a self, input: &mut &'a [u8]) -> Result<Tuple<'a>, Malformed> {
        let mut values = Vec::with_capacity(self.columns.len());
        for _ in 0..input.try_get_u16()? {
            values.push(match input.try_get_u8()? {
                b'n' => Value::Null,
                b'u' => Value::Omitted,
                b't' => {
                    let length = input.try_get_u32()? as usize;
                    Value::Text(input.split_off(..length).ok_or(Malformed)?)
                }
                _ => return Err(Malformed),
            });
        }
        Ok(Tuple { relation: self, values })
    }
}

impl Tuple<'_> {
    /// An old row has NULL in the other columns, whatever they held.
    fn only_identity(mut self) -> Self {
        let pairs = self.values.iter_mut().zip(&self.relation.columns);
        pairs.filter(|(_, column)| !column.is_identity).for_each(|(it, _)| *it = Value::Omitted);
        self
    }
}

impl Row for Tuple<'_> {
    fn cell(&self, name: &str, format: &Format) -> Cell {
        let position = self.relation.columns.iter().position(|column| column.name == name);
        match position.and_then(|position| self.values.get(position)) {
            Some(Value::Text(bytes)) => str::from_utf8(bytes)
                .map_or(Cell::Unreadable, |text| Cell::Text(as_in_json(text, format))),
            Some(Value::Null) => Cell::Null,
            Some(Value::Omitted) => Cell::Omitted,
            None => Cell::Unreadable,
        }
    }

    /// PostgreSQL logs the rows that a cascade changes, so nothing asks this.
    fn keeps(&self, _: &Self, _: &str) -> bool {
        false
    }
}

fn as_in_json(text: &str, format: &Format) -> String {
    match format {
        Format::Bool => (text == "t").to_string(),
        Format::Timestamp => {
            let (time, era) = text.strip_suffix(" BC").map_or((text, ""), |time| (time, " BC"));
            let lacks_minutes = matches!(time.as_bytes(), [.., b'+' | b'-', _, _]);
            format!("{}{}{era}", time.replacen(' ', "T", 1), if lacks_minutes { ":00" } else { "" })
        }
        _ => text.to_owned(),
    }
}

/// Text that ends in a NUL.
fn string(input: &mut &[u8]) -> Result<String, Malformed> {
    let length = input.iter().position(|byte| *byte == 0).ok_or(Malformed)?;
    let text = String::from_utf8_lossy(&input[..length]).into_owned();
    input.advance(length + 1);
    Ok(text)
}
