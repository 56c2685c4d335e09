//! Keeps the passwords and signatures of URLs out of messages and reprs.

/// Returns a path unchanged, or a URL without its user, password and query.
///
/// ```
/// assert_eq!(sheaf::without_secrets("https://me:sesame@host/a.csv?signature=1"), "https://host/a.csv");
/// assert_eq!(sheaf::without_secrets("s3://bucket/part-?.csv"), "s3://bucket/part-?.csv");
/// ```
pub fn without_secrets(location: &str) -> String {
    let Some((scheme, rest)) = location.split_once("://") else { return location.to_owned() };
    let is_web = ["http", "https"].iter().any(|web| scheme.to_ascii_lowercase().ends_with(web));
    let authority = rest.split(['/', '?', '#']).next().unwrap_or_default();
    let is_port = |text: &str| text.parse::<u16>().is_ok() || text.ends_with(']');
    let user_end = match (authority.rfind('@'), authority.rsplit_once(':')) {
        // Azure writes a container as `container@account`.
        (Some(at), _) => Some(at).filter(|_| is_web || authority.contains(':')),
        // A password with an unescaped slash.
        (None, Some((_, port))) if !is_port(port) => rest.rfind('@'),
        (None, _) => None,
    };
    let rest = &rest[user_end.map_or(0, |at| at + 1)..];
    // In a store's key, `?` is a wildcard unless a parameter follows.
    let has_parameter = |at: &usize| rest[*at..].split('/').next().is_some_and(|query| query.contains('='));
    let end = if is_web { rest.find(['?', '#']) } else { rest.find('?').filter(has_parameter) };
    format!("{scheme}://{}", &rest[..end.unwrap_or(rest.len())])
}
