//! The steps that carry files from one sandbox to another. They have a command's rights and no more.

mod listing;
mod pack;
mod permissions;
mod records;
mod scope;
#[cfg(test)]
mod tests;
mod unpack;

use std::io::{self, BufWriter, Read, Write};
use std::time::SystemTime;

use cofferdam_os::mountinfo;
use cofferdam_protocol::carry::{CarryRequest, CarryStep};
use cofferdam_protocol::{CHUNK, Input, ProcessAttributes, Program, Spawn};

use self::scope::Scope;
use crate::step::Step;

/// The guest's argument for [`run`].
pub(crate) const ROLE: &str = "carry";

/// The order that starts [`run`] in a new process.
pub(crate) fn spawn_order() -> Spawn {
    Spawn {
        program: Program::Direct(vec!["/proc/self/exe".into(), ROLE.into()]),
        cwd: "/".into(),
        env: Vec::new(),
        input: Input::Pipe,
        merges_output: false,
        attributes: ProcessAttributes::default(),
        shell: None,
        user: None,
    }
}

/// `request` as the first bytes of the input of [`run`].
pub(crate) fn encode(request: &CarryRequest) -> io::Result<Vec<u8>> {
    let mut bytes = Vec::new();
    records::write(&mut bytes, request)?;
    Ok(bytes)
}

/// Takes the step that standard input asks for.
pub(crate) fn run() -> io::Result<()> {
    let mut input = io::stdin().lock();
    let request: CarryRequest = records::read(&mut input)?;
    let table = std::fs::read(mountinfo::TABLE).step("read the table of mounts")?;
    let scope = Scope::new(&request.scope, mountinfo::parse(&table).map(|entry| entry.point));
    // Standard output itself would flush at every newline.
    let output = std::fs::File::from(rustix::io::dup(io::stdout())?);
    let mut output = BufWriter::with_capacity(CHUNK, output);
    take_step(request.step, &scope, &mut input, &mut output)?;
    output.flush()
}

fn take_step(step: CarryStep, scope: &Scope, input: &mut impl Read, output: &mut impl Write) -> io::Result<()> {
    match step {
        CarryStep::List => listing::print(scope, output),
        CarryStep::Pack { changed_within } => {
            let since = SystemTime::now().checked_sub(changed_within).unwrap_or(SystemTime::UNIX_EPOCH);
            pack::pack(scope, since, input, output)
        }
        CarryStep::Unpack => unpack::unpack(scope, input, output),
    }
}
