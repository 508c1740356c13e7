//! Tells that a text holds no clue. An automaton waits at each byte for the one before, and these look-ups do not.

use std::sync::LazyLock;

use super::clues;

const GRAM: usize = 3;
const BITS: u32 = 15;

// What a gram may be.
const WHOLE_CLUE: u8 = 1;
const SECOND_OF_A_CLUE: u8 = 2;
const FIRST_OF_A_CLUE: u8 = SECOND_OF_A_CLUE << 1;

static GRAMS: LazyLock<[u8; 1 << BITS]> = LazyLock::new(|| {
    let mut grams = [0; 1 << BITS];
    for (_, clue) in clues() {
        let roles: &[u8] = match clue.len() {
            GRAM => &[WHOLE_CLUE],
            _ => &[FIRST_OF_A_CLUE, SECOND_OF_A_CLUE],
        };
        for (slot, role) in slots(clue).zip(roles) {
            grams[slot] |= role;
        }
    }
    grams
});

/// Of each gram, in any case.
fn slots(text: &str) -> impl Iterator<Item = usize> {
    let (start, rest) = text.as_bytes().split_at((GRAM - 1).min(text.len()));
    let push = |last: u32, byte: &u8| last << 8 | u32::from(byte | 0x20);
    let mut last = start.iter().fold(0, push);
    rest.iter().map(move |byte| {
        last = push(last, byte);
        // The shifted factor pushes out the byte before the gram.
        (last.wrapping_mul(0x9e37_79b1 << 8) >> (32 - BITS)) as usize
    })
}

/// False only if `text` holds none.
pub(super) fn may_hold_a_clue(text: &str) -> bool {
    let (grams, mut before, mut found) = (&*GRAMS, 0, 0);
    for slot in slots(text) {
        found |= grams[slot] & (before >> 1 | WHOLE_CLUE);
        before = grams[slot];
    }
    found != 0
}

#[cfg(test)]
mod tests {
    use proptest::prelude::*;

    use super::*;

    proptest! {
        #[test]
        fn every_clue_gets_through_wherever_it_stands(before in ".{0,5}", after in ".{0,5}") {
            for (_, clue) in clues() {
                for clue in [clue.to_lowercase(), clue.to_uppercase()] {
                    prop_assert!(may_hold_a_clue(&[&*before, &clue, &after].concat()), "{}", clue);
                }
            }
        }
    }

    #[test]
    fn a_usual_line_does_not() {
        assert!(!may_hold_a_clue("a:1:1 [0] NCCL INFO Connected all rings"));
    }
}
