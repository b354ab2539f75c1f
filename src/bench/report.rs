//! One row of results.

use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use arrow::array::{ArrayRef, Float64Array, Int64Array, RecordBatch};
use cpu_time::ProcessTime;
use hdrhistogram::Histogram;

use crate::output::Output;

/// Measures wall time and this process's CPU time.
pub struct Stopwatch {
    started: Instant,
    cpu: ProcessTime,
}

impl Stopwatch {
    pub fn start() -> Self {
        Self { started: Instant::now(), cpu: ProcessTime::now() }
    }

    pub fn seconds(&self) -> f64 {
        self.started.elapsed().as_secs_f64()
    }

    pub fn stop(&self, records: u64) -> Report {
        let seconds = self.seconds();
        Report(Vec::new())
            .count("records", records)
            .measure("seconds", seconds)
            .count("records_per_second", (records as f64 / seconds) as u64)
            .measure("client_cpu_seconds", self.cpu.elapsed().as_secs_f64())
    }
}

/// An empty histogram of microseconds.
pub fn latencies() -> Result<Histogram<u64>> {
    Ok(Histogram::new_with_max(3_600_000_000, 3)?)
}

pub struct Report(Vec<(&'static str, ArrayRef)>);

impl Report {
    pub fn count(mut self, name: &'static str, value: u64) -> Self {
        self.0.push((name, Arc::new(Int64Array::from(vec![value as i64]))));
        self
    }

    pub fn measure(mut self, name: &'static str, value: f64) -> Self {
        self.0.push((name, Arc::new(Float64Array::from(vec![(value * 1000.0).round() / 1000.0]))));
        self
    }

    pub fn percentiles(self, micros: &Histogram<u64>) -> Self {
        let percentiles = [("p50_ms", 0.5), ("p99_ms", 0.99), ("p999_ms", 0.999), ("max_ms", 1.0)];
        percentiles.into_iter().fold(self, |report, (name, quantile)| {
            report.measure(name, micros.value_at_quantile(quantile) as f64 / 1000.0)
        })
    }

    pub fn print(self, output: &mut Output) -> Result<()> {
        output.write(&RecordBatch::try_from_iter(self.0)?)?;
        Ok(output.end_result()?)
    }
}
