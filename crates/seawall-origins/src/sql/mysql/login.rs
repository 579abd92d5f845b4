//! Proves the password to MySQL, in the way that the account's plugin asks for.

use mysql_common::constants::CapabilityFlags;
use mysql_common::packets::{AuthPlugin, HandshakePacket, HandshakeResponse};

use super::error::Error;
use super::settings::Account;
use super::wire::{MAX_PACKET, OK, Wire, serialize};
use crate::Failure;

/// The first byte of a server's packet.
const MORE_DATA: u8 = 0x01;
const SWITCH_PLUGIN: u8 = 0xFE;

/// What `caching_sha2_password` makes of the first answer.
const IS_CACHED: u8 = 3;
const IS_NOT_CACHED: u8 = 4;

/// Without TLS, these two plugins take the password encrypted with the server's public key.
const SHA256_ASKS_FOR_KEY: u8 = 1;
const CACHING_SHA2_ASKS_FOR_KEY: u8 = 2;

/// The oldest server that knows utf8mb4, which is all that `HandshakeResponse` asks the version for.
const UTF8MB4_VERSION: (u16, u16, u16) = (5, 5, 3);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Channel {
    Plain,
    Socket,
    Tls,
}

pub(super) struct Login<'a> {
    account: &'a Account,
    channel: Channel,
    plugin: AuthPlugin<'static>,
    nonce: Vec<u8>,
}

impl<'a> Login<'a> {
    /// The greeting names only the server's default plugin. It switches if the account has another.
    pub fn new(account: &'a Account, channel: Channel, greeting: &HandshakePacket) -> Self {
        let plugin = match greeting.auth_plugin() {
            Some(AuthPlugin::CachingSha2Password) => AuthPlugin::CachingSha2Password,
            _ => AuthPlugin::MysqlNativePassword,
        };
        Self { account, channel, plugin, nonce: greeting.nonce() }
    }

    pub async fn run(
        mut self,
        wire: &mut Wire,
        capabilities: CapabilityFlags,
    ) -> Result<(), Error> {
        let names_database = capabilities.contains(CapabilityFlags::CLIENT_CONNECT_WITH_DB);
        let response = HandshakeResponse::new(
            self.first_answer(),
            UTF8MB4_VERSION,
            Some(self.account.user.as_bytes()),
            names_database.then_some(self.account.database.as_bytes()),
            Some(self.plugin.clone()),
            capabilities,
            None,
            MAX_PACKET as u32,
        );
        wire.write(&serialize(&response)).await?;
        loop {
            let answer = match wire.read().await? {
                [OK, ..] => return Ok(()),
                [MORE_DATA, IS_CACHED] => continue,
                [MORE_DATA, IS_NOT_CACHED] if self.channel == Channel::Plain => {
                    Some(vec![CACHING_SHA2_ASKS_FOR_KEY])
                }
                [MORE_DATA, IS_NOT_CACHED] => Some(self.password()),
                [MORE_DATA, key @ ..] if key.starts_with(b"-----BEGIN") => {
                    Some(self.encrypted(key))
                }
                [SWITCH_PLUGIN, request @ ..] => self.switch(request),
                _ => None,
            };
            // Even an empty answer lets the server finish the handshake.
            wire.write(answer.as_deref().unwrap_or_default()).await?;
            if answer.is_none() {
                return match wire.read().await {
                    // As `auth_socket` does, which needs no password.
                    Ok([OK, ..]) => Ok(()),
                    _ => Err(Error::Declined(self.unusable_plugin())),
                };
            }
        }
    }

    /// `request` is the plugin's name, a NUL, and a new nonce.
    fn switch(&mut self, request: &[u8]) -> Option<Vec<u8>> {
        let mut parts = request.splitn(2, |&byte| byte == 0);
        self.plugin = AuthPlugin::from_bytes(parts.next()?).into_owned();
        self.nonce = parts.next()?.to_vec();
        // Only this one's nonce has no NUL after it, and it may itself end in one.
        if self.plugin != AuthPlugin::Ed25519 {
            self.nonce.pop_if(|byte| *byte == 0);
        }
        self.first_answer()
    }

    /// `None` if Seawall can't use the plugin.
    fn first_answer(&self) -> Option<Vec<u8>> {
        let password = self.account.password.as_str();
        match self.plugin.as_bytes() {
            b"mysql_native_password" | b"caching_sha2_password" | b"client_ed25519" => {
                let proof = self.plugin.gen_data(Some(password), &self.nonce);
                Some(proof.map(|proof| proof.to_vec()).unwrap_or_default())
            }
            b"sha256_password" if self.channel == Channel::Tls || password.is_empty() => {
                Some(self.password())
            }
            b"sha256_password" => Some(vec![SHA256_ASKS_FOR_KEY]),
            b"mysql_clear_password" if self.account.allows_cleartext => Some(self.password()),
            _ => None,
        }
    }

    fn password(&self) -> Vec<u8> {
        [self.account.password.as_bytes(), &[0]].concat()
    }

    fn encrypted(&self, public_key: &[u8]) -> Vec<u8> {
        let masked = self.password().into_iter().zip(self.nonce.iter().cycle());
        let masked: Vec<_> = masked.map(|(byte, mask)| byte ^ mask).collect();
        mysql_common::crypto::encrypt(&masked, public_key)
    }

    fn unusable_plugin(&self) -> Failure {
        Failure::Barred(match &self.plugin {
            AuthPlugin::MysqlClearPassword => "the server asks for the password as it is; \
                 allow that with `enable_cleartext_plugin=true&sslmode=verify-full`"
                .into(),
            plugin => format!(
                "the user logs in with `{}`, which Seawall lacks; give it caching_sha2_password, \
                 sha256_password, ed25519 or mysql_native_password",
                String::from_utf8_lossy(plugin.as_bytes())
            ),
        })
    }
}
