//! Times each contender of a row with criterion, and prints the row as JSON lines.

use std::sync::Barrier;
use std::time::{Duration, Instant};
use std::{fs, thread};

use criterion::{Criterion, SamplingMode};
use serde_json::{Value, json};
use tempfile::TempDir;

pub struct Bench {
    criterion: Criterion,
    results: TempDir,
    /// Only rows whose path has one of these in it are run; all, if there is none.
    filters: Vec<String>,
    runs: usize,
}

/// One path, and those who run it.
pub struct Row<'a> {
    bench: &'a mut Bench,
    path: String,
    threads: usize,
}

impl Bench {
    pub fn from_args() -> Self {
        let results = TempDir::new().expect("a temporary directory");
        let criterion = Criterion::default()
            .output_directory(results.path())
            .warm_up_time(Duration::from_millis(60))
            .measurement_time(Duration::from_millis(300))
            .sample_size(10)
            .nresamples(1001)
            .without_plots();
        Self { criterion, results, filters: std::env::args().skip(1).collect(), runs: 0 }
    }

    /// Whether any row that starts with `path` may run: a costly set-up can ask first.
    pub fn wants(&self, path: &str) -> bool {
        self.filters.is_empty()
            || self.filters.iter().any(|filter| path.contains(filter) || filter.starts_with(path))
    }

    /// A row for one thread.
    pub fn row(&mut self, path: &str) -> Row<'_> {
        Row { bench: self, path: path.to_owned(), threads: 1 }
    }

    /// A row in which `threads` share whatever each contender's closure borrows.
    pub fn shared_row(&mut self, path: &str, threads: usize) -> Row<'_> {
        let plural = if threads == 1 { "" } else { "s" };
        Row { threads, ..self.row(&format!("{path}, {threads} thread{plural}")) }
    }

    /// The median of criterion's samples, in nanoseconds per iteration.
    fn measure(&mut self, mut time: impl FnMut(u64) -> Duration) -> f64 {
        self.runs += 1;
        let id = self.runs.to_string();
        let mut group = self.criterion.benchmark_group("row");
        group.sampling_mode(SamplingMode::Flat);
        group.bench_function(&id, |bencher| bencher.iter_custom(&mut time));
        group.finish();
        let file = self.results.path().join("row").join(id).join("new/estimates.json");
        let estimates: Value =
            serde_json::from_slice(&fs::read(file).expect("criterion's estimates"))
                .expect("criterion writes JSON");
        estimates["median"]["point_estimate"].as_f64().expect("a median")
    }
}

impl Row<'_> {
    /// Times `call`, which is given a number that rises, from a different start in each thread.
    pub fn run(self, who: &str, call: impl Fn(usize) + Sync) -> Self {
        let threads = self.threads;
        // An iteration is long enough for the threads to overlap, and for their start not to count.
        let batch = if threads == 1 { 1 } else { 50_000 };
        self.in_batches(who, batch * threads, |iterations| {
            let spans = together(threads, |first| {
                let start = Instant::now();
                repeat(&call, first..first + batch * iterations as usize);
                (start, Instant::now())
            });
            let start = spans.iter().map(|span| span.0).min().expect("a thread");
            spans.iter().map(|span| span.1).max().expect("a thread") - start
        })
    }

    fn in_batches(self, who: &str, calls: usize, time: impl FnMut(u64) -> Duration) -> Self {
        if self.bench.wants(&self.path) {
            let nanos = self.bench.measure(time) / calls as f64;
            self.print(who, nanos);
        }
        self
    }

    /// Times a contender that runs and times a given number of calls itself.
    pub fn custom(self, who: &str, time: impl FnMut(u64) -> Duration) -> Self {
        self.in_batches(who, 1, time)
    }

    /// Times every call alone, and reports the 99.9th percentile. Two clock reads are in it.
    pub fn tail(self, who: &str, call: impl Fn(usize) + Sync) -> Self {
        if self.bench.wants(&self.path) {
            let each = 4_000_000 / self.threads;
            let time_one = |number| {
                let start = Instant::now();
                call(number);
                start.elapsed().as_nanos() as u32
            };
            let mut nanos = together(self.threads, |first| {
                (first..first + each).map(time_one).collect::<Vec<_>>()
            })
            .concat();
            let rank = nanos.len() * 999 / 1000;
            self.print(who, (*nanos.select_nth_unstable(rank).1).into());
        }
        self
    }

    fn print(&self, who: &str, nanos: f64) {
        println!("{}", json!({"interface": "Rust", "path": self.path, "who": who, "ns": nanos}));
    }
}

/// Runs `work` on `threads` threads that start at a barrier. Each is given its first number.
fn together<T: Send>(threads: usize, work: impl Fn(usize) -> T + Sync) -> Vec<T> {
    if threads == 1 {
        return vec![work(0)];
    }
    let (barrier, work) = (&Barrier::new(threads), &work);
    thread::scope(|scope| {
        let spawn = |index| {
            scope.spawn(move || {
                barrier.wait();
                work(index * 7919)
            })
        };
        let running: Vec<_> = (0..threads).map(spawn).collect();
        running.into_iter().map(|thread| thread.join().expect("no panic")).collect()
    })
}

/// A function of its own, so that one thread and many run the same machine code.
#[inline(never)]
fn repeat(call: &impl Fn(usize), numbers: std::ops::Range<usize>) {
    for number in numbers {
        call(number);
    }
}
