//! The bytes of an input.

use std::fs::File;
use std::io::{self, Cursor, Read, Seek};
use std::sync::mpsc::{Receiver, sync_channel};

use lough_common::{Error, Result};

use super::Progress;

/// Enough to recognise a binary format.
const HEAD_BYTES: u64 = 4;
const PIPE_CHUNK_BYTES: usize = 64 << 10;
const PIPE_CHUNKS: usize = 64;

pub(super) enum Source {
    /// Every pass reads the first `len` bytes, so rows that are appended after the check stay out.
    File {
        file: File,
        len: u64,
    },
    Pipe(Pipe),
}

impl Source {
    /// Also returns the first bytes, which are still to be read.
    pub fn new(mut file: File) -> Result<(Self, Vec<u8>)> {
        let metadata = file.metadata().map_err(Error::invalid)?;
        let is_whole_file =
            metadata.is_file() && metadata.len() > 0 && matches!(file.stream_position(), Ok(0));
        let mut head = Vec::new();
        (&file).take(HEAD_BYTES).read_to_end(&mut head).map_err(Error::invalid)?;
        let source = match is_whole_file {
            true => Self::File { file, len: metadata.len() },
            false => Self::Pipe(Pipe::new(head.clone(), file).map_err(Error::internal)?),
        };
        Ok((source, head))
    }

    pub fn is_file(&self) -> bool {
        matches!(self, Self::File { .. })
    }

    /// The input as a file. A pipe is copied to one that has no name, and so cannot be left behind.
    pub fn spool(&mut self) -> Result<File> {
        let pipe = match self {
            Self::File { file, .. } => return file.try_clone().map_err(Error::internal),
            Self::Pipe(pipe) => pipe,
        };
        let copied = tempfile::tempfile().and_then(|mut file| Ok((io::copy(pipe, &mut file)?, file)));
        let (len, file) = copied.map_err(|error| {
            Error::invalid(format!(
                "cannot copy the input to a temporary file: {error}; set TMPDIR to a folder with room"
            ))
        })?;
        *self = Self::File { file, len };
        self.spool()
    }

    /// Reads a file from its start, or a pipe from where it is.
    pub fn read(&mut self, progress: Progress) -> Result<Box<dyn Read + '_>> {
        Ok(match self {
            Self::File { file, len } => {
                file.rewind().map_err(Error::invalid)?;
                Box::new(Pass { rest: file.take(*len), len: *len, progress })
            }
            Self::Pipe(pipe) => Box::new(pipe),
        })
    }
}

struct Pass<'a> {
    rest: io::Take<&'a mut File>,
    len: u64,
    progress: Progress,
}

impl Read for Pass<'_> {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        (self.progress)(self.len - self.rest.limit(), self.len);
        match self.rest.read(buffer)? {
            0 if self.rest.limit() > 0 && !buffer.is_empty() => {
                Err(io::Error::other("the file shrank while it was read"))
            }
            count => Ok(count),
        }
    }
}

/// A pipe that a thread reads ahead. One read returns all that has arrived, so a fast writer gets
/// large batches and a slow one no delay.
pub(super) struct Pipe {
    current: Cursor<Vec<u8>>,
    chunks: Receiver<io::Result<Vec<u8>>>,
}

impl Pipe {
    fn new(head: Vec<u8>, mut file: File) -> io::Result<Self> {
        let (sender, chunks) = sync_channel(PIPE_CHUNKS);
        std::thread::Builder::new().name("pipe".into()).spawn(move || {
            let mut buffer = vec![0; PIPE_CHUNK_BYTES];
            loop {
                let chunk = match file.read(&mut buffer) {
                    Ok(0) => return,
                    Err(error) if error.kind() == io::ErrorKind::Interrupted => continue,
                    result => result.map(|count| buffer[..count].to_vec()),
                };
                if sender.send(chunk).is_err() {
                    return;
                }
            }
        })?;
        Ok(Self { current: Cursor::new(head), chunks })
    }
}

impl Read for Pipe {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        let mut count = self.current.read(buffer)?;
        while count < buffer.len() {
            let next = if count == 0 { self.chunks.recv().ok() } else { self.chunks.try_recv().ok() };
            let Some(chunk) = next else { break };
            self.current = Cursor::new(chunk?);
            count += self.current.read(&mut buffer[count..])?;
        }
        Ok(count)
    }
}
