//! A Unix socket's file: made at the start, and removed at the stop.

use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind};
use std::os::unix::fs::{FileTypeExt, MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, bail, ensure};
use tokio::net::{UnixListener, UnixStream};
use tokio::time::sleep;

pub(super) struct UnixSocket {
    /// Ahead of `listener`, so that the file is removed before the socket closes. In between,
    /// another server could take the file for a stale one, and put its own there.
    _file: SocketFile,
    pub listener: UnixListener,
}

impl UnixSocket {
    /// Listens at `path`, with the permissions `mode`. It replaces a socket that a dead server left.
    pub async fn bind(path: &Path, mode: u32, backlog: u32) -> Result<Self> {
        let _lock = lock_folder(path).await;
        remove_if_stale(path).await?;
        let socket = tokio::net::UnixSocket::new_stream()?;
        socket.bind(path).map_err(|error| {
            let remedy = match error.kind() {
                ErrorKind::InvalidInput => {
                    "a socket's path has about 100 bytes at most; shorten it"
                }
                ErrorKind::NotFound => "its folder doesn't exist; make it",
                _ => "name a folder that this user may write to",
            };
            anyhow::Error::new(error).context(remedy)
        })?;
        let file = SocketFile { path: path.to_owned(), id: file_id(path)? };
        // Nobody can connect before `listen`, so the permissions that it was made with never apply.
        fs::set_permissions(path, Permissions::from_mode(mode))
            .context("can't set `socket_mode`")?;
        Ok(Self { _file: file, listener: socket.listen(backlog)? })
    }
}

/// Makes servers that start in one folder take turns. Without that:
///
/// 1. Two servers both find that the file is stale.
/// 2. The first removes it, and binds its own.
/// 3. The second removes the first one's, which then serves nobody.
///
/// The lock is given up on after a second, since another program may hold it for good.
async fn lock_folder(socket: &Path) -> Option<File> {
    let folder = File::open(std::path::absolute(socket).ok()?.parent()?).ok()?;
    for _ in 0..100 {
        match folder.try_lock() {
            Err(fs::TryLockError::WouldBlock) => sleep(Duration::from_millis(10)).await,
            _ => break,
        }
    }
    Some(folder)
}

async fn remove_if_stale(path: &Path) -> Result<()> {
    // If the path can't be looked at, binding to it gives the cause.
    let Ok(found) = fs::symlink_metadata(path) else { return Ok(()) };
    ensure!(
        found.file_type().is_socket(),
        "something other than a socket is there; move it, or set `listen` to another path"
    );
    match UnixStream::connect(path).await.map_err(|error| (error.kind(), error)) {
        Err((ErrorKind::ConnectionRefused, _)) => fs::remove_file(path)
            .context("can't remove the socket that an earlier server left; remove it"),
        Err((ErrorKind::NotFound, _)) => Ok(()),
        // A server whose backlog is full gives `WouldBlock`.
        Ok(_) | Err((ErrorKind::WouldBlock, _)) => {
            bail!("another server is listening there; stop it, or set `listen` to another path")
        }
        Err((_, error)) => {
            Err(error).context("can't tell whether the socket there is in use; if not, remove it")
        }
    }
}

/// Removes the file when it is dropped, unless another has taken its place.
struct SocketFile {
    path: PathBuf,
    id: (u64, u64),
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        if file_id(&self.path).is_ok_and(|id| id == self.id) {
            let _ = fs::remove_file(&self.path);
        }
    }
}

fn file_id(path: &Path) -> io::Result<(u64, u64)> {
    fs::symlink_metadata(path).map(|file| (file.dev(), file.ino()))
}
