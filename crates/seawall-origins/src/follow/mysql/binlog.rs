//! Reads the binlog's events into an inbox.

use std::collections::HashMap;
use std::convert::Infallible;
use std::io::{self, BufRead};
use std::sync::Arc;

use mysql_common::binlog::consts::{BinlogChecksumAlg, BinlogVersion, EventType};
use mysql_common::binlog::events::{
    BinlogEventFooter, Event, EventData, FormatDescriptionEvent, RowsEventData, TableMapEvent,
    TransactionPayloadEvent,
};
use uuid::Uuid;

use super::catalog::TableName;
use super::{Flavor, Place};
use crate::Failure;
use crate::follow::inbox::{Change, Gathering, Inbox};
use crate::follow::source::{Commit, garbled};
use crate::sql::mysql::Primary;

/// MariaDB's own events. The first begins a transaction, and the others change no rows.
const MARIADB_GTID: u8 = 162;
const MARIADB_BOOKKEEPING: [u8; 4] = [160, 161, 163, 164];

/// MySQL's newer heartbeat.
const HEARTBEAT_V2: u8 = 41;

/// The first words of the statements that change no row and no definition.
const HARMLESS: [&str; 11] = [
    "analyze",
    "begin",
    "commit",
    "flush",
    "grant",
    "optimize",
    "release",
    "revoke",
    "rollback",
    "savepoint",
    "xa",
];

struct Reader {
    flavor: Flavor,
    /// Where the last event ended.
    place: Place,
    /// `None` until the server has described its events.
    format: Option<FormatDescriptionEvent<'static>>,
    /// The tables of the transaction that is being read, each with a plan's name for it.
    tables: HashMap<u64, (String, TableMapEvent<'static>)>,
}

pub(super) async fn read(
    connection: Primary,
    flavor: Flavor,
    start: Place,
    inbox: Arc<Inbox>,
) -> Failure {
    let reader = Reader { flavor, place: start, format: None, tables: HashMap::new() };
    let Err(failure) = reader.run(connection, &inbox).await;
    failure
}

impl Reader {
    async fn run(mut self, mut connection: Primary, inbox: &Inbox) -> Result<Infallible, Failure> {
        let first_format = FormatDescriptionEvent::new(BinlogVersion::Version4);
        loop {
            let bytes = connection.read_event().await?;
            let event = Event::read(self.format.as_ref().unwrap_or(&first_format), bytes);
            let read = async {
                let event = event?;
                self.move_past(&event)?;
                match event.header().event_type() {
                    Ok(EventType::TRANSACTION_PAYLOAD_EVENT) => self.unpack(&event, inbox).await,
                    _ => self.apply(&event, &mut inbox.lock()),
                }
            };
            read.await.map_err(|error| garbled(&format!("an event ({error})")))?;
            inbox.lock().reach(self.place.position());
        }
    }

    fn move_past(&mut self, event: &Event) -> io::Result<()> {
        let header = event.header();
        match (header.event_type(), header.log_pos()) {
            (Ok(EventType::FORMAT_DESCRIPTION_EVENT), _) => {
                let format = event.read_event::<FormatDescriptionEvent>()?;
                self.format = Some(format.into_owned().with_footer(event.footer()));
            }
            // The server makes these up, and they aren't in the file.
            (_, 0) | (Ok(EventType::HEARTBEAT_EVENT), _) => {}
            _ if header.event_type_raw() == HEARTBEAT_V2 => {}
            (Ok(EventType::ROTATE_EVENT), _) => {
                if let Some(EventData::RotateEvent(next)) = event.read_data()? {
                    self.place = Place { file: next.name().into(), offset: next.position() };
                }
            }
            // An event gives only the low half of its offset, and one transaction can pass 4 GiB.
            (_, end) => {
                let step = end.wrapping_sub(self.place.offset as u32) as i32;
                self.place.offset += u64::try_from(step).unwrap_or(0);
            }
        }
        Ok(())
    }

    /// For MySQL's `binlog_transaction_compression`.
    async fn unpack(&mut self, event: &Event, inbox: &Inbox) -> io::Result<()> {
        let no_checksum = BinlogEventFooter::new(BinlogChecksumAlg::BINLOG_CHECKSUM_ALG_OFF);
        let format = event.fde().clone().with_footer(no_checksum);
        let payload = event.read_event::<TransactionPayloadEvent>()?;
        let mut events = payload.decompressed()?;
        while !events.fill_buf()?.is_empty() {
            self.apply(&Event::read(&format, &mut events)?, &mut inbox.lock())?;
            tokio::task::coop::consume_budget().await;
        }
        Ok(())
    }

