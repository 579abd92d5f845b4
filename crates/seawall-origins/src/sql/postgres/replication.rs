//! A connection in PostgreSQL's replication mode, which `tokio-postgres` lacks.

use std::io;

use bytes::{Buf, Bytes, BytesMut};
use fallible_iterator::FallibleIterator;
use postgres_protocol::authentication::md5_hash;
use postgres_protocol::authentication::sasl::{self, ChannelBinding, ScramSha256};
use postgres_protocol::message::backend::{ErrorResponseBody, Header, Message};
use postgres_protocol::message::frontend;
use ring::digest;
use rustls::pki_types::ServerName;
use socket2::{SockRef, TcpKeepalive};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt};
use tokio::net::TcpStream;
use tokio_postgres::Config;
use tokio_postgres::config::{self, SslMode, SslNegotiation};
use tokio_rustls::TlsConnector;
use x509_cert::Certificate;
use x509_cert::der::Decode;

use super::connect::{Peer, Session};
use crate::{Failure, KEEPALIVE};

const READ_SIZE: usize = 64 << 10;

/// The one message that `postgres-protocol` can't parse. It begins the stream.
const COPY_BOTH_RESPONSE: u8 = b'W';

trait Stream: AsyncRead + AsyncWrite + Unpin + Send {}

impl<S: AsyncRead + AsyncWrite + Unpin + Send> Stream for S {}

pub(crate) struct Replication {
    stream: Box<dyn Stream>,
    input: BytesMut,
    output: BytesMut,
}

enum Received {
    StreamBegins,
    Message(Message),
}

impl Replication {
    /// Logs in where `session` did, and as it did.
    pub(super) async fn connect(
        session: &Session,
        tls: &TlsConnector,
        user: &str,
        name: &str,
    ) -> Result<Self, Failure> {
        let config = &session.config;
        let (stream, certificate_hash) = open(&session.peer, config, tls).await?;
        let mut this = Self { stream, input: BytesMut::new(), output: BytesMut::new() };
        let user = config.get_user().unwrap_or(user);
        let mut parameters = vec![
            ("user", user),
            ("replication", "database"),
            ("application_name", name),
            ("client_encoding", "UTF8"),
        ];
        parameters.extend(config.get_dbname().map(|name| ("database", name)));
        parameters.extend(config.get_options().map(|options| ("options", options)));
        frontend::startup_message(parameters, &mut this.output).map_err(broken)?;
        this.log_in(config, user, certificate_hash).await?;
        Ok(this)
    }

    async fn log_in(
        &mut self,
        config: &Config,
        user: &str,
        certificate_hash: Option<Vec<u8>>,
    ) -> Result<(), Failure> {
        let password = config.get_password().unwrap_or_default();
        let binding = config.get_channel_binding();
        let mut certificate_hash =
            certificate_hash.filter(|_| binding != config::ChannelBinding::Disable);
        let mut lacks_binding = binding == config::ChannelBinding::Require;
        let mut scram = None;
        loop {
            self.flush().await?;
            let Received::Message(message) = self.receive().await? else { continue };
            let out = &mut self.output;
            match (message, &mut scram) {
                (Message::AuthenticationSasl(offer), None) => {
                    let offers_binding =
                        offer.mechanisms().any(|it| Ok(it == sasl::SCRAM_SHA_256_PLUS));
                    let (mechanism, binding) = match certificate_hash.take() {
                        Some(hash) if offers_binding.map_err(broken)? => {
                            lacks_binding = false;
                            (sasl::SCRAM_SHA_256_PLUS, ChannelBinding::tls_server_end_point(hash))
                        }
                        _ if lacks_binding => break,
                        Some(_) => (sasl::SCRAM_SHA_256, ChannelBinding::unrequested()),
                        None => (sasl::SCRAM_SHA_256, ChannelBinding::unsupported()),
                    };
                    let scram = scram.insert(ScramSha256::new(password, binding));
                    frontend::sasl_initial_response(mechanism, scram.message(), out)
                }
                (Message::AuthenticationSaslContinue(body), Some(scram)) => scram
                    .update(body.data())
                    .and_then(|()| frontend::sasl_response(scram.message(), out)),
                (Message::AuthenticationSaslFinal(body), scram @ Some(_)) => {
                    scram.take().map_or(Ok(()), |mut scram| scram.finish(body.data()))
                }
                // A server that skips the end of SCRAM hasn't shown that it knows the password.
                (_, Some(_)) => break,
                _ if lacks_binding => break,
                (Message::AuthenticationCleartextPassword, _) => {
                    frontend::password_message(password, out)
                }
                (Message::AuthenticationMd5Password(body), _) => {
                    let hash = md5_hash(user.as_bytes(), password, body.salt());
                    frontend::password_message(hash.as_bytes(), out)
                }
                (Message::AuthenticationOk, _) => return self.await_ready().await,
                _ => break,
            }
            .map_err(broken)?;
        }
        Err(Failure::Barred("the server asks for a way of logging in that can't be used".into()))
    }

    /// Runs statements, and ignores their rows.
    pub(crate) async fn run(&mut self, sql: &str) -> Result<(), Failure> {
        frontend::query(sql, &mut self.output).map_err(broken)?;
        self.flush().await?;
        self.await_ready().await
    }

    /// Runs `prepare`, then `start`, which begins the stream. They are sent together, so the server
    /// gets to the stream and its time-out even if this process is paused in between.
    pub(crate) async fn start(&mut self, prepare: &str, start: &str) -> Result<(), Failure> {
        frontend::query(prepare, &mut self.output).map_err(broken)?;
        frontend::query(start, &mut self.output).map_err(broken)?;
        self.flush().await?;
        while !matches!(self.receive().await?, Received::StreamBegins) {}
        Ok(())
    }

