//! What an index remembers of a source: where it is and how to read it.

mod review;
mod version_1;

use std::fmt;
use std::ops::RangeInclusive;
use std::path::{Component, Path, PathBuf};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use url::Url;

pub use self::version_1::SpecVersion1;
use crate::address::{BaseUrl, without_secrets};
use crate::evm::{self, ContractId};
use crate::export::StandardInput;
use crate::filter::Filter;
use crate::folder::LocalSource;
use crate::web::{Site, system_lookup};
use crate::{Context, Source, SourceError};

/// How to read a source.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
pub struct Options {
    /// What relative paths are joined to.
    pub base_url: Option<String>,
    /// If there are any, only what matches one of these globs goes in.
    pub include: Vec<String>,
    /// What matches one of these globs stays out.
    pub exclude: Vec<String>,
    /// Ignore files rule nothing out.
    pub no_ignore: bool,
    /// Requests a second.
    pub rate: Option<f64>,
    /// The most pages that a crawl takes.
    pub max_pages: Option<u64>,
    /// How often a followed site or feed is read again.
    pub refresh: Option<Duration>,
    /// What matches one of these globs goes in even if it is a secret, a backup or a draft.
    pub allow: Vec<String>,
}

/// The checked form of the options that every kind of source applies.
#[derive(Debug)]
pub(crate) struct Rules {
    pub base: BaseUrl,
    pub filter: Filter,
    pub no_ignore: bool,
}

impl Options {
    /// One request a day. A lower rate is a typing error, and its interval could overflow the clock.
    const MIN_RATE: f64 = 1.0 / 86_400.0;
    /// Up to a year. A longer interval is a typing error, and could overflow the clock.
    const REFRESH: RangeInclusive<Duration> = Duration::from_secs(1)..=Duration::from_hours(366 * 24);

    pub(crate) fn rules(&self) -> Result<Rules, SourceError> {
        let refuse = |option, problem: &str| Err(SourceError::BadOption { option, problem: problem.to_owned() });
        if self.rate.is_some_and(|rate| rate.is_nan() || rate < Self::MIN_RATE) {
            return refuse("--rate", "give a positive number of requests a second, such as 2 or 0.5");
        }
        if self.max_pages == Some(0) {
            return refuse("--max-pages", "give 1 or more");
        }
        if self.refresh.is_some_and(|refresh| !Self::REFRESH.contains(&refresh)) {
            return refuse("--refresh", "give an interval from one second to one year");
        }
        Ok(Rules {
            base: BaseUrl::parse(self.base_url.as_deref())?,
            filter: Filter::new(self)?,
            no_ignore: self.no_ignore,
        })
    }
}

/// A source's location and options. `Display` and `Debug` leave out credentials; the serialised form keeps them.
#[derive(Debug, Clone, PartialEq, Serialize, Deserialize)]
pub struct SourceSpec {
    location: Location,
    options: Options,
}

/// Indexes store this, so new kinds go at the end.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
enum Location {
    StandardInput,
    Path(PathBuf),
    Site(Url),
    /// A config of chains, or one contract in it. The RPC address stays in the file.
    Evm {
        config: PathBuf,
        contract: Option<ContractId>,
    },
}

impl SourceSpec {
    /// Recognises a path, an `http(s)://` URL, `evm:FILE` or `-` for standard input. A path need not exist.
    pub fn parse(argument: &str, options: Options) -> Result<Self, SourceError> {
        options.rules()?;
        Ok(Self { location: Location::parse(argument).map_err(SourceError::BadSource)?, options })
    }

    /// Whether both name one place, whatever their options and credentials.
    pub fn same_place(&self, other: &Self) -> bool {
        match (&self.location, &other.location) {
            (Location::Path(a), Location::Path(b)) => same_path(a, b),
            (Location::Evm { config: a, contract: of_a }, Location::Evm { config: b, contract: of_b }) => {
                of_a == of_b && same_path(a, b)
            }
            (Location::Site(a), Location::Site(b)) => {
                let plain = |url: &Url| without_secrets(url.clone()).as_str().trim_end_matches('/').to_owned();
                plain(a) == plain(b)
            }
            (a, b) => a == b,
        }
    }

    /// The sources that it consists of, each with a cursor of its own.
    ///
    /// For an EVM config, or any part of one, it reads the file and gives a part for each contract that is listed now.
    /// Any other source gives itself.
    pub fn parts(&self) -> Result<Vec<Self>, SourceError> {
        let Location::Evm { config, .. } = &self.location else { return Ok(vec![self.clone()]) };
        Ok(evm::contracts(config)?.into_iter().map(|contract| self.with_contract(Some(contract))).collect())
    }

    /// The source as the user named it, for a part; otherwise itself.
    pub fn whole(&self) -> Self {
        self.with_contract(None)
    }

    fn with_contract(&self, wanted: Option<ContractId>) -> Self {
        let mut spec = self.clone();
        if let Location::Evm { contract, .. } = &mut spec.location {
            *contract = wanted;
        }
        spec
    }

    /// The options that it was given.
    pub fn options(&self) -> &Options {
        &self.options
    }

    /// The same place under other options.
    pub fn with_options(&self, options: Options) -> Result<Self, SourceError> {
        options.rules()?;
        Ok(Self { location: self.location.clone(), options })
    }

