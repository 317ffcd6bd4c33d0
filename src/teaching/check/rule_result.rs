//! The result of checking a rule, and its text, JSON and JUnit formats.

use serde::Serialize;

use crate::teaching::escape::escape_markup;

const MAX_SECTION_LINES: usize = 12;

/// Whether a job satisfies a rule. Only `Failed` makes the check fail.
#[derive(Debug, Clone, Copy, PartialEq, Eq, Serialize)]
#[serde(rename_all = "lowercase")]
pub enum RuleStatus {
    Passed,
    Note,
    Failed,
}

/// The result of checking one rule. All of its text is printable.
#[derive(Debug, Clone, Serialize)]
pub struct RuleResult {
    /// The name of the pipeline step that was checked.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub step: Option<String>,
    pub rule: &'static str,
    pub status: RuleStatus,
    pub message: String,
    /// The counterexample, and the two results that differ.
    #[serde(rename = "evidence")]
    pub sections: Vec<DetailSection>,
    pub fix: Option<String>,
}

/// A titled list of lines in a [`RuleResult`].
#[derive(Debug, Clone, Serialize)]
pub struct DetailSection {
    pub title: String,
    pub lines: Vec<String>,
}

impl RuleResult {
    pub fn new(rule: &'static str, status: RuleStatus, message: impl Into<String>) -> Self {
        Self { step: None, rule, status, message: message.into(), sections: Vec::new(), fix: None }
    }

    pub fn passed(rule: &'static str, message: impl Into<String>) -> Self {
        Self::new(rule, RuleStatus::Passed, message)
    }

    pub fn note(rule: &'static str, message: impl Into<String>) -> Self {
        Self::new(rule, RuleStatus::Note, message)
    }

    pub fn failed(rule: &'static str, message: impl Into<String>) -> Self {
        Self::new(rule, RuleStatus::Failed, message)
    }

    pub fn with_fix(self, fix: impl Into<String>) -> Self {
        Self { fix: Some(fix.into()), ..self }
    }

    /// Appends a section with the first [`MAX_SECTION_LINES`] of `lines`, followed by the number of omitted lines.
    pub fn add_section(&mut self, title: impl Into<String>, lines: impl IntoIterator<Item = String>) {
        let mut lines: Vec<_> = lines.into_iter().collect();
        if lines.len() > MAX_SECTION_LINES {
            let omitted_count = lines.len() - MAX_SECTION_LINES;
            lines.truncate(MAX_SECTION_LINES);
            lines.push(format!("... {omitted_count} more"));
        }
        self.sections.push(DetailSection { title: title.into(), lines });
    }

    fn format_name(&self) -> String {
        match &self.step {
            Some(step) => format!("{step}/{}", self.rule),
            None => self.rule.to_owned(),
        }
    }

    fn format_details(&self) -> String {
        let mut details = String::new();
        for DetailSection { title, lines } in &self.sections {
            details += &format!("        {title}:\n");
            if lines.is_empty() {
                details += "          (nothing)\n";
            }
            for line in lines {
                details += &format!("          {line}\n");
            }
        }
        if let Some(fix) = &self.fix {
            details += &format!("        Fix: {fix}\n");
        }
        details
    }
}

fn count_failures(results: &[RuleResult]) -> usize {
    results.iter().filter(|result| result.status == RuleStatus::Failed).count()
}

pub fn format_text(results: &[RuleResult]) -> String {
    let mut text = String::new();
    for result in results {
        let label = match result.status {
            RuleStatus::Passed => "ok",
            RuleStatus::Note => "note",
            RuleStatus::Failed => "FAULT",
        };
        text += &format!("{label:8}{}: {}\n{}", result.format_name(), result.message, result.format_details());
    }
    text
}

pub fn format_json(results: &[RuleResult]) -> String {
    let status = if count_failures(results) == 0 { RuleStatus::Passed } else { RuleStatus::Failed };
    format!("{:#}\n", serde_json::json!({ "status": status, "checks": results }))
}

pub fn format_junit(results: &[RuleResult]) -> String {
    format!(
        "<?xml version=\"1.0\" encoding=\"UTF-8\"?>\n\
         <testsuite name=\"mrstream check\" tests=\"{}\" failures=\"{}\">\n{}</testsuite>\n",
        results.len(),
        count_failures(results),
        results.iter().map(format_test_case).collect::<String>()
    )
}

fn format_test_case(result: &RuleResult) -> String {
    let message = escape_markup(&result.message);
    let body = if result.status == RuleStatus::Failed {
        format!("<failure message=\"{message}\">{}</failure>", escape_markup(&result.format_details()))
    } else {
        format!("<system-out>{message}</system-out>")
    };
    format!("  <testcase classname=\"mrstream.check\" name=\"{}\">{body}</testcase>\n", result.format_name())
}
