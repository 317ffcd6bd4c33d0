//! `mrstream check`: runs a job under the execution plans that a cluster may use, and detects differing results.

mod basic_rules;
mod checker;
mod compare;
mod expect;
mod findings;
mod rule_result;
mod rules;
mod sample;
mod shrink;
mod simulator;
mod variation_rules;

pub use expect::compare_with_expected;
pub use rule_result::{RuleResult, RuleStatus, format_json, format_junit, format_text};
pub use rules::check_rules;
