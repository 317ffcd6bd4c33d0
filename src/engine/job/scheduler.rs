//! Runs the tasks of one phase in the session's slots, with retries, speculative execution and cancellation.

use std::collections::{BTreeMap, VecDeque};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::SeqCst};
use std::time::{Duration, Instant};

use tokio::sync::mpsc;

use super::running_job::RunningJob;
use super::session::{StopReason, create_ticker};
use super::slots::{MAX_WORKER_FAILURES, SlotLease};
use super::split_groups::{Replacement, SplitGroup, SplitGroups};
use super::task_request::{ProducerItem, SendItem, TaskRequest};
use crate::engine::backend::{AttemptOutput, AttemptRequest, Worker};
use crate::engine::task::{TaskContext, TaskInput, TaskSpec, import_task_output};
use crate::model::error::{Error, Result, RetryPolicy};
use crate::model::event::Event;
use crate::model::id::{AttemptId, Phase, TaskId};
use crate::model::monitor::AttemptMonitor;
use crate::util::parallel::spawn_detached;

/// The timeout for cancelled attempts to stop their commands, after which all child processes are killed.
const CANCEL_TIMEOUT: Duration = Duration::from_millis(800);
/// A speculative attempt starts once a task has run for twice the median duration, and exceeds the median by this
/// delay.
const MIN_SPECULATION_DELAY: Duration = Duration::from_secs(2);

enum Message {
    /// An event from an attempt, or from the producer if the attempt ID is `None`.
    Event(Option<AttemptId>, Event),
    AttemptFinished(AttemptId, Result<AttemptOutput>),
    ProducerFinished(Result<()>),
}

/// A task that has not succeeded yet.
struct PendingTask {
    request: TaskRequest,
    attempt_count: u32,
    failure_count: u32,
    has_speculative_attempt: bool,
    /// The indexes of the workers on which this task's commands have failed.
    failed_workers: Vec<usize>,
    /// Set by the first attempt that succeeds. Only that attempt imports its output.
    is_claimed: Arc<AtomicBool>,
}

struct RunningAttempt<'s> {
    spec: Arc<TaskSpec>,
    monitor: Arc<AttemptMonitor>,
    reported_progress: u64,
    start_time: Instant,
    lease: SlotLease<'s>,
}

/// The task to schedule in the next free slot.
struct Candidate {
    index: usize,
    avoided_workers: Vec<usize>,
}

struct Scheduler<'j, 's, 'l> {
    job: &'j mut RunningJob<'s, 'l>,
    phase: Phase,
    /// The pending tasks, by task index.
    tasks: BTreeMap<usize, PendingTask>,
    queue: VecDeque<usize>,
    running: BTreeMap<AttemptId, RunningAttempt<'s>>,
    task_count: usize,
    /// The durations of finished tasks in ascending order, if speculative execution is enabled.
    durations: Vec<Duration>,
    /// The attempt that caused the job to fail. Once this is set, other attempts are ignored.
    fatal_attempt: Option<AttemptId>,
    groups: SplitGroups,
    sender: mpsc::UnboundedSender<Message>,
}

