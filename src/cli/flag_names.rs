//! The engine's messages name options as Python's keywords. The command says them as its flags.

/// `message`, with each `keyword=value` whose keyword is among `flags` as `--keyword value`.
///
/// What stands in quotes is a user's text, and stays as it is.
pub(super) fn reworded(message: &str, flags: &[&str]) -> String {
    let mut said = String::new();
    let mut rest = message;
    while !rest.is_empty() {
        let word = &rest[..rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len())];
        let flag = word.replace('_', "-");
        let value = rest[word.len()..].strip_prefix('=').filter(|_| said.ends_with([' ', '(']) || said.is_empty());
        let taken = match value {
            Some(value) if flags.contains(&flag.as_str()) => {
                let (text, taken) = as_flag(&flag, value);
                said += &text;
                word.len() + 1 + taken
            }
            _ => 'word: {
                if let Some((options, taken)) = unwrapped(word, rest) {
                    said += &reworded(options, flags).replace(", --", " --");
                    break 'word taken;
                }
                // An apostrophe follows a letter, and a quote does not.
                let quoted = quoted(rest).filter(|_| !said.ends_with(char::is_alphanumeric));
                let taken = quoted.map_or(word.len().max(rest.chars().next().map_or(0, char::len_utf8)), str::len);
                said += &rest[..taken];
                taken
            }
        };
        rest = &rest[taken..];
    }
    said
}

/// The flag for a keyword, and how much of the `value` after it that takes the place of.
fn as_flag(flag: &str, value: &str) -> (String, usize) {
    match value.chars().next() {
        _ if value.starts_with("False") => (format!("--no-{flag}"), "False".len()),
        _ if value.starts_with("True") => (format!("--{flag}"), "True".len()),
        // The command spells lists and mappings otherwise, as its help shows.
        Some(open @ ('[' | '{')) => {
            (format!("--{flag}"), value.find(if open == '[' { ']' } else { '}' }).map_or(0, |end| end + 1))
        }
        Some(first) if matches!(first, '\'' | '-' | '.') || first.is_alphanumeric() => (format!("--{flag} "), 0),
        _ => (format!("--{flag}"), 0),
    }
}

/// The keywords in a `Pad(...)` or the like with which `text` starts, and its length. Flags need no such object.
fn unwrapped<'a>(word: &str, text: &'a str) -> Option<(&'a str, usize)> {
    let (open, close) = match word {
        "Pad" | "Windows" | "Pack" | "Image" | "Audio" if text[word.len()..].starts_with('(') => ("(", ')'),
        "pad" if text.starts_with("pad={") => (": ", '}'),
        _ => return None,
    };
    let end = text.find(close)?;
    Some((text[..end].split_once(open)?.1, end + 1))
}

/// The text in quotes that `text` starts with, with its quotes.
fn quoted(text: &str) -> Option<&str> {
    let quote = text.chars().next().filter(|first| matches!(first, '\'' | '"'))?;
    Some(&text[..text[1..].find(quote)? + 2])
}

#[cfg(test)]
mod tests {
    use super::reworded;

    #[test]
    fn keywords_become_flags_and_quoted_text_stays() {
        let flags = ["format", "split", "names", "tools", "min-past", "skip", "fill"];
        for (message, expected) in [
            ("choose one with split=, or pass a list", "choose one with --split, or pass a list"),
            ("pass format='csv:skip=1' or names=[...] if é", "pass --format 'csv:skip=1' or --names if é"),
            ("the series' rows: tools=False, min_past=3", "the series' rows: --no-tools, --min-past 3"),
            ("pad={'x': Pad(fill=-1)} or Windows(min_past=1, skip=2)", "--fill -1 or --min-past 1 --skip 2"),
            ("found 'a split=b' in data/split=train, x=1", "found 'a split=b' in data/split=train, x=1"),
        ] {
            assert_eq!(reworded(message, &flags), expected);
        }
    }
}
