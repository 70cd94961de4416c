//! A node's settings: each is a flag and a key of the TOML file, and the flag wins.

use std::fs;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::str::FromStr;
use std::time::Duration;

use anyhow::{Result, anyhow, ensure};
use clap::builder::{PossibleValuesParser, TypedValueParser};
use serde::Deserialize;
use spinney::operating::{Gateway, IndexerPolicy, NodeId, Policy, Rates, Shard};
use spinney::{Address, NodeConfig};

/// A value that is written in the file as it is on the command line.
#[derive(Clone)]
pub struct Typed<T>(pub T);

impl<T: FromStr<Err: std::fmt::Display>> FromStr for Typed<T> {
    type Err = String;

    fn from_str(text: &str) -> Result<Self, String> {
        text.trim().parse().map(Self).map_err(|error: T::Err| error.to_string())
    }
}

impl<'de, T: FromStr<Err: std::fmt::Display>> Deserialize<'de> for Typed<T> {
    fn deserialize<D: serde::Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let text = match toml::Value::deserialize(deserializer)? {
            toml::Value::String(text) => text,
            toml::Value::Integer(number) => number.to_string(),
            other => {
                return Err(serde::de::Error::custom(format!(
                    "expected text in quotes, and found {}",
                    other.type_str()
                )));
            }
        };
        text.parse().map_err(serde::de::Error::custom)
    }
}

/// `5G` is 5 GiB, as it is to `du` and `dd`, and `5GB` is five billion bytes.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct Size(u64);

impl FromStr for Size {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let text = text.trim_end_matches("/s");
        let is_short = text.ends_with(|unit: char| "KMGT".contains(unit.to_ascii_uppercase()));
        let size = format!("{text}{}", if is_short { "iB" } else { "" }).parse::<bytesize::ByteSize>();
        size.map(|size| Self(size.as_u64())).map_err(|_| "write a size like 500M or 5G")
    }
}

#[derive(Clone, Copy)]
pub struct Time(pub Duration);

impl FromStr for Time {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        const MAX: Duration = Duration::from_secs(366 * 24 * 3600);
        let time = text.parse::<jiff::SignedDuration>().ok().and_then(|time| Duration::try_from(time).ok());
        time.filter(|time| !time.is_zero() && *time <= MAX)
            .map(Self)
            .ok_or("write a time like 90s, 10m or 48h, of up to a year")
    }
}

fn level_parser() -> impl TypedValueParser<Value = Typed<tracing::Level>> {
    PossibleValuesParser::new(["error", "warn", "info", "debug"]).try_map(|level| level.parse())
}

