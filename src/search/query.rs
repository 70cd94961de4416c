//! The query language. Nothing that a person types is a syntax error: what is not an operator is text.

use std::ops::Range;

use jiff::civil::Date;
use jiff::tz::Offset;

use crate::error::{Error, Result};
use crate::index::Timestamp;
use crate::text::{WordKind, Words};

/// A query may be this many characters long, which is a pasted paragraph.
const MAX_QUERY_CHARS: usize = 2000;
/// Groups may nest this deep.
const MAX_QUERY_DEPTH: usize = 32;

/// A parsed query. It holds raw text, which each index analyses in its own way.
#[derive(Clone, Debug, PartialEq)]
pub struct Query {
    pub(super) text: String,
    pub(super) expression: Expression,
    /// Any word may match, so the ranking must also tell which words matter.
    pub(super) any_word: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub(super) enum Expression {
    /// Words that must stand together: a quoted phrase, or whatever was typed without a space.
    Text {
        text: String,
        in_title: bool,
        is_prefix: bool,
    },
    Tag(String),
    Site(String),
    Time(Range<Timestamp>),
    All(Vec<Expression>),
    Any(Vec<Expression>),
    Not(Box<Expression>),
}

impl Query {
    /// Fails only for a query that is empty, has only exclusions, or is over a limit.
    pub fn parse(text: &str) -> Result<Self> {
        let expression = Self::expression_of(text)?;
        if expression.has_leaf(false) && !expression.has_leaf(true) {
            return Err(Error::BadQuery(
                "the query only excludes; add a word that the results must have, or put text that starts with a dash \
                 in double quotes",
            ));
        }
        Ok(Self { text: text.to_owned(), expression, any_word: false })
    }

    /// As it was typed.
    pub fn text(&self) -> &str {
        &self.text
    }

    pub(crate) fn is_any_word(&self) -> bool {
        self.any_word
    }

    pub(super) fn expression_of(text: &str) -> Result<Expression> {
        if text.chars().nth(MAX_QUERY_CHARS).is_some() {
            return Err(Error::over_limit("the query", format!("{MAX_QUERY_CHARS} characters")));
        }
        if text.trim().is_empty() {
            return Err(Error::BadQuery("the query is empty; type the words to look for"));
        }
        Parser { rest: text, depth: 0 }.group(false)
    }

    /// The same query, in which any of the words may match. Filters and exclusions still hold.
    pub fn any_word(self) -> Self {
        Self { expression: self.expression.loosened(), any_word: true, ..self }
    }
}

impl Expression {
    /// Whether anything is asked for, or, with `wanted` false, excluded.
    fn has_leaf(&self, wanted: bool) -> bool {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().any(|part| part.has_leaf(wanted)),
            Self::Not(inner) => inner.has_leaf(!wanted),
            _ => wanted,
        }
    }

    /// Makes a choice of the words in each group, and of each compound's pieces beside the whole.
    fn loosened(self) -> Self {
        match self {
            Self::All(parts) => {
                let (words, mut conditions): (Vec<_>, Vec<_>) =
                    parts.into_iter().map(Self::loosened).partition(Self::has_words);
                conditions.extend((!words.is_empty()).then_some(Self::Any(words)));
                Self::All(conditions)
            }
            Self::Any(parts) => Self::Any(parts.into_iter().map(Self::loosened).collect()),
            Self::Text { ref text, in_title, is_prefix: false } => {
                let word = |word: &str| Self::Text { text: word.to_owned(), in_title, is_prefix: false };
                let pieces = pieces_of(text);
                if pieces.is_empty() {
                    self
                } else {
                    Self::Any(pieces.into_iter().map(word).chain([self.clone()]).collect())
                }
            }
            other => other,
        }
    }

    fn has_words(&self) -> bool {
        match self {
            Self::All(parts) | Self::Any(parts) => parts.iter().any(Self::has_words),
            other => matches!(other, Self::Text { .. }),
        }
    }
}

/// What may match on its own, where any word may, of a text that was typed without spaces: the words of a compound,
/// and each two characters of an unspaced run. A single word, a phrase and a name such as `C++` have no such pieces.
pub(super) fn pieces_of(text: &str) -> Vec<&str> {
    let words: Vec<_> = Words::new(text).collect();
    if text.contains(char::is_whitespace) || words.iter().any(|word| word.kind == WordKind::Symbol) {
        return Vec::new();
    }
    let spaced = words.iter().filter(|word| word.kind == WordKind::Spaced).map(|word| word.span.clone());
    let pairs = words.windows(2).filter(|pair| pair[1].kind == WordKind::Unspaced && pair[1].joined);
    let pieces: Vec<_> =
        spaced.chain(pairs.map(|pair| pair[0].span.start..pair[1].span.end)).map(|span| &text[span]).collect();
    if pieces.len() > 1 { pieces } else { Vec::new() }
}

