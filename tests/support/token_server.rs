//! A TLS server on loopback that wants a token, under the names `api.test` and `other.test`.

use std::path::PathBuf;

use super::{Call, Fixture, Running};

pub const TOKEN: &str = "ghp_Zq8Lw3Vn5Xc7Rb2Tk9Md4Hs6";

const SET_UP: &str = "new='openssl req -x509 -newkey ec -pkeyopt ec_paramgen_curve:prime256v1 -nodes -days 2'
$new -subj /CN=authority -keyout authority.key -out authority.pem -addext keyUsage=keyCertSign &&
$new -subj /CN=api.test -keyout server.key -out server.pem -CA authority.pem -CAkey authority.key \
    -addext subjectAltName=DNS:api.test,DNS:other.test,DNS:localhost -addext basicConstraints=CA:FALSE &&
git init -q --bare -b main repo.git && : > heard && exec python3 serve.py";

/// `token_server.py` has its paths.
pub struct TokenServer {
    pub port: u16,
    pub proxy_port: u16,
    /// The same API, without TLS.
    pub plain_port: u16,
    pub folder: PathBuf,
    _running: Running,
}

impl TokenServer {
    pub fn start(t: &Fixture) -> Self {
        let folder = t.root.join("server");
        t.write(folder.join("serve.py"), include_str!("token_server.py"));
        let mut running = t.host(SET_UP).env("TOKEN", TOKEN).dir(&folder).spawn();
        running.expect("ready");
        let ports: Vec<_> = t.read(folder.join("ports")).split_whitespace().map(|it| it.parse().unwrap()).collect();
        Self { port: ports[0], proxy_port: ports[1], plain_port: ports[2], folder, _running: running }
    }

    pub fn url(&self) -> String {
        format!("https://api.test:{}", self.port)
    }

    /// For `--secret`.
    pub fn route(&self, limits: &str) -> String {
        format!("TOKEN@api.test:{}{limits}", self.port)
    }

    /// The caller has the token, and trusts this server.
    pub fn caller(&self, call: Call) -> Call {
        call.env("TOKEN", TOKEN).env("SSL_CERT_FILE", self.folder.join("authority.pem"))
    }

    /// The same, and the call knows the server's names.
    pub fn known_to(&self, call: Call) -> Call {
        self.caller(call).loopback_names(&["api.test", "other.test"])
    }

    /// The heads of the requests since this was last asked.
    pub fn heard(&self) -> String {
        let heard = std::fs::read_to_string(self.folder.join("heard")).unwrap();
        std::fs::write(self.folder.join("heard"), "").unwrap();
        heard
    }
}
