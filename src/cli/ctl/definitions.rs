//! Verbs that export and import definitions.

use std::fs::{self, File, Permissions};
use std::io::{self, Read, Write, stdin};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};

use hyper::Method;

use super::Outcome;
use super::call::Call;
use super::output::write_json;
use super::verb::{Verb, verb};

pub const VERBS: &[Verb] = &[
    verb(
        "export_definitions [-p] FILE",
        "Write all definitions, or one virtual host's, to a file or to - for standard output",
        export,
    ),
    verb(
        "import_definitions [-p] [FILE]",
        "Add the definitions in a file, or on standard input",
        import,
    ),
];

/// The file holds password hashes.
const PRIVATE: u32 = 0o600;

fn path(call: &Call) -> &'static str {
    if call.vhost.is_some() { "definitions/{vhost}" } else { "definitions" }
}

fn export(call: &Call) -> Outcome {
    let definitions = call.get(path(call))?;
    match call.text("FILE") {
        "-" => write_json(&definitions),
        file => {
            write_privately(file, &format!("{definitions:#}\n"))
                .map_err(|error| format!("cannot write {file}: {error}"))?;
            call.output.done()
        }
    }
}

fn write_privately(path: &str, text: &str) -> io::Result<()> {
    let mut file =
        File::options().write(true).create(true).truncate(false).mode(PRIVATE).open(path)?;
    // One that was there has its old mode. A device or a pipe is left as it is.
    if file.metadata()?.is_file() {
        file.set_permissions(Permissions::from_mode(PRIVATE))?;
        file.set_len(0)?;
    }
    file.write_all(text.as_bytes())
}

fn import(call: &Call) -> Outcome {
    let mut bytes = Vec::new();
    match call.optional("FILE") {
        None | Some("-") => drop(stdin().read_to_end(&mut bytes)?),
        Some(file) => bytes = fs::read(file).map_err(|e| format!("cannot read {file}: {e}"))?,
    }
    // The step before this one in a pipe has failed, and the API would call that a success.
    if bytes.is_empty() {
        return Err("there is nothing to import: the input is empty".into());
    }
    call.change(call.request(Method::POST, path(call))?.body(bytes.into()))
}
