//! Asks the sentinels which server is the primary.

use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use parking_lot::Mutex;

use super::connection::Connection;
use super::handshake::Handshake;
use super::resp::Reply;
use super::settings::Login;
use crate::store::link::{Dial, Link, Pushes};
use crate::store::net::{Address, first_attempts};
use crate::store::{Context, StoreError};

pub struct Sentinels {
    /// The primary that they last agreed on, for errors.
    pub last_named: Mutex<Option<Address>>,
    links: Vec<Link<Sentinel>>,
    name: String,
}

impl Sentinels {
    pub async fn connect(
        addresses: Vec<Address>,
        login: Login,
        name: String,
        context: &Context,
    ) -> Result<Self, StoreError> {
        let context = context.without_listener();
        let open = |address| {
            let sentinel = Sentinel { address, login: login.clone(), name: name.clone() };
            Link::open(sentinel, 0, context.clone())
        };
        let (links, attempts): (_, Vec<_>) = addresses.into_iter().map(open).unzip();
        first_attempts(attempts).await?;
        Ok(Self { last_named: Mutex::default(), links, name })
    }

    /// The server that at least half of the sentinels name. One sentinel's word won't do:
    /// it may be cut off together with the old primary, and know nothing of the failover.
    pub async fn primary(&self) -> Result<Address, StoreError> {
        let ask = async |link: &Link<Sentinel>| {
            named_primary(&link.session().await?.connection, &self.name).await
        };
        let mut answers = FuturesUnordered::new();
        for link in &self.links {
            answers.push(ask(link));
        }
        let mut votes = Vec::new();
        let mut trouble = "they disagree".to_owned();
        while let Some(answer) = answers.next().await {
            match answer {
                Ok(primary) => {
                    let count = 1 + votes.iter().filter(|vote| **vote == primary).count();
                    if 2 * count >= self.links.len() {
                        *self.last_named.lock() = Some(primary.clone());
                        return Ok(primary);
                    }
                    votes.push(primary);
                }
                Err(error) => trouble = error.to_string(),
            }
        }
        Err(StoreError::Unreachable(format!("too few sentinels name a primary: {trouble}").into()))
    }
}

async fn named_primary(sentinel: &Connection, name: &str) -> Result<Address, StoreError> {
    let address = &sentinel.address;
    match sentinel.ask(&[b"SENTINEL", b"GET-MASTER-ADDR-BY-NAME", name.as_bytes()]).await? {
        Reply::Nil => Err(address.misconfigured(
            "it watches no primary of the name in the store's URL; SENTINEL MASTERS lists them",
        )),
        Reply::Error(error) if error.code() == "NOPERM" => Err(address.misconfigured(
            format_args!("{error}; add +sentinel|get-master-addr-by-name to the user's ACL"),
        )),
        Reply::Error(error) => Err(address.unreachable(error)),
        reply => address_in(&reply).ok_or_else(|| address.unreachable("it names no primary")),
    }
}

fn address_in(reply: &Reply) -> Option<Address> {
    let [host, port] = reply.list()? else { return None };
    Some(Address { host: host.text()?.to_owned(), port: port.number()? })
}

struct Sentinel {
    address: Address,
    login: Login,
    name: String,
}

impl Dial for Sentinel {
    type Connection = Connection;

    async fn dial(&self, pushes: Pushes) -> Result<Connection, StoreError> {
        let handshake = Handshake::perform(&self.address, &self.login, None).await?;
        let connection = Connection::start(handshake, pushes);
        named_primary(&connection, &self.name).await?;
        Ok(connection)
    }

    /// The primary's own heartbeat already asks every sentinel.
    async fn heartbeat(&self, _: &Connection) -> Result<(), StoreError> {
        Ok(())
    }

    fn can_push(_: &Connection) -> bool {
        false
    }

    fn address(&self) -> Option<String> {
        Some(self.address.to_string())
    }
}