    /// The same source without a user name or password.
    pub fn without_credentials(&self) -> Self {
        match &self.location {
            Location::Site(url) => {
                Self { location: Location::Site(without_secrets(url.clone())), options: self.options.clone() }
            }
            _ => self.clone(),
        }
    }

    /// Whether it is a path at which there is nothing.
    pub fn is_missing(&self) -> bool {
        matches!(&self.location, Location::Path(path) | Location::Evm { config: path, .. } if !path.exists())
    }

    /// Where it is, if it is a folder or a file.
    pub fn path(&self) -> Option<&std::path::Path> {
        if let Location::Path(path) = &self.location { Some(path) } else { None }
    }

    /// Whether it can be scanned again. Standard input cannot.
    pub fn is_repeatable(&self) -> bool {
        self.location != Location::StandardInput
    }

    /// Makes the source. Whether it exists is found out by each scan, but an EVM config is read now.
    pub fn open(&self, context: &Context) -> Result<Box<dyn Source>, SourceError> {
        let rules = self.options.rules()?;
        Ok(match &self.location {
            Location::StandardInput => Box::new(StandardInput { rules }),
            Location::Path(path) => Box::new(LocalSource::new(path.clone(), context.home.clone(), rules)),
            Location::Evm { config, contract } => evm::open(config, *contract)?,
            Location::Site(start) => Box::new(Site {
                start: start.clone(),
                options: self.options.clone(),
                rules,
                scratch: context.scratch.clone(),
                lookup: system_lookup,
            }),
        })
    }
}

fn same_path(a: &Path, b: &Path) -> bool {
    a == b || matches!((a.canonicalize(), b.canonicalize()), (Ok(a), Ok(b)) if a == b)
}

impl Location {
    /// The error never repeats the argument, which may hold a password.
    fn parse(argument: &str) -> Result<Self, String> {
        if argument == "-" {
            return Ok(Self::StandardInput);
        }
        if let Some(config) = argument.strip_prefix("evm:") {
            if config.is_empty() || config.starts_with("//") || config.contains("://") {
                return Err("evm: takes the path of a config file, and the RPC address goes in that file".into());
            }
            return Ok(Self::Evm { config: Self::absolute(Path::new(config))?, contract: None });
        }
        let is_url = argument.split_once("://").is_some_and(|(scheme, _)| !scheme.contains(['/', '\\']));
        if !is_url {
            return Self::absolute(Path::new(argument)).map(Self::Path);
        }
        let url = Url::parse(argument).map_err(|error| error.to_string())?;
        match url.scheme() {
            "http" | "https" => Ok(Self::Site(url)),
            "file" => {
                Self::absolute(&url.to_file_path().map_err(|()| "a file URL of another machine")?).map(Self::Path)
            }
            scheme => Err(format!("{scheme}:// is not supported")),
        }
    }

    /// Symbolic links stay in the path, so that a source such as `current` follows its link when that is moved.
    fn absolute(path: &Path) -> Result<PathBuf, String> {
        let mut absolute = PathBuf::new();
        for component in std::path::absolute(path).map_err(|error| error.to_string())?.components() {
            if component == Component::ParentDir {
                absolute = absolute.canonicalize().unwrap_or(absolute);
                absolute.pop();
            } else {
                absolute.push(component);
            }
        }
        absolute.to_str().ok_or("the path of the current folder is not Unicode")?;
        Ok(absolute)
    }
}

impl fmt::Display for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StandardInput => f.write_str(StandardInput::NAME),
            Self::Path(path) => path.display().fmt(f),
            Self::Site(url) => without_secrets(url.clone()).fmt(f),
            Self::Evm { config, contract: None } => write!(f, "evm:{}", config.display()),
            Self::Evm { config, contract: Some(contract) } => write!(f, "evm:{}#{contract}", config.display()),
        }
    }
}

impl fmt::Debug for Location {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl fmt::Display for SourceSpec {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.location.fmt(f)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn spec(argument: &str) -> SourceSpec {
        SourceSpec::parse(argument, Options::default()).unwrap()
    }

    #[test]
    fn every_kind_survives_postcard() {
        for spec in ["-", "no/such/folder", "evm:chains.yaml", "https://ann:secret@example.org/docs/"].map(spec) {
            assert_eq!(postcard::from_bytes::<SourceSpec>(&postcard::to_stdvec(&spec).unwrap()).unwrap(), spec);
        }
    }

    #[test]
    fn spellings_of_one_place_are_the_same() {
        assert!(spec("./gone/").same_place(&spec("src/../gone")));
        assert!(spec("HTTPS://a:b@example.org/docs").same_place(&spec("https://example.org/docs/")));
        assert!(!spec("a").same_place(&spec("b")));
    }

    #[test]
    fn credentials_are_never_shown() {
        let site = spec("https://ann:secret@example.org/");
        let error = SourceSpec::parse("https://ann:secret/@example.org/", Options::default()).unwrap_err();
        assert!(!format!("{site} {site:?} {error}").contains("secret"));
    }

    #[test]
    fn bad_options_are_named() {
        let named = |options| SourceSpec::parse("a", options).unwrap_err().to_string();
        assert!(named(Options { rate: Some(0.0), ..Options::default() }).starts_with("--rate"));
        assert!(named(Options { exclude: vec!["[".into()], ..Options::default() }).starts_with("--exclude"));
        assert!(
            named(Options { base_url: Some("example.org".into()), ..Options::default() }).starts_with("--base-url")
        );
    }
}
