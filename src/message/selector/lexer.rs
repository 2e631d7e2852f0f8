//! Cuts a selector into tokens.

#[derive(Clone, Debug, PartialEq)]
pub enum Token {
    /// A keyword in capitals, or a sign.
    Word(&'static str),
    Identifier(String),
    Text(String),
    /// Without its sign, so the lowest integer is one too many.
    Int(u64),
    Float(f64),
    End,
}

/// The offset in bytes, and the reason.
pub type Mistake = (usize, String);

pub const BAD_NUMBER: &str = "a malformed or oversized number";
const KEYWORDS: [&str; 11] =
    ["AND", "OR", "NOT", "BETWEEN", "IN", "LIKE", "ESCAPE", "IS", "NULL", "TRUE", "FALSE"];
const SIGNS: [&str; 13] = ["<>", "<=", ">=", "<", ">", "=", "+", "-", "*", "/", "(", ")", ","];

/// Each with its offset. The last is `End`.
pub fn tokens(text: &str) -> Result<Vec<(usize, Token)>, Mistake> {
    let (mut tokens, mut rest) = (Vec::new(), text.trim_start());
    while let Some(first) = rest.chars().next() {
        let at = text.len() - rest.len();
        let (token, len) = token(first, rest).map_err(|reason| (at, reason))?;
        tokens.push((at, token));
        rest = rest[len..].trim_start();
    }
    tokens.push((text.len(), Token::End));
    Ok(tokens)
}

fn token(first: char, text: &str) -> Result<(Token, usize), String> {
    let is_in_name = |next: char| next.is_alphanumeric() || matches!(next, '_' | '$');
    match first {
        '\'' => quoted(first, text).map(|(text, len)| (Token::Text(text), len)),
        '"' => quoted(first, text).map(|(name, len)| (Token::Identifier(name), len)),
        '0'..='9' | '.' => number(text).ok_or_else(|| BAD_NUMBER.into()),
        _ if is_in_name(first) => {
            let name = text.split(|next| !is_in_name(next)).next().unwrap_or(text);
            let keyword = KEYWORDS.into_iter().find(|keyword| keyword.eq_ignore_ascii_case(name));
            Ok((keyword.map_or_else(|| Token::Identifier(name.into()), Token::Word), name.len()))
        }
        _ => match SIGNS.into_iter().find(|sign| text.starts_with(sign)) {
            Some(sign) => Ok((Token::Word(sign), sign.len())),
            None => Err(format!("unexpected '{}'", first.escape_debug())),
        },
    }
}

/// Two quotes stand for one.
fn quoted(quote: char, text: &str) -> Result<(String, usize), String> {
    let (mut contents, mut rest) = (String::new(), &text[1..]);
    loop {
        let (before, after) = rest.split_once(quote).ok_or("a quote that is never closed")?;
        contents.push_str(before);
        let Some(after) = after.strip_prefix(quote) else {
            return Ok((contents, text.len() - after.len()));
        };
        contents.push(quote);
        rest = after;
    }
}

/// As Java writes them.
fn number(text: &str) -> Option<(Token, usize)> {
    let is_hex = text.starts_with("0x") || text.starts_with("0X");
    let mut previous = 0;
    let is_in_number = |byte: &u8| {
        let follows_e = std::mem::replace(&mut previous, *byte).eq_ignore_ascii_case(&b'e');
        byte.is_ascii_alphanumeric()
            || *byte == b'.'
            || (follows_e && !is_hex && b"+-".contains(byte))
    };
    let literal = &text[..text.bytes().take_while(is_in_number).count()];
    let digits = literal.strip_suffix(['l', 'L']).unwrap_or(literal);
    let token = if is_hex {
        Token::Int(u64::from_str_radix(&digits[2..], 16).ok()?)
    } else if digits.bytes().all(|byte| byte.is_ascii_digit()) {
        Token::Int(u64::from_str_radix(digits, if digits.starts_with('0') { 8 } else { 10 }).ok()?)
    } else if let Some(float) = literal.strip_suffix(['f', 'F']) {
        Token::Float(float.parse::<f32>().ok()?.into())
    } else {
        Token::Float(literal.strip_suffix(['d', 'D']).unwrap_or(literal).parse().ok()?)
    };
    Some((token, literal.len()))
}
