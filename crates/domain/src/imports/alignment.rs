//! Pairs alike results of two reports by their line numbers.

/// Another result that is within this many lines of a pair's distance could be the true match.
const AMBIGUITY_MARGIN_LINES: i64 = 10;

#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Pair {
    pub old_index: usize,
    pub new_index: usize,
    /// Whether a decision on the old result may cover the new one.
    pub is_certain: bool,
}

/// Pairs every line of the shorter list, in order, with the nearest line of the other. Both are sorted.
pub fn align_lines(old: &[i64], new: &[i64]) -> Vec<Pair> {
    let index_pairs: Vec<(usize, usize)> = if old.len() <= new.len() {
        select_nearest(old, new).into_iter().enumerate().collect()
    } else {
        select_nearest(new, old).into_iter().zip(0..).collect()
    };
    let mut old_shifts = vec![None; old.len()];
    let mut new_shifts = vec![None; new.len()];
    for &(old_index, new_index) in &index_pairs {
        old_shifts[old_index] = Some(new[new_index] - old[old_index]);
        new_shifts[new_index] = old_shifts[old_index];
    }
    let last_removed_index = old_shifts.iter().rposition(Option::is_none);
    let build_pair = |(old_index, new_index): (usize, usize)| {
        let shift = new[new_index] - old[old_index];
        // Deleting a result moves the next one up, often to the same line.
        let may_be_successor =
            last_removed_index.is_some_and(|removed_index| removed_index > old_index);
        let is_at_other_old_line = shift != 0 && old.binary_search(&new[new_index]).is_ok();
        let is_ambiguous = may_be_successor
            || is_at_other_old_line
            || has_close_neighbor(old, &old_shifts, old_index, new[new_index])
            || has_close_neighbor(new, &new_shifts, new_index, old[old_index]);
        Pair {
            old_index,
            new_index,
            is_certain: !is_ambiguous,
        }
    };
    index_pairs.into_iter().map(build_pair).collect()
}

/// For each line of `short`, an index into `long`. Distances allow for the shift of the previous pair.
fn select_nearest(short: &[i64], long: &[i64]) -> Vec<usize> {
    let mut indexes = Vec::new();
    let mut index = 0;
    let mut shift = 0;
    for line in short {
        let get_distance = |index: usize| (long[index] - line - shift).abs();
        let max_index = long.len() - short.len() + indexes.len();
        let mut nearest_index = index;
        while index < max_index && long[index] < line + shift {
            index += 1;
            if get_distance(index) < get_distance(nearest_index) {
                nearest_index = index;
            }
        }
        indexes.push(nearest_index);
        shift = long[nearest_index] - line;
        index = nearest_index + 1;
    }
    indexes
}

/// Whether a neighbor of `lines[index]` that did not move with it is almost as near to `paired_line`.
fn has_close_neighbor(
    lines: &[i64],
    shifts: &[Option<i64>],
    index: usize,
    paired_line: i64,
) -> bool {
    let max_distance = (lines[index] - paired_line).abs() + AMBIGUITY_MARGIN_LINES;
    let mut neighbors = index.saturating_sub(1)..lines.len().min(index + 2);
    neighbors.any(|other| {
        shifts[other] != shifts[index] && (lines[other] - paired_line).abs() <= max_distance
    })
}

#[cfg(test)]
mod tests {
    use super::*;

    fn align(old: &[i64], new: &[i64]) -> Vec<(i64, i64, bool)> {
        let to_lines = |pair: Pair| (old[pair.old_index], new[pair.new_index], pair.is_certain);
        align_lines(old, new).into_iter().map(to_lines).collect()
    }

    #[test]
    fn results_that_move_together_are_certain() {
        assert_eq!(
            align(&[10, 20], &[22, 32]),
            [(10, 22, true), (20, 32, true)]
        );
    }

    #[test]
    fn a_remaining_result_is_paired_by_line_and_not_by_rank() {
        assert_eq!(align(&[10, 50], &[49]), [(50, 49, true)]);
        assert_eq!(align(&[10, 10, 10, 90], &[91]), [(90, 91, true)]);
    }

    #[test]
    fn a_distant_new_result_leaves_the_old_one_certain() {
        assert_eq!(align(&[10], &[10, 50]), [(10, 10, true)]);
    }

    #[test]
    fn a_result_that_may_have_taken_another_ones_line_is_uncertain() {
        for (old, new) in [
            (&[10, 50][..], &[10][..]),
            (&[10], &[10, 11]),
            (&[10, 20], &[20, 30]),
            (&[10, 11], &[10, 40]),
        ] {
            assert!(!align(old, new)[0].2, "{old:?} {new:?}");
        }
    }
}
