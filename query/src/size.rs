//! Refuses a query that planning could not survive. DataFusion has no limit of its own on these.

use std::collections::HashMap;

use datafusion::common::plan_err;
use datafusion::error::Result;
use datafusion::sql::sqlparser::dialect::GenericDialect;
use datafusion::sql::sqlparser::keywords::Keyword;
use datafusion::sql::sqlparser::tokenizer::{Token, Tokenizer};

const CHAIN_LIMIT: usize = 1000;
const REUSE_LIMIT: usize = 500;

pub fn check(sql: &str) -> Result<()> {
    // The parser says better what is wrong with it.
    let Ok(mut tokens) = Tokenizer::new(&GenericDialect, sql).tokenize() else { return Ok(()) };
    tokens.retain(|token| !matches!(token, Token::Whitespace(_)));
    check_chains(&tokens).and_then(|()| check_reuse(&tokens))
}

/// `a or b or c` is a tree as deep as it is long, and is walked by recursion.
fn check_chains(tokens: &[Token]) -> Result<()> {
    // For each open bracket: the links so far, and the deepest bracket inside it.
    let mut levels = vec![(0, 0)];
    for token in tokens {
        let last = levels.len() - 1;
        match token {
            Token::LParen => levels.push((0, 0)),
            Token::RParen if last > 0 => {
                let (links, inside) = levels.remove(last);
                levels[last - 1].1 = levels[last - 1].1.max(links + inside);
            }
            Token::Word(word) if is_link(word.keyword) => levels[last].0 += 1,
            Token::Word(_) | Token::Comma | Token::Period => {}
            Token::Number(..) | Token::SingleQuotedString(_) => {}
            _ => levels[last].0 += 1,
        }
        if levels.last().is_some_and(|(links, inside)| links + inside > CHAIN_LIMIT) {
            return plan_err!(
                "it has a chain of more than {CHAIN_LIMIT} operators; use `in`, one regular expression, or brackets"
            );
        }
    }
    Ok(())
}

fn is_link(keyword: Keyword) -> bool {
    use Keyword::{AND, AT, EXCEPT, IN, INTERSECT, IS, JOIN, OR, UNION};
    [AND, OR, IS, IN, AT, JOIN, UNION, EXCEPT, INTERSECT].contains(&keyword)
}

/// Each `with` that reads the last one twice doubles the plan.
fn check_reuse(tokens: &[Token]) -> Result<()> {
    let mut sizes = HashMap::<String, usize>::new();
    // For each open bracket: the name that it defines, and how many queries it stands for.
    let mut levels = vec![(None, 1)];
    for three in tokens.windows(3) {
        let last = levels.len() - 1;
        match three {
            [Token::Word(name), Token::Word(word), Token::LParen]
                if word.keyword == Keyword::AS =>
            {
                levels.push((Some(name.value.to_lowercase()), 1));
            }
            [_, _, Token::LParen] => levels.push((None, 0)),
            [_, _, Token::RParen] if last > 0 => match levels.remove(last) {
                (Some(name), size) => drop(sizes.insert(name, size)),
                (None, size) => levels[last - 1].1 += size,
            },
            [_, before, Token::Word(name)] if can_precede_table(before) => {
                levels[last].1 += sizes.get(&name.value.to_lowercase()).unwrap_or(&0);
            }
            _ => {}
        }
        if levels.last().is_some_and(|(_, size)| *size > REUSE_LIMIT) {
            return plan_err!("its `with` queries, written out, are more than {REUSE_LIMIT}");
        }
    }
    Ok(())
}

fn can_precede_table(token: &Token) -> bool {
    match token {
        Token::Word(word) => matches!(word.keyword, Keyword::FROM | Keyword::JOIN),
        other => *other == Token::Comma,
    }
}
