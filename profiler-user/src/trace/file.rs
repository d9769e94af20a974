//! The file that a trace or its export is written to.

use std::fs::{self, File, OpenOptions};
use std::io::{self, IsTerminal, Write};
use std::os::fd::AsFd;
use std::os::unix::fs::OpenOptionsExt;
use std::path::{Path, PathBuf};

use anyhow::{Context, Result, bail};
use tempfile::TempPath;

use super::chunk::{Chunk, Kind};
use super::encoder::ChunkSink;
use crate::model::WrongCall;

/// Written under a temporary name until [`Self::commit`], so that a call that fails early
/// displaces nothing. Unbuffered: a chunk that was handed over survives kill -9.
pub struct TraceFile {
    file: File,
    path: PathBuf,
    temporary: Option<TempPath>,
    bytes: u64,
    slices: u64,
    /// The first failure as a [`ChunkSink`]. Nothing is written after it.
    failure: Option<io::Error>,
}

impl TraceFile {
    /// Makes a file of mode 0600 beside `path`. `-`, a pipe or a device is written in place.
    pub fn create(path: &Path) -> Result<Self> {
        let cannot = || format!("cannot write {path:?}; choose another place with -o");
        let (file, temporary) = if path == Path::new("-") {
            (io::stdout().as_fd().try_clone_to_owned()?.into(), None)
        } else if path.is_dir() || path.as_os_str().as_encoded_bytes().ends_with(b"/") {
            bail!(WrongCall(format!(
                "{path:?} is a directory; give -o the name of a file"
            )));
        } else if is_stream(path) {
            let mut options = OpenOptions::new();
            options
                .write(true)
                .truncate(true)
                .custom_flags(libc::O_NOCTTY);
            (options.open(path).with_context(cannot)?, None)
        } else {
            let folder = path.parent().unwrap_or(Path::new("."));
            let made = tempfile::Builder::new()
                .prefix(".cacheslice-")
                .tempfile_in(folder);
            // Without the temporary name, which would only puzzle.
            let made = made.map_err(|error| match error.kind() {
                io::ErrorKind::NotFound => io::Error::other("its folder does not exist"),
                kind => kind.into(),
            });
            let (file, temporary) = made.with_context(cannot)?.into_parts();
            (file, Some(temporary))
        };
        if file.is_terminal() {
            bail!(WrongCall(
                "the output cannot go to a terminal; give -o a file".into()
            ));
        }
        Ok(Self {
            file,
            path: path.into(),
            temporary,
            bytes: 0,
            slices: 0,
            failure: None,
        })
    }

    /// Gives the file its name. One that had that name becomes FILE.old.
    pub fn commit(&mut self) -> Result<()> {
        let path = &self.path;
        let mut old = path.clone().into_os_string();
        old.push(".old");
        if self.temporary.is_some()
            && let Err(error) = fs::rename(path, &old)
            && error.kind() != io::ErrorKind::NotFound
        {
            return Err(error).with_context(|| {
                format!("cannot rename {path:?} to {old:?}; choose another name with -o")
            });
        }
        self.replace()
    }

    /// Gives the file its name, in place of one that had it.
    pub fn replace(&mut self) -> Result<()> {
        let path = &self.path;
        let named = self
            .temporary
            .take()
            .map_or(Ok(()), |file| file.persist(path));
        let named = named.map_err(|failure| failure.error);
        named.with_context(|| format!("cannot write {path:?}; choose another place with -o"))
    }

    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// Those that came as chunks.
    pub fn slices(&self) -> u64 {
        self.slices
    }

    /// Whether every chunk so far was written.
    pub fn check(&self) -> io::Result<()> {
        match &self.failure {
            Some(failure) => Err(io::Error::new(failure.kind(), failure.to_string())),
            None => Ok(()),
        }
    }
}

/// `/dev/stdout` may lead to a regular file, and must not be renamed all the same.
fn is_stream(path: &Path) -> bool {
    let names_descriptor = ["/dev/stdout", "/dev/stderr", "/dev/fd", "/proc"];
    names_descriptor
        .iter()
        .any(|prefix| path.starts_with(prefix))
        || fs::metadata(path).is_ok_and(|found| !found.is_file())
}

impl Write for TraceFile {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.check()?;
        let written = self.file.write(bytes)?;
        self.bytes += written as u64;
        Ok(written)
    }

    fn flush(&mut self) -> io::Result<()> {
        self.check()
    }
}

impl ChunkSink for TraceFile {
    fn chunk(&mut self, chunk: Chunk) {
        match self.write_all(&chunk.bytes) {
            Ok(()) if chunk.head.kind == Kind::SLICES => {
                self.slices += u64::from(chunk.head.records);
            }
            Ok(()) => {}
            Err(error) => self.failure = Some(error),
        }
    }
}
