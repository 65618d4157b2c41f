use super::*;

fn header(name: &str) -> Option<Operand> {
    Some(match name {
        "color" => Operand::Text("blue".into()),
        "word" => Operand::Text("it's 5%_é".into()),
        "digits" => Operand::Text("15".into()),
        "x-region" => Operand::Text("eu".into()),
        "age" | "$größe_2" => Operand::Integer(15),
        "price" => Operand::Float(2.5),
        "single" => Operand::Float(0.1f32.into()),
        "yes" => Operand::Boolean(true),
        _ => return None,
    })
}

/// A condition is unknown if neither it nor its negation matches.
#[track_caller]
fn all_are(expected: Option<bool>, conditions: &[&str]) {
    for condition in conditions {
        let matches = |text: &str| Selector::parse(text).expect(text).matches(&header);
        let found = (matches(condition), matches(&format!("NOT ({condition})")));
        assert_eq!(found, (expected == Some(true), expected == Some(false)), "{condition}");
    }
}

#[test]
fn logic_has_three_values() {
    all_are(Some(true), &["yes", "gone OR yes", "yes OR gone", "gone IS NULL", "age is not null"]);
    all_are(Some(false), &["gone AND FALSE", "FALSE AND gone", "NOT yes", "age IS NULL"]);
    all_are(None, &["gone", "gone AND yes", "gone OR FALSE", "NOT gone", "age", "age = NULL"]);
    all_are(None, &["gone = gone", "gone <> 1", "gone + 1 > 0", "age / 0 = 1", "color + 1 = 1"]);
    all_are(None, &["gone IN ('a')", "gone NOT IN ('a')", "gone LIKE '%'", "gone NOT LIKE '%'"]);
    all_are(None, &["gone BETWEEN 1 AND 2", "age BETWEEN 1 AND gone"]);
    all_are(Some(false), &["age BETWEEN 16 AND gone"]);
}

#[test]
fn operators_bind_as_in_sql() {
    all_are(Some(true), &["yes OR yes AND FALSE", "NOT age = 1", "2 + 3 * 4 = 14", "-age = -15"]);
    all_are(Some(true), &["10 - 3 - 2 = 5", "7 / 2 = 3", "7 / 2. = 3.5", "- -1 = +1", "3-1=2"]);
    all_are(Some(false), &["(yes OR yes) AND FALSE", "NOT FALSE AND FALSE"]);
}

#[test]
fn only_like_types_compare() {
    all_are(Some(true), &["age = 15.0", "price < 3", "price >= 2.5", "age <= 15", "yes <> FALSE"]);
    all_are(Some(true), &["9007199254740993 > 9007199254740992", "color <> 'Blue'"]);
    all_are(Some(false), &["digits = 15", "digits <> 15", "digits > 1", "yes = 1", "word > color"]);
    all_are(Some(false), &["color BETWEEN 1 AND 2", "color NOT BETWEEN 1 AND 2", "age LIKE '15'"]);
}

#[test]
fn ranges_and_sets_include_their_members() {
    all_are(Some(true), &["age BETWEEN 15 AND 19 AND yes", "age BETWEEN 1 AND 7 + 8"]);
    all_are(Some(true), &["age NOT BETWEEN 16 AND 19", "color IN ('red', 'blue')"]);
    all_are(Some(false), &["age NOT BETWEEN 15 AND 15", "color NOT IN ('blue')", "age IN ('15')"]);
}

#[test]
fn literals_and_names_are_javas() {
    all_are(Some(true), &["age = 0xF", "age = 017", "age = 15L", "age = 1.5E1", "age = 150e-1d"]);
    all_are(Some(true), &["single = .1f", "single <> .1", "0xFFFFFFFFFFFFFFFF = -1", "0xE+1 = 15"]);
    all_are(Some(true), &["-9223372036854775808 < 0", "$größe_2 = 15", "\"x-region\" = 'eu'"]);
    all_are(Some(true), &["word = 'it''s 5%_é'", "AGE iS nUlL", "\tyes\n=\r\ntrue"]);
    assert!(Selector::parse(" ").unwrap().matches(&header));
}

