//! Writes to a terminal that may have stopped reading, without making `top` immune to signals.
//!
//! A blocked write cannot be called off, and a descriptor that the shell shares must not be made
//! non-blocking. So a thread writes, and is left behind if it is stuck when `top` is told to end.

use std::fs::File;
use std::io::{self, Write};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::mpsc::{self, RecvTimeoutError, Sender};
use std::thread;
use std::time::Duration;

const PATIENCE: Duration = Duration::from_secs(2);
/// Even a serial line takes this much within [`PATIENCE`].
const PIECE_BYTES: usize = 1024;

/// Bytes, and where to say how many of them were written.
type Piece = (Vec<u8>, Sender<io::Result<usize>>);

#[derive(Clone)]
pub struct Outlet {
    pieces: Sender<Piece>,
    is_told_to_end: Arc<AtomicBool>,
    is_abandoned: Arc<AtomicBool>,
}

impl Outlet {
    pub fn new(mut file: File, is_told_to_end: Arc<AtomicBool>) -> io::Result<Self> {
        let (pieces, inbox) = mpsc::channel::<Piece>();
        thread::Builder::new()
            .name("outlet".into())
            .spawn(move || {
                for (bytes, reply) in inbox {
                    let _ = reply.send(file.write(&bytes));
                }
            })?;
        Ok(Self {
            pieces,
            is_told_to_end,
            is_abandoned: Arc::default(),
        })
    }

    /// From then on, all that is written is dropped.
    pub fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Relaxed)
    }
}

impl Write for Outlet {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        if self.is_abandoned() {
            return Ok(bytes.len());
        }
        let (reply, written) = mpsc::channel();
        let piece = bytes[..bytes.len().min(PIECE_BYTES)].to_vec();
        (self.pieces.send((piece, reply))).map_err(io::Error::other)?;
        loop {
            match written.recv_timeout(PATIENCE) {
                Err(RecvTimeoutError::Timeout) if self.is_told_to_end.load(Relaxed) => break,
                Err(RecvTimeoutError::Timeout) => {}
                result => return result.map_err(io::Error::other)?,
            }
        }
        self.is_abandoned.store(true, Relaxed);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
