//! Splits a selector into tokens. Literals and names follow Java's syntax, as JMS asks.

use crate::Error;

#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Token {
    /// A keyword in upper case, or punctuation.
    Word(&'static str),
    Name(String),
    Text(String),
    /// Without its sign, so one more than fits an `i64` may still be valid.
    Integer(i128),
    Float(f64),
    End,
}

const KEYWORDS: [&str; 11] =
    ["AND", "BETWEEN", "ESCAPE", "FALSE", "IN", "IS", "LIKE", "NOT", "NULL", "OR", "TRUE"];
/// Longer ones first.
const PUNCTUATION: [&str; 13] =
    ["<>", "<=", ">=", "=", "<", ">", "+", "-", "*", "/", "(", ")", ","];

/// A token and its length in bytes, or what is wrong with it.
type Lexed = Result<(Token, usize), String>;

/// Gives each token with its offset in bytes. The last is `End`.
pub(crate) fn tokens(text: &str) -> Result<Vec<(Token, usize)>, Error> {
    let mut tokens = Vec::new();
    let mut rest = text.trim_start();
    while let Some(first) = rest.chars().next() {
        let offset = text.len() - rest.len();
        let digits = rest.strip_prefix('.').unwrap_or(rest);
        let lexed = match first {
            '\'' => quoted(rest, first, Token::Text),
            '"' => quoted(rest, first, Token::Name),
            _ if digits.starts_with(|c: char| c.is_ascii_digit()) => number(rest),
            _ if in_name(first) => Ok(name(rest)),
            _ => punctuation(rest, first),
        };
        let (token, length) = lexed.map_err(|problem| Error::at(text, offset, problem))?;
        tokens.push((token, offset));
        rest = rest[length..].trim_start();
    }
    tokens.push((Token::End, text.len()));
    Ok(tokens)
}

fn in_name(character: char) -> bool {
    character.is_alphanumeric() || matches!(character, '_' | '$')
}

fn name(rest: &str) -> (Token, usize) {
    let name = &rest[..rest.find(|c| !in_name(c)).unwrap_or(rest.len())];
    let keyword = KEYWORDS.into_iter().find(|keyword| keyword.eq_ignore_ascii_case(name));
    (keyword.map_or_else(|| Token::Name(name.to_owned()), Token::Word), name.len())
}

fn punctuation(rest: &str, first: char) -> Lexed {
    match PUNCTUATION.into_iter().find(|word| rest.starts_with(word)) {
        Some(word) => Ok((Token::Word(word), word.len())),
        None if rest.starts_with("!=") => Err("write <> for \"not equal\"".into()),
        None => Err(format!("{first:?} may stand only inside quotes")),
    }
}

/// A doubled quote stands for itself.
fn quoted(rest: &str, quote: char, token: fn(String) -> Token) -> Lexed {
    let mut content = String::new();
    let mut characters = rest.char_indices().skip(1).peekable();
    while let Some((at, character)) = characters.next() {
        if character == quote && characters.next_if(|&(_, next)| next == quote).is_none() {
            return Ok((token(content), at + 1));
        }
        content.push(character);
    }
    Err(format!("this {quote} is never closed"))
}

fn number(rest: &str) -> Lexed {
    let hexadecimal = rest.starts_with("0x") || rest.starts_with("0X");
    let ends = |&(at, character): &(usize, char)| match character {
        '+' | '-' => hexadecimal || !rest[..at].ends_with(['e', 'E']),
        _ => character != '.' && !in_name(character),
    };
    let literal = &rest[..rest.char_indices().find(ends).map_or(rest.len(), |(at, _)| at)];
    let whole = literal.strip_suffix(['l', 'L']).unwrap_or(literal);
    // Java reads hexadecimal and octal literals as bit patterns.
    let bits = |digits, radix| {
        u64::from_str_radix(digits, radix).ok().map(|bits| Token::Integer((bits as i64).into()))
    };
    let float = |value: Option<f64>| value.filter(|value| value.is_finite()).map(Token::Float);
    let token = if hexadecimal {
        bits(&whole[2..], 16)
    } else if whole.bytes().all(|byte| byte.is_ascii_digit()) {
        if whole.starts_with('0') { bits(whole, 8) } else { whole.parse().ok().map(Token::Integer) }
    } else if let Some(single) = literal.strip_suffix(['f', 'F']) {
        float(single.parse::<f32>().ok().map(f64::from))
    } else {
        float(literal.strip_suffix(['d', 'D']).unwrap_or(literal).parse().ok())
    };
    token.map(|token| (token, literal.len())).ok_or_else(|| format!("{literal} is not a number"))
}