#[test]
fn like_agrees_with_backtracking_on_every_short_pattern() {
    fn model(pattern: &[u8], text: &[u8]) -> bool {
        match (pattern, text) {
            ([b'%', rest @ ..], _) => (0..=text.len()).any(|skip| model(rest, &text[skip..])),
            ([p, pattern @ ..], [t, text @ ..]) => (*p == b'_' || p == t) && model(pattern, text),
            _ => pattern.is_empty() && text.is_empty(),
        }
    }
    for pattern in sequences(&["a", "b", "%", "_"], 4) {
        let compiled = like::Pattern::new(&pattern, None).unwrap();
        for text in sequences(&["a", "b"], 5) {
            let expected = model(pattern.as_bytes(), text.as_bytes());
            assert_eq!(compiled.matches(&text), expected, "{text:?} LIKE {pattern:?}");
        }
    }
    all_are(Some(true), &[r"word LIKE '%5\%\__' ESCAPE '\'", "color NOT LIKE 'b!%' ESCAPE '!'"]);
}

#[test]
fn an_error_names_its_place() {
    for (text, place, problem) in [
        ("color = ", 9, "expected a name or a value, found the end"),
        ("é = 'blue", 5, "this ' is never closed"),
        ("a != 1", 3, "write <> for \"not equal\""),
        ("a = 1 b", 7, "expected an operator or the end, found b"),
        ("(a = 1", 7, "expected ), found the end"),
        ("a > 'x'", 5, "expected a number, found a string"),
        ("a AND 1 + 1", 7, "expected a condition, found a number"),
        ("a IN (1)", 7, "expected a string in single quotes, found 1"),
        ("a NOT NULL", 7, "expected BETWEEN, IN or LIKE, found NULL"),
        ("a = 09", 5, "09 is not a number"),
        ("a = 9223372036854775808", 5, "the number does not fit 64 bits"),
        ("a LIKE 'x!' ESCAPE '!'", 8, "the pattern ends with its escape character"),
        ("a LIKE 'x' ESCAPE ''", 19, "ESCAPE takes exactly one character"),
    ] {
        let error = Selector::parse(text).expect_err(text);
        assert_eq!(error.to_string(), format!("invalid selector at character {place}: {problem}"));
    }
}

#[test]
fn length_and_depth_are_bounded_but_chains_are_not_depth() {
    let nested = |depth| format!("{}yes{}", "(".repeat(depth), ")".repeat(depth));
    assert!(Selector::parse(&nested(MAX_DEPTH)).is_ok());
    for text in [nested(MAX_DEPTH + 1), "NOT ".repeat(2000), "-".repeat(8000)] {
        assert!(Selector::parse(&text).unwrap_err().problem.contains("nest at most"));
    }
    assert_eq!(Selector::parse(&"é".repeat(MAX_BYTES)).unwrap_err().place, MAX_BYTES / 2 + 1);
    assert!(Selector::parse(&format!("a LIKE '{}'", "_".repeat(128))).is_err());
    all_are(Some(true), &[&format!("{}yes", "a OR ".repeat(1600))]);
    all_are(Some(true), &[&format!("{}0 = 4000", "1+".repeat(4000))]);
}

#[test]
fn no_short_sequence_of_tokens_panics() {
    let tokens = ["a", "b ", "0", "1e", "x", ".", "-", "/", "(", ")", "'", "=", " NOT ", "é"];
    sequences(&tokens, 4).iter().for_each(|text| fuzz(text.as_bytes()));
}

/// Every concatenation of up to `length` of the parts.
fn sequences(parts: &[&str], length: usize) -> Vec<String> {
    (0..length).fold(vec![String::new()], |shorter, _| {
        let longer = shorter.iter().flat_map(|a| parts.iter().map(move |b| format!("{a}{b}")));
        longer.chain([String::new()]).collect()
    })
}