fn is_quote(character: char) -> bool {
    matches!(character, '"' | '“' | '”' | '„' | '‟' | '«' | '»' | '＂' | '「' | '」')
}

struct Parser<'a> {
    rest: &'a str,
    depth: usize,
}

impl<'a> Parser<'a> {
    /// Reads up to the end or the closing bracket. `OR` binds tighter than a space, as on the web.
    fn group(&mut self, in_title: bool) -> Result<Expression> {
        let mut choices: Vec<Vec<Expression>> = Vec::new();
        loop {
            self.rest = self.rest.trim_start();
            if self.rest.is_empty() || (self.depth > 0 && self.eat(")")) {
                break;
            }
            if let Some(last) = choices.last_mut() {
                if self.eat_operator("OR") {
                    last.push(self.part(in_title)?);
                    continue;
                }
                self.eat_operator("AND");
            }
            choices.push(vec![self.part(in_title)?]);
        }
        let choice = |mut parts: Vec<_>| if parts.len() == 1 { parts.remove(0) } else { Expression::Any(parts) };
        Ok(Expression::All(choices.into_iter().map(choice).collect()))
    }

    /// Takes an operator only if something follows it.
    fn eat_operator(&mut self, word: &str) -> bool {
        let after = self
            .rest
            .strip_prefix(word)
            .filter(|after| after.starts_with(|c: char| c.is_whitespace() || c == '(' || is_quote(c)));
        let operand = after.map(str::trim_start).filter(|operand| !operand.is_empty() && !operand.starts_with(')'));
        operand.inspect(|operand| self.rest = operand).is_some()
    }

    fn eat(&mut self, start: &str) -> bool {
        let matches = self.rest.get(..start.len()).is_some_and(|found| found.eq_ignore_ascii_case(start));
        if matches {
            self.rest = &self.rest[start.len()..];
        }
        matches
    }

    /// Takes a field's name only if a value follows at once. `site::name` is a path in a program.
    fn eat_field(&mut self, name: &str) -> bool {
        let value = self.rest.get(name.len()..).unwrap_or_default();
        value.starts_with(|c: char| !c.is_whitespace() && c != ':' && c != ')') && self.eat(name)
    }

    fn part(&mut self, in_title: bool) -> Result<Expression> {
        // `--force` and `->next` are text.
        let excludes = |after: &&str| after.starts_with(|c: char| !c.is_whitespace() && !matches!(c, '-' | '>' | ')'));
        let excluded = self.rest.strip_prefix('-').filter(excludes).inspect(|after| self.rest = after).is_some();
        let in_title = self.eat_field("title:") || in_title;
        let part = if self.eat("(") { self.nested(in_title)? } else { self.leaf(in_title) };
        Ok(if excluded { Expression::Not(Box::new(part)) } else { part })
    }

    fn nested(&mut self, in_title: bool) -> Result<Expression> {
        if self.depth == MAX_QUERY_DEPTH {
            return Err(Error::over_limit("the query's nesting", format!("{MAX_QUERY_DEPTH} brackets")));
        }
        self.depth += 1;
        let group = self.group(in_title);
        self.depth -= 1;
        group
    }

    fn leaf(&mut self, in_title: bool) -> Expression {
        if self.eat_field("tag:") {
            return Expression::Tag(self.value().to_owned());
        } else if self.eat_field("site:") {
            return Expression::Site(self.value().to_owned());
        }
        let (is_quoted, text) = (self.rest.starts_with(is_quote), self.value());
        let time = |name: &str| {
            text.split_once(':')
                .filter(|(field, _)| !is_quoted && field.eq_ignore_ascii_case(name))
                .and_then(|(_, date)| start_of(date))
        };
        match (time("after"), time("before")) {
            (Some(start), _) => Expression::Time(start..Timestamp(i64::MAX)),
            (_, Some(end)) => Expression::Time(Timestamp(i64::MIN)..end),
            _ => {
                let is_prefix = self.eat("*")
                    || text
                        .strip_suffix('*')
                        .is_some_and(|word| word.ends_with(|c: char| c != '*' && !c.is_whitespace()));
                Expression::Text { text: text.to_owned(), in_title, is_prefix }
            }
        }
    }

