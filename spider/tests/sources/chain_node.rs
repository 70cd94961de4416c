//! A JSON-RPC node on loopback, with a chain and faults that a test sets.

use std::collections::VecDeque;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::sync::{Arc, Mutex, MutexGuard};
use std::thread;
use std::time::Duration;

use serde_json::{Value, json};

/// It stops after this many connections at the latest.
const MAX_CONNECTIONS: usize = 20_000;
pub const CONTRACT: &str = "0xAf41a65F786339e7911F4acDAD6BD49426F2Dc6b";
pub const SENDER: &str = "0x00000000000000000000000000000000000Beef1";
/// The hash of `Transfer(address,address,uint256)`.
pub const TRANSFER: &str = "0xddf252ad1be2c89b69c2b068fc378daa952ba7f163c4a11628f55a4df523b3ef";
pub const HOLDERS: [&str; 2] = ["abcdef0123456789abcdef0123456789abcdef01", "fedcba9876543210fedcba9876543210fedcba98"];

/// What happens to a request instead of an answer.
#[derive(Clone)]
pub enum Mishap {
    /// The status, further header lines, and the body.
    Http(u16, &'static str, String),
    Silence,
}

pub type Hook = (&'static str, fn(&mut Chain));

#[derive(Default)]
pub struct Chain {
    pub id: u64,
    /// For each block, the fork that it is from. It has one transaction.
    pub forks: Vec<u64>,
    /// The topics and data of the logs in each transaction.
    pub logs: Vec<(Vec<String>, String)>,
    pub max_range: Option<u64>,
    pub max_batch: Option<usize>,
    /// Requests for logs go to a replica at this height, which clamps them.
    pub replica_height: Option<u64>,
    pub mishaps: VecDeque<Mishap>,
    /// Runs once, before the first call of this method.
    pub hook: Option<Hook>,
    /// The methods of each request.
    pub requests: Vec<Vec<String>>,
    pub widths: Vec<u64>,
    pub last_head: String,
    is_closed: bool,
}

fn word(number: u64) -> String {
    format!("0x{number:064x}")
}

fn quantity(value: &Value) -> u64 {
    u64::from_str_radix(value.as_str().unwrap().trim_start_matches("0x"), 16).unwrap()
}

impl Chain {
    pub fn mine(&mut self, count: usize) {
        self.forks.extend(vec![self.forks.last().copied().unwrap_or(0); count]);
    }

    pub fn reorganise(&mut self, depth: usize) {
        let fork = self.forks.iter().max().unwrap() + 1;
        self.forks.iter_mut().rev().take(depth).for_each(|block| *block = fork);
    }

    /// A block and its transaction have the same hash, which holds its number.
    fn hash(&self, number: u64) -> Option<String> {
        self.forks.get(number as usize).map(|fork| word(fork << 32 | number))
    }

    /// The URLs of all logs, with `?` before those of the last `unconfirmed` blocks.
    pub fn urls(&self, unconfirmed: usize) -> Vec<String> {
        let places = (0..self.forks.len()).flat_map(|block| (0..self.logs.len()).map(move |log| (block, log)));
        let url = |(block, log)| {
            let mark = if block + unconfirmed >= self.forks.len() { "?" } else { "" };
            format!("{mark}evm://1/{block}/{}/{log}", self.hash(block as u64).unwrap())
        };
        places.map(url).collect()
    }

    fn answer(&mut self, request: &Value) -> Value {
        let calls = request.as_array().cloned().unwrap_or_else(|| vec![request.clone()]);
        let methods: Vec<_> = calls.iter().map(|call| call["method"].as_str().unwrap().to_owned()).collect();
        let replica_height = self.replica_height.filter(|_| methods.iter().any(|method| method == "eth_getLogs"));
        self.requests.push(methods);
        if request.is_array() && self.max_batch.is_some_and(|max| calls.len() > max) {
            return json!({"jsonrpc": "2.0", "id": null, "error": {"code": -32600, "message": "invalid request"}});
        }
        let respond =
            |call: &Value| match self.call(call["method"].as_str().unwrap(), &call["params"][0], replica_height) {
                Ok(result) => json!({"jsonrpc": "2.0", "id": call["id"], "result": result}),
                Err(message) => {
                    json!({"jsonrpc": "2.0", "id": call["id"], "error": {"code": -32005, "message": message}})
                }
            };
        let mut responses: Vec<_> = calls.iter().map(respond).collect();
        responses.reverse();
        if request.is_array() { responses.into() } else { responses.remove(0) }
    }

    fn call(&mut self, method: &str, argument: &Value, replica_height: Option<u64>) -> Result<Value, &'static str> {
        if let Some((_, hook)) = self.hook.take_if(|(before, _)| *before == method) {
            hook(self);
        }
        let height = replica_height.unwrap_or(self.forks.len() as u64 - 1);
        Ok(match method {
            "eth_chainId" => json!(format!("{:#x}", self.id)),
            "eth_blockNumber" => json!(format!("{height:#x}")),
            "eth_getBlockByNumber" => {
                let number = if argument == "latest" { height } else { quantity(argument) };
                let [number_text, time] = [number, 1_700_000_000 + number].map(|number| format!("{number:#x}"));
                json!(self.hash(number).map(|hash| json!({"number": number_text, "hash": hash, "timestamp": time})))
            }
            "eth_getTransactionReceipt" => {
                let hash = self.hash(quantity(argument) & 0xffff_ffff).filter(|hash| hash == argument);
                json!(
                    hash.map(
                        |hash| json!({"transactionHash": hash, "blockHash": hash, "from": SENDER, "status": "0x1"})
                    )
                )
            }
            "eth_getLogs" => {
                let (from, to) = (quantity(&argument["fromBlock"]), quantity(&argument["toBlock"]));
                self.widths.push(to - from + 1);
                if self.max_range.is_some_and(|max| to - from + 1 > max) {
                    return Err("query returned more than 10000 results");
                }
                (from..=to.min(height)).flat_map(|number| self.logs_in(number)).collect()
            }
            _ => return Err("no such method"),
        })
    }

    fn logs_in(&self, number: u64) -> impl Iterator<Item = Value> {
        self.logs.iter().enumerate().map(move |(index, (topics, data))| {
            json!({
                "address": CONTRACT, "topics": topics, "data": data, "removed": false,
                "blockNumber": format!("{number:#x}"), "blockHash": self.hash(number),
                "transactionHash": self.hash(number), "transactionIndex": "0x0", "logIndex": format!("{index:#x}"),
            })
        })
    }
}

pub struct Node {
    pub address: SocketAddr,
    chain: Arc<Mutex<Chain>>,
}

impl Node {
    /// Chain 1, with a transfer of 1,000 in each block.
    pub fn start(blocks: usize) -> Self {
        let topics =
            [TRANSFER.to_owned()].into_iter().chain(HOLDERS.map(|holder| format!("0x{holder:0>64}"))).collect();
        let chain = Chain { id: 1, forks: vec![0; blocks], logs: vec![(topics, word(1000))], ..Chain::default() };
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let node = Self { address: listener.local_addr().unwrap(), chain: Arc::new(Mutex::new(chain)) };
        let chain = node.chain.clone();
        thread::spawn(move || {
            for stream in listener.incoming().take(MAX_CONNECTIONS).flatten() {
                if chain.lock().unwrap().is_closed {
                    return;
                }
                let chain = chain.clone();
                thread::spawn(move || serve(&stream, &chain));
            }
        });
        node
    }

