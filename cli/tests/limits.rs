//! Shared limits in `status` and `check`.

#[expect(dead_code, reason = "other tests use the rest")]
mod command;

use command::{Run, tripword};
use serde_json::json;
use tripword::{Attempt, Breaker, Limits, Resource};

fn words(text: &str) -> Vec<String> {
    text.lines().map(|line| Vec::from_iter(line.split_whitespace()).join(" ")).collect()
}

#[test]
fn status_shows_shared_limits_and_who_holds_what() {
    let store = tempfile::tempdir().unwrap();
    let status = |args: &[&str]| {
        let mut command = tripword(&["status"]);
        command.args(args).env("TRIPWORD_STORE", store.path());
        command
    };
    let share = |name, most| Limits::builder().name(name).host(&store).max_requests(most).build();
    let (db, _deployed) = (share("db", 10).unwrap(), share("db", 20).unwrap());
    drop(share("un\nused", 1).unwrap());
    let _breaker = Breaker::builder("supplier").host(&store).build().unwrap();
    let _held =
        [false, true].map(|retry| db.acquire(Resource::Request, Attempt::new().retry(retry)));

    let pid = std::process::id().to_string();
    let table = [
        "LIMITS RESOURCE PRIORITY IN USE LIMIT HELD BY".to_owned(),
        format!("db request default 2 10, 20 {pid} (2)"),
        format!("db retry default 1 - {pid} (1)"),
        r"un\nused - - 0 - -".to_owned(),
    ];
    assert_eq!(words(&status(&[]).text())[3..], table);
    assert_eq!(words(&status(&["--limits"]).text()), table);
    assert_eq!(words(&status(&["db"]).text()), table[..3]);
    assert_eq!(words(&status(&["supplier"]).text()).len(), 2);

    assert_eq!(status(&[]).json().as_array().unwrap().len(), 1, "only circuits");
    assert_eq!(status(&["--limits"]).json()[1], json!({"name": "un\nused", "resources": []}));
    let holder = |in_use, limit| json!({"name": pid, "in_use": in_use, "limit": limit});
    assert_eq!(
        status(&["db", "--limits"]).json()["resources"][0],
        json!({"resource": "request", "priority": "default", "in_use": 2,
               "holders": [holder(2, 10), holder(0, 20)]})
    );
    assert!(status(&["supplier", "--limits"]).error(1).contains("no limits \"supplier\""));

    std::fs::write(store.path().join(format!("{:032x}.limits", 1)), "junk").unwrap();
    assert!(status(&[]).error(1).contains(".limits"));
}

#[test]
fn check_shows_the_scope_of_limits_and_opens_no_store() {
    let folder = tempfile::tempdir().unwrap();
    let file = folder.path().join("tripword.toml");
    std::fs::write(&file, "[limits.db]\nscope = 'host'\nstore = 'run'\nretry_ratio = 0.1").unwrap();
    let report = tripword(&["check", file.to_str().unwrap()]).json();
    let db = &report["limits"]["db"];
    assert_eq!((&db["scope"], &db["default"]["retry_ratio"]), (&json!("host"), &json!(0.1)));
    assert!(!folder.path().join("run").exists());
}
