//! The kinds of file that are made to hold secrets.

use super::pattern::Pattern;
use super::{backup, config};
use crate::{Reason, evm};

/// Names that say enough, each with what to call such a file.
static NAMES: [(&str, Pattern); 7] = [
    (
        "a file of environment variables",
        Pattern::new(
            r"(?ix) \.env(?:rc)?$ | ^(?:envrc|dotenv)$ | (?:^|\.) env
              (?: [._-] (?: prod | production | live | stage | staging | dev | development | test | testing | qa | uat
                          | ci | preview | local | docker | secrets? | private ) )+ $",
        ),
    ),
    (
        "a file of credentials",
        Pattern::new(
            r"(?ix) (?:^|[._-]) (?: credentials | creds | secrets ) (?:\.\w+)? \.(?: json | ya?ml | toml | ini | properties | xml )$
              | ^client_secret.*\.json$ | service[_-]?account.*\.json$ | firebase-adminsdk.*\.json$
              | (?:^|[._\ -]) (?: passwords | credentials | accesskeys ) \.csv$ | ^(?: master | production ) \.key$",
        ),
    ),
    (
        "a file of passwords",
        Pattern::new(
            r"(?ix) (?:^|[._]) (?: htpasswd | htdigest | netrc | pgpass | git-credentials | vault[_-]pass(?:word)? )$
              | ^pgpass\.conf$",
        ),
    ),
    ("WordPress's configuration", Pattern::new(r"(?i)^wp-config\.php$")),
    ("Terraform's state or variables", Pattern::new(r"(?i)\.(?:tfstate|tfvars|tfplan)(?:\.json|\.[0-9]+)?$")),
    ("a kubeconfig", Pattern::new(r"(?i)(?:^|[._-])kubeconfig(?:\.ya?ml|\.json|\.conf)?$")),
    (
        "a store of keys",
        Pattern::new(r"(?i)\.(?:p12|pfx|jks|jceks|bks|keystore|keytab|kdbx?|keychain|keychain-db|publishsettings)$"),
    ),
];

/// A template is made to be shared, and has made-up values.
static TEMPLATE: Pattern =
    Pattern::new(r"(?i)(?:^|[._-])(?:examples?|samples?|templates?|tmpl|tpl|dist|schema)(?:[._-]|$)");

/// Fails if the name alone shows that the file, or the one that it is a backup of, holds secrets.
pub(super) fn check_name(name: &str) -> Result<(), Reason> {
    let name = backup::original(name);
    match NAMES.iter().find(|(_, pattern)| pattern.is_match(name)) {
        Some((kind, _)) if !TEMPLATE.is_match(name) => Err(Reason::SecretFile((*kind).to_owned())),
        _ => Ok(()),
    }
}

/// Fails if the name and the text of a plain text file show that it holds secrets.
pub(super) fn check(name: &str, text: &str) -> Result<(), Reason> {
    check_name(name)?;
    if evm::looks_like_config(name, text) {
        return Err(Reason::ChainConfig);
    }
    if TEMPLATE.is_match(name) {
        return Ok(());
    }
    match config::secret_kind(backup::original(name), text) {
        Some(kind) => Err(Reason::SecretFile(kind.to_owned())),
        None => Ok(()),
    }
}
