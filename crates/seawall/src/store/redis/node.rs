//! How a link finds a primary, and checks that it still is one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use parking_lot::Mutex;

use super::connection::Connection;
use super::handshake::{HELLO, Handshake};
use super::identity::identify;
use super::resp::Reply;
use super::sentinel::Sentinels;
use super::settings::{Login, Mode};
use crate::store::link::{Dial, Pushes};
use crate::store::net::Address;
use crate::store::{Identity, StoreError};

/// What all the nodes of one store have in common.
pub struct Shared {
    pub login: Login,
    /// Whether the latest connection could track.
    pub tracking: AtomicBool,
}

pub struct Node {
    pub shared: Arc<Shared>,
    pub locator: Locator,
}

pub enum Locator {
    /// From the URL, or from a cluster's slot map, which may change it.
    Known(Arc<Mutex<Address>>),
    Sentinels(Sentinels),
}

impl Locator {
    async fn primary(&self) -> Result<Address, StoreError> {
        match self {
            Self::Known(address) => Ok(address.lock().clone()),
            Self::Sentinels(sentinels) => sentinels.primary().await,
        }
    }
}

impl Dial for Node {
    type Connection = Connection;

    async fn dial(&self, pushes: Pushes) -> Result<Connection, StoreError> {
        let address = self.locator.primary().await?;
        let handshake = Handshake::perform(&address, &self.shared.login, Some(&pushes)).await?;
        let mut connection = Connection::start(handshake, pushes);
        let (identified, ()) =
            tokio::try_join!(identify(&connection), self.heartbeat(&connection))?;
        (connection.identity, connection.uptime) = identified;
        self.shared.tracking.store(connection.abilities.tracking, Ordering::Relaxed);
        Ok(connection)
    }

    async fn heartbeat(&self, connection: &Connection) -> Result<(), StoreError> {
        let untrack = connection.untrack(connection.misses.take_older());
        let (primary, (), ()) =
            tokio::try_join!(self.locator.primary(), self.check_role(connection), untrack)?;
        if primary != connection.address {
            return Err(succeeded(&connection.address, &primary));
        }
        Ok(())
    }

    fn can_push(connection: &Connection) -> bool {
        connection.abilities.tracking
    }

    fn identity(connection: &Connection) -> (Identity, Duration) {
        (connection.identity, connection.uptime)
    }

    fn address(&self) -> Option<String> {
        match &self.locator {
            Locator::Known(address) => Some(address.lock().to_string()),
            Locator::Sentinels(all) => all.last_named.lock().as_ref().map(Address::to_string),
        }
    }
}

pub fn succeeded(old: &Address, new: &Address) -> StoreError {
    old.unreachable(format_args!("{new} has taken over from it"))
}

impl Node {
    async fn check_role(&self, connection: &Connection) -> Result<(), StoreError> {
        let address = &connection.address;
        if !connection.abilities.resp3 {
            return connection.ask(&[b"PING"]).await.map(drop);
        }
        if connection.ask(HELLO).await?.field("role").is_some_and(|role| role != "master") {
            return Err(address.unreachable("it is a replica, and the store must be a primary"));
        }
        if self.shared.login.mode == Mode::Cluster {
            // A primary that is cut off from its cluster hears of no more writes.
            let info = connection.ask(&[b"CLUSTER", b"INFO"]).await?;
            if let Reply::Error(error) = &info
                && error.code() == "NOPERM"
            {
                let remedy = "add +cluster|info to the user's ACL";
                return Err(address.misconfigured(format_args!("{error}; {remedy}")));
            }
            if info.text().is_some_and(|it| it.contains("cluster_state:fail")) {
                return Err(address.unreachable("it says that the cluster is down"));
            }
        }
        Ok(())
    }
}
