//! A child's environment, stored as changes to this process's environment.

use std::ffi::{OsStr, OsString};
use std::process::Command;

use serde::{Deserialize, Serialize};

/// An ordered list of changes to environment variables. A later change overrides an earlier one, and a value of `None`
/// removes the variable.
#[derive(Debug, Clone, Default, Serialize, Deserialize)]
pub struct Environment(Vec<(OsString, Option<OsString>)>);

impl Environment {
    pub fn set(&mut self, name: impl Into<OsString>, value: impl Into<OsString>) {
        self.0.push((name.into(), Some(value.into())));
    }

    pub fn remove(&mut self, name: impl Into<OsString>) {
        self.0.push((name.into(), None));
    }

    pub fn extend(&mut self, other: &Self) {
        self.0.extend_from_slice(&other.0);
    }

    /// Returns the value that a child would see for `name`, which may be inherited from this process.
    pub fn get(&self, name: &OsStr) -> Option<OsString> {
        match self.0.iter().rfind(|(changed_name, _)| changed_name == name) {
            Some((_, value)) => value.clone(),
            None => std::env::var_os(name),
        }
    }

    /// Returns the name and value of every change that sets a variable, including overridden ones.
    pub fn iter_assignments(&self) -> impl Iterator<Item = (&OsStr, &OsStr)> {
        self.0.iter().filter_map(|(name, value)| Some((name.as_os_str(), value.as_deref()?)))
    }

    pub fn apply_to(&self, command: &mut Command) {
        for (name, value) in &self.0 {
            match value {
                Some(value) => command.env(name, value),
                None => command.env_remove(name),
            };
        }
    }
}
