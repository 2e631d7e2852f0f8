//! Parses a selector by recursive descent, and refuses operands that could never suit.

use fancy_regex::Regex;

use super::lexer::{self, BAD_NUMBER, Mistake, Token};
use super::{Comparison, DEPTH_MAX, Expression, Header, ORIGIN, Operator, PATTERNS_MAX, Selector};
use crate::base::IndexSet;

struct Parser {
    /// The next is the last.
    tokens: Vec<(usize, Token)>,
    depth: usize,
    patterns: usize,
    properties: IndexSet<Box<[u8]>>,
    headers: IndexSet<Header>,
}

/// What an expression is known to give.
#[derive(Clone, Copy, PartialEq)]
enum Type {
    Condition,
    Number,
    Text,
}

type Parsed = Result<Expression, Mistake>;
type Rule = fn(&mut Parser) -> Parsed;

const COMPARISONS: [(&str, Comparison); 6] = [
    ("=", Comparison::Equal),
    ("<>", Comparison::Unequal),
    ("<", Comparison::Less),
    ("<=", Comparison::AtMost),
    (">", Comparison::Greater),
    (">=", Comparison::AtLeast),
];
const HEADERS: [(&str, Header); 11] = [
    ("JMSDeliveryMode", Header::DeliveryMode),
    ("JMSPriority", Header::Priority),
    ("JMSMessageID", Header::MessageId),
    ("JMSCorrelationID", Header::CorrelationId),
    ("JMSTimestamp", Header::Timestamp),
    ("JMSExpiration", Header::Expiration),
    ("JMSType", Header::Type),
    ("JMSXUserID", Header::UserId),
    ("JMSXGroupID", Header::GroupId),
    ("JMSXGroupSeq", Header::GroupSequence),
    (ORIGIN, Header::Origin),
];
/// As properties, these would be null without a word.
const UNSELECTABLE: [&str; 5] =
    ["JMSDestination", "JMSReplyTo", "JMSRedelivered", "JMSDeliveryTime", "JMSXDeliveryCount"];

pub fn parse(text: &str) -> Result<Selector, Mistake> {
    let (depth, patterns, properties, headers) = Default::default();
    let mut parser = Parser { tokens: lexer::tokens(text)?, depth, patterns, properties, headers };
    parser.tokens.reverse();
    let condition = parser.typed(Type::Condition, Parser::any)?;
    match parser.next() {
        (_, Token::End) => {
            Ok(Selector { condition, properties: parser.properties, headers: parser.headers })
        }
        (at, _) => Err((at, "expected AND, OR or the end".into())),
    }
}

impl Parser {
    fn any(&mut self) -> Parsed {
        self.logic("OR", Self::all, Expression::Any)
    }

    fn all(&mut self) -> Parsed {
        self.logic("AND", Self::negation, Expression::All)
    }

    fn logic(&mut self, word: &str, part: Rule, join: fn(Vec<Expression>) -> Expression) -> Parsed {
        let (at, first) = (self.offset(), part(self)?);
        if !self.sees(word) {
            return Ok(first);
        }
        let mut parts = vec![require(Type::Condition, at, first)?];
        while self.takes(word) {
            parts.push(self.typed(Type::Condition, part)?);
        }
        Ok(join(parts))
    }

    fn negation(&mut self) -> Parsed {
        match self.sees("NOT") {
            true => self.nested(|it| it.typed(Type::Condition, Self::negation)).map(not),
            false => self.predicate(),
        }
    }

    fn predicate(&mut self) -> Parsed {
        let (at, left) = (self.offset(), self.sum()?);
        if let Some(comparison) = self.choice(&COMPARISONS) {
            let sides = match comparison {
                Comparison::Equal | Comparison::Unequal => [left, self.sum()?],
                _ => [require(Type::Number, at, left)?, self.typed(Type::Number, Self::sum)?],
            };
            return Ok(Expression::Compare(sides.into(), comparison));
        }
        let (is_about_null, is_negated) = (self.takes("IS"), self.takes("NOT"));
        let predicate = if is_about_null {
            self.expect("NULL")?;
            Expression::IsNull(left.into())
        } else if self.takes("BETWEEN") {
            let (left, low) =
                (require(Type::Number, at, left)?, self.typed(Type::Number, Self::sum)?);
            self.expect("AND")?;
            Expression::Between([left, low, self.typed(Type::Number, Self::sum)?].into())
        } else if self.takes("IN") {
            self.one_of(require(Type::Text, at, left)?)?
        } else if self.takes("LIKE") {
            Expression::Like(require(Type::Text, at, left)?.into(), self.pattern()?)
        } else if is_negated {
            return Err((self.offset(), "expected BETWEEN, IN or LIKE".into()));
        } else {
            left
        };
        Ok(if is_negated { not(predicate) } else { predicate })
    }

    fn one_of(&mut self, left: Expression) -> Parsed {
        self.expect("(")?;
        let mut texts = vec![self.text()?];
        while self.takes(",") {
            texts.push(self.text()?);
        }
        self.expect(")")?;
        Ok(Expression::In(left.into(), texts.iter().map(|text| text.as_bytes().into()).collect()))
    }

