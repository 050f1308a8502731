//! `cofferdam build`.

use anyhow::Result;
use cofferdam::{BuildOptions, Network, ProviderChoice};

use crate::front::api::options::Workspace;
use crate::front::stdio::print;
use crate::front::stdio::signals::Signals;

#[derive(clap::Args)]
pub(crate) struct Args {
    /// One of Cofferdam's own images [default: the project's Dockerfile, else sandbox]
    #[arg(value_parser = ["sandbox", "node", "python", "rust"])]
    variant: Option<String>,
    /// Look for newer base images
    #[arg(long)]
    pull: bool,
    /// Run every step again
    #[arg(long)]
    no_cache: bool,
    /// auto, docker or podman
    #[arg(long, value_name = "NAME")]
    provider: Option<String>,
    /// The network of the build's steps [default: the engine's]
    #[arg(long, value_name = "NETWORK")]
    build_network: Option<String>,
}

pub(crate) async fn build(workspace: &Workspace, args: Args) -> Result<u8> {
    let provider = args.provider.as_deref().map(str::parse::<ProviderChoice>).transpose()?;
    let network = args.build_network.as_deref().map(str::parse::<Network>).transpose()?;
    let mut options = workspace.options()?;
    if let Some(provider) = provider {
        options = options.provider(provider);
    }
    if let Some(network) = network {
        options = options.build_network(network);
    }
    let mut build = BuildOptions::default();
    build.variant = args.variant;
    build.pull = args.pull;
    build.no_cache = args.no_cache;
    match Signals::listen()?.unless_interrupted(cofferdam::build(options, build, print::notice)).await {
        Ok(name) => print::line(name?),
        Err(status) => return Ok(status),
    }
    Ok(0)
}
