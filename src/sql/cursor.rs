//! The small readers that the statement parsers are built from.

use boathouse_base::definition::Properties;
use boathouse_base::error::{Error, Result};
use boathouse_base::interrupt::checkpoint;
use boathouse_base::schema::Type;
use sqlparser::ast::{Expr, Query};
use sqlparser::keywords::Keyword;
use sqlparser::parser::{Parser, ParserError};
use sqlparser::tokenizer::{Location, Token, TokenWithSpan};

use crate::depth::{MAX_RECURSION, too_deep};
use crate::dialect::{Lakehouse, allow_steps};
use crate::packed::Packed;
use crate::tokens::{START, Tokens};
use crate::{Name, to_type, tokens};

pub(super) struct Cursor {
    parser: Parser<'static>,
    /// The statement's text, if it may define a view.
    text: String,
    /// Where the last token ends.
    end: Location,
    pub parameter_count: usize,
    /// Keeps what was found out of error messages.
    pub holds_secrets: bool,
}

impl Cursor {
    pub fn new(text: &str) -> Result<Self> {
        let tokens = tokens::tokenize(text)?;
        let is_view =
            |token: &TokenWithSpan| matches!(&token.token, Token::Word(word) if word.keyword == Keyword::VIEW);
        let text = if tokens.tokens.iter().take(5).any(is_view) { text.trim_start_matches('\u{feff}') } else { "" };
        Ok(Self { text: text.into(), ..Self::over(tokens) })
    }

    /// For the [packed](crate::packed) items that begin at `start`.
    pub fn of_run(run: &Packed<'_>, start: Location) -> Result<Self> {
        tokens::tokenize_whole(run.text, start, run.parameters_before).map(Self::over)
    }

    fn over(Tokens { tokens, parameter_count }: Tokens) -> Self {
        let end = tokens.last().map_or(START, |token| token.span.end);
        allow_steps(tokens.len());
        let parser = Parser::new(&Lakehouse).with_recursion_limit(MAX_RECURSION).with_tokens_with_locations(tokens);
        Self { parser, text: String::new(), end, parameter_count, holds_secrets: false }
    }

