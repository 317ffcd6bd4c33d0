//! Plans the merge passes that reduce the number of runs until a reducer can read all of them at once.

use super::run::Run;

/// Removes from `runs` the groups to merge in the next pass. Returns no groups if reading all runs needs at
/// most `reducer_memory` bytes.
///
/// A group needs at most `merge_memory` bytes, except that it always has at least two runs. Every pass
/// rewrites its input, so the smallest runs are selected first, and only as many as necessary.
pub fn plan_merge_pass(runs: &mut Vec<Run>, reducer_memory: usize, merge_memory: usize) -> Vec<Vec<Run>> {
    let mut excess_memory = runs.iter().map(Run::cursor_memory).sum::<usize>().saturating_sub(reducer_memory);
    runs.sort_by_key(|run| std::cmp::Reverse(run.data_size));
    let mut groups = Vec::new();
    while excess_memory > 0 && runs.len() >= 2 && runs.len() + groups.len() > 2 {
        let mut group = Vec::new();
        // The memory that reading the group needs before and after it is merged.
        let mut input_memory = 0;
        let mut output_memory = 0;
        while let Some(run) = runs.pop_if(|run| {
            group.len() < 2
                || (input_memory - output_memory < excess_memory && input_memory + run.cursor_memory() <= merge_memory)
        }) {
            input_memory += run.cursor_memory();
            output_memory = run.cursor_memory().max(output_memory);
            group.push(run);
        }
        excess_memory = excess_memory.saturating_sub(input_memory - output_memory);
        groups.push(group);
    }
    groups
}

#[cfg(test)]
mod tests {
    use super::*;

    fn create_runs(run_count: u64) -> Vec<Run> {
        (0..run_count).map(|data_size| Run { data_size, max_block_size: 1000, ..Run::default() }).collect()
    }

    /// The memory limits are given as numbers of runs.
    fn plan_group_sizes(run_count: u64, runs_per_reducer: usize, runs_per_merge: usize) -> Vec<usize> {
        let mut runs = create_runs(run_count);
        let cursor_memory = runs[0].cursor_memory();
        let groups = plan_merge_pass(&mut runs, runs_per_reducer * cursor_memory, runs_per_merge * cursor_memory);
        groups.iter().map(Vec::len).collect()
    }

    #[test]
    fn merges_only_runs_that_exceed_reducer_memory() {
        assert_eq!(plan_group_sizes(10, 10, 10), [0; 0]);
        assert_eq!(plan_group_sizes(12, 10, 10), [3]);
        assert_eq!(plan_group_sizes(20, 10, 5), [5, 5, 3]);
    }

    #[test]
    fn merges_oversized_runs_in_pairs_until_two_remain() {
        assert_eq!(plan_group_sizes(5, 0, 0), [2, 2]);
        assert_eq!(plan_group_sizes(2, 0, 0), [0; 0]);
    }
}
