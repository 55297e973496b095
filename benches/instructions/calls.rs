//! Plays the cases that count.py writes to standard input.

use std::hint::black_box;
use std::os::unix::process::parent_id;
use std::time::Duration;

use tripword::{Breaker, Policy};

#[inline(never)]
fn by_call(breaker: &Breaker, script: &[u8]) {
    for &step in script {
        let result = black_box(breaker).call(|| if step == b's' { Ok(()) } else { Err(()) });
        black_box(result.is_ok());
    }
}

#[inline(never)]
fn by_permit(breaker: &Breaker, script: &[u8]) {
    for &step in script {
        match black_box(breaker).try_acquire() {
            Ok(permit) if step == b's' => permit.success(),
            Ok(permit) => permit.failure(),
            Err(_) => {}
        }
    }
}

fn main() -> Result<(), Box<dyn std::error::Error>> {
    for line in std::io::stdin().lines() {
        let line = line?;
        let words: Vec<&str> = line.split(' ').collect();
        let [interface, streak, scripts @ ..] = &words[..] else { return Err("not a case".into()) };
        let play = if *interface == "call" { by_call } else { by_permit };
        let mut policy = Policy::builder().cool_down(Duration::from_secs(3600));
        if *streak != "default" {
            policy = policy.consecutive_failures(streak.parse::<u32>()?);
        }
        let breaker = Breaker::new("counted", policy.build()?);
        for script in scripts {
            play(&breaker, script.as_bytes());
            black_box(parent_id());
        }
        println!("{}", breaker.state());
    }
    Ok(())
}
