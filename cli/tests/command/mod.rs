//! Runs the real binary.

use std::io::{BufRead, BufReader};
use std::process::{Child, Command, Stdio};
use std::sync::mpsc::{Receiver, channel};
use std::time::Duration;

use serde_json::Value;

pub fn tripword(args: &[&str]) -> Command {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tripword"));
    command.args(args).env_remove("TRIPWORD_STORE");
    command
}

pub trait Run {
    /// Standard output, of a run that must succeed in silence.
    fn text(&mut self) -> String;
    fn json(&mut self) -> Value;
    /// The one line of a run that must fail with `status`.
    fn error(&mut self, status: i32) -> String;
    fn watch(&mut self) -> Watch;
}

impl Run for Command {
    fn text(&mut self) -> String {
        let output = self.output().unwrap();
        assert!(output.status.success() && output.stderr.is_empty(), "{output:?}");
        String::from_utf8(output.stdout).unwrap()
    }

    fn json(&mut self) -> Value {
        serde_json::from_str(&self.arg("--json").text()).unwrap()
    }

    fn error(&mut self, status: i32) -> String {
        let output = self.output().unwrap();
        assert_eq!(output.status.code(), Some(status), "{output:?}");
        let cause = String::from_utf8(output.stderr).unwrap();
        assert!(cause.starts_with("tripword: ") && cause.lines().count() == 1, "{cause}");
        cause
    }

    fn watch(&mut self) -> Watch {
        let (reader, writer) = std::io::pipe().unwrap();
        self.args(["--watch", "--interval", "10ms"]).stdin(Stdio::null());
        let child = self.stdout(writer.try_clone().unwrap()).stderr(writer).spawn().unwrap();
        let (sender, lines) = channel();
        std::thread::spawn(move || {
            BufReader::new(reader).lines().map_while(Result::ok).try_for_each(|l| sender.send(l))
        });
        Watch { child, lines }
    }
}

/// A running `--watch`, with its two outputs merged.
pub struct Watch {
    child: Child,
    lines: Receiver<String>,
}

impl Watch {
    pub fn line(&self) -> String {
        self.lines.recv_timeout(Duration::from_secs(120)).expect("the watch printed nothing")
    }

    pub fn change(&self) -> Value {
        serde_json::from_str(&self.line()).unwrap()
    }
}

impl Drop for Watch {
    fn drop(&mut self) {
        let _ = self.child.kill();
        let _ = self.child.wait();
    }
}
