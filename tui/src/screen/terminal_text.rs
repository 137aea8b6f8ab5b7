//! A program's output as plain lines: its colours and cursor movements must not reach our screen.

pub fn lines(output: &str) -> Vec<String> {
    output.lines().map(|line| without_escapes(last_rewrite(line))).collect()
}

/// Progress bars return to the line's start and draw over it.
fn last_rewrite(line: &str) -> &str {
    line.rsplit('\r').find(|version| !version.is_empty()).unwrap_or_default()
}

fn without_escapes(line: &str) -> String {
    let (mut plain, mut characters) = (String::new(), line.chars());
    while let Some(character) = characters.next() {
        match character {
            '\x1b' => match characters.next() {
                Some('[') => _ = characters.find(|end| ('@'..='~').contains(end)),
                // A string, ended by a bell or by a backslash after another escape.
                Some(']' | 'P' | '_' | '^')
                    if characters.find(|end| matches!(end, '\x07' | '\x1b')) == Some('\x1b') =>
                {
                    characters.next();
                }
                Some('(' | ')') => _ = characters.next(),
                _ => {}
            },
            '\t' => plain.push_str(&" ".repeat(8 - plain.len() % 8)),
            '\x08' => _ = plain.pop(),
            _ if character.is_control() => {}
            _ => plain.push(character),
        }
    }
    plain
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_the_text_is_kept() {
        let output = "\x1b[2J\x1b[1;31mred\x1b[0m\r\n10%\r55%\r\n\x1b]0;title\x07a\tb\x1b]8;;x\x1b\\c\x1b[";
        assert_eq!(super::lines(output), ["red", "55%", "a       bc"]);
    }
}