/// Runs the tasks that `produce` sends, and returns the task count. `produce` runs on a thread, and blocks until slots
/// are available. `total_size` is the phase's input size in bytes, if known.
pub async fn run_phase(
    job: &mut RunningJob<'_, '_>,
    phase: Phase,
    total_size: Option<u64>,
    produce: impl FnOnce(SendItem) -> Result<()> + Send + 'static,
) -> Result<usize, StopReason> {
    job.emit_event(Event::PhaseStarted { phase, bytes: total_size });
    let (sender, mut messages) = mpsc::unbounded_channel();
    let (input_sender, mut inputs) = mpsc::channel(1);
    let event_sender = sender.clone();
    let send = move |item| match item {
        ProducerItem::Event(event) => event_sender.send(Message::Event(None, event)).map_err(|_| Error::Cancelled),
        item => input_sender.blocking_send(item).map_err(|_| Error::Cancelled),
    };
    let result_sender = sender.clone();
    spawn_detached(move || produce(&send), move |result| drop(result_sender.send(Message::ProducerFinished(result))))?;

    let mut scheduler = Scheduler {
        job,
        phase,
        tasks: BTreeMap::new(),
        queue: VecDeque::new(),
        running: BTreeMap::new(),
        task_count: 0,
        durations: Vec::new(),
        fatal_attempt: None,
        groups: SplitGroups::new(),
        sender,
    };
    let result = scheduler.run_tasks(&mut inputs, &mut messages).await;
    match result {
        Ok(()) => scheduler.job.emit_event(Event::PhaseFinished { phase }),
        Err(_) => scheduler.cancel_attempts(&mut messages).await,
    }
    result.map(|()| scheduler.task_count)
}

/// Runs an attempt on `worker`, and imports its output if it is the task's first successful attempt.
fn run_and_import(
    worker: &dyn Worker,
    request: &AttemptRequest,
    context: &TaskContext,
    monitor: &AttemptMonitor,
    is_claimed: &AtomicBool,
) -> Result<AttemptOutput> {
    let output = worker.run_attempt(request, context, monitor)?;
    if let (AttemptOutput::Stored(manifest), Some(directory)) = (&output, &request.output_directory) {
        if is_claimed.swap(true, SeqCst) {
            return Err(Error::Cancelled);
        }
        import_task_output(manifest, &request.spec, directory, context)?;
    }
    Ok(output)
}

impl<'s> Scheduler<'_, 's, '_> {
    async fn run_tasks(
        &mut self,
        inputs: &mut mpsc::Receiver<ProducerItem>,
        messages: &mut mpsc::UnboundedReceiver<Message>,
    ) -> Result<(), StopReason> {
        let session = self.job.session;
        let mut ticker = create_ticker();
        let mut stop_request = std::pin::pin!(session.wait_for_stop_request(0));
        let mut has_more_inputs = true;
        let mut is_producer_finished = false;
        while has_more_inputs || !is_producer_finished || !self.tasks.is_empty() || !self.groups.is_empty() {
            let has_capacity =
                self.running.len() < self.job.prepared.settings.budget.slot_count && self.fatal_attempt.is_none();
            let candidate = match self.queue.front() {
                Some(&index) => Some(Candidate { index, avoided_workers: self.tasks[&index].failed_workers.clone() }),
                None if has_more_inputs => None,
                None => self.find_slow_task(),
            };
            let can_start = has_capacity && candidate.is_some();
            let Candidate { index, avoided_workers } =
                candidate.unwrap_or(Candidate { index: 0, avoided_workers: Vec::new() });
            tokio::select! {
                biased;
                reason = &mut stop_request => return Err(reason),
                _ = ticker.tick() => self.report_progress(),
                Some(message) = messages.recv() => match message {
                    Message::Event(attempt, event) => self.forward_event(attempt, event),
                    Message::AttemptFinished(attempt, result) => {
                        self.finish_attempt(attempt, result)?;
                        self.finish_idle_groups()?;
                    }
                    Message::ProducerFinished(Err(error)) if self.fatal_attempt.is_none() => return Err(error.into()),
                    Message::ProducerFinished(_) => is_producer_finished = true,
                },
                input = inputs.recv(), if has_more_inputs && has_capacity && self.queue.is_empty() => match input {
                    Some(item) => self.receive_item(item)?,
                    None => has_more_inputs = false,
                },
                lease = session.slot_pool().acquire_slot(avoided_workers), if can_start => self.start_attempt(index, lease?)?,
            }
        }
        Ok(())
    }

