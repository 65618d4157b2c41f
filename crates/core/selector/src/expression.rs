//! A parsed selector, and its value. `None` is NULL, and for a condition "unknown".

use std::{borrow::Cow, cmp::Ordering, collections::BTreeSet};

use crate::{Operand, like::Pattern};

/// Chains of one precedence are flat, so that only nesting, which is bounded, makes a tree deep.
#[derive(Clone, Debug)]
pub(crate) enum Expression {
    Literal(Option<Operand>),
    Name(String),
    Arithmetic(Box<Self>, Vec<(Arithmetic, Self)>),
    Compare(Box<[Self; 2]>, Comparison),
    /// A value and its two bounds. `NOT BETWEEN` is `outside` rather than a `Not`, because a value
    /// that is no number is neither.
    Between {
        operands: Box<[Self; 3]>,
        outside: bool,
    },
    In(Box<Self>, BTreeSet<String>),
    Like(Box<Self>, Box<Pattern>),
    IsNull(Box<Self>),
    Not(Box<Self>),
    And(Vec<Self>),
    Or(Vec<Self>),
}

#[derive(Clone, Copy, Debug)]
pub(crate) enum Arithmetic {
    Add,
    Subtract,
    Multiply,
    Divide,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Comparison {
    Equal,
    Unequal,
    Less,
    AtMost,
    Greater,
    AtLeast,
}

type Headers<'a> = &'a dyn Fn(&str) -> Option<Operand>;

impl Expression {
    pub fn truth(&self, headers: Headers<'_>) -> Option<bool> {
        match *self.value(headers)? {
            Operand::Boolean(truth) => Some(truth),
            _ => None,
        }
    }

    fn value(&self, headers: Headers<'_>) -> Option<Cow<'_, Operand>> {
        let truth = match self {
            Self::Literal(value) => return value.as_ref().map(Cow::Borrowed),
            Self::Name(name) => return headers(name).map(Cow::Owned),
            Self::Arithmetic(first, rest) => {
                return rest.iter().try_fold(first.value(headers)?, |left, (operator, right)| {
                    operator.apply(&left, &*right.value(headers)?).map(Cow::Owned)
                });
            }
            Self::Compare(operands, comparison) => {
                comparison.holds(&*operands[0].value(headers)?, &*operands[1].value(headers)?)
            }
            Self::Between { operands, outside } => {
                let value = operands[0].value(headers)?;
                let comparisons = match outside {
                    true => [Comparison::Less, Comparison::Greater],
                    false => [Comparison::AtLeast, Comparison::AtMost],
                };
                let truths = comparisons.iter().zip(&operands[1..]).map(|(comparison, bound)| {
                    Some(comparison.holds(&value, &*bound.value(headers)?))
                });
                decide(truths, *outside)?
            }
            Self::In(value, set) => {
                matches!(&*value.value(headers)?, Operand::Text(text) if set.contains(text))
            }
            Self::Like(value, pattern) => {
                matches!(&*value.value(headers)?, Operand::Text(text) if pattern.matches(text))
            }
            Self::IsNull(value) => value.value(headers).is_none(),
            Self::Not(condition) => !condition.truth(headers)?,
            Self::And(terms) => decide(terms.iter().map(|term| term.truth(headers)), false)?,
            Self::Or(terms) => decide(terms.iter().map(|term| term.truth(headers)), true)?,
        };
        Some(Cow::Owned(Operand::Boolean(truth)))
    }
}

/// One `decisive` term settles the matter, even after an unknown one.
fn decide(truths: impl Iterator<Item = Option<bool>>, decisive: bool) -> Option<bool> {
    let mut result = Some(!decisive);
    for truth in truths {
        match truth {
            Some(truth) if truth == decisive => return Some(decisive),
            Some(_) => {}
            None => result = None,
        }
    }
    result
}

fn float(operand: &Operand) -> Option<f64> {
    match *operand {
        Operand::Integer(value) => Some(value as f64),
        Operand::Float(value) => Some(value),
        Operand::Boolean(_) | Operand::Text(_) => None,
    }
}

impl Arithmetic {
    /// As in Java, except that dividing an integer by zero gives NULL.
    fn apply(self, left: &Operand, right: &Operand) -> Option<Operand> {
        if let (&Operand::Integer(left), &Operand::Integer(right)) = (left, right) {
            return Some(Operand::Integer(match self {
                Self::Add => left.wrapping_add(right),
                Self::Subtract => left.wrapping_sub(right),
                Self::Multiply => left.wrapping_mul(right),
                Self::Divide if right == 0 => return None,
                Self::Divide => left.wrapping_div(right),
            }));
        }
        let (left, right) = (float(left)?, float(right)?);
        Some(Operand::Float(match self {
            Self::Add => left + right,
            Self::Subtract => left - right,
            Self::Multiply => left * right,
            Self::Divide => left / right,
        }))
    }
}

impl Comparison {
    pub fn orders(self) -> bool {
        !matches!(self, Self::Equal | Self::Unequal)
    }

    /// Any comparison of unlike types is false, and so is ordering strings or booleans.
    fn holds(self, left: &Operand, right: &Operand) -> bool {
        let order = match (left, right) {
            (Operand::Integer(left), Operand::Integer(right)) => Some(left.cmp(right)),
            (Operand::Text(left), Operand::Text(right)) if !self.orders() => Some(left.cmp(right)),
            (Operand::Boolean(left), Operand::Boolean(right)) if !self.orders() => {
                Some(left.cmp(right))
            }
            _ => match (float(left), float(right)) {
                (Some(left), Some(right)) => left.partial_cmp(&right),
                _ => return false,
            },
        };
        match self {
            Self::Equal => order.is_some_and(Ordering::is_eq),
            Self::Unequal => order.is_none_or(Ordering::is_ne),
            Self::Less => order.is_some_and(Ordering::is_lt),
            Self::AtMost => order.is_some_and(Ordering::is_le),
            Self::Greater => order.is_some_and(Ordering::is_gt),
            Self::AtLeast => order.is_some_and(Ordering::is_ge),
        }
    }
}
