//! Recursive descent, one function for each precedence. Refuses what no message could make
//! meaningful, such as `'a' + 1`.

use std::collections::BTreeSet;

use crate::{
    Error, MAX_BYTES, MAX_DEPTH, Operand,
    expression::{Arithmetic, Comparison, Expression},
    lexer::{self, Token},
    like::Pattern,
};

pub(crate) fn parse(text: &str) -> Result<Expression, Error> {
    if text.len() > MAX_BYTES {
        let problem = format!("a selector may have at most {MAX_BYTES} bytes");
        return Err(Error::at(text, MAX_BYTES, problem));
    }
    let mut parser = Parser { text, tokens: lexer::tokens(text)?, next: 0, depth: 0 };
    if *parser.peek() == Token::End {
        return Ok(Expression::Literal(Some(Operand::Boolean(true))));
    }
    let condition = parser.or()?;
    if *parser.peek() != Token::End {
        return Err(parser.expected("an operator or the end"));
    }
    parser.require(condition, Type::Condition)
}

struct Parser<'a> {
    text: &'a str,
    tokens: Vec<(Token, usize)>,
    next: usize,
    depth: usize,
}

/// An expression, and the offset at which it starts.
struct Placed(Expression, usize);

#[derive(Clone, Copy, PartialEq, Eq)]
enum Type {
    Condition,
    Number,
    Text,
}

type Rule<'a> = fn(&mut Parser<'a>) -> Result<Placed, Error>;

impl<'a> Parser<'a> {
    fn or(&mut self) -> Result<Placed, Error> {
        self.logic("OR", Self::and, Expression::Or)
    }

    fn and(&mut self) -> Result<Placed, Error> {
        self.logic("AND", Self::not, Expression::And)
    }

    fn logic(
        &mut self,
        word: &'static str,
        term: Rule<'a>,
        join: fn(Vec<Expression>) -> Expression,
    ) -> Result<Placed, Error> {
        let first = term(self)?;
        if *self.peek() != Token::Word(word) {
            return Ok(first);
        }
        let start = first.1;
        let mut terms = vec![self.require(first, Type::Condition)?];
        while self.eat(word) {
            terms.push(self.typed(term, Type::Condition)?);
        }
        Ok(Placed(join(terms), start))
    }

    fn not(&mut self) -> Result<Placed, Error> {
        let start = self.offset();
        if !self.eat("NOT") {
            return self.predicate();
        }
        let condition = self.nested(Self::not)?;
        Ok(Placed(Expression::Not(self.require(condition, Type::Condition)?.into()), start))
    }

    fn predicate(&mut self) -> Result<Placed, Error> {
        use Comparison::*;
        let left = self.sum()?;
        let start = left.1;
        let comparisons = [
            ("=", Equal),
            ("<>", Unequal),
            ("<", Less),
            ("<=", AtMost),
            (">", Greater),
            (">=", AtLeast),
        ];
        if let Some(comparison) = self.operator(&comparisons) {
            let operands = match comparison.orders() {
                true => [self.require(left, Type::Number)?, self.typed(Self::sum, Type::Number)?],
                false => [left.0, self.sum()?.0],
            };
            return Ok(Placed(Expression::Compare(operands.into(), comparison), start));
        }
        let is = self.eat("IS");
        let negated = self.eat("NOT");
        let condition = if is {
            self.expect("NULL")?;
            Expression::IsNull(left.0.into())
        } else if self.eat("BETWEEN") {
            let value = self.require(left, Type::Number)?;
            let low = self.typed(Self::sum, Type::Number)?;
            self.expect("AND")?;
            let operands = [value, low, self.typed(Self::sum, Type::Number)?].into();
            return Ok(Placed(Expression::Between { operands, outside: negated }, start));
        } else if self.eat("IN") {
            Expression::In(self.require(left, Type::Text)?.into(), self.set()?)
        } else if self.eat("LIKE") {
            Expression::Like(self.require(left, Type::Text)?.into(), self.pattern()?.into())
        } else if negated {
            return Err(self.expected("BETWEEN, IN or LIKE"));
        } else {
            return Ok(left);
        };
        Ok(Placed(if negated { Expression::Not(condition.into()) } else { condition }, start))
    }

    fn set(&mut self) -> Result<BTreeSet<String>, Error> {
        self.expect("(")?;
        let mut set = BTreeSet::from([self.string()?]);
        while self.eat(",") {
            set.insert(self.string()?);
        }
        self.expect(")")?;
        Ok(set)
    }

    fn pattern(&mut self) -> Result<Pattern, Error> {
        let (start, pattern) = (self.offset(), self.string()?);
        let mut escape = None;
        if self.eat("ESCAPE") {
            let (start, text) = (self.offset(), self.string()?);
            let problem = |_| Error::at(self.text, start, "ESCAPE takes exactly one character");
            escape = Some(text.parse().map_err(problem)?);
        }
        Pattern::new(&pattern, escape).map_err(|problem| Error::at(self.text, start, problem))
    }

    fn sum(&mut self) -> Result<Placed, Error> {
        self.arithmetic(&[("+", Arithmetic::Add), ("-", Arithmetic::Subtract)], Self::product)
    }