    pub fn chain(&self) -> MutexGuard<'_, Chain> {
        self.chain.lock().unwrap()
    }
}

impl Drop for Node {
    fn drop(&mut self) {
        let _ = self.chain.lock().map(|mut chain| chain.is_closed = true);
        let _ = TcpStream::connect(self.address);
    }
}

fn serve(mut stream: &TcpStream, chain: &Mutex<Chain>) -> io::Result<()> {
    stream.set_read_timeout(Some(Duration::from_secs(30)))?;
    let mut reader = BufReader::new(stream);
    let head: Vec<_> = (&mut reader).lines().map_while(Result::ok).take_while(|line| !line.is_empty()).collect();
    let length = head.iter().find_map(|line| line.strip_prefix("content-length: ")?.parse().ok()).unwrap_or(0);
    let request = serde_json::from_reader((&mut reader).take(length))?;
    let mut chain = chain.lock().unwrap();
    chain.last_head = head.join("\n");
    let reply = chain.mishaps.pop_front().unwrap_or_else(|| Mishap::Http(200, "", chain.answer(&request).to_string()));
    drop(chain);
    match reply {
        Mishap::Http(status, headers, body) => {
            stream.write_all(format!("HTTP/1.1 {status} X\r\n{headers}Connection: close\r\n\r\n{body}").as_bytes())
        }
        Mishap::Silence => io::copy(&mut reader, &mut io::sink()).map(drop),
    }
}
