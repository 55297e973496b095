//! tripword beside its peers. Arguments choose rows by a part of their path.

mod breaker;
mod contenders;
mod fleet;
mod harness;
mod host_limits;
mod learners;
mod limits;
mod pool;
mod registry;
mod tower;
mod windows;

fn main() {
    let bench = &mut harness::Bench::from_args();
    breaker::run(bench);
    windows::run(bench);
    learners::run(bench);
    registry::run(bench);
    limits::run(bench);
    host_limits::run(bench);
    tower::run(bench);
    pool::run(bench);
    fleet::run(bench);
}