    /// Runs one of sqlparser's readers.
    pub fn read<T>(&mut self, reader: impl FnOnce(&mut Parser<'static>) -> Result<T, ParserError>) -> Result<T> {
        reader(&mut self.parser).map_err(|error| match error {
            ParserError::RecursionLimitExceeded => checkpoint().err().unwrap_or_else(too_deep),
            ParserError::TokenizerError(message) | ParserError::ParserError(message) => {
                let (cause, place) = match message.rsplit_once(" at Line: ") {
                    Some((cause, place)) => (cause, format!("line {}", place.replace("Column:", "column"))),
                    None => (message.as_str(), self.place()),
                };
                let cause = cause.replacen("Expected: ", "expected ", 1).replacen("found: EOF", "found the end", 1);
                Error::invalid(format!("syntax error: {} at {place}", cause.replacen("found: ", "found ", 1)))
            }
        })
    }

    /// Also gives the text that `reader` went through.
    pub fn with_text<T>(&mut self, reader: impl FnOnce(&mut Self) -> Result<T>) -> Result<(T, String)> {
        let start = self.parser.peek_token_ref().span.start;
        let value = reader(self)?;
        let read = (0..self.parser.index()).rev().map(|index| self.parser.token_at(index));
        let end = read.take(4).map(|token| token.span.end).max().unwrap_or(self.end);
        let offset = |place: Location| {
            let line_start: usize = self.text.split_inclusive('\n').take(place.line as usize - 1).map(str::len).sum();
            line_start
                + self.text[line_start..].chars().take(place.column as usize - 1).map(char::len_utf8).sum::<usize>()
        };
        Ok((value, self.text[offset(start)..offset(end)].into()))
    }

    /// Reads `IF NOT EXISTS`, if it comes next.
    pub fn if_not_exists(&mut self, or_replace: bool) -> Result<bool> {
        match self.take("IF NOT EXISTS") {
            true if or_replace => Err(Error::invalid("OR REPLACE and IF NOT EXISTS cannot be used together")),
            is_there => Ok(is_there),
        }
    }

    fn place(&self) -> String {
        let next = self.parser.peek_token_ref();
        let Location { line, column } = if next.token == Token::EOF { self.end } else { next.span.start };
        format!("line {line}, column {column}")
    }

    pub fn expected<T>(&self, what: &str) -> Result<T> {
        let found = match self.peek(0) {
            Token::EOF => "the end".into(),
            _ if self.holds_secrets => "something else".into(),
            token => token.to_string(),
        };
        Err(Error::invalid(format!("syntax error: expected {what}, found {found} at {}", self.place())))
    }

    pub fn peek(&self, ahead: usize) -> &Token {
        &self.parser.peek_nth_token_ref(ahead).token
    }

    /// All further tokens, and then EOF for ever. [`Self::peek`] counts from the next one at each call.
    pub fn upcoming(&self) -> impl Iterator<Item = &Token> {
        (self.parser.index()..).map(|index| &self.parser.token_at(index).token)
    }

    pub fn advance(&mut self) {
        self.parser.advance_token();
    }

    pub fn is_word(&self, ahead: usize, word: &str) -> bool {
        matches!(self.peek(ahead), Token::Word(found) if found.quote_style.is_none() && found.value.eq_ignore_ascii_case(word))
    }

    pub fn is_any(&self, ahead: usize, words: &[&str]) -> bool {
        words.iter().any(|word| self.is_word(ahead, word))
    }

    /// Takes `words`, which spaces separate, if they all come next.
    pub fn take(&mut self, words: &str) -> bool {
        let found = words.split(' ').enumerate().all(|(ahead, word)| self.is_word(ahead, word));
        if found {
            words.split(' ').for_each(|_| self.advance());
        }
        found
    }

    pub fn take_any(&mut self, choices: &[&str]) -> bool {
        choices.iter().any(|words| self.take(words))
    }

    pub fn require(&mut self, words: &str) -> Result<()> {
        if self.take(words) { Ok(()) } else { self.expected(words) }
    }

    pub fn take_token(&mut self, token: &Token) -> bool {
        self.parser.consume_token(token)
    }

    pub fn require_token(&mut self, token: &Token) -> Result<()> {
        if self.take_token(token) { Ok(()) } else { self.expected(&format!("'{token}'")) }
    }

    /// Reads what follows `words`, if they come next.
    pub fn after<T>(&mut self, words: &str, read: impl FnOnce(&mut Self) -> Result<T>) -> Result<Option<T>> {
        self.take(words).then(|| read(self)).transpose()
    }

    pub fn is_at_end(&self) -> bool {
        matches!(self.peek(0), Token::EOF | Token::SemiColon)
    }

    pub fn end_of_statement(&mut self) -> Result<()> {
        if !self.is_at_end() {
            return self.expected("the end of the statement");
        }
        while self.take_token(&Token::SemiColon) {}
        if self.is_at_end() { Ok(()) } else { self.expected("one statement only") }
    }

    pub fn identifier(&mut self) -> Result<String> {
        match self.peek(0) {
            Token::Word(word) if !word.value.is_empty() => {
                let name = word.value.clone();
                self.advance();
                Ok(name)
            }
            _ => self.expected("a name"),
        }
    }

    pub fn name(&mut self) -> Result<Name> {
        let mut parts = vec![self.identifier()?];
        while self.take_token(&Token::Period) {
            parts.push(self.identifier()?);
        }
        Ok(Name(parts))
    }

    /// A string in single or double quotes.
    pub fn string(&mut self) -> Result<String> {
        let text = match self.peek(0) {
            Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => text.clone(),
            Token::Word(word) if word.quote_style == Some('"') => word.value.clone(),
            _ => return self.expected("a string"),
        };
        self.advance();
        Ok(text)
    }

    /// A property's key or value: a string, a number, or bare words with dots and hyphens between them.
    pub fn text(&mut self) -> Result<String> {
        let sign = if self.take_token(&Token::Minus) { "-" } else { "" };
        let mut text = match self.peek(0) {
            Token::Number(digits, _) => format!("{sign}{digits}"),
            _ if !sign.is_empty() => return self.expected("a number"),
            Token::Word(word) => word.value.clone(),
            _ => return self.string(),
        };
        self.advance();
        while let (joint @ (Token::Period | Token::Minus), Token::Word(word)) = (self.peek(0), self.peek(1)) {
            text = format!("{text}{joint}{}", word.value);
            self.advance();
            self.advance();
        }
        Ok(text)
    }

    pub fn separated<T>(&mut self, mut item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        let mut items = vec![item(self)?];
        while self.take_token(&Token::Comma) {
            items.push(item(self)?);
        }
        Ok(items)
    }

    /// `(a, b)`, possibly empty.
    pub fn list<T>(&mut self, item: impl FnMut(&mut Self) -> Result<T>) -> Result<Vec<T>> {
        self.require_token(&Token::LParen)?;
        let items = if *self.peek(0) == Token::RParen { Vec::new() } else { self.separated(item)? };
        if self.take_token(&Token::RParen) { Ok(items) } else { self.expected("',' or ')'") }
    }

    /// `('k' = 'v', …)`
    pub fn properties(&mut self) -> Result<Properties> {
        self.pairs(&Token::Eq)
    }

    pub fn pairs(&mut self, separator: &Token) -> Result<Properties> {
        let mut properties = Properties::new();
        self.list(|cursor| {
            let key = cursor.text()?;
            cursor.require_token(separator)?;
            match properties.insert(key.clone(), cursor.text()?) {
                Some(_) => Err(Error::invalid(format!("'{key}' is given twice"))),
                None => Ok(()),
            }
        })?;
        Ok(properties)
    }

    pub fn expr(&mut self) -> Result<Expr> {
        self.read(Parser::parse_expr)
    }

    /// Whether a query starts here, perhaps in parentheses.
    pub fn is_at_query(&self) -> bool {
        let parentheses = (0..).take_while(|&ahead| *self.peek(ahead) == Token::LParen).count();
        self.is_any(parentheses, &["SELECT", "WITH", "VALUES"])
    }

    pub fn query(&mut self) -> Result<Query> {
        self.read(Parser::parse_query).map(|query| *query)
    }

    pub fn data_type(&mut self) -> Result<Type> {
        to_type(&self.read(Parser::parse_data_type)?)
    }
}
