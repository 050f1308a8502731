//! The user's own proxy, which `*_SANDBOX_PROXY_COMMAND` starts on the host for a session's life.

use std::process::Stdio;
use std::time::{Duration, Instant};

use cofferdam_base::error::{Error, ErrorKind, Result};
use cofferdam_base::notice::{Notice, Observer};
use cofferdam_egress::USER_PROXY;
use cofferdam_os::names::SYSTEM;
use cofferdam_policy::settings::{Settings, Sourced};
use cofferdam_providers::{Diagnostics, process};
use tokio::net::TcpStream;
use tokio::process::Child;

use crate::state::State;

const LISTEN_TIMEOUT: Duration = Duration::from_secs(30);

/// Dropping this closes the tether's input, which ends the proxy.
pub(crate) struct ProxyCommand(Child);

impl ProxyCommand {
    pub(crate) async fn start(settings: &Settings, state: &State, observer: &Observer) -> Result<Option<Self>> {
        let Some(Sourced { value: line, origin }) = &settings.values.proxy_command else { return Ok(None) };
        if TcpStream::connect(USER_PROXY).await.is_ok() {
            observer(Notice::warning(format_args!(
                "{origin} was not run: what already listens on {USER_PROXY} is used as the proxy"
            )));
            return Ok(None);
        }
        let mut command = process::helper(&settings.host, state, Some(&settings.workspace)).await?;
        command.arg("tether").args(SYSTEM.shell(line)).current_dir(&settings.workspace);
        command.stdin(Stdio::piped()).stdout(Stdio::null()).stderr(Stdio::piped());
        let mut tether = process::start(command).await?;
        let diagnostics = Diagnostics::default();
        let listener = tokio::spawn(process::listen(tether.stderr.take(), diagnostics.clone()));
        let proxy = Self(tether);
        let began = Instant::now();
        while TcpStream::connect(USER_PROXY).await.is_err() {
            if listener.is_finished() || began.elapsed() > LISTEN_TIMEOUT {
                proxy.stop().await;
                let message =
                    format!("{origin}: the proxy did not come to listen on {USER_PROXY}: {}", diagnostics.text());
                return Err(Error::new(ErrorKind::Settings, message).with_remedy("check that command by hand"));
            }
            tokio::time::sleep(Duration::from_millis(10)).await;
        }
        Ok(Some(proxy))
    }

    pub(crate) async fn stop(mut self) {
        let _ = self.0.wait().await;
    }
}
