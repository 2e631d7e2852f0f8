//! The rules of `src/lib.rs`: imports point one way, and the layers up to `shard` are pure.

use std::fs;
use std::path::{Path, PathBuf};

use proc_macro2::{TokenStream, TokenTree};

const LAST_PURE_LAYER: &str = "shard";

/// What a pure layer may not name. An entry matches anywhere in a path.
const IMPURE: [(&str, &[&str]); 6] = [
    ("sockets", &["TcpStream", "TcpListener", "UdpSocket", "ToSocketAddrs", "socket2"]),
    ("files", &["std::fs", "memmap2", "stdin", "stdout", "stderr", "println", "eprintln"]),
    ("threads", &["std::thread", "mpsc", "crossbeam", "Condvar"]),
    ("clocks", &["Instant", "SystemTime", "UNIX_EPOCH"]),
    ("async", &["async", "await", "std::future", "std::task", "futures_lite", "tokio"]),
    ("the system", &["std::os", "std::env", "std::process", "rustix", "libc"]),
];

#[test]
fn layers_import_only_from_those_listed_before_them() {
    let layers = layers();
    assert_none(|layer, path| {
        let named = path.strip_prefix("crate::")?.split("::").next()?;
        let mut later = layers.iter().skip_while(|name| *name != layer).skip(1);
        later.any(|name| name == named || named == "*").then_some("a later layer")
    });
}

#[test]
fn only_the_runtime_names_glommio() {
    assert_none(|layer, path| (layer != "runtime" && has(path, "glommio")).then_some("glommio"));
}

#[test]
fn pure_layers_do_no_io() {
    let layers = layers();
    let pure = &layers[..=layers.iter().position(|name| name == LAST_PURE_LAYER).unwrap()];
    assert_none(|layer, path| {
        let (what, _) =
            IMPURE.iter().find(|(_, names)| names.iter().any(|name| has(path, name)))?;
        pure.iter().any(|name| name == layer).then_some(what)
    });
}

#[test]
fn paths_are_found_in_groups_and_macros_but_not_in_comments_or_strings() {
    let source = r#"
        /// std::net
        use std::{io, time::{Duration, Instant}};
        use super::super::cli::*;
        mod tests { use super::super::super::shard; }
        assert!(crate::queue::ok(), "std::fs");
    "#;
    let mut found = Vec::new();
    collect(source.parse().unwrap(), "", 2, &mut found);
    found.retain(|path| path.contains("::"));
    let expected = [
        "std::io",
        "std::time::Duration",
        "std::time::Instant",
        "crate::cli::*",
        "crate::shard",
        "crate::queue::ok",
    ];
    assert_eq!(found, expected);
}

fn has(path: &str, part: &str) -> bool {
    format!("::{path}::").contains(&format!("::{part}::"))
}

fn src() -> PathBuf {
    Path::new(env!("CARGO_MANIFEST_DIR")).join("src")
}

fn layers() -> Vec<String> {
    let root = fs::read_to_string(src().join("lib.rs")).unwrap();
    let declarations = root.lines().map(|line| line.trim_start_matches("pub "));
    let names = declarations.filter_map(|line| line.strip_prefix("mod ")?.strip_suffix(';'));
    names.map(String::from).collect()
}

/// Shows `offence` each path that each layer names, and fails if it objects to any.
fn assert_none(offence: impl Fn(&str, &str) -> Option<&'static str>) {
    let mut offences = Vec::new();
    for layer in layers() {
        let files = [layer.clone(), format!("{layer}.rs")].map(|name| sources(&src().join(name)));
        assert!(files.iter().any(|found| !found.is_empty()), "{layer} has no files");
        for file in files.concat() {
            let name = file.strip_prefix(src()).unwrap();
            let depth = name.components().count() - usize::from(name.ends_with("mod.rs"));
            let mut paths = Vec::new();
            collect(fs::read_to_string(&file).unwrap().parse().unwrap(), "", depth, &mut paths);
            offences.extend(paths.iter().filter_map(|path| {
                Some(format!("src/{} names {}: {path}", name.display(), offence(&layer, path)?))
            }));
        }
    }
    assert!(offences.is_empty(), "\n{}", offences.join("\n"));
}

fn sources(path: &Path) -> Vec<PathBuf> {
    match fs::read_dir(path) {
        Ok(entries) => entries.flat_map(|entry| sources(&entry.unwrap().path())).collect(),
        Err(_) if path.is_file() && path.extension() == Some("rs".as_ref()) => vec![path.into()],
        Err(_) => Vec::new(),
    }
}

/// Finds every path and lone word, with `use` groups spelt out. `depth` is the number of `super`s
/// that lead from these tokens to the crate's root.
fn collect(tokens: TokenStream, prefix: &str, depth: usize, found: &mut Vec<String>) {
    let to_root = "super::".repeat(depth);
    let (mut path, mut previous_word) = (String::new(), String::new());
    // The semicolon ends the last path.
    for token in tokens.into_iter().chain(";".parse::<TokenStream>().unwrap()) {
        let is_open = path.ends_with("::");
        match &token {
            TokenTree::Punct(mark) if mark.as_char() == ':' && !path.is_empty() => path.push(':'),
            TokenTree::Punct(mark) if mark.as_char() == '*' && is_open => path.push('*'),
            TokenTree::Ident(word) if is_open => path += &word.to_string(),
            TokenTree::Group(group) if is_open => {
                collect(group.stream(), &(prefix.to_owned() + &path), depth, found);
                path.clear();
            }
            _ => {
                let whole = format!("{prefix}{}", path.trim_end_matches(':'));
                let rooted = whole.strip_prefix(&to_root).map(|rest| format!("crate::{rest}"));
                found.extend((!path.is_empty()).then(|| rooted.unwrap_or(whole)));
                let is_module = previous_word == "mod";
                previous_word = std::mem::take(&mut path);
                match token {
                    TokenTree::Ident(word) => path = word.to_string(),
                    TokenTree::Group(group) => {
                        collect(group.stream(), "", depth + usize::from(is_module), found);
                    }
                    _ => {}
                }
            }
        }
    }
}
