//! `--explain`: each round's requests as bars along one line of time.

use std::fmt::Write;
use std::time::Duration;

use spinney::searching::Exchange;

use super::output::{DIM, duration, size};

const BAR_COLUMNS: usize = 24;

pub fn draw(exchanges: &[Exchange]) -> String {
    let Some(end) = exchanges.iter().map(|exchange| exchange.ended).max() else {
        return "\nNothing was asked of the network.".to_owned();
    };
    let column = |time: Duration| (time.div_duration_f64(end) * BAR_COLUMNS as f64) as usize;
    let peer_width = exchanges.iter().map(|exchange| exchange.peer.to_string().len()).max().unwrap_or(0);
    let mut text = format!("\n{DIM}round  {:peer_width$}  {:11}  {:>9}  time{DIM:#}", "node", "asked for", "answer");
    for Exchange { round, peer, what, bytes, sent, ended } in exchanges {
        let start = column(*sent).min(BAR_COLUMNS - 1);
        let bar = " ".repeat(start) + &"█".repeat(column(*ended).saturating_sub(start).max(1));
        let answer = bytes.map_or_else(|| "none".to_owned(), |bytes| size(bytes as u64));
        _ = write!(
            text,
            "\n{round:5}  {:peer_width$}  {what:11}  {answer:>9}  {bar:BAR_COLUMNS$} {}",
            peer.to_string(),
            duration(*ended)
        );
    }
    text
}
