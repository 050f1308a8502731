//! `cofferdam doctor`: what works on this machine, found by trying it.

mod attempt;
mod proofs;
mod report;
mod scratch;
mod trials;

use anyhow::{Context, Result};
use cofferdam::{Agent, GlobalSandboxOptions, ProviderKind, Session};
use cofferdam_os::names::SYSTEM;

use self::report::{Finding, Report, Status};
use self::scratch::Scratch;
use super::init;
use crate::front::api::options::{SandboxFlags, Workspace};
use crate::front::stdio::print;
use crate::front::stdio::signals::Signals;
use crate::front::stdio::temporary_session::clean_up_interrupted;

const SEATBELT_DIFFERS: &str = "Seatbelt has no mounts or namespaces: home and TMPDIR are session folders, /tmp and \
    loopback are the host's, limits are refused, and ending a command's descendants is best effort";

#[derive(clap::Args)]
pub(super) struct Args {
    /// Print a JSON object
    #[arg(long)]
    json: bool,
    #[command(flatten)]
    sandbox: SandboxFlags,
}

pub(super) async fn doctor(workspace: &Workspace, args: &Args) -> Result<u8> {
    let mut signals = Signals::listen()?;
    let project = workspace.options().ok();
    let scratch = Scratch::create(project.as_ref().map(GlobalSandboxOptions::workspace))?;
    if project.is_none() {
        // The home folder is no project, but a likely place to ask from.
        std::env::set_current_dir(scratch.project()).context("cannot enter the scratch project")?;
    }
    let options = attempt::with_secret(args.sandbox.options(workspace)?);
    let report = match signals.unless_interrupted(examine(&options, &scratch)).await {
        Ok(report) => report,
        Err(status) => {
            clean_up_interrupted(&options).await?;
            return Ok(status);
        }
    };
    if args.json {
        print::line(serde_json::to_string(&report)?);
    } else {
        report.print();
    }
    Ok(u8::from(!report.ok))
}

async fn examine(options: &GlobalSandboxOptions, scratch: &Scratch) -> Report {
    let mut report = Report::default();
    let mut working = None;
    let (sender, notices) = std::sync::mpsc::channel();
    let observer = move |notice| {
        let _ = sender.send(notice);
    };
    match Session::start_observed(options.clone(), observer).await {
        Ok(session) => {
            report.notes.extend(notices.try_iter().map(|notice| notice.to_string()));
            let info = session.info().clone();
            working = Some(info.provider);
            let detail = info.image.as_ref().map(|image| format!("with the image {image}"));
            report.selected = Some(Finding { detail, ..Finding::new(info.provider, Status::Ok) });
            // The scratch project lacks the settings files that may have chosen these.
            let pinned = options.clone().provider(info.provider).image(info.image.as_deref().unwrap_or("host"));
            let in_scratch = pinned.clone().with_workspace(scratch.project());
            // The proofs are scripts for a POSIX shell.
            let has_shell = info.is_copy || !SYSTEM.is_windows();
            report.proofs = match info.provider {
                _ if has_shell => proofs::around_project(&session, &pinned, scratch).await,
                ProviderKind::Windows => vec![Finding::new("the tests that every start makes", Status::Blocked)],
                _ => vec![Finding::new("anything", Status::Failed).because("there is no sandbox")],
            };
            report.notes.extend(session.close().await.iter().map(ToString::to_string));
            if has_shell {
                report.proofs.extend(proofs::in_project(&in_scratch, scratch).await);
            }
            report.proofs.extend(proofs::of_hooks(options, scratch));
            report.limits = trials::limits(&in_scratch).await;
        }
        Err(error) => report.selected = Some(Finding::of_error("sandbox", Status::Failed, &error)),
    }
    report.providers = trials::providers(scratch, working).await;
    report.notes.extend(Agent::ALL.iter().flat_map(|agent| init::conflicts(*agent, options)));
    if SYSTEM.is_macos() {
        report.notes.push(SEATBELT_DIFFERS.to_owned());
    }
    report.ok = report.selected.iter().chain(&report.proofs).all(|finding| finding.status != Status::Failed);
    report
}
