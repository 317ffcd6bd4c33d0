//! `mrstream ui`: a single-page web application, and the JSON API that serves it the job history.

mod page_data;
mod server;

pub use page_data::build_job_summary;
pub use server::run_server;