    fn receive_item(&mut self, item: ProducerItem) -> Result<()> {
        match item {
            ProducerItem::Task(request) => {
                match request.split_group.and_then(|id| self.groups.get_mut(&id)) {
                    Some(group) if group.has_failed() => return Ok(()),
                    Some(group) => group.add_task(self.task_count, self.job),
                    None => {}
                }
                self.add_task(self.task_count, 0, request);
                self.task_count += 1;
            }
            ProducerItem::GroupStart { group, input_name, has_failed } => {
                self.groups.insert(group, SplitGroup::new(input_name, has_failed));
            }
            ProducerItem::GroupEnd { group, unsplit } => {
                let group = self.groups.get_mut(&group).expect("a group starts before it ends");
                group.is_complete = true;
                group.unsplit = unsplit;
                self.finish_idle_groups()?;
            }
            ProducerItem::Event(event) => self.forward_event(None, event),
        }
        Ok(())
    }

    fn add_task(&mut self, index: usize, attempt_count: u32, request: TaskRequest) {
        let task = PendingTask {
            request,
            attempt_count,
            failure_count: 0,
            has_speculative_attempt: false,
            failed_workers: Vec::new(),
            is_claimed: Arc::default(),
        };
        self.tasks.insert(index, task);
        self.queue.push_back(index);
    }

    /// Cancels all tasks of the group `id` after one of its tasks has failed a split check for `reason`.
    fn fail_group(&mut self, id: usize, reason: String) {
        self.groups.get_mut(&id).expect("a group is removed only after its attempts finish").record_failure(reason);
        self.tasks.retain(|_, task| task.request.split_group != Some(id));
        self.queue.retain(|index| self.tasks.contains_key(index));
        for running in self.running.values().filter(|running| running.spec.split_group == Some(id)) {
            running.monitor.cancel();
        }
    }

    /// Commits or replaces each group that has no task left to run.
    fn finish_idle_groups(&mut self) -> Result<()> {
        let is_idle = |&id: &usize, group: &mut SplitGroup| {
            group.is_complete
                && self.tasks.values().all(|task| task.request.split_group != Some(id))
                && self.running.values().all(|running| running.spec.split_group != Some(id))
        };
        let idle_groups: Vec<_> = self.groups.extract_if(.., is_idle).collect();
        for (id, group) in idle_groups {
            if let Some(Replacement { task_index, attempt_number, split }) = group.commit_or_replace(id, self.job)? {
                self.add_task(task_index, attempt_number, TaskInput::Map(split).into());
            }
        }
        Ok(())
    }

    /// Returns a task that should get a speculative attempt on another worker.
    fn find_slow_task(&self) -> Option<Candidate> {
        let median = *self.durations.get(self.durations.len() / 2)?;
        let is_eligible = |attempt: &AttemptId| {
            self.tasks
                .get(&attempt.task.index)
                .is_some_and(|task| !task.has_speculative_attempt && !task.is_claimed.load(SeqCst))
        };
        let eligible = self.running.iter().filter(|(attempt, _)| is_eligible(attempt));
        let (attempt, oldest) = eligible.min_by_key(|(_, running)| running.start_time)?;
        (oldest.start_time.elapsed() > (2 * median).max(median + MIN_SPECULATION_DELAY))
            .then(|| Candidate { index: attempt.task.index, avoided_workers: vec![oldest.lease.worker_index()] })
    }