#[derive(clap::Args, Default, Deserialize)]
#[serde(default, deny_unknown_fields, rename_all = "kebab-case")]
pub struct NodeArguments {
    /// A TOML file with a key for any of these flags [default: node.toml in the home]
    #[arg(long, value_name = "FILE")]
    #[serde(skip)]
    config: Option<PathBuf>,
    /// The UDP address to bind. Port 0 takes a free one [default: 0.0.0.0:7467]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Join this network [default: the home's, or else a new one]
    #[arg(long, value_name = "INVITATION")]
    join: Option<String>,
    /// The disk that others may use, such as 500M or 5G [default: the last one given, or else 1G]
    #[arg(long, value_name = "SIZE")]
    donate: Option<Typed<Size>>,
    /// The only address that others are told
    #[arg(long, value_name = "HOST:PORT")]
    advertise: Option<Typed<Address>>,
    /// The most bytes to send a second, such as 2M
    #[arg(long, value_name = "SIZE")]
    upload_rate: Option<Typed<Size>>,
    /// The most bytes to receive a second
    #[arg(long, value_name = "SIZE")]
    download_rate: Option<Typed<Size>>,
    /// Serve /search, /status and /metrics here. Any address but loopback needs a token
    #[arg(long, value_name = "HOST:PORT")]
    http: Option<Typed<HttpAddress>>,
    /// The bearer token that HTTP clients must send
    #[arg(long, value_name = "TOKEN", env = "SPINNEY_HTTP_TOKEN", hide_env_values = true)]
    pub http_token: Option<String>,
    /// Serve blocks to IPFS tools here, and on an indexer their providers. It is open to anyone
    #[arg(long, value_name = "HOST:PORT")]
    gateway: Option<Typed<HttpAddress>>,
    /// Advertise the gateway at this address, where a proxy of yours adds TLS
    #[arg(long, value_name = "HOST:PORT")]
    gateway_https: Option<Typed<HttpsAddress>>,
    /// Also announce what this node provides to this indexer's gateway
    #[arg(long, value_name = "URL")]
    announce_to: Option<Vec<Typed<url::Url>>>,
    /// Follow the members' advertisements, and tell readers who provides a block
    #[arg(long)]
    indexer: bool,
    /// As an indexer, follow only these
    #[arg(long, value_name = "PEER_ID")]
    allow: Option<Vec<Typed<NodeId>>>,
    /// As an indexer, never follow these
    #[arg(long, value_name = "PEER_ID")]
    deny: Option<Vec<Typed<NodeId>>>,
    /// As one of several indexers, follow this share of the publishers, such as 2/3
    #[arg(long, value_name = "N/M")]
    shard: Option<Typed<Shard>>,
    /// The most hashes that an indexer keeps for one publisher [default: 16000000]
    #[arg(long, value_name = "N")]
    hash_quota: Option<Typed<u64>>,
    /// How long an indexer remembers a publisher that does not answer [default: 24h]
    #[arg(long, value_name = "TIME")]
    provider_expiry: Option<Typed<Time>>,
    /// How much to log [default: info]
    #[arg(long, value_name = "LEVEL", ignore_case = true, value_parser = level_parser())]
    pub log: Option<Typed<tracing::Level>>,
    /// How long a silent node may take to come back before its pieces are made again [default: 10m]
    #[arg(long, value_name = "TIME")]
    reboot_delay: Option<Typed<Time>>,
    /// How often each group is audited, by all its holders together [default: 3h]
    #[arg(long, value_name = "TIME")]
    audit_interval: Option<Typed<Time>>,
    /// How long blocks are kept after a newer edition has dropped them [default: 1h]
    #[arg(long, value_name = "TIME")]
    grace: Option<Typed<Time>>,
    /// How long blocks are kept that no root has come to list [default: 24h]
    #[arg(long, value_name = "TIME")]
    lease: Option<Typed<Time>>,
}

/// A TCP address. A port alone, or `localhost`, is loopback.
#[derive(Clone, Copy)]
struct HttpAddress(SocketAddr);

impl FromStr for HttpAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let port = text.trim_start_matches("localhost").trim_start_matches(':').parse();
        port.map(|port| ([127, 0, 0, 1], port).into())
            .or_else(|_| text.parse())
            .map(Self)
            .map_err(|_| "write it like 127.0.0.1:8467")
    }
}

/// A host alone is on port 443.
#[derive(Clone)]
struct HttpsAddress(Address);

impl FromStr for HttpsAddress {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let url = url::Url::parse(&format!("https://{}", text.trim_start_matches("https://")))
            .ok()
            .filter(|url| url.path() == "/");
        let address = url.and_then(|url| format!("{}:{}", url.host_str()?, url.port_or_known_default()?).parse().ok());
        address.map(Self).ok_or("write it like gateway.example.org:443")
    }
}

fn untyped<T: Clone>(values: &Option<Vec<Typed<T>>>) -> Vec<T> {
    values.iter().flatten().map(|value| value.0.clone()).collect()
}

impl NodeArguments {
    fn from_file(path: &Path) -> Result<Self> {
        let bytes = fs::read(path).map_err(|error| anyhow!("{}: {error}", path.display()))?;
        let text = encoding_rs::UTF_8.decode(&bytes).0;
        toml::from_str(&text).map_err(|error| {
            let line = error.span().map_or(1, |span| text[..span.start].matches('\n').count() + 1);
            anyhow!("{}:{line}: {}", path.display(), error.message())
        })
    }

