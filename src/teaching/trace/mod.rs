//! `mrstream trace`: a data flow diagram of the records that a real run of the job produced.

mod diagram;
mod html;
mod terminal;

pub use diagram::Diagram;
pub use html::render_html;
pub use terminal::render_text;
