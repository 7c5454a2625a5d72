//! Matches the jobs of an edited plan with the stored ones, where they have no ids to go by.

use std::collections::HashMap;

/// Where one key occurs in each of the two lists.
#[derive(Default)]
struct Places {
    in_new: Vec<usize>,
    in_old: Vec<usize>,
}

/// For each of the `new` keys, the place of its partner among the `old` ones, if that is certain. A key is the digest
/// of what tells a job from its neighbours, such as its prompt.
///
/// A key that both lists have equally often is matched in order. If that leaves one job on each side, in the same
/// place, it has been edited.
pub(super) fn match_in_order(new: &[u64], old: &[u64]) -> Vec<Option<usize>> {
    let mut places = HashMap::<u64, Places>::new();
    for (place, key) in new.iter().enumerate() {
        places.entry(*key).or_default().in_new.push(place);
    }
    for (place, key) in old.iter().enumerate() {
        places.entry(*key).or_default().in_old.push(place);
    }

    let mut partners = vec![None; new.len()];
    let mut new_left = Vec::new();
    let mut old_left = Vec::new();
    for Places { in_new, in_old } in places.into_values() {
        if in_new.len() == in_old.len() {
            for (new, old) in in_new.into_iter().zip(in_old) {
                partners[new] = Some(old);
            }
        } else {
            new_left.extend(in_new);
            old_left.extend(in_old);
        }
    }
    if let ([new], [old]) = (&new_left[..], &old_left[..])
        && new == old
    {
        partners[*new] = Some(*old);
    }
    partners
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_job_follows_its_key_when_its_neighbours_move_or_go() {
        assert_eq!(match_in_order(&[2], &[1, 2]), [Some(1)]);
        assert_eq!(match_in_order(&[3, 2, 1], &[1, 2]), [None, Some(1), Some(0)]);
        assert_eq!(match_in_order(&[7, 7], &[7, 7]), [Some(0), Some(1)]);
    }

    #[test]
    fn one_edit_is_matched_and_anything_less_certain_is_not() {
        assert_eq!(match_in_order(&[1, 9], &[1, 2]), [Some(0), Some(1)]);
        assert_eq!(match_in_order(&[8, 9], &[1, 2]), [None, None]);
        assert_eq!(match_in_order(&[9, 1], &[1, 2]), [None, Some(0)]);
        assert_eq!(match_in_order(&[7], &[7, 7]), [None]);
    }
}