    /// As a regular expression, which takes linear time however the wildcards fall.
    fn pattern(&mut self) -> Result<Regex, Mistake> {
        let (at, pattern, mut escape) = (self.offset(), self.text()?, None);
        self.patterns += 1;
        if self.patterns > PATTERNS_MAX {
            return Err((at, format!("more than {PATTERNS_MAX} patterns")));
        } else if self.takes("ESCAPE") {
            let at = self.offset();
            escape = Some(self.text()?.parse().map_err(|_| (at, "expected one character".into()))?);
        }
        let (mut source, mut marks) = (String::from(r"(?s)\A"), pattern.chars());
        while let Some(mark) = marks.next() {
            let literal = |mark: char| fancy_regex::escape(&mark.to_string()).into_owned();
            source += &match mark {
                _ if Some(mark) == escape => {
                    literal(marks.next().ok_or((at, "a pattern that ends in its escape".into()))?)
                }
                '%' => ".*".into(),
                '_' => ".".into(),
                _ => literal(mark),
            };
        }
        Regex::new(&(source + r"\z")).map_err(|_| (at, "a pattern that is too large".into()))
    }

    fn sum(&mut self) -> Parsed {
        self.arithmetic(&[("+", Operator::Add), ("-", Operator::Subtract)], Self::product)
    }

    fn product(&mut self) -> Parsed {
        self.arithmetic(&[("*", Operator::Multiply), ("/", Operator::Divide)], Self::operand)
    }

    fn arithmetic(&mut self, operators: &[(&str, Operator)], part: Rule) -> Parsed {
        let (at, first, mut rest) = (self.offset(), part(self)?, Vec::new());
        while let Some(operator) = self.choice(operators) {
            rest.push((operator, self.typed(Type::Number, part)?));
        }
        match rest.is_empty() {
            true => Ok(first),
            false => Ok(Expression::Arithmetic(require(Type::Number, at, first)?.into(), rest)),
        }
    }

    fn operand(&mut self) -> Parsed {
        if let [.., (_, Token::Int(0x8000_0000_0000_0000)), (_, Token::Word("-"))] = self.tokens[..]
        {
            self.tokens.truncate(self.tokens.len() - 2);
            return Ok(Expression::Int(i64::MIN));
        } else if self.sees("(") {
            return self.nested(|it| it.any().and_then(|inner| it.expect(")").map(|()| inner)));
        } else if self.sees("+") || self.sees("-") {
            let sign = if self.sees("+") { Operator::Add } else { Operator::Subtract };
            let number = self.nested(|it| it.typed(Type::Number, Self::operand))?;
            return Ok(Expression::Arithmetic(Expression::Int(0).into(), vec![(sign, number)]));
        }
        match self.next() {
            (at, Token::Int(int)) => {
                int.try_into().map(Expression::Int).map_err(|_| (at, BAD_NUMBER.into()))
            }
            (_, Token::Float(float)) => Ok(Expression::Float(float)),
            (_, Token::Text(text)) => Ok(Expression::Text(text)),
            (_, Token::Word(word @ ("TRUE" | "FALSE"))) => Ok(Expression::Bool(word == "TRUE")),
            (at, Token::Identifier(name)) if UNSELECTABLE.contains(&&*name) => {
                Err((at, format!("{name} cannot be selected on")))
            }
            (_, Token::Identifier(name)) => match HEADERS.iter().find(|it| it.0 == name) {
                Some((_, header)) => Ok(Expression::Header(self.headers.insert_full(*header).0)),
                None => {
                    Ok(Expression::Property(self.properties.insert_full(name.as_bytes().into()).0))
                }
            },
            (at, _) => Err((at, "expected a value".into())),
        }
    }

    /// Takes the token that opens a level, and parses what is in it.
    fn nested(&mut self, inner: impl FnOnce(&mut Self) -> Parsed) -> Parsed {
        let (at, _) = self.next();
        if self.depth == DEPTH_MAX {
            return Err((at, format!("more than {DEPTH_MAX} levels of nesting")));
        }
        self.depth += 1;
        inner(self).inspect(|_| self.depth -= 1)
    }

    fn typed(&mut self, wanted: Type, rule: Rule) -> Parsed {
        require(wanted, self.offset(), rule(self)?)
    }

    fn text(&mut self) -> Result<String, Mistake> {
        match self.next() {
            (_, Token::Text(text)) => Ok(text),
            (at, _) => Err((at, "expected a string".into())),
        }
    }

    fn choice<T: Copy>(&mut self, of: &[(&str, T)]) -> Option<T> {
        of.iter().find(|(word, _)| self.takes(word)).map(|(_, choice)| *choice)
    }

    fn expect(&mut self, word: &str) -> Result<(), Mistake> {
        if self.takes(word) { Ok(()) } else { Err((self.offset(), format!("expected {word}"))) }
    }

    fn takes(&mut self, word: &str) -> bool {
        self.sees(word) && self.tokens.pop().is_some()
    }

    fn sees(&self, word: &str) -> bool {
        matches!(self.tokens.last(), Some((_, Token::Word(next))) if *next == word)
    }

    fn offset(&self) -> usize {
        self.tokens.last().map_or(0, |(at, _)| *at)
    }

    /// Whoever takes `End` stops there.
    fn next(&mut self) -> (usize, Token) {
        self.tokens.pop().unwrap_or((0, Token::End))
    }
}

fn not(condition: Expression) -> Expression {
    Expression::Not(condition.into())
}

fn require(wanted: Type, at: usize, expression: Expression) -> Parsed {
    let given = match expression {
        Expression::Property(_) | Expression::Header(_) => wanted,
        Expression::Int(_) | Expression::Float(_) | Expression::Arithmetic(..) => Type::Number,
        Expression::Text(_) => Type::Text,
        _ => Type::Condition,
    };
    let reason = match wanted {
        _ if given == wanted => return Ok(expression),
        Type::Condition => "expected a condition",
        Type::Number => "expected a number",
        Type::Text => "expected a string",
    };
    Err((at, reason.into()))
}
