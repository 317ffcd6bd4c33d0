//! Tests of access control in `mrstream ui`. The tests in tests/browser cover the pages.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::TcpStream;

use crate::support::TestDirectory;

#[test]
fn server_requires_token_and_loopback_host_header() {
    let directory = TestDirectory::with_files(&[("in", "x\n")]);
    directory.run_mrstream("in").assert_exit_code(0);
    let mut server = directory.spawn_mrstream("ui");
    let mut url = String::new();
    BufReader::new(server.0.stdout.as_mut().unwrap()).read_line(&mut url).unwrap();
    let (address, token) = url.trim().strip_prefix("http://").unwrap().split_once("/?token=").unwrap();
    assert!(address.starts_with("127.0.0.1:") && token.len() == 32);
    let get_status_code = |request: &str, host: &str| {
        let mut stream = TcpStream::connect(address).unwrap();
        let mut response = String::new();
        write!(stream, "{request} HTTP/1.1\r\nHost: {host}\r\nConnection: close\r\n\r\n").unwrap();
        stream.read_to_string(&mut response).unwrap();
        assert!(!response.to_lowercase().contains("set-cookie"));
        response[9..12].to_owned()
    };
    for path in ["/", "/api/jobs", "/api/jobs/1", "/api/jobs/last/logs/0"] {
        assert_eq!(get_status_code(&format!("GET {path}?token={token}"), address), "200");
        assert_eq!(get_status_code(&format!("GET {path}?token={token}"), "localhost:8000"), "200");
        for host in ["example.org", "localhost.example.org", "example.org@localhost", ""] {
            assert_eq!(get_status_code(&format!("GET {path}?token={token}"), host), "403", "{host}");
        }
        for query in ["", "?token=", &format!("?token={}", &token[..31])] {
            assert_eq!(get_status_code(&format!("GET {path}{query}"), address), "403");
        }
    }
    assert_eq!(["GET /nothing", "POST /api/jobs"].map(|request| get_status_code(request, address)), ["403"; 2]);
    assert_eq!(get_status_code(&format!("GET /api/jobs/..%2F1?token={token}"), address), "404");
    directory
        .run_mrstream(&format!("ui --port {}", &address[10..]))
        .assert_exit_code(1)
        .assert_stderr_contains("in use");
    server.0.kill().unwrap();
    server.wait();
}
