//! Decides which words of an expression are keywords, so that `user`, `date`, `case` and `end` can be columns.

use sqlparser::keywords::Keyword::{self, *};
use sqlparser::tokenizer::{Token, TokenWithSpan};

use crate::error::{Result, bail};

/// The maximum number of names and operators. A chain parses to a tree of that depth, which is dropped recursively.
pub(super) const MAX_TERMS: usize = 20_000;

const CONSTANTS: [Keyword; 3] = [NULL, TRUE, FALSE];
/// These are keywords only after a value.
const INFIX: [Keyword; 14] = [AND, OR, NOT, IS, IN, BETWEEN, LIKE, ILIKE, ESCAPE, WHEN, THEN, ELSE, END, AS];

/// Quotes every word that is not a keyword of our grammar, and rejects unsupported tokens.
pub(super) fn restrict(mut tokens: Vec<TokenWithSpan>) -> Result<Vec<TokenWithSpan>> {
    tokens.retain(|token| !matches!(token.token, Token::Whitespace(_)));
    let mut output = Vec::<TokenWithSpan>::new();
    let mut terms = 0;
    let mut follows_value = false;
    let mut tokens = tokens.into_iter().peekable();
    while let Some(mut token) = tokens.next() {
        let last = output.last().map_or(&Token::EOF, |last| &last.token);
        let next = tokens.peek().map_or(&Token::EOF, |next| &next.token);
        let is_item = match &token.token {
            Token::Number(..) | Token::SingleQuotedString(_) | Token::Comma | Token::RParen => true,
            Token::Minus | Token::Plus => *last == Token::Comma,
            _ => false,
        };
        terms += usize::from(!is_item);
        match &mut token.token {
            // `DOUBLE PRECISION`
            Token::Word(word) if follows_value && word.keyword == PRECISION => continue,
            Token::Word(word)
                if word.keyword == INTERVAL && matches!(next, Token::Number(..) | Token::SingleQuotedString(_)) =>
            {
                bail!(Value, "has no INTERVAL; use seconds, as in epoch(b - a) > 3600 or to_timestamp(epoch(a) + 3600)")
            }
            Token::Word(word) if is_keyword(word.keyword, last, next, follows_value) => {
                follows_value =
                    CONSTANTS.contains(&word.keyword) || word.keyword == END || (word.keyword == NOT && follows_value);
            }
            Token::Word(word) => {
                word.keyword = NoKeyword;
                word.quote_style = word.quote_style.or(Some('`'));
                follows_value = true;
            }
            Token::Number(..) | Token::SingleQuotedString(_) | Token::RParen => follows_value = true,
            Token::Mul if *next != Token::Mul => follows_value = false,
            Token::Mul | Token::Caret => bail!(Value, "has no operator for powers; write pow(x, 2)"),
            // The parser gives `||` the precedence of `*`, and `|` the one that `||` has in DuckDB.
            Token::StringConcat => {
                token.token = Token::Pipe;
                follows_value = false;
            }
            Token::Eq | Token::DoubleEq | Token::Neq | Token::Lt | Token::LtEq | Token::Gt | Token::GtEq => {
                follows_value = false
            }
            Token::Minus | Token::Plus | Token::Div | Token::DuckIntDiv | Token::Mod => follows_value = false,
            Token::Comma | Token::LParen | Token::Period | Token::DoubleColon => follows_value = false,
            Token::Ampersand | Token::Overlap | Token::Pipe => {
                bail!(Value, "joins conditions with AND and OR, but found '{}'", token.token)
            }
            other => bail!(Value, "takes a SQL expression, but found '{other}'"),
        }
        output.push(token);
    }
    if terms > MAX_TERMS {
        bail!(Limit, "has more than {MAX_TERMS} names and operators; IN (...) takes any number of values");
    }
    Ok(output)
}

fn keyword_of(token: &Token) -> Keyword {
    if let Token::Word(word) = token { word.keyword } else { NoKeyword }
}

fn is_keyword(word: Keyword, last: &Token, next: &Token, follows_value: bool) -> bool {
    match word {
        _ if *last == Token::Period => false,
        _ if follows_value => INFIX.contains(&word) || CONSTANTS.contains(&word),
        NOT | NULL | TRUE | FALSE => true,
        DATE | TIME | TIMESTAMP => matches!(next, Token::SingleQuotedString(_)),
        CAST | TRY_CAST => *next == Token::LParen,
        CASE => match next {
            Token::Word(next) => next.keyword == WHEN || !INFIX.contains(&next.keyword),
            other => matches!(other, Token::Number(..) | Token::SingleQuotedString(_) | Token::LParen),
        },
        WHEN => keyword_of(last) == CASE,
        DISTINCT => keyword_of(next) == FROM,
        FROM => keyword_of(last) == DISTINCT,
        _ => false,
    }
}
