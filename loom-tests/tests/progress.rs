//! A thread that stops in the middle of a transition holds nobody up.
#![cfg(loom)]

use std::sync::{Arc, Mutex};

use loom::sync::atomic::{AtomicUsize, Ordering};
use tripword::Outcome::{Failure, Success};
use tripword::Reason;
use tripword_loom_tests::Op::{Admit, Advance, End};
use tripword_loom_tests::{Answer, Op, Stage, calls, policy, reached};

/// The answers that caller `b` gets while another thread is stopped inside `stopped`.
///
/// Loom may preempt only once here. So once it has stopped a thread, it resumes that thread
/// before the other has finished only if the other blocks or yields; spinning overruns its budget.
fn answers_while_stopped(before: Vec<Op>, stopped: Op) -> Vec<Answer> {
    let answers = Arc::new(Mutex::new(Vec::new()));
    for scripts in [[stopped, Admit('b')], [Admit('b'), stopped]] {
        let (before, answers) = (before.clone(), answers.clone());
        let mut model = loom::model::Builder::new();
        model.preemption_bound = Some(1);
        model.check(move || {
            let policy = policy().consecutive_failures(1).probes(1).build().unwrap();
            let stage = Arc::new(Stage::new(&policy));
            stage.run(&before);
            // Each thread notes its start and its end, and whether it is caller `b`.
            let marks = Arc::new(Mutex::new(Vec::new()));
            // Loom stops a thread only before a step that another contends for, so each ends
            // with one.
            let contended = Arc::new(AtomicUsize::new(0));
            let threads = scripts.map(|op| {
                let (stage, marks, contended) = (stage.clone(), marks.clone(), contended.clone());
                loom::thread::spawn(move || {
                    let mark = || marks.lock().unwrap().push(matches!(op, Admit('b')));
                    mark();
                    stage.run(&[op]);
                    contended.fetch_add(1, Ordering::Relaxed);
                    mark();
                })
            });
            threads.into_iter().for_each(|thread| thread.join().unwrap());
            let (ending, marks) = (stage.ending(), marks.lock().unwrap().clone());
            answers.lock().unwrap().push((marks, ending.answers[&'b']));
        });
    }
    let answers = answers.lock().unwrap();
    assert!(answers.iter().all(|(marks, _)| marks[0] != marks[2]), "one waited for the other");
    let inside = answers.iter().filter(|(marks, _)| *marks == [false, true, true, false]);
    inside.map(|(_, answer)| *answer).collect()
}

fn due() -> Vec<Op> {
    [calls('_', &[Failure]), vec![Advance(10)]].concat()
}

#[test]
fn a_caller_is_answered_while_the_first_probe_is_half_admitted() {
    let answers = answers_while_stopped(due(), Admit('a'));
    reached(&answers, &[Answer::Probe, Answer::Rejected(Reason::Probing)]);
}

#[test]
fn a_caller_is_answered_while_the_breaker_is_half_opened() {
    let answers = answers_while_stopped(vec![Admit('a')], End('a', Failure));
    reached(&answers, &[Answer::Admitted, Answer::Rejected(Reason::Open)]);
}

#[test]
fn a_caller_is_answered_while_the_breaker_is_half_closed() {
    let answers = answers_while_stopped([due(), vec![Admit('a')]].concat(), End('a', Success));
    reached(&answers, &[Answer::Admitted, Answer::Rejected(Reason::Probing)]);
}
