//! Finds the name that the user probably meant, for "did you mean" messages.

/// Returns the candidate with the fewest edits from `name`, ignoring case, if it is close enough to be a typo.
pub fn find_closest_name<T: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = T>) -> Option<T> {
    let name = name.to_lowercase();
    let mut closest: Option<(usize, T)> = None;
    for candidate in candidates {
        let lowercase = candidate.as_ref().to_lowercase();
        let distance = strsim::damerau_levenshtein(&name, &lowercase);
        let max_distance = (name.len().max(lowercase.len()) / 3).clamp(1, 3);
        if distance <= max_distance && closest.as_ref().is_none_or(|(min_distance, _)| distance < *min_distance) {
            closest = Some((distance, candidate));
        }
    }
    closest.map(|(_, candidate)| candidate)
}

/// Returns a line to append to an error message, or an empty string if no candidate is close to `name`.
pub fn format_suggestion<T: AsRef<str>>(name: &str, candidates: impl IntoIterator<Item = T>) -> String {
    find_closest_name(name, candidates).map_or(String::new(), |closest| format!("\nDid you mean {}?", closest.as_ref()))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn suggests_only_close_names() {
        let candidates = ["mapper", "reducer", "reducers", "map.py"];
        assert_eq!(find_closest_name("reduser", candidates), Some("reducer"));
        assert_eq!(find_closest_name("Mapper.py", candidates), Some("mapper"));
        assert_eq!(find_closest_name("mpa.py", candidates), Some("map.py"));
        assert_eq!(find_closest_name("output", candidates), None);
    }
}
