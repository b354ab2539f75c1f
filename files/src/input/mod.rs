//! Reads a file or a pipe as rows of a table.
//!
//! A file is read in passes, each in bounded memory: one to infer a table, one to check every row
//! against the table, and one to yield the rows. A pipe is read once, as it arrives, unless it has to
//! be copied to a temporary file first.

mod batches;
mod csv;
mod json;
mod options;
mod parquet;
mod sink;
mod source;
mod text;

use std::fs::File;
use std::path::Path;
use std::sync::Arc;

use lough_common::merge::Form;
use lough_common::{Changes, Error, Result, Table};

use self::batches::Batches;
pub use self::csv::Titles;
pub use self::options::{Delimiter, InputFormat, InputOptions};
pub(crate) use self::sink::{Sink, row_kind};
use self::source::Source;
use self::text::Text;
use crate::column::{Doubt, Row};
use crate::infer::{Inference, Inferred};
use crate::names::Names;

/// Told how much of a pass is done, and how much there is in all.
type Progress = Arc<dyn Fn(u64, u64) + Send + Sync>;

/// A file or a pipe that holds rows.
pub struct Input {
    source: Source,
    options: InputOptions,
    progress: Progress,
}

/// An input that is ready to be written to a table.
pub struct Load {
    input: Input,
    table: Arc<Table>,
    /// The table's columns, with the spellings that the check has settled.
    columns: Row,
    /// Which of them are written.
    form: Form,
}

impl Input {
    /// Opens a path. Its extension gives the format, unless the options do.
    pub fn open(path: &Path, options: InputOptions) -> Result<Self> {
        let format = options.format.or_else(|| InputFormat::of_extension(path));
        Self::new(File::open(path).map_err(Error::invalid)?, InputOptions { format, ..options })
    }

    /// Takes an open file or pipe, and waits for its first bytes.
    pub fn new(file: File, mut options: InputOptions) -> Result<Self> {
        let (mut source, head) = Source::new(file)?;
        options.settle_format(&head)?;
        if options.format == Some(InputFormat::Parquet) {
            options.refuse_csv_options()?;
            source.spool()?;
        }
        Ok(Self { source, options, progress: Arc::new(|_, _| ()) })
    }

    /// Reports each pass over a file: how much is done, and how much there is in all.
    pub fn with_progress(self, progress: impl Fn(u64, u64) + Send + Sync + 'static) -> Self {
        Self { progress: Arc::new(progress), ..self }
    }

    /// Looks at every row, and returns a table that holds them without loss. A pipe is read to its end.
    pub fn infer(&mut self, primary_key: &[String], partition_key: &[String]) -> Result<Inferred> {
        let file = self.source.spool()?;
        if self.options.format == Some(InputFormat::Parquet) {
            return Inferred::new(parquet::fields(file)?, primary_key, partition_key, Vec::new());
        }
        let mut inference = Inference::new(self.options.spelling());
        self.read_text(None, &mut inference)?;
        inference.finish(primary_key, partition_key)
    }

    /// Checks that the table will take every row of a file. A pipe's rows are checked as they are read.
    pub fn check(self, table: Arc<Table>) -> Result<Load> {
        self.check_as(table, Form::Whole)
    }

    /// Like [`Input::check`], for a write that changes only the columns of these names, which are matched as
    /// a header is. The load's rows have those and the primary key's.
    pub fn check_columns(self, table: Arc<Table>, names: &[String]) -> Result<Load> {
        let all = Names::of(table.schema.fields());
        let mut columns = names.iter().map(|name| all.position(name)).collect::<Result<Vec<_>>>()?;
        columns.extend(table.schema.primary_key());
        let form = Form::naming(&table, &columns)?;
        self.check_as(table, form)
    }

    fn check_as(self, table: Arc<Table>, form: Form) -> Result<Load> {
        let columns = Row::new(table.schema.fields(), self.options.spelling());
        let mut load = Load { input: self, table, columns, form };
        if load.is_file() {
            let mut doubt = Doubt::Defer;
            load.pass(&mut doubt, &mut |_| Ok(()))?;
            if doubt == Doubt::Deferred {
                // Each column has now had its say. A value that is still ambiguous fails this pass.
                load.pass(&mut Doubt::Refuse, &mut |_| Ok(()))?;
            }
        }
        Ok(load)
    }

    /// Returns the title that stood above a CSV header.
    fn read_text(&mut self, columns: Option<&Names>, sink: &mut impl Sink) -> Result<Option<Titles>> {
        let mut text = Text::new(self.source.read(self.progress.clone())?);
        let is_json = match self.options.format {
            Some(format) => format == InputFormat::Json,
            None => json::is_next(&mut text)?,
        };
        if !is_json {
            return csv::read(text, &self.options, columns, sink);
        }
        self.options.refuse_csv_options()?;
        json::read(text, sink).map(|()| None)
    }
}

impl Load {
    /// The table that the rows are checked against.
    pub fn table(&self) -> &Table {
        &self.table
    }

    /// The names of the columns that the rows have, unless those are all of the table's.
    pub fn columns(&self) -> Option<Vec<&str>> {
        let fields = self.table.schema.fields().iter().enumerate();
        let written = fields.filter(|&(column, _)| self.form.names(column));
        (self.form != Form::Whole).then(|| written.map(|(_, field)| field.name.as_str()).collect())
    }

    /// Whether the input has an end that is already known, and so has been checked whole.
    pub fn is_file(&self) -> bool {
        self.input.source.is_file()
    }

    /// Hands the rows to `write`, in order and in batches. Rows of a pipe are handed over before
    /// more are waited for, and so are all the rows before a bad one. An error of `write` ends the load.
    ///
    /// Returns the lines above a CSV header that were skipped as a title.
    pub fn run(mut self, mut write: impl FnMut(Changes) -> Result<()>) -> Result<Option<Titles>> {
        self.pass(&mut Doubt::Refuse, &mut write)
    }

    fn pass(
        &mut self,
        doubt: &mut Doubt,
        write: &mut dyn FnMut(Changes) -> Result<()>,
    ) -> Result<Option<Titles>> {
        let (is_file, input) = (self.is_file(), &mut self.input);
        let mut batches = Batches::new(&self.table, &self.form, &mut self.columns, doubt, write);
        let titles = if input.options.format == Some(InputFormat::Parquet) {
            parquet::read(input.source.spool()?, &input.progress, &mut batches).map(|()| None)?
        } else {
            let outcome = input.read_text(Some(&Names::of(self.table.schema.fields())), &mut batches);
            // A fault in the rows that are still waiting lies before any that ended the reading.
            batches.pause().and(outcome)?
        };
        if is_file { batches.check_given().map(|()| titles) } else { Ok(titles) }
    }
}
