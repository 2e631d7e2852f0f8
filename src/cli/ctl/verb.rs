//! A verb's entry in its table, and the command line that is made from it.

use clap::error::ErrorKind;
use clap::{Arg, ArgAction, ArgMatches, Command};

use super::call::Call;
use super::{Outcome, SUBJECTS};

pub struct Verb {
    /// Its name, then any of `NEEDED`, `[OPTIONAL]`, `[MANY...]`, `[--flag]`, `[--option=VALUE]`,
    /// and `[-p]` if it acts in a virtual host.
    pub usage: &'static str,
    pub about: &'static str,
    /// A listing's usual columns, then `|` and the others. Each is a field of the API's JSON, or
    /// `name=path/to/field`.
    pub columns: &'static str,
    pub run: fn(&Call) -> Outcome,
}

pub const fn verb(usage: &'static str, about: &'static str, run: fn(&Call) -> Outcome) -> Verb {
    Verb { usage, about, columns: "", run }
}

#[derive(Clone, Copy)]
pub struct Column {
    pub name: &'static str,
    pub path: &'static str,
}

/// The verb that was typed, with its arguments.
pub struct Invocation {
    pub verb: &'static Verb,
    pub arguments: ArgMatches,
}

pub fn all() -> impl Iterator<Item = &'static Verb> {
    SUBJECTS.into_iter().flatten()
}

impl Verb {
    pub const fn columns(self, columns: &'static str) -> Self {
        Self { columns, ..self }
    }

    pub fn name(&self) -> &'static str {
        self.usage.split_once(' ').map_or(self.usage, |(name, _)| name)
    }

    pub fn takes_vhost(&self) -> bool {
        self.usage.contains(VHOST_OPTION)
    }

    /// The usual ones, if none is named.
    pub fn pick_columns(&self, names: &[&str]) -> Result<Vec<Column>, String> {
        if names.is_empty() {
            return Ok(columns(self.columns.split('|').next().unwrap_or_default()).collect());
        }
        let names = names.iter().flat_map(|names| names.split(',')).filter(|name| !name.is_empty());
        let pick = |name| {
            columns(self.columns).find(|column| column.name == name).ok_or_else(|| {
                format!("{} has no column {name:?}, only {}", self.name(), self.column_names())
            })
        };
        names.map(pick).collect()
    }

    fn column_names(&self) -> String {
        columns(self.columns).map(|column| column.name).collect::<Vec<_>>().join(", ")
    }

    fn command(&self) -> Command {
        let words = self.usage.split(' ').skip(1).filter(|word| *word != VHOST_OPTION);
        let usage = self.usage.replace(VHOST_OPTION, "[-p VHOST]");
        let command = Command::new(self.name()).about(self.about).args(words.map(argument));
        let command = command.override_usage(format!("leveret ctl {usage}"));
        match self.columns {
            "" => command,
            _ => command.after_help(format!("Columns: {}", self.column_names())),
        }
    }
}

const VHOST_OPTION: &str = "[-p]";

fn columns(list: &'static str) -> impl Iterator<Item = Column> {
    list.split_whitespace().filter(|word| *word != "|").map(|word| {
        let (name, path) = word.split_once('=').unwrap_or((word, word));
        Column { name, path }
    })
}

fn argument(word: &'static str) -> Arg {
    let bare = word.trim_matches(['[', ']', '.']);
    let argument = match bare.strip_prefix("--").map(|option| (option, option.split_once('='))) {
        Some((flag, None)) => return Arg::new(flag).long(flag).action(ArgAction::SetTrue),
        Some((_, Some((option, value)))) => Arg::new(option).long(option).value_name(value),
        None if word.ends_with("...]") => Arg::new(bare).action(ArgAction::Append),
        None => Arg::new(bare).required(bare == word),
    };
    argument.allow_negative_numbers(true)
}

impl clap::FromArgMatches for Invocation {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let found = matches.subcommand().and_then(|(name, arguments)| {
            Some(Self {
                verb: all().find(|verb| verb.name() == name)?,
                arguments: arguments.clone(),
            })
        });
        found.ok_or_else(|| clap::Error::new(ErrorKind::MissingSubcommand))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|new| *self = new)
    }
}

impl clap::Subcommand for Invocation {
    fn augment_subcommands(command: Command) -> Command {
        command.subcommands(all().map(Verb::command))
    }

    fn augment_subcommands_for_update(command: Command) -> Command {
        Self::augment_subcommands(command)
    }

    fn has_subcommand(name: &str) -> bool {
        all().any(|verb| verb.name() == name)
    }
}
