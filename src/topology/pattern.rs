//! The regular expressions of permissions and policies.

use std::sync::OnceLock;

use fancy_regex::{Regex, RegexBuilder};
use serde::{Deserialize, Serialize};

use crate::base::Refusal;

/// Searches anywhere in a name. It may look ahead and behind, as RabbitMQ's may.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Pattern {
    source: String,
    /// Compiled at first use, so that thousands of users do not slow a start.
    #[serde(skip)]
    regex: OnceLock<Option<Box<Regex>>>,
}

const SOURCE_LEN_MAX: usize = 16 << 10;
/// A search that needs more steps than this finds nothing, so that none can stall a shard.
const BACKTRACKS_MAX: usize = 20_000;

impl PartialEq for Pattern {
    fn eq(&self, other: &Self) -> bool {
        self.source == other.source
    }
}

impl Pattern {
    pub fn new(source: &str) -> Result<Self, Refusal> {
        let pattern = Self { source: source.into(), regex: OnceLock::new() };
        if source.len() > SOURCE_LEN_MAX {
            return Err(Refusal::Invalid(format!("a pattern is over {SOURCE_LEN_MAX} bytes")));
        } else if !pattern.matches_everything() {
            let invalid = |error| format!("{source:?} is not a regular expression: {error}");
            pattern.compile().map_err(|error| Refusal::Invalid(invalid(error)))?;
        }
        Ok(pattern)
    }

    pub fn everything() -> Self {
        Self { source: ".*".into(), regex: OnceLock::new() }
    }

    pub fn as_str(&self) -> &str {
        &self.source
    }

    pub fn matches_everything(&self) -> bool {
        matches!(self.as_str(), ".*" | "^.*" | "^.*$" | "^")
    }

    pub fn is_match(&self, text: &str) -> bool {
        let regex = || self.regex.get_or_init(|| self.compile().ok().map(Box::new)).as_ref();
        self.matches_everything()
            || regex().is_some_and(|regex| regex.is_match(text).unwrap_or(false))
    }

    fn compile(&self) -> Result<Regex, fancy_regex::Error> {
        RegexBuilder::new(&self.source).backtrack_limit(BACKTRACKS_MAX).build()
    }
}
