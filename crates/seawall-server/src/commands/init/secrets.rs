//! Tells by its name whether a column holds what not every client should read.

/// Secret wherever they stand in a name, as in `passwordhash`.
const STEMS: &[&str] =
    &["password", "passwd", "passphrase", "passcode", "credential", "apikey", "privatekey"];

/// Secret as whole words, or as two words in a row. So `secretary` is not.
const WORDS: &[&str] = &[
    "pass",
    "pwd",
    "pw",
    "secret",
    "secrets",
    "token",
    "salt",
    "otp",
    "totp",
    "jwt",
    "ssn",
    "cvv",
    "cvc",
    "accesskey",
    "authkey",
    "sessionkey",
    "sessiondata",
    "signingkey",
    "encryptionkey",
    "activationkey",
    "recoverycode",
    "recoverycodes",
    "backupcodes",
    "resetcode",
    "cardnumber",
    "securitystamp",
    "securityanswer",
];

/// A name that ends so tells something about a secret, and doesn't hold it.
const HARMLESS_ENDINGS: &[&str] = &["at", "count", "date", "time", "type", "expires", "expiry"];

pub(super) fn looks_secret(column: &str) -> bool {
    let words = words(column);
    let pairs = words.windows(2).map(|pair| pair.concat());
    let mut terms = words.iter().cloned().chain(pairs);
    let joined = words.concat();
    let names_a_secret = STEMS.iter().any(|stem| joined.contains(stem))
        || joined.ends_with("token")
        || joined.ends_with("secret")
        || terms.any(|term| WORDS.contains(&term.as_str()));
    names_a_secret && !words.last().is_some_and(|last| HARMLESS_ENDINGS.contains(&last.as_str()))
}

/// `api` and `token`, for `api_token` and for `ApiToken`.
fn words(name: &str) -> Vec<String> {
    let mut spaced = String::new();
    for letter in name.chars() {
        if letter.is_uppercase() && spaced.ends_with(char::is_lowercase) {
            spaced.push(' ');
        }
        spaced.push(letter);
    }
    let words = spaced.split(|letter: char| !letter.is_alphabetic());
    words.filter(|word| !word.is_empty()).map(str::to_lowercase).collect()
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn secrets_are_told_from_names_that_only_resemble_them() {
        let secrets = "password user_pass PasswordHash encrypted_password api_token APIKey api_key \
            accesstoken client_secret otp_seed salt session_data pwd2 private_key";
        for name in secrets.split_whitespace() {
            assert!(looks_secret(name), "{name}");
        }
        let others = "id key name secretary passenger passed total_tokens token_count \
            password_changed_at sort_key basalt";
        for name in others.split_whitespace() {
            assert!(!looks_secret(name), "{name}");
        }
    }
}
