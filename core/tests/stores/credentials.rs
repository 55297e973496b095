//! Where DynamoDB's credentials come from. Each source is tried in a process of its own.

use serde_json::json;
use tripword::Breaker;
use tripword::fleet::StoreErrorKind;

use crate::support::mock::*;
use crate::support::*;

const FAR_OFF: &str = "2099-01-01T00:00:00Z";

/// A store that takes only the key called `right`.
fn strict_store() -> String {
    let (url, _) = scripted(|request| match request["Authorization"].as_str().unwrap() {
        signature if signature.contains("Credential=right/") => partly_read(&[], &[]),
        _ => exception("ExpiredTokenException", "The token has expired"),
    });
    url
}

/// A proxy that leads nowhere: if a loopback endpoint were ignored, nothing would leave this machine.
fn dead_end() -> String {
    serve(|_, _| (502, String::new()))
}

/// Runs `test` with no keys in its environment, and `config` as its AWS configuration file.
fn without_keys(test: &str, config: &str, environment: &[(&str, &str)]) {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, config).unwrap();
    let own = [("AWS_ACCESS_KEY_ID", ""), ("AWS_CONFIG_FILE", file.path().to_str().unwrap())];
    in_child(&format!("credentials::{test}"), &[&own, environment].concat());
}

#[test]
#[ignore = "another test runs it, in a process of its own"]
fn child_reads() {
    assert_eq!(read(&mut *connect(&strict_store()), NAME), Ok(None));
}

#[test]
fn missing_credentials_or_region_say_so_and_show_no_token() {
    let url = variable("TRIPWORD_TEST_DYNAMODB");
    let fails = |url, setting, words| {
        in_child("support::child", &[("STORE", url), setting, ("SAYS", words)])
    };
    fails(&url, ("AWS_ACCESS_KEY_ID", ""), "has no credentials");
    fails(&url, ("AWS_SESSION_TOKEN", "hunter2\nhunter2"), "DynamoDB");
    let nowhere = url.replace("region=us-east-1&", "");
    fails(&nowhere, ("AWS_REGION", ""), "has no region");
}

#[test]
fn a_container_gives_keys_and_is_never_asked_through_a_proxy() {
    let agent = serve(|request, _| {
        assert_eq!(header(request, "Authorization"), "pod");
        let keys = json!({"AccessKeyId": "right", "SecretAccessKey": "test", "Token": "test", "Expiration": FAR_OFF});
        (200, keys.to_string())
    });
    let proxy = dead_end();
    let environment = [
        ("AWS_CONTAINER_CREDENTIALS_FULL_URI", &*agent),
        ("AWS_CONTAINER_AUTHORIZATION_TOKEN", "pod"),
        ("HTTP_PROXY", &proxy),
        ("HTTPS_PROXY", &proxy),
        ("NO_PROXY", ""),
        ("no_proxy", ""),
    ];
    without_keys("child_reads", "", &environment);
}

#[test]
fn a_web_identity_or_a_profile_assumes_a_role() {
    let sts = serve(|_, body| {
        let action = body.split('&').find_map(|pair| pair.strip_prefix("Action=")).unwrap();
        let keys = format!(
            "<AccessKeyId>right</AccessKeyId><SecretAccessKey>test</SecretAccessKey>\
             <SessionToken>test</SessionToken><Expiration>{FAR_OFF}</Expiration>"
        );
        let result = format!("<{action}Result><Credentials>{keys}</Credentials></{action}Result>");
        (200, format!("<{action}Response>{result}</{action}Response>"))
    });
    let (role, token) =
        ("arn:aws:iam::000000000000:role/test", tempfile::NamedTempFile::new().unwrap());
    std::fs::write(&token, "token").unwrap();
    let sts = ("AWS_ENDPOINT_URL_STS", &*sts);
    let dead_end = dead_end();
    let proxy = ("HTTPS_PROXY", &*dead_end);
    let identity = ("AWS_WEB_IDENTITY_TOKEN_FILE", token.path().to_str().unwrap());
    without_keys("child_reads", "", &[sts, proxy, identity, ("AWS_ROLE_ARN", role)]);

    let config = format!(
        "[profile app]\nrole_arn={role}\nsource_profile=base\n\
         [profile base]\naws_access_key_id=test\naws_secret_access_key=test\n"
    );
    without_keys("child_reads", &config, &[sts, proxy, ("AWS_PROFILE", "app")]);
}

