//! Servers on loopback, so that no case talks to another machine.

use std::io::{Read, Write};
use std::net::{Ipv4Addr, TcpListener, TcpStream};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::thread;

/// Answers every request with HTTP's 404, until it is dropped.
pub struct NotFoundServer {
    pub port: u16,
    stopped: Arc<AtomicBool>,
}

impl NotFoundServer {
    pub fn start() -> Self {
        let listener = TcpListener::bind((Ipv4Addr::LOCALHOST, 0)).expect("listen on loopback");
        let port = listener.local_addr().expect("read the port").port();
        let stopped = Arc::new(AtomicBool::new(false));
        let flag = stopped.clone();
        thread::spawn(move || {
            for mut client in listener.incoming().flatten() {
                if flag.load(Ordering::SeqCst) {
                    break;
                }
                if client.read(&mut [0; 8192]).is_ok() {
                    let _ = client.write_all(b"HTTP/1.0 404 Not Found\r\n\r\n");
                }
            }
        });
        Self { port, stopped }
    }
}

impl Drop for NotFoundServer {
    fn drop(&mut self) {
        self.stopped.store(true, Ordering::SeqCst);
        // Wakes the thread, which is waiting for a client.
        let _ = TcpStream::connect((Ipv4Addr::LOCALHOST, self.port));
    }
}
