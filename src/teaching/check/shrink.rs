//! Minimizes a counterexample by removing chunks of decreasing length.

use std::time::Instant;

/// Returns a non-empty subset of the items in `groups` for which `still_fails` returns true. Items stay in their
/// groups, and empty groups are removed. The result is minimal unless `deadline` passes first.
pub fn shrink_counterexample<T: Clone>(
    groups: Vec<Vec<T>>,
    deadline: Instant,
    mut still_fails: impl FnMut(&[Vec<T>]) -> bool,
) -> Vec<Vec<T>> {
    let mut items = Vec::new();
    for (group_index, group) in groups.into_iter().enumerate() {
        items.extend(group.into_iter().map(|item| (group_index, item)));
    }
    let mut chunk_length = items.len().div_ceil(2);
    while chunk_length > 0 {
        let previous_count = items.len();
        let mut start = 0;
        while start < items.len() && Instant::now() < deadline {
            let end = items.len().min(start + chunk_length);
            let candidate = [&items[..start], &items[end..]].concat();
            if !candidate.is_empty() && still_fails(&group_items(&candidate)) {
                items = candidate;
            } else {
                start += chunk_length;
            }
        }
        // The pass with `chunk_length` 1 repeats until it removes no item.
        if chunk_length > 1 {
            chunk_length = (chunk_length / 2).min(items.len().div_ceil(2));
        } else if items.len() == previous_count {
            break;
        }
    }
    group_items(&items)
}

/// Collects consecutive items that have the same group index.
fn group_items<T: Clone>(items: &[(usize, T)]) -> Vec<Vec<T>> {
    items
        .chunk_by(|(left_index, _), (right_index, _)| left_index == right_index)
        .map(|group| group.iter().map(|(_, item)| item.clone()).collect())
        .collect()
}
