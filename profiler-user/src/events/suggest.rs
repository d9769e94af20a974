//! The nearest name to a misspelt one.

/// "Did you mean `x`? ", or nothing if no name is close.
pub fn did_you_mean<S: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = S>) -> String {
    let plain = |name: &str| name.to_ascii_lowercase().replace('_', "-");
    let typed = plain(typed);
    let scored = known.into_iter().filter_map(|name| {
        let candidate = plain(name.as_ref());
        let distance = strsim::osa_distance(&typed, &candidate);
        let is_close = distance <= typed.len().div_ceil(3).min(6);
        let is_part = typed.len() >= 3 && candidate.contains(&typed);
        (is_close || is_part).then_some((distance, name))
    });
    let nearest = scored.min_by_key(|(distance, _)| *distance);
    nearest.map_or_else(String::new, |(_, name)| {
        format!("Did you mean `{}`? ", name.as_ref())
    })
}