    fn start_attempt(&mut self, index: usize, lease: SlotLease<'s>) -> Result<()> {
        let is_speculative = self.queue.pop_front().is_none();
        let prepared = &self.job.prepared;
        let task = self.tasks.get_mut(&index).expect("a queued task is pending");
        let attempt = AttemptId { task: TaskId { phase: self.phase, index }, number: task.attempt_count };
        task.attempt_count += 1;
        task.has_speculative_attempt |= is_speculative;
        if let Some(group) = task.request.split_group.and_then(|id| self.groups.get_mut(&id)) {
            group.next_attempt_number = group.next_attempt_number.max(task.attempt_count);
        }
        let policy = &prepared.spec.failure_policy;
        let (max_attempts, map_count) = match self.phase {
            Phase::Map => (policy.max_map_attempts, prepared.planned_map_count.max(self.task_count)),
            _ => (policy.max_reduce_attempts, prepared.planned_map_count),
        };
        let is_last_attempt = !is_speculative && task.failure_count + 1 >= max_attempts;
        let spec = Arc::new(prepared.create_task_spec(attempt, &task.request, is_last_attempt, map_count)?);

        let worker = lease.worker().clone();
        let node = worker.node_name().map(str::to_owned);
        if is_speculative && let Some(node) = &node {
            self.job
                .emit_event(Event::Note(format!("{} is slow; starting a speculative attempt on {node}", attempt.task)));
        }
        self.job.emit_event(Event::AttemptStarted {
            attempt,
            slot: lease.slot_index,
            node,
            input: spec.describe_input(),
        });
        let event_sender = self.sender.clone();
        let monitor = Arc::new(AttemptMonitor::new(attempt, move |event| {
            drop(event_sender.send(Message::Event(Some(attempt), event)))
        }));
        let request = AttemptRequest {
            spec: spec.clone(),
            output_directory: prepared.get_output_directory(self.phase),
            worker_memory: prepared.spec.resources.worker_memory,
        };
        let run = {
            let context = prepared.context.clone();
            let monitor = monitor.clone();
            let is_claimed = task.is_claimed.clone();
            move || run_and_import(&*worker, &request, &context, &monitor, &is_claimed)
        };
        let result_sender = self.sender.clone();
        spawn_detached(run, move |result| drop(result_sender.send(Message::AttemptFinished(attempt, result))))?;
        self.running
            .insert(attempt, RunningAttempt { spec, monitor, reported_progress: 0, start_time: Instant::now(), lease });
        Ok(())
    }

    /// Returns whether another attempt has finished the task, or has failed the job.
    fn is_superseded(&self, attempt: Option<AttemptId>) -> bool {
        let is_task_finished = attempt.is_some_and(|attempt| !self.tasks.contains_key(&attempt.task.index));
        is_task_finished || (self.fatal_attempt.is_some() && self.fatal_attempt != attempt)
    }

    fn forward_event(&mut self, attempt: Option<AttemptId>, event: Event) {
        if let Event::SideEffectPerformed(effect) = event {
            let group_id = attempt.and_then(|attempt| self.running.get(&attempt)?.spec.split_group);
            if let Some(group) = group_id.and_then(|id| self.groups.get_mut(&id)) {
                group.performed_effect = Some(effect);
            }
            return;
        }
        if self.is_superseded(attempt) {
            return;
        }
        if let Event::SplitValidated(validation) = event {
            if let Some(task) = attempt.and_then(|attempt| self.tasks.get_mut(&attempt.task.index)) {
                task.request.apply_validation(validation);
            }
            return;
        }
        if matches!(event, Event::FatalFailure(_)) {
            self.fatal_attempt = attempt;
            for (_, running) in self.running.iter().filter(|(other, _)| Some(**other) != attempt) {
                running.monitor.cancel();
            }
        }
        self.job.emit_event(event);
    }

