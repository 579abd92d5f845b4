//! MySQL's packets on a socket, and the few commands that Seawall sends.
//!
//! `mysql_common` reads and writes the packets. The conversation is our own because no driver lets
//! its caller judge the server's certificate, or finish a handshake that it means to refuse.

use std::io;
use std::sync::Arc;

use bytes::BytesMut;
use mysql_common::constants::{CapabilityFlags, Command, StatusFlags};
use mysql_common::io::{ParseBuf, ReadMysqlExt};
use mysql_common::packets::{
    Column, ComBinlogDump, ComStmtClose, ComStmtExecuteRequestBuilder, CommonOkPacket, ErrPacket,
    OkPacketDeserializer, StmtPacket,
};
use mysql_common::proto::codec::PacketCodec;
use mysql_common::proto::{Binary, MySerialize, Text};
use mysql_common::row::{Row, RowDeserializer};
use mysql_common::value::{ServerSide, Value};
use rustls::pki_types::{CertificateDer, ServerName};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio_rustls::TlsConnector;

use super::error::Error;
use crate::Failure;

/// The most that any server allows.
pub(super) const MAX_PACKET: usize = 1 << 30;
const READ_SIZE: usize = 16 << 10;

/// A packet's first byte.
pub(super) const OK: u8 = 0x00;
const END_OF_LIST: u8 = 0xFE;
const ERROR: u8 = 0xFF;

pub(super) trait Stream: AsyncRead + AsyncWrite + Unpin + Send + 'static {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send + 'static> Stream for S {}

pub(super) struct Wire {
    stream: Box<dyn Stream>,
    codec: PacketCodec,
    input: BytesMut,
    output: BytesMut,
    /// The packet that was read last.
    packet: Vec<u8>,
}

/// A statement that the server has prepared.
#[derive(Clone)]
pub(super) struct Prepared {
    pub id: u32,
    pub parameters: Arc<[Column]>,
    pub columns: Arc<[Column]>,
}

impl Wire {
    pub fn new(stream: impl Stream) -> Self {
        let (mut codec, input, output, packet): (PacketCodec, _, _, _) = Default::default();
        codec.max_allowed_packet = MAX_PACKET;
        Self { stream: Box::new(stream), codec, input, output, packet }
    }

    /// Also gives the server's certificates.
    pub async fn start_tls(
        self,
        connector: &TlsConnector,
        name: ServerName<'static>,
    ) -> io::Result<(Self, Vec<CertificateDer<'static>>)> {
        let stream = connector.connect(name, self.stream).await?;
        let certificates = stream.get_ref().1.peer_certificates().unwrap_or_default().to_vec();
        // What arrived before the encryption began could be anyone's.
        Ok((Self { stream: Box::new(stream), input: BytesMut::new(), ..self }, certificates))
    }

    /// The next packet, unless it is the server's report of an error.
    pub async fn read(&mut self) -> Result<&[u8], Error> {
        self.packet.clear();
        while !self.codec.decode(&mut self.input, &mut self.packet).map_err(io::Error::other)? {
            self.input.reserve(READ_SIZE);
            if self.stream.read_buf(&mut self.input).await? == 0 {
                return Err(io::Error::other("the server closed the connection").into());
            }
        }
        let flags = match self.packet[..] {
            [ERROR, _, _, b'#', ..] => CapabilityFlags::CLIENT_PROTOCOL_41,
            // Before the login, an error has no SQL state.
            [ERROR, ..] => CapabilityFlags::empty(),
            _ => return Ok(&self.packet),
        };
        let report: ErrPacket = ParseBuf(&self.packet).parse(flags)?;
        Err(Error::Server(report.server_error().clone().into_owned()))
    }

    pub async fn write(&mut self, mut packet: &[u8]) -> Result<(), Error> {
        self.codec.encode(&mut packet, &mut self.output).map_err(io::Error::other)?;
        self.stream.write_all_buf(&mut self.output).await?;
        Ok(self.stream.flush().await?)
    }

    async fn begin_command(&mut self, packet: &[u8]) -> Result<(), Error> {
        self.codec.reset_seq_id();
        self.write(packet).await
    }

    async fn send(&mut self, command: Command, argument: &str) -> Result<(), Error> {
        self.begin_command(&[&[command as u8], argument.as_bytes()].concat()).await
    }

    pub async fn ping(&mut self) -> Result<(), Error> {
        self.send(Command::COM_PING, "").await?;
        self.read().await.map(drop)
    }

