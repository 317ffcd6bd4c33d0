//! Runs work on other threads.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Mutex;

/// A failure of the thread itself, as opposed to an error that its closure returned.
pub enum ThreadError {
    Spawn(std::io::Error),
    Panic,
}

/// Runs `work` on each item, and returns the results in the order of `items`.
/// Uses up to `max_threads` threads, including the calling thread.
pub fn map_parallel<T: Send, R: Send>(items: Vec<T>, max_threads: usize, work: impl Fn(T) -> R + Sync) -> Vec<R> {
    let spawn_count = max_threads.min(items.len()).saturating_sub(1);
    let queue = Mutex::new(items.into_iter().enumerate());
    // The closure releases the lock before `work` runs.
    let pop_item = || queue.lock().unwrap().next();
    let process_items = || {
        let mut results = Vec::new();
        while let Some((index, item)) = pop_item() {
            results.push((index, work(item)));
        }
        results
    };
    let mut results = std::thread::scope(|scope| {
        let threads: Vec<_> = (0..spawn_count).map(|_| scope.spawn(process_items)).collect();
        let mut results = process_items();
        for thread in threads {
            results.extend(thread.join().unwrap());
        }
        results
    });
    results.sort_by_key(|&(index, _)| index);
    results.into_iter().map(|(_, result)| result).collect()
}

/// Runs `work` on a detached thread, and calls `on_finish` there with its result or with [`ThreadError::Panic`].
pub fn spawn_detached<T, E: From<ThreadError>>(
    work: impl FnOnce() -> Result<T, E> + Send + 'static,
    on_finish: impl FnOnce(Result<T, E>) + Send + 'static,
) -> Result<(), E> {
    let run_work = move || {
        let result = catch_unwind(AssertUnwindSafe(work)).unwrap_or_else(|_| Err(ThreadError::Panic.into()));
        on_finish(result);
    };
    std::thread::Builder::new().spawn(run_work).map_err(ThreadError::Spawn)?;
    Ok(())
}