    /// Takes a quoted text, which the end of the query closes too, or all up to a space or the group's end.
    fn value(&mut self) -> &'a str {
        if let Some(quoted) = self.rest.strip_prefix(is_quote) {
            let (inside, after) = quoted.split_once(is_quote).unwrap_or((quoted, ""));
            self.rest = after;
            return inside;
        }
        let mut open = 0;
        let ends = |character: char| {
            open += i32::from(character == '(') - i32::from(character == ')');
            character.is_whitespace() || (open < 0 && self.depth > 0)
        };
        let (value, rest) = self.rest.split_at(self.rest.find(ends).unwrap_or(self.rest.len()));
        self.rest = rest;
        value
    }
}

/// The first moment, in UTC, of `2026`, `2026-01` or `2026-01-31`, or a moment in RFC 3339.
fn start_of(text: &str) -> Option<Timestamp> {
    if let Ok(moment) = text.parse::<jiff::Timestamp>() {
        return Some(Timestamp(moment.as_second()));
    }
    let mut fields = text.split(['-', '/', '.']);
    let year = fields.next().filter(|year| year.len() == 4)?.parse().ok()?;
    let [month, day] = [(); 2].map(|()| fields.next().map_or(Some(1), |field| field.parse().ok()));
    let date = Date::new(year, month?, day?).ok().filter(|_| fields.next().is_none())?;
    Some(Timestamp(Offset::UTC.to_timestamp(date.into()).ok()?.as_second()))
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    fn outline(expression: &Expression) -> String {
        let list = |parts: &[Expression], between| {
            format!("[{}]", parts.iter().map(outline).collect::<Vec<_>>().join(between))
        };
        match expression {
            Expression::Text { text, in_title, is_prefix } => {
                format!("{}<{text}>{}", if *in_title { "T" } else { "" }, if *is_prefix { "…" } else { "" })
            }
            Expression::Tag(name) => format!("#{name}"),
            Expression::Site(host) => format!("@{host}"),
            Expression::Time(range) if range.end.0 == i64::MAX => format!("≥{}", range.start),
            Expression::Time(range) => format!("<{}", range.end),
            Expression::All(parts) => list(parts, " "),
            Expression::Any(parts) => list(parts, "|"),
            Expression::Not(inner) => format!("!{}", outline(inner)),
        }
    }

    #[test]
    fn queries_mean_what_people_expect() {
        let cases = [
            (r#""red fox" -den"#, "[<red fox> !<den>]"),
            ("a OR b c OR d OR e", "[[<a>|<b>] [<c>|<d>|<e>]]"),
            ("(a b)OR(c) AND -“d e”", "[[[<a> <b>]|[<c>]] !<d e>]"),
            ("OR a or b OR", "[<OR> <a> <or> <b> <OR>]"),
            ("her* Title:(a b) -title:\"c d\"*", "[<her*>… [T<a> T<b>] !T<c d>…]"),
            ("tag:\"big cats\" site:a.org tag: site::x", "[#big cats @a.org <tag:> <site::x>]"),
            (
                "after:2026-01-31 before:2027 after:2026-02-30",
                "[≥2026-01-31T00:00:00Z <2027-01-01T00:00:00Z <after:2026-02-30>]",
            ),
            ("(kmalloc_array() f(a, b)) c) (d \"e f", "[[<kmalloc_array()> <f(a,> <b>] <)> <c)> [<d> <e f>]]"),
            ("--force ->next a - b 5\" **bold**", "[<--force> <->next> <a> <-> <b> <5\"> <**bold**>]"),
        ];
        for (typed, meant) in cases {
            assert_eq!(outline(&Query::parse(typed).unwrap().expression), meant, "{typed}");
        }
        assert_eq!(
            outline(&Query::parse("a -b tag:c d-e").unwrap().any_word().expression),
            "[!<b> #c [<a>|[<d>|<e>|<d-e>]]]"
        );
    }

    #[test]
    fn empty_excluding_and_oversized_queries_are_explained() {
        for (typed, says) in [
            (" \t", "empty"),
            ("-a -(b c)", "only excludes"),
            (&"a ".repeat(1001), "2000 characters"),
            (&"(".repeat(33), "32 brackets"),
        ] {
            assert!(Query::parse(typed).unwrap_err().to_string().contains(says), "{typed}");
        }
    }

    proptest! {
        #![proptest_config(crate::testing::seeded(2000))]

        #[test]
        fn no_text_is_a_syntax_error(text in "x (OR|AND|title:|tag:|after:|2026|[-()\"“*: aé内]){0,14}") {
            prop_assert!(Query::parse(&text).is_ok());
        }
    }
}