#[test]
fn a_single_sign_on_session_gives_keys() {
    let portal = serve(|request, _| {
        assert_eq!(header(request, "x-amz-sso_bearer_token"), "token");
        let keys = json!({"accessKeyId": "right", "secretAccessKey": "test", "sessionToken": "test", "expiration": 4_000_000_000_000_u64});
        (200, json!({"roleCredentials": keys}).to_string())
    });
    let (home, dead_end) = (tempfile::tempdir().unwrap(), dead_end());
    let cache = home.path().join(".aws/sso/cache");
    std::fs::create_dir_all(&cache).unwrap();
    // The file is named by the SHA-1 of the start URL.
    let session = json!({"accessToken": "token", "expiresAt": FAR_OFF}).to_string();
    std::fs::write(cache.join("eb5e43e71ce87dd92ec58903d76debd8ee42aefd.json"), session).unwrap();
    let config = "[default]\nsso_start_url=https://127.0.0.1/start\nsso_region=us-east-1\n\
                  sso_account_id=000000000000\nsso_role_name=test\n";
    let environment = [
        ("HOME", home.path().to_str().unwrap()),
        ("AWS_ENDPOINT_URL_SSO", &portal),
        ("HTTPS_PROXY", &dead_end),
    ];
    without_keys("child_reads", config, &environment);
}

/// Runs `test` with a `credential_process` that gives `key` with no expiry after `seconds`. Gives
/// the number of times that it ran.
fn runs_of_process(test: &str, key: &str, seconds: u32) -> usize {
    let folder = tempfile::tempdir().unwrap();
    let [script, runs] = ["script", "runs"].map(|name| folder.path().join(name));
    let keys = json!({"Version": 1, "AccessKeyId": key, "SecretAccessKey": "test"});
    std::fs::write(&script, format!("echo >> {runs:?}; sleep {seconds}; echo '{keys}'")).unwrap();
    without_keys(test, &format!("[default]\ncredential_process=sh {}\n", script.display()), &[]);
    std::fs::read(runs).unwrap().len()
}

#[test]
fn a_slow_provider_is_waited_for_and_keys_without_an_expiry_are_fetched_once() {
    assert_eq!(runs_of_process("child_goes_on_calling", "right", 2), 1);
}

#[test]
#[ignore = "another test runs it, in a process of its own"]
fn child_goes_on_calling() {
    // A call waits for less time than the provider takes.
    let replica = Breaker::builder(NAME).fleet(&strict_store()).store_timeout(3 * SECOND / 2);
    let replica = replica.build().unwrap();
    replica.flush().unwrap();
    let started = std::time::Instant::now();
    eventually("it has been refreshed several times", || {
        replica.acquire().map(|permit| permit.success()).is_ok() && started.elapsed() > 3 * SECOND
    });
}

#[test]
fn keys_that_stay_refused_are_not_fetched_for_each_request() {
    let runs = runs_of_process("child_is_refused", "wrong", 0);
    assert!((2..10).contains(&runs), "{runs}");
}

#[test]
#[ignore = "another test runs it, in a process of its own"]
fn child_is_refused() {
    let mut store = connect(&strict_store());
    for _ in 0..20 {
        assert_eq!(read(&mut *store, NAME).unwrap_err().kind(), StoreErrorKind::Credentials);
    }
}

#[test]
fn keys_that_are_rotated_in_their_file_are_found() {
    without_keys("child_rotates_keys", "", &[]);
}

#[test]
#[ignore = "another test runs it, in a process of its own"]
fn child_rotates_keys() {
    let save = |key| {
        let profile = format!("[default]\naws_access_key_id={key}\naws_secret_access_key=test\n");
        std::fs::write(variable("AWS_CONFIG_FILE"), profile).unwrap();
    };
    save("old");
    let mut store = connect(&strict_store());
    assert_eq!(read(&mut *store, NAME).unwrap_err().kind(), StoreErrorKind::Credentials);
    save("right");
    assert_eq!(read(&mut *store, NAME), Ok(None));
}
