//! The state that the jobs of one run share: the event stream, signal handlers, backend and slots. Control logic runs
//! on one tokio thread; data processing runs on OS threads.

use std::cell::{Cell, OnceCell, RefCell};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use tokio::sync::{mpsc, oneshot, watch};
use tokio::time::{Interval, MissedTickBehavior};

use super::signals::{SignalListener, SignalRequest};
use super::slots::SlotPool;
use crate::engine::backend::{Backend, SlotRequest};
use crate::model::error::{Error, Result};
use crate::model::event::{Event, EventRecord, JobOutcome};
use crate::process::ProcessGroups;
use crate::util::parallel::spawn_detached;
use crate::util::sys::process;

const TICK_INTERVAL: Duration = Duration::from_millis(100);

/// A consumer of a run's event stream.
pub trait EventListener {
    fn on_event(&mut self, record: &EventRecord);
    /// Called several times a second with the time since the run started, whether or not there are events.
    fn on_tick(&mut self, elapsed: Duration);
}

/// The reason that a job stops before completion.
#[derive(Debug, Clone)]
pub enum StopReason {
    Failed(Error),
    Signal(i32),
}

impl From<Error> for StopReason {
    fn from(error: Error) -> Self {
        Self::Failed(error)
    }
}

impl StopReason {
    pub fn to_job_outcome<T>(result: &Result<T, Self>) -> JobOutcome {
        match result {
            Ok(_) => JobOutcome::Succeeded,
            Err(Self::Failed(error)) => JobOutcome::Failed(error.clone()),
            Err(Self::Signal(number)) => JobOutcome::Interrupted(*number),
        }
    }
}

/// One run of a job or a pipeline.
pub struct Session<'l> {
    pub(super) backend: Arc<dyn Backend>,
    listener: RefCell<&'l mut dyn EventListener>,
    start_time: Instant,
    next_sequence: Cell<u64>,
    /// The stop requests received so far.
    stop_requests: watch::Sender<Vec<StopReason>>,
    slot_pool: OnceCell<SlotPool>,
    /// The process groups of the running jobs, to which Ctrl-Z is forwarded.
    process_groups: RefCell<Vec<Weak<ProcessGroups>>>,
}

pub fn create_ticker() -> Interval {
    let mut ticker = tokio::time::interval_at(tokio::time::Instant::now() + TICK_INTERVAL, TICK_INTERVAL);
    ticker.set_missed_tick_behavior(MissedTickBehavior::Delay);
    ticker
}

impl<'l> Session<'l> {
    /// Runs `work` in a new session, and emits the run's final event.
    pub fn run(
        backend: Arc<dyn Backend>,
        listener: &'l mut dyn EventListener,
        work: impl AsyncFnOnce(&Self) -> Result<(), StopReason>,
    ) -> JobOutcome {
        let session = Self {
            backend,
            listener: RefCell::new(listener),
            start_time: Instant::now(),
            next_sequence: Cell::new(0),
            stop_requests: watch::Sender::default(),
            slot_pool: OnceCell::new(),
            process_groups: RefCell::default(),
        };
        let result = match tokio::runtime::Builder::new_current_thread().enable_all().build() {
            Ok(runtime) => runtime.block_on(session.run_event_loop(work(&session))),
            Err(error) => Err(Error::from_io("start the job", error).into()),
        };
        session.backend.stop_workers();
        let outcome = StopReason::to_job_outcome(&result);
        session.emit_event(
            None,
            Event::JobFinished { outcome: outcome.clone(), engine_cpu: process::get_process_cpu_time() },
        );
        outcome
    }

    async fn run_event_loop(&self, work: impl Future<Output = Result<(), StopReason>>) -> Result<(), StopReason> {
        let mut signals = SignalListener::new().map_err(|error| Error::from_io("listen for signals", error))?;
        let mut work = std::pin::pin!(work);
        let mut ticker = create_ticker();
        loop {
            tokio::select! {
                biased;
                request = signals.receive_request() => self.handle_signal(request),
                _ = ticker.tick() => self.listener.borrow_mut().on_tick(self.start_time.elapsed()),
                result = &mut work => return result,
            }
        }
    }

    fn handle_signal(&self, request: SignalRequest) {
        match request {
            SignalRequest::Terminate(number) => self.request_stop(StopReason::Signal(number)),
            SignalRequest::Suspend => {
                let groups: Vec<_> = self.process_groups.borrow().iter().filter_map(Weak::upgrade).collect();
                ProcessGroups::suspend_all(groups.iter().map(|groups| &**groups));
            }
        }
    }

    pub(super) fn register_process_groups(&self, groups: &Arc<ProcessGroups>) {
        let mut registered = self.process_groups.borrow_mut();
        registered.retain(|groups| groups.strong_count() > 0);
        registered.push(Arc::downgrade(groups));
    }

    /// `step` is the index of a pipeline's job, or `None` for the run itself.
    pub fn emit_event(&self, step: Option<usize>, event: Event) {
        let sequence = self.next_sequence.replace(self.next_sequence.get() + 1);
        self.listener.borrow_mut().on_event(&EventRecord { sequence, elapsed: self.start_time.elapsed(), step, event });
    }

    /// Requests that all jobs stop, unless a stop request already exists.
    pub fn cancel(&self) {
        if self.count_stop_requests() == 0 {
            self.request_stop(Error::Cancelled.into());
        }
    }

    /// Records a stop request. A second request aborts the wait for cancelled attempts.
    fn request_stop(&self, reason: StopReason) {
        self.stop_requests.send_modify(|requests| requests.push(reason));
    }

    /// Waits for the stop request with this `index`.
    pub(super) async fn wait_for_stop_request(&self, index: usize) -> StopReason {
        let mut receiver = self.stop_requests.subscribe();
        receiver.wait_for(|requests| requests.len() > index).await.expect("the session holds the sender")[index].clone()
    }

    pub(super) fn count_stop_requests(&self) -> usize {
        self.stop_requests.borrow().len()
    }

    /// Starts the backend's workers, and returns their total number of slots.
    pub async fn start_workers(&self, request: SlotRequest) -> Result<usize, StopReason> {
        let backend = self.backend.clone();
        let (sender, mut events) = mpsc::unbounded_channel();
        let start = self.run_blocking(move || backend.start_workers(request, &|event| drop(sender.send(event))));
        let mut start = std::pin::pin!(start);
        let workers = loop {
            tokio::select! {
                biased;
                Some(event) = events.recv() => self.emit_event(None, event),
                workers = &mut start => break workers?,
            }
        };
        while let Ok(event) = events.try_recv() {
            self.emit_event(None, event);
        }
        Ok(self.slot_pool.get_or_init(|| SlotPool::new(workers)).slot_count())
    }

    pub(super) fn slot_pool(&self) -> &SlotPool {
        self.slot_pool.get().expect("the workers are started before any job")
    }

    /// Runs blocking `work` on a thread. On a stop request, the thread is detached.
    pub async fn run_blocking<T: Send + 'static>(
        &self,
        work: impl FnOnce() -> Result<T> + Send + 'static,
    ) -> Result<T, StopReason> {
        let (sender, receiver) = oneshot::channel();
        spawn_detached(work, move |result| drop(sender.send(result)))?;
        tokio::select! {
            biased;
            reason = self.wait_for_stop_request(0) => Err(reason),
            result = receiver => Ok(result.unwrap_or(Err(Error::Cancelled))?),
        }
    }
}