    /// Fills in from the file what no flag gave.
    pub fn with_file(self, home: &Path) -> Result<Self> {
        let path = self.config.clone().or_else(|| Some(home.join("node.toml")).filter(|path| path.exists()));
        let file = path.as_deref().map_or_else(|| Ok(Self::default()), Self::from_file)?;
        macro_rules! merged {
            ($($field:ident),*) => {
                Self { config: path, indexer: self.indexer || file.indexer, $($field: self.$field.or(file.$field)),* }
            };
        }
        Ok(merged!(
            listen,
            join,
            donate,
            advertise,
            upload_rate,
            download_rate,
            http,
            http_token,
            gateway,
            gateway_https,
            announce_to,
            allow,
            deny,
            shard,
            hash_quota,
            provider_expiry,
            log,
            reboot_delay,
            audit_interval,
            grace,
            lease
        ))
    }

    pub fn http(&self) -> Option<SocketAddr> {
        self.http.as_ref().map(|address| address.0.0)
    }

    pub fn gateway(&self) -> Option<SocketAddr> {
        self.gateway.as_ref().map(|address| address.0.0)
    }

    fn indexer_policy(&self) -> Result<Option<IndexerPolicy>> {
        let has_settings = self.allow.is_some()
            || self.deny.is_some()
            || self.shard.is_some()
            || self.hash_quota.is_some()
            || self.provider_expiry.is_some();
        ensure!(
            self.indexer || !has_settings,
            "--allow, --deny, --shard, --hash-quota and --provider-expiry need --indexer"
        );
        let defaults = IndexerPolicy::default();
        Ok(self.indexer.then(|| IndexerPolicy {
            allow: untyped(&self.allow),
            deny: untyped(&self.deny),
            shard: self.shard.as_ref().map_or(defaults.shard, |shard| shard.0),
            quota_hashes: self.hash_quota.as_ref().map_or(defaults.quota_hashes, |quota| quota.0),
            expiry: self.provider_expiry.as_ref().map_or(defaults.expiry, |time| time.0.0),
        }))
    }

    pub fn node_config(&self) -> Result<NodeConfig> {
        let (defaults, bytes) =
            (NodeConfig::default(), |size: &Option<Typed<Size>>| size.as_ref().map(|size| size.0.0));
        let time = |time: &Option<Typed<Time>>, default| time.as_ref().map_or(default, |time| time.0.0);
        let place = |key| {
            self.config
                .as_ref()
                .map_or_else(|| format!("--{key}"), |path| format!("--{key}, or {key} in {}", path.display()))
        };
        let named = |key, error: spinney::Error| anyhow!("{}: {error}", place(key));
        let [upload, download] =
            [&self.upload_rate, &self.download_rate].map(|rate| bytes(rate).filter(|&rate| rate > 0));
        ensure!(
            self.gateway.is_some() || self.gateway_https.is_none(),
            "--gateway-https needs --gateway, behind your proxy"
        );
        ensure!(
            untyped(&self.announce_to).iter().all(|url| matches!(url.scheme(), "http" | "https")),
            "{}: write it like http://indexer.example.org:8080",
            place("announce-to")
        );
        Ok(NodeConfig {
            indexer: self.indexer_policy()?,
            gateway: self.gateway_https.clone().map(|address| Gateway::Https(address.0.0)),
            announce_to: untyped(&self.announce_to),
            listen: self
                .listen
                .as_ref()
                .map_or(Ok(defaults.listen), |address| address.parse())
                .map_err(|error| named("listen", error))?,
            join: self.join.as_deref().map(str::parse).transpose().map_err(|error| named("join", error))?,
            peers: Vec::new(),
            advertise: self.advertise.clone().map(|address| address.0),
            donate_bytes: bytes(&self.donate),
            rates: Rates { upload, download },
            policy: Policy {
                reboot_delay: time(&self.reboot_delay, defaults.policy.reboot_delay),
                audit_interval: time(&self.audit_interval, defaults.policy.audit_interval),
                grace: time(&self.grace, defaults.policy.grace),
                lease: time(&self.lease, defaults.policy.lease),
                ..defaults.policy
            },
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn sizes_are_read_as_people_write_them() {
        for (typed, bytes) in [
            ("5G", 5 << 30),
            ("500m", 500 << 20),
            ("1.5 GiB", 3 << 29),
            ("2GB", 2_000_000_000),
            ("2M/s", 2 << 20),
            ("0", 0),
        ] {
            assert_eq!(typed.parse(), Ok(Size(bytes)));
        }
        assert!("lots".parse::<Size>().is_err() && "-1G".parse::<Size>().is_err());
    }
}
