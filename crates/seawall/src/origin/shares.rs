//! How processes share a number of places fairly. Nothing here does I/O or reads a clock.

/// One process's part. Its own process may lower what it holds, and anyone may raise it.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Share {
    pub held: usize,
    pub wanted: usize,
}

/// The most places that every process can have at once, or fewer if it wants fewer. It is 0 when
/// there are more processes than places, and they take turns.
pub(super) fn fair_share(shares: &[Share], places: usize) -> usize {
    let needed = |level: usize| shares.iter().map(|share| share.wanted.min(level)).sum::<usize>();
    let (mut fits, mut too_high) = (0, places + 1);
    while too_high - fits > 1 {
        let level = fits.midpoint(too_high);
        *(if needed(level) <= places { &mut fits } else { &mut too_high }) = level;
    }
    fits
}

/// Whether a process other than `me` has less than its fair share.
pub(super) fn is_another_short(shares: &[Share], me: usize, places: usize) -> bool {
    let fair = fair_share(shares, places).max(1);
    shares.iter().enumerate().any(|(index, it)| index != me && it.held < it.wanted.min(fair))
}

/// What `me` may go on using. While others are short, that is its fair share, or else
/// `while_taking_turns`: 1 during its turn, and 0 afterwards.
pub(super) fn kept(shares: &[Share], me: usize, places: usize, while_taking_turns: usize) -> usize {
    let most = match is_another_short(shares, me, places) {
        true => fair_share(shares, places).max(while_taking_turns),
        false => places,
    };
    // Loads that began without the store can put the total over.
    let excess = shares.iter().map(|share| share.held).sum::<usize>().saturating_sub(places);
    shares[me].held.saturating_sub(excess).min(shares[me].wanted).min(most)
}

/// Gives out the free places: first to those that hold the fewest, and then in their order.
pub(super) fn give_out(shares: &mut [Share], places: usize) {
    let held: usize = shares.iter().map(|share| share.held).sum();
    for _ in held..places {
        let Some(next) =
            shares.iter_mut().filter(|it| it.held < it.wanted).min_by_key(|it| it.held)
        else {
            return;
        };
        next.held += 1;
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(all: &[(usize, usize)]) -> Vec<Share> {
        all.iter().map(|&(held, wanted)| Share { held, wanted }).collect()
    }

    #[test]
    fn a_process_gives_up_only_what_others_are_short_of() {
        for (all, in_turn, expected) in [
            (&[(20, 32)][..], 1, 20),
            (&[(20, 3)], 1, 3),
            (&[(20, 32), (0, 1)], 1, 19),
            (&[(20, 32), (0, 32)], 1, 10),
            (&[(7, 32), (7, 32), (6, 32)], 1, 7),
            (&[(15, 32), (10, 10)], 1, 10),
            (&[&[(1, 1); 20][..], &[(0, 1)]].concat(), 1, 1),
            (&[&[(1, 1); 20][..], &[(0, 1)]].concat(), 0, 0),
        ] {
            assert_eq!(kept(&shares(all), 0, 20, in_turn), expected, "{all:?}");
        }
    }

    #[test]
    fn free_places_go_to_those_with_the_fewest_and_then_to_the_first_in_line() {
        let mut all = shares(&[(2, 9), (0, 1), (0, 9), (0, 9)]);
        give_out(&mut all, 6);
        assert_eq!(all, shares(&[(2, 9), (1, 1), (2, 9), (1, 9)]));
    }
}
