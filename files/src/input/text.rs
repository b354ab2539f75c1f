//! A window onto a stream of text.

use std::io::Read;

use encoding_rs_io::DecodeReaderBytesBuilder;
use lough_common::{Error, Result, limits};

const READ_BYTES: usize = 1 << 20;
/// The text of one row, which may take more than its values do.
const ROW_TEXT_BYTES: usize = 2 * limits::ROW_BYTES;

pub(super) struct Text<'a> {
    reader: Box<dyn Read + 'a>,
    /// Its first `undecoded` bytes have been read and are not yet whole characters.
    bytes: Vec<u8>,
    undecoded: usize,
    window: String,
    start: usize,
    /// The line that [`Text::rest`] starts on.
    pub line: u64,
    /// Whether [`Text::rest`] is all that is left.
    pub is_whole: bool,
}

impl<'a> Text<'a> {
    /// The bytes are UTF-8, or what their byte order mark says.
    pub fn new(bytes: impl Read + 'a) -> Self {
        let reader =
            Box::new(DecodeReaderBytesBuilder::new().utf8_passthru(true).strip_bom(true).build(bytes));
        Self {
            reader,
            bytes: Vec::new(),
            undecoded: 0,
            window: String::new(),
            start: 0,
            line: 1,
            is_whole: false,
        }
    }

    /// What has been read and not consumed.
    pub fn rest(&self) -> &str {
        &self.window[self.start..]
    }

    /// Drops text that is known to hold so many line breaks.
    pub fn consume_lines(&mut self, bytes: usize, lines: u64) {
        self.start += bytes;
        self.line += lines;
    }

    pub fn consume(&mut self, bytes: usize) {
        self.consume_lines(bytes, line_breaks(&self.rest()[..bytes]));
    }

    /// Waits for more text, or for the end. Call it when the rest is less than a row.
    pub fn extend(&mut self) -> Result<()> {
        self.window.drain(..std::mem::take(&mut self.start));
        if self.window.len() > ROW_TEXT_BYTES {
            let limit = ROW_TEXT_BYTES >> 20;
            return Err(self.at_line(Error::invalid(format!(
                "the row goes on past {limit} MiB; is a quote left open?"
            ))));
        }
        // Text before bad bytes was handed out by the last call, so that its rows come before the error.
        if str::from_utf8(&self.bytes[..self.undecoded]).is_err_and(|error| error.error_len().is_some()) {
            return Err(self.not_utf8());
        }
        // A long row is scanned again after each read, so reads grow with it.
        self.bytes.resize(READ_BYTES.max(self.window.len() / 2), 0);
        let count = self.reader.read(&mut self.bytes[self.undecoded..]).map_err(Error::invalid)?;
        if count == 0 && self.undecoded > 0 {
            return Err(self.not_utf8());
        }
        self.is_whole = count == 0;
        let end = self.undecoded + count;
        let bytes = &self.bytes[..end];
        let valid = str::from_utf8(bytes).or_else(|error| str::from_utf8(&bytes[..error.valid_up_to()]));
        let valid = valid.map_err(Error::internal)?;
        self.window.push_str(valid);
        let decoded = valid.len();
        self.bytes.copy_within(decoded..end, 0);
        self.undecoded = end - decoded;
        Ok(())
    }

    /// The error, with the current line in front.
    pub fn at_line(&self, error: Error) -> Error {
        error.context(format_args!("line {}", self.line))
    }

    fn not_utf8(&self) -> Error {
        let line = self.line + line_breaks(self.rest());
        Error::invalid(format!(
            "line {line}: the text is not UTF-8; save it as UTF-8, or convert it with iconv"
        ))
    }
}

pub(super) fn line_breaks(text: &str) -> u64 {
    text.bytes().filter(|&byte| byte == b'\n').count() as u64
}
