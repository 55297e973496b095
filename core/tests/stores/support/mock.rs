//! Loopback stand-ins for AWS, for the answers that the emulator never gives.

use std::sync::{Arc, Mutex};

use serde_json::{Value, json};
use tiny_http::{Request, Response, Server};

use super::variable;

/// Answers each request and its body as `script` says, and gives the server's URL.
pub fn serve(script: impl Fn(&Request, &str) -> (u16, String) + Send + 'static) -> String {
    let server = Server::http("127.0.0.1:0").unwrap();
    let url = format!("http://{}", server.server_addr());
    std::thread::spawn(move || {
        for mut request in server.incoming_requests() {
            let Ok(body) = std::io::read_to_string(request.as_reader()) else { continue };
            let (status, reply) = script(&request, &body);
            let _ = request.respond(Response::from_string(reply).with_status_code(status));
        }
    });
    url
}

pub fn header(request: &Request, name: &'static str) -> String {
    let header = request.headers().iter().find(|it| it.field.equiv(name));
    header.map(|header| header.value.to_string()).unwrap_or_default()
}

/// A DynamoDB that answers as `script` says. Gives its store URL, and its requests, each with its
/// `Authorization` header as one more field.
pub fn scripted(
    script: impl Fn(&Value) -> (u16, Value) + Send + 'static,
) -> (String, Arc<Mutex<Vec<Value>>>) {
    // The dummy keys must be in place.
    variable("TRIPWORD_TEST_DYNAMODB");
    let requests = Arc::new(Mutex::new(Vec::new()));
    let log = requests.clone();
    let endpoint = serve(move |request, body| {
        let Ok(mut body @ Value::Object(_)) = body.parse() else { return (400, String::new()) };
        body["Authorization"] = header(request, "Authorization").into();
        let (status, reply) = script(&body);
        log.lock().unwrap().push(body);
        (status, reply.to_string())
    });
    (format!("dynamodb://table?region=us-east-1&endpoint={endpoint}"), requests)
}

pub fn exception(name: &str, message: &str) -> (u16, Value) {
    (400, json!({"__type": format!("com.amazonaws.dynamodb.v20120810#{name}"), "message": message}))
}

pub fn keys(request: &Value) -> &[Value] {
    request["RequestItems"]["table"]["Keys"].as_array().unwrap()
}

/// A reply with an item for each key that is `served`.
pub fn partly_read(served: &[Value], left: &[Value]) -> (u16, Value) {
    let item =
        |key: &Value| json!({"name": key["name"], "version": {"N": "7"}, "record": {"S": "x"}});
    let items: Vec<_> = served.iter().map(item).collect();
    let left = if left.is_empty() { json!({}) } else { json!({"table": {"Keys": left}}) };
    (200, json!({"Responses": {"table": items}, "UnprocessedKeys": left}))
}
