//! The names that editors, version control, package managers and people give to backups.

use super::pattern::Pattern;

/// The first group is the name of the original.
static BACKUP: Pattern = Pattern::new(
    r"(?isx) ^\#? (.+?) (?: \.~[0-9]+~ | ~[0-9]* | \#
      | \.(?: bak | backup | bk | bkp | old | orig | rej | save | saved | autosave | swp | swo | swn | tmp
            | dpkg-(?:old|dist|new|bak) | ucf-(?:old|dist|new) | rpm(?:save|orig|new) | pac(?:save|new) )
        (?: [._-]?[0-9][0-9._-]* )?
      | [_-](?: bak | bkp ) )$",
);

/// Copies that keep their extension: `a.bak.md`, git's `a_BACKUP_123.md`, and the conflicts of Syncthing and Dropbox.
static COPY: Pattern = Pattern::new(
    r"\.(?:bak|orig)\.\w+$|_(?:BACKUP|BASE|LOCAL|REMOTE)_[0-9]+\.|\.sync-conflict-[0-9]|conflicted copy [0-9]",
);

pub(super) fn is_backup(name: &str) -> bool {
    // A name such as `C#` is no backup of Emacs, which puts the sign at both ends.
    let has_lone_sign = name.ends_with('#') && !name.starts_with('#');
    (BACKUP.is_match(name) && !has_lone_sign) || COPY.is_match(name)
}

/// The name of the file that a backup was made of. Any other name is given back as it is.
pub(super) fn original(name: &str) -> &str {
    BACKUP.first(name).unwrap_or(name)
}
