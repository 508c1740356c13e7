//! Most kept lines fill a few templates that hold no clue to a secret, so each template is searched once.

use std::{cell::RefCell, sync::LazyLock};

use fearless_simd::{Level, dispatch};

use super::{FINDER, clues};
use crate::{
    fingerprint::{self, Digits},
    table::Table,
};

const MAX_TEMPLATES: usize = 1 << 13;

/// What stands before the digits of a clue that has some. A template cannot tell whether they are the right ones.
/// Such clues are the starts of tokens, which count only in their own case.
static STEMS: LazyLock<Vec<&str>> = LazyLock::new(|| {
    let stem =
        |(_, word): (_, &'static str)| Some(word.split_once(|c: char| c.is_ascii_digit())?.0);
    clues().filter_map(stem).collect()
});

thread_local! {
    static HAS_CLUE: RefCell<Table<1>> = RefCell::default();
}

/// Whether `text` surely holds no clue.
pub(super) fn is_clueless(text: &str) -> bool {
    let bytes = text.as_bytes();
    let (length, key) =
        dispatch!(Level::new(), simd => fingerprint::of_part(simd, bytes, Digits::Blurred));
    length == bytes.len()
        && HAS_CLUE.with_borrow_mut(|known| {
            let has_clue = known.get(key).unwrap_or_else(|| {
                if known.len() == MAX_TEMPLATES {
                    known.clear();
                }
                let has_clue =
                    (FINDER.is_match(text) || STEMS.iter().any(|stem| text.contains(stem))).into();
                known.insert(key, has_clue);
                has_clue
            });
            has_clue == 0
        })
}

#[cfg(test)]
mod tests {
    use proptest::{collection::vec, prelude::*, sample::select};

    use super::*;
    use crate::mask::Clue;

    const PIECES: &[&str] = &[
        "step ", "ya", "wandb_v", "1", "2", "9", "29.", "28.", "1_", "key", "\n", "\r",
    ];

    #[test]
    fn only_the_starts_of_tokens_have_digits() {
        let mut with_digits =
            clues().filter(|(_, word)| word.contains(|c: char| c.is_ascii_digit()));
        assert!(with_digits.all(|(clue, _)| matches!(clue, Clue::Prefix)));
    }

    proptest! {
        #[test]
        fn no_text_passes_that_a_search_would_stop(texts in vec(vec(select(PIECES), 0..4), 200)) {
            prop_assert!(is_clueless("step 12"));
            for text in texts.iter().map(|pieces| pieces.concat()) {
                prop_assert!(!(is_clueless(&text) && FINDER.is_match(&text)), "{text}");
            }
        }
    }
}
