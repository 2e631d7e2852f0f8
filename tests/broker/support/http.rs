//! Just enough HTTP for `/metrics` and for RabbitMQ's virtual hosts.

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use super::PATIENCE;

const GUEST: &str = "Basic Z3Vlc3Q6Z3Vlc3Q=";

/// Sends a request without a body, as `guest`, and returns the body of its successful response.
pub fn request(address: SocketAddr, method: &str, path: &str) -> String {
    let mut socket = TcpStream::connect(address).expect("the HTTP port accepts");
    socket.set_read_timeout(Some(PATIENCE)).unwrap();
    // HTTP/1.0 rules out chunks and keep-alive: the body is whatever precedes the close.
    let request = format!(
        "{method} {path} HTTP/1.0\r\nHost: {address}\r\nAuthorization: {GUEST}\r\n\
         Content-Type: application/json\r\nContent-Length: 0\r\nConnection: close\r\n\r\n"
    );
    socket.write_all(request.as_bytes()).unwrap();

    let mut response = BufReader::new(socket);
    let lines = response.by_ref().lines().map(Result::unwrap);
    let head: Vec<_> = lines.take_while(|line| !line.is_empty()).collect();
    assert!(head[0].contains(" 20"), "{method} {path}: {}", head[0]);
    std::io::read_to_string(response).unwrap()
}
