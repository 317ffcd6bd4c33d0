//! The signals that the driver handles.

use std::io;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, LazyLock};
use std::task::Poll;

use tokio::signal::unix::{self, SignalKind};

use crate::util::sys::process::{self, Signal};

/// The driver action that a signal requests.
pub enum SignalRequest {
    /// Stop the job, and then re-raise the signal with this number.
    Terminate(i32),
    /// Suspend the job, as requested by Ctrl-Z.
    Suspend,
}

/// The streams of all handled signals.
pub struct SignalListener(Vec<(Signal, unix::Signal)>);

/// A signal handler cannot be uninstalled, so this flag makes the handler emulate the default action.
static USES_DEFAULT_ACTION: LazyLock<Arc<AtomicBool>> = LazyLock::new(|| {
    let flag = Arc::new(AtomicBool::new(false));
    for signal in [Signal::INT, Signal::TERM] {
        let _ = signal_hook::flag::register_conditional_default(signal.as_raw(), flag.clone());
    }
    flag
});

/// Restores the default action of INT and TERM, for a subcommand that continues after a job.
pub fn restore_signals() {
    USES_DEFAULT_ACTION.store(true, Ordering::SeqCst);
}

impl SignalListener {
    pub fn new() -> io::Result<Self> {
        let mut streams = Vec::new();
        for signal in [Signal::INT, Signal::TERM, Signal::HUP, Signal::QUIT, Signal::TSTP] {
            // `nohup` ignores HUP.
            if signal != Signal::HUP || !process::is_signal_ignored(signal) {
                streams.push((signal, unix::signal(SignalKind::from_raw(signal.as_raw()))?));
            }
        }
        Ok(Self(streams))
    }

    pub async fn receive_request(&mut self) -> SignalRequest {
        let signal = std::future::poll_fn(|context| {
            for (signal, stream) in &mut self.0 {
                if stream.poll_recv(context).is_ready() {
                    return Poll::Ready(*signal);
                }
            }
            Poll::Pending
        });
        match signal.await {
            Signal::TSTP => SignalRequest::Suspend,
            signal => SignalRequest::Terminate(signal.as_raw()),
        }
    }
}