    fn apply(&mut self, event: &Event, gathering: &mut Gathering) -> io::Result<()> {
        use EventType::*;
        let kind = event.header().event_type_raw();
        match event.header().event_type() {
            Ok(
                FORMAT_DESCRIPTION_EVENT
                | ROTATE_EVENT
                | HEARTBEAT_EVENT
                | STOP_EVENT
                | XID_EVENT
                | XA_PREPARE_LOG_EVENT
                | PREVIOUS_GTIDS_EVENT
                | ROWS_QUERY_EVENT
                | IGNORABLE_EVENT
                | INTVAR_EVENT
                | RAND_EVENT
                | USER_VAR_EVENT
                | VIEW_CHANGE_EVENT
                | TRANSACTION_CONTEXT_EVENT
                | BEGIN_LOAD_QUERY_EVENT
                | APPEND_BLOCK_EVENT,
            ) => return Ok(()),
            Err(_) if kind == HEARTBEAT_V2 || MARIADB_BOOKKEEPING.contains(&kind) => return Ok(()),
            // The visible position moves a whole transaction at a time.
            Err(_) if kind == MARIADB_GTID && self.flavor == Flavor::MariaDb => {
                self.tables.clear();
                gathering.begin(Commit::Position(self.place.position()));
                return Ok(());
            }
            _ => {}
        }
        match event.read_data() {
            Ok(Some(EventData::GtidEvent(gtid))) => {
                let (uuid, number) = (Uuid::from_bytes(gtid.sid()), gtid.gno());
                let source = match gtid.tag() {
                    Some(tag) => format!("{uuid}:{}", &**tag),
                    None => uuid.to_string(),
                };
                self.tables.clear();
                gathering.begin(Commit::Gtids { source, first: number, last: number });
            }
            Ok(Some(EventData::AnonymousGtidEvent(_))) => {
                return Err(io::Error::other("it has no GTID"));
            }
            Ok(Some(EventData::TableMapEvent(map))) => {
                let name = TableName {
                    schema: map.database_name().into(),
                    table: map.table_name().into(),
                };
                self.tables.insert(map.table_id(), (name.in_log(), map.into_owned()));
            }
            Ok(Some(EventData::RowsEvent(rows))) => self.apply_rows(&rows, gathering),
            Ok(Some(EventData::QueryEvent(query))) => apply_statement(&query.query(), gathering),
            Ok(Some(EventData::ExecuteLoadQueryEvent(load))) => {
                apply_statement(&load.query(), gathering)
            }
            _ => gathering.clear_all(),
        }
        Ok(())
    }

    fn apply_rows(&self, rows: &RowsEventData, gathering: &mut Gathering) {
        let Some((table, map)) = self.tables.get(&rows.table_id()) else {
            return gathering.clear_all();
        };
        let mut rows = rows.rows(map);
        while gathering.wants(table) {
            let change = match rows.next() {
                None => return,
                Some(Ok((None, Some(new)))) => Change::Insert(new),
                Some(Ok((Some(old), Some(new)))) => Change::Update { old, new },
                Some(Ok((Some(old), None))) => Change::Delete(old),
                Some(_) => return gathering.clear_table(table),
            };
            gathering.change(table, &change);
        }
    }
}

/// A statement that is logged as text, such as `TRUNCATE`, clears the subjects whose tables it names.
fn apply_statement(sql: &str, gathering: &mut Gathering) {
    let sql = sql.to_lowercase();
    let is_letter = |letter: char| letter.is_alphanumeric() || matches!(letter, '_' | '$');
    let has_word = |word: &str| {
        sql.match_indices(word).any(|(at, _)| {
            !sql[..at].ends_with(is_letter) && !sql[at + word.len()..].starts_with(is_letter)
        })
    };
    let first_word = sql.trim_start().split(|letter| !is_letter(letter)).next().unwrap_or_default();
    if first_word == "xa" && has_word("commit") {
        // Its rows came when it was prepared, perhaps before this stream began.
        gathering.clear_all();
    } else if !HARMLESS.contains(&first_word) {
        let drops_schema = has_word("drop database") || has_word("drop schema");
        gathering.clear_named(|name| match name.strip_suffix(".*") {
            Some(schema) => drops_schema && has_word(schema),
            None => has_word(name) || has_word(&name.replace('`', "``")),
        });
    }
}
