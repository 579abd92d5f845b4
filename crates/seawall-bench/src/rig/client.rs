//! Talks to Redis, or to a server that speaks its protocol.

use redis::aio::MultiplexedConnection;
use redis::io::tcp::TcpSettings;
use redis::{AsyncConnectionConfig, Client, IntoConnectionInfo};

/// A connection that sends at once, and waits as long as a reply takes.
pub async fn connect(url: &str) -> MultiplexedConnection {
    let address = url.into_connection_info().unwrap();
    let address = address.set_tcp_settings(TcpSettings::default().set_nodelay(true));
    let config =
        AsyncConnectionConfig::new().set_connection_timeout(None).set_response_timeout(None);
    let client = Client::open(address).unwrap();
    client.get_multiplexed_async_connection_with_config(&config).await.unwrap()
}
