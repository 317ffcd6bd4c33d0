//! The terminal's size.

use std::os::fd::AsFd;

/// Returns the column count of `stream`, or `None` if it is not a terminal or reports a width of 0.
pub fn get_terminal_width(stream: impl AsFd) -> Option<usize> {
    rustix::termios::tcgetwinsize(stream).ok().map(|size| usize::from(size.ws_col)).filter(|&width| width > 0)
}