    /// The stream's next message. Dropping the future loses nothing.
    pub(crate) async fn read(&mut self) -> Result<Bytes, Failure> {
        match self.receive().await? {
            Received::Message(Message::CopyData(data)) => Ok(data.into_bytes()),
            _ => Err(Failure::Unreachable("the server ended the stream".into())),
        }
    }

    pub(crate) async fn write(&mut self, message: &[u8]) -> Result<(), Failure> {
        frontend::CopyData::new(message).map_err(broken)?.write(&mut self.output);
        self.flush().await
    }

    pub(crate) async fn close(mut self) {
        frontend::terminate(&mut self.output);
        let _ = self.flush().await;
    }

    async fn await_ready(&mut self) -> Result<(), Failure> {
        while !matches!(self.receive().await?, Received::Message(Message::ReadyForQuery(_))) {}
        Ok(())
    }

    async fn flush(&mut self) -> Result<(), Failure> {
        self.stream.write_all_buf(&mut self.output).await.map_err(broken)?;
        self.stream.flush().await.map_err(broken)
    }

    async fn receive(&mut self) -> Result<Received, Failure> {
        loop {
            let header = Header::parse(&self.input).map_err(broken)?;
            match header.map(|header| (header.tag(), 1 + header.len() as usize)) {
                Some((COPY_BOTH_RESPONSE, length)) if self.input.len() >= length => {
                    self.input.advance(length);
                    return Ok(Received::StreamBegins);
                }
                Some((_, length)) if self.input.len() >= length => {
                    match Message::parse(&mut self.input).map_err(broken)? {
                        Some(Message::ErrorResponse(report)) => return Err(refusal(&report)),
                        Some(Message::NoticeResponse(_) | Message::ParameterStatus(_)) | None => {}
                        Some(message) => return Ok(Received::Message(message)),
                    }
                }
                _ => {
                    self.input.reserve(READ_SIZE);
                    if self.stream.read_buf(&mut self.input).await.map_err(broken)? == 0 {
                        return Err(Failure::Unreachable("the server closed the stream".into()));
                    }
                }
            }
        }
    }
}

/// With TLS, it also gives what SCRAM binds the login to.
async fn open(
    peer: &Peer,
    config: &Config,
    tls: &TlsConnector,
) -> Result<(Box<dyn Stream>, Option<Vec<u8>>), Failure> {
    let (name, address) = match peer {
        Peer::Tcp { name, address } => (name, address),
        #[cfg(unix)]
        Peer::Socket(path) => {
            let socket = tokio::net::UnixStream::connect(path).await.map_err(broken)?;
            return Ok((Box::new(socket), None));
        }
        #[cfg(not(unix))]
        Peer::Socket(_) => return Err(broken(io::ErrorKind::Unsupported.into())),
    };
    let mut socket = TcpStream::connect(address).await.map_err(broken)?;
    socket.set_nodelay(true).map_err(broken)?;
    let keepalive = TcpKeepalive::new().with_time(KEEPALIVE);
    SockRef::from(&socket).set_tcp_keepalive(&keepalive).map_err(broken)?;
    if config.get_ssl_mode() == SslMode::Disable {
        return Ok((Box::new(socket), None));
    }
    if config.get_ssl_negotiation() != SslNegotiation::Direct {
        let mut request = BytesMut::new();
        frontend::ssl_request(&mut request);
        socket.write_all(&request).await.map_err(broken)?;
        match (socket.read_u8().await.map_err(broken)?, config.get_ssl_mode()) {
            (b'S', _) => {}
            (_, SslMode::Prefer) => return Ok((Box::new(socket), None)),
            _ => return Err(Failure::lacks_tls()),
        }
    }
    let name = ServerName::try_from(name.clone()).map_err(|error| Failure::of_transport(&error))?;
    let stream = tls.connect(name, socket).await.map_err(broken)?;
    let certificate = stream.get_ref().1.peer_certificates().and_then(<[_]>::first);
    let hash = certificate.and_then(|certificate| certificate_hash(certificate));
    Ok((Box::new(stream), hash))
}

/// RFC 5929 takes the hash that the certificate is signed with, and at least SHA-256. These are the
/// ids of the signatures with RSA and with ECDSA.
fn certificate_hash(der: &[u8]) -> Option<Vec<u8>> {
    let algorithm = match &*Certificate::from_der(der).ok()?.signature_algorithm.oid.to_string() {
        "1.2.840.113549.1.1.5" | "1.2.840.113549.1.1.11" | "1.2.840.10045.4.3.2" => &digest::SHA256,
        "1.2.840.113549.1.1.12" | "1.2.840.10045.4.3.3" => &digest::SHA384,
        "1.2.840.113549.1.1.13" | "1.2.840.10045.4.3.4" => &digest::SHA512,
        _ => return None,
    };
    Some(digest::digest(algorithm, der).as_ref().to_vec())
}

fn broken(error: io::Error) -> Failure {
    Failure::of_transport(&error)
}

fn refusal(report: &ErrorResponseBody) -> Failure {
    let field = |kind: u8| {
        let field = report.fields().find(|field| Ok(field.type_() == kind)).ok().flatten();
        field.map(|field| String::from_utf8_lossy(field.value_bytes()).into_owned())
    };
    let (code, text) = (field(b'C').unwrap_or_default(), field(b'M').unwrap_or_default());
    if code.starts_with("57") { Failure::Unreachable(text) } else { Failure::Barred(text) }
}
