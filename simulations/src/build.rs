//! Wall time, peak memory and size of a build from JSON Lines. Each engine runs as a whole process, in turn.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;
use spinney_simulations::{Samples, Sandbox, User};

use crate::corpus::{Corpus, INDEX};
use crate::table::{header, judged, row};
use crate::usage::Usage;

const SMALL_TURNS: usize = 9;
const LARGE_TURNS: usize = 3;
const TARGET_SHARE_OF_PEER: f64 = 0.5;
const TARGET_SMALL_MEBIBYTES: f64 = 150.0;
pub const TARGET_LARGE_MEBIBYTES: f64 = 512.0;
/// Of the time for each MB, from a tenth of a corpus to all of it.
const TARGET_GROWTH: f64 = 1.3;

struct Contender {
    name: String,
    command: Command,
    seconds: Samples,
    mebibytes: Samples,
    megabytes: f64,
}

impl Contender {
    fn new(name: String, command: Command) -> Self {
        Self { name, command, seconds: Samples::default(), mebibytes: Samples::default(), megabytes: 0.0 }
    }

    fn spinney(user: &User, corpus: &Corpus) -> Self {
        Self::new("spinney".to_owned(), user.command(&["--json", "index", INDEX, &corpus.documents.to_string_lossy()]))
    }

    fn take_turn(&mut self, folder: &Path) -> Result<()> {
        fs::create_dir(folder)?;
        let Usage { run, seconds, mebibytes } = Usage::of(&self.command)?;
        self.seconds.0.push(seconds);
        self.mebibytes.0.push(mebibytes);
        let size_of_files = || fs::read_dir(folder)?.map(|entry| Ok(entry?.metadata()?.len())).sum::<Result<u64>>();
        let bytes =
            run.result().ok().and_then(|report| report["data_bytes"].as_u64()).map_or_else(size_of_files, Ok)?;
        self.megabytes = bytes as f64 / 1e6;
        Ok(fs::remove_dir_all(folder)?)
    }
}

fn peers(_corpus: &Corpus, _folder: &Path) -> Result<Vec<Contender>> {
    #[cfg(feature = "peers")]
    return crate::peers::Engine::ALL
        .iter()
        .map(|engine| Ok(Contender::new(engine.to_string(), engine.build_command(&_corpus.documents, _folder)?)))
        .collect();
    #[cfg(not(feature = "peers"))]
    Ok(Vec::new())
}

fn print(corpus: &Corpus, ours: &Contender, peers: &[Contender]) {
    let best = |figure: fn(&Contender) -> f64| peers.iter().map(figure).reduce(f64::min).unwrap_or(f64::NAN);
    let (seconds, memory) =
        (ours.seconds.median(), if corpus.is_large() { TARGET_LARGE_MEBIBYTES } else { TARGET_SMALL_MEBIBYTES });
    let cells = [
        ours.name.clone(),
        format!("{seconds:.2}"),
        judged(seconds / best(|peer| peer.seconds.median()), 2, TARGET_SHARE_OF_PEER),
        judged(ours.mebibytes.median(), 0, memory),
        judged(ours.megabytes, 1, best(|peer| peer.megabytes)),
    ];
    row(&corpus.name(), &cells);
    for Contender { name, seconds, mebibytes, megabytes, .. } in peers {
        let (seconds, mebibytes) = (format!("{:.2}", seconds.median()), format!("{:.0}", mebibytes.median()));
        row("", &[name.clone(), seconds, String::new(), mebibytes, format!("{megabytes:.1}")]);
    }
}

pub fn run(sandbox: &Sandbox, corpora: &[Corpus]) -> Result<()> {
    let (user, mut growth) = (sandbox.user("built"), Vec::new());
    header(&["Corpus", "Engine", "Seconds", "Share of the faster peer's", "Peak memory, MiB", "Index, MB"]);
    for corpus in corpora {
        let (mut ours, mut peers) = (Contender::spinney(&user, corpus), peers(corpus, user.home())?);
        let tenth = corpus.is_large().then(|| corpus.deal(sandbox, 10)).transpose()?.and_then(|mut all| all.pop());
        let mut of_tenth = tenth.as_ref().map(|tenth| Contender::spinney(&user, tenth));
        for _ in 0..if corpus.is_large() { LARGE_TURNS } else { SMALL_TURNS } {
            let mut contenders = of_tenth.iter_mut().chain([&mut ours]).chain(&mut peers);
            contenders.try_for_each(|contender| contender.take_turn(user.home()))?;
        }
        print(corpus, &ours, &peers);
        if let Some((tenth, of_tenth)) = tenth.zip(of_tenth) {
            let pace = |built: &Contender, input: &Corpus| built.seconds.median() * 1e9 / input.bytes as f64;
            growth.push((corpus.name(), pace(&of_tenth, &tenth), pace(&ours, corpus)));
        }
    }
    if !growth.is_empty() {
        header(&["Milliseconds for each MB", "Of every tenth document", "Of all", "Growth"]);
    }
    for (name, tenth, whole) in growth {
        row(&name, &[format!("{tenth:.1}"), format!("{whole:.1}"), judged(whole / tenth, 2, TARGET_GROWTH)]);
    }
    Ok(())
}
