//! Runs two commands in one sandbox on the current folder: one collected, one streamed.
//!
//!     cargo run --example run

use std::io::Write;
use std::time::Duration;

use cofferdam::{Command, Event, GlobalSandboxOptions, Session};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    let session = Session::start(GlobalSandboxOptions::in_current_folder()?).await?;

    let output = session.run(Command::shell("echo running on $SANDBOX as $(id -un)")).await?;
    output.notices.iter().for_each(|notice| eprintln!("{notice}"));
    std::io::stdout().write_all(&output.stdout)?;

    let ticks = Command::shell("while :; do echo tick; sleep 0.2; done").timeout(Duration::from_secs(1));
    let mut execution = session.spawn(ticks).await?;
    while let Some(event) = execution.next().await {
        match event {
            Event::Output(_, bytes) => std::io::stdout().write_all(&bytes)?,
            Event::Notice(notice) => eprintln!("{notice}"),
            _ => {}
        }
    }
    println!("ended with {:?}", execution.wait().await?.reason);

    session.close().await;
    Ok(())
}