    fn product(&mut self) -> Result<Placed, Error> {
        self.arithmetic(&[("*", Arithmetic::Multiply), ("/", Arithmetic::Divide)], Self::signed)
    }

    fn arithmetic(
        &mut self,
        operators: &[(&'static str, Arithmetic)],
        term: Rule<'a>,
    ) -> Result<Placed, Error> {
        let first = term(self)?;
        let mut rest = Vec::new();
        while let Some(operator) = self.operator(operators) {
            rest.push((operator, self.typed(term, Type::Number)?));
        }
        if rest.is_empty() {
            return Ok(first);
        }
        let start = first.1;
        Ok(Placed(Expression::Arithmetic(self.require(first, Type::Number)?.into(), rest), start))
    }

    fn signed(&mut self) -> Result<Placed, Error> {
        let start = self.offset();
        let Some(sign) = self.operator(&[("+", 1), ("-", -1)]) else { return self.primary() };
        if let Token::Integer(magnitude) = *self.peek() {
            let literal = self.integer(i128::from(sign) * magnitude)?;
            self.next += 1;
            return Ok(Placed(Expression::Literal(Some(literal)), start));
        }
        let number = self.nested(Self::signed)?;
        let number = self.require(number, Type::Number)?;
        let factor = (Arithmetic::Multiply, Expression::Literal(Some(Operand::Integer(sign))));
        Ok(Placed(Expression::Arithmetic(number.into(), vec![factor]), start))
    }

    fn primary(&mut self) -> Result<Placed, Error> {
        let start = self.offset();
        if self.eat("(") {
            let inner = self.nested(Self::or)?;
            self.expect(")")?;
            return Ok(Placed(inner.0, start));
        }
        let literal = |operand| Expression::Literal(Some(operand));
        let expression = match self.peek() {
            Token::Name(name) => Expression::Name(name.clone()),
            Token::Text(text) => literal(Operand::Text(text.clone())),
            Token::Integer(value) => literal(self.integer(*value)?),
            Token::Float(value) => literal(Operand::Float(*value)),
            Token::Word("TRUE") => literal(Operand::Boolean(true)),
            Token::Word("FALSE") => literal(Operand::Boolean(false)),
            Token::Word("NULL") => Expression::Literal(None),
            Token::Word(_) | Token::End => return Err(self.expected("a name or a value")),
        };
        self.next += 1;
        Ok(Placed(expression, start))
    }

    fn integer(&self, value: i128) -> Result<Operand, Error> {
        let problem = |_| Error::at(self.text, self.offset(), "the number does not fit 64 bits");
        value.try_into().map(Operand::Integer).map_err(problem)
    }

    fn string(&mut self) -> Result<String, Error> {
        let Token::Text(text) = self.peek().clone() else {
            return Err(self.expected("a string in single quotes"));
        };
        self.next += 1;
        Ok(text)
    }

    fn nested(&mut self, rule: Rule<'a>) -> Result<Placed, Error> {
        if self.depth == MAX_DEPTH {
            let problem = format!("a selector may nest at most {MAX_DEPTH} deep");
            return Err(Error::at(self.text, self.tokens[self.next - 1].1, problem));
        }
        self.depth += 1;
        let inner = rule(self);
        self.depth -= 1;
        inner
    }

    fn typed(&mut self, rule: Rule<'a>, wanted: Type) -> Result<Expression, Error> {
        let placed = rule(self)?;
        self.require(placed, wanted)
    }

    fn require(
        &self,
        Placed(expression, start): Placed,
        wanted: Type,
    ) -> Result<Expression, Error> {
        let found = match expression {
            Expression::Name(_) | Expression::Literal(None) => wanted,
            Expression::Literal(Some(Operand::Text(_))) => Type::Text,
            Expression::Literal(Some(Operand::Integer(_) | Operand::Float(_)))
            | Expression::Arithmetic(..) => Type::Number,
            _ => Type::Condition,
        };
        if found == wanted {
            return Ok(expression);
        }
        let [wanted, found] = [wanted, found].map(|kind| match kind {
            Type::Condition => "a condition",
            Type::Number => "a number",
            Type::Text => "a string",
        });
        Err(Error::at(self.text, start, format!("expected {wanted}, found {found}")))
    }

    fn peek(&self) -> &Token {
        &self.tokens[self.next].0
    }

    fn offset(&self) -> usize {
        self.tokens[self.next].1
    }

    fn eat(&mut self, word: &'static str) -> bool {
        let found = *self.peek() == Token::Word(word);
        self.next += usize::from(found);
        found
    }

    fn operator<T: Copy>(&mut self, choices: &[(&'static str, T)]) -> Option<T> {
        choices.iter().find(|(word, _)| self.eat(word)).map(|&(_, choice)| choice)
    }

    fn expect(&mut self, word: &'static str) -> Result<(), Error> {
        if self.eat(word) { Ok(()) } else { Err(self.expected(word)) }
    }

    fn expected(&self, what: &str) -> Error {
        let found = match self.tokens.get(self.next + 1) {
            Some(&(_, end)) => self.text[self.offset()..end].trim_end(),
            None => "the end",
        };
        Error::at(self.text, self.offset(), format!("expected {what}, found {found}"))
    }
}
