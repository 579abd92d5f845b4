//! Reads all of a query's rows before it gives the first.
//!
//! A query holds a lock on its tables until its last row is read. If the reader loads a key for
//! each row, that can stop the application:
//!
//! 1. The query holds its lock, and waits for the reader.
//! 2. An `ALTER TABLE` waits for that lock.
//! 3. Every later query waits behind the `ALTER`: the application's, and the reader's loads too.

use std::io::{self, BufRead, BufReader, BufWriter, Seek, Write};

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use tempfile::SpooledTempFile;

use super::statement::Row;
use crate::Failure;

/// Rows beyond this many bytes go to a temporary file.
const MAX_IN_MEMORY: usize = 16 << 20;

/// How many rows are written as one line of JSON.
const ROWS_PER_LINE: usize = 1024;

pub(super) type RowStream = BoxStream<'static, Result<Row, Failure>>;

pub(super) async fn spool(rows: RowStream) -> Result<RowStream, Failure> {
    let (mut chunks, mut file) =
        (rows.try_chunks(ROWS_PER_LINE), SpooledTempFile::new(MAX_IN_MEMORY));
    while let Some(chunk) = chunks.try_next().await.map_err(|error| error.1)? {
        file = blocking(move || write_line(&mut file, &chunk).map(|()| file)).await?;
    }
    let file = blocking(move || file.rewind().map(|()| file)).await?;
    let chunks = stream::try_unfold(BufReader::new(file).lines(), |mut lines| {
        blocking(move || {
            let Some(line) = lines.next().transpose()? else { return Ok(None) };
            let chunk: Vec<Row> = serde_json::from_str(&line)?;
            Ok(Some((stream::iter(chunk).map(Ok), lines)))
        })
    });
    Ok(chunks.try_flatten().boxed())
}

fn write_line(file: &mut SpooledTempFile, chunk: &[Row]) -> io::Result<()> {
    let mut writer = BufWriter::new(file);
    serde_json::to_writer(&mut writer, chunk)?;
    writeln!(writer)?;
    writer.flush()
}

async fn blocking<T: Send + 'static>(
    work: impl FnOnce() -> io::Result<T> + Send + 'static,
) -> Result<T, Failure> {
    tokio::task::spawn_blocking(work).await?.map_err(|error| {
        Failure::Mistake(format!(
            "can't keep the rows in a temporary file ({error}); set TMPDIR to a folder with room"
        ))
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    #[tokio::test]
    async fn rows_come_back_whole_and_in_order_from_a_file() {
        let row = |number| vec![Some(format!("{number}\n\"é{}", "x".repeat(8 << 10))), None];
        let count = MAX_IN_MEMORY / (8 << 10) + 7;
        let spooled = spool(stream::iter(0..count).map(row).map(Ok).boxed()).await.unwrap();
        let rows: Vec<_> = spooled.try_collect().await.unwrap();
        assert!(rows.into_iter().eq((0..count).map(row)));
    }
}
