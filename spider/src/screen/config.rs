//! Configuration files that hold secrets. Prose and other source code may show the same lines, and are not examined.

use super::pattern::Pattern;
use super::placeholder::is_example_password;

/// A name without an extension counts if it is in lower case, which leaves out `README` and its like.
static DATA_NAME: Pattern = Pattern::new(
    r"(?x) ^\.?[a-z0-9_-]+$ | (?i: ^(?: passwords? | secrets? | credentials | tokens? ) \.txt$
      | \.(?: json[c5]? | ya?ml | toml | ini | conf | config | cfg | cnf | properties | xml | plist | hcl | tf | sh | bash
            | ovpn | npmrc | pypirc | s3cfg | secrets? | credentials | passwd | users )$ )",
);

/// Applications whose configuration is a program.
static CODE_NAME: Pattern = Pattern::new(
    r"(?ix) (?: config | configuration | settings ) (?:[._-][\w.-]+)? \.(?: php | py | rb | [cm]?js | ts | exs | inc )$
      | ^(?: db | database | env | parameters | credentials | secrets ) (?:\.inc)? \.php$ | \.secret\.exs$",
);

/// In a file with such a name, even a plain word that is given as a password is one.
static TELLING_NAME: Pattern = Pattern::new(
    "(?i)config|settings|credential|secret|password|database|application|compose|parameters|npmrc|pypirc|s3cfg|boto|cnf$",
);

/// A secret's key, a sign of assignment in one of the common syntaxes, and the value with its quotes.
static ASSIGNMENT: Pattern = Pattern::new(
    r#"(?ix)
      (?: pass(?:word|wd|phrase) | (?:\b|_|db)(?:pass|pwd) | requirepass | secret | token | [_"]auth | client-key-data
        | (?:secret|api|access|private|app|auth|encryption|signing|master|preshared)[_.-]?key(?:_base)? )
      (?: ["'\]]* [\ \t]* (?:=>|[:=]) | > | "\ value= ) [\ \t]*
      ( "[^"\n]*" | '[^'\n]*' | [^\s"'<;,]+ )"#,
);

/// Settings without such a sign: PHP's constants, and the lines of netrc and Redis.
static DIRECTIVE: Pattern = Pattern::new(
    r#"(?imx)
      (?: define\(\s*["']\w*(?:password|pass|secret|_key|_salt|token)["']\s*,\s*
        | ^\s*machine\s+\S+\s+login\s+\S+\s+password\s+ | ^(?:requirepass|masterauth)[\ \t]+ )
      ( "[^"\n]*" | '[^'\n]*' | [^\s"'<;,]+ )"#,
);

static PASSWORD_HASH: Pattern = Pattern::new(r"(?m)^[\w.@-]+:(?:\$(?:apr1|2[aby]|[156y])\$|\{SHA\})\S{16}");
static KUBERNETES_SECRET: Pattern = Pattern::new(r#"\bkind"?: *["']?Secret["']?(?:[\s,}]|$)"#);
/// The first group holds the entries: the indented lines after the key, or an object.
static KUBERNETES_DATA: Pattern = Pattern::new(r#"\b(?:data|stringData)"?: *(\{[^}]*|(?:\n+[ \t][^\n]*)+)"#);
static KUBERNETES_VALUE: Pattern = Pattern::new(r#": *(?:[|>]-?\s+)?["']?([^\s"',]+)"#);

/// What to call the file, if it is configuration and holds a secret.
pub(super) fn secret_kind(name: &str, text: &str) -> Option<&'static str> {
    const WITH_PASSWORD: &str = "configuration with a password or a key";
    if CODE_NAME.is_match(name) {
        // A value without quotes is an expression.
        let has_password = assigned_values(text).filter_map(unquoted).any(is_password);
        return has_password.then_some(WITH_PASSWORD);
    }
    if !DATA_NAME.is_match(name) {
        return None;
    }
    let is_secret = if TELLING_NAME.is_match(name) { is_password } else { is_unmistakable_password };
    if text.contains("\"terraform_version\"") && text.contains("\"lineage\"") {
        Some("Terraform's state")
    } else if is_kubernetes_secret(text) {
        Some("a Kubernetes Secret")
    } else if PASSWORD_HASH.is_match(text) {
        Some("a file of passwords")
    } else if assigned_values(text).map(|value| unquoted(value).unwrap_or(value)).any(is_secret) {
        Some(WITH_PASSWORD)
    } else {
        None
    }
}

fn assigned_values(text: &str) -> impl Iterator<Item = &str> {
    ASSIGNMENT.all(text).chain(DIRECTIVE.all(text))
}

fn unquoted(value: &str) -> Option<&str> {
    value.strip_prefix(['"', '\''])?.strip_suffix(['"', '\''])
}

/// Text with spaces or in another script is a label or a description, as in a file of translations.
fn is_password(value: &str) -> bool {
    const MIN_BYTES: usize = 4;
    let is_one_word = value.bytes().all(|byte| byte.is_ascii_graphic());
    let is_small_number = value.parse::<u16>().is_ok();
    value.len() >= MIN_BYTES && is_one_word && !is_small_number && !is_example_password(value)
}

/// Whether it mixes letters and digits, which the words and numbers in a file of other data do not.
fn is_unmistakable_password(value: &str) -> bool {
    const MIN_BYTES: usize = 6;
    let has_letter = value.contains(|c: char| c.is_ascii_alphabetic());
    let has_digit = value.contains(|c: char| c.is_ascii_digit());
    value.len() >= MIN_BYTES && has_letter && has_digit && is_password(value)
}

fn is_kubernetes_secret(text: &str) -> bool {
    KUBERNETES_SECRET.is_match(text)
        && KUBERNETES_DATA.all(text).any(|entries| KUBERNETES_VALUE.all(entries).any(is_password))
}
