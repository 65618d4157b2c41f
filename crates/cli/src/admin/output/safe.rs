//! Makes text that others chose harmless to a terminal.

/// Escapes whatever could move the cursor, end the line or reorder the text.
pub fn line(text: &str) -> String {
    escape(text, |c, out| match c {
        '\n' | '\r' | '\t' => out.extend(c.escape_default()),
        '\0'..='\x7f' => out.push_str(&format!("\\x{:02x}", u32::from(c))),
        _ => out.extend(c.escape_unicode()),
    })
}

/// As [`line`], for a whole value, which has quotes if it begins or ends with a space.
pub fn value(text: &str) -> String {
    let shown = line(text);
    if shown == shown.trim() { shown } else { format!("\"{shown}\"") }
}

/// The same JSON value. JSON itself escapes only the first 32 control characters.
pub fn json(text: &str) -> String {
    escape(text, |c, out| match c {
        '\n' => out.push(c),
        _ => out.push_str(&format!("\\u{:04x}", u32::from(c))),
    })
}

/// Quotes a name in a command that the user may paste.
pub fn shell_word(text: &str) -> String {
    let plain = |c: char| c.is_ascii_alphanumeric() || "._-/:@".contains(c);
    if !text.is_empty() && text.chars().all(plain) {
        return text.to_owned();
    }
    format!("'{}'", text.replace('\'', r"'\''"))
}

fn escape(text: &str, write: impl Fn(char, &mut String)) -> String {
    let mut out = String::with_capacity(text.len());
    for c in text.chars() {
        let reorders = matches!(c, '\u{2028}'..='\u{202e}' | '\u{2066}'..='\u{2069}');
        let is_unseen = matches!(
            c,
            '\u{a0}'
                | '\u{ad}'
                | '\u{61c}'
                | '\u{200b}'
                | '\u{200e}'
                | '\u{200f}'
                | '\u{2060}'
                | '\u{feff}'
        );
        if c.is_control() || reorders || is_unseen {
            write(c, &mut out);
        } else {
            out.push(c);
        }
    }
    out
}
