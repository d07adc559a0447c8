//! How column names are cleaned, compared and suggested.

/// Joins the parts of a nested field's name, and an entity to its child tables.
pub const SEPARATOR: &str = "__";

/// Replaces each run of characters that Delta forbids with one underscore.
pub fn clean(name: &str) -> String {
    let forbidden = |c: char| matches!(c, ' ' | ',' | ';' | '{' | '}' | '(' | ')' | '=') || c.is_control();
    let mut cleaned = String::with_capacity(name.len());
    let mut in_run = false;
    for c in name.trim().chars() {
        if !forbidden(c) {
            cleaned.push(c);
        } else if !in_run {
            cleaned.push('_');
        }
        in_run = forbidden(c);
    }
    cleaned
}

/// The form in which two column names are the same column.
pub fn fold(name: &str) -> String {
    clean(name).to_lowercase()
}

/// The form in which a name in YAML refers to a field. It is looser than [`fold`]: a path may be
/// written with dots, and an XML attribute with `@`.
pub fn reference(name: &str) -> String {
    fold(name).replace('.', SEPARATOR).replace('@', "")
}

/// Whether `path` is `ancestor` or lies inside it. Both are in [`reference`] form.
pub fn is_within(path: &str, ancestor: &str) -> bool {
    path.strip_prefix(ancestor).is_some_and(|rest| rest.is_empty() || rest.starts_with(SEPARATOR))
}

/// `name`, or the first of `name_2`, `name_3`, … that is free. `is_taken` is given the [`fold`]ed form.
pub fn unique(name: &str, is_taken: impl Fn(&str) -> bool) -> String {
    let candidates = std::iter::once(name.to_owned()).chain((2..).map(|number| format!("{name}_{number}")));
    candidates.into_iter().find(|candidate| !is_taken(&fold(candidate))).unwrap_or_default()
}

/// The candidate that `word` is probably a misspelling of.
pub fn closest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> Option<&'a str> {
    let word = word.to_lowercase();
    let distances = candidates.into_iter().map(|name| (strsim::osa_distance(&word, &name.to_lowercase()), name));
    let (distance, name) = distances.min_by_key(|(distance, _)| *distance)?;
    (distance <= word.chars().count().div_ceil(3)).then_some(name)
}

/// A remedy that suggests the closest candidate, or else lists them.
pub fn suggest<'a>(word: &str, candidates: impl IntoIterator<Item = &'a str>) -> String {
    const LISTED: usize = 30;
    let candidates: Vec<&str> = candidates.into_iter().collect();
    match closest(word, candidates.iter().copied()) {
        Some(name) => format!("did you mean `{name}`?"),
        None if candidates.is_empty() => "there are none to choose from".to_owned(),
        None if candidates.len() > LISTED => format!("use one of: {}, …", candidates[..LISTED].join(", ")),
        None => format!("use one of: {}", candidates.join(", ")),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn forbidden_runs_become_one_underscore() {
        assert_eq!(clean(" Order (Date) "), "Order_Date_");
        assert_eq!(clean("a\r\n\tb"), "a_b");
        assert_eq!(clean("a!b"), "a!b");
    }

    #[test]
    fn references_accept_dots_and_attribute_marks() {
        assert_eq!(reference("Book.@ID"), "book__id");
        assert!(is_within("book__id", "book"));
        assert!(!is_within("book_id", "book"));
    }
}
