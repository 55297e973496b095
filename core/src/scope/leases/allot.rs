//! How a ceiling is divided. Every replica works this out for all, and acts on its own part.

/// The most slots that wishes leave free, so that a newcomer need not wait for a holder.
const RESERVE: u32 = 4;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Ask {
    /// The slots that it would keep busy.
    pub need: u32,
    /// The slots that would cover its bursts too. Never less than `need`.
    pub wish: u32,
}

/// The share of each of `asks`, which are in order of arrival. Needs come before wishes.
pub(super) fn allot(limit: u32, asks: &[Ask]) -> Vec<u32> {
    let mut shares = vec![0; asks.len()];
    let left = fill(&mut shares, asks.iter().map(|ask| ask.need), limit);
    let reserve = (left / 2).min(RESERVE).min(asks.len().saturating_sub(1) as u32);
    fill(&mut shares, asks.iter().map(|ask| ask.wish), left - reserve);
    shares
}

/// Raises the lowest shares first, each to its cap at most. What does not divide evenly goes to the
/// earliest. Gives the slots that are left.
fn fill(shares: &mut [u32], caps: impl Iterator<Item = u32> + Clone, slots: u32) -> u32 {
    let rise = |share: u32, cap: u32, level: u32| level.min(cap).saturating_sub(share);
    let (mut level, mut most) = (0, caps.clone().max().unwrap_or(0));
    while level < most {
        let middle = most - (most - level) / 2;
        let rises = shares.iter().zip(caps.clone()).map(|(&share, cap)| rise(share, cap, middle));
        match rises.map(u64::from).sum::<u64>() <= slots.into() {
            true => level = middle,
            false => most = middle - 1,
        }
    }
    let mut left = slots;
    for level in [level, level.saturating_add(1)] {
        for (share, cap) in shares.iter_mut().zip(caps.clone()) {
            let more = rise(*share, cap, level).min(left);
            (*share, left) = (*share + more, left - more);
        }
    }
    left
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shares(limit: u32, asks: &[(u32, u32)]) -> Vec<u32> {
        allot(limit, &Vec::from_iter(asks.iter().map(|&(need, wish)| Ask { need, wish })))
    }

    #[test]
    fn small_needs_are_met_whole_and_large_ones_split_the_rest() {
        assert_eq!(shares(50, &[(80, 80), (3, 9), (40, 40)]), [24, 3, 23]);
        assert_eq!(shares(2, &[(1, 1), (0, 5), (9, 9), (1, 1)]), [1, 0, 1, 0]);
    }

    #[test]
    fn wishes_leave_a_reserve() {
        assert_eq!(shares(50, &[(10, 50), (0, 2)]), [47, 2]);
        assert_eq!(shares(50, &[(10, 50)]), [50]);
        assert_eq!(shares(1, &[(0, 1), (0, 1)]), [1, 0]);
    }

    #[test]
    fn no_slot_is_given_twice_or_withheld_from_a_need() {
        let mut random = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let most = [3, 40, u32::MAX][random.usize(..3)];
            let ask = |_| (random.u32(..=most), random.u32(..=most));
            let asks = Vec::from_iter((0..12).map(ask).map(|(a, b)| (a.min(b), a.max(b))));
            let limit = random.u32(..=most);
            let shares = shares(limit, &asks);
            let total: u64 = shares.iter().copied().map(u64::from).sum();
            assert!(total <= limit.into());
            for (share, (need, wish)) in shares.into_iter().zip(asks) {
                assert!(share <= wish && (share >= need || total == u64::from(limit)));
            }
        }
    }
}
