//! Rewrites the Python keyword arguments in the engine's messages as command-line flags.

/// Replaces each `keyword=value` in `message` with `--keyword value`, if the keyword is one of `flags`.
///
/// Quoted text comes from the user, and is left unchanged.
pub(super) fn with_flag_names(message: &str, flags: &[&str]) -> String {
    let mut output = String::new();
    let mut rest = message;
    while !rest.is_empty() {
        let word = &rest[..rest.find(|c: char| !c.is_alphanumeric() && c != '_').unwrap_or(rest.len())];
        let flag = word.replace('_', "-");
        let value = rest[word.len()..].strip_prefix('=').filter(|_| output.ends_with([' ', '(']) || output.is_empty());
        let consumed = match value {
            Some(value) if flags.contains(&flag.as_str()) => {
                let (text, consumed) = as_flag(&flag, value);
                output += &text;
                word.len() + 1 + consumed
            }
            _ => 'word: {
                if let Some((options, consumed)) = unwrapped(word, rest) {
                    output += &with_flag_names(options, flags).replace(", --", " --");
                    break 'word consumed;
                }
                // An apostrophe follows a letter; an opening quote does not.
                let quoted = quoted(rest).filter(|_| !output.ends_with(char::is_alphanumeric));
                let consumed = quoted.map_or(word.len().max(rest.chars().next().map_or(0, char::len_utf8)), str::len);
                output += &rest[..consumed];
                consumed
            }
        };
        rest = &rest[consumed..];
    }
    output
}

/// Returns the flag for a keyword, and how many bytes of `value` the flag replaces.
fn as_flag(flag: &str, value: &str) -> (String, usize) {
    match value.chars().next() {
        _ if value.starts_with("False") => (format!("--no-{flag}"), "False".len()),
        _ if value.starts_with("True") => (format!("--{flag}"), "True".len()),
        // Lists and dicts have a different syntax on the command line, so their values are dropped.
        Some(open @ ('[' | '{')) => {
            (format!("--{flag}"), value.find(if open == '[' { ']' } else { '}' }).map_or(0, |end| end + 1))
        }
        Some(first) if matches!(first, '\'' | '-' | '.') || first.is_alphanumeric() => (format!("--{flag} "), 0),
        _ => (format!("--{flag}"), 0),
    }
}

/// If `text` starts with a call such as `Pad(...)`, returns its arguments and its length. Flags need no wrapper.
fn unwrapped<'a>(word: &str, text: &'a str) -> Option<(&'a str, usize)> {
    let (open, close) = match word {
        "Pad" | "Windows" | "Pack" | "Image" | "Audio" if text[word.len()..].starts_with('(') => ("(", ')'),
        "pad" if text.starts_with("pad={") => (": ", '}'),
        _ => return None,
    };
    let end = text.find(close)?;
    Some((text[..end].split_once(open)?.1, end + 1))
}

/// The quoted string at the start of `text`, including its quotes.
fn quoted(text: &str) -> Option<&str> {
    let quote = text.chars().next().filter(|first| matches!(first, '\'' | '"'))?;
    Some(&text[..text[1..].find(quote)? + 2])
}

#[cfg(test)]
mod tests {
    use super::with_flag_names;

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
            assert_eq!(with_flag_names(message, &flags), expected);
        }
    }
}