    /// Ends the session's variables, locks and prepared statements.
    pub async fn reset(&mut self) -> Result<(), Error> {
        self.send(Command::COM_RESET_CONNECTION, "").await?;
        self.read().await.map(drop)
    }

    /// Each packet from now on is an event of the binlog.
    pub async fn request_binlog(&mut self, id: u32, file: &str, offset: u32) -> Result<(), Error> {
        let request = ComBinlogDump::new(id).with_filename(file.as_bytes()).with_pos(offset);
        self.begin_command(&serialize(&request)).await
    }

    /// Asks the server to hang up, which it does once it has finished any statement.
    pub async fn quit(&mut self) {
        let _ = self.send(Command::COM_QUIT, "").await;
    }

    /// Discards all that arrives, until the server hangs up.
    pub async fn closed(&mut self) {
        let _ = tokio::io::copy(&mut self.stream, &mut tokio::io::sink()).await;
    }

    /// Runs statements that give no rows.
    pub async fn run(&mut self, sql: &str) -> Result<(), Error> {
        self.send(Command::COM_QUERY, sql).await?;
        loop {
            let done: OkPacketDeserializer<CommonOkPacket> =
                ParseBuf(self.read().await?).parse(CapabilityFlags::CLIENT_PROTOCOL_41)?;
            if !done.into_inner().status_flags().contains(StatusFlags::SERVER_MORE_RESULTS_EXISTS) {
                return Ok(());
            }
        }
    }

    /// Runs one statement without parameters, and gives its rows.
    pub async fn query(&mut self, sql: &str) -> Result<Vec<Row>, Error> {
        self.send(Command::COM_QUERY, sql).await?;
        let (columns, mut rows) = (self.read_result_columns().await?, Vec::new());
        while let Some(mut packet) = self.read_item().await? {
            rows.push(packet.parse::<RowDeserializer<(), Text>>(columns.clone())?.into());
        }
        Ok(rows)
    }

    pub async fn prepare(&mut self, sql: &str) -> Result<Prepared, Error> {
        self.send(Command::COM_STMT_PREPARE, sql).await?;
        let statement: StmtPacket = ParseBuf(self.read().await?).parse(())?;
        let parameters = self.read_columns(statement.num_params().into()).await?;
        let columns = self.read_columns(statement.num_columns().into()).await?;
        Ok(Prepared { id: statement.statement_id(), parameters, columns })
    }

    pub async fn unprepare(&mut self, id: u32) -> Result<(), Error> {
        self.begin_command(&serialize(&ComStmtClose::new(id))).await
    }

    /// Gives the columns. Call [`read_row`](Self::read_row) until it gives `None` or fails.
    pub async fn execute(&mut self, id: u32, parameters: &[Value]) -> Result<Arc<[Column]>, Error> {
        let (request, needs_several_packets) =
            ComStmtExecuteRequestBuilder::new(id).build(parameters);
        if needs_several_packets {
            return Err(Error::Declined(Failure::Data("the keys are over 16 MiB".into())));
        }
        self.begin_command(&serialize(&request)).await?;
        self.read_result_columns().await
    }

    pub async fn read_row(&mut self, columns: &Arc<[Column]>) -> Result<Option<Row>, Error> {
        let Some(mut packet) = self.read_item().await? else { return Ok(None) };
        Ok(Some(packet.parse::<RowDeserializer<ServerSide, Binary>>(columns.clone())?.into()))
    }

    async fn read_result_columns(&mut self) -> Result<Arc<[Column]>, Error> {
        match self.read().await?.read_lenenc_int()? {
            0 => Err(Error::Declined(Failure::Mistake("the SQL is no SELECT".into()))),
            count => self.read_columns(count).await,
        }
    }

    async fn read_columns(&mut self, count: u64) -> Result<Arc<[Column]>, Error> {
        let mut columns = Vec::new();
        // An empty list isn't sent, not even its end.
        if count > 0 {
            while let Some(mut packet) = self.read_item().await? {
                columns.push(packet.parse(())?);
            }
        }
        Ok(columns.into())
    }

    /// The next packet of a list of columns or rows, or `None` at its end.
    async fn read_item(&mut self) -> Result<Option<ParseBuf<'_>>, Error> {
        let packet = self.read().await?;
        // A row can begin with the same byte, but then it is longer.
        let is_end = packet.first() == Some(&END_OF_LIST) && packet.len() < 9;
        Ok((!is_end).then_some(ParseBuf(packet)))
    }
}

pub(super) fn serialize(packet: &impl MySerialize) -> Vec<u8> {
    let mut bytes = Vec::new();
    packet.serialize(&mut bytes);
    bytes
}
