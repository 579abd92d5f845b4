//! What a misspelled name may have meant.

/// A remedy for a `name` that isn't among `known`: the nearest one, or else a list.
pub fn suggest<'a>(name: &str, known: impl IntoIterator<Item = &'a str>) -> String {
    const MOST_LISTED: usize = 30;
    let known: Vec<_> = known.into_iter().collect();
    let likeness = |other: &str| strsim::jaro_winkler(&name.to_lowercase(), &other.to_lowercase());
    match known.iter().max_by(|one, other| likeness(one).total_cmp(&likeness(other))) {
        None => "there are none".into(),
        Some(nearest) if likeness(nearest) >= 0.75 => format!("did you mean `{nearest}`?"),
        Some(_) if known.len() > MOST_LISTED => {
            format!("use one of {} and so on", known[..MOST_LISTED].join(", "))
        }
        Some(_) => format!("use one of {}", known.join(", ")),
    }
}