    fn finish_attempt(&mut self, attempt: AttemptId, result: Result<AttemptOutput>) -> Result<()> {
        let Some(finished) = self.running.remove(&attempt) else { return Ok(()) };
        let siblings: Vec<_> = self.running.keys().filter(|other| other.task == attempt.task).copied().collect();
        if self.is_superseded(Some(attempt)) || (matches!(result, Err(Error::Cancelled)) && !siblings.is_empty()) {
            self.job.emit_event(Event::AttemptCancelled { attempt });
            return Ok(());
        }
        let output = match result {
            Ok(output) => output,
            Err(Error::SplitCheckFailed(reason)) if let Some(id) = finished.spec.split_group => {
                self.job.emit_event(Event::AttemptCancelled { attempt });
                self.fail_group(id, reason);
                return Ok(());
            }
            Err(error) => return self.handle_failure(&finished, error, siblings.is_empty()),
        };
        if let Some(task) = self.tasks.remove(&attempt.task.index) {
            self.record_worker_failures(&task, finished.lease.worker_index());
        }
        // Sibling attempts are cancelled without waiting, because their nodes may be unresponsive.
        for attempt in siblings {
            if let Some(sibling) = self.running.remove(&attempt) {
                sibling.monitor.cancel();
            }
            self.job.emit_event(Event::AttemptCancelled { attempt });
        }
        let (outcome, manifest) = match output {
            AttemptOutput::Direct(outcome) => (outcome, None),
            AttemptOutput::Stored(manifest) => (manifest.outcome.clone(), Some(manifest)),
        };
        if self.job.prepared.spec.failure_policy.speculate && !outcome.is_reused {
            let duration = finished.start_time.elapsed();
            self.durations.insert(self.durations.partition_point(|&other| other < duration), duration);
        }
        let task = self.job.record_success(attempt, outcome, manifest)?;
        match finished.spec.split_group.and_then(|id| self.groups.get_mut(&id)) {
            Some(group) => group.succeeded_tasks.push(task),
            None => self.job.commit_task(task)?,
        }
        Ok(())
    }

    /// Counts the failures of `task`, which has now succeeded on `successful_worker`, against the other workers.
    fn record_worker_failures(&self, task: &PendingTask, successful_worker: usize) {
        let pool = self.job.session.slot_pool();
        for &worker_index in task.failed_workers.iter().filter(|&&index| index != successful_worker) {
            if pool.record_worker_failure(worker_index) {
                self.job.emit_event(Event::Warning(format!(
                    "excluding node {}: {MAX_WORKER_FAILURES} tasks failed on it and succeeded on other nodes",
                    pool.workers()[worker_index].node_name().unwrap_or_default()
                )));
            }
        }
    }

    fn handle_failure(&mut self, failed: &RunningAttempt, error: Error, is_only_attempt: bool) -> Result<()> {
        let attempt = failed.spec.attempt;
        let policy = error.retry_policy();
        let will_retry = match policy {
            RetryPolicy::Never => false,
            RetryPolicy::Counted => !failed.spec.is_last_attempt,
            RetryPolicy::Uncounted => self.fatal_attempt.is_none(),
        };
        self.job.emit_event(Event::AttemptFailed { attempt, error: error.clone(), will_retry });
        if !will_retry {
            return Err(error);
        }
        if policy == RetryPolicy::Counted
            && let Some(task) = self.tasks.get_mut(&attempt.task.index)
        {
            task.failure_count += 1;
            task.failed_workers.push(failed.lease.worker_index());
        }
        if is_only_attempt {
            self.queue.push_front(attempt.task.index);
        }
        Ok(())
    }

    fn report_progress(&mut self) {
        for (&attempt, running) in &mut self.running {
            let bytes = running.monitor.progress();
            if std::mem::replace(&mut running.reported_progress, bytes) != bytes {
                self.job.emit_event(Event::Progress { attempt, bytes });
            }
        }
    }

    /// Cancels the running attempts and waits for them, until a timeout or a further signal.
    async fn cancel_attempts(&mut self, messages: &mut mpsc::UnboundedReceiver<Message>) {
        for (&attempt, running) in &self.running {
            running.monitor.cancel();
            self.job.emit_event(Event::AttemptCancelled { attempt });
        }
        let session = self.job.session;
        let next_stop_request = session.wait_for_stop_request(session.count_stop_requests());
        let mut timeout = std::pin::pin!(tokio::time::timeout(CANCEL_TIMEOUT, next_stop_request));
        while !self.running.is_empty() {
            tokio::select! {
                _ = &mut timeout => return,
                Some(message) = messages.recv() => if let Message::AttemptFinished(attempt, _) = message {
                    self.running.remove(&attempt);
                },
            }
        }
    }
}
