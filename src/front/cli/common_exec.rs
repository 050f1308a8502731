//! Reading the everyday forms of `cofferdam exec`, for which building clap's parser takes a sixth of the call.

use std::ffi::OsString;

use super::exec::Args;
use crate::front::api::options::Workspace;

/// None unless clap would certainly read the same from `words`.
pub(crate) fn read(mut words: impl Iterator<Item = OsString>) -> Option<(Workspace, Args)> {
    words.next().filter(|first| first == "exec")?;
    let (mut workspace, mut args, mut seen) = (Workspace::default(), Args::default(), Vec::new());
    let (what, rest) = (&mut args.what, &mut args.rest);
    while let Some(flag) = words.next() {
        let mut value = || words.next().filter(|it| it.as_encoded_bytes().first().is_some_and(|&first| first != b'-'));
        match flag.to_str().filter(|_| !seen.contains(&flag))? {
            "--" => what.words.extend(&mut words),
            "-c" => what.line = Some(value()?),
            "-C" => workspace.workspace = Some(value()?.into()),
            "--within-repository" => workspace.within_repository = true,
            "--session" => rest.session.name = value()?.into_string().ok()?,
            "--shell" => args.shell = Some(value()?.into_string().ok()?),
            "--cwd" => rest.how.cwd = Some(value()?.into()),
            "--approved" => rest.how.approved = true,
            "--mode" => rest.sandbox.mode = Some(value()?.to_str()?.parse().ok()?),
            "--for-agent" => rest.agent.for_agent = true,
            "--prelude" if rest.agent.for_agent => rest.agent.prelude = Some(value()?.into_string().ok()?),
            "--folder-file" if rest.agent.for_agent => rest.agent.folder_file = Some(value()?.into()),
            _ => return None,
        }
        seen.push(flag);
    }
    (what.line.is_some() == what.words.is_empty()).then_some((workspace, args))
}

#[cfg(test)]
mod tests {
    use clap::Parser;
    use proptest::prelude::*;
    use proptest::test_runner::RngSeed;

    use super::super::{Action, Cli};
    use super::*;

    const FLAGS: &str = "(,(-C|--session|--shell|--cwd|--prelude|--folder-file),(a|b|-x|)|,--mode,(plan|a)\
        |,--(within-repository|approved|for-agent)){0,4}(,-c,(a|-x))?(,--(,a|,--|,-c|,){0,3})?";

    fn is_read_as_by_clap(line: &str) -> bool {
        let Some(ours) = read(line.split(',').map(OsString::from)) else { return false };
        let Ok(Cli { workspace, action: Action::Exec(args), .. }) =
            Cli::try_parse_from(["x"].into_iter().chain(line.split(',')))
        else {
            panic!("clap refuses {line}");
        };
        assert_eq!(format!("{ours:?}"), format!("{:?}", (workspace, args)));
        true
    }

    #[test]
    fn the_lines_of_users_and_of_hooks_are_read() {
        assert!(is_read_as_by_clap("exec,--,true") && is_read_as_by_clap("exec,--shell,main,-c,ls"));
        assert!(is_read_as_by_clap(
            "exec,--within-repository,-C,/p,--for-agent,--session,s,--mode,yolo,--cwd,/p,-c,ls"
        ));
        assert!(!is_read_as_by_clap("exec,--read-only,--,true") && !is_read_as_by_clap("run,--,true"));
    }

    proptest! {
        #![proptest_config(ProptestConfig { rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..Default::default() })]

        #[test]
        fn nothing_is_read_otherwise_than_by_clap(flags in FLAGS) {
            is_read_as_by_clap(&format!("exec{flags}"));
        }
    }
}
