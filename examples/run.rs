//! A tour of the library, in a sandbox on the current folder: `cargo run --example run`.

use std::io::Write;
use std::time::Duration;

use cofferdam::{Command, Event, ExecutionPolicy, GlobalSandboxOptions, Reason, Session};

#[tokio::main]
async fn main() -> anyhow::Result<()> {
    tour(GlobalSandboxOptions::in_current_folder()?.with_settings()).await
}

/// Starts a session, runs four commands in four ways, and ends it.
pub async fn tour(options: GlobalSandboxOptions) -> anyhow::Result<()> {
    let session = Session::start(options).await?;
    let output = session.run(Command::shell("echo running on $SANDBOX")).await?;
    output.notices.iter().for_each(|notice| eprintln!("{notice}"));
    std::io::stdout().write_all(&output.stdout)?;

    let careful = Command::new("touch").args(["new-file"]).policy(ExecutionPolicy::new().read_only());
    let outcome = session.run(careful).await?.outcome;
    assert!(!outcome.success());
    for denial in outcome.denials {
        println!("{} was refused: {}", denial.target, denial.rule);
    }

    let ticks = Command::shell("while :; do echo tick; sleep 0.2; done").timeout(Duration::from_secs(1));
    let mut execution = session.spawn(ticks).await?;
    while let Some(event) = execution.next().await {
        match event {
            Event::Output(_, bytes) => std::io::stdout().write_all(&bytes)?,
            Event::Notice(notice) => eprintln!("{notice}"),
            _ => {}
        }
    }
    assert_eq!(execution.wait().await?.reason, Reason::Timeout);

    session.run(Command::shell("greeting=hello").in_shell("main")).await?;
    let output = session.run(Command::shell("echo $greeting").in_shell("main")).await?;
    assert_eq!(output.stdout, b"hello\n");

    session.close().await;
    Ok(())
}
