//! Where settings come from: a TOML file, variables and flags.

use serde::Deserialize;
use toml::de::{DeTable, DeValue, ValueDeserializer};

use super::{Config, SETTINGS, Secret};

#[derive(Debug, PartialEq, thiserror::Error)]
pub enum ConfigError {
    #[error("{place}: unknown setting {key:?}; docs/configuration.md lists them all")]
    UnknownKey { place: String, key: String },
    #[error("{place}: {key} is {value:?}, but must be {expected}")]
    BadValue { place: String, key: String, value: String, expected: String },
    #[error("{place}: {reason}, in {line:?}")]
    Syntax { place: String, reason: String, line: String },
    #[error("{what} needs {needs}")]
    Incomplete { what: &'static str, needs: &'static str },
}

const VARIABLE_PREFIX: &str = "LEVERET_";
const SHOVELS: &str = "shovels.";

impl Config {
    /// `place` says where the setting was written, for the error.
    pub fn set(&mut self, place: &str, key: &str, value: &str) -> Result<(), ConfigError> {
        let (place, key) = (place.to_owned(), key.to_owned());
        let Some((_, setter)) = SETTINGS.iter().find(|(known, _)| *known == key) else {
            return Err(ConfigError::UnknownKey { place, key });
        };
        setter(self, value.trim()).map_err(|expected| {
            let value = value.to_owned();
            ConfigError::BadValue { place, key, value, expected }
        })
    }

    /// `limits.message_size` is `LEVERET_LIMITS_MESSAGE_SIZE`. Other programs' variables pass.
    pub fn set_from_variable(&mut self, name: &str, value: &str) -> Result<(), ConfigError> {
        let Some(suffix) = name.strip_prefix(VARIABLE_PREFIX) else { return Ok(()) };
        let mut keys = SETTINGS.iter().map(|(key, _)| *key);
        match keys.find(|key| key.replace('.', "_").to_uppercase() == suffix) {
            Some(key) => self.set(name, key, value),
            None if suffix.starts_with("CTL_") || is_service_link(suffix) => Ok(()),
            None => Err(ConfigError::UnknownKey { place: "environment".into(), key: name.into() }),
        }
    }

    pub fn set_from_toml(&mut self, file: &str, text: &str) -> Result<(), ConfigError> {
        let source = Source { file, text };
        let table = DeTable::parse(text).map_err(|error| {
            let offset = error.span().map_or(0, |span| span.start);
            let line = text.lines().nth(source.line(offset) - 1).unwrap_or_default();
            let line = without_secret(line, line);
            let reason = error.message().to_owned();
            ConfigError::Syntax { place: source.place(offset), reason, line }
        })?;
        self.set_from_table(&source, "", table.get_ref())
    }

    fn set_from_table(
        &mut self,
        source: &Source<'_>,
        prefix: &str,
        table: &DeTable<'_>,
    ) -> Result<(), ConfigError> {
        for (key, value) in table {
            let place = source.place(key.span().start);
            let key = format!("{prefix}{}", key.get_ref());
            match value.get_ref() {
                DeValue::Table(_) if prefix == SHOVELS => {
                    let json =
                        serde_json::Value::deserialize(ValueDeserializer::from(value.clone()));
                    let json = Secret(json.unwrap_or_default().to_string());
                    self.shovels.insert(key[prefix.len()..].into(), json);
                }
                DeValue::Table(table) => self.set_from_table(source, &format!("{key}."), table)?,
                DeValue::String(text) => self.set(&place, &key, text)?,
                DeValue::Integer(number) => self.set(&place, &key, &number.to_string())?,
                _ => {
                    let value = without_secret(&key, &source.text[value.span()]);
                    let expected = "a string or a whole number".to_owned();
                    return Err(ConfigError::BadValue { place, key, value, expected });
                }
            }
        }
        Ok(())
    }
}

/// For quoting `text` in an error, which may be logged.
fn without_secret(key: &str, text: &str) -> String {
    let is_secret = ["passw", "secret"].iter().any(|word| key.to_lowercase().contains(word));
    if is_secret || text.contains('@') { "<hidden>" } else { text }.to_owned()
}

/// Kubernetes gives every pod such variables for a service named `leveret` or `leveret-…`.
fn is_service_link(suffix: &str) -> bool {
    suffix.split('_').any(|word| matches!(word, "PORT" | "SERVICE"))
}

struct Source<'a> {
    file: &'a str,
    text: &'a str,
}

impl Source<'_> {
    fn line(&self, offset: usize) -> usize {
        1 + self.text.bytes().take(offset).filter(|byte| *byte == b'\n').count()
    }

    fn place(&self, offset: usize) -> String {
        format!("{}, line {}", self.file, self.line(offset))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn read(text: &str) -> Result<Config, String> {
        let mut config = Config::default();
        config.set_from_toml("a.toml", text).map_err(|error| error.to_string())?;
        Ok(config)
    }

    #[test]
    fn a_file_saved_on_windows_reads_as_the_clean_one() {
        let clean = read("shards = 3\n[limits]\nmessage_size = \"1MiB\"\n").unwrap();
        assert_eq!((clean.shards, clean.limits.message_size), (Some(3), 1 << 20));
        assert_eq!(read("\u{feff}shards=3\r\n\tlimits.message_size = 1_048_576"), Ok(clean));
    }

    #[test]
    fn mistakes_are_named_with_their_line() {
        let unknown = read("\n[limits]\nmesage_size = 1").unwrap_err();
        assert!(unknown.starts_with("a.toml, line 3: unknown setting \"limits.mesage_size\""));
        let bad = read("shards = 0").unwrap_err();
        assert_eq!(
            bad,
            "a.toml, line 1: shards is \"0\", but must be a whole number from 1 to 1024"
        );
        let syntax = read("\nshards = many").unwrap_err();
        assert!(syntax.starts_with("a.toml, line 2: ") && syntax.ends_with("\"shards = many\""));
    }

    #[test]
    fn variables_name_settings_and_misspelt_ones_are_refused() {
        let mut config = Config::default();
        config.set_from_variable("LEVERET_LIMITS_TABLE_DEPTH", "9").unwrap();
        config.set_from_variable("LEVERET_SERVICE_HOST", "10.0.0.1").unwrap();
        assert_eq!(config.limits.table_depth, 9);
        assert!(config.set_from_variable("LEVERET_SHARD", "2").is_err());
    }

    #[test]
    fn the_manual_lists_every_setting() {
        let manual = include_str!("../../docs/configuration.md");
        for (key, _) in SETTINGS {
            assert!(manual.contains(&format!("`{key}`")), "{key} is missing");
        }
    }
}
