//! The regular expressions of permissions and policies.

use std::sync::OnceLock;

use fancy_regex::{Expr, Regex, RegexBuilder};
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
/// In letters, with counted repeats written out.
const SIZE_MAX: usize = 20_000;
/// A class of characters, or a look-around, compiles to about as much as this many letters.
const CLASS_SIZE: usize = 40;
/// A search that backtracks more than this finds nothing.
const BACKTRACKS_MAX: usize = 20_000;

const TOO_COMPLEX: &str =
    "is too complex: it repeats too much, refers to its own groups, or nests look-arounds";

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
            let invalid = |error| {
                Refusal::Invalid(format!("{source:?} is not a regular expression: {error}"))
            };
            if size(&Expr::parse_tree(source).map_err(invalid)?.expr, false) > SIZE_MAX {
                return Err(Refusal::Invalid(format!("{source:?} {TOO_COMPLEX}")));
            }
            pattern.compile().map_err(invalid)?;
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

/// Bounds the time to compile it and to search with it, so that no pattern can stall a shard.
fn size(expr: &Expr, is_in_look_around: bool) -> usize {
    let parts = |is_inside| {
        expr.children_iter().map(|it| size(it, is_inside)).fold(1, usize::saturating_add)
    };
    match expr {
        Expr::Empty | Expr::Any { .. } | Expr::Assertion(_) | Expr::Literal { .. } => 1,
        Expr::Delegate { .. } => CLASS_SIZE,
        Expr::Concat(_) | Expr::Alt(_) | Expr::Group(_) | Expr::AtomicGroup(_) => {
            parts(is_in_look_around)
        }
        Expr::LookAround(..) if !is_in_look_around => parts(true).saturating_add(CLASS_SIZE),
        Expr::Repeat { lo, hi, .. } => {
            let copies = if *hi == usize::MAX { lo } else { hi };
            parts(is_in_look_around).saturating_mul(*copies.max(&1))
        }
        _ => usize::MAX,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn everyday_patterns_pass_and_costly_ones_are_refused() {
        for (source, name) in [
            (r"^(?!amq\.).*", "orders"),
            (r"^((?!-dlq).)*$", "orders"),
            (r"(?<!\.dlq)$", "orders"),
            (r"^[^.]{1,255}\.[0-9a-f]{32}$", "a.0123456789abcdef0123456789abcdef"),
        ] {
            assert!(Pattern::new(source).unwrap().is_match(name), "{source}");
        }
        let many_classes = r"(?=\w{100}|a)".repeat(20);
        for source in
            [r"(?:(?:(?=.)a{0}){30000}){30000}x", r"(?=(?:(?=.*a).)*)", r"(a)\1", &many_classes]
        {
            assert!(
                Pattern::new(source).unwrap_err().to_string().contains("too complex"),
                "{source}"
            );
        }
    }
}
