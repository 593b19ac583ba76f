//! CHAR padding and VARCHAR cutting. Lengths count code points, as Spark and Flink count them.

use std::borrow::Cow;
use std::sync::Arc;

use arrow::array::{ArrayRef, AsArray, StringArray, StringViewArray};
use boathouse_base::error::{Error, Result};

#[derive(Clone, Copy, Debug)]
pub(super) struct Fit {
    pub length: usize,
    pub pad: bool,
    pub cut: bool,
}

impl Fit {
    /// Takes and returns Utf8 or Utf8View.
    pub fn apply(self, strings: ArrayRef) -> Result<ArrayRef> {
        if !self.pad && !self.cut {
            return Ok(strings);
        }
        let fit = |text| Option::map(text, |text| self.fit(text));
        if let Some(views) = strings.as_string_view_opt() {
            return Ok(Arc::new(views.iter().map(fit).collect::<StringViewArray>()));
        }
        let plain = strings.as_string::<i32>();
        if self.pad && plain.value_data().len() + strings.len() * self.length > i32::MAX as usize {
            return Err(Error::exhausted("padding would make one batch larger than 2 GiB. Send smaller batches."));
        }
        Ok(Arc::new(plain.iter().map(fit).collect::<StringArray>()))
    }

    fn fit(self, text: &str) -> Cow<'_, str> {
        let code_points = text.chars().count();
        if self.pad && code_points < self.length {
            return Cow::Owned(text.chars().chain(std::iter::repeat(' ')).take(self.length).collect());
        }
        match self.cut.then(|| text.char_indices().nth(self.length)).flatten() {
            Some((end, _)) => Cow::Borrowed(&text[..end]),
            None => Cow::Borrowed(text),
        }
    }
}
