//! RabbitMQ's permissions are regular expressions, and rights here are patterns with `*`. A pattern
//! from here never matches a name that the expression does not.

use regex_syntax::{
    ParserBuilder,
    hir::{Class, Dot, Hir, HirKind, Look},
};

/// As many as a right may have.
const MOST: usize = 64;

#[derive(Clone, Copy, PartialEq)]
enum Token {
    Start,
    End,
    Any,
    Char(char),
}

type Choices = Vec<Vec<Token>>;

/// `None` if patterns cannot say it. A dot for any one character is taken as the dot that it mostly
/// means.
pub fn from_regex(regex: &str) -> Option<Vec<String>> {
    let regex = match regex {
        "" => "^$",
        ".+" | "^.+" | "^.+$" => ".*",
        other => other,
    };
    let hir = ParserBuilder::new().dot_matches_new_line(true).build().parse(regex).ok()?;
    let mut globs: Vec<_> =
        expand(&hir)?.iter().map(|tokens| glob(tokens)).collect::<Option<_>>()?;
    globs.retain(|glob| !glob.is_empty());
    globs.sort();
    globs.dedup();
    Some(if globs.iter().any(|glob| glob == "*") { vec!["*".into()] } else { globs })
}

/// Whether it has a dot that stands for one character.
pub fn has_lone_dot(regex: &str) -> bool {
    regex.replace("\\.", "").replace("[.]", "").replace(".*", "").replace(".+", "").contains('.')
}

fn expand(hir: &Hir) -> Option<Choices> {
    let is_dot = |hir: &Hir| *hir == Hir::dot(Dot::AnyChar);
    let choices = match hir.kind() {
        HirKind::Empty => vec![vec![]],
        HirKind::Look(Look::Start) => vec![vec![Token::Start]],
        HirKind::Look(Look::End) => vec![vec![Token::End]],
        HirKind::Literal(text) => {
            vec![str::from_utf8(&text.0).ok()?.chars().map(Token::Char).collect()]
        }
        HirKind::Class(_) if is_dot(hir) => vec![vec![Token::Char('.')]],
        HirKind::Class(Class::Unicode(class)) => {
            let all = class.iter().flat_map(|range| range.start()..=range.end());
            all.take(MOST + 1).map(|c| vec![Token::Char(c)]).collect()
        }
        HirKind::Repetition(it) => match (it.min, it.max) {
            (0, None) if is_dot(&it.sub) => vec![vec![Token::Any]],
            (0, Some(1)) => [expand(&it.sub)?, vec![vec![]]].concat(),
            _ => return None,
        },
        HirKind::Capture(group) => expand(&group.sub)?,
        HirKind::Alternation(all) => all.iter().map(expand).collect::<Option<Vec<_>>>()?.concat(),
        HirKind::Concat(all) => all.iter().try_fold(vec![vec![]], |heads: Choices, next| {
            let tails = expand(next)?;
            let joined = heads
                .iter()
                .flat_map(|head| tails.iter().map(move |tail| [&head[..], tail].concat()));
            (heads.len() * tails.len() <= MOST).then(|| joined.collect())
        })?,
        _ => return None,
    };
    (choices.len() <= MOST).then_some(choices)
}

/// An expression matches anywhere in a name, unless it is anchored.
fn glob(tokens: &[Token]) -> Option<String> {
    let (start, tokens) = tokens
        .strip_prefix(&[Token::Start])
        .map_or((Some(Token::Any), tokens), |rest| (None, rest));
    let (end, tokens) =
        tokens.strip_suffix(&[Token::End]).map_or((Some(Token::Any), tokens), |rest| (None, rest));
    let mut glob = String::new();
    for token in start.iter().chain(tokens).chain(&end) {
        match *token {
            Token::Any if glob.ends_with('*') => {}
            Token::Any => glob.push('*'),
            Token::Char('*') | Token::Start | Token::End => return None,
            Token::Char(c) => glob.push(c),
        }
    }
    (glob.len() <= 255).then_some(glob)
}
